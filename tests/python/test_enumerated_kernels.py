"""Particle MCMC at two particles: each kernel is enumerated, and the chains take its steps."""

import itertools
from collections import Counter
from fractions import Fraction as F

import numpy as np
import pytest
from scipy import stats

import conditional_reference as conditional
import marginal_reference as marginal
import moves_reference as moves
import worldfork as wf
from conditional_reference import assert_transitions
from state_space import FLIP, PATHS, sticky, sticky_without_last_barrier, switching
from worldfork import dist

pytestmark = pytest.mark.filterwarnings("ignore::worldfork.InferenceWarning")
both_engines = pytest.mark.parametrize("engine", ["graph", "worlds"])
MULTINOMIAL = {"resampling": "multinomial", "resample_threshold": 1}


def chain(engine):
    draws = 12_000 if engine == "graph" else 700
    return {"particles": 2, "draws": draws, "warmup": 0, "chains": 1, "seed": 1, "engine": engine}


def places(states, seen):
    """The index among `states` of each row of `seen`, which must be one of them."""
    matches = np.isclose(seen[:, None], np.array(list(states), float)).all(axis=2)
    assert np.all(matches.sum(axis=1) == 1)
    return matches.argmax(axis=1)


def distance(matrix):
    """In total variation, from a chain's limit to the posterior."""
    return np.abs(np.linalg.matrix_power(matrix.astype(float), 500)[0] - PATHS).sum() / 2


def second_modulus(matrix):
    return np.sort(np.abs(np.linalg.eigvals(matrix.astype(float))))[-2]


@both_engines
def test_pimh(engine):
    law = marginal.estimates(highs=[1])
    target, matrix = marginal.target(law), marginal.kernel(law, marginal.staying)
    assert sum(p * estimate for (_, estimate), p in law.items()) == F(73, 800)
    assert list(target @ matrix) == list(target)
    post = wf.pimh(sticky, 0.75, **MULTINOMIAL, **chain(engine))
    seen = np.column_stack([np.ones(len(post)), np.exp(post.stats["lp"])])
    assert_transitions(places(law, seen), matrix)


@both_engines
def test_pmmh(engine):
    law = marginal.estimates()
    target = marginal.target(law)
    assert sum(p * estimate for (_, estimate), p in law.items()) / 2 == F(109, 800)
    assert target @ [high for high, _ in law] == F(73, 218)
    assert list(target @ marginal.kernel(law, marginal.flipping)) == list(target)
    post = wf.pmmh(switching, parameters="high", step_size=2.0, **MULTINOMIAL, **chain(engine))
    seen = np.column_stack([post["high"], 2 * np.exp(post.stats["lp"])])
    assert_transitions(places(law, seen), marginal.kernel(law, marginal.walking(2.0)))


def test_the_enumerated_smc2_is_unbiased():
    masses = marginal.smc2()
    assert masses.sum() == pytest.approx(109 / 800, rel=1e-12)
    assert masses[1] / masses.sum() == pytest.approx(73 / 218, rel=1e-12)


@both_engines
def test_the_evidence_of_smc2_has_the_enumerated_law(engine):
    law = Counter()
    for ((_, a), p), ((_, b), q) in itertools.product(marginal.estimates().items(), repeat=2):
        law[((a + b) / 2,)] += p * q / 4
    model, runs = wf.compile(switching, engine=engine), 1000 if engine == "graph" else 150
    options = {"parameters": "high", "parameter_particles": 2, "parameter_threshold": 0}
    posts = (wf.smc2(model, particles=2, seed=s, **options, **MULTINOMIAL) for s in range(runs))
    values = sorted(law)
    seen = places(values, np.exp([[post.log_evidence] for post in posts]))
    chances = np.array([law[value] for value in values], float)
    bins = (4 * (np.cumsum(chances) - chances)).astype(int)
    expected = runs * np.bincount(bins, chances)
    assert stats.chisquare(np.bincount(bins[seen], minlength=4), expected).pvalue > 1e-4


def funnel():
    """A scale, and latents that exist only after an earlier coin or a coin of their own stage."""
    wide = wf.sample("wide", dist.Bernoulli(0.5))
    early = wf.sample("early", dist.Bernoulli(0.4))
    wf.observe("first", dist.Bernoulli(0.3 + 0.3 * wide + 0.2 * early), 1)
    x = z = -1
    if wf.sample("late", dist.Bernoulli(0.3 + 0.4 * wide)):
        x = wf.sample("x", dist.Bernoulli(0.1 + 0.7 * wide))
    wf.observe("second", dist.Bernoulli(0.5 + 0.3 * x), 1)
    if early:
        z = wf.sample("z", dist.Bernoulli(0.9 - 0.6 * wide))
    wf.observe("third", dist.Bernoulli(0.5 - 0.2 * z + 0.1 * x), 1)
    return wide, early, x, z


def funnel_stages(past):
    """The same, as `conditional_reference` takes it. A latent that the run lacks is -1."""

    def coin(tenths):
        return (0, 1 - F(tenths, 10)), (1, F(tenths, 10))

    if not past:
        pairs = itertools.product(coin(5), coin(4))
        return [((w, e), p * q, F(3 + 3 * w + 2 * e, 10)) for (w, p), (e, q) in pairs]
    wide, early = past[0]
    if len(past) == 1:
        late = F(3 + 4 * wide, 10)
        xs = [(-1, 1 - late), *((x, late * p) for x, p in coin(1 + 7 * wide))]
        return [((x,), p, F(5 + 3 * x, 10)) for x, p in xs]
    zs = coin(9 - 6 * wide) if early else [(-1, 1)]
    return [((z,), p, F(5 - 2 * z + past[1][0], 10)) for z, p in zs] if len(past) == 2 else None


@both_engines
def test_pgas_with_latents_that_exist_only_under_a_branch(engine):
    target, matrix = conditional.kernel(funnel_stages, 4, sample_ancestors=True)
    assert list(target @ matrix) == list(target)
    runs = [sum(run, ()) for run in conditional.posterior(funnel_stages, 4)]
    post = wf.pgas(funnel, **chain(engine))
    assert_transitions(places(runs, np.column_stack(post.returns)), matrix)


@both_engines
def test_particle_gibbs_with_moves_run_backwards(engine):
    matrix = moves.over_runs(sample_ancestors=False, unwinds=True)
    target = np.array([*conditional.posterior(conditional.hidden_markov, 3).values()])
    assert list(target @ matrix) == list(target)
    post = wf.particle_gibbs(sticky_without_last_barrier, rejuvenate=FLIP, **chain(engine))
    assert_transitions(post["x"] @ [4, 2, 1], matrix)


@pytest.mark.parametrize(("sample_ancestors", "bias"), [(True, 0.00078), (False, 0.0016)])
def test_leaving_the_retained_particle_unmoved_would_be_biased(sample_ancestors, bias):
    matrix = moves.over_runs(sample_ancestors, unwinds=False)
    assert distance(matrix) == pytest.approx(bias, rel=0.03)


def test_redrawing_the_record_keeps_the_posterior_and_would_mix_faster():
    redrawn = (moves.runs_of_records() * moves.target()[:, None]).T
    target = redrawn.sum(axis=1)
    matrix = (redrawn / target[:, None]) @ moves.kernel() @ moves.runs_of_records()
    assert list(target @ matrix) == list(target)
    assert second_modulus(matrix) == pytest.approx(0.568, abs=5e-4)
    _, plain = conditional.kernel(conditional.hidden_markov, 3, sample_ancestors=True)
    assert second_modulus(plain) == pytest.approx(0.700, abs=5e-4)
