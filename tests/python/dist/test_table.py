"""Every distribution against its reference, on concrete values."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import worldfork as wf
from distribution_table import ARRAYS, SCALARS, assert_fits, each
from worldfork import dist

LEVELS = np.array([1e-4, 0.013, 0.21, 0.499, 0.51, 0.77, 0.987, 1 - 1e-4])


def points(case):
    """Across the support, and just beyond each finite end of it."""
    low, high = case.reference.support()
    beyond = [x for x in (low - 1, high + 1) if np.isfinite(x)]
    return np.array([*case.reference.ppf(LEVELS), *beyond])


@each(SCALARS)
def test_density(case):
    x = points(case)
    assert_allclose(case.d.log_prob(x), case.log_prob(x), rtol=1e-10, atol=1e-12)
    assert_allclose([case.d.log_prob(each) for each in x], case.log_prob(x), rtol=1e-10, atol=1e-12)
    assert_array_equal(case.d.log_prob([-np.inf, np.inf, np.nan]), [-np.inf, -np.inf, np.nan])


@each(SCALARS)
def test_cdf(case):
    x = np.concatenate([points(case), points(case) + 0.4])
    assert_allclose(case.d.cdf(x), case.reference.cdf(x), rtol=1e-9, atol=1e-12)
    assert_allclose(case.d.cdf([-np.inf, np.inf, np.nan]), [0, 1, np.nan], rtol=1e-14)


@each(SCALARS)
def test_quantile(case):
    expected = case.reference.ppf(LEVELS)
    assert_allclose(case.d.quantile(LEVELS), expected, rtol=1e-8)
    assert_allclose(case.d.quantile(case.d.cdf(expected)), expected, rtol=1e-8)
    assert_allclose(case.d.quantile([0, 1]), case.reference.support(), rtol=1e-14, atol=1e-14)
    assert np.isnan(case.d.quantile([-0.1, 1.1])).all()


@each(SCALARS)
def test_moments_and_support(case):
    expected = [case.reference.mean(), case.reference.var()]
    assert_allclose([case.d.mean, case.d.variance], expected, rtol=1e-7, atol=1e-12)
    support = case.d.support
    assert support.kind == ("integer" if case.discrete else "real")
    assert (support.low, support.high) == case.reference.support()


@each(SCALARS + ARRAYS)
def test_sampler(case):
    draws = case.d.sample(1, 4000)
    assert draws.dtype == (np.int64 if case.discrete else np.float64)
    assert draws.shape == (4000, *case.d.event_shape)
    assert np.isfinite(case.d.log_prob(draws)).all()
    assert_fits(case, draws)


@each([case for case in SCALARS if "Categorical" in case.name])
def test_single_categorical_draws(case):
    d, rng = case.d, np.random.default_rng(1)
    assert_fits(case, np.array([d.sample(rng) for _ in range(4000)]))


@each(ARRAYS)
def test_array_density(case):
    x = case.reference.rvs(size=6, random_state=np.random.default_rng(1))
    expected = [case.log_prob(each) for each in x]
    assert_allclose(case.d.log_prob(x), expected, rtol=1e-10)
    assert_allclose(case.d.log_prob(x[0]), expected[0], rtol=1e-10)
    if case.d.support.kind != "real":
        assert case.d.log_prob(-x[0]) == -np.inf
    with pytest.raises(wf.DataError, match="shape"):
        case.d.log_prob(np.ones(7))


@each([case for case in ARRAYS if case.name != "Ordered"])
def test_array_moments(case):
    x = case.reference.rvs(size=20_000, random_state=np.random.default_rng(1))
    for moment, terms in [(case.d.mean, x), (case.d.variance, (x - case.d.mean) ** 2)]:
        assert (abs(terms.mean(0) - moment) <= 5 * terms.std(0) / len(x) ** 0.5 + 1e-12).all()


@each([case for case in SCALARS + ARRAYS if case.parameters and "Ordered" not in case.name])
def test_invalid_parameters_are_refused(case):
    for place in range(len(case.parameters)):
        spoiled = [np.nan if i == place else x for i, x in enumerate(case.parameters)]
        with pytest.raises(wf.NumericalError, match="must"):
            case.make(*spoiled).sample(1)


@each(SCALARS + ARRAYS)
def test_copies(case):
    for twin in (pickle.loads(pickle.dumps(case.d)), copy.deepcopy(case.d)):
        assert type(twin) is type(case.d)
        assert_array_equal(twin.sample(1, 3), case.d.sample(1, 3))


def test_the_table_is_complete():
    tested = {type(case.d).__name__ for case in SCALARS + ARRAYS}
    families = {name for name in dist.__all__ if name[0].isupper()}
    assert families - tested <= {"Block", "Delta", "Distribution", "Flat", "Support"}
