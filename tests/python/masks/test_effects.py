"""What an arm does stays in its arm, even where the other is too rare for the agreement check."""

import collections
import operator

import numpy as np
import pandas as pd
import pytest

import worldfork as wf
from worldfork import dist


class Counter:
    def __init__(self):
        self.counts = [0]

    @property
    def value(self):
        return self.counts[0]

    @value.setter
    def value(self, value):
        self.counts[0] = value

    def __getitem__(self, key):
        self.value += 1
        return key


def broken_off(usual):
    items = iter([1, 2, 3])
    for _ in items:
        if not usual:
            break
    return sum(items)


def setter(usual):
    counter = Counter()
    if usual:
        counter.value = 3
    return counter.value


def called_back(usual):
    counter = Counter()
    if usual:
        sorted([1, 2], key=counter.__getitem__)
    return counter.value


def unbound_method(usual):
    items = [1]
    if usual:
        list.append(items, 1)
    return len(items)


def operator_function(usual):
    items = [1]
    if usual:
        operator.iadd(items, [1])
    return len(items)


def positional_output(usual):
    array = np.ones(2)
    if usual:
        np.add(array, array, array)
    return array[0]


def in_place_option(usual):
    column = pd.Series([1.0, np.nan])
    if usual:
        column.fillna(5, inplace=True)
    return column.sum()


def default_entry(usual):
    table = collections.defaultdict(int)
    return (table["a"] if usual else 0) + len(table)


def key_order(usual):
    return next(iter(({"a": 1, "b": 2} if usual else {"b": 2, "a": 1}).values()))


def identity(usual):
    a, b = [0], [0]
    return 1 if (a if usual else b) is b else 0


def pure_property(usual):
    counter = Counter()
    return counter.value if usual else 5


def model(body):
    return body(wf.sample("k", dist.DiscreteUniform(0, 399)) != 137)


@pytest.mark.parametrize(
    "body",
    [
        *(broken_off, setter, called_back, unbound_method, operator_function, positional_output),
        *(in_place_option, default_entry, key_order, identity, pure_property),
    ],
)
def test_the_rare_arm_is_as_in_plain_python(body):
    expected = (399 * body(True) + body(False)) / 400
    assert wf.exact(wf.compile(model, body)).mean() == pytest.approx(expected)


@pytest.mark.parametrize("body", [positional_output, pure_property])
def test_what_can_be_undone_still_records(body):
    assert wf.smc(model, body, seed=1).engine == "graph"
