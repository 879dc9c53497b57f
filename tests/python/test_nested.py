"""SMC² against exact answers, with two particles in each filter, on both engines."""

import numpy as np
import pytest

import worldfork as wf
from state_space import (
    LEVELS,
    assert_unbiased,
    drifting,
    either_law,
    exact_drifting,
    switching,
    switching_joint,
)
from worldfork import dist

pytestmark = pytest.mark.parametrize("engine", ["graph", "worlds"])


def weighted_sums(model, *args, engine, features, runs=None, **options):
    """For each run, the evidence, and the evidence times the mean of each feature."""
    compiled = wf.compile(model, *args, engine=engine)
    rows = []
    for seed in range(runs or (1500 if engine == "graph" else 100)):
        try:
            post = wf.smc2(compiled, particles=2, seed=seed, **options)
            rows.append(np.exp(post.log_evidence) * np.append(1, post.weights @ features(post)))
        except wf.ZeroWeightError:
            rows.append(0)
    return np.array(np.broadcast_arrays(*rows))


@pytest.mark.parametrize(("prior", "guide"), [(0.5, None), (0.85, 0.3)])
def test_evidence_and_posterior_are_unbiased(engine, prior, guide):
    sums = weighted_sums(
        switching,
        prior,
        guide,
        engine=engine,
        parameters="high",
        parameter_particles=4,
        parameter_threshold=1,
        resample_threshold=1,
        moves=1,
        step_size=3.0,
        features=lambda post: np.column_stack([post["high"], post["x"]]),
    )
    joint = switching_joint(prior)
    bits = (np.arange(8)[:, None] >> [2, 1, 0]) & 1
    assert_unbiased(sums, [joint.sum(), joint[1].sum(), *(joint.sum(axis=0) @ bits)])


def test_continuous_parameters(engine):
    sums = weighted_sums(
        drifting,
        LEVELS,
        engine=engine,
        parameters=["drift", "noise"],
        parameter_particles=5,
        parameter_threshold=0.8,
        step_size=0.5,
        features=lambda post: np.column_stack([post["drift"], post["noise"], post["x"]]),
    )
    evidence, means = exact_drifting(LEVELS)
    assert_unbiased(sums, evidence * np.append(1, means))


def test_fitted_steps_keep_the_parameters_diverse(engine):
    def model(ys):
        mean = wf.sample("mean", dist.Normal(0.0, 0.01))
        for t, y in enumerate(ys):
            wf.observe(("y", t), dist.Normal(mean, 0.001), y)

    post = wf.smc2(model, [0.002] * 12, parameters="mean", particles=1, seed=1, engine=engine)
    assert len(np.unique(post["mean"])) > 60
    assert 0.3 < post.stats["acceptance_rate"] < 0.7


def test_a_prior_and_a_guide_that_use_an_earlier_parameter(engine):
    def model():
        top = wf.sample("top", dist.Uniform(1.0, 3.0))
        under = wf.sample("under", dist.Uniform(0.0, top), proposal=dist.Uniform(-1.0, 2 * top))
        wf.factor("w", np.log(under), barrier=True)

    sums = weighted_sums(
        model,
        engine=engine,
        parameters=["top", "under"],
        parameter_particles=20,
        moves=0,
        runs=100,
        features=lambda post: post["top"],
    )
    assert_unbiased(sums, [1, 13 / 6])


def test_a_filter_with_no_possible_particle_is_a_zero_weight(engine):
    def model(y):
        top = wf.sample("top", dist.Uniform(0.0, 4.0))
        wf.observe("y", dist.Uniform(0.0, wf.sample("x", dist.Uniform(0.0, top))), y)

    options = {"parameters": "top", "engine": engine, "parameter_particles": 8}
    sums = weighted_sums(model, 2.0, features=lambda post: post["top"], step_size=1.0, **options)
    assert_unbiased(sums, [np.log(2) ** 2 / 8, np.log(2) - 0.5])
    post = wf.smc2(model, 2.0, parameter_threshold=0, seed=1, particles=20, **options)
    assert post.weights.min() == 0
    assert post["x"].min() >= 2
    with pytest.raises(wf.ZeroWeightError, match="site 'y'"):
        wf.smc2(model, 5.0, particles=2, **options)


def test_copies_of_a_filter_go_their_own_ways(engine):
    post = wf.smc2(
        drifting,
        LEVELS,
        parameters=["drift", "noise"],
        parameter_particles=20,
        particles=1,
        parameter_threshold=1,
        moves=0,
        seed=1,
        engine=engine,
    )
    assert len(np.unique(post["x"][:, -1])) > len(np.unique(post["drift"]))


def test_parameters_must_come_first(engine):
    def late():
        wf.observe("y", dist.Normal(wf.sample("a", dist.Normal(0.0, 1.0)), 1.0), 0.5)
        wf.sample("b", dist.Normal(0.0, 1.0))

    options = {"particles": 2, "parameter_particles": 4, "engine": engine}
    with pytest.raises(wf.UnsupportedError, match=r"'noise'.*comes after site 'drift'"):
        wf.smc2(drifting, LEVELS, parameters="noise", **options)
    for parameters in ("b", ["a", "b"], wf.select.all()):
        with pytest.raises(wf.UnsupportedError, match=r"'b'.*comes after an observation"):
            wf.smc2(late, parameters=parameters, **options)
    with pytest.raises(wf.OptionError, match="parameters names 'c'"):
        wf.smc2(late, parameters=["a", "c"], **options)


def test_the_order_is_checked_in_every_run(engine):
    def model():
        if wf.sample("a", dist.Normal(0.0, 0.1)) > 0.5:  # only a move gets here
            wf.sample("x", dist.Normal(0.0, 1.0))
        wf.observe("y", dist.Normal(wf.sample("b", dist.Normal(0.0, 1.0)), 1.0), 0.5)

    with pytest.raises(wf.UnsupportedError, match=r"'b'.*comes after site 'x'"):
        wf.smc2(
            model,
            parameters=["a", "b"],
            particles=2,
            parameter_threshold=1,
            step_size=1.0,
            seed=1,
            engine="auto" if engine == "graph" else engine,
        )


def test_a_parameter_with_a_law_in_each_arm_of_a_branch(engine):
    sums = weighted_sums(
        either_law,
        engine=engine,
        parameters=["scale", "a", "b"],
        parameter_particles=10,
        runs=100,
        features=lambda post: post["a"],
    )
    assert_unbiased(sums, [0.4, 0.15])
