import os
import signal

import numpy as np
import pytest
from scipy import special, stats

import fixtures
import tempering_models as models
import worldfork as wf
from tempering_models import EXACT, assert_exact
from worldfork import dist, kernels

TRACES = {"kernel": kernels.automatic()}


def repeat(model, *args, runs=12, engine="auto", **options):
    compiled = wf.compile(model, *args, engine=engine)
    return [wf.tempered_smc(compiled, seed=seed, **options) for seed in range(runs)]


@pytest.mark.parametrize("model", EXACT, ids=lambda model: model.__name__)
def test_defaults_are_exact_on_vectors(model):
    assert_exact(repeat(model), *EXACT[model], most_sd=0.25)


@pytest.mark.parametrize("model", [model for model in EXACT if model is not models.mixture])
def test_traces_on_the_graph_are_exact(model):
    assert_exact(repeat(model, runs=12, particles=200, **TRACES), *EXACT[model])


def test_traces_weigh_separate_modes():
    post = wf.tempered_smc(models.mixture, particles=5000, steps=4, seed=1, **TRACES)
    error = 4 * post.stats["log_evidence_se"]  # mostly that of the heavier mode's mass
    assert error < 1
    assert post.log_evidence == pytest.approx(models.MIXTURE_EVIDENCE, abs=error)
    odds = special.logit([post.mean(), models.MIXTURE_MASS])
    assert odds[0] == pytest.approx(odds[1], abs=error / models.MIXTURE_MASS)


@pytest.mark.parametrize(
    "model", [models.count, models.underflow, models.dependent, models.walled, models.vague]
)
def test_traces_on_the_worlds_engine_are_exact(model):
    runs = repeat(model, runs=8, particles=100, engine="worlds")
    assert runs[0].engine == "worlds"
    assert_exact(runs, *EXACT[model], most_sd=0.8)


@pytest.mark.parametrize("options", [{}, TRACES, {"engine": "worlds"}])
def test_a_dependent_support_moves_with_its_parent(options):
    post = wf.tempered_smc(models.dependent, particles=200, steps=5, seed=1, **options)
    assert np.all(post["b"] < post["a"])


@pytest.mark.parametrize("moves", ["auto", "random_walk", "independent", "hmc"])
@pytest.mark.parametrize("waste_free", [None, 10])
def test_each_move_is_exact_on_a_correlated_regression(moves, waste_free):
    data, mean, evidence = models.regression_case(12, 5)
    runs = repeat(models.regression, *data, particles=500, moves=moves, waste_free=waste_free)
    assert_exact(runs, mean, evidence)


@pytest.mark.parametrize("moves", ["random_walk", "independent", "hmc"])
def test_many_moves_leave_a_skewed_target_as_it_is(moves):
    def skewed():
        return wf.sample("x", dist.Gamma(1.5, rate=1.0), shape=9)

    post = wf.tempered_smc(skewed, particles=2000, moves=moves, steps=20, seed=1)
    assert post.stats["acceptance"][0] > 0.1
    assert stats.kstest(post["x"].ravel(), stats.gamma(1.5).cdf).pvalue > 1e-4


def test_many_dimensions_leave_the_evidence_unbiased():
    data, mean, evidence = models.regression_case(30, 20)
    assert_exact(repeat(models.regression, *data, runs=6, particles=500), mean, evidence, 0.8)


@pytest.mark.parametrize("engine", ["auto", "worlds"])
@pytest.mark.parametrize("waste_free", [None, 4])
def test_discrete_and_varying_models(engine, waste_free):
    options = {"runs": 12, "particles": 100, "engine": engine, "waste_free": waste_free}
    assert_exact(repeat(fixtures.varying, **options), 1.25, np.log(2))
    runs = repeat(fixtures.hidden_markov, fixtures.H_DATA, **options)
    assert_exact(runs, fixtures.H_POSTERIOR @ np.arange(8), np.log(fixtures.H_EVIDENCE))


def test_a_random_number_of_latents():
    def total():
        n = wf.sample("n", dist.DiscreteUniform(1, 3))
        xs = [wf.sample(("x", i), dist.Normal(0.0, 1.0)) for i in range(n)]
        wf.observe("y", dist.Normal(sum(xs), 0.5), 3.0)
        return n

    each = stats.norm.pdf(3, 0, np.sqrt(np.arange(1, 4) + 0.25)) / 3
    runs = repeat(total, runs=8, particles=100)
    assert_exact(runs, each @ np.arange(1, 4) / each.sum(), np.log(each.sum()))


@pytest.mark.parametrize("options", [{}, TRACES])
def test_a_guide_leaves_the_answer_as_it_is(options):
    def guided():
        mu = wf.sample("mu", dist.Normal(0.0, 1.0), proposal=dist.Normal(-1.0, 2.0))
        wf.observe("y", dist.Normal(mu, 1.0), 1.0)
        return mu

    assert_exact(repeat(guided, particles=200, **options), 0.5, models.G_EVIDENCE)


def test_the_gaussian_path_has_the_ladder_that_theory_gives():
    def evidence(beta):  # of N(0, 1) times N(1; mu, 1) to that power, up to a factor of c^beta
        return np.exp(-0.5 * beta / (1 + beta)) / np.sqrt(1 + beta)

    post = wf.tempered_smc(fixtures.gaussian, particles=50_000, target_ess=0.98, seed=1)
    betas = post.stats["betas"]
    assert (betas[0], betas[-1]) == (0, 1)
    assert len(betas) > 3
    low, high = betas[:-2], betas[1:-1]
    shares = evidence(high) ** 2 / evidence(low) / evidence(2 * high - low)
    assert shares == pytest.approx(0.98, abs=0.001)
    assert post.stats["ess_history"][:-1] == pytest.approx(49_000, rel=1e-3)
    assert len(post.stats["acceptance"]) == len(post.stats["steps"]) == len(betas) - 1
    assert post.sd("mu") == pytest.approx(np.sqrt(0.5), abs=0.012)


def test_a_frozen_ladder_and_kernel_are_unbiased_with_two_particles():
    options = {"betas": [0.3, 1], "steps": 1, "kernel": kernels.prior(), "particles": 2}
    runs = repeat(fixtures.hidden_markov, fixtures.H_DATA, runs=300, **options)
    ratios = np.exp([run.log_evidence for run in runs]) / fixtures.H_EVIDENCE
    assert list(runs[0].stats["betas"]) == [0, 0.3, 1]
    assert abs(ratios.mean() - 1) < 4 * stats.sem(ratios)


@pytest.mark.parametrize("options", [{}, {"waste_free": 10}, {"betas": np.logspace(-14, 0, 20)}])
def test_the_standard_error_is_that_of_repeated_runs(options):
    runs = repeat(models.vague, runs=40, particles=500, **options)
    claimed = np.mean([run.stats["log_evidence_se"] for run in runs])
    assert 0.6 < claimed / np.std([run.log_evidence for run in runs]) < 1.6
    bridged = runs[0].log_evidence != runs[0].stats["stagewise_log_evidence"]
    assert bridged == ("betas" not in options) == (claimed < 0.05)


def test_an_unknown_noise_scale_is_followed_down_its_funnel():
    def funnel(x, y):
        w = wf.sample("w", dist.Normal(0.0, 10.0), shape=x.shape[1])
        sigma = wf.sample("sigma", dist.HalfCauchy(2.5))
        wf.observe("y", dist.Normal(x @ w, sigma), y)
        return sigma

    (x, y), _, _ = models.regression_case(60, 5)
    spectrum, axes = np.linalg.eigh(100 * x @ x.T)
    sigma, step = np.linspace(0.2, 1.2, 200, retstep=True)
    joint = stats.norm.pdf(y @ axes, 0, np.sqrt(spectrum + sigma[:, None] ** 2)).prod(axis=1)
    joint *= stats.halfcauchy.pdf(sigma, 0, 2.5) * step
    assert_exact(
        repeat(funnel, x, y, runs=6), joint @ sigma / joint.sum(), np.log(joint.sum()), 0.3
    )


@pytest.mark.parametrize("engine", ["graph", "worlds"])
def test_a_multiple_of_the_sampler_takes_one_stage(engine):
    def model():
        wf.factor("constant", 1.0)
        return wf.sample("x", models.block(centre=0.0, sd=1.0))[0]

    post = wf.tempered_smc(model, particles=50, engine=engine, seed=1)
    assert list(post.stats["betas"]) == [0, 1]
    assert post.log_evidence == pytest.approx(np.log(7) + 1, abs=1e-12)


@pytest.mark.parametrize("options", [{}, {"moves": "hmc"}, {"engine": "worlds"}, TRACES])
def test_a_block_is_tempered_from_its_sampler(options):
    block = models.block(gradient=lambda x: (3 - x) / 0.09)
    runs = repeat(lambda: wf.sample("x", block)[0], runs=8, particles=100, **options)
    assert len(runs[0].stats["betas"]) > 3
    assert_exact(runs, 3.0, np.log(7), most_sd=0.7)


def test_a_block_that_is_not_the_whole_of_an_unrecorded_model():
    def model():
        x = wf.sample("x", models.block(centre=1.0, sd=1.0))[0]
        wf.observe("y", dist.Normal(x, 1.0), 2.0)
        return x

    runs = repeat(model, runs=8, particles=100, engine="worlds")
    assert_exact(runs, 1.5, np.log(7) + models.G_EVIDENCE)


def test_each_distinct_vector_is_replayed_once():
    seen = []

    def model():
        x = wf.sample("x", models.block(centre=1.0))[0]
        wf.effect(seen.append, x)
        return 2 * x

    post = wf.tempered_smc(
        model, particles=200, moves="random_walk", steps=1, engine="worlds", seed=1
    )
    distinct = set(post["x"][:, 0])
    assert len(distinct) < 200
    assert sorted(x for x in seen if x in distinct) == sorted(distinct)
    assert np.array_equal(post.returns, 2 * post["x"][:, 0])


def test_reweighting_executes_nothing():
    def executions(betas):
        seen = []

        def model():
            wf.effect(seen.append, wf.sample("x", dist.Normal(0.0, 1.0)))
            wf.factor("w", -3.0)

        options = {"betas": betas, "steps": 1, "kernel": kernels.prior(), "engine": "worlds"}
        post = wf.tempered_smc(model, particles=20, seed=1, **options)
        assert post.log_evidence == pytest.approx(-3)
        return len(seen)

    assert executions([0.1, 0.2, 0.5, 1]) - executions([1]) == 3 * 20  # one for each move


@pytest.mark.parametrize("particles", [1, 2, 3, 8])
@pytest.mark.parametrize("moves", ["auto", "random_walk", "independent", "hmc"])
def test_a_singular_covariance_does_not_stop_the_moves(particles, moves):
    def model():
        x = wf.sample("x", dist.Normal(0.0, 1.0), shape=4)
        wf.observe("y", dist.Normal(x, 0.3), np.ones(4))

    options = {"betas": [1], "steps": 300, "moves": moves}  # all descend from about one particle
    post = wf.tempered_smc(model, particles=particles, seed=1, **options)
    assert len(np.unique(post["x"], axis=0)) > particles / 2
    assert np.abs(post["x"] - 1 / 1.09).max() < 5 * 0.29 or moves == "independent"


def test_a_thin_ridge():
    def ridge():
        x = wf.sample("x", dist.Normal(0.0, 1.0), shape=2)
        wf.observe("y", dist.Normal(x[0] - x[1], 1e-5), 0.0)
        return x[0] ** 2

    assert_exact(repeat(ridge, runs=12), 0.5, stats.norm.logpdf(0, 0, np.sqrt(2)))


def test_constrained_and_occasional_latents_start_from_their_priors():
    def model():
        p = wf.sample("p", dist.Dirichlet(np.array([1.0, 2.0, 3.0])))
        wf.observe("y", dist.Categorical(p), np.array([0, 0, np.nan]))
        if p[1] > 0.3:
            wf.sample("extra", dist.Gamma(2.0, rate=p[2]))
        return p[0]

    runs = repeat(model, runs=12, particles=200)
    assert runs[0].stats["missing"] == 1
    assert_exact(runs, 3 / 8, np.log(2 / 42))


def test_threads_and_keep_change_no_draw():
    data, _, _ = models.regression_case(300, 6)
    one = wf.tempered_smc(models.regression, *data, threads=1, seed=3)
    two = wf.tempered_smc(models.regression, *data, threads=2, seed=3, keep=())
    assert (one.log_evidence, two.names) == (two.log_evidence, [])
    assert np.array_equal(one["w"][:, 0], two.returns)


def flat():
    wf.observe("y", dist.Normal(wf.sample("level", dist.Flat()), 1.0), 0.0)


def impossible():
    wf.observe("y", dist.Uniform(0.0, wf.sample("x", dist.Uniform(0.0, 1.0))), 2.0)


def undefined():
    with np.errstate(invalid="ignore"):
        wf.factor("w", np.log(wf.sample("x", dist.Normal(0.0, 1.0))))


def samplerless():
    wf.sample("x", dist.Block(1, lambda x: -x @ x))


@pytest.mark.parametrize("engine", ["graph", "worlds"])
@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (flat, wf.UnsupportedError, "'level'.*proper prior"),
        (samplerless, wf.UnsupportedError, "'x'.*sample_log_density"),
        (impossible, wf.ZeroWeightError, "site 'y'"),
        (undefined, wf.NumericalError, "site 'w'"),
    ],
)
def test_a_model_that_cannot_be_tempered_is_named(engine, model, error, message):
    with pytest.raises(error, match=message):
        wf.tempered_smc(model, particles=50, engine=engine, seed=1)


def test_moves_say_what_they_lack():
    with pytest.raises(wf.UnsupportedError, match="gradient"):
        wf.tempered_smc(lambda: wf.sample("x", models.block()), particles=10, moves="hmc")
    with pytest.raises(wf.UnsupportedError, match=r"density.*'x', 0.*discrete"):
        wf.tempered_smc(fixtures.hidden_markov, fixtures.H_DATA, moves="hmc")
    with pytest.raises(wf.LimitError, match="max_stages"):
        wf.tempered_smc(models.vague, max_stages=3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"waste_free": 7}, "divide"),
        ({"waste_free": 1}, "at least 2"),
        ({"target_ess": 1}, "between"),
        ({"target_ess": 0}, "between"),
        ({"betas": [0.5, 0.4, 1]}, "rise"),
        ({"betas": [0.5]}, "rise"),
        ({"betas": []}, "rise"),
        ({"betas": [1], "target_ess": 0.5}, "ignored"),
        ({"moves": "hmc", **TRACES}, "ignored"),
        ({"moves": "leap"}, "one of"),
        ({"kernel": kernels.prior("nu")}, "nu"),
        ({"keep": "nu"}, "nu"),
        ({"draws": 5}, "no option"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(wf.OptionError, match=message):
        wf.tempered_smc(fixtures.gaussian, **options)


def test_moves_that_do_nothing_are_reported():
    with pytest.warns(wf.InferenceWarning, match="hardly changed"):
        wf.tempered_smc(
            models.count, kernel=kernels.random_walk(scale=1e-4), target_ess=0.9, seed=1
        )


@pytest.mark.parametrize("options", [{}, TRACES, {"engine": "worlds"}])
def test_ctrl_c_stops_it(options):
    def interrupt(done, total):
        os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        wf.tempered_smc(fixtures.gaussian, steps=10**12, progress=interrupt, **options)
