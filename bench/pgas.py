"""The time of a PGAS step against the length of a Markov series: it should grow in proportion."""

from functools import partial

import numpy as np

import worldfork as wf
from harness import Table, number
from timing import best
from worldfork import dist


def volatility(ys):
    x = 0.0
    for t, y in enumerate(ys):
        x = wf.sample(("x", t), dist.Normal(0.95 * x, 0.3))
        wf.observe(("y", t), dist.Normal(0.0, np.exp(x / 2)), y)
    return x


def seconds_per_step(method, model, particles, steps):
    """The difference between a long and a short chain, which leaves out the start."""

    run = partial(method, model, particles=particles, warmup=0, chains=1, seed=1, progress=False)
    short, long = best(partial(run, draws=1), partial(run, draws=1 + steps), turns=2)
    return (long - short) / steps


def row(engine, particles, length):
    model = wf.compile(volatility, np.random.default_rng(1).standard_t(8, length), engine=engine)
    steps = (50_000 if engine == "graph" else 3000) // length
    times = [seconds_per_step(m, model, particles, steps) for m in (wf.particle_gibbs, wf.pgas)]
    return [engine, particles, f"{length:,}", *(number(1e6 * time / length, 2) for time in times)]


def tables(setup):
    cases = [("graph", 100, length) for length in (100, 1000, 10_000)]
    cases += [("worlds", 10, length) for length in (100, 1000)]
    heads = ["engine", "particles", "observations", "`particle_gibbs`", "`pgas`"]
    yield Table("pgas", heads, [row(*case) for case in setup.some(cases)])
