"""SMC² on a stream, against exact answers and the batch method, on both engines."""

import numpy as np
import pytest

import worldfork as wf
from live_models import DATA, ENGINES, coin, pushed, without_source
from state_space import BITS, LEVELS, assert_unbiased, drifting, exact_drifting, sticky
from worldfork import dist
from worldfork._live.filter import Filter

pytestmark = pytest.mark.parametrize("engine", ENGINES)


def switching(ys, guide):
    high = wf.sample("high", dist.Bernoulli(0.5), proposal=dist.Bernoulli(guide))
    sticky(0.25 + 0.5 * high, ys)


def ending(ys):
    drift = wf.sample("drift", dist.Normal(0.0, 1.0))
    noise = wf.sample("noise", dist.Uniform(0.5, 1.5))
    x = 0.0
    for t, y in zip(range(len(DATA)), ys, strict=False):
        x = wf.sample(("x", t), dist.Normal(x + drift, 0.5))
        wf.observe(("y", t), dist.Normal(x, noise), y)
    return x, drift


def start(engine, model=ending, **options):
    options = {"particles": 3, "parameter_particles": 6, "moves": 1, "seed": 1} | options
    return wf.smc2(model, wf.feed(), parameters=["drift", "noise"], engine=engine, **options)


def weighted_sums(posteriors, features):
    """For each run, the evidence, and the evidence times the mean of each feature."""
    return [np.exp(p.log_evidence) * np.append(1, p.weights @ features(p)) for p in posteriors]


def runs(model, args, data, engine, **options):
    options |= {"parameter_particles": 200 if engine == "graph" else 20, "particles": 2, "moves": 1}
    options |= {"parameter_threshold": 1, "resample_threshold": 1, "engine": engine}
    for seed in range(16):
        post = pushed(wf.smc2(model, wf.feed(), *args, seed=seed, **options), data).posterior
        assert post.engine == engine
        yield post


def test_the_evidence_and_a_discrete_parameter_are_exact(engine):
    posteriors = runs(switching, [0.3], BITS, engine, parameters="high", step_size=1.0)
    sums = weighted_sums(posteriors, lambda post: post["high"])
    assert_unbiased(sums, 109 / 800 * np.array([1, 73 / 218]))


def test_continuous_parameters_and_the_path_are_exact(engine):
    posteriors = runs(drifting, [], LEVELS, engine, parameters=["drift", "noise"], step_size=0.5)
    sums = weighted_sums(posteriors, lambda p: np.column_stack([p["drift"], p["noise"], p["x"]]))
    evidence, means = exact_drifting(LEVELS)
    assert_unbiased(sums, evidence * np.append(1, means))


def test_it_agrees_with_the_batch_method(engine):
    def model(ys):
        mean = wf.sample("mean", dist.Normal(0.0, 1.0))
        for t, y in enumerate(ys):
            wf.observe(("y", t), dist.Normal(mean, 1.0), y)

    options = {"parameters": "mean", "particles": 1, "parameter_particles": 150, "seed": 3}
    live = pushed(wf.smc2(model, wf.feed(), engine=engine, **options), DATA).posterior
    batch = wf.smc2(model, DATA, engine=engine, **options)
    assert live.stats.keys() == batch.stats.keys()
    assert live.stats["resampled"].any()
    error = 4 * np.sqrt(2 / 75)  # two runs, each with an effective size of half or more
    assert live.mean("mean") == pytest.approx(batch.mean("mean"), abs=error / 3)
    assert live.log_evidence == pytest.approx(batch.log_evidence, abs=error)


@pytest.mark.parametrize("model", [ending, without_source(ending)])
def test_returns_and_sites_are_of_one_run(engine, model, monkeypatch):
    monkeypatch.setitem(model.__globals__, "DATA", DATA)
    cursor = pushed(start(engine, model, parameter_threshold=1, step_size=0.1), DATA)
    post = cursor.posterior
    assert cursor.done
    assert 0 < post.stats["acceptance_rate"] < 1
    assert np.array_equal(post.returns[0], post["x"][:, -1])
    assert np.array_equal(post.returns[1], post["drift"])


@pytest.mark.parametrize("lag", [None, 2])
def test_a_restored_run_is_the_unbroken_one(engine, lag, tmp_path):
    data = [0.4, None, 1, np.float64(0.9), 2.0, 1.4]
    whole = pushed(start(engine, lag=lag, parameter_threshold=0.9), data).posterior
    cursor = start(engine, lag=lag, parameter_threshold=0.9)
    for part in ([], data[:4], data[4:]):
        pushed(cursor, part).save(tmp_path / "run")
        cursor = wf.load(tmp_path / "run", ending, wf.feed())
    post = cursor.posterior
    assert post.log_evidence == whole.log_evidence
    assert post.stats["acceptance_rate"] == whole.stats["acceptance_rate"]
    assert post["x"].shape == (6, lag or 6)
    assert np.array_equal(post["x"], whole["x"])


def test_forks_forecasts_and_versions(engine):
    size = 2000 if engine == "graph" else 150
    options = {"particles": 2, "parameter_particles": size, "engine": engine, "seed": 4}
    with wf.smc2(coin, parameters="p", online=True, **options) as first:
        cursor = first.push(1).push(1)
        with pytest.raises(wf.StateError, match="stale"):
            first.push(1)
        ahead, fork = cursor.forecast(1), cursor.fork()
        assert ahead.mean("flip") == pytest.approx([3 / 4], abs=4 * 0.5 / np.sqrt(size))
        assert ahead.log_evidence == pytest.approx(cursor.log_evidence)
        assert np.array_equal(fork.posterior["p"], cursor.posterior["p"])
    assert fork.push(0).posterior.mean("p") == pytest.approx(3 / 5, abs=4 * 0.3 / np.sqrt(size))


def test_a_bad_value_or_an_interrupted_move_changes_no_result(engine, monkeypatch):
    def interrupted(*args, **options):
        raise KeyboardInterrupt

    cursor = pushed(start(engine, parameter_threshold=1), DATA[:2])
    with monkeypatch.context() as patch:
        patch.setattr(Filter, "begin", interrupted)
        with pytest.raises(KeyboardInterrupt):
            cursor.push(1.0)
    for bad, error in [("one", wf.DataError), (np.inf, wf.ZeroWeightError)]:
        with pytest.raises(error, match=r"\('y', 2\)"):
            cursor.push(bad)
    clean = pushed(start(engine, parameter_threshold=1), DATA[:4]).posterior
    assert np.array_equal(pushed(cursor, DATA[2:4]).posterior["x"], clean["x"])


def test_a_filter_with_no_possible_particle_is_a_zero_weight(engine):
    def model(ys):
        top = wf.sample("top", dist.Uniform(0.0, 4.0))
        for t, y in enumerate(ys):
            wf.observe(("y", t), dist.Uniform(0.0, top), y)

    options = {"particles": 1, "parameter_particles": 100, "engine": engine, "seed": 5}
    cursor = wf.smc2(model, wf.feed(), parameters="top", **options).push(3.0)
    assert cursor.posterior.weights.min() == 0
    post = cursor.push(1.0).posterior
    assert post["top"].min() >= 3
    assert len(np.unique(post["top"])) > 50


def test_parameters_must_come_first(engine):
    def late(ys):
        a = wf.sample("a", dist.Normal(0.0, 1.0))
        for t, y in enumerate(ys):
            wf.observe(("y", t), dist.Normal(a + wf.sample(("b", t), dist.Normal(0, 1)), 1.0), y)

    options = {"particles": 2, "parameter_particles": 4, "engine": engine}
    with pytest.raises(wf.UnsupportedError, match=r"'noise'.*comes after site 'drift'"):
        wf.smc2(drifting, wf.feed(), parameters="noise", **options)
    with pytest.raises(wf.OptionError, match=r"names 'b'.*first waits"):
        wf.smc2(late, wf.feed(), parameters=["a", "b"], **options)
    cursor = wf.smc2(late, wf.feed(), parameters=wf.select.all(), **options)
    with pytest.raises(wf.UnsupportedError, match=r"'b', 0.*a wait for data"):
        cursor.push(1.0)
    for refused in ("filtered", "share_prefix"):
        with pytest.raises(wf.OptionError, match=refused):
            start(engine, **{refused: True})
