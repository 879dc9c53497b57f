"""The gain from threads and processes, as median times on one and on more."""

import functools
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

import worldfork as wf
from filter_worldfork import MODELS
from harness import Table, duration
from pf_common import observations
from timing import clock
from worldfork import dist


def logistic(xs: Any, ys: Any) -> None:
    """A regression with many rows."""
    beta = wf.sample("beta", dist.Normal(np.zeros(xs.shape[1]), 1.0))
    wf.observe("y", dist.Bernoulli(logits=xs @ beta), ys)


def cases(largest: int) -> dict[str, Callable[..., object]]:
    """Each takes `threads`."""
    models = {name: wf.compile(model, observations(name, 100)) for name, model in MODELS.items()}
    found: dict[str, Callable[..., object]] = {}
    for name, particles in [("rw", 10_000), ("rw", 40_000), ("rw", 100_000)] + [
        (name, largest) for name in models
    ]:
        filter_ = functools.partial(wf.smc, models[name], particles=particles)
        found[f"{name}, {particles:,} particles"] = functools.partial(filter_, keep=())
    found[f"rw, {largest:,} particles, paths"] = functools.partial(
        wf.smc, models["rw"], particles=largest
    )
    rng = np.random.default_rng(0)
    xs = rng.normal(size=(3000, 10))
    regression = wf.compile(logistic, xs, rng.random(3000) < 1 / (1 + np.exp(-xs[:, 0])))
    found["nuts, 4 chains"] = functools.partial(wf.nuts, regression)
    found["ipmcmc, 8 nodes"] = functools.partial(
        wf.ipmcmc, models["rw"], chains=1, draws=20, warmup=0
    )
    return found


def compare(name: str, alone: Callable[..., object], shared: Callable[..., object]) -> list[str]:
    """The median wall times of two calls that take turns."""
    calls = [functools.partial(call, seed=1, progress=False) for call in (alone, shared)]
    times = [[clock(call, time.perf_counter)[0] for call in calls] for _ in range(3)]
    one, two = np.median(times, axis=0)
    return [name, duration(one), duration(two), f"{one / two:.2f}x"]


def threaded(name: str, call: Callable[..., object]) -> list[str]:
    return compare(name, *(functools.partial(call, threads=n) for n in (1, 2)))


def tables(setup):
    calls = cases(1_000_000)
    rows = [threaded(name, calls[name]) for name in setup.some(calls)]
    ys = observations("rw", 100)
    islands = functools.partial(wf.smc, MODELS["rw"], ys, islands=4, particles=500, engine="worlds")
    with ProcessPoolExecutor(2) as pool:
        apart = functools.partial(islands, executor=pool)
        rows.append(compare("worlds engine, 4 islands, on processes", islands, apart))
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinner:
        try:
            name = "rw, 100,000 particles"
            rows.append(threaded(f"{name}, while another process spins", calls[name]))
        finally:
            spinner.kill()
    yield Table("threads", ["case", "one", "two", "gain"], rows)
