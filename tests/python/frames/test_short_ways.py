"""Scalar sites, built-in distributions and plain calls, each against the long way."""

import inspect
import itertools
import math

import numpy as np
import pytest

import worldfork as wf
from distribution_table import SCALARS
from worldfork import _core, dist
from worldfork._frames import replay_only
from worldfork.dist._base import _CLASSES

pytestmark = pytest.mark.filterwarnings("ignore::worldfork.InferenceWarning")
KINDS = [
    k
    for k in dict.fromkeys(_CLASSES.values())
    if k.__module__.startswith("worldfork") and k is not dist.Block
]


def both_ways(method, model, *args, **options):
    options |= {"particles": 30, "seed": 4, "engine": "worlds"}
    with replay_only():
        plain = method(model, *args, **options)
    return method(model, *args, **options), plain


def every_kind(ys):
    def step(x, y):
        x = wf.sample(None, dist.Normal(x, 1))
        wf.observe(None, dist.Normal(x, 1), y)
        return x, x

    total, laws = 0.0, [case.d for case in SCALARS]
    for i, law in enumerate(laws):
        total += math.atan(wf.sample(("é" if i % 7 == 0 else "z", i), law))
    for _ in range(wf.sample("n", dist.Poisson(2))):
        with wf.scope("unit"):
            pick = wf.sample(None, dist.Categorical([0.2, 0.8]))
            wf.observe(None, dist.Poisson(pick + 1), np.int64(2), barrier=pick == 1)
    wf.factor("f", -abs(total) / 9, barrier=True)
    wf.require(total > -9)
    wf.observe("b", dist.Uniform(-50, total), 0)
    wf.deterministic("positive", total > 20)
    return total + wf.scan(step, 0.0, ys)[0]


@pytest.mark.parametrize("method", [wf.smc, wf.importance])
def test_scalar_sites_give_the_same_bits(method):
    quick, plain = both_ways(method, every_kind, [0.5, math.nan, 2])
    assert quick.log_evidence == plain.log_evidence
    np.testing.assert_array_equal(quick.weights, plain.weights)
    for name in ("z", "é", "n", "positive"):
        np.testing.assert_array_equal(quick[name], plain[name], strict=True)


def counts(ys):
    n = wf.sample("n", dist.Poisson(1))
    rate = 0.5 + sum(wf.sample(("part", i), dist.Exponential(rate=1)) for i in range(n))
    for i, y in enumerate(ys):
        wf.observe(("y", i), dist.Poisson(rate), y)
        wf.factor(("f", i), -rate / 9)
        rate += wf.sample(("rise", i), dist.Uniform())


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (wf.mh, {"draws": 20, "warmup": 10, "chains": 1}),
        (wf.smc, {"particles": 20, "rejuvenate": 1, "resample_threshold": 1}),
        (wf.tempered_smc, {"particles": 10}),
    ],
)
def test_moves_see_the_same_scores(method, options):
    def draws():
        return method(counts, [3, math.nan, 6], seed=2, engine="worlds", **options)["rise"]

    with replay_only():
        plain = draws()
    np.testing.assert_array_equal(draws(), plain)


def test_runs_that_give_up_their_fibers_come_back_to_their_scopes():
    def model():
        for t in range(3):
            with wf.scope("step"), wf.scope(t):
                wf.observe("y", dist.Normal(wf.sample("x", dist.Normal()), 1), 0.0)
                fibers.append(_core.live_fibers())
                wf.sample("after", dist.Normal())

    fibers = []
    post = wf.smc(model, particles=300, seed=1, engine="worlds", resample_threshold=1)
    assert np.isfinite([post[("step", t, "after")] for t in range(3)]).all()
    assert max(fibers) < 150


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (lambda: wf.sample("x", dist.Normal(0, -1)), wf.NumericalError, "'x'.*scale positive"),
        (lambda: wf.observe("y", dist.Poisson(1), 0.5), wf.DataError, "'y'.*whole numbers"),
        (lambda: wf.observe("y", dist.Poisson(1), math.nan), wf.DataError, "in some runs only"),
        (lambda: wf.observe("y", dist.Poisson([1, 2]), 1), wf.DataError, "scored 2 times"),
        (lambda: wf.sample("x", dist.Flat()), wf.UnsupportedError, "cannot be drawn"),
        (lambda: wf.factor("f", math.inf), wf.NumericalError, r"'f'.*\+inf"),
        (lambda: wf.sample("first", dist.Normal()), wf.ModelError, "already used"),
    ],
)
def test_a_fault_is_found_at_an_address_that_other_runs_have_passed(fault, error, message):
    def model():
        if wf.sample("first", dist.Uniform()) < 0.02:
            fault()
        else:
            wf.observe("y", dist.Poisson(1), 1)
            wf.sample("x", dist.Normal())
            wf.factor("f", 0.0)

    with pytest.raises(error, match=message):
        wf.importance(model, particles=1000, seed=1, engine="worlds")


def test_a_helper_that_ran_as_written_may_still_reach_a_barrier():
    def helper(t, then):
        x = wf.sample(("x", t), dist.Normal())
        then(t, x)
        return x

    def look(t, x):
        wf.observe(("y", t), dist.Normal(x, 0.2), 0.0)

    def model():
        return sum([helper(t, look if t > 250 else max) for t in range(255)])

    quick, plain = both_ways(wf.smc, model)
    assert quick.log_evidence == plain.log_evidence


def outcome(make):
    try:
        made = make()
    except (TypeError, AttributeError, wf.DataError) as error:
        return type(error)
    return type(made), repr(made)


@pytest.mark.parametrize("kind", KINDS, ids=lambda k: k.__name__)
def test_a_constructor_does_what_its_init_would(kind):
    def through_init(args, keywords):
        made = object.__new__(kind)
        made.__init__(*args, **keywords)
        return made

    names = [*inspect.signature(kind).parameters, "other"]
    for values in ([0.25, 2, 3.0, 4], [[0.5, 0.5], None, 1.0, 1], [np.ones(2), "a", 1, 1]):
        for count, chosen in itertools.product(range(4), range(2 ** len(names))):
            args = values[:count]
            keywords = {name: values[i] for i, name in enumerate(names) if chosen >> i & 1}
            quick = outcome(lambda: kind(*args, **keywords))  # noqa: B023
            assert quick == outcome(lambda: through_init(args, keywords))  # noqa: B023


@pytest.mark.parametrize("wrap", [lambda x: (x,), lambda x: [x]])
def test_a_fork_may_take_over_the_list_of_an_ended_run(wrap):
    def model():
        state = {"path": [(0.0,)] * 64 + [wrap(0.0)]}
        for t in range(40):
            x = wf.sample(("x", t), dist.Normal(state["path"][-1][0], 1))
            state["path"].append(wrap(x))
            if type(state["path"][64]) is list:
                state["path"][64][0] += x
            elif x > 1:
                state["path"][t + 20] = wrap(x)
            wf.observe(("y", t), dist.Normal(sum(item[0] for item in state["path"]) / 9, 1), 0)
        return len(state["path"])

    quick, plain = both_ways(wf.smc, model, resample_threshold=1)
    assert quick.log_evidence == plain.log_evidence
