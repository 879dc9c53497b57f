"""A fork inside each construct goes on as a run from the top does."""

import collections
import contextlib
import contextvars
import dataclasses
import enum
import functools
import itertools
import operator

import numpy as np
import pandas as pd
import polars as pl
import pytest

import forking
import worldfork as wf
from forking import bit, copied_paths, every_path
from worldfork._frames import replay_only

COPIED, REPLAYED = [], {}
MISSING = object()
SETTINGS = {"scale": [2.0]}
TOTAL = wf.slot([])
DEPTH = contextvars.ContextVar("depth")
Pair = collections.namedtuple("Pair", "left right")


def copied(model):
    COPIED.append(model)
    return model


def replayed(reason):
    return lambda model: REPLAYED.setdefault(model, reason) and model


class Colour(enum.Enum):
    RED = 1


class Base:
    def __init__(self):
        self.__bits = []

    def flip(self, name):
        self.__bits.append(bit(name))
        return self.__bits


class Coin(Base):
    def flip(self, name):
        return list(super().flip((name, "inner")))

    def __call__(self, name):
        return self.flip(name)

    @classmethod
    def once(cls, name):
        return cls()(name)


@dataclasses.dataclass(slots=True)
class Node:
    value: int
    next: object = None


class Tally:
    def __init__(self, log):
        self.log = log

    def __enter__(self):
        self.log.append("enter")
        return self.log

    def __exit__(self, kind, error, traceback):
        self.log.append(kind and kind.__name__)
        return True


def twice(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 2 * function(*args, **kwargs)

    return wrapper


@twice
def doubled_bit(name):
    return forking.bit(name)


def tree(path):
    return (tree((*path, 0)), tree((*path, 1))) if len(path) < 3 and bit(path) else len(path)


@copied
def break_continue_else():
    seen = []
    for i in range(3):
        if bit(("skip", i)):
            continue
        while bit(("again", i, len(seen))):
            seen.append(i)
            if len(seen) > 1:
                break
        else:
            seen.append(-1)
            break
    else:
        seen.append(10 + bit("else"))
    return seen


@copied
def recursion():
    return tree(("root",))


@copied
def methods_and_wrappers():
    coin = Coin()
    flip = coin.flip
    return flip("a"), coin("b"), Coin.once("c"), functools.partial(doubled_bit, name="d")()


@copied
def closures():
    count, seen = 0, []

    def add(name, into=seen):
        nonlocal count
        count += 1 + bit(name)
        into.append(count)
        return count

    count += add("a") + add("b")
    return count, seen, (lambda: count + add("c"))()


@copied
def comprehensions():
    x = "kept"
    pairs = {x: [bit((x, j)) for j in range(2) if j or bit((x, "if"))] for x in "a"}
    return x, pairs, {bit(("set", i)) for i in range(2)}, sum(bit(("sum", i)) for i in range(2))


@copied
def operands_are_evaluated_once_and_in_order():
    source, counts = iter(range(10)), [0, 0]
    counts[bit("index")] += next(source) + bit("a") * next(source)
    text = f"{next(source)}-{bit('b'):>{2 + next(source)}}"
    return counts, text, ((y := bit("c")) and next(source)) or bit("d"), y, [1, 2][bit("e") :]


@copied
def annotations_imports_and_del():
    import math as m

    x: int = bit("a")
    y: int
    del x
    y = bit("b")
    try:
        return x
    except NameError:
        return m.floor(y)


@copied
def handlers():
    log = []
    try:
        try:
            log.append(1 / bit("a"))
        except ZeroDivisionError as error:
            log.append(bit("b"))
            if bit("c"):
                raise
            log.append(str(error))
        else:
            log.append(bit("else"))
        finally:
            log.append("finally")
    except ArithmeticError:
        log.append("raised again")
    return log


@copied
def context_managers():
    log = []
    with wf.scope("outer"), Tally(log) as alias, contextlib.suppress(KeyError):
        with wf.scope(("inner", bit("a"))):
            alias.append(1 / bit("b"))
        alias.append(bit("b"))
    return log, bit("b")


@copied
def scans():
    def step(carry, x):
        return carry + bit("b") * x["u"], (carry, x["v"])

    last, outs = wf.scan(step, 0, {"u": np.arange(1, 7) % 3, "v": range(6)})
    return last, outs[0].tolist(), bit("b")


@copied
def aliases_and_cycles():
    inner = []
    node = Node(0)
    node.next = node
    box = {"a": inner, "b": (inner, Pair(inner, 1)), Coin(): {Colour.RED}, "n": node}
    inner.append(bit("a"))
    node.next.next.value += bit("b")
    return box["a"], box["b"], box["n"].value, box["b"][1].left is inner, node.next is node


@copied
def outside_objects_keep_their_identity():
    missing, scale, colour = MISSING, SETTINGS["scale"], Colour.RED
    return bit("a"), missing is MISSING, scale is SETTINGS["scale"], colour is Colour.RED


@copied
def views():
    grid = np.zeros((2, 3), order="F")
    row, flipped, only = grid[1], grid.T[::-1], np.zeros(4)[1:3]
    windows = np.lib.stride_tricks.sliding_window_view(only, 1)
    masked, boxes = np.ma.array([1.0, 2.0], mask=[0, 1]), np.empty(1, object)
    boxes[0] = []
    for i in range(2):
        row[i] += bit(i)
        only[i] = masked[i] = flipped.sum()
        boxes[0].append(row[i])
    return [a.tolist() for a in (grid, flipped, windows, masked, boxes)]


@copied
def standard_containers():
    queue, counts = collections.deque(maxlen=2), collections.Counter()
    groups, order = collections.defaultdict(list), collections.OrderedDict()
    push, raw, table = queue.append, bytearray(), pd.DataFrame({"x": [0, 0, 0]})
    for i in range(3):
        value = bit(i)
        push(value)
        counts[value] += 1
        groups[value].append(i)
        order[i] = table.loc[i, "x"] = value
        raw.append(value)
    return queue, counts, groups, order, raw, table["x"].tolist()


@copied
def rows_of_a_table():
    table = pd.DataFrame({"x": [1.5, 2.5], "n": [1, 2]}, index=pd.date_range("2020", periods=2))
    return [(day, row["n"] + bit(t)) for t, (day, row) in enumerate(table.iterrows())]


@copied
def a_dict_changed_during_its_loop():
    totals, seen = {"a": 1, "b": 2, "c": 3}, []
    for name, value in totals.items():
        totals["c"] += bit(name)
        seen.append(value)
    return seen


@copied
def slots_and_context_variables():
    DEPTH.set([])
    for i in range(2):
        TOTAL.get().append(i)
        DEPTH.get().append(bit(i))
    return TOTAL.get(), DEPTH.get()


@copied
def histories():
    first = [0]
    numbers, boxes, reads = [], [], []
    boxes.append(first)
    for t in range(14):
        value = bit(t) if t % 4 == 3 else t
        numbers.append(value)
        boxes.append({"x": np.array([value])})
        first[0] += value
        reads.append((len(numbers), numbers[-1], numbers[t // 2]))
        if t == 9:
            boxes[1]["x"] += numbers[3]
    for box in boxes[1:]:
        box["x"] += numbers[-3]
    return numbers, reads, boxes[0], [box["x"].tolist() for box in boxes[1:]]


@replayed("it is a generator")
def a_generator():
    def flips():
        yield bit("a")
        yield bit("b")

    return [bit("before"), *flips(), bit("after")]


@replayed("other than a plain call")
def through_map():
    return list(map(bit, "ab")), list(map(wf.factor, "cd", [0.5, 0.25]))


@replayed("other than a plain call")
def in_a_finally_block():
    try:
        return [bit("a")]
    finally:
        with contextlib.suppress(wf.savepoint.Abandoned):
            bit("b")


@replayed("the variable 'numbers' in a_live_generator holds the unfinished generator")
def a_live_generator():
    numbers = (i for i in range(5))
    return [bit(next(numbers)), bit(next(numbers)), next(numbers)]


@replayed("it defines a class")
def a_class_of_its_own():
    class Counter:
        total = 0

    for i in range(2):
        Counter.total += bit(i)
    return Counter.total


@replayed("cannot be copied")
def a_foreign_context_manager():
    with np.errstate(divide="raise"):
        return bit("a"), np.geterr()["divide"]


@replayed("its source is not available")
def no_source():
    return eval_bit("a"), bit("b")


eval_bit = eval("lambda name: bit(name)")


def replayed_paths(model, *args):
    with replay_only():
        return every_path(model, *args)


def summary(outcomes):
    return [(outcome.value, list(outcome.trace), outcome.log_weight) for outcome in outcomes]


@pytest.mark.parametrize("model", COPIED, ids=operator.attrgetter("__name__"))
def test_a_copy_agrees_with_a_replay(model):
    expected = replayed_paths(model)
    assert copied_paths(model) == [outcome.value for outcome in expected]
    assert summary(every_path(model)) == summary(expected)
    assert "by copying" in wf.explain(wf.compile(model, engine="worlds"))


@pytest.mark.parametrize("model", REPLAYED, ids=operator.attrgetter("__name__"))
def test_what_is_not_covered_replays_and_is_explained(model):
    assert summary(every_path(model)) == summary(replayed_paths(model))
    explanation = wf.explain(wf.compile(model, engine="worlds"))
    assert "by replay" in explanation and REPLAYED[model] in explanation


TABLE = pd.DataFrame({"x": [1.0, 2.0, 4.0], "n": pd.array([1, 2, 4], dtype="Int64")})
COLUMN = pl.Series([1.0, 2.0, 4.0])
ITERABLES = {
    "range": lambda: range(1, 7, 2),
    "list": lambda: [1, 2, 4],
    "string": lambda: "abc",
    "array": lambda: np.array([1, 2, 4]),
    "pandas": lambda: TABLE["x"],
    "nullable pandas": lambda: TABLE["n"],
    "index": lambda: TABLE.index,
    "polars": lambda: COLUMN,
    "enumerate": lambda: enumerate([1, 2, 4], 1),
    "zip": lambda: zip("abc", TABLE["x"], strict=True),
    "reversed": lambda: reversed([1, 2, 4]),
    "keys": lambda: {1: 0, 2: 0, 4: 0}.keys(),
    "values": lambda: {0: 1, 1: 2, 2: 4}.values(),
    "items": lambda: {0: 1, 1: 2, 2: 4}.items(),
    "count": lambda: itertools.count(1, 2),
}


@pytest.mark.parametrize("kind", ITERABLES)
def test_loops(kind):
    def model():
        chosen, t = [], 0
        for item in ITERABLES[kind]():
            if bit(t):
                chosen.append(item)
            if (t := t + 1) == 3:
                break
        return chosen

    items = list(itertools.islice(ITERABLES[kind](), 3))
    subsets = [
        list(itertools.compress(items, bits)) for bits in itertools.product((0, 1), repeat=3)
    ]
    assert copied_paths(model) == subsets
