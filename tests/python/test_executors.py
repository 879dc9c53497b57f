"""`executor=`, islands and replicates."""

import functools
import linecache
import multiprocessing
import os
import pickle
import threading
import warnings
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import worldfork as wf
from state_space import LEVELS, PATHS, drifting, sticky
from worldfork import dist, kernels, select

pytestmark = pytest.mark.filterwarnings("ignore::worldfork.InferenceWarning")

SHORT = {"draws": 12, "warmup": 25, "chains": 3}
CELL = """
def model(limit):
    x = wf.sample("x", dist.Normal(0.0, 1.0))
    if x > limit:
        x = wf.sample("tail", dist.Normal(x, 2.0))
    wf.observe("y", dist.Normal(x, 1.0), 1.0)
    return {"x": x}
"""


@pytest.fixture(scope="module")
def processes():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(os.path.dirname(__file__))
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
            yield pool


def assert_same(remote, local):
    assert (remote.method, remote.engine) == (local.method, local.engine)
    assert (remote.chains, set(remote.names)) == (local.chains, set(local.names))
    for name in local.names:
        assert remote[name].tolist() == local[name].tolist()
        assert remote[name].dtype == local[name].dtype
    np.testing.assert_equal(remote.returns, local.returns)
    np.testing.assert_allclose(remote.weights, local.weights, rtol=1e-12)
    assert remote.stats.keys() == local.stats.keys()
    for name, value in local.stats.items():
        expected = value if name == "metric" else pytest.approx(value, rel=1e-12)
        assert remote.stats[name] == expected, name


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (wf.nuts, SHORT | {"warmup": 200, "keep": ~select.name("x") | select.addresses(("x", 1))}),
        (wf.hmc, SHORT | {"init": [{"drift": d} for d in (-1.0, 0.0, 1.0)]}),
        (wf.mh, SHORT | {"thin": 2, "limits": wf.Limits(sites=100)}),
        (wf.mh, SHORT | {"engine": "worlds"}),
        (wf.mcmc, SHORT | {"kernel": kernels.cycle(kernels.slice("x"), kernels.prior())}),
        (wf.pmmh, SHORT | {"particles": 8, "parameters": ["drift", "noise"]}),
        (wf.pimh, SHORT | {"particles": 8}),
        (wf.particle_gibbs, SHORT | {"particles": 4, "rejuvenate": 1}),
        (wf.pgas, SHORT | {"particles": 4}),
        (wf.ipmcmc, SHORT | {"particles": 4, "nodes": 3}),
        (wf.ipmcmc, {"particles": 4, "nodes": 4, "chains": 1, "draws": 6, "warmup": 0}),
        (
            wf.ipmcmc,
            {
                "particles": 4,
                "chains": 1,
                "draws": 3,
                "warmup": 0,
                "engine": "worlds",
                "rejuvenate": 1,
            },
        ),
        (wf.parallel_tempering, SHORT),
        (wf.smc, {"particles": 50}),
        (wf.smc, {"particles": 50, "islands": 3, "engine": "worlds"}),
        (wf.importance, {"islands": 2, "policy": wf.savepoint.Policy(constrain={"drift": 0.5})}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_processes_give_the_local_result(processes, method, options):
    here = functools.partial(method, lambda: drifting(LEVELS), seed=3, **options)
    remote = here(executor=processes)
    assert_same(remote, here())
    assert_same(pickle.loads(pickle.dumps(remote)), remote)


def test_chains_from_an_executor_resume_on_it(processes):
    model = wf.compile(wf.condition(drifting, {"noise": 1.0}), LEVELS)
    first = wf.nuts(model, seed=1, executor=processes, **SHORT)
    later = wf.nuts(model, resume=first, executor=processes)
    assert_same(later, wf.nuts(model, resume=wf.nuts(model, seed=1, **SHORT)))


def test_a_stranded_chain_is_rescued_as_it_is_locally(processes):
    def model():
        x = wf.sample("x", dist.Normal(0.0, 10.0))
        wf.factor("wells", -200 * (x * x - 1) ** 2 + 20 * x)

    options = {"seed": 1, "draws": 10, "warmup": 200, "chains": 8}
    local = wf.nuts(model, **options)
    assert local.stats["rescued"] > 0
    assert_same(wf.nuts(model, executor=processes, **options), local)


def test_chains_that_disagree_are_warned_of_once():
    def model():
        x = wf.sample("x", dist.Normal(0.0, 10.0))
        wf.factor("wells", -200 * (x * x - 1) ** 2)

    init = [{"x": -1.0}, {"x": 1.0}]
    with ThreadPoolExecutor(2) as pool, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        wf.nuts(model, init=init, chains=2, draws=200, warmup=100, seed=1, executor=pool)
    assert [w.filename for w in caught if "not converged" in str(w.message)] == [__file__]


def test_a_notebook_model_takes_its_source_along(processes, monkeypatch):
    name, scope = "<cell 7>", {"wf": wf, "dist": dist, "__name__": "__main__"}
    monkeypatch.setitem(linecache.cache, name, (len(CELL), None, CELL.splitlines(True), name))
    exec(compile(CELL, name, "exec"), scope)
    local = wf.smc(scope["model"], 0.5, islands=2, seed=1)
    assert local.engine == "graph"
    assert_same(wf.smc(scope["model"], 0.5, islands=2, seed=1, executor=processes), local)


def test_python_models_run_side_by_side_on_a_thread_pool():
    options = {"particles": 300, "islands": 4, "engine": "worlds", "seed": 1}
    with ThreadPoolExecutor(4) as pool:
        remote = wf.smc(drifting, LEVELS, executor=pool, **options)
    assert_same(remote, wf.smc(drifting, LEVELS, **options))


def test_islands_are_their_replicates_weighted_by_evidence(processes):
    def model():
        n = wf.sample("n", dist.Poisson(1.0))
        for t in range(n):
            wf.observe(("y", t), dist.Normal(wf.sample(("x", t), dist.Normal(0, 1)), 0.3), 1.0)
        return [0.0] * n

    options = {"particles": 4, "seed": 2, "resample_threshold": 1}
    parts = wf.replicate(wf.smc, model, replicates=12, executor=processes, **options)
    post = wf.smc(model, islands=12, **options)
    weights = np.concatenate([np.exp(part.log_evidence) * part.weights for part in parts])
    np.testing.assert_allclose(post.weights, weights / weights.sum())
    assert post.log_evidence == pytest.approx(np.log(weights.sum() / 12))
    assert [len(zeros) for zeros in post.returns] == post["n"].tolist()
    xs = [[x for x in row if x is not None] for row in post["x"].tolist()]
    each = [p["x"].tolist() if "x" in p else [[]] * 4 for p in parts]
    assert xs == [[x for x in row if x is not None] for rows in each for row in rows]


@pytest.mark.parametrize("engine", ["graph", "worlds"])
def test_islands_of_two_particles_are_unbiased_though_some_die(engine):
    def model():
        path = sticky(0.75)
        wf.factor("allowed", np.where(path >= 4, 0.0, -np.inf))
        return path

    islands = 1500
    post = wf.smc(model, particles=2, islands=islands, seed=1, engine=engine, threads=1)
    estimates = np.exp(post.stats["log_evidences"])
    assert (estimates == 0).mean() > 0.1
    exact = 73 / 800 * PATHS[4:].sum()
    assert abs(np.exp(post.log_evidence) - exact) < 4 * stats.sem(estimates)
    assert post.stats["log_evidence_se"] == pytest.approx(stats.sem(estimates) / estimates.mean())
    share = PATHS[7] / PATHS[4:].sum()
    error = np.sqrt(share * (1 - share) * (estimates**2).sum()) / estimates.sum()
    assert abs(post.weights @ (post.returns == 7) - share) < 4 * error


def test_many_replicates_give_few_warnings_and_share_an_iterator():
    def model():
        wf.observe("y", dist.Normal(wf.sample("x", dist.Normal(0.0, 1.0)), 0.01), 0.0)

    with pytest.warns(wf.InferenceWarning) as caught:
        runs = wf.replicate(wf.smc, model, replicates=40, particles=100, keep=iter(["x"]), seed=1)
    assert [run.names for run in runs] == [["x"]] * 40
    assert len(caught) == 9
    assert str(caught[0].message).startswith("replicate 0")


def test_errors_come_back_as_they_were_raised(processes):
    class Mine(Exception):
        pass

    def model():
        raise Mine("no")

    with pytest.raises(Mine) as raised:
        wf.mh(model, executor=processes)
    assert "in model" in raised.value.__notes__[-1]
    assert repr(raised.value.__context__) == "Mine('no')"  # what a worker's log shows
    with pytest.raises(wf.OptionError, match="no option 'drawz'"):
        wf.nuts(drifting, LEVELS, drawz=1, executor=processes)
    with pytest.raises(wf.ZeroWeightError, match="each of the 2 islands"):
        wf.smc(lambda: wf.factor("no", -np.inf), islands=2, executor=processes)


def test_what_cannot_be_spread_is_refused(processes):
    with pytest.raises(wf.UnsupportedError, match=r"cannot pass through the executor.*lock"):
        wf.smc(lambda lock: None, threading.Lock(), executor=processes)
    with pytest.raises(wf.OptionError, match="get_executor"):
        wf.nuts(drifting, LEVELS, executor=4)
    with pytest.raises(wf.OptionError, match="filtering summaries"):
        wf.smc(drifting, LEVELS, islands=2, filtered="x")
    with pytest.raises(wf.OptionError, match=r"no option 'executor'.*replicate"):
        wf.exact(sticky, 0.75, executor=processes)


class Stalling(Executor):
    """Has each job tell its process, and wait until it is let go, before it does its work."""

    def __init__(self, executor, folder):
        self.executor, self.folder = executor, folder

    def submit(self, function, *args):
        folder = self.folder

        def job():
            import time

            (folder / f"{os.getpid()}.pid").touch()
            while not (folder / "go").exists():
                time.sleep(0.01)
            return function(*args)

        return self.executor.submit(job)


def test_a_dask_cluster_gives_the_local_result_though_a_worker_is_stopped(tmp_path):
    from distributed import Client, LocalCluster

    def model(ys):
        x = 0.0
        for t, y in enumerate(ys):
            x = wf.sample(("x", t), dist.Normal(x, 1.0))
            wf.observe(("y", t), dist.Normal(x, 1.0), y)
        return x

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            local_directory=tmp_path,
            scheduler_kwargs={"dashboard": False},
            **loopback,
        ) as cluster,
        Client(cluster) as client,
    ):
        servers = client.run(lambda dask_worker: (dask_worker.ip, dask_worker.http_server.address))
        assert set(servers.values()) == {("127.0.0.1", "127.0.0.1")}
        executor = client.get_executor()
        for method, options in [
            (wf.nuts, SHORT),
            (wf.smc, {"islands": 3}),
            (wf.ipmcmc, {"particles": 4, "nodes": 2, "chains": 1, "draws": 3, "warmup": 0}),
        ]:
            remote = method(model, LEVELS, seed=1, executor=executor, **options)
            assert_same(remote, method(model, LEVELS, seed=1, **options))

        workers = {nanny.pid: nanny for nanny in cluster.workers.values()}
        stopped = []

        def stop_a_busy_worker(done, total):
            if not stopped and (busy := next(tmp_path.glob("*.pid"), None)):
                stopped.append(int(busy.stem))
                client.sync(workers[stopped[0]].process.process.kill)
                (tmp_path / "go").touch()

        options = SHORT | {"seed": 1, "engine": "worlds"}
        stalling = Stalling(executor, tmp_path)
        remote = wf.mh(model, LEVELS, executor=stalling, progress=stop_a_busy_worker, **options)
        assert len(stopped) == 1
        assert_same(remote, wf.mh(model, LEVELS, **options))


def test_one_island_or_chain_may_lack_a_kept_site():
    def rare():
        if wf.sample("k", dist.Bernoulli(0.5)):
            wf.sample("x", dist.Normal(0.0, 1.0))

    options = {"engine": "worlds", "seed": 1}
    islands = {"particles": 1, "islands": 12, **options}
    post = wf.smc(rare, keep=["k", "x"], **islands)
    assert 0 < post["x"].count() == post["k"].sum() < 12
    with pytest.raises(wf.OptionError, match="keep names 'z'"):
        wf.smc(rare, keep=["k", "z"], **islands)
    with ThreadPoolExecutor(1) as pool:
        post = wf.mh(rare, keep=["k", "x"], chains=12, draws=1, warmup=0, executor=pool, **options)
    assert 0 < post["x"].count() < 12
