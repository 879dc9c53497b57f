"""NumPy functions that are recorded by another algorithm at some sizes."""

import numpy as np
import pytest

import worldfork as wf
from densities import assert_passes_agree
from worldfork import dist


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("size", [32, 33, 64, 100])
def test_a_search_with_ties(size, side):
    table = np.sort(np.random.default_rng(0).integers(0, 30, size))

    def model():
        return np.searchsorted(table, wf.sample("v", dist.DiscreteUniform(-1, 30), shape=2), side)

    post = wf.importance(model, particles=200, seed=1, engine="graph")
    np.testing.assert_array_equal(post.returns, np.searchsorted(table, post["v"], side))


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5])
def test_matrices_that_need_pivots_or_are_singular(size):
    def model():
        a = wf.sample("a", dist.DiscreteUniform(-1, 1), shape=(2, size, size))
        regular = a + np.pi / 30 * np.eye(size)[::-1]
        return np.linalg.det(a), np.linalg.solve(regular, a[0]), np.linalg.slogdet(regular)[0]

    post = wf.importance(model, particles=200, seed=1, engine="graph")
    a = post["a"]
    regular = a + np.pi / 30 * np.eye(size)[::-1]
    expected = np.linalg.det(a), np.linalg.solve(regular, a[:, :1]), np.linalg.slogdet(regular)[0]
    for found, wanted in zip(post.returns, expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-9)


@pytest.mark.parametrize("size", [2, 4, 5])
def test_the_gradient_of_an_inverse_and_a_determinant(size):
    def model():
        a = wf.sample("a", dist.Normal(0, 1), shape=(size, size)) + 3 * np.eye(size)[::-1]
        wf.factor("f", np.sin(np.linalg.inv(a))[0].sum() + np.linalg.slogdet(a)[1])

    assert_passes_agree(model)
