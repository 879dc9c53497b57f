"""PMMH and PIMH against exact answers, with very few particles, on both engines."""

from collections import Counter

import numpy as np
import pytest
from scipy import integrate, stats

import worldfork as wf
from fixtures import varying
from state_space import (
    LEVELS,
    PATHS,
    assert_chain_mean,
    drifting,
    either_law,
    exact_drifting,
    sticky,
    switching,
    switching_joint,
)
from worldfork import dist

both_engines = pytest.mark.parametrize("engine", ["graph", "worlds"])
BRIEF = {"particles": 10, "draws": 20, "warmup": 20, "chains": 2, "seed": 1}


def long_run(engine, particles=2):
    draws = 20_000 if engine == "graph" else 1500
    return {
        "particles": particles,
        "draws": draws,
        "warmup": 300,
        "chains": 2,
        "seed": 1,
        "engine": engine,
    }


def test_the_enumerated_reference_has_the_published_answers():
    joint = switching_joint(0.5)
    assert joint.sum() == pytest.approx(109 / 800)
    assert joint[1].sum() / joint.sum() == pytest.approx(73 / 218)
    assert joint[1] / joint[1].sum() == pytest.approx(PATHS)


@both_engines
def test_pimh_draws_the_posterior_of_paths(engine):
    post = wf.pimh(sticky, 0.75, resample_threshold=1, **long_run(engine))
    assert_chain_mean(post.returns[:, None] == np.arange(8), PATHS)
    assert np.array_equal(post["x"] @ [4, 2, 1], post.returns)


@both_engines
def test_pimh_accepts_from_five_to_two_with_probability_two_fifths(engine):
    def model():
        wf.factor("w", np.log(2.0 + 3.0 * wf.sample("bit", dist.Bernoulli(0.5))), barrier=True)

    post = wf.pimh(model, **long_run(engine, particles=1) | {"chains": 1})
    bits = post["bit"]
    fell = bits[1:][bits[:-1] == 1] == 0
    assert stats.binomtest(fell.sum(), len(fell), 0.5 * 0.4).pvalue > 1e-4
    assert post.stats["accepted"][1:][bits[:-1] == 0].all()
    assert np.allclose(post.stats["lp"], np.log(2 + 3 * bits))


def test_pimh_masks_the_sites_that_a_run_lacks():
    post = wf.pimh(varying, **long_run("worlds"))
    assert_chain_mean(post.returns[:, None] == np.arange(3), [0.25, 0.25, 0.5])
    assert np.array_equal(post["z"].filled(-1), post.returns - 1)


@both_engines
@pytest.mark.parametrize(("prior", "guide"), [(0.5, None), (0.85, 0.3)])
def test_pmmh_moves_a_discrete_parameter(engine, prior, guide):
    post = wf.pmmh(switching, prior, guide, parameters="high", **long_run(engine))
    joint = switching_joint(prior) / switching_joint(prior).sum()
    assert_chain_mean(post["high"], joint[1].sum())
    assert_chain_mean(post.returns[:, None] == np.arange(8), joint.sum(axis=0))


@both_engines
def test_pmmh_draws_parameters_and_paths(engine):
    post = wf.pmmh(drifting, LEVELS, parameters=["drift", "noise"], **long_run(engine))
    values = np.column_stack([post["drift"], post["noise"], post["x"]])
    assert_chain_mean(values, exact_drifting(LEVELS)[1])
    assert np.array_equal(post.returns, post["x"][:, -1])
    # A rejection repeats the draw and its estimate, which is never recomputed.
    for series in (post["drift"], post["x"][:, 2], post.stats["lp"]):
        changed = np.diff(series.reshape(2, -1)) != 0
        assert np.array_equal(changed, post.stats["accepted"].reshape(2, -1)[:, 1:])
    with pytest.raises(wf.UnsupportedError, match="evidence"):
        _ = post.log_evidence


@both_engines
def test_bounds_that_depend_on_a_parameter_and_a_simplex(engine):
    def model():
        top = wf.sample("top", dist.Uniform(1.0, 3.0))
        wf.sample("under", dist.Uniform(0.0, top))
        shares = wf.sample("shares", dist.Dirichlet([1.0, 2.0, 3.0]))
        wf.observe("y", dist.Categorical(shares), 0)

    post = wf.pmmh(model, parameters=["top", "under", "shares"], **long_run(engine, particles=1))
    values = np.column_stack([post["top"], post["under"], post["shares"]])
    assert_chain_mean(values, [2, 1, 2 / 7, 2 / 7, 3 / 7], batches=20)


@both_engines
def test_an_improper_prior(engine):
    def model():
        mean = wf.sample("mean", dist.Flat())
        rate = wf.sample("rate", dist.Flat(low=0.0))
        wf.observe("y", dist.Normal(wf.sample("x", dist.Normal(mean, 0.5)), 1.0), 7.0)
        wf.observe("n", dist.Poisson(rate), 3)

    post = wf.pmmh(model, parameters=["mean", "rate"], **long_run(engine))
    assert_chain_mean(np.column_stack([post["mean"], post["rate"]]), [7, 4])


@both_engines
def test_a_filter_with_no_possible_particle_is_a_rejection(engine):
    def model():
        top = wf.sample("top", dist.Uniform(0.0, 4.0))
        wf.observe("y", dist.Uniform(0.0, wf.sample("x", dist.Uniform(0.0, top))), 2.0)

    post = wf.pmmh(model, parameters="top", **long_run(engine))
    mass, moment = (integrate.quad(lambda t, k=k: np.log(t / 2) * t**k, 2, 4)[0] for k in (-1, 0))
    assert_chain_mean(post["top"], moment / mass)
    assert post["x"].min() >= 2


@both_engines
def test_an_invalid_parameter_takes_only_its_own_particle(engine):
    def model():
        mean = wf.sample("mean", dist.Normal(0.0, 1.0))
        wf.sample("z", dist.Normal(0.0, wf.sample("scale", dist.Normal(mean, 1.0))))

    with pytest.warns(wf.InferenceWarning, match="impossible; the first: site 'z'.*positive"):
        post = wf.pmmh(model, parameters="mean", **long_run(engine, particles=3))
    assert_chain_mean(post["mean"], 1 / np.sqrt(np.pi))  # given that mean + noise > 0
    assert post.stats["invalid"] > 0
    with pytest.raises(wf.NumericalError, match="site 'z'"):
        wf.pimh(model, engine=engine, **BRIEF)


@both_engines
def test_no_start_is_an_error_that_names_the_site(engine):
    def impossible():
        wf.observe("y", dist.Uniform(0.0, wf.sample("x", dist.Uniform(0.0, 1.0))), 2.0)

    def invalid():
        wf.observe("y", dist.Normal(0.0, -wf.sample("x", dist.Uniform(0.0, 1.0))), 2.0)

    with pytest.raises(wf.ZeroWeightError, match=r"no start.*site 'y'"):
        wf.pmmh(impossible, parameters="x", engine=engine, **BRIEF)
    with pytest.raises(wf.ZeroWeightError, match=r"no start.*site 'y'"):
        wf.pimh(impossible, engine=engine, **BRIEF)
    with pytest.raises(wf.NumericalError, match=r"no start.*site 'y'"):
        wf.pmmh(invalid, parameters="x", engine=engine, **BRIEF)


def test_the_steps_adapt_to_scales_and_correlation():
    def model():
        wide = wf.sample("wide", dist.Normal(0.0, 1000.0))
        narrow = wf.sample("narrow", dist.Normal(0.0, 0.01))
        tied = wf.sample("tied", dist.Normal(100 * narrow, 0.1))
        wf.observe("y", dist.Normal(wf.sample("x", dist.Normal(0.0, 1.0)), 1.0), 1.0)
        return wide + tied

    post = wf.pmmh(model, parameters=["wide", "narrow", "tied"], particles=4, seed=1)
    assert post.summary(["wide", "narrow", "tied"])["ess_bulk"].min() > 100


@both_engines
def test_init_and_a_fixed_step(engine):
    starts = [{"drift": 0.3, "noise": 2.0}, {"drift": -0.3, "noise": 1.0}]
    options = BRIEF | {"engine": engine, "keep": "noise"}
    post = wf.pmmh(
        drifting, LEVELS, parameters=["drift", "noise"], init=starts, step_size=1e-6, **options
    )
    assert post.names == ["noise"]
    assert np.allclose(post["noise"].reshape(2, -1), [[2], [1]], atol=1e-4)
    assert np.ptp(post["noise"][:20]) > 0


def test_new_parameters_neither_record_nor_lower_the_model_again():
    calls = Counter()
    count = wf.shared(lambda what: calls.update([what]))

    class Noise(dist.Distribution):
        def __init__(self, x):
            self.x = x

        def log_prob(self, y):
            count("lowered")
            return -0.5 * (y - self.x) ** 2

    def model():
        count("ran")
        x, scale = 0.0, wf.sample("scale", dist.LogNormal(0.0, 1.0))
        for t, y in enumerate(LEVELS):
            x = wf.sample(("x", t), dist.Normal(x, scale))
            wf.observe(("y", t), Noise(x), y)

    def work(steps):
        calls.clear()
        options = BRIEF | {"draws": steps, "warmup": steps, "chains": 1, "engine": "graph"}
        return len(set(wf.pmmh(model, parameters="scale", **options)["scale"])), dict(calls)

    (_, little), (values, much) = work(1), work(200)
    assert values > 20
    assert little == much


def test_threads_change_nothing():
    runs = wf.compile(drifting, LEVELS)
    options = BRIEF | {"chains": 3, "parameters": ["drift", "noise"]}
    one, three = (wf.pmmh(runs, threads=threads, **options)["x"] for threads in (1, 3))
    assert np.array_equal(one, three)
    assert not np.array_equal(one[:20], one[20:40])


@both_engines
def test_an_interruption_returns_the_draws_so_far(engine):
    def interrupt(done, total):
        assert total == 2 * 10**7
        if done > 200:
            raise KeyboardInterrupt

    options = BRIEF | {"draws": 10**7, "warmup": 0, "engine": engine, "threads": 1}
    with pytest.warns(wf.InferenceWarning, match="interrupted"):
        post = wf.pmmh(drifting, LEVELS, parameters="drift", progress=interrupt, **options)
    assert 200 <= len(post) < 10**7
    assert post["x"].shape == (len(post), 4)


def test_a_parameter_that_some_runs_lack_is_refused():
    def model():
        if wf.sample("on", dist.Bernoulli(0.5)):
            wf.sample("level", dist.Normal(0.0, 1.0))

    with pytest.raises(wf.UnsupportedError, match=r"'level'.*some runs do not reach it"):
        wf.pmmh(model, parameters=["on", "level"], **BRIEF | {"draws": 500})


@both_engines
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"parameters": "drfit"}, wf.OptionError, "parameters names 'drfit'"),
        ({"parameters": ["drift", "y"]}, wf.OptionError, "parameters names 'y'"),
        ({"parameters": ()}, wf.OptionError, "parameters"),
        ({"keep": "z"}, wf.OptionError, "keep names 'z'"),
        ({"init": {"noise": 1.0}}, wf.OptionError, "not among the parameters"),
        ({"init": [{}] * 3}, wf.OptionError, "3 starts for 2 chains"),
        ({"step_size": 0}, wf.OptionError, "step_size"),
        ({"filtered": True}, wf.OptionError, "no option 'filtered'"),
        ({"draws": 10**6, "limits": wf.Limits(memory=20_000)}, wf.LimitError, "kept draws"),
    ],
)
def test_bad_options(engine, options, error, message):
    with pytest.raises(error, match=message):
        wf.pmmh(drifting, LEVELS, engine=engine, **BRIEF | {"parameters": "drift"} | options)


@pytest.mark.parametrize("method", [wf.pmmh, wf.smc2])
def test_parameters_too_many_for_a_covariance_are_refused(method):
    def wide():
        wf.observe("y", dist.Normal(wf.sample("b", dist.Normal(0, 1), shape=1000).sum(), 1), 0.0)

    with pytest.raises(wf.LimitError, match="1000 coordinates"):
        method(wide, parameters="b", particles=2, limits=wf.Limits(memory=10**7), seed=1)


@both_engines
def test_a_parameter_with_a_law_in_each_arm_of_a_branch(engine):
    post = wf.pmmh(either_law, parameters=["scale", "a", "b"], **long_run(engine, particles=1))
    assert_chain_mean(post["a"], 0.375, batches=20)
