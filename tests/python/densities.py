"""What the tests of a graph's density share."""

import numpy as np

from worldfork.compiler import prepare


def both_densities(model, *args):
    """The density that samplers get, and its twin without the passes."""
    prepared = prepare(model, args, "graph")
    return prepared.native.density(), prepared.recorded.graph.plain_density()


def points(density, count=5, seed=0):
    return np.random.default_rng(seed).uniform(-0.8, 0.8, (count, density.dimension))


def assert_gradient(density, theta):
    """Compare with central differences along each axis, or along some random directions."""
    size = density.dimension
    directions = np.eye(size) if size <= 40 else np.random.default_rng(1).normal(size=(8, size))
    step = 1e-6
    value, gradient = density.gradient(theta)
    above, below = (density.gradient(theta + sign * step * directions)[0] for sign in (1, -1))
    assert np.isfinite(value)
    np.testing.assert_allclose(
        directions @ gradient,
        (above - below) / (2 * step),
        rtol=1e-5,
        atol=1e-8 * (10 + abs(value)),
    )


def assert_passes_agree(model, *args):
    """Check the density against its twin, and the twin against differences. Returns the former."""
    quick, plain = both_densities(model, *args)
    theta = points(quick)
    values, gradients = quick.gradient(theta)
    plain_values, plain_gradients = plain.gradient(theta)
    assert np.isfinite(values).all()
    np.testing.assert_allclose(values, plain_values, rtol=1e-10)
    np.testing.assert_allclose(
        gradients, plain_gradients, rtol=1e-9, atol=1e-10 * abs(gradients).max()
    )
    np.testing.assert_allclose(quick.split(theta), plain.split(theta), rtol=1e-10, atol=1e-10)
    assert_gradient(plain, theta[0])
    for row in (1, 3):
        value, gradient = quick.gradient(theta[row])
        assert value == values[row]
        assert np.array_equal(gradient, gradients[row])
    return quick
