"""Learned proposals, with a guide whose gradients are written by hand."""

import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import worldfork as wf
from approximated import G_EVIDENCE, assert_evidence, assert_mean
from fixtures import H_DATA, H_EVIDENCE, H_POSTERIOR, hidden_markov, varying
from worldfork import dist

pytestmark = pytest.mark.filterwarnings("error::worldfork.InferenceWarning")
on_both_engines = pytest.mark.parametrize("engine", ["graph", "worlds"])


def normal_mean(y, prior=(0.0,)):
    mu = wf.sample("mu", dist.Normal(prior[0], 1.0), proposal=dist.Normal(3.0, 1.0))
    wf.observe("y", dist.Normal(mu, 1.0), y)
    return mu


class Linear:
    """q(mu | y) = N(slope × y, scale)."""

    def __init__(self, slope=0.0, scale=2.0):
        self.slope, self.scale, self.steps = slope, scale, 0

    def propose(self, rng, size, y, prior=None):
        law = dist.Normal(self.slope * y, self.scale)
        values = law.sample(rng, size)
        return {"mu": (values, law.log_prob(values))}

    def update(self, traces):
        mu, y, w = traces.values["mu"], traces.observed["y"], traces.weights
        z = (mu - self.slope * y) / self.scale
        loss = -w @ dist.Normal(self.slope * y, self.scale).log_prob(mu)
        self.steps += 1
        rate = 2 / (self.steps + 4)
        self.slope += rate * self.scale * (w @ (z * y)) / 2
        self.scale *= np.exp(rate * (w @ z**2 - 1) / 2)
        return loss


def fixed(**proposal):
    return SimpleNamespace(propose=lambda *_: proposal)


@on_both_engines
def test_a_simulation_draws_the_observations_and_ignores_proposals(engine):
    traces = wf.learn.simulate(normal_mean, 50.0, particles=2000, engine=engine, seed=1)
    mu, y = traces.values["mu"], traces.observed["y"]
    assert np.cov(mu, y) == pytest.approx(np.array([[1, 1], [1, 2]]), abs=4 * np.sqrt(8 / 2000))
    assert y.mean() == pytest.approx(0, abs=4 * np.sqrt(2 / 2000))
    joint = dist.Normal(0, 1).log_prob(mu) + dist.Normal(mu, 1).log_prob(y)
    assert traces.log_p == pytest.approx(joint)
    assert traces.log_q == pytest.approx(joint)
    assert (len(traces), traces.ess) == (2000, pytest.approx(2000))


@on_both_engines
def test_the_best_guide_makes_every_weight_the_evidence(engine):
    guide = Linear(0.5, np.sqrt(0.5))
    traces = wf.learn.propose(normal_mean, 1.0, guide=guide, particles=50, engine=engine, seed=1)
    assert traces.log_q == pytest.approx(
        dist.Normal(0.5, np.sqrt(0.5)).log_prob(traces.values["mu"])
    )
    assert traces.log_p - traces.log_q == pytest.approx(G_EVIDENCE, abs=1e-6)
    assert np.all(traces.observed["y"] == 1)
    post = wf.learn.importance(normal_mean, 1.0, guide=guide, engine=engine, seed=1)
    assert_evidence(post, G_EVIDENCE)
    assert_mean(post, post.returns, 0.5, np.sqrt(0.5))


@on_both_engines
def test_inference_compilation_finds_the_optimum(engine):
    guide = Linear()
    losses = wf.learn.inference_compilation(
        normal_mean, 9.0, guide=guide, steps=100, engine=engine, seed=1
    )
    assert (guide.slope, guide.scale) == pytest.approx(
        (0.5, np.sqrt(0.5)), abs=4 * 0.6 / np.sqrt(12_800)
    )
    assert losses[50:].mean() == pytest.approx(1.072365, abs=4 * np.sqrt(0.5 / 6400))


@pytest.mark.parametrize("sleep", [False, True])
def test_wake_sleep_finds_the_optimum(sleep):
    guide, data = Linear(), [(1.0,), (-2.0,)]
    evidence = wf.learn.wake_sleep(normal_mean, data, guide=guide, sleep=sleep, steps=100, seed=1)
    assert guide.steps == 100 * (1 + sleep)
    assert (guide.slope, guide.scale) == pytest.approx(
        (0.5, np.sqrt(0.5)), abs=4 * 0.6 / np.sqrt(12_800)
    )
    assert np.abs(evidence[-20:, None] - [G_EVIDENCE, G_EVIDENCE - 0.75]).min(1).max() < 0.02


@on_both_engines
def test_wake_sleep_learns_the_model_too(engine):
    prior = [0.0]

    def update_model(traces):
        prior[0] += 0.3 * traces.weights @ (traces.values["mu"] - prior[0])

    options = {"update_model": update_model, "sleep": False, "steps": 50, "engine": engine}
    wf.learn.wake_sleep(normal_mean, [(2.0, prior)], guide=Linear(), seed=1, **options)
    assert prior[0] == pytest.approx(2, abs=0.15)  # the maximum of the evidence


def coins(rng, shape, p):
    values = rng.random(shape) < p
    return values, np.log(np.where(values, p, 1 - p))


@on_both_engines
def test_a_family_of_which_the_guide_covers_a_part(engine):
    guide = fixed(x=coins(np.random.default_rng(1), (4000, 2), np.array([0.7, 0.4])))
    post = wf.learn.importance(
        hidden_markov, H_DATA, guide=guide, particles=4000, engine=engine, seed=1
    )
    assert_mean(post, post.returns[:, None] == np.arange(8), H_POSTERIOR, 0.5)
    assert_evidence(post, np.log(H_EVIDENCE))


@on_both_engines
def test_log_q_counts_only_the_sites_that_a_run_has(engine):
    guide = fixed(z=coins(np.random.default_rng(1), 1000, 2 / 3))
    traces = wf.learn.propose(varying, guide=guide, engine=engine, seed=1)
    assert np.array_equal(traces.values["z"].mask, traces.values["b"] == 0)
    assert np.exp(traces.log_p - traces.log_q) == pytest.approx(1 + 2 * traces.values["b"])


@on_both_engines
def test_missing_data_show_as_nan(engine):
    traces = wf.learn.propose(normal_mean, [1, None, 3], guide=fixed(), particles=2, engine=engine)
    np.testing.assert_array_equal(traces.observed["y"], [[1, np.nan, 3]] * 2)


@on_both_engines
def test_what_cannot_be_simulated_is_named(engine):
    block = dist.Block(1, np.sum, sample=lambda rng: rng.random(1), sample_log_density=np.sum)
    for model, message in [
        (varying, "'w'.*factor"),
        (lambda: wf.sample("x", block), "'x'.*Block"),
        (lambda: wf.sample("x", dist.Flat()), "'x'.*proper prior"),
    ]:
        with pytest.raises(wf.UnsupportedError, match=message):
            wf.learn.simulate(model, engine=engine, seed=1)


@on_both_engines
@pytest.mark.parametrize(
    ("guide", "error", "message"),
    [
        (fixed(Mu=(np.zeros(4), np.zeros(4))), wf.OptionError, "'Mu'"),
        (fixed(mu=np.zeros(4)), wf.OptionError, "pair"),
        (fixed(mu=(np.zeros(3), np.zeros(3))), wf.DataError, "4 runs"),
        (fixed(mu=(np.zeros((4, 2)), np.zeros(4))), wf.DataError, "'mu'.*shape"),
        (fixed(mu=(np.zeros(4), np.full(4, np.nan))), wf.DataError, "not finite"),
        (fixed(mu=(np.full(4, 1e200), np.zeros(4))), wf.ZeroWeightError, "'mu'"),
        (object(), wf.OptionError, "propose"),
    ],
)
def test_a_faulty_guide_is_refused(guide, error, message, engine):
    with pytest.raises(error, match=message):
        wf.learn.importance(normal_mean, 1.0, guide=guide, particles=4, engine=engine)


def test_the_pytorch_guide_raises_the_ess_on_new_data(capsys):
    pytest.importorskip("torch")
    example = Path(__file__).parents[2] / "docs" / "examples" / "learned_proposal.py"
    runpy.run_path(str(example), run_name="__main__")
    priors, guide = map(float, re.findall(r"ESS from the \w+: (\S+)", capsys.readouterr().out))
    assert guide > max(500, 10 * priors)
