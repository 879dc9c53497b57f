"""The density of a recorded model, against densities worked out by hand."""

import re

import numpy as np
import pytest
from scipy import special, stats

import worldfork as wf
from densities import assert_gradient, both_densities, points
from worldfork import dist


def dependent_support():
    a = wf.sample("a", dist.Exponential(rate=1))
    b = wf.sample("b", dist.Uniform(0, a))
    wf.observe("y", dist.Normal(b, 2), [1.0, np.nan, 3.0])
    wf.factor("tilt", -a * b)


def test_value_and_split_with_a_dependent_support():
    for density in both_densities(dependent_support):
        theta = points(density, 7)
        a, share = np.exp(theta[:, 0]), special.expit(theta[:, 1])
        b = a * share
        reference = -a + np.log(a) + np.log(share * (1 - share))
        likelihood = stats.norm(b, 2).logpdf([[1], [3]]).sum(axis=0) - a * b
        np.testing.assert_allclose(density.split(theta), [reference, likelihood], rtol=1e-12)
        np.testing.assert_allclose(density.gradient(theta)[0], reference + likelihood, rtol=1e-12)
        assert_gradient(density, theta[0])


LAWS = {
    "truncated": lambda x, i: (dist.Truncated(dist.Normal(x[i % 2], 1 + i), low=-i), 0.5),
    "censored": lambda x, i: (dist.Censored(dist.Normal(x[0] * i, 2), high=1), min(1, i / 2)),
    "categorical": lambda x, i: (dist.Categorical(logits=x * i), i % 3),
    "ordinal": lambda x, i: (dist.OrderedLogistic(x[0] * i, np.cumsum(np.exp(x))), i % 4),
    "mixture": lambda x, i: (dist.Mixture([0.2, 0.3, 0.5], dist.Normal(x * i, 2)), i),
    "weights": lambda x, i: (dist.Mixture(wf.math.softmax(x * i), dist.Normal(x, 2)), i),
    "list": lambda x, i: (
        dist.Mixture([0.4, 0.6], [dist.Normal(x[0], 1 + i), dist.Cauchy(x[1], 1)]),
        i,
    ),
    "vector": lambda x, i: (dist.MultivariateNormal(x * i, np.diag(np.exp(x))), [i, 0, 1]),
    "counts": lambda x, i: (dist.Multinomial(i + 1, wf.math.softmax(x)), [i, 0, 1]),
    "ordered": lambda x, i: (dist.Ordered(dist.Normal(x * i, 1)), [-1, 0, i + 1]),
}


@pytest.mark.parametrize("count", [3, 6])
@pytest.mark.parametrize("name", LAWS)
def test_stacked_sites_score_what_each_does(name, count):
    def model():
        x = wf.sample("x", dist.Flat(), shape=3)
        for i in range(count):
            wf.observe(("y", i), *LAWS[name](x, i))

    x = np.array([0.3, -0.4, 0.6])
    laws = [LAWS[name](x, i) for i in range(count)]
    expected = sum(law.log_prob(value) for law, value in laws)
    density, _ = both_densities(model)
    assert density.gradient(x)[0] == pytest.approx(expected, rel=1e-12)
    assert_gradient(density, x)


def test_arrays_with_no_elements():
    def model():
        x = wf.sample("x", dist.Normal(0, 1))
        none = wf.sample("none", dist.HalfNormal(1), shape=0)
        wf.observe("y", dist.Normal(x + np.zeros((0, 2)) @ np.stack([x, x]), none), [])
        wf.observe("z", dist.Normal(x + none.sum(), 1), 1.0)

    for density in both_densities(model):
        assert density.gradient([0.25])[1] == pytest.approx([0.5])


def test_reference_draws_follow_the_prior():
    density, _ = both_densities(dependent_support)
    theta = np.array([density.draw_reference(seed) for seed in range(2000)])
    assert stats.kstest(np.exp(theta[:, 0]), "expon").pvalue > 1e-3
    assert stats.kstest(special.expit(theta[:, 1]), "uniform").pvalue > 1e-3


def test_an_improper_reference_has_no_draws():
    density, _ = both_densities(lambda: wf.sample("x", dist.Flat(low=0)))
    assert density.draw_reference(0) is None


def test_a_point_takes_no_coordinate():
    def model():
        x = wf.sample("x", dist.Normal(0, 1))
        wf.observe("y", dist.Normal(wf.sample("twice", dist.Delta(2 * x)), 1), 1.0)

    density, _ = both_densities(model)
    assert density.dimension == 1
    assert density.gradient([0.25])[1] == pytest.approx([-0.25 + 2 * 0.5])


def test_a_discrete_latent_is_refused_by_name():
    def model():
        wf.observe("y", dist.Normal(wf.sample(("k", 2), dist.Poisson(2.0)), 1), 3.0)

    with pytest.raises(wf.errors.UnsupportedError, match=r"\('k', 2\).*Poisson.*discrete"):
        both_densities(model)


def test_diagnosis_names_the_entry_of_a_long_site():
    def model():
        a = wf.sample("a", dist.HalfNormal(1))
        wf.observe("y", dist.Beta(2, a), np.r_[np.nan, np.full(49, 0.5), 0, 0.5])

    assert "entry 50, which is 0" in both_densities(model)[0].diagnose([0.0])


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (-2.0, r"'scale'.*scale=-1.*positive"),
        (2.0, r"'support'.*-inf"),
        (0.0, r"'cusp'.*gradient"),
        (0.5, r"^$"),
    ],
)
def test_diagnosis_names_the_first_bad_site(x, message):
    def model():
        x = wf.sample("x", dist.Flat())
        wf.observe("scale", dist.Normal(0, 1 + x), 1.0)
        wf.factor("cusp", np.arcsin(np.cos(x)))
        wf.observe("support", dist.Uniform(x, 9), 1.0)

    assert re.search(message, both_densities(model)[0].diagnose([x]))


@pytest.mark.parametrize("rows", [70, 1003])
@pytest.mark.parametrize("softplus", [wf.math.softplus, lambda x: np.logaddexp(0, x)])
def test_a_sum_of_softplus_without_its_gradient_keeps_tiny_terms(softplus, rows):
    offsets = np.linspace(-3, 3, rows)

    def model():
        x = wf.sample("x", dist.Normal(0.0, 1.0))
        wf.factor("w", np.log(softplus(x + offsets).sum()))

    theta = np.array([[-200.0], [-1.0], [0.5], [40.0], [900.0]])
    _, likelihood = wf.compile(model)._prepared.native.density().split(theta)
    assert likelihood == pytest.approx(np.log(np.logaddexp(0, theta + offsets).sum(1)), rel=1e-13)


@pytest.mark.parametrize("rows", [3, 5001])
@pytest.mark.parametrize("dtype", [float, int])
def test_gradients_of_many_points_leave_the_points_alone(rows, dtype):
    density, _ = both_densities(lambda: wf.sample("x", dist.Normal(0.5, 1), shape=2))
    theta = np.arange(2 * rows, dtype=dtype).reshape(rows, 1, 2)
    gradients = density.gradient(theta)[1]
    np.testing.assert_array_equal(theta.ravel(), np.arange(2 * rows))
    np.testing.assert_allclose(gradients, 0.5 - theta, strict=True)
