"""Particle Gibbs, PGAS, IPMCMC and backward sampling against exact answers, on both engines."""

import functools

import numpy as np
import pytest
from scipy import stats

import conditional_reference as reference
import worldfork as wf
from state_space import (
    DIGITS,
    LEVELS,
    PATHS,
    assert_chain_mean,
    assert_unbiased,
    drifting,
    exact_drifting,
    sticky,
    switching,
    switching_joint,
)
from worldfork import dist

both_engines = pytest.mark.parametrize("engine", ["graph", "worlds"])
both_samplers = pytest.mark.parametrize("method", [wf.particle_gibbs, wf.pgas])
small_ipmcmc = functools.partial(wf.ipmcmc, nodes=3, conditional=2)
all_samplers = pytest.mark.parametrize("method", [wf.particle_gibbs, wf.pgas, small_ipmcmc])
# A filter on the worlds engine is slow to start, so only one method runs there.
every_sampler_and_engine = pytest.mark.parametrize(
    ("method", "engine"),
    [
        (wf.particle_gibbs, "graph"),
        (wf.pgas, "graph"),
        (small_ipmcmc, "graph"),
        (wf.pgas, "worlds"),
    ],
)
BRIEF = {"particles": 5, "draws": 20, "warmup": 2, "chains": 2, "seed": 1}


def long_run(engine):
    draws = 12_000 if engine == "graph" else 600
    return {"particles": 2, "draws": draws, "warmup": 50, "chains": 1, "seed": 1, "engine": engine}


def varying():
    b = wf.sample("b", dist.Bernoulli(0.5))
    wf.factor("unit", 0.0, barrier=True)
    if not b:
        return 0
    z = wf.sample("z", dist.Bernoulli(0.5))
    wf.factor("w", np.log(2.0 + 2.0 * z), barrier=True)
    return 1 + z


def walk(ys):
    x = 0.0
    for t, y in enumerate(ys):
        x = wf.sample(("x", t), dist.Normal(0.9 * x, 1.0))
        wf.observe(("y", t), dist.Normal(x, 0.5), y)
    return x


def exact_walk(ys):
    """The mean and standard deviation of each state."""
    steps = np.eye(len(ys)) - 0.9 * np.eye(len(ys), k=-1)
    covariance = np.linalg.inv(steps.T @ steps + 4 * np.eye(len(ys)))
    return covariance @ (4 * ys), np.sqrt(np.diag(covariance))


def series(steps):
    return 2 * np.sin(np.arange(steps) / 3)


@pytest.mark.parametrize("sample_ancestors", [False, True])
def test_the_enumerated_kernels_leave_the_posterior_invariant(sample_ancestors):
    target, matrix = reference.kernel(reference.hidden_markov, 4, sample_ancestors)
    assert target.astype(float) == pytest.approx(PATHS)
    assert list(target @ matrix) == list(target)
    target, matrix = reference.kernel(reference.varying, 3, sample_ancestors)
    assert list(target @ matrix) == list(target) == [0.25, 0.25, 0.5]


@both_engines
@both_samplers
def test_transitions_are_those_of_the_enumerated_kernel(method, engine):
    post = method(sticky, 0.75, **long_run(engine))
    _, matrix = reference.kernel(reference.hidden_markov, 4, method is wf.pgas)
    reference.assert_transitions(post.returns, matrix)
    assert np.array_equal(post["x"] @ [4, 2, 1], post.returns)


def test_an_ancestor_must_lead_to_the_same_addresses():
    post = wf.pgas(varying, **long_run("worlds") | {"draws": 1000})
    _, matrix = reference.kernel(reference.varying, 3, sample_ancestors=True)
    reference.assert_transitions(post.returns.astype(int), matrix)
    assert np.array_equal(np.ma.getmaskarray(post["z"]), post["b"] == 0)


@all_samplers
def test_a_recorded_latent_that_only_some_runs_have(method):
    def model():
        b = wf.sample("b", dist.Bernoulli(0.5))
        wf.observe("first", dist.Bernoulli(0.5), 1)
        z = wf.sample("z", dist.Bernoulli(0.5)) + 1 if b else 0
        wf.observe("second", dist.Bernoulli(0.2 + 0.3 * z), 1)
        return z

    post = method(model, **long_run("graph"))
    assert_chain_mean(post.returns[:, None] == np.arange(3), np.array([4, 5, 8]) / 17)
    assert np.array_equal(np.ma.getmaskarray(post["z"]), post["b"] == 0)


def test_an_ancestor_must_lead_to_the_same_shapes_and_stages():
    def model():
        k = wf.sample("k", dist.Categorical([0.25] * 4))
        wf.factor("first", 0.0, barrier=True)
        if k == 3:
            wf.factor("pause", 0.0, barrier=True)
        law = dist.Normal(0.0, 1.0) if k == 2 else dist.Bernoulli(np.full([1, 2, 1, 1][k], 0.5))
        wf.sample("z", law)
        wf.factor("last", np.log(1.0 + k), barrier=True)

    post = wf.pgas(model, keep="k", **long_run("worlds") | {"draws": 1200})
    assert_chain_mean(post["k"][:, None] == np.arange(4), np.arange(1, 5) / 10)


@every_sampler_and_engine
def test_children_of_the_retained_particle_draw_afresh(method, engine):
    def model():
        first = wf.sample(("z", 1), dist.Bernoulli(0.5))
        wf.factor(("w", 1), np.log(0.1 + 0.8 * first), barrier=True)
        second = wf.sample(("z", 2), dist.Bernoulli(0.2 + 0.6 * first))
        wf.factor(("w", 2), np.log(0.7 - 0.4 * second), barrier=True)

    assert_chain_mean(method(model, **long_run(engine))["z"], [171 / 202, 111 / 202])


@every_sampler_and_engine
def test_the_retained_particle_is_weighted_by_its_guide(method, engine):
    post = method(switching, 0.5, 0.8, **long_run(engine))
    joint = switching_joint(0.5)
    assert_chain_mean(post["high"], joint[1].sum() / joint.sum())


@both_engines
def test_constraints_and_proposals_of_a_policy_hold(engine):
    policy = wf.savepoint.Policy(constrain={"high": 1}, propose={"x": dist.Bernoulli(0.3)})
    post = wf.pgas(switching, policy=policy, **long_run(engine) | {"particles": 4})
    assert np.all(post["high"] == 1)
    assert_chain_mean(post["x"], PATHS @ DIGITS, batches=20)


@all_samplers
def test_a_model_that_is_not_markov(method):
    post = method(drifting, LEVELS, **long_run("graph") | {"particles": 4})
    draws = np.column_stack([post["drift"], post["noise"], post["x"]])
    assert_chain_mean(draws, exact_drifting(LEVELS)[1], batches=20)


@both_engines
def test_scoring_goes_on_over_a_gap_in_the_dependence(engine):
    def model():
        first = wf.sample("first", dist.Bernoulli(0.5))
        for t in range(3):
            wf.observe(
                ("y", t), dist.Bernoulli(0.3 + 0.4 * wf.sample(("x", t), dist.Bernoulli(0.5))), 1
            )
        wf.observe("last", dist.Bernoulli(0.1 + 0.8 * first), 1)

    post = wf.pgas(model, **long_run(engine))
    assert_chain_mean(post["first"], 0.9)
    assert post.stats["lookahead"] > (1.4 if engine == "graph" else 0.5)


@both_engines
def test_the_future_of_a_markov_model_is_scored_for_one_stage(engine):
    post = wf.pgas(walk, series(60), engine=engine, **BRIEF)
    assert 0.9 < post.stats["lookahead"] <= 1
    assert post.stats["update_rate"].mean() > 0.4


def test_what_a_recorded_model_only_reports_is_no_dependence():
    def model(ys):
        xs = [0.0]
        for t, y in enumerate(ys):
            xs.append(wf.sample(("x", t), dist.Normal(xs[-1], 1.0)))
            wf.deterministic(("total", t), sum(xs))
            wf.observe(("y", t), dist.Normal(xs[-1], 0.5), y)
        return xs[1:]

    post = wf.pgas(model, series(20), engine="graph", **BRIEF)
    assert post.stats["lookahead"] <= 1
    assert np.allclose(post["total"], post["x"].cumsum(axis=1))


def test_pgas_smooths_a_long_series_where_particle_gibbs_warns():
    ys = series(150)
    options = {"particles": 10, "draws": 1000, "warmup": 20, "chains": 1, "seed": 1}
    mean, sd = exact_walk(ys)
    post = wf.pgas(walk, ys, **options)
    assert_chain_mean(post["x"][:, ::15], mean[::15])
    assert post.sd("x").mean() == pytest.approx(sd.mean(), rel=0.02)
    with pytest.warns(UserWarning, match="first latents hardly ever changed"):
        wf.particle_gibbs(walk, ys, **options | {"draws": 100})


def test_ipmcmc_chooses_nodes_in_proportion_to_their_evidence():
    def model():
        wf.factor("w", np.log(1.0 + 4.0 * wf.sample("bit", dist.Bernoulli(0.5))))

    # The next run is drawn by weight from all six particles, of which five are new.
    ones = np.arange(6)
    rise = stats.binom.pmf(ones, 5, 0.5) @ (5 * ones / (4 * ones + 6))
    fall = stats.binom.pmf(ones, 5, 0.5) @ ((5 - ones) / (4 * ones + 10))
    post = wf.ipmcmc(model, nodes=3, conditional=1, **long_run("graph"))
    reference.assert_transitions(post["bit"], np.array([[1 - rise, rise], [fall, 1 - fall]]))


@every_sampler_and_engine
def test_hard_constraints_may_take_all_the_other_weight(method, engine):
    def model():
        k = wf.sample("k", dist.Categorical([0.7, 0.1, 0.2]))
        wf.observe("y", dist.Bernoulli(1.0 * (k > 0)), 1)
        wf.observe("again", dist.Bernoulli(0.5), 1)

    assert_chain_mean(method(model, **long_run(engine))["k"], 5 / 3)


@all_samplers
def test_keep_and_threads_change_no_draw(method):
    whole = method(drifting, LEVELS, threads=1, **BRIEF)
    part = method(drifting, LEVELS, keep="noise", threads=2, **BRIEF)
    assert np.array_equal(whole["noise"], part["noise"])
    assert np.array_equal(whole.returns, part.returns)
    assert "x" not in part


@pytest.mark.parametrize("method", [wf.particle_gibbs, wf.pgas])
def test_randomness_without_a_site_is_refused(method):
    def model():
        x = wf.sample("x", dist.Normal(0.0, 1.0))
        wf.observe("y", dist.Normal(x + wf.rng().normal(), 1.0), 0.5)

    with pytest.raises(wf.ModelError, match="randomness without a site"):
        method(model, **BRIEF)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        (wf.pgas, {"particles": 1}, "at least 2 particles"),
        (wf.pgas, {"keep": "typo"}, "typo"),
        (wf.particle_gibbs, {"resample_threshold": 0.5}, "no option 'resample_threshold'"),
        (wf.ipmcmc, {"resampling": "systematic"}, "no option 'resampling'"),
        (wf.ipmcmc, {"nodes": 4, "conditional": 4}, "less than nodes"),
        (wf.pgas, {"policy": wf.savepoint.Policy(kernel=lambda *_: None)}, "site kernel"),
    ],
)
def test_bad_options_are_refused(method, options, message):
    with pytest.raises(wf.OptionError, match=message):
        method(sticky, 0.75, **BRIEF | options)


@both_engines
def test_an_atom_is_not_compared_with_a_density(engine):
    def model():
        slab = wf.sample("slab", dist.Bernoulli(0.5))
        wf.factor("unit", 0.0, barrier=True)
        if slab:
            wf.sample("z", dist.Normal(0.0, 1.0))
        else:
            wf.sample("z", dist.Delta(0.0))

    with pytest.raises(wf.UnsupportedError, match=r"'z'.*different names"):
        wf.pgas(model, engine=engine, **BRIEF)
    assert_chain_mean(wf.particle_gibbs(model, **long_run(engine))["slab"], 0.5)


def test_a_model_that_no_particle_survives_names_the_site():
    with pytest.raises(wf.ZeroWeightError, match=r"no start was found.*'never'"):
        wf.pgas(lambda: wf.observe("never", dist.Bernoulli(0.0), 1), **BRIEF)


@pytest.mark.parametrize(
    ("model", "engine", "exact"),
    [
        (functools.partial(sticky, 0.75), "graph", PATHS * 73 / 800),
        (functools.partial(sticky, 0.75), "worlds", PATHS * 73 / 800),
        (switching, "graph", switching_joint(0.5).sum(axis=0)),
        (varying, "worlds", [0.5, 0.5, 1.0]),
    ],
)
def test_backward_sampling_is_unbiased_at_two_particles(model, engine, exact):
    compiled = wf.compile(model, engine=engine)
    estimates = []
    for seed in range(1000 if engine == "graph" else 250):
        post = wf.smc(compiled, particles=2, smooth=2, resample_threshold=0.9, seed=seed)
        shares = np.bincount(post.returns.astype(int), post.weights, len(exact))
        estimates.append(np.exp(post.log_evidence) * shares)
    assert_unbiased(estimates, exact)


def test_backward_sampling_keeps_early_states_diverse():
    ys = series(200)
    post = wf.smc(walk, ys, particles=300, smooth=200, filtered="x", seed=1)
    mean, sd = exact_walk(ys)
    assert post["x"].shape == (200, 200)
    assert len(np.unique(post["x"][:, 0])) > 50
    assert np.sqrt(np.mean(((post.mean("x") - mean) / sd) ** 2)) < 0.2
    assert post.filtered.mean("x")[-1] == pytest.approx(mean[-1], abs=0.2)
