"""Time and memory at ten times the usual size, for endless models, and over many inferences.

Each trial has a process of its own, which ends at 6 GB resident or after 120 s of processor time.
The report takes a few algorithms; its option --cases names others.
"""

import contextlib
import gc
import itertools
import json
import resource
import signal
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import worldfork as wf
from harness import Table, duration
from timing import cpu, peak, resident
from worldfork import dist

MOST_MEGABYTES, MOST_SECONDS = 6000, 120
Trials = Iterator[tuple[str, Callable[[], list[str]]]]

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
USUAL = ("smc, auto", "mh, worlds")
NEED_GRADIENTS = ("nuts", "laplace", "parallel_tempering")


def measured(job: Callable[[], object]) -> list[str]:
    start, before, outcome = cpu(), resident(), "a result"
    try:
        job()
    except (wf.Error, RecursionError) as error:
        outcome = f"`{type(error).__name__}`"
    return [duration(cpu() - start), f"{peak() - before:,.0f}", outcome]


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


def growth(method: Callable[..., Any], law: Any, count: int) -> list[str]:
    """One inference in three fails, and one is interrupted, each after more calls than the last."""
    sizes, start = [], cpu()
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
    return [duration(cpu() - start), f"{megabytes:+.2f}", f"{blocks:+.0f}"]


def repeats() -> Trials:
    for name, method, law in cases():
        yield name, partial(growth, method, law, 1000)


def capped(name: str) -> list[str]:
    command = [sys.executable, __file__, name]
    limit = partial(resource.setrlimit, resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=limit) as child:
        while child.poll() is None:
            if resident(child.pid) > MOST_MEGABYTES:
                child.kill()
                return ["", "", "**out of memory**"]
            time.sleep(0.05)
        if child.returncode:
            return ["", "", f"**ended with code {child.returncode}**"]
        return json.loads(child.communicate()[0])


def tables(setup):
    names = [name for name, _ in sizes()]
    half = len(names) // 2
    pairs = setup.some(zip(names[:half], names[half:], strict=True))
    rows = [[name, *capped(name)] for pair in pairs for name in pair]
    yield Table("sizes", ["job", "time", "MB", "ends in"], rows)

    def rows_of(group: Callable[[], Trials]) -> list[list[str]]:
        names = [name for name, _ in group()]
        usual = [name for name in names if ", ".join(name.split(", ")[-2:]) in USUAL]
        return [[name, *capped(name)] for name in setup.some(names if setup.cases else usual)]

    yield Table("endless", ["model, method, engine", "time", "MB", "ends in"], rows_of(endless))
    yield Table("repeats", ["method, engine", "time", "MB", "Python blocks"], rows_of(repeats))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(dict(itertools.chain(sizes(), endless(), repeats()))[sys.argv[1]]()))
