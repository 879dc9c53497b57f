"""The manual's tempered SMC program against the built-in method, on one core."""

import re
from functools import partial
from pathlib import Path

import numpy as np

import worldfork as wf
from harness import Table, duration
from timing import repeat
from worldfork import dist, kernels


def logistic(x, y):
    w = wf.sample("w", dist.Normal(0.0, 2.0), shape=x.shape[1])
    wf.observe("y", dist.Bernoulli(logits=x @ w), y)


def count():
    wf.observe("y", dist.Poisson(wf.sample("x", dist.Exponential(rate=1.0))), 20)


def times(tempered, model, particles):
    built_in = partial(wf.tempered_smc, model, particles=particles)
    for method in (
        partial(wf.program.run, partial(tempered, particles=particles), model),
        partial(built_in, kernel=kernels.automatic(), steps=5),
        built_in,
    ):
        yield duration(repeat(lambda seed, run=method: run(seed=seed, progress=False), 0)[0])


def tables(setup):
    page = (Path(__file__).parents[1] / "docs" / "programs.md").read_text()
    manual = {}
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], manual)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 4))
    y = x @ rng.normal(size=4) + rng.logistic(size=100) > 0
    cases = [
        ("count", wf.compile(count), 2000),
        ("logistic", wf.compile(logistic, x, y), 1000),
        ("count, worlds engine", wf.compile(count, engine="worlds"), 300),
    ]
    rows = [
        [label, f"{particles:,}", *times(manual["tempered"], model, particles)]
        for label, model, particles in setup.some(cases)
    ]
    heads = ["model", "particles", "program", "built in, same kernel", "built in, defaults"]
    yield Table("programs", heads, rows)
