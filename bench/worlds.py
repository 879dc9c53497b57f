"""The cost of forks as array state grows, and of canonical worlds next to fresh ones."""

import sqlite3
import time
from functools import partial

import numpy as np

import worldfork as wf
from worldfork import dist, worlds
from worldfork.savepoint import Handlers, Session

FORKS = 2000
YS = np.random.default_rng(1).normal(size=30).cumsum().tolist()


def forks(size):
    """Microseconds for a fork and for its first write; new pages for each fork."""
    grid = worlds.Array(np.broadcast_to(1.0, size // 8))

    def model():
        grid[0] = 2.0
        x = wf.sample("x", dist.Uniform(0.0, 1.0))
        grid[int(x * grid.size)] = x
        wf.factor("end", 0.0)

    forking = writing = np.inf
    for _ in range(3):
        points = []
        with worlds.canonical(worlds.World(grid=grid)), Session(model, seed=1) as session:
            session.start(Handlers().on(wf.select.all(), points.append))
            session.run()
            pages, start = grid.live_pages, time.perf_counter()
            copies = [points[0].fork() for _ in range(FORKS)]
            forked = time.perf_counter()
            for copy in copies:
                copy.resume()
            session.run()
            forking = min(forking, forked - start)
            writing = min(writing, time.perf_counter() - forked)
            pages = grid.live_pages - pages
    return 1e6 * forking / FORKS, 1e6 * writing / FORKS, pages / FORKS


def walk(state, key):
    for t, y in enumerate(YS):
        state[key] = x = wf.sample(("x", t), dist.Normal(state[key], 1.0))
        wf.observe(("y", t), dist.Normal(x, 1.0), y)


def logged(db):
    x = 0.0
    for t, y in enumerate(YS):
        x = wf.sample(("x", t), dist.Normal(x, 1.0))
        db.execute("INSERT INTO log VALUES (?)", (x,))
        wf.observe(("y", t), dist.Normal(x, 1.0), y)


def paying():
    x = 0.0
    for t, y in enumerate(YS):
        wf.spend(tokens=1)
        x = wf.sample(("x", t), dist.Normal(x, 1.0))
        wf.observe(("y", t), dist.Normal(x, 1.0), y)


def best_of_turns(*runs):
    """The least time of each, in milliseconds."""
    best = [np.inf] * len(runs)
    for _ in range(5):
        for i, run in enumerate(runs):
            start = time.perf_counter()
            run()
            best[i] = min(best[i], 1e3 * (time.perf_counter() - start))
    return best


def overheads(algorithm):
    """Each row is a model in a fresh world, and the same model in a canonical one."""
    run = partial(algorithm, engine="worlds", seed=1, progress=False)
    app = worlds.World(stock=worlds.Mapping(x=0.0), grid=worlds.Array.zeros(128))

    def local():
        walk({"x": 0.0}, "x")

    rows = {
        "a world that the model does not use": (local, local, {"world": app}),
        "a dict, or a Mapping": (local, lambda: walk(app.stock, "x"), {"world": app}),
        "a 1 kB ndarray, or an Array": (
            lambda: walk(np.zeros(128), 0),
            lambda: walk(app.grid, 0),
            {"world": app},
        ),
        "no budget, or a budget": (paying, paying, {"budget": {"tokens": 10**9}}),
    }
    for name, (fresh, canonical, options) in rows.items():
        a, b = best_of_turns(partial(run, fresh), partial(run, canonical, **options))
        print(f"  {name:40} {a:7.1f} ms {b:7.1f} ms {b / a:5.2f}x")


def database():
    connection = sqlite3.connect(":memory:")
    connection.execute("CREATE TABLE log(x)")
    app = worlds.World(db=worlds.Database(connection))
    start = time.perf_counter()
    wf.smc(logged, app.db, world=app, particles=300, seed=1, progress=False)
    return 1e6 * (time.perf_counter() - start) / (300 * len(YS))


if __name__ == "__main__":
    print("state bytes   µs a fork   µs to write and go on   pages a fork")
    for size in (2**10, 2**20, 2**25, 2**30):
        print("{:>13,} {:9.2f} {:16.2f} {:18.2f}".format(size, *forks(size)))
    print("smc")
    overheads(partial(wf.smc, particles=300))
    print("mh")
    overheads(partial(wf.mh, draws=5, warmup=0, chains=1))
    print(f"smc with an INSERT a step: {database():.0f} µs a particle-step")
