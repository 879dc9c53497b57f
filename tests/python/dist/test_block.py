"""Blocks under chains and particle methods, on both engines."""

import math
import threading

import numpy as np
import pytest
from scipy import stats

import worldfork as wf
from worldfork import dist

pytestmark = pytest.mark.filterwarnings("ignore::worldfork.InferenceWarning")
on_both_engines = pytest.mark.parametrize("engine", ["graph", "worlds"])

LOW, HIGH = [0, 2, -np.inf], [np.inf, 4, np.inf]
MEANS = np.array([3, 10 / 3, 1])
SDS = np.sqrt([3, 2 / 9, 1])
LOG_MASS = math.log(2 * 2 * math.sqrt(2 * math.pi))


def log_density(x):
    """x² exp(-x) on the positive reals, a ramp on (2, 4), and a normal."""
    return 2 * math.log(x[0]) - x[0] + math.log(x[1] - 2) - (x[2] - 1) ** 2 / 2


def gradient(x):
    return [2 / x[0] - 1, 1 / (x[1] - 2), 1 - x[2]]


def sample(rng):
    return [rng.exponential(2), rng.uniform(2, 4), rng.normal(0, 2)]


def sample_log_density(x):
    return -x[0] / 2 - x[2] ** 2 / 8 - math.log(8 * math.sqrt(2 * math.pi))


def guarded(x):
    return log_density(x) if x[0] > 0 and x[1] > 2 else -math.inf


SEPARATE = dist.Block(3, guarded, gradient, low=LOW, high=HIGH)
FUSED = dist.Block(
    3,
    value_and_gradient=lambda x: (guarded(x), gradient(x) if x[0] > 0 and x[1] > 2 else x),
    low=LOW,
    high=HIGH,
)
GUIDED = dist.Block(
    3, log_density, sample=sample, sample_log_density=sample_log_density, low=LOW, high=HIGH
)
NORMAL = dist.Block(1, value_and_gradient=lambda x: (-x @ x / 2, -x))


def assert_moments(post, name, mean, sd):
    summary = post.summary(name)
    assert np.all(np.abs(summary["mean"] - mean) < 4 * summary["mcse_mean"])
    assert np.all(np.abs(summary["sd"] - sd) < 4 * summary["mcse_sd"])


@on_both_engines
@pytest.mark.parametrize("block", [SEPARATE, FUSED], ids=["separate", "fused"])
def test_chains_add_the_jacobians(block, engine):
    def model():
        wf.observe("unrelated", dist.Normal(0, 1), 0.5)
        return wf.deterministic("sum", wf.sample("x", block).sum())

    post = wf.nuts(model, chains=2, warmup=200, engine=engine, seed=1)
    assert post.engine == engine
    assert_moments(post, "x", MEANS, SDS)
    assert np.allclose(post.returns, post["x"].sum(1))
    assert np.array_equal(post["sum"], post.returns)


def test_a_recorded_model_may_use_a_block_anywhere():
    def model():
        x = wf.sample("x", NORMAL, shape=2)
        wf.observe("y", dist.Normal(wf.sample("z", dist.Normal(x.sum(), 1)), 1), 4.0)

    post = wf.nuts(model, chains=2, warmup=200, seed=1)
    assert_moments(post, "x", 1, math.sqrt(3 / 4))
    assert_moments(post, "z", 3, math.sqrt(3 / 4))


def test_a_model_that_cannot_be_recorded_is_replayed_once_a_draw():
    def model():
        a, b = wf.sample("a", NORMAL), wf.sample("b", SEPARATE)
        return float(f"{a[0] + b[0]:.3f}")

    post = wf.nuts(model, chains=2, warmup=200, draws=500, seed=1)
    assert post.engine == "worlds"
    assert_moments(post, "a", 0, 1)
    assert_moments(post, "b", MEANS, SDS)
    assert np.allclose(post.returns, post["a"][:, 0] + post["b"][:, 0], atol=1e-3)


def observed(x):
    wf.observe("y", dist.Normal(x[0], 1), 1.0)


def nested(x):
    wf.sample("inner", dist.Block(1, lambda z: -((z - x) ** 2) / 2, lambda z: x - z))


def sometimes(x):
    if x[0] > 1:
        wf.sample("rare", dist.Normal(0, 1))


@pytest.mark.parametrize(
    ("rest", "message"), [(observed, "'x'.*changes"), (nested, "changes"), (sometimes, "'rare'")]
)
def test_a_replay_refuses_terms_that_the_blocks_lack(rest, message):
    with pytest.raises(wf.ModelError, match=message):
        wf.nuts(lambda: rest(wf.sample("x", NORMAL)), engine="worlds", warmup=50, draws=50, seed=1)


@on_both_engines
@pytest.mark.parametrize("method", [wf.importance, wf.smc])
def test_particles_weight_the_target_over_the_sampler(method, engine):
    def model():
        wf.observe("y", dist.Normal(wf.sample("x", GUIDED)[2], 1), 3.0)

    runs = [method(model, particles=200, engine=engine, seed=seed) for seed in range(20)]
    ratios = np.exp([run.log_evidence for run in runs]) / math.exp(LOG_MASS)
    ratios /= stats.norm(1, math.sqrt(2)).pdf(3)
    totals = np.array([[r, *r * run.mean("x")] for r, run in zip(ratios, runs, strict=True)])
    assert np.all(np.abs(totals.mean(0) - [1, 3, 10 / 3, 2]) < 4 * stats.sem(totals))


@on_both_engines
def test_a_missing_capability_is_named(engine):
    with pytest.raises(wf.UnsupportedError, match=r"'x'.*sample_log_density"):
        wf.smc(lambda: wf.sample("x", SEPARATE), engine=engine)
    with pytest.raises(wf.UnsupportedError, match="Block was given none"):
        wf.nuts(lambda: wf.sample("x", GUIDED), engine=engine)


def test_python_callbacks_stay_on_the_calling_thread():
    threads = wf.shared(set())

    def both(x):
        threads.add(threading.get_ident())
        return -x @ x / 2, -x

    block = dist.Block(1, value_and_gradient=both)
    wf.nuts(lambda: wf.sample("x", block), threads=4, warmup=20, draws=20)
    assert threads == {threading.get_ident()}


@pytest.mark.parametrize(
    ("both", "error", "message"),
    [
        (lambda x: (0.0, [1.0]), wf.DataError, "size 2"),
        (lambda x: (x, x), wf.DataError, "one number"),
        (lambda x: 0.0, wf.DataError, "pair"),
        (lambda x: (None, x), wf.DataError, "None"),
        (lambda x: (math.nan, x), wf.NumericalError, "'x'"),
        (lambda x: 1 / 0, ZeroDivisionError, "zero"),
    ],
)
def test_a_faulty_callback_is_reported(both, error, message):
    block = dist.Block(2, value_and_gradient=both)
    with pytest.raises(error, match=message):
        wf.nuts(lambda: wf.sample("x", block))


@pytest.mark.parametrize(
    "arguments",
    [
        {"log_density": None},
        {"log_density": 1.0},
        {"value_and_gradient": abs},
        {"sample": sample},
        {"low": [0, 0]},
        {"low": 1, "high": 1},
        {"size": 0},
    ],
    ids=lambda arguments: "+".join(arguments),
)
def test_a_block_checks_its_arguments(arguments):
    with pytest.raises(wf.OptionError):
        dist.Block(**{"size": 3, "log_density": log_density} | arguments)
