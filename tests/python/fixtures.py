"""Small models whose answers are known."""

import numpy as np

import worldfork as wf
from worldfork import dist

H_DATA = [1, 0, 1]
H_EVIDENCE = 73 / 800
H_POSTERIOR = np.array([36, 48, 1, 12, 48, 64, 12, 144]) / 365  # on 000 to 111


def gaussian():
    mu = wf.sample("mu", dist.Normal(0.0, 1.0))
    wf.observe("y", dist.Normal(mu, 1.0), 1.0)
    return mu


def hidden_markov(ys):
    p, code = 0.5, 0
    for t, y in enumerate(ys):
        x = wf.sample(("x", t), dist.Bernoulli(p))
        wf.observe(("y", t), dist.Bernoulli(0.2 + 0.6 * x), y)
        p, code = 0.25 + 0.5 * x, 2 * code + x
    return code


def varying():
    """It returns 0, 1 and 2 with probabilities 1/4, 1/4 and 1/2, and its evidence is 2."""
    if not wf.sample("b", dist.Bernoulli(0.5)):
        return 0
    z = wf.sample("z", dist.Bernoulli(0.5))
    wf.factor("w", np.log(4.0 if z else 2.0), barrier=True)
    return 1 + z


def probabilities(post, count):
    """Of the return values 0 to `count` - 1."""
    return np.bincount(post.returns.astype(int), post.weights, count)
