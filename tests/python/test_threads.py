"""Threads change no result."""

import multiprocessing
import re

import numpy as np
import pytest

import worldfork as wf
from state_space import drifting
from worldfork import dist

pytestmark = pytest.mark.filterwarnings("ignore::worldfork.InferenceWarning")

YS = np.array([0.3, 2.9, 1.4, 6.0, 4.1, 9.0])
MANY = 50_003


def mixed(ys):
    """Rejection samplers, arrays, a value that waits to the end, and runs that lose all weight."""
    late = wf.sample("late", dist.Gamma(0.7, rate=1.0))
    x = wf.sample("start", dist.Normal(np.zeros(5), 1.0))
    for t, y in enumerate(ys):
        jumps = wf.sample(("jumps", t), dist.Poisson(12.0))
        x = wf.sample(("x", t), dist.StudentT(4.0, x, 0.1 * np.sqrt(1.0 + jumps)))
        wf.observe(("y", t), dist.Uniform(x.sum() - 2, x.sum() + 5), y)
    return late + x[1]


def wide(ys):
    """Much work in each of few particles."""
    x = wf.sample("x", dist.Gamma(np.linspace(0.5, 3, 700), rate=1.0))
    wf.observe("y", dist.Normal(np.sin(x).mean(), 1.0), ys[0])
    return x.sum()


def assert_same(a, b):
    for name in b.names:
        np.testing.assert_array_equal(a[name], b[name])
    np.testing.assert_array_equal(a.returns, b.returns)
    np.testing.assert_array_equal(a.weights, b.weights)
    np.testing.assert_equal(a.stats, b.stats)


@pytest.mark.parametrize(
    ("method", "model", "options"),
    [
        (wf.smc, drifting, {"particles": MANY}),
        (wf.smc, drifting, {"particles": MANY, "keep": (), "resampling": "multinomial"}),
        (wf.smc, drifting, {"particles": MANY, "smooth": 2}),
        (wf.smc, mixed, {"particles": 33_333, "keep": ["late"], "resample_threshold": 1}),
        (wf.smc, mixed, {"particles": 2001}),
        (wf.importance, wide, {"particles": 101}),
        (wf.smc, drifting, {"particles": 500, "islands": 3}),
        (wf.pimh, drifting, {"particles": MANY, "chains": 1, "draws": 2, "warmup": 0}),
        (wf.ipmcmc, drifting, {"particles": 500, "chains": 1, "draws": 20, "warmup": 0}),
    ],
)
def test_a_seed_gives_the_same_bits_on_any_threads(method, model, options):
    compiled = wf.compile(model, YS, engine="graph")
    alone = method(compiled, seed=1, threads=1, **options)
    for threads in (2, 5):
        assert_same(method(compiled, seed=1, threads=threads, **options), alone)


def test_an_error_names_the_same_particle_on_any_threads():
    def model():
        wf.observe("y", dist.Normal(0.0, wf.sample("scale", dist.Normal(3.7, 1.0))), 1.0)

    with pytest.raises(wf.NumericalError) as alone:
        wf.smc(model, particles=200_000, seed=1, threads=1)
    with pytest.raises(wf.NumericalError, match=re.escape(str(alone.value))):
        wf.smc(model, particles=200_000, seed=1, threads=3)


@pytest.mark.parametrize("options", [{}, {"islands": 3}])
def test_an_interruption_stops_every_thread(options):
    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        wf.smc(
            drifting,
            np.zeros(300),
            particles=10**6,
            keep=(),
            threads=3,
            progress=interrupt,
            **options,
        )


def level(ys):
    x = 0.0
    for t, y in enumerate(ys):
        x = wf.sample(("x", t), dist.Normal(x, 1.0))
        wf.observe(("y", t), dist.Normal(x, 1.0), y)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_goes_on_without_the_threads_of_its_parent():
    cursor = wf.online(level, wf.feed(), particles=MANY, seed=1, threads=2).push(1.0)

    def finish():
        with cursor.push(2.0) as last:
            batch = wf.smc(drifting, YS, particles=MANY, seed=1, threads=2)
            return last.log_evidence, batch.log_evidence

    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put(finish()), daemon=True)
    child.start()
    assert results.get(timeout=60) == finish()
    child.join()
