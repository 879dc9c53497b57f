"""The standard error of the log evidence, and the count of ancestors."""

import numpy as np
import pytest

import worldfork as wf
from state_space import LEVELS, drifting
from worldfork import dist


def autoregression(ys, memory):
    x = 0.0
    for t, y in enumerate(ys):
        x = wf.sample(("x", t), dist.Normal(memory * x, 0.3))
        wf.observe(("y", t), dist.Normal(x, 1.0), y)


@pytest.mark.parametrize("resampling", ["systematic", "multinomial"])
@pytest.mark.parametrize(("steps", "threshold"), [(10, 0.5), (150, 0.5), (150, 1)])
def test_the_standard_error_matches_the_spread_of_replicates(resampling, steps, threshold):
    model = wf.compile(autoregression, 1.5 * np.sin(np.arange(steps) / 5), 0.95)
    options = {"resampling": resampling, "resample_threshold": threshold, "particles": 300}
    posts = [wf.smc(model, keep=(), seed=seed, **options) for seed in range(300)]
    claimed = np.sqrt(np.mean([post.stats["log_evidence_se"] ** 2 for post in posts]))
    spread = np.std([post.log_evidence for post in posts])
    # The spread itself is known to 4%, and the estimator is approximate.
    assert 0.75 < claimed / spread < 1.25


@pytest.mark.parametrize("engine", ["graph", "worlds"])
def test_without_resampling_it_is_that_of_a_mean(engine):
    post = wf.importance(drifting, LEVELS, particles=50, seed=1, engine=engine)
    exact = np.std(50 * post.weights, ddof=1) / np.sqrt(50)
    assert post.stats["log_evidence_se"] == pytest.approx(exact)
    assert post.stats["ancestors"] == 50


@pytest.mark.parametrize("engine", ["graph", "worlds"])
@pytest.mark.parametrize("resampling", ["systematic", "stratified", "multinomial", "residual"])
def test_ancestors_are_the_distinct_first_draws(engine, resampling):
    post = wf.smc(
        drifting,
        LEVELS,
        particles=99,
        resample_threshold=0.9,
        resampling=resampling,
        seed=1,
        engine=engine,
    )
    assert post.stats["ancestors"] == len(np.unique(post["drift"])) < 99
    assert f"distinct ancestors {post.stats['ancestors']}" in repr(post)
    assert "standard error" in repr(post)
