import random

import numpy as np
import pytest
from scipy import stats

import worldfork as wf
from fixtures import (
    H_DATA,
    H_EVIDENCE,
    H_POSTERIOR,
    gaussian,
    hidden_markov,
    probabilities,
    varying,
)
from worldfork import _core, dist
from worldfork.savepoint import Policy

engines = pytest.mark.parametrize("engine", ["graph", "worlds"])


@engines
def test_hidden_markov(engine):
    post = wf.exact(hidden_markov, H_DATA, engine=engine, seed=1, threads=2, progress=False)
    assert (post.engine, len(post), post.stats["worlds"]) == (engine, 8, 8)
    assert post.log_evidence == pytest.approx(np.log(H_EVIDENCE), abs=1e-12)
    np.testing.assert_allclose(probabilities(post, 8), H_POSTERIOR)
    assert not np.ma.isMaskedArray(post["x"])
    assert post.mean("x")[0] == pytest.approx(H_POSTERIOR[4:].sum())
    assert "exact" in repr(post)


def test_varying_structure():
    post = wf.exact(varying)
    assert post.log_evidence == pytest.approx(np.log(2))
    np.testing.assert_allclose(probabilities(post, 3), [0.25, 0.25, 0.5])
    assert post["z"].mask.tolist() == [True, False, False]


@engines
def test_a_support_that_is_not_finite_is_named(engine):
    with pytest.raises(wf.UnsupportedError, match=r"'mu' at .*fixtures.py.*not finite"):
        wf.exact(gaussian, engine=engine)
    with pytest.raises(wf.UnsupportedError, match=r"'k'.*not finite"):
        wf.exact(lambda: wf.sample("k", dist.Poisson(2.0)), engine=engine)
    assert _core.live_fibers() == 0


@engines
@pytest.mark.parametrize(
    ("law", "shape", "size", "mean"),
    [
        (dist.Bernoulli([0.2, 1.0, 0.7]), None, 4, [0.2, 1.0, 0.7]),
        (dist.Binomial([1, 3], 0.4), (2, 2), 64, [[0.4, 1.2]] * 2),
        (dist.Categorical([[0.5, 0.0, 0.5], [0.1, 0.2, 0.7]]), None, 6, [1.0, 1.6]),
        (dist.Multinomial(3, [0.2, 0.3, 0.5]), 2, 100, [[0.6, 0.9, 1.5]] * 2),
        (dist.DiscreteUniform(-2, 1), None, 4, -0.5),
        (dist.Truncated(dist.Poisson(1.0), high=2), None, 3, 0.8),
        (dist.Delta(2.5), 2, 1, [2.5, 2.5]),
    ],
)
def test_finite_laws(engine, law, shape, size, mean):
    post = wf.exact(lambda: wf.sample("x", law, shape=shape), engine=engine)
    assert len(post) == size
    assert post.log_evidence == pytest.approx(0, abs=1e-12)
    np.testing.assert_allclose(post.mean("x"), mean)
    np.testing.assert_allclose(post.mean(), mean)


@engines
def test_dependent_support_guide_and_tiny_weights(engine):
    def model():
        n = wf.sample("n", dist.DiscreteUniform(1, 3), proposal=dist.DiscreteUniform(1, 2))
        k = wf.sample("k", dist.Binomial(n, 0.3))
        wf.require(k == 1)
        wf.factor("far", -1e4)

    post = wf.exact(model, engine=engine)
    joint = stats.binom.pmf(1, [1, 2, 3], 0.3) / 3
    np.testing.assert_allclose(post.weights, joint / joint.sum())
    assert post.log_evidence == pytest.approx(np.log(joint.sum()) - 1e4, abs=1e-9)


@engines
def test_policy_keep_and_missing(engine):
    policy = Policy(constrain={("x", 0): 1})
    post = wf.exact(hidden_markov, H_DATA, policy=policy, keep=[("x", 2)], engine=engine)
    assert np.exp(post.log_evidence) == pytest.approx(H_EVIDENCE * H_POSTERIOR[4:].sum())
    assert post["x"].shape == (4, 1)
    assert wf.exact(hidden_markov, [1, None], engine=engine).stats["missing"] == 1
    for options in ({"keep": "X"}, {"policy": Policy(constrain={"X": 1})}):
        with pytest.raises(wf.OptionError, match="'X'"):
            wf.exact(hidden_markov, H_DATA, engine=engine, **options)


def test_limits():
    def for_ever():
        n = 0
        while wf.sample(("more", n), dist.Bernoulli(0.5)):
            n += 1

    assert len(wf.exact(hidden_markov, H_DATA, max_worlds=8)) == 8
    with pytest.raises(wf.LimitError, match="max_worlds"):
        wf.exact(hidden_markov, H_DATA, max_worlds=7)
    with pytest.raises(wf.LimitError, match="max_worlds"):
        wf.exact(for_ever)
    for law, shape in ((dist.Bernoulli(0.5), 100), (dist.Binomial(5e9, 0.5), None)):
        with pytest.raises(wf.LimitError, match=r"'x'.*max_worlds"):
            wf.exact(lambda law=law, shape=shape: wf.sample("x", law, shape=shape))
    assert _core.live_fibers() == 0


@pytest.mark.parametrize(
    "noise",
    [
        lambda: wf.rng().random(),
        lambda: random.random(),
        lambda: stats.norm.rvs(),
        lambda: np.random.default_rng().random(),
    ],
)
def test_randomness_without_a_site_is_refused(noise):
    def model():
        wf.factor("w", wf.sample("b", dist.Bernoulli(0.5)) * noise())

    with pytest.raises(wf.Error, match=r"without a site|random generator"):
        wf.exact(model)


def test_a_seeded_generator_is_a_constant():
    def model():
        generator = np.random.default_rng(3)
        return wf.sample("b", dist.Bernoulli(0.5)) + generator.random()

    assert wf.exact(model).mean() == pytest.approx(0.5 + np.random.default_rng(3).random())


def test_bad_requests():
    with pytest.raises(wf.ZeroWeightError, match="'y'"):
        wf.exact(lambda: wf.observe("y", dist.Bernoulli(0.0), 1))
    with pytest.raises(wf.NumericalError, match="'b'"):
        wf.exact(lambda: wf.sample("b", dist.Bernoulli(2.0)))
    with pytest.raises(wf.OptionError, match="particles"):
        wf.exact(varying, particles=10)
    with pytest.raises(wf.OptionError, match="constrain and intervene"):
        wf.exact(varying, policy=Policy(propose={"b": dist.Bernoulli(0.1)}))
