"""Distributions written by a user, and SciPy's."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import worldfork as wf
from densities import assert_gradient, both_densities
from worldfork import dist

ENGINES = ["graph", "worlds"]


class Rayleigh(dist.Distribution):
    """Written with NumPy operations throughout."""

    support = dist.Support(low=0)

    def __init__(self, scale):
        self.scale = scale

    def log_prob(self, x):
        return np.log(x) - 2 * np.log(self.scale) - 0.5 * (x / self.scale) ** 2

    def sample(self, rng, shape):
        return self.scale * np.sqrt(2 * rng.exponential(size=shape))

    def cdf(self, x):
        return -np.expm1(-0.5 * (x / self.scale) ** 2)


class OpaqueSampler(Rayleigh):
    def sample(self, rng, shape):
        return rng.rayleigh(self.scale, shape)


class DelegatingSampler(Rayleigh):
    def sample(self, rng, shape):
        return dist.Weibull(concentration=2, scale=2**0.5 * self.scale).sample(rng, shape)


class OpaqueDensity(Rayleigh):
    def log_prob(self, x):
        return stats.rayleigh.logpdf(x, scale=self.scale)


@dataclass(frozen=True, slots=True)
class Shifted(dist.Distribution):
    """Holds another distribution, and names a parameter like a moment."""

    mean: float
    base: dist.Distribution

    def log_prob(self, x):
        return self.base.log_prob(x - self.mean)


def assert_estimates(post, mean, log_evidence=None):
    weights, x = post.weights, np.asarray(post.returns)
    error = math.sqrt(np.sum((weights * (x - post.mean())) ** 2))
    assert abs(post.mean() - mean) < 4.5 * error
    if log_evidence is not None:
        assert abs(post.log_evidence - log_evidence) < 4.5 * stats.sem(weights * len(weights))


def rayleigh_model(family):
    """Given the data the precision is Gamma(5, rate 8.25), and x has mean √(π / 2 precision)."""
    precision = wf.sample("precision", dist.Gamma(3, rate=2))
    wf.observe("y", family(precision**-0.5), np.array([0.5, 3.5]))
    return wf.sample("x", family(precision**-0.5))


RAYLEIGH_MEAN = math.sqrt(math.pi / 2 * 8.25) * math.gamma(4.5) / math.gamma(5)
RAYLEIGH_EVIDENCE = math.log(0.5 * 3.5 * 2**3 * math.gamma(5) / math.gamma(3) / 8.25**5)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("family", [Rayleigh, OpaqueSampler, DelegatingSampler])
def test_latent_parameters(family, engine):
    post = wf.importance(rayleigh_model, family, particles=2000, seed=1, engine=engine)
    assert_estimates(post, RAYLEIGH_MEAN, RAYLEIGH_EVIDENCE)


@pytest.mark.parametrize("share", [0, 1])
def test_a_sampler_with_its_own_generator_is_not_frozen(share):
    calls = itertools.count(1)

    class Stubborn(dist.Distribution):
        def log_prob(self, x):
            return dist.Normal(0, 1).log_prob(x)

        def sample(self, rng, shape):
            quasi_random = stats.norm.ppf(next(calls) * 2**0.5 % 1)
            return quasi_random + (1e-9 * rng.normal(size=shape) if share else 0)

    post = wf.importance(lambda: wf.sample("x", Stubborn()), particles=200, seed=1, engine="graph")
    assert stats.kstest(post["x"], "norm").pvalue > 1e-5


def test_python_samplers_give_one_result_at_any_thread_count():
    one, two = (
        wf.importance(rayleigh_model, OpaqueSampler, particles=5000, seed=1, threads=threads)
        for threads in (1, 2)
    )
    np.testing.assert_array_equal(one.returns, two.returns)


def test_a_density_that_cannot_be_recorded_runs_on_worlds():
    post = wf.importance(rayleigh_model, OpaqueDensity, particles=1000, seed=1)
    assert post.engine == "worlds"
    assert_estimates(post, RAYLEIGH_MEAN, RAYLEIGH_EVIDENCE)
    with pytest.raises(wf.RecordingError, match="OpaqueDensity cannot be recorded"):
        wf.importance(rayleigh_model, OpaqueDensity, engine="graph")


def test_a_latent_in_a_closure_is_not_frozen():
    def model():
        loc = wf.sample("loc", dist.Normal(0, 1))

        class Near(dist.Distribution):
            def log_prob(self, x):
                return -0.5 * (x - loc) ** 2

        wf.observe("y", Near(), 2.0)
        return loc

    assert_estimates(wf.importance(model, particles=1000, seed=1), 1)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_distribution_inside_another(engine):
    def model():
        loc = wf.sample("loc", dist.Normal(0, 1))
        wf.observe("y", Shifted(loc, dist.Normal(loc, 1)), 2.0)
        return loc

    post = wf.importance(model, particles=2000, seed=1, engine=engine)
    assert_estimates(post, 0.8, stats.norm(0, 5**0.5).logpdf(2))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_draw_without_a_site_is_fresh_in_every_run(engine):
    def model():
        return wf.sample("x", dist.Delta(1.0)) * dist.Normal(0, 1).sample()

    if engine == "graph":
        with pytest.raises(wf.RecordingError):
            wf.importance(model, engine=engine)
    else:
        first, second = (wf.importance(model, particles=50, seed=1).returns for _ in range(2))
        assert len(set(first)) == 50
        assert_allclose(first, second)


def test_composites_take_a_users_distribution():
    d = dist.Truncated(Rayleigh(2.0), low=1, high=3)
    reference = stats.truncate(stats.make_distribution(stats.rayleigh)() * 2, 1, 3)
    assert_allclose(d.log_prob([0.5, 2]), reference.logpdf([0.5, 2]))
    assert_allclose(d.quantile([0.1, 0.9]), reference.icdf([0.1, 0.9]))


def test_the_formula_sees_only_its_support():
    d = dist.Mixture([1.0], [Rayleigh(1.0)])
    with np.errstate(all="raise"):
        assert_allclose(d.log_prob([-1, 1]), [-math.inf, -0.5])


def test_array_attributes_give_the_batch_and_are_copied():
    scales = np.array([1.0, 1000.0])
    assert wf.sample("x", Rayleigh(scales)).shape == (2,)
    d = dist.Mixture([0.5, 0.5], Rayleigh(scales))
    before = d.log_prob(1.0)
    scales *= 2
    assert d.log_prob(1.0) == before


def test_a_distribution_of_vectors_must_say_so():
    class Ball(dist.Distribution):
        def log_prob(self, x):
            return -np.sum(x * x, axis=-1)

    def model():
        wf.observe("y", Ball(), np.ones(3))

    with pytest.raises(wf.Error, match="event_shape"):
        wf.importance(model, particles=2, engine="worlds")
    Ball.event_shape = (3,)
    assert wf.importance(model, particles=2).log_evidence == pytest.approx(-3)


def test_missing_capabilities_are_refused_by_name():
    d = Shifted(0.0, dist.Normal(0, 1))
    with pytest.raises(wf.UnsupportedError, match=r"'x'.*Shifted cannot be drawn"):
        wf.sample("x", d)
    with pytest.raises(wf.UnsupportedError, match="Shifted has no cdf"):
        dist.Truncated(d, low=0).log_prob(1)
    with pytest.raises(wf.UnsupportedError, match="Shifted has no variance"):
        _ = d.variance
    with pytest.raises(TypeError, match="would ignore"):
        type("Tilted", (dist.Normal,), {"log_prob": lambda self, x: x})


# fmt: off
NATIVE = [
    stats.norm(1, 2), stats.norm(), stats.t(4, scale=2), stats.cauchy(1, 2), stats.laplace(1, 2),
    stats.logistic(1, 2), stats.gumbel_r(1, 2), stats.uniform(1, 2), stats.truncnorm(-1, 2, 1, 3),
    stats.randint(2, 6, loc=1), stats.halfnorm(scale=2), stats.halfcauchy(scale=2),
    stats.lognorm(0.5, scale=2), stats.expon(scale=2), stats.gamma(a=3, scale=2), stats.chi2(5),
    stats.invgamma(3, scale=2), stats.weibull_min(2, scale=3), stats.pareto(3, scale=2),
    stats.beta(2, 3), stats.bernoulli(0.3), stats.binom(7, 0.3), stats.betabinom(7, 2, 3),
    stats.poisson([2, 3]), stats.nbinom(3, 0.4),
    stats.multivariate_normal([1, 2], [[2, 1], [1, 2]]),
    stats.dirichlet([1, 2, 3]), stats.multinomial(5, [0.3, 0.7]), stats.wishart(4, np.eye(2)),
    stats.Normal(mu=1, sigma=2), stats.Normal(), stats.Uniform(a=1, b=4),
]
WRAPPED = [
    stats.gamma(3, loc=1), stats.beta(2, 3, scale=2), stats.skewnorm([2, -2]), stats.geom(0.3),
    stats.rv_discrete(values=([1, 4], [0.3, 0.7])), stats.exp(stats.Normal()),
]
# fmt: on


@pytest.mark.parametrize("frozen", NATIVE + WRAPPED)
def test_scipy_distributions(frozen):
    d = dist.from_scipy(frozen)
    assert hasattr(d, "parameters") == (frozen in NATIVE)
    x = wf.sample("x", frozen)
    whole = np.asarray(x).dtype.kind == "i"
    expected = frozen.logpmf(x) if whole else frozen.logpdf(x)
    assert np.isfinite(expected).all()
    assert_allclose(dist.Mixture([1.0], [frozen]).log_prob(x), expected)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("loc", [0, 1])
def test_scipy_distributions_take_latents(loc, engine):
    def model():
        rate = wf.sample("rate", stats.expon())
        wf.observe("y", dist.from_scipy(stats.poisson(rate, loc=loc)), 2 + loc)
        return rate

    post = wf.importance(model, particles=400, engine=engine, seed=1)
    assert_estimates(post, 1.5, math.log(1 / 8))


def test_scipy_distributions_without_a_native_family_have_gradients():
    y = np.array([0.5, 2.0, 0.0])

    def model():
        a = wf.sample("a", stats.skewnorm(4))
        b = wf.sample("b", stats.gamma(2, loc=a))
        wf.observe("y", stats.skewnorm(a, loc=b * y, scale=b), y)

    def log_joint(a, gap):
        b = a + np.exp(gap)
        prior = stats.skewnorm.logpdf(a, 4) + stats.gamma.logpdf(b - a, 2) + gap
        return prior + stats.skewnorm.logpdf(y, a, b * y, b).sum()

    for density in both_densities(model):
        assert_allclose(density.gradient([0.7, -0.2])[0], log_joint(0.7, -0.2))
        assert_gradient(density, np.array([0.7, -0.2]))


def test_nuts_on_a_scipy_distribution():
    skewed = stats.skewnorm(2)
    post = wf.nuts(lambda: wf.sample("x", skewed), chains=1, warmup=200, target_accept=0.95, seed=1)
    row = post.summary()["x"]
    assert abs(row["mean"] - skewed.mean()) < 4 * row["mcse_mean"] < 0.3
