"""Every distribution, with an independent reference for it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
from scipy import integrate, special, stats

from worldfork import dist


@dataclass(frozen=True)
class Case:
    """`make(*parameters)` should equal `reference`. The parameters can vary smoothly."""

    name: str
    make: Callable[..., dist.Distribution]
    parameters: tuple[float, ...]
    reference: Any

    @property
    def d(self):
        return self.make(*self.parameters)

    @property
    def discrete(self):
        return hasattr(self.reference, "logpmf")

    def log_prob(self, x):
        return self.reference.logpmf(x) if self.discrete else self.reference.logpdf(x)


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def tabulated(masses, first=0):
    return stats.rv_discrete(values=(first + np.arange(len(masses)), masses / np.sum(masses)))


class Restricted:
    """A continuous SciPy distribution between two bounds."""

    def __init__(self, base, low, high):
        self.base, self.low, self.high = base, low, high
        self.mass = base.cdf(high) - base.cdf(low)

    def support(self):
        return self.low, self.high

    def logpdf(self, x):
        inside = (x >= self.low) & (x <= self.high)
        return np.where(inside, self.base.logpdf(x) - np.log(self.mass), -np.inf)

    def cdf(self, x):
        return np.clip((self.base.cdf(x) - self.base.cdf(self.low)) / self.mass, 0, 1)

    def ppf(self, p):
        return self.base.ppf(self.base.cdf(self.low) + p * self.mass)

    def mean(self):
        return integrate.quad(lambda x: x * self.base.pdf(x), self.low, self.high)[0] / self.mass

    def var(self):
        square = integrate.quad(lambda x: x * x * self.base.pdf(x), self.low, self.high)[0]
        return square / self.mass - self.mean() ** 2


class Angle(Restricted):
    def mean(self):
        return self.base.kwds["loc"]

    def var(self):
        return 1 - special.i1e(self.base.args[0]) / special.i0e(self.base.args[0])

    def ppf(self, p):
        grid = np.linspace(-math.pi, math.pi, 2001)
        x = np.interp(p, self.cdf(grid), grid)
        for _ in range(4):
            x -= (self.cdf(x) - p) / self.base.pdf(x)
        return x


class Blend:
    """A mixture of normals."""

    def __init__(self, weights, locs, scales):
        parts = [stats.Normal(mu=m, sigma=s) for m, s in zip(locs, scales, strict=True)]
        mixture = stats.Mixture(parts, weights=weights)
        self.logpdf, self.cdf, self.ppf = mixture.logpdf, mixture.cdf, mixture.icdf
        self.support, self.mean, self.var = mixture.support, mixture.mean, mixture.variance


K = np.arange(80)
LOGITS = np.array([0.3, -1.0, 2.0])
CUTS = np.array([-1.0, 0.5, 0.7])
POISSON = stats.poisson(3.5).pmf(K)
BLEND = Blend([0.3, 0.7], [-2.0, 1.0], [0.5, 2.0])

# fmt: off
SCALARS = [
    Case("Normal", dist.Normal, (0.7, 2.5), stats.norm(0.7, 2.5)),
    Case("HalfNormal", dist.HalfNormal, (2.5,), stats.halfnorm(0, 2.5)),
    Case("LogNormal", dist.LogNormal, (0.3, 0.6), stats.lognorm(0.6, scale=math.exp(0.3))),
    Case("StudentT", dist.StudentT, (6.5, -1.0, 2.0), stats.t(6.5, -1, 2)),
    Case("StudentT-heavy", dist.StudentT, (1.5, 1.0, 0.5), stats.t(1.5, 1, 0.5)),
    Case("Cauchy", dist.Cauchy, (0.7, 2.5), stats.cauchy(0.7, 2.5)),
    Case("HalfCauchy", dist.HalfCauchy, (2.5,), stats.halfcauchy(0, 2.5)),
    Case("Laplace", dist.Laplace, (0.7, 2.5), stats.laplace(0.7, 2.5)),
    Case("Logistic", dist.Logistic, (0.7, 2.5), stats.logistic(0.7, 2.5)),
    Case("Gumbel", dist.Gumbel, (0.7, 2.5), stats.gumbel_r(0.7, 2.5)),
    Case("VonMises", dist.VonMises, (2.0, 1.5),
         Angle(stats.vonmises(1.5, loc=2.0), -math.pi, math.pi)),
    Case("VonMises-tight", dist.VonMises, (-0.5, 30.0),
         Angle(stats.vonmises(30.0, loc=-0.5), -math.pi, math.pi)),
    Case("Weibull", lambda k, s: dist.Weibull(concentration=k, scale=s), (1.7, 2.5),
         stats.weibull_min(1.7, scale=2.5)),
    Case("Pareto", lambda s, a: dist.Pareto(scale=s, alpha=a), (2.5, 5.5),
         stats.pareto(5.5, scale=2.5)),
    Case("Uniform", dist.Uniform, (-1.0, 2.5), stats.uniform(-1, 3.5)),
    Case("Beta", dist.Beta, (2.5, 4.0), stats.beta(2.5, 4)),
    Case("Beta-horned", dist.Beta, (0.3, 0.7), stats.beta(0.3, 0.7)),
    Case("Gamma", lambda a, r: dist.Gamma(a, rate=r), (3.5, 2.0), stats.gamma(3.5, scale=0.5)),
    Case("Gamma-scale", lambda a, s: dist.Gamma(a, scale=s), (0.4, 2.0), stats.gamma(0.4, scale=2)),
    Case("InverseGamma", dist.InverseGamma, (5.5, 2.0), stats.invgamma(5.5, scale=2)),
    Case("Exponential", lambda r: dist.Exponential(rate=r), (4.0,), stats.expon(scale=0.25)),
    Case("Exponential-scale", lambda s: dist.Exponential(scale=s), (4.0,), stats.expon(scale=4)),
    Case("Bernoulli", dist.Bernoulli, (0.3,), stats.bernoulli(0.3)),
    Case("Bernoulli-logits", lambda x: dist.Bernoulli(logits=x), (1.2,),
         stats.bernoulli(special.expit(1.2))),
    Case("Binomial", lambda p: dist.Binomial(12, p), (0.3,), stats.binom(12, 0.3)),
    Case("Binomial-many", lambda p: dist.Binomial(400, p), (0.8,), stats.binom(400, 0.8)),
    Case("Binomial-logits", lambda x: dist.Binomial(12, logits=x), (1.2,),
         stats.binom(12, special.expit(1.2))),
    Case("Binomial-even", lambda x: dist.Binomial(12, logits=x), (0.0,), stats.binom(12, 0.5)),
    Case("BetaBinomial", lambda a, b: dist.BetaBinomial(12, a, b), (2.5, 0.8),
         stats.betabinom(12, 2.5, 0.8)),
    Case("Poisson", dist.Poisson, (3.5,), stats.poisson(3.5)),
    Case("Poisson-log", lambda x: dist.Poisson(log_rate=x), (4.0,), stats.poisson(math.exp(4))),
    Case("NegativeBinomial", lambda m, c: dist.NegativeBinomial(mean=m, concentration=c),
         (6.0, 1.5), stats.nbinom(1.5, 0.2)),
    Case("Geometric", dist.Geometric, (0.3,), stats.geom(0.3, loc=-1)),
    Case("DiscreteUniform", lambda: dist.DiscreteUniform(-2, 4), (), stats.randint(-2, 5)),
    Case("Categorical", lambda a, b: dist.Categorical([a, 0.0, b, 1 - a - b]), (0.15, 0.4),
         tabulated([0.15, 0, 0.4, 0.45])),
    Case("Categorical-logits", lambda *x: dist.Categorical(logits=x), tuple(LOGITS),
         tabulated(np.exp(LOGITS))),
    Case("OrderedLogistic", lambda x, *cuts: dist.OrderedLogistic(x, cuts), (0.4, *CUTS),
         tabulated(np.diff([0, *special.expit(CUTS - 0.4), 1]))),
    Case("Truncated", lambda m, s, a, b: dist.Truncated(dist.Normal(m, s), low=a, high=b),
         (1.0, 2.0, -1.0, 2.0), stats.truncnorm(-1, 0.5, 1, 2)),
    Case("Truncated-right", lambda m, a, b: dist.Truncated(dist.Normal(m, 1), low=a, high=b),
         (1.0, 9.0, 9.5), stats.truncnorm(8, 8.5, 1, 1)),
    Case("Truncated-above", lambda m, b: dist.Truncated(dist.Normal(m, 1), high=b),
         (1.0, -2.0), stats.truncnorm(-np.inf, -3, 1, 1)),
    Case("Truncated-StudentT", lambda n, m: dist.Truncated(dist.StudentT(n, m, 2), low=0),
         (5.0, 0.0), Restricted(stats.t(5, 0, 2), 0, np.inf)),
    Case("Truncated-Gamma", lambda a, r, x: dist.Truncated(dist.Gamma(a, rate=r), low=x, high=4),
         (2.5, 2.0, 0.5), Restricted(stats.gamma(2.5, scale=0.5), 0.5, 4)),
    Case("Truncated-Beta", lambda a, b: dist.Truncated(dist.Beta(a, b), low=0.6),
         (2.5, 3.0), Restricted(stats.beta(2.5, 3), 0.6, 1)),
    Case("Truncated-Poisson", lambda r: dist.Truncated(dist.Poisson(r), low=1, high=6.5), (3.5,),
         tabulated(POISSON[1:7], first=1)),
    Case("Censored-Poisson", lambda r: dist.Censored(dist.Poisson(r), low=2, high=5), (3.5,),
         tabulated([POISSON[:3].sum(), *POISSON[3:5], POISSON[5:].sum()], first=2)),
    Case("Mixture",
         lambda w, m, s: dist.Mixture([w, 1 - w], [dist.Normal(m, 0.5), dist.Normal(1, s)]),
         (0.3, -2.0, 2.0), BLEND),
    Case("Mixture-batched", lambda w, m, s: dist.Mixture([w, 1 - w], dist.Normal([m, 1], [0.5, s])),
         (0.3, -2.0, 2.0), BLEND),
    Case("Mixture-inflated",
         lambda w, r: dist.Mixture([w, 1 - w], [dist.Delta(0.0), dist.Binomial(6, r)]), (0.25, 0.4),
         tabulated(0.25 * (K[:7] == 0) + 0.75 * stats.binom(6, 0.4).pmf(K[:7]))),
]
# fmt: on


class TwoByTwoFactor:
    """LKJCholesky in two dimensions, where the correlation is a stretched beta variate."""

    def __init__(self, concentration):
        self.correlation = stats.beta(concentration, concentration, loc=-1, scale=2)

    def logpdf(self, factor):
        return self.correlation.logpdf(factor[1, 0])

    def rvs(self, size, random_state):
        r = self.correlation.rvs(size, random_state=random_state)
        return np.moveaxis([[1 + 0 * r, 0 * r], [r, np.sqrt(1 - r * r)]], -1, 0)


class WishartFactor:
    """LKJCholesky as the correlation factor of a Wishart matrix, in three dimensions."""

    def __init__(self, concentration):
        self.concentration = concentration

    def logpdf(self, factor):
        # The factor's entries come from independent partial correlations.
        r10, r20 = factor[1:, 0]
        room = math.sqrt(1 - r20**2)
        shapes = self.concentration + np.array([0.5, 0.5, 0])
        partials = stats.beta(shapes, shapes, -1, 2).logpdf([r10, r20, factor[2, 1] / room])
        return partials.sum() - math.log(room)

    def rvs(self, size, random_state):
        matrices = stats.wishart(2 * self.concentration + 2, np.eye(3)).rvs(size, random_state)
        factors = np.linalg.cholesky(matrices)
        return factors / np.linalg.norm(factors, axis=-1, keepdims=True)


class Sorted:
    def __init__(self, base, length):
        self.base, self.length = base, length

    def logpdf(self, x):
        return self.base.logpdf(x).sum() + math.log(math.factorial(self.length))

    def rvs(self, size, random_state):
        return np.sort(self.base.rvs((size, self.length), random_state=random_state))


def symmetric(a, b):
    return [[a, b, 0.1], [b, 1.0, -0.3], [0.1, -0.3, 0.5]]


def triangular(a, b):
    return [[a, 0.0], [b, 0.5]]


TRIL = np.array(triangular(2.0, -1.0))

# fmt: off
ARRAYS = [
    Case("Dirichlet", lambda *alpha: dist.Dirichlet(alpha), (0.6, 2.0, 4.5),
         stats.dirichlet([0.6, 2.0, 4.5])),
    Case("Multinomial", lambda a, b: dist.Multinomial(9, [a, b, 1 - a - b]), (0.15, 0.6),
         stats.multinomial(9, [0.15, 0.6, 0.25])),
    Case("MultivariateNormal", lambda m, a, b: dist.MultivariateNormal([m, 0, -1], symmetric(a, b)),
         (0.5, 2.0, 0.8), stats.multivariate_normal([0.5, 0, -1], symmetric(2.0, 0.8))),
    Case("MultivariateNormal-tril",
         lambda m, a, b: dist.MultivariateNormal(m, scale_tril=triangular(a, b)),
         (0.5, 2.0, -1.0), stats.multivariate_normal([0.5, 0.5], TRIL @ TRIL.T)),
    Case("LKJCholesky-2", lambda c: dist.LKJCholesky(2, c), (0.8,), TwoByTwoFactor(0.8)),
    Case("LKJCholesky-3", lambda c: dist.LKJCholesky(3, c), (2.5,), WishartFactor(2.5)),
    Case("Wishart", lambda n, a, b: dist.Wishart(n, symmetric(a, b)), (4.5, 2.0, 0.8),
         stats.wishart(4.5, symmetric(2.0, 0.8))),
    Case("Ordered", lambda m, s: dist.Ordered(dist.Normal(m, s), shape=3), (1.0, 2.0),
         Sorted(stats.norm(1, 2), 3)),
]
# fmt: on

# Each test of fit rejects a right sampler this rarely.
SIGNIFICANCE = 1e-5


def assert_fits(case, draws):
    """That independent `draws` follow the case's reference."""
    if case.d.event_shape:
        theirs = case.reference.rvs(size=len(draws), random_state=np.random.default_rng(0))
        ours, theirs = draws.reshape(len(draws), -1), theirs.reshape(len(draws), -1)
        # Each entry, and one blend of them for their dependence.
        views = np.column_stack([np.eye(ours.shape[1]), np.cos(np.arange(ours.shape[1]))])
        ours, theirs = (ours @ views).round(9), (theirs @ views).round(9)
        assert stats.ks_2samp(ours, theirs, method="asymp").pvalue.min() > SIGNIFICANCE
        return
    levels = case.reference.cdf(draws)
    if case.discrete:
        levels -= np.random.default_rng(0).random(len(draws)) * np.exp(case.log_prob(draws))
    assert stats.kstest(levels, "uniform", method="asymp").pvalue > SIGNIFICANCE
