"""Conjugate updates, against the conditional that the whole model gives on a grid."""

import numpy as np
import pytest

import worldfork as wf
from walkers import log_joint, started, with_units
from worldfork import dist

Y = np.array([0.4, 2.1, np.nan, 1.3, 0.2, 3.0])
COUNTS = np.array([0, 3, 1, np.nan, 2, 5])
BITS = np.array([1, 1, 0, 1, np.nan, 1])
TIMES = np.arange(6.0)
DESIGN = np.stack([np.ones(6), TIMES - 2], axis=1)
DRAWS = 4000


def affine():
    x = wf.sample("x", dist.Normal(1, 2))
    child = wf.sample("child", dist.Normal(3 - x / 2, 1.5))
    wf.observe("y", dist.Normal(child + TIMES * x - 0.3 * x, 1 + TIMES), Y)
    wf.observe("positive", dist.LogNormal(-x, 2), 0.7)


def regression():
    x = wf.sample("x", dist.Normal([0, 1], [2, 0.5]))
    wf.observe("y", dist.Normal(DESIGN @ x, 2), Y)


def indexed():
    x = wf.sample("x", dist.Normal([-1, 0, 2], 1))
    z = wf.sample("z", dist.Categorical([0.5, 0.3, 0.2]), shape=6)
    wf.observe("y", dist.Normal(2 * x[z] + 1, 1.5), Y)


def rates():
    x = wf.sample("x", dist.Gamma(2, rate=1.5))
    wf.observe("counts", dist.Poisson(x * (1 + TIMES)), COUNTS)
    wf.observe("wait", dist.Exponential(rate=x / 3), 2.0)
    wf.sample("child", dist.Gamma(3, rate=2 * x))
    wf.observe("inverse", dist.InverseGamma(2, x), 0.8)


def changepoint():
    x = wf.sample("x", dist.Exponential(rate=0.5))
    late = wf.sample("late", dist.Exponential(rate=1))
    change = wf.sample("change", dist.DiscreteUniform(2, 4))
    wf.observe("counts", dist.Poisson(np.where(change > TIMES, x, late)), COUNTS)


def precision():
    x = wf.sample("x", dist.Gamma(2, rate=2), shape=2)
    z = wf.sample("z", dist.Bernoulli(0.5), shape=6)
    wf.observe("y", dist.Normal(1, 2 / np.sqrt(x[1 * z])), Y)


def variance():
    x = wf.sample("x", dist.InverseGamma(4, 3))
    wf.observe("y", dist.Normal(TIMES / 3, x**0.5), Y)
    wf.observe("positive", dist.LogNormal(0.2, np.sqrt(3 * x)), 4.0)
    wf.observe("half", dist.HalfNormal(np.sqrt(x)), 2.5)
    wf.observe("far", dist.Laplace(1, x), -2.0)


def coins():
    x = wf.sample("x", dist.Beta([2, 1], [1, 3]))
    z = wf.sample("z", dist.DiscreteUniform(0, 1), shape=6)
    wf.observe("bits", dist.Bernoulli(x[z]), BITS)
    wf.observe("heads", dist.Binomial(7, x[0]), 2)
    wf.observe("tries", dist.Geometric(x[1]), 4)


def uniform_coin():
    x = wf.sample("x", dist.Uniform(0, 1))
    wf.observe("bits", dist.Bernoulli(np.where(TIMES < 3, x, 0.5)), BITS)


def dice():
    x = wf.sample("x", dist.Dirichlet([[1, 2], [3, 1.5]]))
    z = wf.sample("z", dist.Categorical(x[0]), shape=6)
    wf.observe("bits", dist.Categorical(x[z]), BITS)
    wf.sample("next", dist.Categorical(x[z[0]]))
    wf.observe("rolls", dist.Multinomial(5, x[1, ::-1]), np.array([4, 1]))


@pytest.mark.parametrize("temperature", [1, 0.4])
@pytest.mark.parametrize(
    "model",
    [
        affine,
        regression,
        indexed,
        rates,
        changepoint,
        precision,
        variance,
        coins,
        uniform_coin,
        dice,
    ],
)
def test_a_conjugate_draw_follows_the_plain_conditional(model, temperature):
    walker = started(model)
    walker.temperature = temperature
    groups = walker.groups(["x"])
    assert groups
    for group in groups:
        assert group.conjugate
        draws = np.array([group.draw_conditional(seed) for seed in range(DRAWS)])
        for i, unit in enumerate(group.units):
            first = np.sort(draws[:, i].reshape(DRAWS, -1)[:, 0])
            edges = first[np.linspace(40, DRAWS - 41, 9).astype(int)]
            # Between these quantiles each share of the draws must be the integral of the density.
            nodes, weights = np.polynomial.legendre.leggauss(5)
            grid = edges[:-1, None] + np.diff(edges)[:, None] * (nodes + 1) / 2
            events = [[x, 1 - x] if model is dice else x for x in grid.ravel()]
            states = [with_units(walker.values(), [unit], [event]) for event in events]
            logs = np.array([log_joint(model, state, temperature) for state in states])
            shares = np.exp(logs - logs.max()).reshape(grid.shape) @ weights * np.diff(edges)
            distance = np.abs(np.cumsum(shares) / shares.sum() - np.arange(1, 9) / 8).max()
            assert distance < 2.2 / np.sqrt(DRAWS), unit


@pytest.mark.parametrize(
    ("prior", "child"),
    [
        (dist.Normal(0, 1), lambda x: dist.Normal(x * x, 1)),
        (dist.Normal(0, 1), lambda x: dist.Normal(np.sqrt(x * x), 1)),
        (dist.Normal(0, 1), lambda x: dist.Normal(np.where(x > 0, x, 0), 1)),
        (dist.Normal(0, 1), lambda x: dist.Normal(x, np.exp(x))),
        (dist.Normal(0, 1), lambda x: dist.Laplace(x, 1)),
        (dist.Gamma(2, rate=1), lambda x: dist.Normal(0, x)),
        (dist.Gamma(2, rate=1), lambda x: dist.Normal(x, x**-0.5)),
        (dist.Gamma(2, rate=1), lambda x: dist.Poisson(x + 1)),
        (dist.Gamma(2, rate=1), lambda x: dist.Gamma(x, rate=1)),
        (dist.InverseGamma(2, 1), lambda x: dist.Poisson(x)),
        (dist.Beta(2, 1), lambda x: dist.Bernoulli(x / 2)),
        (dist.Uniform(0, 0.5), lambda x: dist.Bernoulli(x)),
        (dist.Dirichlet([1, 1]), lambda x: dist.Categorical(x / 2 + 0.25)),
    ],
)
def test_a_near_miss_is_not_conjugate(prior, child):
    def model():
        wf.observe("y", child(wf.sample("x", prior)), 1)

    (group,) = started(model).groups(["x"])
    assert not group.conjugate
