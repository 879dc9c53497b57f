import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tempering_models as models
import worldfork as wf
from worldfork import dist
from worldfork._giga import giga

DATA = np.random.default_rng(0).normal(1.5, 1.0, 600)


def level(y):
    mu = wf.sample("mu", dist.Normal(0.0, 3.0))
    wf.observe("y", dist.Normal(mu, 1.0), y)
    return mu


def level_by_rows(ys):
    mu = wf.sample("mu", dist.Normal(0.0, 3.0))
    for i, y in enumerate(ys):
        wf.observe(("y", i), dist.Normal(mu, 1.0), y)
    return mu


def exact_level(y):
    return y.sum() / (len(y) + 1 / 9), stats.multivariate_normal.logpdf(y, cov=9 + np.eye(len(y)))


@pytest.mark.parametrize("model", [level, level_by_rows])
def test_two_data_keep_a_gaussian_means_statistics(model):
    post = wf.coreset_smc(model, DATA.reshape(6, -1), size=2, seed=1)
    coreset = post.stats["coreset"]
    assert (len(coreset.data), coreset.seen, post.stats["approximate"]) == (2, 600, True)
    assert coreset.weights.sum() == pytest.approx(600, rel=1e-6)
    assert coreset.weights @ coreset.data == pytest.approx(DATA.sum(), rel=1e-6)
    assert "approximate: 2 weighted data stand for 600" in repr(post)


@pytest.mark.parametrize("size", [2, 60])
def test_the_posterior_and_evidence_are_exact_where_nothing_is_lost(size):
    y = DATA[:60]
    runs = [wf.coreset_smc(level, y.reshape(3, -1), size=size, seed=seed) for seed in range(12)]
    models.assert_exact(runs, *exact_level(y), most_sd=0.15)
    assert np.mean([run.sd() for run in runs]) == pytest.approx(np.sqrt(1 / 60.11), rel=0.03)
    assert runs[0].stats["approximate"] == bool(runs[0].warnings) == (size < 60)


@pytest.mark.parametrize("moves", ["auto", "hmc"])
def test_a_logistic_regression_follows_the_full_posterior(moves):
    def logistic(x, y):
        w = wf.sample("w", dist.Normal(0.0, 2.0), shape=3)
        wf.observe("y", dist.Bernoulli(logits=x @ w), y)

    rng = np.random.default_rng(1)
    x = rng.normal(size=(2000, 3))
    y = rng.random(2000) < 1 / (1 + np.exp(-x @ [1.0, -2.0, 0.3]))
    batches = ((x[i : i + 250], y[i : i + 250]) for i in range(0, 2000, 250))
    post = wf.coreset_smc(logistic, batches, size=60, moves=moves, seed=1)
    full = wf.tempered_smc(logistic, x, y, seed=1)
    assert len(post.stats["coreset"].weights) <= 60
    assert np.abs((post.mean("w") - full.mean("w")) / full.sd("w")).max() < 0.3
    assert post.sd("w") == pytest.approx(full.sd("w"), rel=0.15)
    assert post.log_evidence == pytest.approx(full.log_evidence, abs=0.7)


def test_it_resumes_from_a_state_that_never_changes():
    buffer = DATA[:300].copy()
    first = wf.coreset_smc(level, [buffer], size=5, particles=500, seed=1)
    buffer[:] = 0
    saved = pickle.dumps(first.stats["coreset"])
    one, two = (
        wf.coreset_smc(level, [DATA[300:]], size=5, resume=state, seed=2)
        for state in (first, pickle.loads(saved))
    )
    mean, evidence = exact_level(DATA)
    assert np.array_equal(one["mu"], two["mu"])
    assert (len(one), one.stats["seen"], first.stats["seen"]) == (500, 600, 300)
    assert one.mean() == pytest.approx(mean, abs=0.01)
    assert one.log_evidence == pytest.approx(evidence, abs=0.5)
    with pytest.raises(wf.OptionError, match="particles must stay 500"):
        wf.coreset_smc(level, [DATA], resume=first, particles=100)


def test_a_long_batch_is_never_held_whole():
    lengths = []

    def noting(y):
        lengths.append(len(y))
        return level(y)

    post = wf.coreset_smc(noting, [np.tile(DATA, 5)], size=4, particles=100, seed=1)
    assert post.stats["seen"] == 3000
    assert max(lengths) <= 1004


def test_data_as_people_hold_it():
    gappy = [[1.0, None, 3.0], [None], [2.0, 0.5]]
    clean = wf.coreset_smc(level, [np.array(rows, float) for rows in gappy], size=3, seed=1)
    frames = [pd.DataFrame({"y": pd.array(rows, "Float64")}) for rows in gappy]
    for model, batches in [(level, gappy), (lambda frame: level(frame["y"]), frames)]:
        post = wf.coreset_smc(model, batches, size=3, seed=1)
        assert (post.log_evidence, post.stats["missing"]) == (clean.log_evidence, 2)
    assert clean.log_evidence == pytest.approx(exact_level(np.array([1, 3, 2, 0.5]))[1], abs=0.2)


def summed(y):
    wf.factor("all", -((y - wf.sample("mu", dist.Normal(0.0, 1.0))) ** 2).sum())


def centred(y):
    level(y - y.mean())


def local(y):
    wf.observe("y", dist.Normal(wf.sample("x", dist.Normal(0.0, 1.0), shape=len(y)), 1.0), y)


def bounded(y):
    wf.observe("y", dist.Uniform(-9.0, wf.sample("top", dist.Uniform(0.0, 9.0))), y)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (summed, "'all'.*per-datum terms"),
        (centred, "per-datum terms"),
        (local, "same latents"),
        (bounded, "'y'.*support"),
    ],
)
def test_a_model_without_per_datum_terms_is_refused(model, message):
    with pytest.raises(wf.UnsupportedError, match=message):
        wf.coreset_smc(model, DATA[:10].reshape(2, -1), particles=100, seed=1)


@pytest.mark.parametrize(
    "batches", [[], [[]], DATA, [DATA, (DATA, DATA[1:])], [DATA, DATA.reshape(-1, 2)], {"y": DATA}]
)
def test_bad_batches_are_refused(batches):
    with pytest.raises(wf.DataError, match="batch"):
        wf.coreset_smc(level, batches, particles=50, seed=1)


def test_an_impossible_batch_is_named():
    def counts(y):
        wf.observe("y", dist.Poisson(wf.sample("rate", dist.Exponential(rate=1.0))), y)

    with pytest.raises(wf.ZeroWeightError, match="site 'y'"):
        wf.coreset_smc(counts, [[1, 2], [3, -1]], particles=50, seed=1)


@pytest.mark.parametrize("seed", range(5))
def test_giga_improves_with_its_size(seed):
    rng = np.random.default_rng(seed)
    vectors = rng.normal(size=(80, 10)) * rng.lognormal(size=(80, 1))
    vectors[3] = 0
    weights = rng.random(80)
    errors = []
    for size in (1, 3, 8, 40):
        chosen = giga(vectors, weights, size)
        assert chosen.min() >= 0 == chosen[3]
        assert np.count_nonzero(chosen) <= size
        errors.append(np.linalg.norm((chosen - weights) @ vectors))
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < 1e-8
