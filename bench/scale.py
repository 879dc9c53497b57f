"""Time and memory at ten times the usual size, for endless models, and over many inferences.

python bench/scale.py [sizes] [endless] [repeats] [--only TEXT]

Each trial has a process of its own, which ends at 6 GB resident or after 120 s of processor time.
"""

import argparse
import contextlib
import gc
import itertools
import resource
import signal
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import worldfork as wf
from worldfork import dist

MOST_MEGABYTES, MOST_SECONDS = 6000, 120
Trials = Iterator[tuple[str, Callable[[], str]]]

CHAINS = {"draws": 10, "warmup": 20, "chains": 1}
FAMILIES: dict[str, dict[str, Any]] = {
    **{name: {"particles": 20} for name in ("smc", "particle_cascade", "tempered_smc")},
    **dict.fromkeys(("mh", "nuts", "parallel_tempering"), CHAINS),
    "pgas": {**CHAINS, "particles": 4},
    "pmmh": {**CHAINS, "particles": 4, "parameters": "m"},
    "smc2": {"particles": 4, "parameter_particles": 8, "parameters": "m"},
    "laplace": {"draws": 20},
    "exact": {},
}
NEED_GRADIENTS = ("nuts", "laplace", "parallel_tempering")


def resident(process: int | str = "self") -> float:
    pages = int(Path(f"/proc/{process}/statm").read_text().split()[1])
    return pages * resource.getpagesize() / 1e6


def measured(job: Callable[[], object]) -> str:
    start, before, outcome = time.process_time(), resident(), ""
    try:
        job()
    except (wf.Error, RecursionError) as error:
        outcome = f"{type(error).__name__}: {error!s:.110}"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    return f"{time.process_time() - start:6.2f} s {peak - before:6.0f} MB  {outcome}"


def step(x: Any, y: Any) -> tuple[Any, None]:
    x = wf.sample("x", dist.Normal(0.9 * x, 1.0))
    wf.observe("y", dist.Normal(x, 2.0), y)
    return x, None


def scanned(ys: Any) -> None:
    wf.scan(step, 0.0, ys)


def looped(ys: Any) -> None:
    x = 0.0
    for t, y in enumerate(ys):
        x = wf.sample(("x", t), dist.Normal(0.9 * x, 1.0))
        wf.observe(("y", t), dist.Normal(x, 2.0), y)


def sizes() -> Trials:
    sweep = {"draws": 2, "warmup": 0, "chains": 1}
    for factor in (1, 10):
        many, steps, python = 10**6 * factor, 10**5 * factor, 10**4 * factor
        jobs: dict[str, tuple[Any, ...]] = {
            f"{many:,} particles, graph": (wf.smc, looped, 10, {"particles": many}),
            f"{python:,} particles, worlds": (wf.smc, looped, 10, {"particles": python}),
            f"{steps:,} steps of a scan, graph": (wf.smc, scanned, steps, {"particles": 16}),
            f"{steps:,} sites, smc, graph": (wf.smc, looped, steps // 2, {"particles": 16}),
            f"{steps:,} sites, smc, worlds": (wf.smc, looped, steps // 2, {"particles": 2}),
            f"{steps:,} sites, mh, graph": (wf.mh, looped, steps // 2, sweep),
            f"{steps:,} sites, hmc, graph": (wf.hmc, looped, steps // 2, {**sweep, "warmup": 5}),
        }
        for name, (method, model, length, options) in jobs.items():
            engine = name.rpartition(" ")[2]
            job = partial(method, model, np.zeros(length), engine=engine, seed=1, **options)
            yield name, partial(measured, partial(job, threads=1, progress=False))


def recursion(law: Any, depth: int = 0) -> Any:
    wf.sample("m" if depth == 0 else ("x", depth), law)
    wf.factor(("w", depth), 0.0, barrier=True)
    return recursion(law, depth + 1)


def samples(law: Any) -> None:
    wf.sample("m", law)
    while True:
        wf.sample(None, law)


def barriers(law: Any) -> None:
    m = wf.sample("m", law)
    while m < 100:  # so it does not record
        wf.factor(None, 0.0, barrier=True)


def cases() -> Iterator[tuple[str, Callable[..., Any], Any]]:
    for (name, options), engine in itertools.product(FAMILIES.items(), ("auto", "worlds")):
        if engine == "auto" or name not in NEED_GRADIENTS:
            method = partial(getattr(wf, name), engine=engine, progress=False, seed=1, **options)
            law = dist.Bernoulli(0.5) if name == "exact" else dist.Normal(0.0, 1.0)
            yield f"{name}, {engine}", method, law


def endless() -> Trials:
    for model, (name, method, law) in itertools.product((recursion, samples, barriers), cases()):
        yield f"{model.__name__}, {name}", partial(measured, partial(method, model, law))


def small(law: Any, after: Callable[[], None]) -> Any:
    m = wf.sample("m", law)
    for t in range(2):
        wf.observe(("y", t), dist.Normal(m + wf.sample(("e", t), law), 1.0), 0.5)
        after()
    return [m]


def growth(method: Callable[..., Any], law: Any, count: int) -> str:
    """One inference in three fails, and one is interrupted, each after more calls than the last."""
    sizes = []
    for i in range(count + count // 5):
        calls = wf.shared(itertools.count())

        def after(i: int = i, calls: Iterator[int] = calls) -> None:
            if i % 3 and next(calls) >= i % 70:
                signal.raise_signal(signal.SIGINT) if i % 3 == 1 else wf.factor(None, "no number")

        with contextlib.suppress(KeyboardInterrupt, wf.Error):
            method(small, law, after)
        if (i + 1) % (count // 5) == 0:
            gc.collect()
            sizes.append((resident(), sys.getallocatedblocks()))
    megabytes, blocks = np.subtract(sizes[-1], sizes[0])
    return f"{megabytes:+6.2f} MB {blocks:+6.0f} Python blocks in {time.process_time():.0f} s"


def repeats() -> Trials:
    for name, method, law in cases():
        yield f"1,000 times {name}", partial(growth, method, law, 1000)


def main() -> None:
    groups = {group.__name__: group for group in (sizes, endless, repeats)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=list(groups))
    parser.add_argument("--only", default="", help="the trials whose names hold this")
    parser.add_argument("--here", help="run this one trial, in this process")
    options = parser.parse_args()
    trials = {name: trial for group in options.groups for name, trial in groups[group]()}
    if options.here:
        warnings.simplefilter("ignore")
        print(trials[options.here]())
        return
    for name in (name for name in trials if options.only in name):
        print(f"{name:42}", capped([sys.executable, __file__, "--here", name]), flush=True)


def capped(command: list[str]) -> str:
    limit = partial(resource.setrlimit, resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=limit) as child:
        while child.poll() is None:
            if resident(child.pid) > MOST_MEGABYTES:
                child.kill()
                return "out of memory"
            time.sleep(0.05)
        return child.communicate()[0].strip() or f"ended with code {child.returncode}"


if __name__ == "__main__":
    main()
