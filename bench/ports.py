"""Times NUTS on line-by-line ports of three Stan programs, beside the forms in posteriors.py."""

import json
import math

import numpy as np
from scipy.special import logsumexp

import posteriors
import worldfork as wf
from harness import Table, duration
from timing import clock, repeat
from worldfork import dist


def garch(y, sigma1):
    mu = wf.sample("mu", dist.Flat())
    alpha0 = wf.sample("alpha0", dist.Flat(low=0))
    alpha1 = wf.sample("alpha1", dist.Flat(low=0, high=1))
    beta1 = wf.sample("beta1", dist.Flat(low=0, high=1 - alpha1))
    sigma = np.zeros(len(y))
    sigma[0] = sigma1
    for t in range(1, len(y)):
        sigma[t] = math.sqrt(
            alpha0 + alpha1 * math.pow(y[t - 1] - mu, 2) + beta1 * math.pow(sigma[t - 1], 2)
        )
    wf.observe("y", dist.Normal(mu, sigma), y)


def ark(order, y):
    alpha = wf.sample("alpha", dist.Normal(0, 10))
    beta = wf.sample("beta", dist.Normal(0, 10), shape=order)
    sigma = wf.sample("sigma", dist.HalfCauchy(2.5))
    mu = np.zeros(len(y))
    for t in range(order, len(y)):
        mu[t] = alpha
        for k in range(order):
            mu[t] += beta[k] * y[t - 1 - k]
        wf.observe(("y", t), dist.Normal(mu[t], sigma), y[t])


def hmm(y):
    states = 2
    theta = np.zeros((states, states))
    theta[0] = wf.sample("theta1", dist.Dirichlet(np.ones(states)))
    theta[1] = wf.sample("theta2", dist.Dirichlet(np.ones(states)))
    mu = wf.sample("mu", dist.Ordered(dist.Flat(low=0)), shape=states)
    wf.factor("mu1_prior", dist.Normal(3, 1).log_prob(mu[0]))
    wf.factor("mu2_prior", dist.Normal(10, 1).log_prob(mu[1]))
    acc, gamma = np.zeros(states), np.zeros((len(y), states))
    for k in range(states):
        gamma[0, k] = dist.Normal(mu[k], 1).log_prob(y[0])
    for t in range(1, len(y)):
        for k in range(states):
            for j in range(states):
                acc[j] = (
                    gamma[t - 1, j] + math.log(theta[j, k]) + dist.Normal(mu[k], 1).log_prob(y[t])
                )
            gamma[t, k] = logsumexp(acc)
    wf.factor("y", logsumexp(gamma[-1]))


PORTS = {"garch": garch, "arK": ark, "hmm_example": hmm}


def measure(model, args):
    """Seconds to record, and those of NUTS with its defaults."""
    recording, compiled = clock(lambda: wf.compile(model, *args, engine="graph"))
    return recording, repeat(lambda seed: wf.nuts(compiled, seed=seed, progress=False), 0)[0]


def tables(setup):
    rows = []
    for name in setup.some(PORTS):
        data = json.loads((setup.posteriordb / f"{name}.json").read_text())["data"]
        best, fields = posteriors.MODELS[name]
        args = [np.asarray(v) if isinstance(v, list) else v for v in map(data.get, fields)]
        ours, ported = measure(best, args), measure(PORTS[name], args)
        rows.append([name, *map(duration, (*ours, *ported)), f"{ported[1] / ours[1]:.2f}"])
    heads = ["model", "recording", "NUTS", "port: recording", "port: NUTS", "ratio of NUTS"]
    yield Table("ports", heads, rows)
