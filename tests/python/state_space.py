"""Small state-space models, their exact answers, and checks against Monte Carlo error."""

import itertools

import numpy as np
from scipy import stats

import worldfork as wf
from worldfork import dist, kernels

BITS = (1, 0, 1)
PATHS = np.array([36, 48, 1, 12, 48, 64, 12, 144]) / 365  # of `sticky(0.75)`, from 000 to 111
DIGITS = (np.arange(8)[:, None] >> [2, 1, 0]) & 1  # of each path
LEVELS = np.array([0.9, 2.6, 1.4, 3.9])
FLIP = kernels.custom("x", lambda x, _: dist.Bernoulli(1.0 - x), symmetric=True, scan="random")


def sticky(stay, ys=BITS):
    """Three noisy bits, each equal to the last with probability `stay`. At 0.75, Z = 73/800."""
    x, path = 0, 0
    for t, y in enumerate(ys):
        p = 0.5 if t == 0 else x * stay + (1 - x) * (1 - stay)
        x = wf.sample(("x", t), dist.Bernoulli(p))
        wf.observe(("y", t), dist.Bernoulli(0.2 + 0.6 * x), y)
        path = 2 * path + x
    return path


def sticky_without_last_barrier():
    """The law of `sticky(0.75)`. No resampling, and so no move, follows its last bit."""
    x = 0.5
    for t, y in enumerate(BITS):
        x = wf.sample(("x", t), dist.Bernoulli(0.25 + 0.5 * x))
        wf.observe(("y", t), dist.Bernoulli(0.2 + 0.6 * x), y, barrier=t < 2)


def switching(prior=0.5, guide=None):
    """`sticky` at 0.25 or 0.75. With a fair prior, P(high) = 73/218 and Z = 109/800."""
    proposal = None if guide is None else dist.Bernoulli(guide)
    return sticky(0.25 + 0.5 * wf.sample("high", dist.Bernoulli(prior), proposal=proposal))


def switching_joint(prior):
    """The joint probability of the data with each `high` (rows) and each path."""
    joint = np.zeros((2, 8))
    for high, (k, xs) in itertools.product((0, 1), enumerate(itertools.product((0, 1), repeat=3))):
        stay = 0.25 + 0.5 * high
        steps = [stay if a == b else 1 - stay for a, b in itertools.pairwise(xs)]
        fits = [0.8 if x == y else 0.2 for x, y in zip(xs, BITS, strict=True)]
        joint[high, k] = np.prod([prior if high else 1 - prior, 0.5, *steps, *fits])
    return joint


def drifting(ys):
    """A random walk whose drift is real and whose noise is positive."""
    drift = wf.sample("drift", dist.Normal(0.0, 0.5))
    noise = wf.sample("noise", dist.Gamma(6.0, rate=4.0))
    x = 0.0
    for t, y in enumerate(ys):
        x = wf.sample(("x", t), dist.Normal(x + drift, 0.7))
        wf.observe(("y", t), dist.Normal(x, noise), y)
    return x


def exact_drifting(ys):
    """The evidence, and the means of drift, noise and the path, by quadrature over the noise."""
    steps = np.arange(1.0, len(ys) + 1)
    prior = 0.25 * np.outer(steps, steps) + 0.49 * np.minimum.outer(steps, steps)
    noises, width = np.linspace(0.01, 8, 400, retstep=True)
    masses, means = [], []
    for noise in noises:
        marginal = prior + noise**2 * np.eye(len(ys))
        masses.append(stats.multivariate_normal(cov=marginal).pdf(ys))
        solved = np.linalg.solve(marginal, ys)
        means.append([0.25 * steps @ solved, noise, *(prior @ solved)])
    masses = np.array(masses) * stats.gamma(6, scale=0.25).pdf(noises) * width
    return masses.sum(), masses @ np.array(means) / masses.sum()


def assert_unbiased(estimates, exact):
    """Independent estimates lie along the first axis."""
    error = np.mean(estimates, axis=0) - exact
    assert np.all(np.abs(error) <= 4 * stats.sem(estimates, axis=0)), error


def assert_chain_mean(values, exact, batches=40):
    """By batch means."""
    values = np.asarray(values, float)
    assert_unbiased(values.reshape(batches, -1, *values.shape[1:]).mean(axis=1), exact)


def either_law():
    """The parameter `b` has a law for each value of `a`. Z = 0.4 and P(a = 1) = 0.375."""
    scale = wf.sample("scale", dist.Uniform(0.5, 1.5))
    if wf.sample("a", dist.Bernoulli(0.3)):
        b = wf.sample("b", dist.Uniform(0.0, scale))
        wf.factor("w", np.log(b / scale))
    else:
        b = wf.sample("b", dist.Normal(0.0, scale))
        wf.factor("w", np.log(np.where(b < 0, 0.5, 3 / 14)))
