"""Edges of supports, far tails, huge counts and bad input."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

import worldfork as wf
from worldfork import dist


@pytest.mark.parametrize("rate", [3, 3.0, np.float32(3), np.int64(3)])
@pytest.mark.parametrize("count", [2, 2.0, np.uint8(2)])
def test_integers_and_floats_agree(rate, count):
    assert dist.Poisson(rate).log_prob(count) == pytest.approx(-1.4959, abs=5e-5)


def test_observing_a_fraction_of_a_count_is_an_error():
    assert dist.Poisson(3).log_prob(2.5) == -math.inf
    with pytest.raises(wf.DataError, match=r"'k'.*whole numbers"):
        wf.observe("k", dist.Poisson(3), 2.5)


@pytest.mark.parametrize(
    ("d", "value", "expected"),
    [
        (dist.Uniform(0, 1), 2, -math.inf),
        (dist.Uniform(0, 2), 2, -math.log(2)),
        (dist.Categorical([0.5, 0.5]), -1, -math.inf),
        (dist.Categorical([[0.5, 0.5]] * 2), [-1, 2], -math.inf),
        (dist.Categorical(logits=[-math.inf, 800]), [0, 1], [-math.inf, 0]),
        (dist.Binomial(0, 0.3), 0, 0),
        (dist.Binomial(4, 1), [3, 4], [-math.inf, 0]),
        (dist.Binomial(4, 0), [0, 1], [0, -math.inf]),
        (dist.Binomial(4, logits=math.inf), [3, 4], [-math.inf, 0]),
        (dist.Binomial(10**7, 1), [0, 10**7], [-math.inf, 0]),
        (dist.Bernoulli(logits=-800), [0, 1], [0, -800]),
        (dist.Poisson(0), [0, 1], [0, -math.inf]),
        (dist.Poisson(log_rate=-math.inf), [0, 1], [0, -math.inf]),
        (dist.Poisson(log_rate=-800), 1, -800),
        (dist.NegativeBinomial(mean=0, concentration=2), [0, 1], [0, -math.inf]),
        (dist.Geometric(1), [0, 1], [0, -math.inf]),
        (dist.Beta(1, 3), 0, math.log(3)),
        (dist.Gamma(1, rate=2), 0, math.log(2)),
        (dist.LogNormal(0, 1), 0, -math.inf),
        (dist.Dirichlet([1, 1, 1]), [0, 0.5, 0.5], math.log(2)),
        (dist.Dirichlet([1, 1, 1]), [0.5, 0.5, 0.5], -math.inf),
        (dist.Multinomial(2, [0, 1]), [[0, 2], [1, 1], [0, 3]], [0, -math.inf, -math.inf]),
        (dist.Flat(low=0), [-1, 0, 1e300], [-math.inf, 0, 0]),
        (dist.Delta(2.5), [2.5, 2], [0, -math.inf]),
    ],
    ids=repr,
)
def test_edges_of_a_support(d, value, expected):
    assert_allclose(d.log_prob(value), expected, atol=1e-14)


def test_a_far_normal_tail():
    d = dist.Truncated(dist.Normal(0, 1), low=40)
    assert d.log_prob(40.01) == pytest.approx(3.28945, abs=5e-6)
    assert d.mean == pytest.approx(40.02497, abs=5e-6)
    assert stats.kstest(d.sample(1, 2000), stats.truncnorm(40, np.inf).cdf).pvalue > 1e-5


@pytest.mark.parametrize(
    ("base", "low", "high"),
    [
        (dist.Normal(0, 1), -61, -60),
        (dist.HalfNormal(1), 50, 51),
        (dist.Gamma(3.5, rate=1), 2000, 2030),
        (dist.Gamma(900, rate=1), 80, 90),
        (dist.Beta(700, 3), 0.1, 0.11),
        (dist.Beta(3, 700), 0.9, 0.91),
        (dist.StudentT(400, 0, 1), 500, 520),
        (dist.Gumbel(0, 1), 900, 910),
        (dist.Logistic(0, 1), -910, -900),
        (dist.Laplace(0, 1), 900, 910),
        (dist.Weibull(concentration=2, scale=1), 40, 41),
    ],
    ids=repr,
)
def test_tails_too_small_for_a_double(base, low, high):
    d = dist.Truncated(base, low=low, high=high)
    assert base.log_prob((low + high) / 2) < -750
    for level in (0.3, 1):
        mass, _ = integrate.quad(lambda x: math.exp(d.log_prob(x)), low, d.quantile(level))
        assert mass == pytest.approx(level, rel=1e-7)


def test_a_far_tail_of_counts():
    d = dist.Truncated(dist.Poisson(2), low=400)
    counts = np.arange(400, 420)
    masses = special.softmax(stats.poisson(2).logpmf(counts))
    assert_allclose(np.exp(d.log_prob(counts)), masses, rtol=1e-9)
    assert d.mean == pytest.approx(counts @ masses, rel=1e-10)


def test_truncation_keeps_a_heavy_tail():
    assert dist.Truncated(dist.Cauchy(0, 1), low=0).mean == math.inf
    assert dist.Truncated(dist.Cauchy(0, 1), low=0, high=1).mean == pytest.approx(
        2 * math.log(2) / math.pi
    )


@pytest.mark.parametrize(
    "d",
    [
        dist.Binomial(5 * 10**9, 0.5),
        dist.Binomial(10**17, 0.3),
        dist.Binomial(2 * 10**7, 1e-10),
        dist.Binomial(10**18, 3e-18),
        dist.Binomial(10**12, 5e-11),
        dist.Poisson(1e10),
        dist.Poisson(1e17),
        dist.NegativeBinomial(mean=1e12, concentration=1e13),
        dist.Gamma(1e18, rate=1),
        dist.Gamma(0.01, rate=1),
        dist.Beta(1e-5, 3e-5),
        dist.Dirichlet([1e-5, 1e-5, 2e-5]),
        dist.Multinomial(10**10, [0.2, 0.3, 0.5]),
    ],
    ids=repr,
)
def test_extreme_parameters_draw_the_right_moments(d):
    z = (d.sample(1, 40_000) - d.mean) / np.sqrt(d.variance)
    assert (abs(z.mean(0)) < 5 / len(z) ** 0.5).all()
    assert (abs((z * z).mean(0) - 1) < 5 * stats.sem(z * z) + 1e-6).all()


def test_huge_counts_keep_their_digits():
    def at_the_mode(variance):
        return pytest.approx(-0.5 * math.log(2 * math.pi * variance), abs=1e-9)

    assert dist.Poisson(1e14).log_prob(1e14) == at_the_mode(1e14)
    assert dist.Poisson(log_rate=math.log(1e14)).log_prob(1e14) == at_the_mode(1e14)
    assert dist.Binomial(4e14, 0.5).log_prob(2e14) == at_the_mode(1e14)
    assert dist.Binomial(4e14, logits=0).log_prob(2e14) == at_the_mode(1e14)
    assert dist.Multinomial(4e14, [0.5, 0.5]).log_prob([2e14, 2e14]) == at_the_mode(1e14)
    assert dist.Poisson(2e6).log_prob(2_003_000) == pytest.approx(
        stats.poisson(2e6).logpmf(2_003_000), abs=1e-7
    )
    assert dist.Poisson(1e10).quantile(0.975) == pytest.approx(1e10 + 195_996.4, abs=2)


def test_huge_counts_keep_their_tails():
    # Ramanujan: a Poisson count is at most its whole rate n with probability ½ + ⅔ P(n), nearly.
    for rate in (1e7, 1e12):
        d = dist.Poisson(rate)
        assert d.cdf(rate) - 0.5 == pytest.approx(2 / 3 * math.exp(d.log_prob(rate)), rel=1e-6)
    d, counts = dist.Poisson(2e7), np.arange(2e7 - 60_000, 2e7 - 20_000)
    assert d.cdf(counts[-1]) == pytest.approx(np.exp(d.log_prob(counts)).sum(), rel=1e-8)


def test_huge_shapes_reach_their_limits():
    assert dist.StudentT(1e15, 0, 1).log_prob(1.5) == pytest.approx(stats.norm.logpdf(1.5))
    nearly_poisson = dist.NegativeBinomial(mean=3, concentration=1e15)
    assert nearly_poisson.log_prob(5) == pytest.approx(stats.poisson(3).logpmf(5))
    assert dist.BetaBinomial(9, 1e15, 3e15).log_prob(2) == pytest.approx(
        stats.binom(9, 0.25).logpmf(2)
    )
    assert dist.VonMises(0, 900).log_prob(0.05) == pytest.approx(
        stats.vonmises(900).logpdf(0.05), abs=1e-12
    )
    assert stats.kstest(1e9 * dist.VonMises(0, 1e18).sample(1, 2000), "norm").pvalue > 1e-5


def test_censoring_puts_each_tail_on_its_bound():
    d, base = dist.Censored(dist.Normal(1, 2), low=0, high=2), stats.norm(1, 2)
    expected = [-math.inf, base.logcdf(0), base.logpdf(1.5), base.logsf(2), -math.inf]
    assert_allclose(d.log_prob([-1, 0, 1.5, 2, 3]), expected)
    assert_allclose(d.cdf([-1, 0, 1.5, 2]), [0, base.cdf(0), base.cdf(1.5), 1])
    assert d.support == dist.Support("mixed", 0, 2)
    draws = d.sample(1, 10_000)
    assert abs((draws == 0).mean() - base.cdf(0)) < 5 * stats.sem(draws == 0)
    assert d.variance == pytest.approx(base.expect(lambda x: (np.clip(x, 0, 2) - 1) ** 2), 1e-6)

    survival = dist.Censored(dist.Exponential(rate=2), high=[math.inf, 3])
    assert_allclose(survival.log_prob([3, 3]), [math.log(2) - 6, -6])


def test_a_hurdle_scores_its_atom_alone():
    d = dist.Mixture([0.3, 0.7], [dist.Delta(0), dist.Exponential(rate=2)])
    assert_allclose(d.log_prob([0, 1]), [math.log(0.3), math.log(0.7 * 2) - 2])
    assert d.support.kind == "mixed"
    nested = dist.Mixture([0.5, 0.5], [d, dist.Normal(0, 1)])
    assert nested.log_prob(0) == pytest.approx(math.log(0.15))
    censored = dist.Mixture([0.3, 0.7], dist.Censored(dist.Exponential(rate=2), high=[1, 2]))
    assert_allclose(censored.log_prob([0.5, 1]), [math.log(2) - 1, math.log(0.3) - 2])


@pytest.mark.parametrize("batched", [False, True])
def test_mixtures_of_vectors(batched):
    locs, weights = np.array([[0.0, 0.0], [5.0, -5.0], [9.0, 1.0]]), np.array([0.2, 0.3, 0.5])
    listed = [dist.MultivariateNormal(loc, np.eye(2)) for loc in locs]
    d = dist.Mixture(weights, dist.MultivariateNormal(locs, np.eye(2)) if batched else listed)
    x = d.sample(1, 3000)
    terms = [stats.multivariate_normal(loc).logpdf(x) for loc in locs]
    assert_allclose(d.log_prob(x), special.logsumexp(terms, 0, weights[:, None]))
    assert_allclose(d.mean, weights @ locs)
    assert_allclose(d.variance, 1 + weights @ (locs - d.mean) ** 2)
    assert (abs(x.mean(0) - d.mean) < 5 * stats.sem(x)).all()


@pytest.mark.parametrize(
    ("make", "rows"),
    [
        (lambda x: dist.Gamma(x, rate=2), [0.5, 4.0]),
        (lambda x: dist.Truncated(dist.Normal(x, 1), low=0, high=1), [-9.0, 9.0]),
        (dist.Categorical, [[0.1, 0.9], [0.6, 0.4]]),
        (lambda x: dist.OrderedLogistic(0.3, x), [[-1.0, 0.0], [0.0, 3.0]]),
        (lambda x: dist.Multinomial(x, [0.2, 0.8]), [3, 40]),
        (dist.Dirichlet, [[1.0, 2.0], [9.0, 3.0]]),
        (lambda x: dist.MultivariateNormal([1, 2], x), [np.eye(2), [[4, 1], [1, 0.5]]]),
        (lambda x: dist.LKJCholesky(3, x), [0.5, 8.0]),
        (lambda x: dist.Wishart(x, np.eye(2)), [2.5, 9.0]),
        (lambda x: dist.Mixture(x, dist.Normal([0, 5], 1)), [[0.1, 0.9], [0.6, 0.4]]),
    ],
)
def test_a_batch_is_its_rows_side_by_side(make, rows):
    batch = make(rows)
    x = batch.sample(1, (2000, 2))
    assert batch.batch_shape == (2,)
    for i, row in enumerate(map(make, rows)):
        assert_allclose(batch.log_prob(x)[:, i], row.log_prob(x[:, i]))
        assert_allclose(batch.variance[i], row.variance)
        assert (abs(x[:, i].mean(0) - row.mean) <= 5 * x[:, i].std(0) / 2000**0.5 + 1e-12).all()


def test_ordered_takes_its_length_from_the_site():
    x = wf.sample("x", dist.Ordered(dist.Normal(0, 1)), shape=(2, 5))
    assert x.shape == (2, 5)
    assert (np.diff(x) > 0).all()
    assert dist.Ordered(dist.Normal(np.zeros(4), 1)).sample(1).shape == (4,)
    with pytest.raises(wf.UnsupportedError, match="differ"):
        dist.Ordered(dist.Normal([3, 10], 1)).sample(1)


def test_a_distribution_keeps_its_own_arrays():
    loc = np.zeros(3)
    d = dist.Normal(loc, 1)
    loc += 5
    d.parameters["loc"] += 5
    assert_array_equal(d.mean, 0)


def test_seeds():
    d, rng = dist.Normal(0, 1), np.random.default_rng(1)
    assert d.sample(1) == d.sample(1) == d.sample(rng) != d.sample(rng)
    assert d.sample() != d.sample()
    assert type(dist.Bernoulli(0.5).sample(1)) is int


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: dist.Normal(0, -1).log_prob(0), wf.NumericalError, r"scale=-1.*positive"),
        (lambda: dist.Categorical([1, 2]).sample(), wf.NumericalError, "sum to 1"),
        (lambda: dist.Binomial(2.5, 0.5).sample(), wf.NumericalError, "whole number"),
        (lambda: dist.OrderedLogistic(0, [1, 0]).sample(), wf.NumericalError, "increasing"),
        (lambda: dist.Truncated(dist.Beta(1, 1), low=2).mean, wf.NumericalError, "some mass"),
        (lambda: dist.Wishart(3, [[1, 0.5], [0, 1]]).mean, wf.NumericalError, "symmetric"),
        (lambda: dist.Wishart(3, [[1, 2], [2, 1]]).mean, wf.NumericalError, "definite"),
        (
            lambda: dist.MultivariateNormal(0, scale_tril=[[1, 0.5], [0, 1]]).mean,
            wf.NumericalError,
            "lower triangular",
        ),
        (lambda: dist.Normal([0, 0], [1, 1, 1]).sample(), wf.DataError, "broadcast"),
        (lambda: dist.Normal([0, 0], 1).sample(1, 3), wf.DataError, "do not fit"),
        (lambda: dist.Normal("0", 1), wf.DataError, "numbers"),
        (lambda: dist.Categorical(0.5).sample(), wf.DataError, "vector"),
        (lambda: dist.Categorical([]).sample(), wf.DataError, "vector"),
        (lambda: dist.MultivariateNormal([0], np.eye(2)).sample(), wf.DataError, "does not fit"),
        (lambda: dist.Mixture([0.5, 0.5], [dist.Normal()]).sample(), wf.DataError, "2 weights"),
        (lambda: dist.Mixture([1.0], []).support, wf.DataError, "0 components"),
        (lambda: dist.Truncated(dist.Dirichlet([1, 1])).sample(), wf.DataError, "scalar"),
        (lambda: dist.Ordered(dist.Normal()).sample(), wf.DataError, "shape="),
        (lambda: dist.Flat().sample(), wf.UnsupportedError, "Flat cannot be drawn"),
        (lambda: dist.Dirichlet([1, 1]).cdf([0.5, 0.5]), wf.UnsupportedError, "no cdf"),
        (lambda: dist.Gamma(1), TypeError, "exactly one of rate and scale"),
        (lambda: dist.Bernoulli(0.5, logits=0), TypeError, "exactly one of p and logits"),
        (lambda: wf.sample("x", 3.0), TypeError, "expected a distribution"),
        (lambda: wf.sample("x", dist.Normal), TypeError, "needs its parameters"),
    ],
)
def test_bad_input(action, error, message):
    with pytest.raises(error, match=message):
        action()


@pytest.mark.parametrize("mean", [1e-9, 0.3, 40.0])
def test_counts_truncated_above_zero(mean):
    counts = np.array([1, 2, 30])
    poisson = stats.poisson.logpmf(counts, mean) - np.log(-np.expm1(-mean))
    np.testing.assert_allclose(
        dist.Truncated(dist.Poisson(mean), low=1).log_prob(counts), poisson, atol=1e-12
    )
    base = dist.NegativeBinomial(mean=mean, concentration=2.5)
    mass = -np.expm1(-2.5 * np.log1p(mean / 2.5))
    np.testing.assert_allclose(
        dist.Truncated(base, low=1).log_prob(counts),
        base.log_prob(counts) - np.log(mass),
        atol=1e-9,
    )
