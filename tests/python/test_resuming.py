"""Chains that are saved, loaded and resumed."""

import collections
import json
import pickle
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import worldfork as wf
from worldfork import dist, kernels

pytestmark = pytest.mark.filterwarnings("ignore::worldfork.InferenceWarning")
SAVED = Path(__file__).parent / "saved"
YS = np.array([0.4, -0.3, np.nan, 0.9])


def tracker(ys):
    """The files in `saved` are of this function: its code must stay as it is."""
    drift = wf.sample("drift", dist.Normal(0.0, 0.5))
    noise = wf.sample("noise", dist.LogNormal(0.0, 0.3))
    x = 0.0
    for t, y in enumerate(ys):
        x = wf.sample(("x", t), dist.Normal(x + drift, 0.2))
        wf.observe(("y", t), dist.Normal(x, noise), y)
    return x


def mixed(ys):
    shares = wf.sample("shares", dist.Dirichlet(np.ones(3)))
    means = wf.sample("means", dist.Normal(np.arange(3.0), 1.0))
    k = wf.sample("k", dist.Categorical(shares))
    n = wf.sample("n", dist.Poisson(3.0))
    wf.deterministic("many", n > 2)
    wf.observe("y", dist.Normal(means[k] + 0.1 * n, 1.0), ys)
    return {"k": k, "parts": (means, "text")}


def branching(ys):
    top = wf.sample("top", dist.Uniform(1.0, 3.0))
    x = wf.sample("level", dist.Uniform(0.0, top))
    for t, y in enumerate(ys):
        if wf.sample(("jump", t), dist.Bernoulli(0.3)):
            x = x + wf.sample(("size", t), dist.Normal(np.zeros(2), 1.0)).sum()
        wf.observe(("y", t), dist.Normal(x, 1.0), y)


def noisy(ys):
    x = wf.sample("x", dist.Normal(0.0, 1.0))
    wf.observe("y", dist.Normal(x + wf.rng().normal(), 1.0), ys)
    return [wf.rng().random()] * (1 + (x > 0))


BLEND = kernels.cycle(
    kernels.nuts("x"), kernels.slice("noise"), kernels.block_random_walk(["drift", "noise"])
)
RARELY_NUTS = kernels.mixture(kernels.random_walk(), kernels.nuts(), weights=[6, 1])
FEW = {"particles": 4, "warmup": 3}
PARAMETERS = {"parameters": ["drift", "noise"], "particles": 5}
CASES = [
    (wf.nuts, tracker, {"metric": "dense", "warmup": 200}),
    (wf.nuts, tracker, {"metric": "low_rank", "warmup": 200, "max_depth": 3}),
    (wf.nuts, tracker, {"warmup": 0}),
    (wf.nuts, mixed, {"target_accept": 0.9}),
    (wf.hmc, tracker, {"steps": 3, "schedule": "stan"}),
    (wf.mh, tracker, {"thin": 3, "warmup": 200}),
    (wf.mh, tracker, {"engine": "worlds", "warmup": 20}),
    (wf.mh, mixed, {}),
    (wf.mh, branching, {"warmup": 8}),
    (wf.mcmc, tracker, {"kernel": BLEND}),
    (wf.mcmc, tracker, {"kernel": RARELY_NUTS}),
    (wf.pmmh, tracker, PARAMETERS),
    (wf.pmmh, tracker, PARAMETERS | {"keep": "noise", "step_size": 0.3, "resampling": "residual"}),
    (wf.pmmh, branching, FEW | {"parameters": ["level", "top"], "engine": "worlds"}),
    (wf.pmmh, noisy, FEW | {"parameters": "x"}),
    (wf.pimh, mixed, FEW),
    (wf.particle_gibbs, branching, FEW | {"engine": "graph"}),
    (wf.particle_gibbs, tracker, FEW | {"rejuvenate": 2}),
    (wf.pgas, tracker, FEW | {"rejuvenate": kernels.random_walk(scale=0.3)}),
    (wf.pgas, branching, FEW | {"engine": "worlds"}),
    (wf.ipmcmc, mixed, FEW | {"nodes": 4}),
]


def by_chain(post, values):
    return np.ma.filled(values.astype(float), np.nan).reshape(post.chains, -1, *values.shape[1:])


def assert_part(part, whole, first):
    """`part` holds the draws of `whole` from `first` on."""
    draws = slice(first, first + len(part) // part.chains)
    for name in part.names:
        wanted = by_chain(whole, whole[name])[:, draws]
        held = by_chain(part, part[name])
        assert part[name].dtype == whole[name].dtype
        # A family's axis has only the members that some draw has.
        np.testing.assert_array_equal(held[~np.isnan(held)], wanted[~np.isnan(wanted)])
    for name in part._draw_stats:
        wanted = by_chain(whole, whole.stats[name])[:, draws]
        np.testing.assert_array_equal(by_chain(part, part.stats[name]), wanted)
    if isinstance(whole.returns, np.ndarray):
        wanted = whole.returns.reshape(whole.chains, -1)[:, draws]
        assert part.returns.tolist() == wanted.ravel().tolist()


@pytest.mark.parametrize(("method", "model", "options"), CASES)
def test_restored_chains_are_the_unbroken_ones(method, model, options, tmp_path):
    options = {"warmup": 60, "chains": 2, "seed": 3} | options
    whole = method(model, YS, draws=21, **options)
    again = {name: value for name, value in options.items() if isinstance(value, kernels.Kernel)}
    part = method(model, YS, draws=7, **options)
    for first in (0, 7, 14):
        assert_part(part, whole, first)
        part.save(tmp_path / "run")
        loaded = wf.load(tmp_path / "run", model, YS)
        assert_part(loaded, whole, first)
        assert loaded.names == part.names
        part = method(model, YS, resume=loaded, **again)


def test_a_result_resumes_any_number_of_times_and_after_pickling():
    options = {"warmup": 50, "seed": 1, "thin": 2}
    whole, first = (wf.mh(tracker, YS, draws=draws, **options) for draws in (9, 4))
    for earlier in (first, first, pickle.loads(pickle.dumps(first))):
        more = wf.mh(wf.compile(tracker, YS), resume=earlier, draws=5, keep="x", **options)
        assert more.names == ["x"]
        assert_part(more, whole, 4)


@pytest.mark.parametrize("method", [wf.nuts, wf.mh, wf.pgas])
def test_progress_counts_the_new_steps(method):
    first, heard = method(tracker, YS, warmup=20, draws=5, chains=1), []

    def stop(done, total):
        heard.append((done, total))
        if done > 0:
            raise KeyboardInterrupt

    cut = method(tracker, YS, resume=first, draws=10**8, progress=stop)
    assert heard[-1][1] == 10**8
    assert 0 <= len(cut) - heard[-1][0] <= 1
    more = method(tracker, YS, resume=cut, draws=3)
    assert np.isfinite(more["x"]).all()
    if method is wf.nuts:
        assert_part(more, method(tracker, YS, resume=first, draws=len(cut) + 3), len(cut))


def test_a_loaded_result_has_its_statistics_and_return_values(tmp_path):
    post = wf.nuts(tracker, YS, draws=50, warmup=100, seed=1)
    post.save(tmp_path / "run")
    assert repr(wf.load(tmp_path / "run")) == repr(post)
    np.testing.assert_equal(wf.load(tmp_path / "run").stats, post.stats)

    pair = collections.namedtuple("Pair", "left right")
    post = wf.mh(lambda: pair(mixed(YS), None), draws=5, warmup=5, engine="worlds")
    post.save(tmp_path / "run")
    np.testing.assert_equal(wf.load(tmp_path / "run").returns.left, post.returns.left)


def test_what_a_file_cannot_hold_is_named(tmp_path):
    post = wf.mh(lambda: {wf.sample("x", dist.Poisson(1.0))}, draws=5, warmup=5)
    with pytest.warns(wf.InferenceWarning, match="a set cannot be saved"):
        post.save(tmp_path / "run")
    assert np.array_equal(wf.load(tmp_path / "run")["x"], post["x"])

    post = wf.mh(noisy, YS, draws=5, warmup=5)
    with pytest.warns(wf.InferenceWarning, match="cannot resume"):
        post.save(tmp_path / "run")
    with pytest.raises(wf.UnsupportedError, match="randomness without a site"):
        wf.mh(noisy, YS, resume=post)
    for other in (post.resample(), wf.smc(tracker, YS, particles=5)):
        with pytest.raises(wf.UnsupportedError, match="Markov chains"):
            other.save(tmp_path / "run")


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        (wf.pimh, {}, "not a result of pmmh"),
        (wf.pmmh, {"resume": "run.npz"}, "wf.load"),
        (wf.pmmh, {"particles": 6}, "ran with particles=5"),
        (wf.pmmh, {"seed": 2}, "seed cannot change"),
        (wf.pmmh, {"warmup": 0}, "warmup cannot change"),
        (wf.pmmh, {"engine": "worlds"}, "engine cannot change"),
        (wf.pmmh, {"init": {"drift": 0.0}}, "init would be ignored"),
        (wf.pmmh, {"parameters": None}, "pass it again"),
        (wf.pmmh, {"parameters": "drift"}, "parameters is not the one"),
    ],
)
def test_options_that_the_chains_did_not_have_are_refused(method, options, message):
    chosen = {"parameters": wf.select.name("drift", "noise")}
    post = wf.pmmh(tracker, YS, particles=5, draws=2, warmup=2, seed=1, **chosen)
    with pytest.raises(wf.OptionError, match=message):
        method(tracker, YS, **{"resume": post} | chosen | options)


def test_a_kernel_must_be_made_in_the_same_way(tmp_path):
    def kernel(scale=0.3, sites="x"):
        walk = kernels.random_walk(wf.select.name(sites) | wf.select.name("drift"), scale=scale)
        return kernels.cycle(walk, kernels.slice("noise"))

    wf.mcmc(tracker, YS, kernel=kernel(), draws=2, warmup=2).save(tmp_path / "run")
    first = wf.load(tmp_path / "run")
    assert len(wf.mcmc(tracker, YS, kernel=kernel(), chains=4, resume=first)) == 8
    for other in (kernel(scale=0.4), kernel(sites="noise"), kernels.slice()):
        with pytest.raises(wf.OptionError, match="kernel is not the one"):
            wf.mcmc(tracker, YS, kernel=other, resume=first)


@pytest.mark.parametrize(
    "days", [list("abcd"), [2.5, 1, 3, 0], np.arange("2020-01", "2020-05", dtype="M8[M]")]
)
def test_labels_are_saved_and_resumed(days, tmp_path):
    post = wf.mh(tracker, YS, draws=2, warmup=2).label({"x": "day"}, {"day": days})
    post.save(tmp_path / "run")
    more = wf.mh(tracker, YS, resume=wf.load(tmp_path / "run"))
    assert more._labels("x") == post._labels("x") != ["x[0]", "x[1]", "x[2]", "x[3]"]


def test_return_values_keep_their_types_and_every_digit(tmp_path):
    def model():
        return np.float32(tracker(YS)), np.uint8(200), 2**60 + 1

    post = wf.mh(model, draws=2, warmup=2, engine="worlds", seed=np.uint64(2**63 + 1))
    post.save(tmp_path / "run")
    for loaded, values in zip(wf.load(tmp_path / "run").returns, post.returns, strict=True):
        np.testing.assert_array_equal(loaded, values, strict=True)


def test_another_model_is_refused(tmp_path):
    ys = YS.copy()
    post = wf.mh(tracker, ys, draws=2, warmup=2)
    ys[0] += 1
    post.save(tmp_path / "run")
    assert len(wf.load(tmp_path / "run", tracker, YS)) == len(post)
    for model, data in ((tracker, ys), (mixed, YS)):
        with pytest.raises(wf.ModelError, match="another model"):
            wf.mh(model, data, resume=post)
        with pytest.raises(wf.ModelError, match="another model"):
            wf.load(tmp_path / "run", model, data)


@pytest.mark.parametrize(
    ("method", "change"),
    [
        ("nuts", lambda header: header.pop("sites")),
        ("nuts", lambda header: header.update(draws=99)),
        ("nuts", lambda header: header["sites"][0].update(kind="other")),
        ("nuts", lambda header: header["states"][0].update(key=-1)),
        ("nuts", lambda header: header["states"][0].update(tuning=[])),
        ("mh", lambda header: header["states"][0].update(runs=[])),
        ("pgas", lambda header: header["states"][0].update(tuning=[])),
    ],
)
def test_a_damaged_file_is_refused(method, change, tmp_path):
    with np.load(SAVED / f"chains_1_{method}.npz") as archive:
        header, numbers = json.loads(archive["header"].tobytes()), archive["numbers"]
    change(header)
    text = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(tmp_path / "run.npz", header=text, numbers=numbers)
    with pytest.raises(wf.DataError):
        getattr(wf, method)(tracker, YS, resume=wf.load(tmp_path / "run.npz"))


@pytest.mark.parametrize(
    ("method", "statistic", "least"),
    [
        ("nuts", "acceptance_rate", 0.7),
        ("mh", "acceptance_rate", 0.3),
        ("pmmh", "accepted", 0.15),
        ("pgas", "update_rate", 0.1),
    ],
)
def test_files_of_format_1_resume_with_their_tuning(method, statistic, least):
    saved = wf.load(SAVED / f"chains_1_{method}.npz", tracker, YS)
    assert (saved.method, saved.chains, saved["x"].shape) == (method, 1, (3, 4))
    assert np.array_equal(saved.returns, saved["x"][:, -1])
    more = getattr(wf, method)(tracker, YS, resume=saved, draws=300)
    assert more.stats[statistic].mean() > least
    if method == "nuts":
        assert np.all(more.stats["step_size"] == saved.stats["step_size"][0])
        assert more.stats["n_steps"].mean() < 10


PACKAGE = """
__version__ = "{0}"
def smooth(x):
    return x + 0 * {0}
class Scale:
    def __init__(self, value):
        self.value, self._cache = value, {0}
    def of(self):
        return self.value + 0 * {0}
"""


def test_an_installed_package_may_be_upgraded(tmp_path, monkeypatch):
    def installed(version, value):
        package = types.ModuleType("extra")
        package.__file__ = str(tmp_path / "site-packages" / "extra.py")
        exec(PACKAGE.format(version), vars(package))
        monkeypatch.setitem(sys.modules, "extra", package)

        def model(scale):
            assert package.__version__
            wf.sample("x", dist.Normal(package.smooth(0.0), scale.of()))

        return model, package.Scale(value)

    first = wf.mh(*installed(1, 2.0), draws=5, chains=1)
    assert len(wf.mh(*installed(2, 2.0), resume=first)) == 5
    with pytest.raises(wf.ModelError, match="another model"):
        wf.mh(*installed(2, 3.0), resume=first)


@pytest.mark.parametrize("row", [float, np.float64, lambda x: (x, None, "text")])
def test_each_entry_of_a_long_list_counts(row):
    def model(rows):
        wf.sample("x", dist.Normal(0.0, len(rows)))

    first = wf.mh(model, list(map(row, range(300))), draws=5, chains=1)
    assert len(wf.mh(model, list(map(row, range(300))), resume=first)) == 5
    with pytest.raises(wf.ModelError, match="another model"):
        wf.mh(model, list(map(row, [*range(299), 0])), resume=first)


@pytest.mark.parametrize("rows", [list, lambda x: list(zip(x, x, strict=True))])
def test_a_long_list_may_hold_numpy_numbers_or_plain_ones(rows):
    def model(data):
        wf.sample("x", dist.Normal(0.0, len(data)))

    values = np.arange(300.0)
    first = wf.mh(model, rows(values), draws=5, chains=1)
    assert len(wf.mh(model, rows(values.tolist()), resume=first)) == 5
