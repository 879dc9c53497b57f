"""Labels, and the exports to ArviZ, pandas and HTML."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import worldfork as wf
from worldfork import dist

with warnings.catch_warnings(action="ignore"):  # its notice of the next version
    import arviz as az

YS = np.array([1.0, np.nan, 3.0, 0.5, -1.0, 2.0])


def location(ys):
    m = wf.sample("m", dist.Normal(0.0, 1.0))
    wf.observe("y", dist.Normal(m, 2.0), ys)


def towns():
    wf.sample("a", dist.Normal(np.array([[0.0], [10.0]]), 1.0), shape=(2, 3))
    for year in (1990, 1995):
        wf.sample(("x", year), dist.Normal(year, 1.0))


def tilted():
    wf.factor("w", np.log(1 + wf.sample("x", dist.Uniform(0.0, 1.0))))


def test_exports_carry_the_final_weights():
    post = wf.importance(tilted, particles=4000, seed=1)
    tree = post.to_arviz()
    for mean in (float(tree.posterior["x"].mean()), post.to_pandas()["x"].mean()):
        assert abs(mean - 5 / 9) < 4 * 0.29 * np.sqrt(2 / 4000)
    assert tree.posterior.attrs["ess"] == post.stats["ess"]
    assert tree.posterior.attrs["log_evidence"] == post.log_evidence


def test_a_few_exact_worlds_are_resampled_finely():
    post = wf.exact(lambda: wf.sample("b", dist.Bernoulli(0.123)))
    assert post.to_pandas()["b"].mean() == pytest.approx(0.123, abs=1e-3)


@pytest.mark.parametrize("method", [wf.nuts, wf.importance])
def test_loo_agrees_with_the_exact_one(method):
    size = {"particles": 4000} if method is wf.importance else {}
    post = method(location, YS, seed=1, **size)
    tree = post.to_arviz(log_likelihood=wf.log_likelihood(location, YS, posterior=post))
    seen = YS[~np.isnan(YS)]
    precision = 1 + (len(seen) - 1) / 4
    exact = stats.norm.logpdf(seen, (seen.sum() - seen) / 4 / precision, np.sqrt(4 + 1 / precision))
    found = az.loo(tree, pointwise=True)
    pointwise = found["elpd_i" if hasattr(found, "elpd_i") else "loo_i"]
    assert list(pointwise["y_dim_0"]) == [0, 2, 3, 4, 5]
    # A term has a standard deviation below 0.5 over about 1,500 effective draws.
    np.testing.assert_allclose(pointwise, exact, atol=4 * 0.5 / np.sqrt(1500))


def test_every_group_and_the_statistics_of_nuts():
    post = wf.nuts(location, YS, draws=50, chains=2, seed=1)
    tree = post.to_arviz(
        posterior_predictive=wf.predict(location, YS, posterior=post),
        prior=wf.predict(location, YS, draws=7),
        dims={"y": "day"},
        coords={"day": pd.date_range("2020-01-01", periods=6)},
    )
    assert np.array_equal(tree.posterior["m"].values.ravel(), post["m"])
    assert np.array_equal(tree.sample_stats["lp"].values.ravel(), post.stats["lp"])
    assert tree.posterior_predictive["y"].dims == ("chain", "draw", "day")
    assert tree.prior_predictive["y"].shape == (1, 7, 6)
    assert list(tree.prior.data_vars) == ["m"]
    np.testing.assert_array_equal(tree.observed_data["y"], YS)
    assert {"lp", "diverging", "energy", "tree_depth"} <= set(tree.sample_stats.data_vars)
    assert list(az.summary(tree).index) == ["m"]


def test_a_group_from_elsewhere_is_refused():
    post, other = (wf.importance(location, YS, particles=50, seed=seed) for seed in (1, 2))
    with pytest.raises(wf.OptionError, match="other draws"):
        post.to_arviz(log_likelihood=wf.log_likelihood(location, YS, posterior=other))
    with pytest.raises(wf.OptionError, match="prior must be"):
        post.to_arviz(prior=wf.predict(location, YS, posterior=post))


def test_awkward_names_survive_netcdf(tmp_path):
    names = ["draw", "chain", "a/b", "a_b", ("scope", "v"), " $x", "é"]

    def model():
        for k, name in enumerate(names):
            wf.deterministic(name, k + 0 * wf.sample(None, dist.Normal(0.0, 1.0)))
        if wf.sample("flag", dist.Bernoulli(0.5)):
            wf.sample("sometimes", dist.Poisson(3.0))

    post = wf.mh(model, draws=20, warmup=20, chains=2, seed=2**63)
    post.to_arviz().to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    loaded = az.from_netcdf(tmp_path / "fit.nc").posterior
    for k, name in enumerate(["draw_", "chain_", "a_b", "a_b_", "scope.v", "_$x", "é"]):
        assert (loaded[name] == k).all()
    assert np.array_equal(np.isnan(loaded["sometimes"]), loaded["flag"] == 0)


@pytest.mark.parametrize(
    "sides", [["west", "east"], pd.Index(["west", "east"]), pd.Categorical(["west", "east"])]
)
def test_labels_reach_the_summary_and_the_exports(sides):
    post = wf.importance(towns, seed=1).label({"a": "side", "x": ["year"]}, {"side": sides})
    assert post.summary()["a[east, 2]"]["mean"] == pytest.approx(10, abs=0.2)
    assert post.summary().to_pandas().loc["x[1995]", "mean"] == pytest.approx(1995, abs=0.2)
    assert np.array_equal(post.to_pandas()["a[west, 1]"], post["a"][:, 0, 1])
    exported = post.to_arviz().posterior
    assert np.array_equal(exported["a"].sel(side="east")[0], post["a"][:, 1])
    assert np.array_equal(exported["x"].sel(year=1995)[0], post["x"][:, 1])
    assert "a[east, 0]" in wf.predict(towns, posterior=post).summary().labels


@pytest.mark.parametrize(
    ("dims", "coords", "message"),
    [
        ({"a": "side"}, {"side": ["west"]}, "1 coordinates, but 'a' has 2"),
        ({"a": "side"}, {"side": ["west", "west"]}, "'west' more than once"),
        ({"a": "side"}, {"side": {"west", "east"}}, "in order"),
        ({"a": "side"}, {"sides": [1, 2]}, "no site has that dimension"),
        ({"x": ["year", "month"]}, {}, "cannot take"),
        ({"A": "side"}, {}, "'A'"),
    ],
)
def test_bad_labels_are_refused(dims, coords, message):
    post = wf.importance(towns, particles=3)
    for use in (post.label, lambda dims, coords: post.to_arviz(dims=dims, coords=coords)):
        with pytest.raises(wf.Error, match=message):
            use(dims, coords)


def test_names_stay_text_in_html():
    post = wf.importance(lambda: wf.sample("<b>&", dist.Normal(0.0, 1.0), shape=1), particles=3)
    page = post.label({"<b>&": "d"}, {"d": ["</table>"]})._repr_html_()
    assert "<th>&lt;b&gt;&amp;[&lt;/table&gt;]</th>" in page
    assert "<b>" not in page


@pytest.mark.parametrize("method", [wf.nuts, wf.importance])
def test_resampled_groups_stay_in_step(method):
    post = method(location, YS, seed=1)
    tree = post.to_arviz(log_likelihood=wf.log_likelihood(location, YS, posterior=post), draws=300)
    m = tree.posterior["m"].values[0]
    np.testing.assert_allclose(tree.log_likelihood["y"][0, :, 0], stats.norm.logpdf(YS[0], m, 2))
    places = np.argmax(post["m"] == m[:, None], axis=1)
    assert abs(stats.spearmanr(places, np.arange(300)).statistic) < 4 / np.sqrt(300)
    if post.chains:
        np.testing.assert_allclose(tree.sample_stats["lp"][0], post.stats["lp"][places])
