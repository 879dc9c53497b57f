"""The gradient of every distribution, against finite differences."""

import numpy as np
import pytest
from scipy import stats

import worldfork as wf
from densities import assert_gradient
from distribution_table import ARRAYS, SCALARS, each
from worldfork import dist
from worldfork.compiler import prepare

SMOOTH = [case for case in SCALARS + ARRAYS if case.parameters]
REACH = 0.01  # of a latent on a parameter


def density(model):
    return prepare(model, (), "graph").native.density()


def shaken(case):
    z = wf.sample("z", dist.Normal(0, 1), shape=len(case.parameters))
    return case.make(*(parameter + REACH * z[i] for i, parameter in enumerate(case.parameters)))


@each(SMOOTH)
def test_in_the_parameters(case):
    data = case.d.sample(2, 5) if case.d.event_shape else case.d.quantile([0.1, 0.4, 0.6, 0.9])

    def model():
        wf.observe("y", shaken(case), data)

    target, origin = density(model), np.zeros(len(case.parameters))
    expected = stats.norm.logpdf(origin).sum() + sum(case.log_prob(x) for x in data)
    assert target.gradient(origin)[0] == pytest.approx(expected, rel=1e-9)
    assert_gradient(target, origin)


@each([case for case in SMOOTH if not case.discrete])
def test_in_the_value(case):
    target = density(lambda: wf.sample("x", shaken(case)))
    assert_gradient(target, np.random.default_rng(1).uniform(-1, 1, target.dimension))


@each([case for case in SMOOTH if not case.d.event_shape])
def test_of_cdf_and_quantile(case):
    points = case.d.quantile([0.1, 0.6]) + (0 if case.discrete else 1e-3)

    def model():
        d = shaken(case)
        nudge = REACH * wf.sample("nudge", dist.Normal(0, 1))
        wf.factor("cdf", d.cdf(points if case.discrete else points + nudge * 1e-2) / REACH)
        if not case.discrete:
            wf.factor("quantile", d.quantile(np.array([0.2, 0.7]) + nudge) / REACH)

    target = density(model)
    assert_gradient(target, np.zeros(target.dimension))


class Gaussian(dist.Distribution):
    support = dist.Support(low=0)

    def __init__(self, loc):
        self.loc = loc

    def log_prob(self, x):
        return -0.5 * (x - self.loc) ** 2


@pytest.mark.parametrize(
    "make",
    [
        lambda z: dist.Censored(dist.Normal(z, np.exp(z)), low=0.5, high=[np.inf, 2, 3]),
        lambda z: dist.Censored(dist.Gamma(np.exp(z), rate=1), low=0.5, high=[np.inf, 2, 3]),
        lambda z: dist.Truncated(
            dist.Normal(z, np.exp(z)), low=[-np.inf, 1, 1], high=[1, np.inf, 3]
        ),
        lambda z: dist.Truncated(dist.Normal(z - 60, 1), low=0),
        lambda z: dist.Mixture([0.3, 0.7], [dist.Delta(2.0), dist.LogNormal(z, 1)]),
        lambda z: dist.Mixture([0.3, 0.7], [dist.Uniform(0, 1 + z), dist.Normal(z, 1)]),
        lambda z: dist.Ordered(dist.Normal([0, z, 2], 1)),
        Gaussian,
    ],
)
def test_branches_leak_no_nan(make):
    def model():
        wf.observe("y", make(wf.sample("z", dist.Normal(0, 1))), np.array([0.5, 2.0, 2.5]))

    assert_gradient(density(model), np.array([0.3]))


def test_truncated_counts():
    def model():
        a = wf.sample("a", dist.Gamma(3, rate=1))
        for base in (
            dist.BetaBinomial(9, a, 2 * a),
            dist.NegativeBinomial(mean=4, concentration=a),
        ):
            wf.observe(None, dist.Truncated(base, low=1), np.array([1, 5]))

    assert_gradient(density(model), np.array([0.3]))


def test_supports_with_atoms_are_refused():
    with pytest.raises(wf.UnsupportedError, match="'x'"):
        density(lambda: wf.sample("x", dist.Censored(dist.Normal(0, 1), low=0)))
