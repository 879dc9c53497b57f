"""wf.steer against exact answers, and the promise that no call is made twice."""

import asyncio
import itertools
import math
import random
import threading

import numpy as np
import pytest
import scipy.stats

import worldfork as wf
from worldfork import dist


def flip(flips):
    return (*flips, int(wf.rng().random() < 0.5))


def doubling(flips):
    return sum(flips) * math.log(2)


def assert_unbiased(run, evidence, statistic, expected, repeats=150):
    posts = [run(seed) for seed in range(repeats)]
    z = np.array([math.exp(post.log_evidence) for post in posts])
    totals = z * [post.weights @ [statistic(state) for state in post.returns] for post in posts]
    assert abs(z.mean() - evidence) <= 4 * scipy.stats.sem(z) + 1e-12
    assert abs(totals.mean() - evidence * expected) <= 4 * scipy.stats.sem(totals)


TWISTS = {
    "none": {},
    "misleading": {"value": lambda flips: 1.0 if flips[0] else 2.0},
    "noisy": {"value": lambda flips: math.exp(0.7 * wf.rng().normal())},
    "in logs": {"log_value": lambda flips: flips[0] - 10_000.0},
}


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("twist", TWISTS.values(), ids=TWISTS)
def test_flips_have_one_target_under_every_value(twist, count):
    def run(seed):
        options = {"particles": 6, "resample_threshold": 1, "seed": seed, **twist}
        return wf.steer(flip, (), reward=doubling, done=lambda s: len(s) == count, **options)

    assert_unbiased(run, 1.5**count, lambda flips: flips[0], 2 / 3)


def test_the_exact_value_leaves_no_variance_in_the_last_weights():
    def step(flips):
        return flip(flips) if not flips else (*flips, 1)

    post = wf.steer(
        step, (), lambda s: 2.0 ** (s[0] + 1), doubling, max_steps=2, resample_threshold=1, seed=1
    )
    assert np.allclose(post.weights, 1 / 1000)
    assert post.mean() == pytest.approx([2 / 3, 1], abs=0.06)
    assert (post.method, post.stats["unfinished"], set(post["steps"])) == ("steer", 0, {2})


def test_a_length_limit_conditions_on_ending():
    def token(text):
        return text + ("a" if wf.rng().random() < 0.5 else "$")

    def run(seed):
        options = {"max_steps": 2, "particles": 12, "resample_threshold": 1, "seed": seed}
        return wf.steer(token, "", lambda _: 2.0, done=lambda text: "$" in text, **options)

    assert_unbiased(run, 3 / 4, lambda text: text == "$", 2 / 3)
    assert set(run(0).returns) == {"$", "a$"}


def test_only_a_given_limit_drops_trajectories():
    starts = itertools.count()

    def step(n):
        return n + 1 if n else 1 + 200 * (next(starts) == 0)

    options = {"done": lambda n: n > 200, "particles": 3, "resample_threshold": 0}
    with pytest.raises(wf.LimitError, match="2 particles were not done after 100 steps"):
        wf.steer(step, 0, **options)
    starts = itertools.count()
    post = wf.steer(step, 0, max_steps=100, **options)
    assert post.log_evidence == pytest.approx(math.log(1 / 3))
    with pytest.raises(wf.ZeroWeightError, match="max_steps"):
        wf.steer(flip, (), done=lambda _: False, max_steps=3, particles=4)


def test_a_step_may_draw_from_another_law():
    def step(flips):
        return (*flips, wf.sample("flip", dist.Bernoulli(0.5), proposal=dist.Bernoulli(2 / 3)))

    post = wf.steer(step, (), reward=doubling, max_steps=2, particles=20, resample_threshold=0)
    assert post.log_evidence == pytest.approx(math.log(9 / 4))
    assert np.array_equal(post["flip"], post.returns)


def test_no_call_is_repeated_and_states_are_private():
    calls = []

    def step(state):
        calls.append("step")
        state["path"].append(random.random())
        return state

    def value(state):
        calls.append("value")
        return state["path"][-1]

    init = {"path": []}
    post = wf.steer(step, init, value, max_steps=5, particles=40, resample_threshold=1)
    assert (calls.count("step"), calls.count("value")) == (200, 160)
    assert init == {"path": []}
    assert {len(state["path"]) for state in post.returns} == {5}
    assert len({state["path"][-1] for state in post.returns}) == 40


def test_a_generator_in_the_state_parts_with_the_particles():
    def step(state):
        return state[0], state[0].random()

    init = np.random.default_rng(1), 0.0
    options = {"max_steps": 3, "particles": 30, "resample_threshold": 1, "seed": 2}
    first, second = (wf.steer(step, init, lambda s: s[1], **options).returns for _ in range(2))
    assert len({x for _, x in first}) == 30
    assert [x for _, x in first] == [x for _, x in second]


def test_a_state_that_cannot_be_copied_is_an_error_and_no_replay():
    calls = []

    def step(_):
        calls.append(None)
        return threading.Lock(), random.random()

    options = {"max_steps": 3, "particles": 20, "resample_threshold": 1}
    with pytest.raises(wf.ModelError, match=r"steps again.*'state'.*lock"):
        wf.steer(step, (), lambda state: state[1] ** 4, **options)
    assert len(calls) == 20


def test_a_native_state_is_copied_as_it_says():
    def step(state):
        state.append(Native(random.random()))
        return state

    class Native:
        def __init__(self, x):
            self.x = x

        def __del__(self):
            pass

    options = {"max_steps": 3, "particles": 20, "resample_threshold": 1}
    post = wf.steer(step, [], lambda state: state[-1].x ** 4, **options)
    assert len({id(state[0]) for state in post.returns}) == 20


def test_async_steps_of_all_particles_overlap():
    barrier = asyncio.Barrier(8)

    async def step(n):
        await asyncio.wait_for(barrier.wait(), 5)
        return n + 1

    assert list(wf.steer(step, 0, max_steps=3, particles=8).returns) == [3] * 8


def test_a_failed_async_step_joins_the_others():
    started, ended = itertools.count(), []

    async def step(n):
        try:
            if next(started) == 3:
                raise KeyError("lost")
            await asyncio.sleep(60)
        finally:
            await asyncio.sleep(0)
            ended.append(n)

    with pytest.raises(KeyError, match="lost"):
        wf.steer(step, 0, particles=4)
    assert len(ended) == 4


def test_a_budget_pays_for_each_step_once():
    @wf.batched
    def draw(states):
        wf.spend(calls=1)
        return [random.random() for _ in states]

    def step(state):
        wf.spend(tokens=1)
        return draw(state)

    options = {"max_steps": 4, "particles": 10, "resample_threshold": 1}
    post = wf.steer(step, 0.0, abs, budget={"tokens": 40, "calls": 4}, **options)
    assert (post.stats["spent_tokens"], post.stats["spent_calls"]) == (40, 4)
    with pytest.raises(wf.BudgetError, match="tokens"):
        wf.steer(step, 0.0, abs, budget={"tokens": 39, "calls": 4}, **options)


def test_steps_write_to_worlds_of_their_own():
    app = wf.worlds.World(log=wf.worlds.Mapping({"heads": 0}))

    def step(heads):
        app.log["heads"] += (bit := int(wf.rng().random() < 0.5))
        assert app.log["heads"] == heads + bit
        return heads + bit

    post = wf.steer(step, 0, math.exp, max_steps=5, particles=20, resample_threshold=1, world=app)
    assert (post.returns.max() > 0, app.log["heads"]) == (True, 0)


def test_a_finished_start_takes_no_step():
    post = wf.steer(lambda _: 1 / 0, 7, reward=float, done=bool, particles=3)
    assert (post.log_evidence, list(post["steps"])) == (7, [0] * 3)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"value": lambda _: -1.0}, wf.NumericalError, "after step 1.*log_value"),
        ({"value": lambda _: math.inf}, wf.NumericalError, "value gave inf"),
        ({"reward": lambda _: None}, wf.NumericalError, "reward gave None after step 2"),
        ({"value": lambda _: 0.0}, wf.ZeroWeightError, "steer.value"),
        ({"step": lambda _: None}, wf.ModelError, "returned None"),
        ({"value": len, "log_value": len}, wf.OptionError, "not both"),
        ({"reward": 1.0}, wf.OptionError, "reward must be a function"),
        ({"engine": "graph"}, wf.OptionError, "graph"),
        ({"rejuvenate": 1}, wf.OptionError, "no option 'rejuvenate'"),
        ({"max_steps": 0}, wf.OptionError, "max_steps"),
    ],
)
def test_bad_input_is_named(options, error, message):
    with pytest.raises(error, match=message):
        wf.steer(**{"step": flip, "init": (), "max_steps": 2, "particles": 4, **options})


def test_a_limit_that_cuts_off_every_particle_is_named():
    with pytest.raises(wf.ZeroWeightError, match="within max_steps=2, which cut off 5 particles"):
        wf.steer(lambda n: n + 1, 0, done=lambda n: n == 3, max_steps=2, particles=5)
