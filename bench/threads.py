"""The gain from threads and processes, as median times on one and on more."""

import argparse
import functools
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import worldfork as wf
from worldfork import dist

sys.path.append(str(Path(__file__).parent / "peers"))

from filter_worldfork import MODELS
from pf_common import observations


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


def compare(
    name: str, alone: Callable[..., object], shared: Callable[..., object], runs: int
) -> None:
    """Prints the median times of two calls that take turns."""
    times = np.empty((runs, 2))
    for run in range(runs):
        for k, call in enumerate((alone, shared)):
            start = time.perf_counter()
            call(seed=1, progress=False)
            times[run, k] = time.perf_counter() - start
    one, more = np.median(times, axis=0)
    print(f"{name:32} {one * 1e3:8.1f} ms {more * 1e3:8.1f} ms {one / more:5.2f}x")


def main() -> None:
    """Times every case."""
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("--threads", type=int, default=2)
    cli.add_argument("--particles", type=int, default=1_000_000)
    cli.add_argument("--runs", type=int, default=3)
    cli.add_argument("--busy", type=int, default=0, help="keep this many other processes spinning")
    args = cli.parse_args()
    warnings.simplefilter("ignore", wf.InferenceWarning)
    spinners = [subprocess.Popen([sys.executable, "-c", "while 1: pass"]) for _ in range(args.busy)]
    try:
        for name, call in cases(args.particles).items():
            alone, shared = (functools.partial(call, threads=n) for n in (1, args.threads))
            compare(name, alone, shared, args.runs)
        ys = observations("rw", 100)
        islands = functools.partial(
            wf.smc, MODELS["rw"], ys, islands=4, particles=500, engine="worlds"
        )
        with ProcessPoolExecutor(args.threads) as pool:
            compare(
                "worlds engine, 4 islands",
                islands,
                functools.partial(islands, executor=pool),
                args.runs,
            )
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


if __name__ == "__main__":
    main()
