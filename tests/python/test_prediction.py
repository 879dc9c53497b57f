"""Predictions and pointwise likelihoods, against conjugate answers."""

import functools
import pickle

import numpy as np
import pytest
from scipy import stats

import worldfork as wf
from live_models import walk
from worldfork import dist

pytestmark = pytest.mark.parametrize("engine", ["graph", "worlds"])
N = 4000


def location(ys):
    m = wf.sample("m", dist.Normal(0.0, 1.0))
    wf.observe("y", dist.Normal(m, 1.0), ys)


def groups(index, ys, count):
    mu = wf.sample("mu", dist.Normal(0.0, 1.0))
    a = wf.sample("a", dist.Normal(mu, 2.0), shape=count)
    wf.observe("y", dist.Normal(a[index], 0.5), ys)


def assert_normal(draws, weights, mean, variance):
    """Within four standard errors of both moments."""
    size = 1 / np.sum(weights**2)
    assert abs(weights @ draws - mean) < 4 * np.sqrt(variance / size)
    assert abs(weights @ (draws - mean) ** 2 / variance - 1) < 4 * np.sqrt(2 / size)


def fit(model, *args, **options):
    return wf.importance(model, *args, particles=N, seed=1, **options)


def test_the_prior_predictive_ignores_the_data(engine):
    prior = wf.predict(location, [50.0, None], draws=N, seed=1, engine=engine)
    assert prior["y"].shape == (N, 2)
    for column in prior["y"].T:
        assert_normal(column, prior.weights, 0, 2)


def test_the_posterior_predictive_keeps_draws_and_weights(engine):
    post = fit(location, [2.0])
    ahead = wf.predict(location, None, posterior=post, seed=2, engine=engine)
    assert np.array_equal(ahead["m"], post["m"])
    assert np.allclose(ahead.weights, post.weights)
    assert_normal(ahead["y"], ahead.weights, 1, 1.5)


def test_a_new_group_comes_from_its_prior_given_the_fit(engine):
    post = fit(groups, np.array([0, 1]), [1.0, -1.0], 2)
    ahead = wf.predict(groups, np.array([1, 2]), None, 3, posterior=post, seed=2, engine=engine)
    alive = post.weights > 0
    assert np.array_equal(ahead["a"][alive, :2], post["a"][alive])
    equal = np.full(N, 1 / N)
    assert_normal(ahead["a"][:, 2] - ahead["mu"], equal, 0, 4)
    assert_normal(ahead["y"][:, 1] - ahead["a"][:, 2], equal, 0, 0.25)


def test_fewer_groups_are_refused_unless_redrawn(engine):
    post = fit(groups, np.array([0, 1]), [1.0, -1.0], 2)
    fewer = functools.partial(wf.predict, groups, np.array([0]), None, 1, engine=engine)
    with pytest.raises(wf.DataError, match=r"'a'.*\(1,\).*\(2,\).*redraw"):
        fewer(posterior=post)
    assert fewer(posterior=post, redraw="a")["a"].shape == (N, 1)
    with pytest.raises(wf.OptionError, match=r"redraw.*'A'"):
        wf.predict(location, None, posterior=fit(location, 1.0), redraw="A", engine=engine)


def test_a_forecast_continues_the_fitted_path(engine):
    post = fit(walk, [1.0, 2.0])
    ahead = wf.predict(walk, [None] * 4, posterior=post, seed=2, engine=engine)
    assert_normal(ahead["y"][:, 3], ahead.weights, 1.4, 0.6 + 2 + 1)


@pytest.mark.parametrize("keep", [(), [("x", 0)], wf.select.addresses(("x", 0))])
def test_a_dropped_latent_is_refused(engine, keep):
    post = fit(walk, [1.0, 2.0], keep=keep)
    for each in (post, pickle.loads(pickle.dumps(post))):
        with pytest.raises(wf.OptionError, match=r"\('x', [01]\).*left it out"):
            wf.predict(walk, [None] * 2, posterior=each, engine=engine)


def test_the_posterior_of_another_model_is_refused(engine):
    with pytest.raises(wf.OptionError, match="none of this model's latents"):
        wf.predict(walk, [None], posterior=fit(location, 1.0), engine=engine)


def test_an_intervention_redraws_what_is_downstream_and_nothing_else(engine):
    post = fit(walk, [1.0, 2.0, 0.0, 1.0])
    changed = wf.do(walk, {("x", 1): 10.0})
    ahead = wf.predict(changed, [None] * 4, posterior=post, seed=2, engine=engine)
    assert np.array_equal(ahead["x"][:, 0], post["x"][:, 0])
    equal = np.full(N, 1 / N)
    assert_normal(ahead["x"][:, 2], equal, 10, 1)
    assert_normal(ahead["y"][:, 3], equal, 10, 3)


def test_an_intervention_that_some_draws_already_have(engine):
    def model(y):
        b = wf.sample("b", dist.Bernoulli(0.5))
        z = wf.sample("z", dist.Normal(np.array([0.0, 1.0]) * b, 1.0))
        wf.observe("y", dist.Normal(z, 1.0), y)

    post = fit(model, [2.0, 2.0])
    ahead = wf.predict(wf.do(model, {"b": 0}), None, posterior=post, seed=2, engine=engine)
    assert np.array_equal(ahead["z"][:, 0], post["z"][:, 0])
    assert_normal(ahead["z"][:, 1], ahead.weights, 0, 1)


def test_an_intervention_that_the_fit_had_redraws_nothing(engine):
    changed = wf.do(walk, {("x", 0): 1.0})
    post = fit(changed, [1.0, 2.0])
    ahead = wf.predict(changed, [None] * 2, posterior=post, engine=engine)
    assert np.array_equal(ahead["x"], post["x"])


def test_sites_that_only_some_runs_have(engine):
    def model(y):
        mean = 0.0
        if wf.sample("b", dist.Bernoulli(0.3)):
            mean = wf.sample("z", dist.Normal(0.0, 1.0))
            wf.observe("extra", dist.Poisson(2.0), 1)
        wf.observe("y", dist.Normal(mean, 1.0), y)

    post = fit(model, 1.0)
    ahead = wf.predict(model, None, posterior=post, engine=engine)
    assert np.array_equal(ahead["z"].filled(9), post["z"].filled(9))
    assert np.array_equal(ahead["extra"].mask, post["b"] == 0)
    terms = wf.log_likelihood(model, 1.0, posterior=post, engine=engine)
    assert np.allclose(terms["y"], stats.norm.logpdf(1, post["z"].filled(0)))
    assert np.allclose(terms["extra"].compressed(), stats.poisson.logpmf(1, 2))


def test_a_requirement_holds_and_a_factor_is_reported(engine):
    def model():
        x = wf.sample("x", dist.Normal(0.0, 1.0))
        wf.require(x > 0)
        wf.factor("tilt", 3 * x)

    with pytest.warns(wf.InferenceWarning, match="factors"):
        prior = wf.predict(model, draws=N, seed=1, engine=engine)
    assert prior.quantile("x", 0.0) > 0
    assert abs(prior.mean("x") - np.sqrt(2 / np.pi)) < 4 * 0.603 / np.sqrt(N / 2)


def test_an_invalid_parameter_of_a_missing_observation_is_an_error(engine):
    def model():
        wf.observe("y", dist.Normal(0.0, wf.sample("s", dist.Normal(0.0, 1.0))), None)

    with pytest.raises(wf.NumericalError, match=r"'y'.*scale"):
        wf.predict(model, seed=1, engine=engine)


def test_a_flat_prior_needs_no_draw(engine):
    def model(y):
        wf.observe("y", dist.Normal(wf.sample("m", dist.Flat()), 1.0), y)

    post = wf.nuts(model, 3.0, draws=100, seed=1)
    ahead = wf.predict(model, None, posterior=post, engine=engine)
    assert ahead.chains == 4
    assert np.array_equal(ahead["m"], post["m"])


def test_pointwise_likelihoods_have_a_term_for_each_event(engine):
    cov = np.array([[2.0, 0.9, 0.1], [0.9, 1.0, -0.3], [0.1, -0.3, 1.5]])
    rows = np.array([[1.0, 2.0, 0.5], [np.nan, 1.0, -2.0], [np.nan] * 3, [0.3, np.nan, np.nan]])

    def model():
        m = wf.sample("m", dist.Normal(0.0, 1.0))
        wf.observe("rows", dist.MultivariateNormal(m * np.arange(3), cov), rows)
        wf.observe("k", dist.Poisson(np.exp(m)), [0, None, 3])

    post = wf.importance(model, particles=5, seed=1, engine=engine)
    terms = wf.log_likelihood(model, posterior=post, engine=engine)
    assert terms.names == ["rows", "k"]
    for m, row_terms, count_terms in zip(post["m"], terms["rows"], terms["k"], strict=True):
        expected = [
            stats.multivariate_normal(m * np.flatnonzero(has), cov[has][:, has]).logpdf(row[has])
            if has.any()
            else np.nan
            for row, has in zip(rows, ~np.isnan(rows), strict=True)
        ]
        np.testing.assert_allclose(row_terms, expected)
        np.testing.assert_allclose(count_terms, stats.poisson.logpmf([0, np.nan, 3], np.exp(m)))
    total = np.nansum(terms["rows"], axis=1) + np.nansum(terms["k"], axis=1)
    np.testing.assert_allclose(post.weights, np.exp(total) / np.exp(total).sum())


def test_a_likelihood_in_a_factor_is_refused(engine):
    def model():
        wf.factor("f", wf.sample("x", dist.Normal(0.0, 1.0)))

    with pytest.warns(wf.InferenceWarning), pytest.raises(wf.UnsupportedError, match=r"wf.observe"):
        wf.log_likelihood(model, posterior=fit(model), engine=engine)


def test_what_a_cursor_dropped_is_refused(engine):
    def after_two(**options):
        return wf.online(walk, wf.feed(), engine=engine, seed=1, **options).push(5.0).push(6.0)

    whole = after_two(particles=50)
    ahead = wf.predict(walk, [None] * 3, posterior=whole.posterior, engine=engine)
    np.testing.assert_array_equal(ahead["x"][:, :2], whole.posterior["x"])
    partial = [after_two(particles=50, **option).posterior for option in ({"lag": 1}, {"keep": ()})]
    for post in (*partial, whole.forecast(1)):
        with pytest.raises(wf.OptionError, match=r"\('x', 0\).*left it out"):
            wf.predict(walk, [None] * 3, posterior=post, engine=engine)


@pytest.mark.filterwarnings("ignore::worldfork.InferenceWarning")
@pytest.mark.parametrize("keep", ["mu", {"mu"}, wf.select.name("mu")])
def test_what_a_saved_result_dropped_is_refused(engine, keep, tmp_path):
    args = [0, 1], [1.0, 2.0], 2
    wf.mh(groups, *args, keep=keep, draws=5, warmup=5, engine=engine).save(tmp_path / "fit.npz")
    with pytest.raises(wf.OptionError, match=r"'a'.*left it out"):
        wf.predict(groups, *args, posterior=wf.load(tmp_path / "fit.npz"), engine=engine)


def test_a_new_group_keeps_the_labels_of_the_old(engine):
    post = wf.importance(groups, [0, 1], [1.0, 2.0], 2, particles=5, engine=engine)
    post = post.label({"a": "town"}, {"town": ["Avon", "new 1"]})
    ahead = wf.predict(groups, [2], None, 3, posterior=post, engine=engine)
    assert ahead.summary("a").labels == ["a[Avon]", "a[new 1]", "a[new 2]"]


def test_a_number_of_draws_is_taken_by_weight(engine):
    post = wf.importance(location, [2.0], particles=10 * N, seed=1)
    ahead = wf.predict(location, None, posterior=post, draws=500, seed=1, engine=engine)
    assert_normal(ahead["y"], ahead.weights, 1.0, 1.5)
