"""SMC and importance sampling against exact answers, on both engines."""

import math

import numpy as np
import pytest
from scipy import stats

import worldfork as wf
from live_models import walk
from state_space import assert_unbiased
from worldfork import dist

pytestmark = pytest.mark.parametrize("engine", ["graph", "worlds"])

SCHEMES = ["systematic", "stratified", "multinomial", "residual"]
YS = np.array([1.0, 2.0, -0.5, 3.0, 2.5, 0.0])


def exact_walk(ys):
    """The log evidence, and the means and sds of the path, by conditioning one Gaussian."""
    steps = np.arange(1.0, len(ys) + 1)
    prior = np.minimum.outer(steps, steps)
    marginal = prior + np.eye(len(ys))
    gain = prior @ np.linalg.inv(marginal)
    log_z = stats.multivariate_normal(cov=marginal).logpdf(ys)
    return log_z, gain @ ys, np.sqrt(np.diag(prior - gain @ prior))


def replicates(model, *args, runs, engine, method=wf.smc, **options):
    compiled = wf.compile(model, *args, engine=engine)
    return [method(compiled, seed=seed, **options) for seed in range(runs)]


def evidences(posteriors):
    return np.exp([post.log_evidence for post in posteriors])


@pytest.mark.parametrize("resampling", SCHEMES)
def test_evidence_and_paths_agree_with_kalman(engine, resampling):
    posts = replicates(walk, YS, runs=250, engine=engine, particles=12, resampling=resampling)
    log_z, means, _ = exact_walk(YS)
    ratios = evidences(posts) / math.exp(log_z)
    assert_unbiased(ratios, 1)
    # The unnormalised measure is unbiased at any number of particles.
    assert_unbiased(ratios[:, None] * ([post.mean("x") for post in posts] - means), 0)
    assert {post.engine for post in posts} == {engine}


@pytest.mark.parametrize("threshold", [0, 0.5, 0.8, 1])
def test_evidence_is_unbiased_with_two_particles(engine, threshold):
    def lopsided():
        bit = wf.sample("bit", dist.Bernoulli(0.5))
        for t in range(2):
            wf.factor(("w", t), np.log(0.1 + 0.8 * bit), barrier=True)

    options = {"particles": 2, "resample_threshold": threshold}
    posts = replicates(lopsided, runs=1500, engine=engine, **options)
    assert_unbiased(evidences(posts), 0.41)
    assert any(post.stats["resampled"].any() for post in posts) == (threshold > 0.5)


def test_filtered_summaries_are_given_the_data_so_far(engine):
    posts = replicates(walk, YS[:4], runs=30, engine=engine, particles=500, keep=(), filtered="x")
    _, means, sds = zip(*(exact_walk(YS[: t + 1]) for t in range(4)), strict=True)
    assert_unbiased([post.filtered.mean("x") for post in posts], [mean[-1] for mean in means])
    assert_unbiased([post.filtered.sd("x") for post in posts], [sd[-1] for sd in sds])
    assert posts[0].names == []


def test_a_plain_name_is_filtered_at_every_barrier(engine):
    def coin():
        p = wf.sample("p", dist.Beta(1, 1))
        for t, y in enumerate([1, 1, 0]):
            wf.observe(("y", t), dist.Bernoulli(p), y)

    options = {"particles": 500, "filtered": True, "resample_threshold": 1}
    posts = replicates(coin, runs=30, engine=engine, **options)
    assert_unbiased([post.filtered.mean("p") for post in posts], [2 / 3, 3 / 4, 3 / 5])
    assert_unbiased([post.mean("p") for post in posts], 3 / 5)


def test_importance_corrects_for_a_proposal(engine):
    def guided():
        mu = wf.sample("mu", dist.Normal(0, 1), proposal=dist.Normal(0.5, math.sqrt(0.5)))
        wf.observe("y", dist.Normal(mu, 1), 1.0)

    post = wf.importance(guided, particles=50, seed=1, engine=engine)
    assert post.log_evidence == pytest.approx(-1.515512, abs=1e-6)
    assert post.weights == pytest.approx(np.full(50, 0.02))
    assert not post.stats["resampled"].any()


def test_tiny_weights_do_not_underflow(engine):
    def lowered(ys):
        wf.factor("offset", -10_000.0)
        return walk(ys)

    plain = wf.smc(walk, YS, particles=200, seed=1, engine=engine)
    post = wf.smc(lowered, YS, particles=200, seed=1, engine=engine)
    log_z, means, sds = exact_walk(YS)
    spread = 4 * math.sqrt(np.sum(1 / plain.stats["ess_history"]))
    assert post.log_evidence + 10_000 == pytest.approx(log_z, abs=spread)
    assert post.mean() == pytest.approx(means[-1], abs=spread * sds[-1])


def test_stopped_runs_leave_whole_arrays(engine):
    def positive():
        x = wf.sample("x", dist.Normal(0, 1))
        wf.require(x > 0)
        return wf.sample("y", dist.Normal(np.log(x), x))

    post = wf.importance(positive, particles=4000, seed=1, engine=engine)
    assert np.all(post["x"] > 0)
    assert np.isfinite(post.returns).all()
    assert np.count_nonzero(post.weights) == pytest.approx(2000, abs=4 * math.sqrt(1000))
    assert post.log_evidence == pytest.approx(math.log(np.count_nonzero(post.weights) / 4000))


def test_no_possible_particle_names_the_site(engine):
    def impossible():
        wf.observe("seen", dist.Uniform(0, wf.sample("x", dist.Uniform(0, 1))), 2.0)

    with pytest.raises(wf.ZeroWeightError, match=r"'seen' at .*test_particles.py:\d+.*Uniform"):
        wf.smc(impossible, particles=20, engine=engine)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_nan_weight_names_the_site(engine):
    def careless():
        wf.factor("log", np.log(wf.sample("x", dist.Normal(0, 1))))

    with pytest.raises(wf.NumericalError, match=r"'log'.*NaN"):
        wf.smc(careless, particles=100, seed=1, engine=engine)


def test_a_collapse_is_warned_of(engine):
    with pytest.warns(wf.InferenceWarning, match="effective sample size fell to 1"):
        post = wf.smc(walk, [0.0, 60.0], particles=100, seed=1, engine=engine)
    assert "warning: the effective" in str(post)


@pytest.mark.parametrize("seed", [lambda: 7, lambda: [1, 2], lambda: np.random.default_rng(3)])
def test_a_seed_fixes_the_result_whatever_is_kept(engine, seed):
    def run(**options):
        return wf.smc(walk, YS, particles=30, engine=engine, **options).log_evidence

    assert run(seed=seed()) == run(seed=seed(), keep=(), threads=1) != run(seed=8)


def test_keep_chooses_the_sites(engine):
    post = wf.smc(walk, YS, particles=10, keep=[("x", 5)], engine=engine)
    assert np.array_equal(post["x", 5], post.returns)
    with pytest.raises(wf.UnknownSiteError, match="keep"):
        post["x", 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"particles": 0}, "particles"),
        ({"particles": 2.5}, "whole number"),
        ({"resample_threshold": 50}, "from 0 to 1"),
        ({"resample_threshold": "half"}, "resample_threshold"),
        ({"resampling": "sorted"}, "'systematic'"),
        ({"resampling": "residual", "resample_threshold": 0}, "ignored"),
        ({"keep": ["z"]}, "'z'"),
        ({"filtered": "y"}, "'y'"),
        ({"seed": -1}, "seed"),
        ({"threads": 0}, "threads"),
        ({"draws": 10}, "'draws'"),
    ],
)
def test_bad_options_are_named(engine, options, message):
    with pytest.raises(wf.OptionError, match=message):
        wf.smc(walk, YS, engine=engine, **{"particles": 10, **options})


def test_kept_draws_obey_the_memory_limit(engine):
    with pytest.raises(wf.LimitError, match="memory"):
        wf.importance(walk, np.zeros(500), limits=wf.Limits(memory=2_000_000), engine=engine)


def test_progress_goes_to_stderr(engine, capsys):
    wf.smc(walk, YS, particles=10, progress=True, engine=engine)
    printed = capsys.readouterr()
    assert "smc" in printed.err
    assert printed.out == ""


def test_importance_keeps_no_run_waiting(engine):
    post = wf.importance(walk, YS, particles=50, limits=wf.Limits(fibers=3), engine=engine)
    terms = stats.norm.logpdf(YS, post["x"]).sum(axis=1)
    assert post.log_evidence == pytest.approx(np.log(np.mean(np.exp(terms))))


def test_importance_reports_a_share_of_its_work(engine):
    def report(done, total):
        if 0 < done < total:
            raise TimeoutError

    ys, particles = np.zeros(1000), {"graph": 10**6, "worlds": 2000}[engine]
    with pytest.raises(TimeoutError):
        wf.importance(walk, ys, particles=particles, keep=(), progress=report, engine=engine)
