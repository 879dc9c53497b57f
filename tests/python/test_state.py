import copy
import gc
import itertools
import math
import threading
import types
import weakref

import numpy as np
import pytest

import worldfork as wf
from worldfork import dist

engines = pytest.mark.parametrize("engine", ["worlds", "auto"])
pytestmark = pytest.mark.filterwarnings("ignore:the effective sample size")


def in_dict():
    box = {"n": 0}
    return lambda bit: box.update(n=box["n"] + bit), lambda: box["n"]


def in_list():
    bits = []
    return bits.append, lambda: sum(bits)


def in_array():
    box = np.zeros(2)
    view = box[1:]
    return lambda bit: np.add(view, bit, out=view), lambda: box[1]


def in_attribute():
    box = types.SimpleNamespace(n=0)
    return lambda bit: setattr(box, "n", box.n + bit), lambda: box.n


def in_closure():
    n = 0

    def add(bit):
        nonlocal n
        n += bit

    return add, lambda: n


def in_alias():
    first = second = []
    return first.append, lambda: sum(second)


def in_slot():
    count = wf.slot(0)
    return lambda bit: count.update(lambda n: n + bit), count.get


BITS = wf.slot([])


def in_global_slot():
    return lambda bit: BITS.get().append(bit), lambda: sum(BITS.get())


@engines
@pytest.mark.parametrize(
    "counter",
    [in_dict, in_list, in_array, in_attribute, in_closure, in_alias, in_slot, in_global_slot],
)
def test_forks_share_no_mutable_object(counter, engine):
    def model():
        add, read = counter()
        for t in range(5):
            bit = wf.sample(("bit", t), dist.Bernoulli(0.5))
            add(bit)
            wf.factor(("w", t), bit * math.log(3), barrier=True)
        return read()

    post = wf.smc(model, particles=500, seed=1, resample_threshold=1.0, engine=engine)
    assert np.array_equal(post.returns, post["bit"].sum(axis=1))
    # Over seeds the standard deviations are 0.064 and 0.048.
    assert post.mean() == pytest.approx(3.75, abs=0.29)
    assert post.log_evidence == pytest.approx(5 * math.log(2), abs=0.22)
    assert BITS.get() == []


def collapse():
    """Leaves few distinct particles."""
    x = wf.sample("x", dist.Normal(0, 1))
    wf.observe("y", dist.Normal(x, 0.001), 0.0)
    return x


@engines
@pytest.mark.parametrize("source", ["site", "rng", "kept rng"])
def test_forks_share_no_random_stream(source, engine):
    def model():
        kept = copy.deepcopy(wf.rng()) if source == "kept rng" else None
        before = kept.normal(size=3)[2] if kept else 0.0
        collapse()
        if source == "site":
            return before, wf.sample("z", dist.Normal(0, 1))
        return before, (kept or wf.rng()).normal()

    post = wf.smc(model, particles=500, seed=1, engine=engine)
    before, z = post.returns
    assert len(set(before)) <= len(set(post["x"])) < 10
    assert len(set(z)) == 500
    assert abs(z.mean()) < 4.5 / math.sqrt(500)
    assert abs(z.var() - 1) < 4.5 * math.sqrt(2 / 500)
    assert np.array_equal(post.returns, wf.smc(model, particles=500, seed=1, engine=engine).returns)


def test_a_generator_outlives_its_run():
    generator = wf.smc(wf.rng, particles=2, seed=1).returns[0]
    assert len(set(generator.random(5))) == 5


@engines
def test_an_effect_is_made_once_and_each_fork_owns_its_result(engine):
    tickets = itertools.count()

    def take(generator):
        return [next(tickets), generator.random()]

    def model():
        ticket = wf.effect(take, wf.rng())
        ticket.append(wf.rng().random())
        wf.deterministic("after", ticket[2])
        collapse()
        ticket.append(0.0)
        return ticket

    post = wf.smc(model, particles=200, seed=1, engine=engine)
    assert next(tickets) == 200
    assert {len(ticket) for ticket in post.returns} == {4}
    assert len({tuple(ticket) for ticket in post.returns}) == len(set(post["x"]))


def test_the_exception_of_an_effect_is_recorded_too():
    calls = []

    def fail():
        calls.append(1)
        raise OSError("down")

    def model():
        try:
            wf.effect(fail)
        except OSError as error:
            collapse()
            return str(error)

    assert set(wf.smc(model, particles=50, seed=1).returns) == {"down"}
    assert len(calls) == 50


def test_an_effect_may_use_no_site():
    with pytest.raises(wf.ModelError, match=r"wf.sample at .* inside wf.effect"):
        wf.smc(lambda: wf.effect(collapse), particles=2)


def test_a_result_that_cannot_be_copied_must_be_shared():
    lock = threading.Lock()
    with pytest.raises(wf.ModelError, match=r"wf.effect cannot be copied.*wf.shared"):
        wf.smc(lambda: wf.effect(lambda: [lock]), particles=2)
    wf.shared(lock)
    assert wf.smc(lambda: wf.effect(lambda: [lock]), particles=2).returns[0][0] is lock


def test_a_slot_starts_from_its_value_outside_and_leaves_that_alone():
    level = wf.slot(1)
    level.set(5)
    assert set(wf.smc(lambda: level.update(lambda n: n + 1), particles=3).returns) == {6}
    assert level.get() == 5


def test_a_nested_inference_starts_from_the_slots_of_its_caller():
    level = wf.slot(1)

    def model():
        level.set(5)
        inner = wf.smc(lambda: level.update(lambda n: n + 1), particles=2)
        return int(inner.mean()), level.get()

    assert np.array_equal(wf.smc(model, particles=2).returns, [[6, 6], [5, 5]])


def test_sharing_does_not_keep_an_object_for_ever():
    kept, dropped = wf.shared([]), weakref.ref(wf.shared(threading.Event()))
    wf.smc(lambda log: log.append(1), kept, particles=2, engine="worlds")
    gc.collect()
    assert dropped() is None


def through_a_global_sum(outside):
    outside.total += wf.sample("x", dist.Normal(0, 1))
    wf.observe("y", dist.Normal(outside.total, 1), 0.0)


def through_a_scratch_buffer(outside):
    outside.total = wf.sample("x", dist.Normal(0, 1))
    wf.observe("first", dist.Normal(0, 1), 0.0)
    wf.observe("y", dist.Normal(outside.total, 1), 0.0)


def through_the_return_value(outside):
    outside.total = wf.sample("x", dist.Normal(0, 1))
    wf.observe("y", dist.Normal(0, 1), 0.0)
    return {"x": [np.array([outside.total])]}


@pytest.mark.parametrize("threshold", [0.0, 1.0])
@pytest.mark.parametrize(
    ("model", "culprit"),
    [
        (through_a_global_sum, "'y' at .*test_state.py"),
        (through_a_scratch_buffer, "'y' at .*test_state.py"),
        (through_the_return_value, "return"),
    ],
)
def test_state_outside_the_world_is_an_error(model, culprit, threshold):
    outside = types.SimpleNamespace(total=0.0)
    with pytest.raises(wf.ModelError, match=culprit):
        wf.smc(lambda: model(outside), particles=20, resample_threshold=threshold, engine="worlds")


def test_return_values_of_any_kind_raise_no_false_alarm():
    def model():
        class Node:
            pass

        node = Node()
        node.x, node.cycle = collapse(), [node]
        return node, object(), math.nan, {Node()}, lambda: 0, np.array([node, None]), {"k": b"v"}

    post = wf.smc(model, particles=20, seed=1, engine="worlds")
    assert [node.x for node in post.returns[0]] == post["x"].tolist()


def test_randomness_without_a_site_cannot_be_scored():
    def model():
        x = wf.sample("mu", dist.Normal(0.0, 1.0)) + wf.rng().normal()
        wf.observe("y", dist.Normal(x, 0.1), 1.0)

    post = wf.smc(model, particles=300, seed=1)
    with pytest.raises(wf.ModelError, match=r"'y'.*randomness without a site"):
        wf.log_likelihood(model, posterior=post, seed=1)
