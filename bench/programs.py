"""The manual's tempered SMC program against the built-in method, on one core."""

import re
import statistics
import time
from functools import partial
from pathlib import Path

import numpy as np

import worldfork as wf
from worldfork import dist, kernels


def logistic(x, y):
    w = wf.sample("w", dist.Normal(0.0, 2.0), shape=x.shape[1])
    wf.observe("y", dist.Bernoulli(logits=x @ w), y)


def count():
    wf.observe("y", dist.Poisson(wf.sample("x", dist.Exponential(rate=1.0))), 20)


def compare(label, tempered, model, particles):
    built_in = partial(wf.tempered_smc, model, particles=particles)
    methods = {
        "program": partial(wf.program.run, partial(tempered, particles=particles), model),
        "built in, same kernel": partial(built_in, kernel=kernels.automatic(), steps=5),
        "built in, defaults": built_in,
    }
    for name, method in methods.items():
        seconds, logs = [], []
        for seed in range(3):
            start = time.perf_counter()
            post = method(seed=seed, threads=1, progress=False)
            seconds.append(time.perf_counter() - start)
            logs.append(post.stats["log_mass"] if name == "program" else post.log_evidence)
        milliseconds = 1000 * statistics.median(seconds)
        print(f"{label:16}{name:24}{milliseconds:8.1f} ms   log Z {statistics.mean(logs):.2f}")


def main():
    page = (Path(__file__).parents[1] / "docs" / "programs.md").read_text()
    manual = {}
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], manual)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 4))
    y = x @ rng.normal(size=4) + rng.logistic(size=100) > 0
    for label, model, particles in [
        ("count", wf.compile(count), 2000),
        ("logistic", wf.compile(logistic, x, y), 1000),
        ("count, worlds", wf.compile(count, engine="worlds"), 300),
    ]:
        compare(label, manual["tempered"], model, particles)


if __name__ == "__main__":
    main()
