"""Each operation's kernel against NumPy, and its derivative against differences."""

import os
import subprocess
import sys

import numpy as np
import pytest

import worldfork as wf
from densities import assert_gradient, both_densities, points
from worldfork import dist

M = wf.math
DATA = np.random.default_rng(0).normal(size=(700, 700))

UNARY = [
    *(
        np.negative,
        np.abs,
        np.sign,
        np.floor,
        np.ceil,
        np.rint,
        np.trunc,
        np.cbrt,
        np.exp,
        np.expm1,
    ),
    *(np.log1p, np.sin, np.cos, np.tan, np.arcsin, np.arccos, np.arctan, np.sinh, np.cosh, np.tanh),
    *(np.arcsinh, np.arctanh, M.erf, M.erfc, M.expit, M.softplus, M.log_ndtr),
]
ABOVE_ONE = [np.sqrt, np.log, np.arccosh, M.gammaln, M.digamma]
BINARY = [
    *(np.add, np.subtract, np.multiply, np.divide, np.power, np.mod, np.floor_divide, np.minimum),
    *(np.maximum, np.arctan2, np.hypot, np.logaddexp, M.xlogy, M.xlog1py),
]


def density_of(function, size):
    def model():
        value = function(wf.sample("x", dist.Flat(), shape=size))
        wf.factor("f", weighted(value))

    return both_densities(model)


def weighted(value):
    return np.sum(np.ravel(value) * np.cos(np.arange(np.size(value))))


def check(function, size):
    for density in density_of(function, size):
        theta = points(density, 3)
        expected = [weighted(function(row)) for row in theta]
        np.testing.assert_allclose(density.gradient(theta)[0], expected, rtol=1e-10, atol=1e-10)
        assert_gradient(density, theta[0])


@pytest.mark.parametrize("function", UNARY, ids=lambda f: f.__name__)
def test_unary(function):
    check(lambda x: function(x) * x, 5)


@pytest.mark.parametrize("function", ABOVE_ONE, ids=lambda f: f.__name__)
def test_unary_above_one(function):
    check(lambda x: function(x + 2), 5)


@pytest.mark.parametrize("function", BINARY, ids=lambda f: f.__name__)
def test_binary_with_each_broadcast(function):
    def every_way(x):
        a, b = x[:3] + 2, x[3:] + 1.5
        return function(a, b) + function(a[0], b) * function(a, b[1]) + function(a[2], b[2])

    check(every_way, 6)


def covariance(x, n):
    root = x[: n * n].reshape(n, n)
    return root @ root.T + np.eye(n)


def two_covariances(x):
    return np.stack([covariance(x, 2), covariance(x[4:], 2)])


def unselected_recurrence(x):
    state = x[0]
    for step in range(60):
        state = np.log(x[0] - 9) * state + x[step % 4]
    return np.where(x[0] > 9, state, x)


INDEX = np.random.default_rng(1).integers(0, 9, 1100)
ARRAYS = {
    "ndtri": (lambda x: M.ndtri(0.5 + x / 2), 3),
    "where": (lambda x: np.where(x > 0, x**2, np.sin(x)), 9),
    "one element": (lambda x: np.exp(x) * x[0], 1),
    "sum": (lambda x: np.exp(x.reshape(3, 4).sum(axis=0)), 12),
    "product": (lambda x: x.reshape(3, 4).prod(axis=1), 12),
    "product with a zero": (lambda x: (x * [1, 0, 1, 1]).prod() + x.prod(), 4),
    "max": (lambda x: x.reshape(3, 4).max(axis=1) * x.max(), 12),
    "cumsum": (lambda x: np.cumsum(x.reshape(3, 4), axis=1) ** 2, 12),
    "logsumexp": (lambda x: M.logsumexp(x.reshape(3, 4), axis=0), 12),
    "logsumexp of all": (M.logsumexp, 7),
    "logsumexp of many rows": (lambda x: M.logsumexp(DATA[:301, :9] @ x.reshape(9, 3), axis=1), 27),
    "logsumexp by columns": (lambda x: M.logsumexp(np.sin(DATA[:301, :1] - x) * x, axis=1), 3),
    "concatenate": (lambda x: np.concatenate([x[3:] ** 2, [1.0], x[:5]]) ** 2, 30),
    "stack": (lambda x: np.stack([x[0], x[1] * x[2], x[0]]) ** 3, 3),
    "shifted slices": (lambda x: np.sin(x[1:] - x[:-1]), 700),
    "gather": (lambda x: np.sin(x[INDEX] * DATA.flat[:1100]), 10),
    "sorted gather": (lambda x: np.sin(x[np.sort(INDEX)] * DATA.flat[:1100]), 10),
    "latent index": (lambda x: M.take(x**2, (x[:4] > 0).astype(int)), 5),
    "sum of logs": (lambda x: np.log(3 + np.sin(x[0] * DATA.flat[:1203]) + x[1]).sum(), 2),
    "sum of softplus": (lambda x: M.softplus(x[0] * 300 * DATA.flat[:1203] + x[1]).sum(), 2),
    "sum of log1p": (
        lambda x: np.log1p(np.exp(x[0] + 9 * DATA.flat[:1203]) - DATA[0, 0] ** 2).sum(),
        1,
    ),
    "sum of tiny log1p": (lambda x: 1e18 * np.log1p((1e-10 * (x + DATA[0, :99])) ** 2).sum(), 1),
    "broadcast row": (lambda x: np.sin(DATA[:650, :6] + x), 6),
    "many data columns": (lambda x: np.tanh(DATA[:603, :15] @ x), 15),
    "two sweeps": (lambda x: np.sin(x - np.tanh(x).mean()) * np.cos(x), 1500),
    "tall data": (lambda x: np.tanh(DATA[:601, :5] @ x), 5),
    "wide data": (lambda x: np.tanh(DATA[:3] @ x / 20), 700),
    "data on the right": (lambda x: np.tanh(x @ DATA[:5, :45]), 5),
    "matrix products": (lambda x: np.tanh(x[:30].reshape(2, 3, 5) @ x[30:].reshape(2, 5, 7)), 100),
    "wide product": (lambda x: np.tanh(x[:6].reshape(2, 3) @ x[6:].reshape(3, 99)), 303),
    "matrix by vector": (lambda x: np.tanh(x[:60].reshape(3, 20) @ x[60:]) * (x @ x), 80),
    "cholesky": (lambda x: np.linalg.cholesky(covariance(x, 4)), 16),
    "large cholesky": (lambda x: np.linalg.cholesky(covariance(x, 40)), 1600),
    "batch of cholesky": (lambda x: np.linalg.cholesky(two_covariances(x)), 8),
    "solve by a vector": (lambda x: M.solve_triangular(covariance(x, 3), x[9:], lower=True), 12),
    "solve by a matrix": (
        lambda x: M.solve_triangular(covariance(x, 3), x[9:].reshape(3, 5), lower=False),
        24,
    ),
    "general solve": (lambda x: np.linalg.solve(covariance(x, 3), x[9:]), 12),
    "log determinant": (lambda x: np.linalg.slogdet(covariance(x, 3))[1], 9),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_arrays(name):
    check(*ARRAYS[name])


def matrix(x, rows, columns, turn=0):
    """One of any size, from three numbers."""
    parts = DATA.ravel()[turn : turn + 3 * rows * columns].reshape(3, rows, columns)
    return np.sin(x[0] * parts[0] + x[1] * parts[1] + parts[2]) * (1 + x[2] / 2)


LAYOUTS = [
    lambda x, m, n, turn: matrix(x, m, n, turn),
    lambda x, m, n, turn: matrix(x, n, m, turn).T,
    lambda x, m, n, turn: matrix(x, m + 2, n + 3, turn)[1:-1, 3:],
    lambda x, m, n, turn: matrix(x, 2 * m, n, turn)[::-2],
    lambda x, m, n, turn: matrix(x, n, m, turn).T[::-1, ::-1],
]


@pytest.mark.parametrize("seed", range(40))
def test_products_of_any_shape_and_layout(seed):
    rng = np.random.default_rng(seed)
    m, n = rng.choice([1, 1, 2, 3, 7, 8, 14, 21, 35, 70], 2)
    k = rng.choice([1, 2, 3, 9, 17, 230])
    left, right = rng.choice(LAYOUTS, 2)
    check(lambda x: np.sin(left(x, m, k, 0) @ right(x, k, n, 1) / k), 3)


@pytest.mark.parametrize(("n", "m"), [(5, 1), (8, 3), (13, 1), (21, 9), (35, 1), (35, 35)])
def test_solves_and_determinants(n, m):
    order = np.random.default_rng(n).permutation(n)  # so that rows must be exchanged

    def results(x):
        square, b = matrix(x, n, n) / n + np.eye(n), matrix(x, n, m, 1)
        both = np.stack([square[order], -square.T[order[::-1]]])
        parts = [np.linalg.solve(both, b), np.linalg.inv(both[0]), *np.linalg.slogdet(both)]
        parts += [M.solve_triangular(square, b, lower=lower) for lower in (True, False)]
        parts += [np.linalg.cholesky(square @ square.T)]
        return np.concatenate([np.ravel(part) for part in parts])

    check(results, 3)


def test_a_small_solve_in_a_long_loop():
    def results(x):
        state = x[0]
        for _ in range(4000):  # enough for the rows to share lanes, which pivot one by one
            state = np.sin(state) + x[1] / 9
        return np.linalg.solve(matrix(x, 5, 5) + 4 * np.eye(5)[::-1], state + np.arange(5))

    check(results, 3)


@pytest.mark.parametrize(
    "subscripts",
    ["ik,jk->ij", "ir,jr,kr->kij", "bij,bkj->kbi", "ijk,kj->i", "ij,ij->i", "iij,jkl->li", "j,ijk"],
)
def test_einsum(subscripts):
    terms = subscripts.partition("->")[0].split(",")
    shapes = [["bijklr".index(letter) + 2 for letter in term] for term in terms]

    def contracted(x):
        parts = [matrix(x, 1, np.prod(shape), i).reshape(shape) for i, shape in enumerate(shapes)]
        return np.einsum(subscripts, *parts)

    check(contracted, 3)


def test_tanh_keeps_its_digits():
    x = np.concatenate([np.linspace(-25, 25, 4001), 10.0 ** np.arange(-300, 301, 7)])

    def model():
        wf.factor(
            "f",
            np.tanh(x * wf.sample("one", dist.Flat())) @ wf.sample("w", dist.Flat(), shape=len(x)),
        )

    gradient = both_densities(model)[1].gradient(np.ones(1 + len(x)))[1]
    np.testing.assert_allclose(gradient[1:], np.tanh(x), rtol=1e-15, atol=0)


UNSELECTED = {
    "where": lambda x: np.where(x > 0, np.sqrt(x) * x[0], x),
    "scalar factor": lambda x: np.where(x[0] > 9, np.log(x[0] - 9) * x, x),
    "gather": lambda x: np.sqrt(x * [1, 1, 1, 1] + [1, -1, 1, -1])[::2],
    "data": lambda x: np.where(x[:2] > [-9, 9], np.array([[1, 2], [np.nan, 3]]) @ x[2:], 0),
    "cholesky": lambda x: np.where(
        x[0] > 9, np.linalg.cholesky(np.eye(2) * (x[0] - 0.3) ** 2).sum(), x
    ),
    "impossible row": lambda x: M.logsumexp(
        M.logsumexp(x.reshape(2, 2) + np.array([[0], [-np.inf]]), axis=1)
    ),
    "singular": lambda x: np.where(
        x[0] > 9,
        np.linalg.inv(np.ones((5, 5)) * x[1]).sum()
        + np.linalg.slogdet(np.eye(5) * (x[0] - 0.3))[1],
        x,
    ),
    "recurrence": unselected_recurrence,
    "zero probability": lambda x: np.logaddexp(np.log(np.exp(x) * [1, 0, 1, 0]), x),
}


@pytest.mark.parametrize("name", UNSELECTED)
def test_what_is_not_selected_leaks_no_nan(name):
    for density in density_of(UNSELECTED[name], 4):
        assert_gradient(density, np.array([0.3, -0.4, 0.5, -0.6]))


@pytest.mark.parametrize(("count", "size"), [(1, 57), (2, 131)])
def test_large_cholesky_factors(count, size):
    rng = np.random.default_rng(0)
    places, weights = rng.normal(size=(count, size, 1)), rng.normal(size=(count, size, size))
    squares = (places - places.transpose(0, 2, 1)) ** 2

    def weighted(x):
        covariance = np.exp(x[0] - squares * x[1]) + x[2] * np.eye(size)
        return (np.linalg.cholesky(covariance) * weights).sum() * x / size

    for density in density_of(weighted, 3):
        assert_gradient(density, np.array([0.3, 0.8, 0.5]))


DOSES = np.array([0.0, 1.0, 0.0, 2.0])
HELD_AT_ZERO = {
    "distance": lambda x: np.sqrt((DOSES * x[0]) ** 2 + (DOSES * x[1]) ** 2),
    "hypot": lambda x: np.hypot(DOSES * x[0], DOSES * x[1]),
    "cube root": lambda x: np.cbrt(DOSES * x),
    "known power": lambda x: (DOSES * x[0]) ** 0.3,
    "latent power": lambda x: 1 / (1 + (DOSES / x[0]) ** x[2]),
}


@pytest.mark.parametrize("name", HELD_AT_ZERO)
def test_a_root_that_data_hold_at_zero_has_a_gradient(name):
    for density in density_of(HELD_AT_ZERO[name], 4):
        assert_gradient(density, np.array([0.3, -0.4, 0.5, -0.6]))


@pytest.mark.parametrize("isa", ["baseline", "avx2"])
def test_narrower_instruction_sets(isa):
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "not instruction_sets"]
    run = subprocess.run(
        command, env=os.environ | {"WORLDFORK_ISA": isa}, capture_output=True, check=False
    )
    assert run.returncode == 0, run.stdout.decode()
