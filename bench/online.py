"""The cost of a push beside that of a batch step, and the memory of a long stream.

python bench/online.py [--pushes 1000000]
"""

import argparse
import resource
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import worldfork as wf
from worldfork import dist

STEPS = 1000


def volatility(returns: Any) -> None:
    mu = wf.sample("mu", dist.Normal(-1.0, 1.0))
    x = mu
    for t, y in enumerate(returns):
        x = wf.sample(("x", t), dist.Normal(mu + 0.95 * (x - mu), 0.25))
        wf.observe(("y", t), dist.Normal(0.0, np.exp(x / 2)), y)


def weekly(returns: Any) -> None:
    x = 0.0
    for t, y in enumerate(returns):
        x = wf.sample(("x", t), dist.Normal(0.95 * x if t else -1.0, 0.5 if t % 5 == 0 else 0.25))
        wf.observe(("y", t), dist.Normal(0.0, np.exp(x / 2)), y)


def best(run: Callable[[], object], repeats: int) -> float:
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        run()
        seconds.append(time.process_time() - start)
    return min(seconds)


def compare(model: Callable[..., None], data: Any, repeats: int, **options: Any) -> None:
    """The batch filter is recorded and compiled beforehand; the cursor has had ten pushes."""
    options["threads"] = 1
    compiled = wf.compile(model, data, engine=options["engine"])
    batch = best(lambda: wf.smc(compiled, progress=False, **options), repeats) / len(data)
    cursors = [wf.online(model, wf.feed(), **options) for _ in range(repeats)]
    for y in data[:10]:
        cursors = [cursor.push(y) for cursor in cursors]

    def push_all() -> None:
        cursor = cursors.pop()
        for y in data[10:]:
            cursor = cursor.push(y)

    push = best(push_all, repeats) / (len(data) - 10)
    print(
        f"{model.__name__:<11}{options!s:<72} batch step {batch * 1e6:8.1f} us, "
        f"push {push * 1e6:8.1f} us: {push / batch:.2f}x"
    )


def nested(data: Any, **options: Any) -> None:
    """SMC² over all the data, recording included."""
    options |= {"parameters": "mu", "keep": "mu", "seed": 1, "threads": 1}

    def push_all() -> None:
        cursor = wf.smc2(volatility, wf.feed(), **options)
        for y in data:
            cursor = cursor.push(y)

    batch = best(lambda: wf.smc2(volatility, data, progress=False, **options), 2)
    live = best(push_all, 2)
    print(f"smc2 {options['particles']} particles: batch {batch:.3f} s, online {live:.3f} s")


def moving(data: Any, **options: Any) -> None:
    def push_all() -> None:
        cursor = wf.online(volatility, wf.feed(), seed=1, threads=1, **options)
        for y in data:
            cursor = cursor.push(y)

    print(f"{options!s:<60} {best(push_all, 1) / len(data) * 1e6:.0f} us a push")


def memory(data: Any, pushes: int, **options: Any) -> None:
    cursor, peaks = wf.online(volatility, wf.feed(), **options), []
    for t in range(1, pushes + 1):
        cursor = cursor.push(data[t % len(data)])
        if t in (pushes // 10, pushes):
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    print(f"{options!s:<60} peak {peaks[0]:.1f} MB after a tenth, {peaks[1]:.1f} MB after all")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pushes", type=int, help="measure memory over this many, and no times")
    parser.add_argument("--engine", default="graph", help="for the memory")
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    data = rng.normal(size=STEPS) * np.exp(np.sin(np.arange(STEPS) / 40) / 2 - 0.5)
    if arguments.pushes:
        size = 100 if arguments.engine == "graph" else 2
        for options in ({"keep": ()}, {"lag": 10}):
            memory(data, arguments.pushes, particles=size, engine=arguments.engine, **options)
        return
    for model in (volatility, weekly):
        compare(model, data, 4, particles=10_000, keep=(), engine="graph")
    compare(volatility, data, 3, particles=10_000, engine="graph")
    compare(volatility, data, 3, particles=100, keep=(), engine="graph")
    compare(volatility, data[:40], 2, particles=200, keep=(), engine="worlds")
    for particles in (20, 500):
        nested(data[:300], particles=particles)
    moving(data[:300], particles=1000, rejuvenate=1, lag=5)
    moving(data[:300], particles=1000, rejuvenate=wf.kernels.random_walk("mu", scale=0.1))


if __name__ == "__main__":
    main()
