"""Counterfactuals, against answers worked by hand."""

import functools

import numpy as np
import pytest
from scipy import stats

import worldfork as wf
from worldfork import dist

N = 4000


@pytest.fixture(params=["graph", "worlds"])
def twin_of(request):
    return functools.partial(wf.counterfactual, seed=1, engine=request.param)


def linear():
    x = wf.sample("x", dist.Normal(0.0, 1.0))
    return wf.sample("y", dist.Normal(2 * x, 1.0))


def assert_share(found, exact, size=N):
    assert abs(found - exact) < 4 * np.sqrt(exact * (1 - exact) / size)


def test_a_counterfactual_is_not_an_intervention(twin_of):
    twin = twin_of(linear, evidence={"x": 1, "y": 3}, interventions={"x": 0}, particles=3)
    assert list(twin["y"]) == list(twin.returns) == [1, 1, 1]
    assert list(twin.factual["y"]) == [3, 3, 3]


def test_discrete_evidence_leaves_noise_open(twin_of):
    def model():
        x = wf.sample("x", dist.Bernoulli(0.5))
        wf.sample("y", dist.Bernoulli(0.8 if x else 0.3))

    twin = twin_of(model, evidence={"x": 1, "y": 1}, interventions={"x": 0}, particles=N)
    assert_share(twin.mean("y"), 3 / 8)


def test_categories_take_their_declared_order(twin_of):
    table = np.array([[0.2, 0.5, 0.3], [0.6, 0.05, 0.35]])

    def model():
        wf.sample("k", dist.Categorical(table[wf.sample("x", dist.Bernoulli(0.5))]))

    twin = twin_of(model, evidence={"x": 0, "k": 1}, interventions={"x": 1}, particles=N)
    for k, exact in enumerate([0.8, 0.1, 0.1]):  # the noise is uniform from 0.2 to 0.7
        assert_share(np.mean(twin["k"] == k), exact)


@pytest.mark.parametrize(
    ("law", "reference", "seen"),
    [
        (lambda s: dist.Uniform(0.0, s), lambda s: stats.uniform(0, s), 0.3),
        (lambda s: dist.Exponential(rate=s), lambda s: stats.expon(scale=1 / s), 50.0),
        (lambda s: dist.LogNormal(0.0, s), stats.lognorm, 0.01),
        (lambda s: dist.HalfNormal(s), lambda s: stats.halfnorm(scale=s), 1.0),
        (lambda s: dist.Cauchy(s, s), lambda s: stats.cauchy(s, s), -7.0),
        (lambda s: dist.Gumbel(s, 1.0), stats.gumbel_r, 0.5),
        (lambda s: dist.Gamma(s, rate=1.0), stats.gamma, 2.5),
        (lambda s: dist.StudentT(s, 0.0, 1.0), stats.t, 4.0),
    ],
)
def test_a_value_keeps_its_quantile(twin_of, law, reference, seen):
    def model():
        wf.sample("y", law(wf.sample("s", dist.Uniform(0.5, 3.0))))

    twin = twin_of(model, evidence={"s": 1, "y": seen}, interventions={"s": 2}, particles=2)
    assert twin["y"] == pytest.approx(reference(2).isf(reference(1).sf(seen)), rel=1e-8)


def test_a_count_takes_noise_from_all_of_its_interval(twin_of):
    def model():
        wf.sample("k", dist.Poisson(wf.sample("rate", dist.Uniform(1.0, 9.0))))

    twin = twin_of(model, evidence={"rate": 2, "k": 1}, interventions={"rate": 8}, particles=N)
    low, high = stats.poisson.cdf([0, 1], 2)
    assert_share(np.mean(twin["k"] <= 5), (stats.poisson.cdf(5, 8) - low) / (high - low))


def test_a_multivariate_normal_keeps_its_whitened_noise(twin_of):
    factor = np.array([[1.0, 0.0], [0.5, 2.0]])

    def model():
        s = wf.sample("s", dist.Uniform(0.5, 3.0))
        wf.sample("v", dist.MultivariateNormal(np.ones(2), s**2 * factor @ factor.T))

    twin = twin_of(model, evidence={"s": 1, "v": [2, -3]}, interventions={"s": 2}, particles=2)
    np.testing.assert_allclose(twin["v"], [[3, -7]] * 2)


def confounded(y):
    u = wf.sample("u", dist.Normal(0.0, 1.0))
    x = wf.sample("x", dist.Normal(u, 1.0))
    wf.observe("y", dist.Normal(x * u, 1.0), y)


@pytest.mark.parametrize("method", [wf.smc, wf.mh])
def test_a_hidden_cause_is_inferred_and_the_worlds_stay_paired(twin_of, method):
    twin = twin_of(
        confounded, 2.0, evidence={"x": 1}, interventions={"x": wf.Shift(2)}, method=method
    )
    for pair in (twin, twin.resample(50, seed=1)):
        assert np.array_equal(pair["u"], pair.factual["u"])
        np.testing.assert_allclose(pair["y"] - pair.factual["y"], 2 * pair["u"], atol=1e-9)
    assert abs(twin.mean("u") - 1) < 4 * np.sqrt(1 / 3 / 200)  # u is N(1, 1/3); at least 200 count


def test_a_missing_observation_has_a_factual_value_too(twin_of):
    twin = twin_of(confounded, None, evidence={"u": 1, "x": 1}, interventions={"x": 4}, particles=N)
    np.testing.assert_allclose(twin["y"] - twin.factual["y"], 3)
    assert abs(twin.factual.sd("y") - 1) < 4 / np.sqrt(2 * N)


def test_a_replaced_law_takes_the_old_noise_unless_fresh(twin_of):
    run = functools.partial(twin_of, linear, evidence={"x": 1, "y": 3}, particles=N)
    twin = run(interventions={"x": wf.Replace(dist.Uniform(0.0, 1.0))})
    assert twin["y"] == pytest.approx(2 * stats.norm.cdf(1) + 1)
    twin = run(interventions={"x": wf.Replace(dist.Uniform(0.0, 1.0), fresh=True)})
    assert_share(np.mean(twin["x"] < 0.25), 0.25)
    np.testing.assert_allclose(twin["y"], 2 * twin["x"] + 1)


def test_a_replacement_may_be_a_function_of_the_old_law():
    change = wf.Replace(lambda old: dist.Normal(old.mean, 5.0))
    twin = wf.counterfactual(linear, evidence={"x": 1, "y": 3}, interventions={"y": change})
    assert twin["y"] == pytest.approx(7)


def test_evidence_by_requirement_does_not_bind_the_twin(twin_of):
    twin = twin_of(lambda: wf.require(linear() > 0), evidence={"x": 0}, interventions={"x": -9})
    assert twin.factual.quantile("y", 0.0) > 0
    np.testing.assert_allclose(twin["y"], twin.factual["y"] - 18)


class GumbelMax:
    def abduct(self, d, value, rng):
        logits = d.log_prob(np.arange(3))
        while np.argmax(logits + (noise := rng.gumbel(size=3))) != value:
            pass
        return noise

    def apply(self, d, noise):
        return np.argmax(d.log_prob(np.arange(3)) + noise)


def three_ways():
    x = wf.sample("x", dist.Bernoulli(0.5))
    wf.sample("k", dist.Categorical([0.1, 0.4, 0.5] if x else [0.5, 0.3, 0.2]))


def test_a_mechanism_of_the_user():
    given = {"evidence": {"x": 0, "k": 1}, "interventions": {"x": 1}, "seed": 1}
    twin = wf.counterfactual(three_ways, mechanisms={"k": GumbelMax()}, **given)
    # By the race of exponentials: 1 stays first with probability 1 / (0.3 Σ max(p/0.3, q/0.4)).
    assert_share(np.mean(twin["k"] == 1), 1 / (0.3 * (5 / 3 + 1 + 1.25)), 1000)

    class Careless(GumbelMax):
        def abduct(self, d, value, rng):
            return rng.gumbel(size=3)

    with pytest.raises(wf.ModelError, match=r"'k'.*undo"):
        wf.counterfactual(three_ways, mechanisms={"k": Careless()}, **given)


def test_a_law_with_no_quantile_is_refused_only_downstream(twin_of):
    def model():
        a = wf.sample("a", dist.Uniform(1.0, 2.0))
        wf.sample("y", dist.Normal(wf.sample("p", dist.Dirichlet(a * np.ones(2)))[0], 1.0))

    twin = twin_of(model, interventions={"y": wf.Shift(1)})
    assert np.array_equal(twin["p"], twin.factual["p"])
    with pytest.raises(wf.UnsupportedError, match=r"'p'.*no quantile"):
        twin_of(model, interventions={"a": 1.5})
    assert twin_of(model, interventions={"a": 1.5}, unaligned="fresh").stats["unaligned"] == ["p"]


def test_a_site_that_only_the_twin_reaches(twin_of):
    def model():
        if wf.sample("b", dist.Bernoulli(0.5)):
            wf.sample("z", dist.Bernoulli(0.2))

    run = functools.partial(twin_of, model, evidence={"b": 0}, interventions={"b": 1}, particles=N)
    with pytest.raises(wf.UnsupportedError, match=r"'z'.*factual run"):
        run()
    assert_share(run(unaligned="fresh").mean("z"), 0.2)


def test_randomness_without_a_site_is_refused():
    def model():
        wf.sample("y", dist.Normal(wf.sample("x", dist.Normal(0.0, 1.0)) + wf.rng().normal(), 1.0))

    with pytest.raises(wf.ModelError, match="all randomness to come from sites"):
        wf.counterfactual(model, evidence={"y": 1}, interventions={"x": 0}, particles=20)


@pytest.mark.parametrize(
    ("evidence", "interventions", "error", "message"),
    [
        ({"x": 2}, {"x": 0}, wf.ZeroWeightError, "'x'"),
        ({}, {"X": 0}, wf.Error, "'X'"),
        ({}, {"X": wf.Shift(1)}, wf.OptionError, "'X'"),
        ({}, {"k": wf.Shift(0.5)}, wf.DataError, "whole numbers"),
        ({}, {"k": wf.Shift([1, 2])}, wf.DataError, r"shift has shape \(2,\)"),
    ],
)
def test_refusals(twin_of, evidence, interventions, error, message):
    with pytest.raises(error, match=message):
        twin_of(three_ways, evidence=evidence, interventions=interventions, particles=20)


def test_the_runs_of_an_enumeration_get_noise_many_times(twin_of):
    def model():
        wf.sample("y", dist.Bernoulli(0.3 + 0.5 * wf.sample("x", dist.Bernoulli(0.5))))

    run = functools.partial(twin_of, model, evidence={"y": 1}, interventions={"x": 0})
    assert_share(run(method=wf.exact).mean("y"), 6 / 11, 1000)  # 3/11 + 8/11 of 3/8
    assert len(run(method=wf.exact, particles=7)) == 7


def walk():
    x = 0.0
    for t in range(3):
        x = wf.sample(("x", t), dist.Normal(x, 1.0))
    wf.sample("v", dist.Normal(x, 1.0), shape=3)


@pytest.mark.parametrize(
    ("interventions", "moved"),
    [
        ({"x": wf.Shift([1, 2, 3])}, [1, 3, 6]),
        ({("x", 1): wf.Shift(10), "x": wf.Shift(1)}, [1, 11, 12]),
    ],
)
def test_the_members_of_a_family_may_shift_differently(twin_of, interventions, moved):
    twin = twin_of(walk, interventions=interventions, particles=2)
    np.testing.assert_allclose(twin["x"] - twin.factual["x"], [moved] * 2)


def test_the_entries_that_an_intervention_leaves_open_keep_their_noise(twin_of):
    twin = twin_of(walk, interventions={"v": [7, np.nan, 7], "x": wf.Shift(1)}, particles=3)
    np.testing.assert_allclose(twin["v"][:, 1], twin.factual["v"][:, 1] + 3)
    assert np.all(twin["v"][:, ::2] == 7)


def test_keep_and_label_reach_both_worlds(twin_of):
    run = functools.partial(twin_of, walk, interventions={"x": wf.Shift(1)}, particles=3)
    twin = run(keep="v").label({"v": "town"}, {"town": ["a", "b", "c"]})
    assert twin.names == twin.factual.names == ["v"]
    assert np.array_equal(twin["v"], run()["v"])
    assert "v[a]" in repr(twin) and "v[a]" in repr(twin.factual)
    with pytest.raises(wf.OptionError, match="keep names 'w'"):
        run(keep="w")


class Logistic(dist.Distribution):
    support = dist.Normal(0.0, 1.0).support

    def __init__(self, centre):
        self.centre = centre

    def log_prob(self, x):
        return -2 * np.log(2 * np.cosh((x - self.centre) / 2))

    def cdf(self, x):
        return 1 / (1 + np.exp(self.centre - x))

    def quantile(self, p):
        return self.centre + np.log(p / (1 - p))


@pytest.mark.filterwarnings("ignore:divide by zero")
def test_a_distribution_of_the_user_is_a_mechanism_until_its_cdf_rounds_to_one(twin_of):
    def model():
        wf.sample("y", Logistic(wf.sample("x", dist.Normal(0.0, 1.0))))

    run = functools.partial(twin_of, model, interventions={"x": 1}, particles=2)
    assert run(evidence={"x": 0, "y": 0.5})["y"] == pytest.approx(1.5)
    with pytest.raises(wf.ModelError, match=r"'y'.*undo its `cdf`"):
        run(evidence={"x": 0, "y": 40})


def test_a_censored_value_takes_noise_from_its_whole_tail(twin_of):
    def model():
        x = wf.sample("x", dist.Normal(0.0, 1.0))
        wf.sample("y", dist.Censored(dist.Normal(x, 1.0), low=0.0))

    twin = twin_of(model, evidence={"x": 0, "y": 0}, interventions={"x": 1}, particles=N)
    assert_share(np.mean(twin["y"] == 0), 2 * stats.norm.cdf(-1))
