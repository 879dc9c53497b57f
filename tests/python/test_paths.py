"""Pathfinder, and the smoothing of its weights."""

import warnings

import numpy as np
import pytest
from arviz_stats.base import array_stats

import worldfork as wf
from approximated import G_EVIDENCE, assert_evidence, assert_mean, dependent_support
from fixtures import gaussian
from worldfork import dist
from worldfork._approximate.weights import Weighing

pytestmark = pytest.mark.filterwarnings("error::worldfork.InferenceWarning")


def test_it_is_exact_on_g():
    post = wf.pathfinder(gaussian, seed=1)
    assert post.stats["elbo"] == pytest.approx([G_EVIDENCE] * 4, abs=1e-6)
    assert post.log_evidence == pytest.approx(G_EVIDENCE, abs=1e-6)
    assert post.stats["pareto_k"] < 0
    assert_mean(post, post.returns, 0.5, np.sqrt(0.5))
    assert post.stats["lp"] == pytest.approx(
        G_EVIDENCE - np.log(np.pi) / 2 - (post["mu"] - 0.5) ** 2, abs=1e-6
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_correlated_gaussian_has_its_moments_and_its_evidence(seed):
    rng = np.random.default_rng(seed)
    root = 10 ** rng.uniform(-1, 1, (4, 1)) * (np.tril(rng.normal(size=(4, 4)), -1) + np.eye(4))
    loc = rng.normal(size=4)
    law = dist.MultivariateNormal(loc, scale_tril=root)

    post = wf.pathfinder(lambda: wf.sample("x", law), draws=1001, pool=4004, seed=seed)
    assert len(post) == 1001
    assert post.stats["ess"] > 1000
    assert_evidence(post, 0, 4004)
    white = np.linalg.solve(root, (post["x"] - loc).T).T
    assert_mean(post, white, 0, 1)
    assert_mean(post, white[:, :, None] * white[:, None], np.eye(4), np.sqrt(2))


def test_modes_get_their_masses_however_many_paths_find_each():
    def model():
        wf.sample(
            "x", dist.Mixture([0.2, 0.8], dist.Normal(np.array([-5.0, 5.0]), np.array([0.5, 1])))
        )

    post = wf.pathfinder(model, init=[{"x": -4.8}] * 3 + [{"x": 4.0}], seed=1)
    assert_mean(post, post["x"] > 0, 0.8, 0.4)
    assert_evidence(post, 0, 2000)


@pytest.mark.parametrize("shift", [0.0, -10_000.0])
def test_a_dependent_support_and_a_tiny_evidence(shift):
    with warnings.catch_warnings(action="ignore"):  # log a has a heavier tail than any Gaussian
        post = wf.pathfinder(dependent_support, shift, seed=1)
    assert np.all(post["b"] < post["a"])
    assert_mean(post, post["b"], 0.5, np.sqrt(5 / 12))
    assert post.log_evidence == pytest.approx(shift, abs=0.1)


@pytest.mark.parametrize("engine", ["graph", "worlds"])
def test_a_block(engine):
    def model():
        wf.factor("shift", -10_000.0)
        return wf.sample(
            "x", dist.Block(2, lambda x: -((x - 3) @ (x - 3)) * 2, lambda x: 12 - 4 * x)
        )

    post = wf.pathfinder(model, draws=200, engine=engine, seed=1)
    assert post.engine == engine
    assert_mean(post, post.returns, 3, 0.5)
    assert_evidence(post, np.log(np.pi / 2) - 10_000, 400)


def test_a_hard_condition_cuts_the_gaussian():
    def model():
        wf.require(wf.sample("x", dist.Normal(1.0, 1.0)) > 0)

    post = wf.pathfinder(model, seed=1)
    assert post["x"].min() > 0
    assert_mean(post, post["x"], 1.28760, 0.8)
    assert_evidence(post, np.log(0.841345), 2000)


def test_draws_at_which_the_model_is_undefined_are_reported():
    with pytest.warns(wf.InferenceWarning) as caught:
        wf.pathfinder(lambda: wf.factor("w", np.log(wf.sample("x", dist.Normal(0, 1)))), seed=1)
    assert "undefined" in str(caught[0].message) and "'w'" in str(caught[0].message)


def test_a_poor_fit_warns_and_can_still_start_chains():
    def model():
        scale = wf.sample("scale", dist.LogNormal(0, 1))
        wf.deterministic("total", wf.sample("z", dist.Cauchy(1000, scale), shape=60).sum())

    with pytest.warns(wf.InferenceWarning, match="Pareto k"):
        post = wf.pathfinder(model, seed=1)
    assert post.stats["pareto_k"] > 0.7
    assert "Pareto k" in repr(post)
    with warnings.catch_warnings(action="ignore"):
        chains = wf.nuts(model, init=post, warmup=0, draws=1, step_size=1e-12, seed=1)
    for z in chains["z"]:
        assert np.abs(post["z"] - z).max(1).min() < 1e-6


@pytest.mark.parametrize("k", [0.2, 0.9])
def test_pareto_k_is_that_of_the_largest_weights(k):
    log_weights = k * np.random.default_rng(1).exponential(size=100_000)
    weighing = Weighing.of(log_weights - 10_000)
    assert weighing.pareto_k == pytest.approx(k, abs=4 * (1 + k) / np.sqrt(3 * 100_000**0.5))
    body = np.argsort(log_weights)[:99_000]
    assert np.ptp(np.log(weighing.weights[body]) - log_weights[body]) < 1e-9
    assert weighing.log_evidence == pytest.approx(np.log(np.exp(log_weights).mean()) - 10_000)


@pytest.mark.parametrize("log_weights", [[0.0], [0, -np.inf], [0, 1] * 50, np.arange(100) * 1e3])
def test_weights_with_no_tail_to_fit_stay_as_they_are(log_weights):
    weights = np.exp(np.array(log_weights, float) - max(log_weights))
    assert Weighing.of(np.array(log_weights, float)).weights == pytest.approx(
        weights / weights.sum()
    )


def test_a_mode_at_a_hard_edge_gives_possible_draws():
    def model():
        top = wf.sample("top", dist.Uniform(0, wf.sample("bound", dist.Exponential(rate=0.1))))
        wf.observe("y", dist.Uniform(0, top), np.linspace(0.1, 3, 30))

    with pytest.warns(wf.InferenceWarning, match="poor"):
        post = wf.pathfinder(model, seed=1)
    assert post["top"].min() >= 3
    assert post.mean("top") == pytest.approx(3.1, abs=0.1)


@pytest.mark.parametrize(("size", "spread"), [(60, 1.0), (1000, 0.2), (2000, 1.0), (4003, 5.0)])
def test_smoothing_agrees_with_arviz(size, spread):
    log_weights = np.random.default_rng(size).normal(30, spread, size)
    smooth, k = array_stats.psislw(-log_weights)  # it takes log likelihoods
    weighing = Weighing.of(np.append(log_weights, -np.inf))
    assert weighing.pareto_k == pytest.approx(k, abs=1e-9)
    np.testing.assert_allclose(weighing.weights, np.append(np.exp(smooth), 0), rtol=1e-9)
