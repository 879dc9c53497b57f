from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import worldfork as wf
from worldfork import dist
from worldfork.savepoint import simulate


class Pair(NamedTuple):
    low: float
    high: float


@dataclass(frozen=True)
class State:
    total: float
    pair: Pair


def test_sites_take_the_steps_of_their_scans_outermost_first():
    def inner(carry, _):
        return wf.sample("x", dist.Normal(carry, 1)), None

    def outer(carry, n):
        with wf.scope("s"):
            wf.sample(("z", 9), dist.Normal(0, 1))
        return wf.scan(inner, carry, range(n))

    def model():
        wf.scan(outer, 0.0, [2, 1])
        wf.sample("x", dist.Normal(0, 1))

    expected = [("s", "z", 9, 0), ("x", 0, 0), ("x", 0, 1), ("s", "z", 9, 1), ("x", 1, 0), "x"]
    assert list(simulate(model).trace) == expected


def test_carries_inputs_and_outs_may_be_trees():
    def step(state, x):
        total = state.total + x["a"] * x["b"][0]
        return State(total, Pair(state.pair.high, total)), {"t": total, "v": (x["b"][1], None)}

    xs = {"a": [1, 2, 3], "b": (pd.Series([4.0, 5, 6], index=[7, 8, 9]), np.eye(3))}
    last, outs = wf.scan(step, State(0.0, Pair(0.0, 0.0)), xs)
    assert last == State(32.0, Pair(14.0, 32.0))
    assert outs["t"].tolist() == [4, 14, 32]
    assert np.array_equal(outs["v"][0], np.eye(3))
    assert outs["v"][1] is None


@pytest.mark.parametrize("xs", [(1, 2), [1, 2], range(1, 3), pd.DataFrame({"y": [1, 2]})])
def test_it_steps_through_rows(xs):
    assert wf.scan(lambda total, x: (total + x, None), 0, xs) == (3, None)


def test_with_no_steps_the_carry_comes_back():
    assert wf.scan(lambda carry, x: (x, x), 5, []) == (5, None)


@pytest.mark.parametrize(
    ("step", "xs", "message"),
    [
        (lambda c, x: (c, x), ([1, 2], [1]), r"different lengths: \[1, 2\]"),
        (lambda c, x: (c, x), 3, "needs an array"),
        (lambda c, x: c, [1], "must return a pair"),
        (lambda c, x: (c, x or None), [1, 0], "another structure at step 1"),
    ],
)
def test_misuse_is_explained(step, xs, message):
    with pytest.raises(wf.Error, match=message):
        wf.scan(step, 0.0, xs)


def test_a_scan_filters_like_the_loop_it_stands_for():
    def step(x, y):
        x = wf.sample("x", dist.Normal(x, 1))
        wf.observe("y", dist.Normal(x, 0.3), y)
        return x, x

    def loop(ys):
        x = 0.0
        for t, y in enumerate(ys):
            x = wf.sample(("x", t), dist.Normal(x, 1))
            wf.observe(("y", t), dist.Normal(x, 0.3), y)

    options = {"particles": 50, "seed": 1, "engine": "worlds"}
    scanned = wf.smc(lambda ys: wf.scan(step, 0.0, ys)[1], [1.0, 0.0, 2.0], **options)
    looped = wf.smc(loop, [1.0, 0.0, 2.0], **options)
    assert scanned.log_evidence == looped.log_evidence
    assert np.array_equal(np.stack(scanned.returns), looped["x"])
