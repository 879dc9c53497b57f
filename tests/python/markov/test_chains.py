"""`mh` with its own choices, and the running of chains."""

import random
import warnings

import numpy as np
import pytest

import worldfork as wf
from fixtures import gaussian, varying
from transitions import assert_mean
from worldfork import _core, dist, kernels
from worldfork._frames import replay_only

engines = pytest.mark.parametrize("engine", ["graph", "worlds"])
QUICK = {"draws": 4000, "warmup": 300, "chains": 1, "seed": 1}


@engines
def test_a_support_that_depends_on_a_latent(engine):
    def model():
        b = wf.sample("b", dist.Bernoulli(0.5))
        wf.sample("k", dist.DiscreteUniform(0, 1 + 2 * b))

    post = wf.mh(model, engine=engine, **QUICK)
    assert_mean(post, post["b"], 1 / 2)
    assert_mean(post, post["k"] == 3, 1 / 8)


def dimensions():
    n = wf.sample("n", dist.DiscreteUniform(1, 3))
    return sum(wf.sample(("x", i), dist.Normal(0.0, 1e-3)) for i in range(n))


def test_sites_that_come_and_go_are_tuned():
    post = wf.mh(dimensions, **QUICK)
    for n in (1, 2, 3):
        assert_mean(post, post["n"] == n, 1 / 3)
    assert_mean(post, post.returns**2, 2e-6)
    assert np.mean(np.diff(post["x"][:, 0]) != 0) > 0.3


def test_replay_gives_the_chain_that_copies_give():
    copied = wf.mh(dimensions, **QUICK | {"draws": 200})
    with replay_only():
        replayed = wf.mh(dimensions, **QUICK | {"draws": 200})
    np.testing.assert_array_equal(copied.returns, replayed.returns)
    assert copied.stats["sites_run"] < replayed.stats["sites_run"]


def test_a_latent_that_is_whole_in_one_branch_and_real_in_the_other():
    def model():
        b = wf.sample("b", dist.Bernoulli(0.3))
        wf.sample("x", dist.Poisson(1.0) if b else dist.Normal(1.0, 0.5))
        return b

    post = wf.mh(model, engine="worlds", **QUICK)
    assert_mean(post, post.returns, 0.3)


@engines
def test_counts_large_and_small(engine):
    def model():
        wf.observe("y", dist.Normal(wf.sample("k", dist.Poisson(1e6)), 30.0), 1e6)
        counts = wf.sample("counts", dist.Multinomial(4, [0.5, 0.25, 0.25]))
        wf.factor("tilt", np.log(3) * counts[1])

    post = wf.mh(model, engine=engine, **QUICK)
    assert_mean(post, (post["k"] - 1e6) ** 2, 1 / (1 / 900 + 1e-6))
    assert_mean(post, post["counts"][:, 1], 2)


@engines
def test_correlated_latents_move_together(engine):
    x = np.linspace(99, 101, 5)

    def model():
        a = wf.sample("a", dist.Flat())
        b = wf.sample("b", dist.Flat())
        wf.observe("y", dist.Normal(a + b * x, 1.0), 0.02 * x)

    post = wf.mh(model, engine=engine, **QUICK | {"warmup": 1000, "draws": 2000})
    assert_mean(post, post["b"], 0.02)
    assert_mean(post, (post["b"] - 0.02) ** 2, 1 / 2.5)


def test_tuning_ends_with_warmup():
    def narrow():
        wf.sample("x", dist.StudentT(5.0, 0.0, 1e-3))

    def rate(warmup):
        post = wf.mcmc(narrow, kernel=kernels.random_walk(), **QUICK | {"warmup": warmup})
        return post.stats["acceptance_rate"].mean()

    with warnings.catch_warnings(action="ignore"):
        assert rate(0) < 0.02
    assert 0.3 < rate(300) < 0.6


@engines
@pytest.mark.parametrize("method", [wf.nuts, wf.hmc])
def test_gradient_methods_move_discrete_latents(method, engine):
    def model():
        wf.observe("y", dist.Normal(wf.sample("k", dist.Poisson(2.0)), 1.0), 3.0)

    post = method(model, engine=engine, **QUICK)
    assert_mean(post, post["k"], 2.5999)


def test_nuts_on_a_mixed_model():
    def model():
        k = wf.sample("k", dist.Poisson(2.0))
        wf.observe("y", dist.Normal(wf.sample("x", dist.Normal(k, 0.6)), 0.8), 3.0)

    post = wf.nuts(model, seed=1, draws=4000)
    assert_mean(post, post["k"], 2.5999)
    assert post.method == "nuts"
    assert post.stats["divergences"] == 0
    assert post.stats["n_steps"].min() >= 1


@pytest.mark.parametrize("place", ["before", "after"])
@pytest.mark.parametrize("source", ["rng", "effect"])
def test_randomness_without_a_site(place, source):
    outside = wf.shared(random.Random(0))

    def noise():
        return wf.rng().normal() if source == "rng" else wf.effect(outside.gauss, 0, 1)

    def model():
        u = noise() if place == "before" else 0
        x = wf.sample("x", dist.Normal(0.0, 1.0))
        u += noise() if place == "after" else 0
        wf.observe("y", dist.Normal(x + u + wf.sample("z", dist.Normal(0.0, 1.0)), 1.0), 4.0)
        return u

    post = wf.mh(model, **QUICK | {"draws": 2000})
    assert_mean(post, post.returns, 1)
    assert_mean(post, post["x"], 1)


def test_state_outside_the_world_is_an_error():
    def model():
        wf.observe("y", dist.Normal(wf.sample("x", dist.Normal(0, 1)) + random.random(), 1), 0)

    with pytest.raises(wf.ModelError, match=r"'y'.*outside its world"):
        wf.mh(model, engine="worlds")


@engines
def test_an_invalid_parameter_is_a_counted_rejection(engine):
    def model():
        scale = wf.sample("scale", dist.Normal(1.0, 1.0))
        wf.sample("x", dist.Normal(0.0, scale))

    with pytest.warns(wf.InferenceWarning, match="invalid parameter.* as at site 'x'"):
        post = wf.mh(model, engine=engine, **QUICK)
    assert post.stats["invalid_proposals"] > 0
    assert_mean(post, post["scale"], 1.2876)


def test_a_crash_is_not_a_rejection():
    def model():
        return [0][int(wf.sample("x", dist.Normal(0.0, 1.0)) > 2)]

    with pytest.raises(IndexError):
        wf.mh(model, engine="worlds", init={"x": 0.0}, seed=1)
    assert _core.live_fibers() == 0


@engines
def test_no_possible_start_names_the_site(engine):
    def model():
        wf.observe("y", dist.Uniform(0.0, wf.sample("x", dist.Uniform(0.0, 1.0))), 2.0)

    with pytest.raises(wf.ZeroWeightError, match="'y'"):
        wf.mh(model, engine=engine)


@pytest.mark.parametrize("kernel", [kernels.nuts(), kernels.nuts(["k", "x"])])
def test_a_gradient_kernel_does_not_freeze_a_discrete_latent(kernel):
    def model():
        wf.sample("x", dist.Normal(wf.sample("k", dist.Poisson(2)), 1.0))

    with pytest.raises(wf.OptionError, match="no kernel moves site 'k'"):
        wf.mcmc(model, kernel=kernel, draws=5, warmup=20, chains=1)


@engines
def test_starts_and_unmoved_latents(engine):
    def model():
        wf.sample("mu", dist.Normal(0.0, 1.0))
        for t in range(2):
            wf.sample(("x", t), dist.Normal(0.0, 1.0))

    options = {"kernel": kernels.prior("mu"), "engine": engine, "chains": 2, "draws": 3}
    with pytest.warns(wf.InferenceWarning, match=r"no kernel moves site \('x', 0\)"):
        post = wf.mcmc(model, init=[{"x": [1, 2]}, {("x", 0): 3, ("x", 1): 4}], **options)
    np.testing.assert_array_equal(post["x"], [[1, 2]] * 3 + [[3, 4]] * 3)
    with pytest.raises(wf.OptionError, match=r"no kernel moves site \('x', 1\)"):
        wf.mcmc(model, init={("x", 0): 3}, **options)
    with pytest.raises(wf.OptionError, match="'X'"):
        wf.mcmc(model, init={"X": 0.0}, **options)
    with pytest.raises(wf.OptionError, match="shape"):
        wf.mcmc(model, init={"mu": [0.0, 1.0]}, **options)


@engines
def test_threads_and_thinning_change_no_draw(engine):
    options = {"engine": engine, "seed": 3, "warmup": 20}
    every = wf.mh(gaussian, draws=60, threads=1, **options)
    thinned = wf.mh(gaussian, draws=20, thin=3, threads=4, **options)
    np.testing.assert_array_equal(thinned["mu"], every["mu"][2::3])
    np.testing.assert_array_equal(every.returns, every["mu"])
    lp = dist.Normal(0, 1).log_prob(every["mu"]) + dist.Normal(1, 1).log_prob(every["mu"])
    np.testing.assert_allclose(every.stats["lp"], lp)


@engines
def test_an_interruption_returns_the_draws_so_far(engine):
    def interrupt(done, total):
        if done > 100:
            raise KeyboardInterrupt

    with pytest.warns(wf.InferenceWarning, match="interrupted"):
        post = wf.mh(gaussian, draws=10**9, warmup=10, progress=interrupt, engine=engine)
    assert len(post["mu"]) == len(post.stats["lp"]) > 0
    assert _core.live_fibers() == 0


@engines
def test_limits_and_names(engine):
    with pytest.raises(wf.LimitError, match="draws a chain"):
        wf.mh(gaussian, draws=10**6, warmup=0, limits=wf.Limits(memory=10**5), engine=engine)
    with pytest.raises(wf.OptionError, match="keep names 'Mu'"):
        wf.mh(gaussian, keep="Mu", draws=1, warmup=0, engine=engine)
    with pytest.raises(wf.OptionError, match="no option 'particles'"):
        wf.mh(gaussian, particles=5)


def test_a_changed_argument_is_an_error():
    def model(seen):
        seen.append(wf.sample("x", dist.Normal(0.0, 1.0)))

    with pytest.raises(wf.ModelError, match="changed its argument 'seen'"):
        wf.mh(model, [], engine="worlds", draws=5, warmup=0)


def test_explain_says_how_far_moves_reach():
    assert "mu: incremental: only the terms" in wf.explain(gaussian)
    worlds = wf.compile(varying, engine="worlds")
    assert "b: the model runs from it" in wf.explain(worlds)
    with replay_only():
        assert "b: the whole model" in wf.explain(worlds)


@engines
def test_latents_that_a_hard_condition_ties_move_together(engine):
    def dice():
        a = wf.sample("a", dist.Categorical([0.1, 0.2, 0.7]))
        b = wf.sample("b", dist.Binomial(2, 0.2))
        wf.require(a + b == 2)

    post = wf.mh(dice, engine=engine, **QUICK)
    assert_mean(post, post["a"], wf.exact(dice).mean("a"))


@engines
def test_a_choice_crosses_the_gap_between_its_modes(engine):
    def model():
        b = wf.sample("b", dist.Bernoulli(0.3))
        wf.sample("x", dist.Normal(10.0 * b, 0.1))

    post = wf.mh(model, engine=engine, **QUICK)
    assert_mean(post, post["b"], 0.3)


def test_leaps_between_runs_of_different_lengths():
    def model():
        n = wf.sample("n", dist.DiscreteUniform(1, 3))
        wf.require(sum(wf.sample(("k", i), dist.Binomial(3, 0.6)) for i in range(n)) == 3)
        wf.factor("longer", 1.5 * n)

    post = wf.mh(model, engine="worlds", **QUICK)
    assert_mean(post, post["n"], wf.exact(model).mean("n"))


ATOMS = {
    "censored": lambda b: dist.Censored(dist.Normal(0.0, 1.0), low=0.5 - b),
    "tied": lambda b: dist.Mixture([0.5, 0.5], [dist.Delta(1.0 * b), dist.Normal(0.0, 0.3)]),
    "switched": lambda b: dist.Mixture([b, 1 - b], [dist.Delta(0.0), dist.Normal(0.0, 3.0)]),
}


@engines
@pytest.mark.parametrize("name", ATOMS)
def test_a_point_mass_that_depends_on_a_latent(engine, name):
    def model():
        wf.sample("x", ATOMS[name](wf.sample("b", dist.Bernoulli(0.15))))

    post = wf.mcmc(model, kernel=kernels.prior(), engine=engine, **QUICK)
    assert_mean(post, post["b"], 0.15)
