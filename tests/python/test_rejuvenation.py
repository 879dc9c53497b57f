"""Resample-move and SMCP3, in filters and in conditional chains, on both engines."""

import functools

import numpy as np
import pytest

import moves_reference as reference
import worldfork as wf
from state_space import (
    DIGITS,
    FLIP,
    LEVELS,
    PATHS,
    assert_chain_mean,
    assert_unbiased,
    drifting,
    exact_drifting,
    sticky,
    sticky_without_last_barrier,
)
from worldfork import dist, kernels

both_engines = pytest.mark.parametrize("engine", ["graph", "worlds"])


def masses(model, engine, outcomes, runs=250, **options):
    """Independent estimates of the joint probability of the data with each return value."""
    compiled = wf.compile(model, engine=engine)
    estimates = []
    for seed in range(runs):
        post = wf.smc(compiled, particles=2, resample_threshold=1, seed=seed, **options)
        shares = np.bincount(post.returns.astype(int), post.weights, outcomes)
        estimates.append(np.exp(post.log_evidence) * shares)
    return estimates


def geometric():
    """Runs of one to three stages, whose joint probabilities with the data are 1, 1 and 2."""
    for n in range(3):
        stop = n == 2 or wf.sample(("stop", n), dist.Bernoulli(0.5))
        wf.factor(("w", n), np.log(2.0), barrier=True)
        if stop:
            break
    return n


def location(ys):
    mu = wf.sample("mu", dist.Normal(0.0, 3.0))
    wf.deterministic("twice", 2 * mu)
    for t, y in enumerate(ys):
        wf.observe(("y", t), dist.Normal(mu, 1.0), y)
    return mu


def exact_location(ys):
    """The mean and standard deviation after each datum."""
    precision = 1 / 9 + np.arange(1, len(ys) + 1)
    return np.cumsum(ys) / precision, precision**-0.5


@both_engines
@pytest.mark.parametrize(
    "options",
    [
        {"rejuvenate": 2},
        {"rejuvenate": FLIP},
        {"rejuvenate": kernels.gibbs(), "lag": 2},
        {"rejuvenate": True, "anchors": [("x", 0)]},
    ],
)
def test_moves_leave_the_estimates_unbiased_at_two_particles(options, engine):
    estimates = masses(functools.partial(sticky, 0.75), engine, 8, **options)
    events = np.hstack([DIGITS, 1 - DIGITS])  # single paths are too rare for so few runs
    assert_unbiased(estimates @ events, PATHS @ events * 73 / 800)


@both_engines
def test_particles_that_moved_go_on_independently(engine):
    def model():
        wf.sample("k", dist.Categorical([0.25] * 4))
        wf.factor("unit", 0.0, barrier=True)
        wf.sample("later", dist.Normal(0.0, 1.0))

    options = {"particles": 50, "resample_threshold": 1, "seed": 1, "engine": engine}
    assert len(np.unique(wf.smc(model, rejuvenate=kernels.gibbs(), **options)["later"])) == 50


def test_moves_between_runs_of_different_lengths():
    assert_unbiased(masses(geometric, "auto", 3, runs=500, rejuvenate=3), [1, 1, 2])


@both_engines
@pytest.mark.parametrize(
    "kernel", [kernels.random_walk(scale=0.3), kernels.slice(width=0.5), kernels.automatic()]
)
def test_moves_keep_a_fixed_parameter_diverse(kernel, engine):
    ys = np.linspace(0, 3, 25)
    options = {"particles": 200, "seed": 1, "engine": engine, "resample_threshold": 0.8}
    post = wf.smc(location, ys, rejuvenate=kernel, filtered="mu", **options)
    mean, sd = exact_location(ys)
    assert len(np.unique(post["mu"])) > 3 * len(np.unique(wf.smc(location, ys, **options)["mu"]))
    assert np.all(np.abs(post.filtered.mean("mu") - mean) < 0.75 * sd)
    assert post.sd("mu") == pytest.approx(sd[-1], rel=0.3)
    assert np.array_equal(post["mu"], post.returns)
    assert np.allclose(post["twice"], 2 * post["mu"])


def test_a_gradient_kernel_moves_particles():
    ys = np.linspace(0, 3, 25)
    post = wf.smc(location, ys, rejuvenate=kernels.hmc(steps=3, step_size=0.15), seed=1)
    assert post.mean("mu") == pytest.approx(exact_location(ys)[0][-1], abs=0.05)
    assert len(np.unique(post["mu"])) > 500


@both_engines
@pytest.mark.parametrize(
    ("options", "moved"),
    [
        ({}, [0, 0, 1, 0, 1, 2]),
        ({"lag": 1}, [0, 1, 2]),
        ({"lag": 2}, [0, 0, 1, 1, 2]),
        ({"anchors": [("x", 1)]}, [1, 1]),
        ({"anchors": lambda name: name[1] != 1}, [0, 0, 0, 2]),
    ],
)
def test_only_anchored_latents_move(options, moved, engine):
    def model():
        for t in range(3):
            wf.observe(("y", t), dist.Normal(wf.sample(("x", t), dist.Uniform(t, t + 1)), 1.0), 0.0)

    seen = []

    def propose(value, _):
        seen.append(int(value))
        return dist.Normal(value + 10, 0.1)

    kernel = kernels.custom("x", propose)
    wf.smc(model, particles=1, resample_threshold=1, rejuvenate=kernel, engine=engine, **options)
    assert seen == moved


@both_engines
def test_moves_respect_constraints_and_keep(engine):
    policy = wf.savepoint.Policy(constrain={"noise": 1.5})
    options = {"particles": 50, "resample_threshold": 1, "seed": 1, "engine": engine}
    post = wf.smc(
        drifting, LEVELS, rejuvenate=2, policy=policy, keep="noise", filtered="x", **options
    )
    assert np.all(post["noise"] == 1.5)
    assert "x" not in post
    assert 0 < post.stats["move_acceptance_rate"] < 1


def uniform():
    wf.sample("x", dist.Uniform(0.0, 1.0))
    wf.factor("unit", 0.0, barrier=True)


def shift(half_width, restricted):
    def forward(_):
        wf.sample("step", dist.Uniform(-half_width, half_width))

    def inside(run):
        wf.sample("step", dist.Uniform(max(-half_width, -run["x"]), min(half_width, 1 - run["x"])))

    def jump(run, drawn):
        return {"x": run["x"] + drawn["step"]}, {"step": -drawn["step"]}, 0.0

    return kernels.smcp3(forward, inside if restricted else forward, jump)


@both_engines
@pytest.mark.parametrize(("restricted", "evidence"), [(False, 1 - 0.6 / 2), (True, 1.0)])
def test_smcp3_loses_the_mass_that_its_way_back_puts_outside(restricted, evidence, engine):
    options = {"particles": 100, "smcp3": shift(0.6, restricted), "engine": engine}
    estimates = [np.exp(wf.smc(uniform, seed=seed, **options).log_evidence) for seed in range(30)]
    assert_unbiased(estimates, evidence)


@both_engines
def test_smcp3_counts_the_jacobian(engine):
    def to_posterior(run, _):
        return {"mu": 0.9 + run["mu"] * np.sqrt(0.1)}, {}, np.log(np.sqrt(0.1))

    kernel = kernels.smcp3(lambda _: None, lambda _: None, to_posterior)
    post = wf.smc(location, [1.0], particles=20, smcp3=kernel, seed=1, engine=engine)
    # The map takes the prior to the posterior, so the weights are the likelihoods times a constant.
    plain = wf.smc(location, [1.0], particles=20, resample_threshold=0, seed=1, engine=engine)
    assert post.stats["ess_history"][0] == pytest.approx(20)
    assert plain.stats["ess_history"][0] < 15
    assert post.log_evidence == pytest.approx(dist.Normal(0.0, np.sqrt(10)).log_prob(1.0))


@both_engines
@pytest.mark.parametrize(
    ("method", "scan"),
    [(wf.particle_gibbs, "random"), (wf.particle_gibbs, "sweep"), (wf.pgas, "random")],
)
def test_moves_inside_conditional_chains(method, scan, engine):
    draws = 3000 if engine == "graph" else 400
    options = {"particles": 2, "draws": draws, "warmup": 20, "chains": 1, "seed": 1}
    kernel = kernels.gibbs(scan=scan)
    post = method(sticky, 0.75, rejuvenate=kernel, engine=engine, **options)
    assert_chain_mean(post["x"], PATHS @ DIGITS, batches=20)
    assert np.array_equal(post["x"] @ [4, 2, 1], post.returns)


@pytest.mark.parametrize("method", [wf.particle_gibbs, wf.pgas])
def test_moves_inside_chains_over_runs_of_different_lengths(method):
    post = method(geometric, rejuvenate=2, particles=2, draws=600, warmup=20, chains=1, seed=1)
    assert_chain_mean(post.returns[:, None] == np.arange(3), [0.25, 0.25, 0.5])


@both_engines
def test_a_reversible_kernel_carries_a_parameter_through_particle_gibbs(engine):
    ys = np.linspace(0, 3, 8)
    kernel = kernels.random_walk(scale=0.5, scan="random")
    options = {"particles": 2, "draws": 1200 if engine == "graph" else 200, "warmup": 20}
    post = wf.particle_gibbs(
        location, ys, rejuvenate=kernel, chains=1, seed=1, engine=engine, **options
    )
    mean, sd = (exact[-1] for exact in exact_location(ys))
    assert_chain_mean(np.column_stack([post["mu"], (post["mu"] - mean) ** 2]), [mean, sd**2])
    assert post.stats["update_rate"].mean() > 0.35  # the retained run itself is drawn half the time


def test_moves_that_change_the_sites_inside_particle_gibbs():
    def model():
        many = wf.sample("many", dist.Bernoulli(0.5))
        n = wf.sample("n", dist.Poisson(0.5) if many else dist.Bernoulli(0.5))
        if many:
            wf.sample("extra", dist.Normal(0.0, 1.0))
        wf.factor("first", np.log(2.0) * (n == 0), barrier=True)
        wf.factor("second", np.log(2.0) * many, barrier=True)

    options = {"particles": 2, "draws": 600, "warmup": 20, "chains": 1, "seed": 1}
    post = wf.particle_gibbs(model, rejuvenate=2, engine="worlds", **options)
    odds = 2 * (1 + np.exp(-0.5)) / 1.5
    assert_chain_mean(post["many"], odds / (1 + odds))


def test_moves_of_continuous_parameters_inside_pgas():
    kernel = kernels.random_walk(["drift", "noise"], scale=0.3)
    post = wf.pgas(
        drifting, LEVELS, rejuvenate=kernel, particles=4, draws=2000, warmup=50, chains=1, seed=1
    )
    draws = np.column_stack([post["drift"], post["noise"], post["x"]])
    assert_chain_mean(draws, exact_drifting(LEVELS)[1], batches=20)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lag": 2}, "without rejuvenate"),
        ({"rejuvenate": 1, "anchors": "typo"}, "typo"),
        ({"rejuvenate": 1, "anchors": lambda _: False}, "anchors matched no latent"),
        ({"rejuvenate": kernels.prior("typo"), "resample_threshold": 1}, "typo"),
        ({"rejuvenate": 1, "resample_threshold": 0}, "never resampled"),
        ({"rejuvenate": kernels.nuts()}, "no warm-up"),
        ({"rejuvenate": "yes"}, "rejuvenate must be"),
        ({"rejuvenate": 1, "smooth": 5}, "smooth"),
        ({"rejuvenate": shift(0.1, False), "resample_threshold": 1}, r"smc\(smcp3="),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(wf.OptionError, match=message):
        wf.smc(sticky, 0.75, particles=10, seed=1, **options)


def test_smcp3_is_refused_in_chains():
    with pytest.raises(wf.OptionError, match="smcp3"):
        wf.pgas(uniform, smcp3=shift(0.1, False))
    with pytest.raises(wf.OptionError, match="smcp3"):
        wf.mcmc(uniform, kernel=shift(0.1, False))


def test_the_enumerated_moves_inside_pgas_leave_the_posterior_invariant():
    target, matrix = reference.target(), reference.kernel()
    assert len(target) == 96
    assert list(target @ matrix) == list(target)
    assert (target @ reference.runs_of_records()).astype(float) == pytest.approx(PATHS)
    moduli = np.sort(np.abs(np.linalg.eigvals(matrix.astype(float))))
    assert moduli[-2] == pytest.approx(0.743, abs=5e-4)


def test_scoring_an_ancestor_without_its_moves_would_be_biased():
    matrix = reference.kernel(skip_moves_in_scores=True).astype(float)
    limit = np.linalg.matrix_power(matrix, 500)[0] @ reference.runs_of_records()
    assert np.abs(limit - PATHS).sum() / 2 == pytest.approx(0.0625, abs=5e-5)


@both_engines
def test_pgas_with_moves_takes_the_steps_of_the_enumerated_kernel(engine):
    draws = 6001 if engine == "graph" else 601
    options = {"particles": 2, "draws": draws, "warmup": 20, "chains": 1, "seed": 1}
    bits = wf.pgas(sticky_without_last_barrier, rejuvenate=FLIP, engine=engine, **options)["x"]
    of_records = reference.runs_of_records() @ DIGITS
    steps = (reference.target()[:, None] * reference.kernel()).astype(float)
    changes = np.einsum("ij,ijk->k", steps, of_records[:, None] != of_records)
    assert_chain_mean(bits[1:], PATHS @ DIGITS, batches=20)
    assert_chain_mean(1.0 * (bits[1:] != bits[:-1]), changes, batches=20)
