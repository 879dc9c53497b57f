"""Modes that tempering alone would lose, and models that are undefined in places."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import worldfork as wf
from worldfork import dist, kernels

SIZE, SHARES, CENTRES, WIDTHS = 10, np.array([0.7, 0.3]), [3.0, -3.0], [0.3, 0.6]
LOG_MASSES = np.log(SHARES) + SIZE * stats.norm.logpdf(CENTRES, 0, np.hypot(3, WIDTHS))


def narrow_and_wide():
    x = wf.sample("x", dist.Normal(0.0, 3.0), shape=SIZE)
    terms = [dist.Normal(CENTRES[k], WIDTHS[k]).log_prob(x).sum() for k in range(2)]
    wf.factor("modes", np.logaddexp(*(np.log(SHARES[k]) + terms[k] for k in range(2))))
    return x[0] > 0


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("method", [wf.tempered_smc, wf.parallel_tempering])
def test_a_narrow_mode_has_its_mass(method, seed):
    post = method(narrow_and_wide, seed=seed)
    assert post.mean() == pytest.approx(special.softmax(LOG_MASSES)[0], abs=0.06)
    assert post.log_evidence == pytest.approx(special.logsumexp(LOG_MASSES), abs=0.25)


def test_no_mode_is_recovered_where_there_is_one():
    def model():
        wf.observe("y", dist.Normal(wf.sample("x", dist.Normal(0.0, 3.0), shape=3), 0.1), [1, 2, 3])

    assert wf.tempered_smc(model, seed=1).stats["recovered_modes"] == 0


def sometimes_undefined():
    wf.observe("y", dist.Normal(0.0, wf.sample("scale", dist.Normal(1.2, 1.0))), 1.0)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (wf.tempered_smc, {}),
        (wf.tempered_smc, {"engine": "worlds"}),
        (wf.tempered_smc, {"kernel": kernels.automatic()}),
        (wf.parallel_tempering, {}),
    ],
)
def test_a_few_undefined_draws_are_impossible_and_reported(method, options):
    with pytest.warns(wf.InferenceWarning, match="undefined at about.*site 'y'"):
        post = method(sometimes_undefined, seed=1, **options)
    evidence, _ = integrate.quad(lambda s: stats.norm.pdf(s, 1.2) * stats.norm.pdf(1, 0, s), 0, 12)
    assert post.log_evidence == pytest.approx(np.log(evidence), abs=0.08)
    assert post["scale"].min() > 0


def test_a_mode_that_is_found_late_counts_in_the_evidence():
    def model():
        x = wf.sample("x", dist.Normal(0.0, 3.0), shape=2)
        narrow, wide = dist.Normal(3.0, 0.05).log_prob(x), dist.Normal(-3.0, 1.0).log_prob(x)
        wf.factor("modes", np.logaddexp(narrow.sum(), wide.sum()))
        return x[0] > 1

    exact = special.logsumexp(2 * stats.norm.logpdf(3, 0, np.hypot(3, [0.05, 1])))
    compiled = wf.compile(model)
    posts = [wf.tempered_smc(compiled, seed=seed) for seed in range(40)]
    errors = [post.log_evidence - exact for post in posts if post.mean() > 0.1]
    assert len(errors) > 30
    assert np.abs(errors).max() < np.log(2) / 2  # half of what the mode adds


def test_few_particles_find_a_small_basin_and_report_their_error():
    def model():
        x = wf.sample("x", dist.Normal(0.0, 3.0), shape=5)
        narrow, wide = dist.Normal(3.0, 0.2).log_prob(x), dist.Normal(-3.0, 1.0).log_prob(x)
        wf.factor("modes", np.logaddexp(narrow.sum(), wide.sum()))

    exact = special.logsumexp(5 * stats.norm.logpdf(3, 0, np.hypot(3, [0.2, 1])))
    compiled = wf.compile(model)
    for seed in range(10):
        post = wf.tempered_smc(compiled, particles=100, seed=seed)
        assert abs(post.log_evidence - exact) < 4 * post.stats["log_evidence_se"]
