"""Models and exact answers for the tests of online filters."""

import inspect
import itertools

import numpy as np
from scipy import stats

import worldfork as wf
from worldfork import dist

TABLE = np.linspace(1, 2, 40)
ENGINES = ["graph", "worlds"]


DATA = [0.4, -0.3, 1.1, 0.9, 2.0, 1.4, 0.2, -0.5]


def pushed(cursor, values):
    for value in values:
        cursor = cursor.push(value)
    return cursor


def size(engine):
    return 20_000 if engine == "graph" else 800


def two_steps():
    x = 0.0
    for t in (1, 2):
        x = wf.sample(("x", t), dist.Normal(x, 1.0))
        wf.stream(("y", t), dist.Normal(x, 1.0))
    return x


def walk(ys):
    x = 0.0
    for t, y in enumerate(ys):
        x = wf.sample(("x", t), dist.Normal(x, 1.0))
        wf.observe(("y", t), dist.Normal(x, 1.0), y)
    return x


def drifting(ys):
    drift = wf.sample("drift", dist.Normal(0.0, 1.0))
    scales = wf.sample(("scale", 0), dist.Uniform(0.5, 1.5))
    x = 0.0
    for t, y in enumerate(ys):
        x = wf.sample(("x", t), dist.Normal(x + drift, scales))
        wf.observe(("y", t), dist.Normal(x, 1.0), y)


def coin():
    p = wf.sample("p", dist.Beta(1, 1))
    for t in itertools.count():
        wf.stream(("flip", t), dist.Bernoulli(p))


def kalman(ys):
    mean, variance, log_evidence, means = 0.0, 0.0, 0.0, []
    for y in ys:
        variance += 1
        if y is not None and not np.isnan(y):
            log_evidence += stats.norm.logpdf(y, mean, np.sqrt(variance + 1))
            gain = variance / (variance + 1)
            mean, variance = mean + gain * (y - mean), variance * (1 - gain)
        means.append(mean)
    return np.array(means), variance, log_evidence


def without_source(function):
    namespace = {"wf": wf, "dist": dist, "np": np, "itertools": itertools}
    exec(inspect.getsource(function), namespace)
    return namespace[function.__name__]
