"""Models and checks that the tests of the approximations share."""

import numpy as np
import pytest

import worldfork as wf
from worldfork import dist

G_EVIDENCE = -1.515512


def dependent_support(shift=0.0):
    """E b = 1/2, E a = 1, and the log evidence is `shift`."""
    a = wf.sample("a", dist.Exponential(rate=1.0))
    wf.sample("b", dist.Uniform(0, a))
    wf.factor("shift", shift)


def assert_mean(post, values, exact, sd):
    """Within four standard errors, at the result's effective size."""
    size = min(post.stats["ess"], len(post))
    assert np.average(values, 0, post.weights) == pytest.approx(exact, abs=4 * sd / np.sqrt(size))


def assert_evidence(post, exact, pool=None):
    """Likewise. The relative variance of a weight is pool / ESS - 1."""
    variance = 1 / post.stats["ess"] - 1 / (pool or len(post))
    assert post.log_evidence == pytest.approx(exact, abs=4 * np.sqrt(abs(variance)) + 1e-6)
