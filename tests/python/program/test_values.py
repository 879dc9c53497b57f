import asyncio
import copy
import dataclasses
import math
import pickle

import numpy as np
import pytest
from scipy import stats

import worldfork as wf
from worldfork import dist
from worldfork.program import Leap, Target, run

PAIR = Target(lambda x: math.log((1, 3)[x]), "pair")
DOUBLE = PAIR.derive(lambda x: math.log((2, 6)[x]), "double")
ONLY_ONE = PAIR.derive(lambda x: 0.0 if x else -math.inf, "only one")
NOTHING = PAIR.derive(lambda x: -math.inf, "nothing")
UNIT = Target(lambda x: 0.0 if 0 < x < 1 else -math.inf, "unit")


def coin(rng):
    return int(rng.integers(2)), math.log(0.5)


def stay(x, rng):
    return Leap(x, 0.0, 0.0, 0.0)


def pair(function, particles=50, seed=1):
    return run(lambda c: function(c.initialise(PAIR, coin, particles=particles)), seed=seed)


def masses(function, count=400):
    return run(lambda c: np.exp([function(c).log_mass for _ in range(count)]), seed=1)


def assert_mean(samples, expected):
    assert abs(np.mean(samples) - expected) < 4 * stats.sem(samples) < 0.1 * expected


def test_the_first_mass_is_unbiased():
    assert_mean(masses(lambda c: c.initialise(PAIR, coin, particles=3)), 4)


@pytest.mark.parametrize("proposal", [dist.Exponential(rate=np.ones(2)), stats.expon()])
def test_a_distribution_serves_as_the_proposal(proposal):
    target = Target(lambda x: np.where(np.all(x > 0), 1 - np.sum(x), -np.inf))
    log_mass = run(lambda c: c.initialise(target, proposal, particles=9, copy=np.copy).log_mass)
    assert log_mass == pytest.approx(1)


def test_advancing_to_twice_the_target_doubles_the_mass():
    def check(first):
        second = first.advance(DOUBLE)
        assert second.log_mass - first.log_mass == pytest.approx(math.log(2), abs=1e-14)
        np.testing.assert_allclose(second.weights, first.weights)
        assert second.target is DOUBLE and first.target is PAIR

    pair(check)


@pytest.mark.parametrize("scheme", ["systematic", "stratified", "multinomial", "residual"])
def test_a_whole_program_is_unbiased_with_few_particles(scheme):
    reverse = PAIR.derive(lambda x: math.log((5, 1)[x]))
    last = reverse.derive(lambda x: math.log((1, 4)[x]))

    def sampler(context):
        population = context.initialise(PAIR, coin, particles=4).advance(reverse)
        population = population.resample(6, scheme=scheme)
        return population.move(reverse.metropolis(lambda x, rng: 1 - x)).advance(last)

    assert_mean(masses(sampler, 1600), 5)


def test_resampling_and_moving_keep_the_mass_and_the_source():
    def check(first):
        before = first.values
        moved = first.move(PAIR.metropolis(lambda x, rng: 1 - x))
        np.testing.assert_array_equal(moved.weights, first.weights)
        assert before == first.values != moved.values and 0 < moved.history[-1].acceptance < 1
        fewer = first.resample(20)
        assert fewer.log_mass == moved.log_mass == first.log_mass
        assert fewer.ess == pytest.approx(20)
        assert abs(sum(fewer.values) - 20 * first.weights @ before) < 4

    pair(check)


def test_weights_too_small_for_a_float_come_back():
    far = PAIR.derive(lambda x: -5000.0 * (1 + x))
    back = far.derive(PAIR.log_density)
    first, last = pair(lambda p: (p.log_mass, p.advance(far).advance(back).log_mass))
    assert last == pytest.approx(first, abs=1e-9)


@pytest.mark.parametrize(("restricted", "expected"), [(False, 0.7), (True, 1.0)])
def test_a_backward_kernel_loses_what_it_leads_outside_the_support(restricted, expected):
    def step(x, rng, h=0.6):
        y = x + rng.uniform(-h, h)
        width = min(y + h, 1) - max(y - h, 0) if restricted else 2 * h
        return Leap(y, -math.log(2 * h), -math.log(width), 0.0)

    def sampler(context):
        start = context.initialise(UNIT, lambda rng: (rng.random(), 0.0), particles=8)
        return start.transport(step)

    assert_mean(masses(sampler), expected)


def test_a_transport_changes_dimension():
    line = Target(lambda x: -x * x / 2)
    plane = Target(lambda p: -(p[0] ** 2 + (p[1] - 1) ** 2 / 4) / 2)

    def grow(x, rng):
        u = rng.normal()
        return Leap((x, 1 + 2 * u), stats.norm.logpdf(u), 0.0, math.log(2))

    def shrink(p, rng):
        return Leap(p[0], 0.0, stats.norm.logpdf(p[1], 1, 2), 0.0)

    def sampler(context):
        up = context.initialise(line, dist.Normal(0.0, 1.0), particles=200).transport(grow, plane)
        return up.finish(), up.transport(shrink, line).log_mass

    post, back = run(sampler, seed=1)
    assert post.stats["log_mass"] == pytest.approx(math.log(4 * math.pi))
    assert back == pytest.approx(math.log(2 * math.pi) / 2)
    assert post.mean()[1] == pytest.approx(1, abs=4 * 2 / 200**0.5)


def test_forks_have_streams_of_their_own():
    redraw = PAIR.kernel(lambda x, rng: int(rng.random() < 0.75))

    def with_forks(first):
        return [p.move(redraw).values for p in (first.fork(), first.fork(), first)]

    a, b, source = pair(with_forks)
    assert a != b != source != a
    assert source == pair(lambda first: first.move(redraw).values)
    assert pair(lambda p: p.fork(seed=3).move(redraw).values == p.fork(seed=3).move(redraw).values)


def test_mutable_values_need_a_copy_function():
    @dataclasses.dataclass(frozen=True)
    class Frozen:
        part: object

    flat = Target(lambda x: 0.0)

    def grow(x, rng):
        x.append(rng.random())
        return x

    def sampler(context):
        context.initialise(flat, lambda rng: (Frozen((1, "a", None)), 0.0))
        for value in ([], np.zeros(2), (1, {}), Frozen([])):
            with pytest.raises(wf.OptionError, match="copy function"):
                context.initialise(flat, lambda rng, value=value: (value, 0.0))
        first = context.initialise(flat, lambda rng: ([], 0.0), particles=1, copy=copy.copy)
        second = first.resample(5).move(flat.kernel(grow), 2)
        first.values[0].append(1)
        assert first.values == [[]] and np.unique(second.values).shape == (10,)

    run(sampler)


def test_a_result_is_an_ordinary_posterior():
    post = pair(lambda p: p.advance(DOUBLE).finish(), particles=2000)
    assert post.mean() == pytest.approx(0.75, abs=4 * 0.0084)
    assert post.stats["target"] == "double" and post.method == "program"
    history = post.stats["history"]
    assert [step.operation for step in history] == ["initialise", "advance", "finish"]
    assert history[-1].log_mass == post.stats["log_mass"] == pytest.approx(math.log(8), abs=0.05)
    contract = post.stats["contract"]
    assert contract.mass == "unverified" and not contract.adaptive and len(contract.assumes) == 2
    assert "(unverified)" in repr(post) and len(post.resample(7)) == 7
    assert pickle.loads(pickle.dumps(post)).stats == post.stats
    with pytest.raises(wf.UnsupportedError, match="unverified"):
        _ = post.log_evidence


def huge(x):
    return 1e308


REFUSED = [
    (lambda p: p.advance(Target(PAIR.log_density)), wf.OptionError, "not derived"),
    (lambda p: p.advance(DOUBLE).advance(PAIR), wf.OptionError, "not derived"),
    (lambda p: p.advance(DOUBLE).advance(ONLY_ONE), wf.OptionError, "not derived"),
    (lambda p: p.advance(0.5), wf.OptionError, "Target"),
    (lambda p: p.move(DOUBLE.kernel(stay)), wf.OptionError, "another target"),
    (lambda p: p.move(wf.kernels.prior()), wf.OptionError, "target.kernel"),
    (lambda p: p.advance(NOTHING).resample(), wf.ZeroWeightError, "since advance, for nothing"),
    (lambda p: p.advance(NOTHING).move(NOTHING.kernel(stay)), wf.ZeroWeightError, "cannot move"),
    (lambda p: p.advance(NOTHING).finish(), wf.ZeroWeightError, "cannot finish"),
    (lambda p: p.advance(ONLY_ONE).transport(stay), wf.ZeroWeightError, "resample first"),
    (lambda p: p.advance(ONLY_ONE).advance(ONLY_ONE.derive(huge)), wf.ModelError, "miss that"),
    (
        lambda p: p.advance(ONLY_ONE).move(ONLY_ONE.kernel(lambda x, _: 0)),
        wf.ModelError,
        "invariant",
    ),
    (lambda p: p.advance(PAIR.derive(lambda x: math.nan)), wf.NumericalError, "is nan"),
    (lambda p: p.advance(PAIR.derive(lambda x: math.inf)), wf.NumericalError, "is inf"),
    (lambda p: p.transport(lambda x, _: Leap(x, 0, math.nan, 0)), wf.NumericalError, "mass NaN"),
    (lambda p: p.transport(lambda x, _: Leap(x, 0, math.inf, 0)), wf.NumericalError, "mass NaN"),
    (lambda p: p.transport(lambda x, _: Leap(x, -math.inf, 0, 0)), wf.NumericalError, "forward"),
    (lambda p: p.transport(lambda x, _: Leap(x, 0, 0, None)), wf.OptionError, "log_jacobian"),
    (lambda p: p.transport(lambda x, _: x), wf.OptionError, "Leap"),
    (lambda p: p.resample(0), wf.OptionError, "particles"),
    (lambda p: p.resample(10**12), wf.LimitError, "do not fit"),
    (lambda p: {p}, wf.StateError, "unfinished"),
    (lambda p: p, wf.StateError, "unfinished"),
    (lambda p: {"result": [p.finish(), p]}, wf.StateError, "unfinished"),
]


@pytest.mark.parametrize(("function", "error", "message"), REFUSED)
def test_refusals(function, error, message):
    with pytest.raises(error, match=message):
        pair(function)


def test_a_population_ends_with_its_program():
    kept = []
    pair(kept.append)
    with pytest.raises(wf.StateError, match="has ended"):
        kept[0].resample()


def test_common_options():
    def sampler(context):
        wf.spend(tokens=2)
        return context.initialise(PAIR, coin, particles=20).resample().finish()

    done = []
    post = run(sampler, seed=1, budget={"tokens": 5}, progress=lambda n, _: done.append(n))
    assert post.stats["spent_tokens"] == 2 and done[-1] == 2
    assert asyncio.run(wf.aio.program(sampler, seed=1)).stats["history"] == post.stats["history"]
    for options in ({"keep": "x"}, {"engine": "graph"}, {"particles": 3}):
        with pytest.raises(wf.OptionError, match=next(iter(options))):
            run(sampler, **options)
