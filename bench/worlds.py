"""The cost of forks as array state grows, and of canonical worlds next to fresh ones."""

import sqlite3
from functools import partial

import numpy as np

import worldfork as wf
from harness import Table, duration
from timing import best, cpu
from worldfork import dist, worlds
from worldfork.savepoint import Handlers, Session

FORKS = 2000
YS = np.random.default_rng(1).normal(size=30).cumsum().tolist()


def forks(size):
    """Seconds for a fork and for its first write; new pages for each fork."""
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
            pages, start = grid.live_pages, cpu()
            copies = [points[0].fork() for _ in range(FORKS)]
            forked = cpu()
            for copy in copies:
                copy.resume()
            session.run()
            forking = min(forking, forked - start)
            writing = min(writing, cpu() - forked)
            pages = grid.live_pages - pages
    return forking / FORKS, writing / FORKS, pages / FORKS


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


def overheads(algorithm):
    """For each kind of state, the time in a canonical world over that in a fresh one."""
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
        a, b = best(partial(run, fresh), partial(run, canonical, **options), turns=5)
        yield name, f"{b / a:.2f}"


def database():
    """A particle-step with a dict, and with an INSERT."""
    connection = sqlite3.connect(":memory:")
    connection.execute("CREATE TABLE log(x)")
    app = worlds.World(db=worlds.Database(connection))
    run = partial(wf.smc, engine="worlds", particles=300, seed=1, progress=False)
    times = best(lambda: run(lambda: walk({"x": 0.0}, "x")), lambda: run(logged, app.db, world=app))
    return [duration(seconds / (300 * len(YS))) for seconds in times]


def tables(setup):
    rows = []
    for label, power in setup.some([("1 kB", 10), ("1 MB", 20), ("32 MB", 25), ("1 GB", 30)]):
        *times, pages = forks(2**power)
        rows.append([label, *map(duration, times), f"{pages:.2f}"])
    yield Table("forks", ["array state", "a fork", "to write and go on", "new pages a fork"], rows)
    smc = dict(overheads(partial(wf.smc, particles=300)))
    mh = dict(overheads(partial(wf.mh, draws=5, warmup=0, chains=1)))
    rows = [[name, smc[name], mh[name]] for name in smc]
    yield Table("canonical", ["fresh, or canonical", "`smc`, 300 particles", "`mh`"], rows)
    yield Table("database", ["with a `dict`", "with an `INSERT`"], [database()])
