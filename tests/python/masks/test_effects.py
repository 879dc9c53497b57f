"""What an arm does stays in its arm, even where the other is too rare for the agreement check.

PYTEST_DONT_REWRITE: models here have `assert` statements, and their code must match their source.
"""

import collections
import gc
import math
import operator
from functools import partial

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


def method_output(usual):
    array = np.array([3.0, 1.0])
    if usual:
        array.clip(0, 2, array)
    return array[0]


def function_output(usual):
    array = np.array([3.0, 1.0])
    if usual:
        np.cumsum(array, 0, None, array)
    return array[1]


def instance_of(usual):
    return 1 if isinstance(2.5 if usual else 1, int) else 0


def type_of(usual):
    return 1 if type(2.5 if usual else 1) is int else 0


def any_number(usual):
    return 1 if isinstance(2.5 if usual else 1, int | float) else 0


def matched(usual):
    match usual:
        case False:
            return 1
    return 0


def added_booleans(usual):
    flags = np.array([usual == 0, usual == 0])
    return (flags[0] + flags[1]) * 1


def largest(usual):
    return max(1.0, 0.0 if usual else math.nan)


def discarded_error(usual):
    result = 7.0
    try:
        result = 1 / usual
    finally:
        return result  # noqa: B012


def large_binomial(usual):
    return math.comb(4 if usual else 60, 2 if usual else 30) % 1000


def large_product(usual):
    power = 1
    for _ in range(2 if usual else 60):
        power *= 3
    return power % 7


def large_constant(usual):
    return (1 if usual else 2**60 + 1) % 2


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
        *(method_output, function_output, instance_of, type_of, matched, added_booleans, largest),
        *(discarded_error, large_binomial, large_product, large_constant),
    ],
)
def test_the_rare_arm_is_as_in_plain_python(body):
    expected = (399 * body(True) + body(False)) / 400
    try:
        post = wf.exact(model, body, engine="graph")
    except wf.RecordingError:
        post = wf.exact(model, body, engine="worlds")
    assert post.mean() == pytest.approx(expected)


@pytest.mark.parametrize(
    "body", [positional_output, pure_property, any_number, added_booleans, largest]
)
def test_what_can_be_undone_still_records(body):
    assert wf.smc(model, body, seed=1).engine == "graph"


def test_checks_that_hold_do_not_stop_nuts():
    def checked(scale):
        if scale < 0:
            raise ValueError("a negative scale")
        return scale

    def scaled():
        scale = checked(wf.sample("scale", dist.Exponential(rate=1)))
        assert scale >= 0, f"{scale}"
        wf.observe("count", dist.Poisson(scale), 3)

    assert wf.nuts(scaled, seed=1, progress=False).mean("scale") == pytest.approx(2, abs=0.15)


def test_a_rare_failure_of_a_check_is_an_error():
    def body(usual):
        assert usual

    with pytest.raises(wf.ModelError, match=r"raises an error at .*test_effects.py:\d+"):
        wf.smc(model, body, particles=10_000, seed=1)


def root(usual):
    return 1 if math.sqrt(4.0 if usual else -1.0) > 1 else 0


def logarithm(usual):
    score = -abs(2 * math.log(usual + 0.0))
    score += 1
    return 1 if score > 0 else 0


def quotient(usual):
    return max(0.0, -1 / usual)


def remainder(usual):
    count = 7
    count %= 2 * usual
    return 1 if count else 0


def through_an_array(usual):
    values = np.zeros(2)
    values[1] = math.log(usual + 0.0)
    return 1 if values.sum() > -1 else 0


def power(usual):
    return 1 if (4.0 if usual else -1.0) ** 0.5 > 1 else 0


def with_no_branch(usual):
    return np.where(1 / usual > 0, 1, 0)


@pytest.mark.parametrize(
    "body", [root, logarithm, quotient, remainder, through_an_array, power, with_no_branch]
)
def test_a_comparison_does_not_hide_an_arithmetic_error(body):
    with pytest.raises((ValueError, ZeroDivisionError, TypeError)):
        body(False)
    with pytest.raises(wf.ModelError, match=r"raises an error at .*test_effects.py:\d+"):
        wf.exact(model, body, engine="graph")


def test_nor_does_a_loop_without_a_bound():
    def body(usual, rare):
        left, turns = 4.0 if usual else rare, 0
        while left > 1.5:
            left, turns = math.sqrt(left - 3), turns + 0.5
        return turns

    post = wf.exact(model, partial(body, rare=19.0), engine="graph")
    assert post.mean() == pytest.approx(0.5 + 0.5 / 400)
    with pytest.raises(wf.NumericalError, match=r"the loop at .*test_effects.py:\d+"):
        wf.exact(model, partial(body, rare=2.0), engine="graph")


@pytest.mark.parametrize(
    "body",
    [lambda usual: 3 ** (40 - 38 * usual) % 7, lambda usual: 2**60 * (1 - usual) + 1 == 2**60],
)
def test_the_last_digits_of_a_huge_integer_are_not_guessed(body):
    with pytest.raises((wf.NumericalError, wf.RecordingError), match=r"2(\*\*|\^)53|too large"):
        wf.exact(model, body, engine="graph")


def unassigned(usual):
    if usual:
        value = 1
    return value


def unassigned_in_a_closure(usual):
    def read():
        return value

    for _ in range(2 * usual):
        value = 1
    return read()


@pytest.mark.parametrize("body", [unassigned, unassigned_in_a_closure])
def test_reading_a_variable_that_the_run_has_not_assigned_is_an_error(body):
    with pytest.raises(wf.ModelError, match=r"raises an error at .*test_effects.py:\d+"):
        wf.exact(model, body, engine="graph")


def test_a_variable_may_be_read_by_the_runs_that_assigned_it():
    def body(usual):
        if usual:
            value = 1
        first = value if usual else 0
        if not usual:
            value = 401
        return first + value

    assert wf.exact(model, body, engine="graph").mean() == pytest.approx((399 * 2 + 401) / 400)


def test_an_arithmetic_error_in_an_arm_not_taken_is_none():
    def body(usual):
        return 1 if usual and 1 / usual > 0 else 0

    assert wf.exact(model, body, engine="graph").mean() == pytest.approx(399 / 400)


def test_a_checked_operation_has_a_gradient():
    def scaled():
        scale = wf.sample("scale", dist.Exponential(rate=1))
        wf.observe("count", dist.Poisson(scale if math.log(scale) < 50 else 1.0), 3)

    assert wf.nuts(scaled, seed=1, progress=False).mean("scale") == pytest.approx(2, abs=0.15)


def test_a_common_failure_of_a_check_is_the_models_own_error():
    def failing():
        if wf.sample("x", dist.Normal(0, 1)) > 2:
            raise KeyError("too large")

    with pytest.raises(KeyError, match="too large"):
        wf.smc(failing, seed=1)


def test_pandas_tables_indexed_by_a_latent():
    column = pd.Series([1.0, 2.0, 4.0], index=[2, 0, 1])
    table = pd.DataFrame({"a": column, "b": 10 * column})

    def looked_up():
        k = wf.sample("k", dist.Categorical([0.7, 0.2, 0.1]))
        return column[k] + table.iloc[k, 1]

    assert wf.exact(looked_up, engine="graph").mean() == pytest.approx(2.3 + 15)


def test_a_finaliser_that_the_collector_calls_is_not_the_models():
    class Litter:
        def __del__(self):
            self.closed = True

    class Collects:
        def __float__(self):
            gc.collect(0)
            return 1.0

    def model(collects):
        litter = Litter()
        vars(litter)["cycle"] = litter
        del litter
        if wf.sample("k", dist.Bernoulli(0.5)):
            wf.factor("f", float(collects))

    assert wf.compile(model, Collects(), engine="graph").engine == "graph"
