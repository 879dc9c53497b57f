"""Rejuvenation and policies on a stream, against exact answers."""

import numpy as np
import pytest
from scipy import stats

import worldfork as wf
from live_models import DATA, ENGINES, kalman, pushed, walk
from worldfork import dist

pytestmark = pytest.mark.parametrize("engine", ENGINES)


def level(ys):
    mean = wf.sample("mean", dist.Normal(0.0, 1.0))
    twice = 2 * mean
    for t, y in enumerate(ys):
        wf.observe(("y", t), dist.Normal(wf.deterministic(("half", t), twice / 2), 1.0), y)


def start(model, engine, particles=None, **options):
    particles = particles or (4000 if engine == "graph" else 150)
    options = {"resample_threshold": 1, "seed": 1} | options
    return wf.online(model, wf.feed(), particles=particles, engine=engine, **options)


def test_a_static_parameter_stays_diverse_and_exact(engine):
    kernel = wf.kernels.repeat(wf.kernels.random_walk("mean", scale=0.8), 2)
    cursor = start(level, engine, rejuvenate=kernel, filtered="mean")
    post = pushed(cursor, [*DATA[:5], None]).posterior  # the last push only moves them
    n, sd = len(post), np.sqrt(1 / 6)
    assert post.engine == engine
    assert len(np.unique(post["mean"])) > 0.5 * n
    assert post.mean("mean") == pytest.approx(sum(DATA[:5]) / 6, abs=4 * 2 * sd / np.sqrt(n))
    assert post.sd("mean") == pytest.approx(sd, abs=4 * 2 * sd / np.sqrt(2 * n))
    exact = stats.multivariate_normal(cov=np.eye(5) + 1).logpdf(DATA[:5])
    assert post.log_evidence == pytest.approx(exact, abs=4 * 1.5 / np.sqrt(n))
    assert np.array_equal(post["half"], np.repeat(post["mean"][:, None], 6, axis=1))
    assert post.filtered.mean("mean")[-1] == pytest.approx(post.mean("mean"))
    assert 0 < post.stats["move_acceptance_rate"] < 1


def test_a_lag_moves_the_last_pushes_given_what_came_before(engine):
    cursor = pushed(start(walk, engine, rejuvenate=3, lag=2), DATA[:5])
    post, (means, variance, log_evidence) = cursor.posterior, kalman(DATA[:5])
    n = len(post)
    assert post["x"].shape == (n, 2)
    assert post.mean(("x", 4)) == pytest.approx(means[-1], abs=4 * 1.5 / np.sqrt(n))
    assert post.sd(("x", 4)) == pytest.approx(np.sqrt(variance), abs=4 / np.sqrt(n))
    assert post.log_evidence == pytest.approx(log_evidence, abs=4 * 1.5 / np.sqrt(n))
    assert len(cursor._lease.resource.items) <= 3


def test_moved_pushes_start_from_their_own_ancestors(engine):
    def model(ys):
        mean = wf.sample("mean", dist.Normal(0.0, 1.0))
        for t, y in enumerate(ys):
            x = wf.sample(("x", t), dist.Normal(wf.deterministic(("used", t), mean), 1.0))
            wf.observe(("y", t), dist.Normal(x, 0.5), y)

    post = pushed(start(model, engine, 20, rejuvenate=1, lag=2), DATA[:4]).posterior
    assert len(set(post["mean"])) > 1
    assert np.array_equal(post["used"].T, [post["mean"]] * 2)


def test_moves_may_change_which_sites_a_run_has(engine):
    def model(ys):
        shift = (
            wf.sample("shift", dist.Normal(0.0, 1.0))
            if wf.sample("has", dist.Bernoulli(0.2))
            else 0.0
        )
        for t, y in enumerate(ys):
            wf.observe(("y", t), dist.Normal(shift, 1.0), y)

    ys = [1.1, 0.9, 2.0]
    post = pushed(start(model, engine, 300, rejuvenate=2, keep="has"), ys).posterior
    odds = [stats.multivariate_normal(cov=np.eye(3) + k).pdf(ys) for k in (0, 1)] * np.array([4, 1])
    assert post.names == ["has"]
    assert post.mean("has") == pytest.approx(odds[1] / odds.sum(), abs=4 / np.sqrt(len(post)))


@pytest.mark.parametrize("lag", [None, 2])
def test_a_restored_run_is_the_unbroken_one(engine, lag, tmp_path):
    options = {"rejuvenate": 1, "anchors": "x", "lag": lag}
    whole = pushed(start(walk, engine, 6, **options), DATA[:5]).posterior
    cursor = start(walk, engine, 6, **options)
    for part in ([], DATA[:3], DATA[3:5]):
        pushed(cursor, part).save(tmp_path / "run")
        cursor = wf.load(tmp_path / "run", walk, wf.feed())
    assert cursor.posterior.stats == whole.stats
    assert np.array_equal(cursor.fork().posterior["x"], whole["x"])


def test_a_kernel_that_finds_nothing_says_so(engine, tmp_path):
    kernel = wf.kernels.random_walk("mean", scale=0.8)
    pushed(start(level, engine, 4, rejuvenate=kernel, lag=1), DATA[:2]).save(tmp_path / "run")
    with pytest.raises(wf.OptionError, match="rejuvenate"):
        wf.load(tmp_path / "run", level, wf.feed())
    with pytest.warns(wf.InferenceWarning, match="nothing to move"):
        assert wf.load(tmp_path / "run", level, wf.feed(), rejuvenate=kernel).posterior


def test_randomness_without_a_site_is_refused(engine):
    def noisy(ys, make):
        x, generator = wf.sample("x", dist.Normal(0.0, 1.0)), make()
        for t, y in enumerate(ys):
            x = x + generator.normal()
            wf.observe(("y", t), dist.Normal(x, 0.1), y)

    options = {"particles": 8, "rejuvenate": 1, "resample_threshold": 1, "lag": 1, "seed": 1}
    options["engine"] = "auto" if engine == "graph" else engine
    for make in (wf.rng, lambda: np.random.default_rng(1)):
        with pytest.raises(wf.UnsupportedError, match=r"wf.sample"):
            pushed(wf.online(noisy, wf.feed(), make, **options), DATA[:3])


def test_a_policy_finds_each_site_at_its_own_push(engine, tmp_path):
    policy = wf.savepoint.Policy(constrain={("x", 0): 0.5, ("x", 1): 1.0, ("x", 3): -1.0})
    pushed(start(walk, engine, 5, policy=policy), DATA[:3]).save(tmp_path / "run")
    post = pushed(wf.load(tmp_path / "run", walk, wf.feed(), policy=policy), DATA[3:5]).posterior
    assert np.array_equal(post["x"][:, [0, 1, 3]], [[0.5, 1.0, -1.0]] * 5)
    assert not np.isin(post["x"][:, [2, 4]], [0.5, 1.0, -1.0]).any()
    post = pushed(start(walk, engine, 5, policy=policy), DATA[:2]).posterior
    exact = stats.norm.logpdf([0.5, 0.5, DATA[0] - 0.5, DATA[1] - 1.0]).sum()
    assert post.log_evidence == pytest.approx(exact)
