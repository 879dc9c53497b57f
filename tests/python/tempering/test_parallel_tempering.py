import os
import signal

import numpy as np
import pytest
from scipy import special

import fixtures
import tempering_models as models
import worldfork as wf
from tempering_models import EXACT, assert_exact
from worldfork import dist


def repeat(model, *args, runs=8, **options):
    compiled = wf.compile(model, *args)
    options = {"chains": 1, "warmup": 200} | options
    return [wf.parallel_tempering(compiled, seed=seed, **options) for seed in range(runs)]


@pytest.mark.filterwarnings("ignore:the chains have not converged")
@pytest.mark.parametrize("model", EXACT, ids=lambda model: model.__name__)
def test_it_is_exact(model):
    assert_exact(
        repeat(model, draws=3000 if model is models.mixture else 1000), *EXACT[model], most_sd=0.25
    )


def test_defaults_weigh_separate_modes():
    post = wf.parallel_tempering(models.mixture, seed=1)
    trips = post.stats["round_trips"]
    assert (post.chains, len(post)) == (4, 4000)
    assert trips > 100
    assert post.mean() == pytest.approx(models.MIXTURE_MASS, abs=4 * np.sqrt(0.2 / trips))
    assert post.log_evidence == pytest.approx(models.MIXTURE_EVIDENCE, abs=0.25)


@pytest.mark.filterwarnings("ignore:the chains have not converged")
@pytest.mark.parametrize("moves", ["auto", "random_walk", "independent", "hmc"])
def test_each_move_is_exact_on_a_correlated_regression(moves):
    data, mean, evidence = models.regression_case(12, 5)
    assert_exact(repeat(models.regression, *data, runs=8, moves=moves), mean, evidence)


def test_a_shifted_normal_has_the_rejections_and_round_trips_of_theory():
    shift, draws = 4.0, 5000

    def model():
        wf.factor("shift", shift * wf.sample("x", dist.Normal(0.0, 1.0)) - shift**2 / 2)

    post = wf.parallel_tempering(model, temperatures=12, draws=draws, steps=3, seed=1)
    betas, rejection = post.stats["betas"], post.stats["rejection"]
    assert betas == pytest.approx(np.linspace(0, 1, 12), abs=0.03)
    assert rejection == pytest.approx(special.erf(shift * np.diff(betas) / 2), abs=0.01)
    assert post.stats["barrier"] == pytest.approx(shift / np.sqrt(np.pi), rel=0.03)
    rate = 1 / (2 + 2 * np.sum(rejection / (1 - rejection)))
    assert post.stats["round_trips"] == pytest.approx(4 * draws * rate, rel=0.06)
    assert abs(post.log_evidence) < 0.05
    assert post.stats["acceptance"].shape == (11,)


def test_warmup_levels_the_rejections():
    def spread(warmup):
        post = wf.parallel_tempering(models.count, warmup=warmup, temperatures=10, seed=1)
        return np.ptp(post.stats["rejection"])

    assert spread(2000) < min(0.05, spread(0) / 2)


@pytest.mark.parametrize("engine", ["graph", "worlds"])
def test_a_block(engine):
    options = {"chains": 2, "warmup": 100, "draws": 400, "engine": engine, "seed": 1}
    post = wf.parallel_tempering(lambda: wf.sample("x", models.block())[0], **options)
    assert post.mean() == pytest.approx(3, abs=0.08)
    assert post.log_evidence == pytest.approx(np.log(7), abs=0.4)


def test_threads_change_no_draw():
    one, two = (wf.parallel_tempering(models.dependent, threads=n, seed=1) for n in (1, 2))
    assert np.array_equal(one["a"], two["a"])
    assert np.all(one["b"] < one["a"])
    assert len(np.unique(one["a"].reshape(4, -1)[:, -1])) == 4


def test_a_ladder_without_round_trips_is_reported():
    with pytest.warns(wf.InferenceWarning, match="round trips"):
        wf.parallel_tempering(models.vague, temperatures=2, seed=1)


def test_refusals():
    with pytest.raises(wf.OptionError, match="temperatures"):
        wf.parallel_tempering(fixtures.gaussian, temperatures=1)
    with pytest.raises(wf.UnsupportedError, match=r"tempered_smc.*discrete"):
        wf.parallel_tempering(fixtures.hidden_markov, fixtures.H_DATA)
    with pytest.raises(wf.UnsupportedError, match=r"'x'.*proper prior"):
        wf.parallel_tempering(lambda: wf.sample("x", dist.Flat()))
    with pytest.raises(wf.LimitError, match="memory"):
        wf.parallel_tempering(fixtures.gaussian, temperatures=10**12)


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_keeps_the_draws_so_far(threads):
    def interrupt(done, total):
        if done > 5000:
            os.kill(os.getpid(), signal.SIGINT)

    options = {"threads": threads, "progress": interrupt, "seed": 1}
    with pytest.warns(wf.InferenceWarning, match="interrupted"):
        post = wf.parallel_tempering(fixtures.gaussian, draws=10**7, **options)
    assert post.mean() == pytest.approx(0.5, abs=0.1)
    with pytest.raises(KeyboardInterrupt):
        wf.parallel_tempering(fixtures.gaussian, warmup=10**12, **options)
