"""Algorithms inside models. The inner model is a fair bit weighted (1, 3)."""

import contextlib
import math
import random

import numpy as np
import pytest

import worldfork as wf
from worldfork import dist
from worldfork._frames import replay_only
from worldfork.savepoint import Handlers, Policy, handle


def inner():
    bit = wf.sample("bit", dist.Bernoulli(0.5))
    wf.factor("w", bit * math.log(3))
    return bit


def outer(weighted, method=wf.importance):
    wf.sample("first", dist.Bernoulli(0.5))
    fit = method(inner, engine="worlds", **({} if method is wf.exact else {"particles": 2}))
    wf.factor("w", fit.log_evidence if weighted else 0.0, barrier=True)
    return wf.sample("bit", dist.Bernoulli(min(fit.mean(), 1.0)))


@pytest.mark.parametrize(("weighted", "expected"), [(False, 5 / 8), (True, 3 / 4)])
def test_two_inner_particles_are_biased_unless_weighted_by_their_evidence(weighted, expected):
    post = wf.importance(outer, weighted, particles=900, seed=1)
    assert abs(post.mean() - expected) < 4 * math.sqrt(0.25 / post.stats["ess"])
    assert post.stats["nested"] == "approximate"
    assert "nested inference: approximate" in repr(post)


@pytest.mark.parametrize(("weighted", "expected"), [(False, 5 / 8), (True, 3 / 4)])
def test_a_chain_keeps_its_inner_evidence(weighted, expected):
    def model():
        wf.sample("first", dist.Bernoulli(0.5))
        fit = wf.importance(inner, particles=2, engine="worlds")
        wf.factor("w", fit.log_evidence if weighted else 0.0)
        return fit.mean()

    draws = wf.mh(model, draws=700, warmup=20, chains=1, seed=1).returns
    error = draws.reshape(20, -1).mean(1).std(ddof=1) / math.sqrt(20)
    assert abs(draws.mean() - expected) < 4 * error < 1 / 8


def test_inner_enumeration_is_exact_under_outer_enumeration():
    post = wf.exact(outer, True, wf.exact)
    assert (post.mean(), post.log_evidence) == pytest.approx((3 / 4, math.log(2)))
    assert post.stats["nested"] == "exact"
    assert "nested" not in wf.exact(inner).stats
    with pytest.raises(wf.UnsupportedError, match="cannot be enumerated"):
        wf.exact(outer, True)


def test_inner_sites_reach_neither_the_outer_trace_nor_its_handlers():
    seen = []

    def note(point):
        seen.append(point.site.address)
        point.resume()

    def model():
        with wf.scope("outer"):
            return wf.exact(inner)["bit"].sum(), wf.sample("x", dist.Normal(0, 1))

    handlers = Handlers(Policy(temperature=0)).on(wf.select.all(), note)
    (run,) = handle(model, handlers=handlers)
    assert (seen, list(run.trace), run.log_weight) == ([("outer", "x")], [("outer", "x")], 0)


def shifted(m):
    x = wf.sample("x", dist.Normal(m, 1))
    wf.observe("y", dist.Normal(x, 1), 1.0)
    return x


@pytest.mark.filterwarnings("ignore::worldfork.InferenceWarning")
@pytest.mark.parametrize("forks", [contextlib.nullcontext, replay_only])
@pytest.mark.parametrize(
    "fit",
    [
        lambda m: wf.smc(shifted, m, particles=3),
        lambda m: wf.mh(shifted, m, draws=5, warmup=5, chains=1),
        lambda m: wf.nuts(shifted, m, draws=5, warmup=5, chains=1),
    ],
    ids=["smc", "mh", "nuts"],
)
def test_the_outer_seed_decides_everything(fit, forks):
    def model():
        x = fit(0.0).resample(1).mean()
        wf.observe("y", dist.Normal(x, 1), 0.0)
        wf.observe("z", dist.Normal(x, 1), 0.0)
        return x, wf.savepoint.simulate(shifted, x).value

    with forks():
        a, b, c = (wf.smc(model, particles=5, resample_threshold=1, seed=s) for s in (1, 1, 2))
    assert a.engine == "worlds"
    assert np.array_equal(a.returns, b.returns)
    assert len({*a.returns[1], *c.returns[1]}) == 10


def test_a_seed_that_is_given_is_kept():
    post = wf.importance(lambda: wf.smc(shifted, 0.0, seed=3).mean(), particles=2)
    assert set(post.returns) == {wf.smc(shifted, 0.0, seed=3).mean()}


def test_a_replay_repeats_no_inner_effect():
    calls = wf.shared([])

    def noisy():
        wf.effect(calls.append, None)
        return wf.effect(random.random)

    def model():
        x = wf.importance(noisy, particles=3).mean()
        for t in range(3):
            wf.observe(("y", t), dist.Normal(x, 0.1), 0.5)

    with replay_only():
        post = wf.smc(model, particles=10, resample_threshold=1, seed=1)
    assert (len(calls), post.stats["replayed_sites"] > 0) == (30, True)


@pytest.mark.parametrize("method", [wf.exact, wf.smc])
def test_an_impossible_inner_condition_is_refused(method):
    def conditional():
        bit = wf.sample("bit", dist.Bernoulli(0.5))
        return method(lambda: wf.require(bit)).log_evidence

    def joint():
        try:
            wf.factor("inner", conditional())
        except wf.ZeroWeightError:
            wf.require(False)

    with pytest.raises(wf.ZeroWeightError, match=f"nested wf.{method.__name__}"):
        wf.smc(conditional, particles=20, seed=1)
    assert wf.smc(joint, particles=20, seed=1).mean("bit") == pytest.approx(1)


def test_the_graph_engine_refuses_by_name():
    with pytest.raises(wf.RecordingError, match="an inference of its own"):
        wf.smc(outer, True, engine="graph")
