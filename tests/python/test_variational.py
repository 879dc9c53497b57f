"""BBVI against posteriors and mean-field optima that are known."""

import itertools
import warnings

import numpy as np
import pytest

import worldfork as wf
from approximated import G_EVIDENCE, assert_evidence, assert_mean, dependent_support
from fixtures import H_DATA, H_EVIDENCE, H_POSTERIOR, gaussian, hidden_markov, varying
from worldfork import dist
from worldfork._approximate.factors import Gaussian, Rounded, Table
from worldfork._approximate.score import score_gradient

pytestmark = pytest.mark.filterwarnings("error::worldfork.InferenceWarning")
on_both_engines = pytest.mark.parametrize("engine", ["graph", "worlds"])
in_every_way = pytest.mark.parametrize(
    ("engine", "gradient"), [("graph", "reparameterised"), ("graph", "score"), ("worlds", "score")]
)


def fit(model, *args, **options):
    if options.get("engine") == "worlds":
        options.setdefault("particles", 64)
    return wf.bbvi(model, *args, seed=1, **options)


@in_every_way
def test_on_g_every_weight_is_the_evidence(engine, gradient):
    post = fit(gaussian, engine=engine, gradient=gradient)
    assert (post.engine, post.stats["gradient"], post.stats["converged"]) == (
        engine,
        gradient,
        True,
    )
    assert post.stats["log_weight"] == pytest.approx(G_EVIDENCE, abs=1e-3)
    assert post.stats["elbo"][0] < post.stats["elbo"][-1] == pytest.approx(G_EVIDENCE, abs=1e-3)
    assert_mean(post, post.returns, 0.5, np.sqrt(0.5))


@pytest.mark.parametrize("optimizer", ["adagrad", "rmsprop", "sgd"])
def test_other_optimizers_reach_the_same_fit(optimizer):
    post = fit(gaussian, optimizer=optimizer, decay=0.1)
    guide = post.stats["guide"]["mu"]
    assert (*guide["loc"], *guide["scale"]) == pytest.approx((0.5, np.sqrt(0.5)), abs=0.02)


@pytest.mark.parametrize(("gradient", "error"), [("reparameterised", 0.01), ("score", 0.1)])
def test_the_mean_field_optimum_of_a_correlated_far_and_badly_scaled_gaussian(gradient, error):
    scales, loc = np.array([0.01, 1, 300]), np.array([5.0, -40, 1000])
    cov = np.outer(scales, scales) * (0.5 + 0.5 * np.eye(3))

    def model():
        wf.observe("y", dist.MultivariateNormal(wf.sample("x", dist.Flat(), shape=3), cov), loc)

    with warnings.catch_warnings(action="ignore"):  # its weights have no variance
        guide = fit(model, gradient=gradient).stats["guide"]
    guide = guide.get("x", guide)
    assert (guide["loc"] - loc) / scales == pytest.approx(0, abs=error)
    assert guide["scale"] == pytest.approx(np.diag(np.linalg.inv(cov)) ** -0.5, rel=error)


@in_every_way
def test_a_dependent_support_and_a_tiny_evidence(engine, gradient):
    post = fit(dependent_support, -10_000.0, engine=engine, gradient=gradient)
    assert np.all(post["b"] < post["a"])
    assert_mean(post, post["b"], 0.5, np.sqrt(5 / 12))
    # The best normals are 0.0811 nats from log a, and 0.0144 from the logit of b / a.
    log_weights = post.stats["log_weight"] + 10_000
    assert log_weights.mean() == pytest.approx(-0.0955, abs=4 * log_weights.std() / np.sqrt(1000))


@on_both_engines
def test_discrete_latents(engine):
    post = fit(hidden_markov, H_DATA, engine=engine, draws=4000)
    assert_mean(post, post.returns[:, None] == np.arange(8), H_POSTERIOR, 0.5)
    assert_evidence(post, np.log(H_EVIDENCE))
    # Coordinate ascent on the enumerated model gives the best product of marginals.
    log_p, q = np.log(H_POSTERIOR).reshape(2, 2, 2), np.full((3, 2), 0.5)
    for t in [0, 1, 2] * 100:
        q[t] = np.exp(np.moveaxis(log_p, t, 0) @ np.delete(q, t, 0)[1] @ np.delete(q, t, 0)[0])
        q[t] /= q[t].sum()
    fitted = [post.stats["guide"]["x", t]["probs"][0] for t in range(3)]
    assert fitted == pytest.approx(q, abs=0.05)


@on_both_engines
def test_variable_structure(engine):
    post = fit(varying, engine=engine)
    assert post.stats["log_weight"] == pytest.approx(np.log(2), abs=0.01)
    assert_mean(post, post.returns[:, None] == np.arange(3), [0.25, 0.25, 0.5], 0.5)
    assert np.array_equal(post["z"].mask, post["b"] == 0)


@on_both_engines
def test_a_branch_with_a_narrow_bounded_latent_keeps_its_mass(engine):
    def model():
        if wf.sample("b", dist.Bernoulli(0.3)):
            x = wf.sample("x", dist.LogNormal(0, 3))
            wf.observe("y", dist.Normal(np.log(x), 0.1), 1.0)
        else:
            wf.observe("y", dist.Normal(0, np.sqrt(9.01)), 1.0)

    post = fit(model, engine=engine)
    assert post.stats["guide"]["b"]["probs"][0, 1] == pytest.approx(0.3, abs=0.01)
    assert_evidence(post, dist.Normal(0, np.sqrt(9.01)).log_prob(1.0))


@on_both_engines
def test_an_unbounded_count(engine):
    def model():
        wf.observe("y", dist.Normal(wf.sample("k", dist.Poisson(2.0)), 1.0), 3.0)

    post = fit(model, engine=engine)
    assert post.stats["ess"] > 900
    assert_mean(post, post["k"], 2.5999, 0.9)


@on_both_engines
def test_a_whole_number_with_a_dependent_range_uses_its_prior(engine):
    def model():
        n = wf.sample("n", dist.DiscreteUniform(0, 3))
        wf.factor("w", np.log(1.0 + wf.sample("k", dist.DiscreteUniform(0, n))))

    post = fit(model, engine=engine)
    assert list(post.stats["guide"]) == ["n"]
    assert_mean(post, post["k"] == 3, 1 / 7, 0.35)
    assert_evidence(post, np.log(7 / 4))


def test_an_open_universe_and_a_site_whose_shape_varies():
    def model():
        n = 1
        while wf.sample(("more", n), dist.Bernoulli(0.5)):
            n += 1
        wf.sample("x", dist.Normal(0, 1), shape=n)
        wf.factor("w", n * np.log(0.5))
        return n

    post = fit(model, particles=64)
    assert post.engine == "worlds"
    assert_mean(post, post.returns, 4 / 3, 2 / 3)
    assert_evidence(post, np.log(1 / 3))


@on_both_engines
def test_impossible_runs_show_in_the_elbo_and_collapse_nothing(engine):
    def model():
        wf.require(wf.sample("a", dist.Bernoulli(0.5)) != wf.sample("b", dist.Bernoulli(0.3)))

    post = fit(model, engine=engine)
    assert post.stats["elbo"][-1] == -np.inf
    assert_mean(post, post["a"].filled(0) if np.ma.isMA(post["a"]) else post["a"], 0.7, 0.5)
    assert_evidence(post, np.log(0.5))


def test_a_jump_in_the_density_takes_score_gradients():
    def model():
        x = wf.sample("x", dist.Normal(0, 1))
        wf.factor("step", np.where(x > 0, 2.0, 0.0))

    post = fit(model)
    assert post.stats["gradient"] == "score"
    assert_mean(post, post["x"] > 0, 1 / (1 + np.exp(-2)), 0.5)
    with pytest.warns(wf.InferenceWarning, match="jumps"):
        fit(model, gradient="reparameterised")


@pytest.mark.parametrize(
    ("slope", "gradient"), [(lambda x: 3 - x, "reparameterised"), (None, "score")]
)
def test_a_block(slope, gradient):
    def model():
        wf.sample("x", dist.Block(1, lambda x: -((x[0] - 3) ** 2) / 2, slope))

    post = fit(model, engine="worlds", draws=100, particles=16)
    assert post.stats["gradient"] == gradient
    assert post.stats["log_weight"] == pytest.approx(np.log(2 * np.pi) / 2, abs=0.01)


def test_a_simplex_and_a_vague_prior_by_score_gradients():
    def model():
        p = wf.sample("p", dist.Dirichlet(np.ones(3)))
        wf.observe("counts", dist.Multinomial(60, p), [10, 20, 30])
        precision = wf.sample("precision", dist.Gamma(0.001, rate=0.001))
        wf.observe("y", dist.Normal(0, precision**-0.5), np.tile([-0.5, 0.5], 20))

    post = fit(model, gradient="score")
    assert post.stats["ess"] > 700
    assert_mean(post, post["p"], np.array([11, 21, 31]) / 63, 0.063)
    assert_mean(post, post["precision"], 4, 0.9)


def test_the_draws_have_the_correlations_that_the_guide_lacks():
    cov = 0.99 + 0.01 * np.eye(8)
    post = fit(lambda: wf.sample("x", dist.MultivariateNormal(np.zeros(8), cov)))
    assert post.stats["guide"]["scale"] == pytest.approx(np.linalg.inv(cov)[0, 0] ** -0.5, rel=0.02)
    assert post.sd() == pytest.approx(np.ones(8), abs=0.1)
    assert post.log_evidence == pytest.approx(0, abs=1e-6)


def test_a_poor_fit_warns():
    def ring():
        x = wf.sample("x", dist.Normal(0, 1), shape=6)
        wf.observe("y", dist.Normal((x**2).sum(), 0.05), 6.0)

    with pytest.warns(wf.InferenceWarning, match="poor"):
        fit(ring)

    def twins():
        same = wf.sample("a", dist.Bernoulli(0.5)) == wf.sample("b", dist.Bernoulli(0.5))
        wf.factor("w", 20.0 * same)

    with pytest.warns(wf.InferenceWarning, match="misses part"):
        fit(twins)
    with pytest.warns(wf.InferenceWarning, match="not settled after 3"):
        assert len(fit(varying, iterations=3).stats["elbo"]) == 3


@on_both_engines
def test_errors_name_their_cause(engine):
    def impossible():
        wf.observe("y", dist.Uniform(0, wf.sample("x", dist.Uniform(0, 1))), 2.0)

    def undefined():
        wf.factor("w", np.log(wf.sample("x", dist.Normal(0, 1))))

    with pytest.raises(wf.ZeroWeightError, match="'y'"):
        fit(impossible, engine=engine, gradient="score")
    with pytest.raises(wf.NumericalError, match="'w'"), np.errstate(all="ignore"):
        fit(undefined, engine=engine)
    with pytest.raises(wf.UnsupportedError, match="bbvi needs a gradient"):
        fit(varying, engine=engine, gradient="reparameterised")
    for bad in ({"gradient": "exact"}, {"optimizer": "adam"}, {"rate": 0}, {"particles": 1}):
        with pytest.raises(wf.OptionError, match=next(iter(bad))):
            fit(gaussian, **bad)
    with pytest.raises(wf.OptionError, match="score gradients only"):
        fit(gaussian, gradient="reparameterised", rate=0.1)


def test_the_score_gradient_of_three_runs_is_unbiased():
    q, log_w = np.array([0.2, 0.3, 0.5]), np.array([1.0, -2.0, 0.5])
    scores, mean = np.eye(3) - q, 0
    for runs in map(list, itertools.product(range(3), repeat=3)):
        mean += q[runs].prod() * score_gradient(scores[runs], log_w[runs])
    assert mean == pytest.approx((q * log_w) @ scores, abs=1e-12)


@pytest.mark.parametrize(
    "factor",
    [
        Gaussian(np.array([1.0]), np.array([2.0])),
        Rounded(np.array([1.3]), np.array([0.8]), np.array([0.0]), np.array([3.0])),
        Table(np.array([[1.0], [2.0], [5.0]]), -1),
    ],
    ids=lambda factor: type(factor).__name__,
)
def test_a_factor_draws_from_its_log_q_and_scores_it(factor):
    values, log_q, scores = factor.draw(np.random.default_rng(1), 20_000)
    assert np.all(np.abs(scores.mean(0)) < 4 * scores.std(0) / np.sqrt(20_000))
    if isinstance(factor, Table | Rounded):
        _, first, counts = np.unique(values, return_index=True, return_counts=True)
        assert np.exp(log_q[first]).sum() == pytest.approx(1)
        assert counts / 20_000 == pytest.approx(np.exp(log_q[first]), abs=2 / np.sqrt(20_000))
        for k in range(len(factor.parameters)):
            factor.parameters[k] += 1e-7
            moved = factor.draw(np.random.default_rng(1), 20_000)[1]
            factor.parameters[k] -= 1e-7
            assert (moved - log_q)[first] / 1e-7 == pytest.approx(scores[first, k, 0], abs=1e-5)
    else:
        assert log_q == pytest.approx(dist.Normal(1.0, 2.0).log_prob(values[:, 0]))
