"""The particle cascade against exact answers."""

import itertools
from collections import Counter

import numpy as np
import pytest
from scipy import stats

import worldfork as wf
from fixtures import varying
from state_space import PATHS, assert_unbiased, sticky
from worldfork import dist

both_engines = pytest.mark.parametrize("engine", ["graph", "worlds"])


def masses(model, *args, outcomes, runs, engine, **options):
    """For each run, the evidence of each return value."""
    compiled = wf.compile(model, *args, engine=engine)
    posts = (wf.particle_cascade(compiled, seed=seed, **options) for seed in range(runs))
    return np.array(
        [np.exp(p.log_evidence) * np.bincount(p.returns, p.weights, outcomes) for p in posts]
    )


def test_the_offspring_of_arrivals_1_4_4_1():
    def model(arrive):
        k = wf.effect(arrive)
        wf.factor("w", np.log([1, 4, 4, 1][k]), barrier=True)
        return k

    survivals = 0
    for seed in range(300):
        arrive = wf.shared(itertools.count().__next__)
        post = wf.particle_cascade(model, arrive, particles=4, seed=seed)
        weights = np.round(4 * np.exp(post.log_evidence) * post.weights, 9)
        broods = Counter(zip(post.returns, weights, strict=True))
        survivals += broods.pop((3, 2.5), 0)
        assert broods == {(0, 1): 1, (1, 2): 2, (2, 4): 1}
    assert stats.binomtest(survivals, 300, 0.4).pvalue > 1e-4


@both_engines
@pytest.mark.parametrize(("particles", "cap"), [(2, None), (2, 2), (40, 40)])
def test_the_evidence_of_each_path_is_unbiased(engine, particles, cap):
    runs = (4000 if engine == "graph" else 600) // (1 if particles == 2 else 12)
    found = masses(
        sticky, 0.75, outcomes=8, runs=runs, engine=engine, particles=particles, max_particles=cap
    )
    assert_unbiased(found.sum(axis=1), 73 / 800)
    assert_unbiased(
        found.reshape(-1, 2, 4).sum(axis=1), (73 / 800 * PATHS).reshape(2, 4).sum(axis=0)
    )


def test_runs_that_end_before_a_barrier():
    assert_unbiased(
        masses(varying, outcomes=3, runs=100, engine="worlds", particles=40), [0.5, 0.5, 1]
    )


@both_engines
def test_waves_that_split_keep_their_paths_and_the_cap(engine):
    def model():
        total = 0.0
        for t in range(12):
            total += wf.sample(("x", t), dist.Normal(0.0, 1.0))
            wf.observe(("y", t), dist.Normal(total, 0.3), t)
        return total

    post = wf.particle_cascade(model, particles=64, max_particles=80, seed=1, engine=engine)
    assert np.allclose(post["x"].sum(axis=1), post.returns)
    assert 64 < post.stats["most_alive"] <= 80


def test_no_particle_waits_for_the_rest():
    def model(note):
        for t in range(3):
            wf.effect(note, t)
            wf.factor(("w", t), 0.0, barrier=True)

    steps = []
    post = wf.particle_cascade(model, wf.shared(lambda t: steps.append(t)), particles=20, seed=1)
    assert len(post) == 20
    assert steps != sorted(steps)


@both_engines
def test_errors(engine):
    def impossible():
        wf.observe("y", dist.Uniform(0.0, wf.sample("x", dist.Uniform(0.0, 1.0))), 2.0)

    with pytest.raises(wf.ZeroWeightError, match="site 'y'"):
        wf.particle_cascade(impossible, particles=20, engine=engine)
    for options, message in [
        ({"max_particles": 9}, "at least the 10"),
        ({"resample_threshold": 1}, "no option"),
        ({"keep": "z"}, "keep names 'z'"),
    ]:
        with pytest.raises(wf.OptionError, match=message):
            wf.particle_cascade(sticky, 0.75, particles=10, engine=engine, **options)
