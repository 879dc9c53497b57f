"""Ordinary Python on latents records, and means what it means on the worlds engine."""

import dataclasses
import functools
import itertools
import math

import numpy as np
import pytest
import scipy.linalg
import scipy.special

import worldfork as wf
from particles_replayed import assert_graph_agrees
from worldfork import dist

CASES = {}
DATA = np.array([0.3, -0.8, 1.1])
GRID = np.array([[0.1, 0.9], [-0.4, 0.2], [1.5, -0.7]])


def case(function):
    """A function of a real latent and one in 0, 1, 2."""
    CASES[function.__name__] = function
    return function


def normal(name, mean=0.0, sd=1.0):
    return wf.sample(name, dist.Normal(mean, sd))


def see(name, mean, y=0.4):
    wf.observe(name, dist.Normal(mean, 1), y)


@case
def one_address_in_every_arm(x, k):
    if k == 0:
        y = normal("y", x, 0.5)
    elif k == 1:
        y = wf.sample("y", dist.Laplace(x, 2))
    else:
        y = normal("y", -x, 3)
        see("extra", y)
    return y


@case
def arms_of_different_shapes(x, k):
    if x > 0:
        return wf.sample("y", dist.Normal(0, 1), shape=2).sum()
    return wf.deterministic("total", wf.sample("y", dist.Normal(0, 1), shape=3).sum())


@case
def observations_of_two_families(x, k):
    for t, y in enumerate([0.2, np.nan, 1.0]):
        if wf.sample(("outlier", t), dist.Bernoulli(0.3)):
            wf.observe(("y", t), dist.StudentT(3, x, 2), y)
        else:
            wf.observe(("y", t), dist.Normal(x, 1), y)


@case
def an_untaken_arm_is_invalid(x, k):
    if x > 0:
        y = wf.sample("y", dist.Gamma(x, rate=1), proposal=dist.Gamma(x, rate=1))
        wf.observe("n", dist.Poisson(x), 2)
        wf.factor("f", math.log(x))
        return y + math.sqrt(x) + wf.sample("m", dist.Poisson(x))
    return DATA[k + 1] if k < 2 else 0.0


@case
def supports_differ_between_arms(x, k):
    j = (
        wf.sample("j", dist.DiscreteUniform(0, 1))
        if x > 0
        else wf.sample("j", dist.DiscreteUniform(1, 2))
    )
    return DATA[j]


@case
def unnamed_sites_in_arms(x, k):
    for y in DATA:
        if x > y:
            wf.require(k > 0)
            see(None, x, y)


@case
def early_returns(x, k):
    for t, y in enumerate(DATA):
        for j in range(2):
            if normal(("z", t, j)) > y + 1:
                return t + j / 2
        if x > 1:
            return -1.0
    see("y", x)
    return x


@case
def break_continue_and_else(x, k):
    total = 0
    for t, y in enumerate(DATA):
        if k == t:
            continue
        total += normal(("z", t))
        if total > y:
            if x > 0:
                break
            total -= 1
        see(("y", t), total)
    else:
        total = 10.0
    return [total, t]


@case
def logic(x, k):
    return [
        x > 0 and k,
        k or x,
        not k,
        -0.5 < x <= 0.5 < k,
        (x > 0 and normal("a") > 0) or normal("b") > 0,
        (y := 2 * x) if k else (y := 3.0),
        y,
        k in (0, 2),
        k not in {1},
        k in range(1, 5),
        any(normal(("c", i)) > 0 for i in range(3)),
        all([x > -1, k]),
    ]


@case
def builtins(x, k):
    pair = max((x, 1.0), (0.2, 2.0), key=lambda p: p[0])
    least = min(normal(("z", i)) for i in range(3))
    return [
        min(x, 0),
        max(x, k, 0.5),
        least,
        *pair,
        float(k),
        int(3 * x),
        bool(k),
        *sorted([x, k, 0.1]),
    ]


@case
def the_math_module(x, k):
    u = math.tanh(x) * 0.9
    unary = (
        "exp exp2 expm1 log1p cbrt sin cos tan asin acos atan sinh cosh asinh atanh erf erfc fabs"
    )
    positive = "log log2 log10 sqrt acosh gamma lgamma degrees floor ceil trunc isfinite isnan"
    return [
        *(getattr(math, name)(u) for name in unary.split()),
        *(getattr(math, name)(2 + u) for name in positive.split()),
        *(f(x, 1.5) for f in (math.atan2, math.hypot, math.copysign, math.fmod, math.isclose)),
        *[math.log(2 + u, 3), math.pow(2, x), math.factorial(k + 3), math.comb(k + 1, 2)],
        *[math.fsum([x, 1]), math.prod([x, k]), math.dist((x, 1), (0, k)), math.ldexp(x, k)],
    ]


@case
def scipy_functions(x, k):
    a = np.array([[2 + x * x, 0.5 * math.sin(x)], [0.5 * math.sin(x), 1.0 + k]])
    b, linalg, special = [x, 1.0], scipy.linalg, scipy.special
    parts = [
        linalg.cholesky(a),
        linalg.cholesky(a, lower=True),
        linalg.cho_solve(linalg.cho_factor(a), b),
        linalg.solve_triangular(a, b),
        linalg.solve_triangular(a, b, trans="T", lower=True, unit_diagonal=True),
        *[linalg.solve(a, b, assume_a="pos"), linalg.inv(a), linalg.det(a), linalg.norm(b)],
        *[linalg.block_diag(a, x), linalg.toeplitz(b)],
        *[special.logsumexp(a), special.logsumexp(a, axis=1, b=[1, 2]), special.logsumexp(b)],
        *[special.softmax(a), special.log_softmax(a, axis=0), special.expit(b)],
        *[special.beta(1 + k, 2), special.loggamma(2 + k), special.erfcinv(0.3 + k / 2)],
        *[special.factorial(k), special.comb(4, k)],
    ]
    return np.concatenate([np.ravel(part) for part in parts])


@case
def lists_given_to_numpy(x, k):
    xs = [x, k, 0.5]
    return [
        np.mean(xs),
        np.max(xs),
        np.argmax(xs),
        np.maximum(xs, 0)[0],
        np.std(xs),
        DATA.dot(xs),
        np.array(xs, float)[k],
        np.float64(x),
        np.full(2, x).sum(),
        np.asarray(xs).min(),
    ]


@case
def lookups(x, k):
    rows, table = [[1, 2], [3, x], [5, 6]], {0: 0.5, 2: x, 1: -1.0, "other": 0.0}
    flag = x > 0
    joint = {(j, b): j + 10 * b for j in range(3) for b in (False, True)}
    mean, sd = [(0, 1), (x, 2), (1, 3)][k]
    wf.observe("y", [dist.Normal(0, 1), dist.Normal(mean, sd)][flag], 0.3)
    return [
        rows[k][flag],
        rows[-1 - k][1],
        table[k],
        joint[k, flag],
        {1: x}.get(k, 7),
        GRID[k, 1],
        *GRID[k],
        range(5, 8)[k],
    ]


@case
def assignment_at_a_latent_index(x, k):
    items, table, counts = [0.0, 1.0, 2.0], {0: 0, 1: 0, 2: 0}, np.zeros((3, 2), int)
    items[k] = x
    table[k] += 2
    counts[k, 1] += 3
    counts[2 - k] += 1
    return [*items, *table.values(), *counts.ravel()]


@case
def arrays_keep_their_aliases(x, k):
    out = np.zeros((2, 3))
    same, row, column, held, before = out, out[1], out.T[2], {"out": out}, out.copy()
    out[1, 2] = x
    row[:2] += np.array([k, x])
    same *= 2
    np.reshape(out, 6)[0] = 7
    whole = np.ones(3, int)
    whole[0] = 3 * x
    see("y", row, DATA)
    return np.concatenate([held["out"].ravel(), column, before[1], whole, out @ DATA])


@case
def arrays_change_in_arms(x, k):
    out, drawn = 2 * DATA, wf.sample("z", dist.Normal(0, 1), shape=3)
    tail = drawn[1:]
    if x > 0:
        out[0] = 5
        drawn[2] = k
        level = np.zeros(2)
        level[1] = x
    else:
        out += 1
        tail *= out[0]
        level = GRID[0] * 2
    level += 1
    return np.concatenate([out, drawn, tail, level])


@case
def a_matrix_is_filled(x, k):
    cov = np.empty((2, 2))
    for i, j in itertools.product(range(2), repeat=2):
        cov[i, j] = math.exp(-abs(i - j) * (1 + x * x))
    np.fill_diagonal(cov, 1.5 + k)
    wf.observe("y", dist.MultivariateNormal(np.zeros(2), cov), GRID[0])
    return np.linalg.cholesky(cov)


@dataclasses.dataclass
class Point:
    u: float
    v: float


class Tank:
    def __init__(self, level):
        self.level = max(level, 0.0)

    def drain(self, amount):
        self.level -= amount
        if self.level < 0:
            self.level = 0.0


@case
def objects_change_in_arms(x, k):
    tank, history, state, total = Tank(x), [1.0], {"n": 0}, 0.0

    def add(amount):
        nonlocal total
        total += amount

    if k:
        tank.drain(0.5)
        history.append(x)
        state["n"] += 1
        scratch = []
        scratch.append(Tank(-x).level)
        add(scratch[0])
        point = Point(x, 1)
    else:
        history += [2.0]
        scratch = "unused"
        point = Point(0, k)
    return [tank.level, *history, state["n"], total, point.u, point.v]


class LeakyTank(Tank):
    def drain(self, amount):
        self.__leak = math.exp(-abs(amount))
        super().drain(amount + self.__leak)


@case
def methods_and_regions(x, k):
    tank = LeakyTank(x)
    tank.drain(0.1)
    levels = wf.independent("unit", lambda y: max(normal("z"), y), DATA)
    if levels[0] > 0.5:
        tank.drain(k)
    return tank.level


def clipped(x, depth, *, low):
    return x if depth == 0 else max(clipped(x - 0.3, depth - 1, low=low), low)


@case
def helpers(x, k):
    shifted = functools.partial(clipped, low=-0.5)
    return [shifted(x, 2) if k else 0, *map(shifted, [x, k], [1, 0]), *map(math.exp, [x])]


@case
def a_scan_with_branches(x, k):
    def step(level, y):
        if wf.sample("jump", dist.Bernoulli(0.4)):
            level = normal("x", level, 2) + normal("size")
            wf.observe("y", dist.Laplace(level, 1), y)
        else:
            level = normal("x", level, 0.5)
            see("y", level, y)
        return level, level

    return wf.scan(step, x, [0.3, np.nan, 1.0])[1]


@case
def a_scan_that_also_branches_on_its_input(x, k):
    def step(level, y):
        if y > 0:
            level = normal("x", max(level, 0))
        return level, level

    return wf.scan(step, x, DATA)[1]


@case
def bounded_ranges_have_sites(x, k):
    total = sum(DATA)
    for i in range(k):
        total += normal(("up", i))
    for i in range(k, 3):
        see(("y", i), x, DATA[i])
    for i in range(k + 1, -1, -1):
        total = total / 2 + i
    return total


@case
def an_unbounded_range(x, k):
    total = 0
    for i in range(1, wf.sample("n", dist.Poisson(4)), 2):
        if i == 3:
            continue
        total += x / i + DATA[i % 3]
    return total


@case
def while_loops(x, k):
    steps, level = 0, abs(x) + 0.01
    while level < 50:
        inner = 0
        while inner < k:
            inner += 1
            level += 0.1
        if steps == 0:
            first = level
        level *= 2
        steps += 1
    return [steps, level, first]


@case
def newton(x, k):
    root = 1.0
    while True:
        better = (root + (2 + x * x) / root) / 2
        if abs(better - root) < 1e-9:
            return better
        root = better


@case
def a_long_range_with_a_break(x, k):
    for turn in range(10**9):  # noqa: B007
        x = x / 2
        if abs(x) < 1e-3:
            break
    return [x, turn]


@case
def a_loop_that_other_runs_would_never_leave(x, k):
    level = 0.0
    if x > 0.1:
        while level < 1:
            level += x
    wf.require(k > 0)
    while level < 5:
        level += k
    return level


@case
def a_loop_that_only_implausible_runs_would_never_leave(x, k):
    level, step = 0.0, normal("step", 7)
    while level < 20:
        level += step
    return level


@case
def a_while_loop_with_sites_and_a_bound(x, k):
    tries = 0
    while tries < 4 and normal(("try", tries)) < x:
        tries += 1
    return tries


@pytest.mark.parametrize("name", CASES)
def test_the_graph_agrees_with_the_function(name):
    def model():
        return CASES[name](normal("first"), wf.sample("k", dist.DiscreteUniform(0, 2)))

    assert_graph_agrees(model)
