"""A recorded scan is the plain loop."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.stats import norm

import worldfork as wf
from worldfork import dist

YS = np.array([0.3, np.nan, -1.2, 2.0, 0.5])


def test_a_scan_is_recorded_once_and_scores_each_step():
    symbolic_steps = []

    def model(ys):
        drift = wf.sample("drift", dist.Normal(0, 1))

        def step(x, y):
            symbolic_steps.append(not isinstance(y, float))
            x = wf.sample("x", dist.Normal(x + 2 * drift, 1))
            wf.observe("y", dist.Normal(x, 3), y)
            return x, {"twice": 2 * x}

        return wf.scan(step, 0.0, ys)

    post = wf.importance(model, YS, particles=5, seed=1, engine="graph")
    assert sum(symbolic_steps) == 1
    last, outs = post.returns
    np.testing.assert_array_equal(last, post["x", 4])
    np.testing.assert_allclose(outs["twice"], 2 * post["x"])
    weights = np.exp(np.nansum(norm.logpdf(YS, post["x"], 3), axis=1))
    np.testing.assert_allclose(post.weights, weights / weights.sum())
    assert post.stats["missing"] == 1


def noise(name="e"):
    return wf.sample(name, dist.Normal(0, 1))


def nested(carry, y):
    with wf.scope("inner"):
        total, _ = wf.scan(lambda c, i: (c + i * noise() + carry, None), 0.0, range(2))
    return total, total


def leaking():
    kept = []
    wf.scan(lambda c, y: (kept.append(noise()), None), None, range(3))
    return sum(kept)


SCANS = {
    "an int that becomes a float": lambda: wf.scan(lambda c, t: (c / 2 + noise(), c), 1, range(4)),
    "a growing carry": lambda: wf.scan(
        lambda c, t: (np.append(c, noise()), t), np.ones(1), range(3)
    ),
    "a carry that starts as None": lambda: wf.scan(lambda c, t: (noise(), c is None), None, [1, 2]),
    "a branch on the data": lambda: wf.scan(lambda c, y: (c + noise() if y > 0 else c, c), 0.0, YS),
    "data by position": lambda: wf.scan(lambda c, t: (c * YS[t] + noise(), None), 0.0, [0, 2, 3]),
    "latent inputs": lambda: wf.scan(
        lambda c, x: (c + x[0] * x[1], c), 0.0, (np.stack([noise("a"), noise("b")]), [2, 3])
    ),
    "latents by position": lambda: (
        lambda z: wf.scan(lambda c, t: (c + z[t], c), 0.0, range(-1, 3))
    )(wf.sample("z", dist.Normal(0, 1), shape=3)),
    "structural names": lambda: wf.scan(
        lambda c, t: (c + noise(None) * noise(None), c), 0.0, range(3)
    ),
    "nesting": lambda: wf.scan(nested, 0.0, range(3)),
    "no steps": lambda: wf.scan(nested, noise(), []),
    "a side effect": leaking,
}


@pytest.mark.parametrize("name", SCANS)
def test_a_scan_records(name):
    """The agreement check compares it with the plain loop, site by site."""
    assert wf.smc(SCANS[name], particles=2, engine="graph").engine == "graph"


def test_bad_data_in_a_later_step_names_its_site():
    def model():
        wf.scan(lambda c, y: (c, wf.observe("y", dist.Poisson(c), y)), np.exp(noise()), [1, 2.5])

    with pytest.raises(wf.DataError, match=r"\('y', 1\)"):
        wf.compile(model)


@pytest.mark.parametrize("method", [wf.compile, wf.exact])
def test_another_thread_may_draw_from_the_random_module(method):
    """The model waits while the other thread draws, as it may by chance in a server."""
    with ThreadPoolExecutor(1) as other:
        pool = wf.shared(other)

        def model(own):
            b = wf.sample("b", dist.Bernoulli(0.5))
            pool.submit(random.random).result()
            return b + (own and random.gauss(0, 1) > 99)

        options = {"engine": "graph"} if method is wf.compile else {}
        method(model, False, **options)
        with pytest.raises(wf.Error, match="global generator of the random module"):
            method(model, True, **options)
