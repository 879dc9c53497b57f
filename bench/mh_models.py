"""The single-site MH workloads, each written with arrays and, if it can be, as a loop."""

import numpy as np
from scipy.special import expit

import worldfork as wf
from worldfork import dist


def logistic(x, n, y):
    a = wf.sample("a", dist.Normal(0, 10))
    b = wf.sample("b", dist.Normal(0, 10))
    wf.observe("y", dist.Binomial(n, expit(a + b * x)), y)


def logistic_loop(x, n, y):
    a = wf.sample("a", dist.Normal(0, 10))
    b = wf.sample("b", dist.Normal(0, 10))
    for i in range(len(x)):
        wf.observe(("y", i), dist.Binomial(n[i], 1 / (1 + np.exp(-a - b * x[i]))), y[i])


def mixture(y):
    w = wf.sample("w", dist.Dirichlet(np.ones(3)))
    mu = wf.sample("mu", dist.Normal(0, 10), shape=3)
    z = wf.sample("z", dist.Categorical(w), shape=len(y))
    wf.observe("y", dist.Normal(mu[z], 1), y)


def mixture_loop(y):
    w = wf.sample("w", dist.Dirichlet(np.ones(3)))
    mu = np.stack([wf.sample(("mu", k), dist.Normal(0, 10)) for k in range(3)])
    for i, value in enumerate(y):
        z = wf.sample(("z", i), dist.Categorical(w))
        wf.observe(("y", i), dist.Normal(mu[z], 1), value)


def changepoint(y):
    early = wf.sample("early", dist.Exponential(rate=0.5))
    late = wf.sample("late", dist.Exponential(rate=0.5))
    change = wf.sample("change", dist.DiscreteUniform(1, len(y)))
    wf.observe("y", dist.Poisson(np.where(np.arange(len(y)) < change, early, late)), y)


def changepoint_loop(y):
    early = wf.sample("early", dist.Exponential(rate=0.5))
    late = wf.sample("late", dist.Exponential(rate=0.5))
    change = wf.sample("change", dist.DiscreteUniform(1, len(y)))
    for t, count in enumerate(y):
        wf.observe(("y", t), dist.Poisson(np.where(t < change, early, late)), count)


def hmm_loop(y):
    rows = wf.sample("rows", dist.Dirichlet(np.ones(3)), shape=3)
    mu = wf.sample("mu", dist.Normal(0, 10), shape=3)
    z = 0
    for t, value in enumerate(y):
        z = wf.sample(("z", t), dist.Categorical(rows[z]))
        wf.observe(("y", t), dist.Normal(mu[z], 1), value)


def hierarchy(group, x, y):
    mu = wf.sample("mu", dist.Normal(0, 10))
    slope = wf.sample("slope", dist.Normal(0, 10))
    tau = wf.sample("tau", dist.HalfNormal(2))
    sigma = wf.sample("sigma", dist.HalfNormal(2))
    effect = wf.sample("effect", dist.Normal(mu, tau), shape=100)
    wf.observe("y", dist.Normal(effect[group] + slope * x, sigma), y)


def hierarchy_loop(group, x, y):
    mu = wf.sample("mu", dist.Normal(0, 10))
    slope = wf.sample("slope", dist.Normal(0, 10))
    tau = wf.sample("tau", dist.HalfNormal(2))
    sigma = wf.sample("sigma", dist.HalfNormal(2))
    effect = [wf.sample(("effect", j), dist.Normal(mu, tau)) for j in range(100)]
    for i, j in enumerate(group):
        wf.observe(("y", i), dist.Normal(effect[j] + slope * x[i], sigma), y[i])


def topics(document, word):
    phi = wf.sample("phi", dist.Dirichlet(np.full(50, 0.5)), shape=4)
    theta = wf.sample("theta", dist.Dirichlet(np.full(4, 0.5)), shape=40)
    z = wf.sample("z", dist.Categorical(theta[document]))
    wf.observe("word", dist.Categorical(phi[z]), word)


def topics_loop(document, word):
    phi = wf.sample("phi", dist.Dirichlet(np.full(50, 0.5)), shape=4)
    theta = wf.sample("theta", dist.Dirichlet(np.full(4, 0.5)), shape=40)
    for i, d in enumerate(document):
        z = wf.sample(("z", i), dist.Categorical(theta[d]))
        wf.observe(("word", i), dist.Categorical(phi[z]), word[i])


MODELS = {
    "logistic": [logistic, logistic_loop],
    "mixture": [mixture, mixture_loop],
    "changepoint": [changepoint, changepoint_loop],
    "hmm": [hmm_loop],
    "hierarchy": [hierarchy, hierarchy_loop],
    "topics": [topics, topics_loop],
}
