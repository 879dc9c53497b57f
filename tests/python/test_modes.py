"""find_map and laplace, against modes and curvatures worked out by hand."""

import numpy as np
import pytest

import worldfork as wf
from approximated import G_EVIDENCE
from fixtures import gaussian
from worldfork import dist

pytestmark = pytest.mark.filterwarnings("error::worldfork.InferenceWarning")


def gamma_block(shift=0.0):
    """x² exp(-x), times exp(shift)."""
    block = dist.Block(1, lambda x: 2 * np.log(x[0]) - x[0], lambda x: 2 / x - 1, low=0)
    wf.sample("x", block)
    wf.factor("shift", shift)


def gamma_site(shift=0.0):
    wf.sample("x", dist.Gamma(3.0, rate=1.0), shape=1)
    wf.factor("shift", np.log(2) + shift)


GAMMAS = [(gamma_site, "graph"), (gamma_block, "graph"), (gamma_block, "worlds")]


@pytest.mark.parametrize("shift", [0.0, -10_000.0])
@pytest.mark.parametrize(("model", "engine"), GAMMAS)
def test_map_leaves_the_jacobian_out_and_laplace_keeps_it(model, engine, shift):
    post = wf.find_map(model, shift, engine=engine, seed=1)
    assert (len(post), post.method, post.engine) == (1, "find_map", engine)
    assert post.mean("x") == pytest.approx(2, abs=1e-4)
    assert post.stats["lp"] - shift == pytest.approx(2 * np.log(2) - 2)
    with_jacobian = wf.find_map(model, shift, jacobian=True, engine=engine, seed=1)
    assert with_jacobian.mean("x") == pytest.approx(3, abs=1e-4)
    post = wf.laplace(model, shift, engine=engine, seed=1)
    assert post.stats["mode"]["x"] == pytest.approx(3, abs=1e-4)
    assert post.log_evidence - shift == pytest.approx(0.665469, abs=1e-5)


def test_laplace_is_exact_on_g():
    post = wf.laplace(gaussian, draws=4000, seed=1)
    assert post.log_evidence == pytest.approx(G_EVIDENCE, abs=1e-6)
    assert post.mean() == pytest.approx(0.5, abs=4 * np.sqrt(0.5 / 4000))
    assert post.sd("mu") == pytest.approx(np.sqrt(0.5), rel=4 / np.sqrt(8000))


@pytest.mark.parametrize("seed", range(3))
def test_laplace_recovers_a_correlated_and_badly_scaled_gaussian(seed):
    rng = np.random.default_rng(seed)
    scales = 10 ** rng.uniform(-2, 2, 5)
    root = scales[:, None] * np.tril(rng.normal(size=(5, 5)) / 2 + 2 * np.eye(5))
    loc, cov = scales * rng.normal(size=5), root @ root.T

    post = wf.laplace(lambda: wf.sample("x", dist.MultivariateNormal(loc, cov)), seed=seed)
    assert (post.stats["mode"]["x"] - loc) / scales == pytest.approx(0, abs=1e-3)
    assert (post.stats["covariance"] - cov) / np.outer(scales, scales) == pytest.approx(0, abs=1e-5)
    assert post.log_evidence == pytest.approx(0, abs=1e-5)
    white = np.linalg.solve(root, (post["x"] - loc).T)
    assert np.cov(white) == pytest.approx(np.eye(5), abs=4 * np.sqrt(2 / 1000))


def test_the_mode_under_a_dependent_support():
    def model():
        a = wf.sample("a", dist.Gamma(4.0, rate=1.0))
        wf.observe("y", dist.Normal(wf.sample("b", dist.Uniform(0, a)), 1.0), 0.5)

    post = wf.find_map(model, seed=1)  # a³ exp(-a) / a
    assert (post.mean("a"), post.mean("b")) == pytest.approx((2, 0.5), abs=1e-4)
    post = wf.laplace(model, seed=1)
    assert np.all(post["b"] < post["a"])


def test_the_climb_steps_back_from_where_the_model_is_undefined():
    def model():
        x = wf.sample("x", dist.Normal(0, 10))
        wf.observe("y", dist.Normal(0, x), 0.01)

    for seed in range(5):
        post = wf.find_map(model, init={"x": 0.3 + seed}, seed=seed)
        assert post.mean("x") == pytest.approx(0.01, rel=1e-4)


def two_peaks():
    wf.sample("x", dist.Mixture([0.2, 0.8], dist.Normal(np.array([-1.0, 1.0]), 0.1)))


def test_the_highest_of_the_starts_counts():
    assert wf.find_map(two_peaks, init={"x": -0.9}).mean("x") == pytest.approx(-1)
    assert wf.find_map(two_peaks, init=[{"x": -0.9}, {"x": 0.9}]).mean("x") == pytest.approx(1)
    assert wf.find_map(two_peaks, starts=20, seed=1).mean("x") == pytest.approx(1)


def test_laplace_gives_no_weight_to_a_draw_that_breaks_a_condition():
    def model():
        wf.require(wf.sample("x", dist.Normal(1.0, 1.0)) > 0)

    post = wf.laplace(model, seed=1)
    assert np.array_equal(post.weights > 0, post["x"] > 0)
    assert post.weights.min() == 0


def test_an_unbounded_density_has_no_mode():
    def funnel():
        scale = wf.sample("scale", dist.HalfNormal(1))
        wf.sample("z", dist.Normal(0, scale), shape=4)

    with pytest.warns(wf.InferenceWarning, match="no mode was reached"):
        assert not wf.find_map(funnel, starts=1, seed=1).stats["converged"]
    with pytest.warns(wf.InferenceWarning, match="in 1 iterations"):
        wf.find_map(gamma_site, iterations=1, init={"x": [40.0]})


def test_laplace_names_a_flat_direction_and_warns_of_a_poor_fit():
    def flat():
        gaussian()
        wf.sample("spare", dist.Flat())

    with pytest.raises(wf.NumericalError, match=r"Hessian.*'spare'"):
        wf.laplace(flat, seed=1)

    def plateau():
        wf.factor("wall", -(wf.sample("x", dist.Normal(0, 100)) ** 4))

    with pytest.warns(wf.InferenceWarning, match="far from Gaussian"):
        wf.laplace(plateau, seed=1)


METHODS = [wf.find_map, wf.laplace, wf.pathfinder]


@pytest.mark.parametrize("method", METHODS)
def test_a_method_says_what_it_lacks(method):
    with pytest.raises(wf.UnsupportedError, match=f"{method.__name__} needs a gradient.*'k'"):
        method(lambda: wf.sample("k", dist.Poisson(2.0)))
    with pytest.raises(wf.UnsupportedError, match="needs a gradient"):
        method(gaussian, engine="worlds")
    with pytest.raises(wf.UnsupportedError, match="gradient"):
        method(lambda: wf.sample("x", dist.Block(1, lambda x: -(x[0] ** 2))))
    with pytest.raises(wf.UnsupportedError, match="continuous latent"):
        method(lambda: wf.observe("y", dist.Normal(0, 1), 1.0))
    with pytest.raises(wf.NumericalError, match="'y'"):
        method(lambda: wf.observe("y", dist.Uniform(0, wf.sample("x", dist.Uniform(0, 1))), 2.0))


def test_runs_with_different_latents_have_no_common_mode():
    def model():
        if wf.sample("x", dist.Normal(0, 1)) > 0:
            wf.sample("z", dist.Normal(0, 1))

    with pytest.raises(wf.UnsupportedError, match=r"'z'.*some runs only"):
        wf.find_map(model)


@pytest.mark.parametrize("method", [*METHODS, wf.bbvi])
def test_the_common_options(method):
    def model():
        wf.deterministic("twice", 2 * gaussian())
        wf.observe("gap", dist.Normal(0, 1), np.nan)

    first, second = (method(model, keep="twice", seed=3) for _ in range(2))
    assert first.names == ["twice"]
    assert np.array_equal(first["twice"], second["twice"])
    assert first.stats["missing"] == 1
    assert method.__name__ in repr(first)
    for bad in ({"keep": "Mu"}, {"chains": 2}, {"iterations": 0}):
        with pytest.raises(wf.OptionError, match=r"Mu|chains|iterations"):
            method(model, **bad)
    if method is not wf.find_map:
        with pytest.raises(wf.LimitError, match="memory"):
            method(model, draws=10**12)


@pytest.mark.parametrize("method", [wf.find_map, wf.laplace, wf.bbvi])
def test_an_interrupt_stops_the_fit(method):
    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        method(gaussian, progress=interrupt)
