"""The cost of a push beside that of a batch step, and the memory of a long stream."""

from functools import partial
from typing import Any

import numpy as np

import worldfork as wf
from harness import Table, duration
from timing import best, clock, resident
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


def pushed(cursor: Any, data: Any) -> Any:
    for y in data:
        cursor = cursor.push(y)
    return cursor


def compare(data: Any, model: Any, engine: str, particles: int, keep: bool) -> list[str]:
    """The batch filter is recorded and compiled beforehand; the cursor has had ten pushes."""
    options = {"engine": engine, "particles": particles, "keep": keep or (), "threads": 1}
    data = data[: 40 if engine == "worlds" else None]
    compiled = wf.compile(model, data, engine=engine)
    cursors = [pushed(wf.online(model, wf.feed(), **options), data[:10]) for _ in range(3)]
    batch, push = best(
        partial(wf.smc, compiled, progress=False, **options),
        lambda: pushed(cursors.pop(), data[10:]),
        turns=len(cursors),
    )
    batch, push = batch / len(data), push / (len(data) - 10)
    case = model.__name__, engine, f"{particles:,}", "all" if keep else "none"
    return [*case, duration(batch), duration(push), f"{push / batch:.2f}x"]


def nested(data: Any, particles: int) -> list[str]:
    options = {"particles": particles, "parameters": "mu", "keep": "mu", "seed": 1, "threads": 1}
    times = best(
        lambda: pushed(wf.smc2(volatility, wf.feed(), **options), data),
        lambda: wf.smc2(volatility, data, progress=False, **options),
        turns=2,
    )
    return [f"`smc2`, filters of {particles} particles", *map(duration, times)]


def moving(data: Any, label: str, **options: Any) -> list[str]:
    start = partial(wf.online, volatility, particles=1000, seed=1, threads=1, **options)
    seconds, _ = clock(lambda: pushed(start(wf.feed()), data))
    return [f"1,000 particles, {label}", duration(seconds), ""]


def memory(data: Any, engine: str, particles: int, pushes: int, options: Any) -> list[str]:
    stream = np.resize(data, pushes)
    cursor = wf.online(volatility, wf.feed(), engine=engine, particles=particles, **options)
    cursor = pushed(cursor, stream[: pushes // 10])
    before = resident()
    cursor = pushed(cursor, stream[pushes // 10 :])
    ((option, value),) = options.items()
    case = engine, str(particles), f"`{option}={value}`", f"{pushes:,}"
    return [*case, f"{resident() - before:+.2f}"]


def tables(setup):
    rng = np.random.default_rng(0)
    data = rng.normal(size=STEPS) * np.exp(np.sin(np.arange(STEPS) / 40) / 2 - 0.5)
    cases = [
        (volatility, "graph", 10_000, False),
        (weekly, "graph", 10_000, False),
        (volatility, "graph", 10_000, True),
        (volatility, "graph", 100, False),
        (volatility, "worlds", 200, False),
    ]
    heads = ["model", "engine", "N", "`keep`", "batch step", "push", "ratio"]
    yield Table("push", heads, [compare(data, *case) for case in setup.some(cases)])

    short, walk = data[:300], wf.kernels.random_walk("mu", scale=0.1)
    rows = [nested(short, particles) for particles in setup.some([20, 500])]
    rows.append(moving(short, "`rejuvenate=1, lag=5`", rejuvenate=1, lag=5))
    rows.append(moving(short, "a random walk on `mu`", rejuvenate=walk))
    yield Table("streams", ["filter", "online", "batch"], rows)

    cases = [
        (engine, particles, pushes, options)
        for engine, particles, pushes in (("worlds", 2, 10**4), ("graph", 100, 10**6))
        for options in ({"keep": ()}, {"lag": 10})
    ]
    rows = [memory(data, *case) for case in setup.some(cases)]
    yield Table("stream-memory", ["engine", "N", "option", "pushes", "MB"], rows)
