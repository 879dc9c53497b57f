"""A failure or a cancellation at every site, under every algorithm, leaves nothing behind."""

import collections
import contextlib
import itertools
import signal
import sqlite3
import types
from functools import partial

import numpy as np
import pytest

import worldfork as wf
from worldfork import _core, dist, kernels, worlds
from worldfork._frames import replay_only
from worldfork.worlds._system import current


def nested(model, *args, **options):
    return wf.importance(lambda: wf.smc(model, *args, particles=3).mean(), particles=2, **options)


def log_likelihood(model, *args, **options):
    def latents():
        for name in "ab":
            wf.sample(name, dist.Normal(0.0, 1.0))

    return wf.log_likelihood(model, *args, posterior=wf.predict(latents, draws=6), **options)


def gfi(model, *args, world, budget, seed, progress):
    with worlds.canonical(world, budget):
        trace = wf.gfi.simulate(model, *args, seed=seed)
        for name in "aba":
            trace, _ = wf.gfi.regenerate(trace, name, seed=seed)
        return types.SimpleNamespace(stats=current.get().spent())


def steer(model, app, _, **options):
    gather = wf.batched(list)

    def step(state):
        gather(app.reach(SITES[len(state)]))
        return (*state, wf.rng().normal())

    def done(state):
        return len(state) == len(SITES)

    return wf.steer(
        step=step, init=(), log_value=sum, reward=sum, done=done, particles=6, **options
    )


def forking(context, *call):
    first = context.initialise(wf.program.Tempered(*call), particles=4).advance(0.5).resample()
    second = first.fork().move(kernels.prior())  # the first is still held at the end
    return second.advance(1.0).finish()


CHAIN = {"draws": 4, "warmup": 1, "chains": 2}
ALGORITHMS = {
    "smc": partial(wf.smc, particles=6, resample_threshold=1),
    "resample-move": partial(wf.smc, particles=4, resample_threshold=1, rejuvenate=kernels.prior()),
    "importance": partial(wf.importance, particles=6),
    "particle_cascade": partial(wf.particle_cascade, particles=8),
    "pimh": partial(wf.pimh, particles=3, **CHAIN),
    "pmmh": partial(wf.pmmh, parameters="a", particles=3, **CHAIN),
    "particle_gibbs": partial(wf.particle_gibbs, particles=3, **CHAIN),
    "pgas": partial(wf.pgas, particles=3, **CHAIN),
    "ipmcmc": partial(wf.ipmcmc, particles=2, nodes=2, **CHAIN),
    "smc2": partial(wf.smc2, parameters="a", parameter_particles=4, particles=2),
    "mh": partial(wf.mh, **CHAIN),
    "exact": wf.exact,
    "tempered_smc": partial(
        wf.tempered_smc, particles=4, steps=1, betas=[1], kernel=kernels.prior()
    ),
    "bbvi": partial(wf.bbvi, iterations=3, particles=4, draws=4),
    "program": partial(wf.program.run, forking),
    "predict": partial(wf.predict, draws=6),
    "counterfactual": partial(wf.counterfactual, interventions={"a": 0.5}, particles=4),
    "log_likelihood": log_likelihood,
    "gfi": gfi,
    "nested": nested,
    "steer": steer,
}
SITES = ["a", "y", "b", "z", "total"]
GRANT = 100_000


class Application:
    """Its model fails at the given visit to a site, and notes all that it does outside."""

    def __init__(self, site=None, visit=0, failure=None):
        self.connection = sqlite3.connect(":memory:")
        self.connection.execute("CREATE TABLE log(site)")
        self.world = worlds.World(
            stock=worlds.Mapping(count=5, log=[]),
            grid=worlds.Array(np.arange(2048.0)),
            db=worlds.Database(self.connection),
        )
        self.budget = worlds.Budget(tokens=GRANT)
        self.target, self.failure = (site, visit), failure
        self.visits = collections.Counter()
        self.started, self.released = [], []
        self.canons = set()
        self.paid, self.failed = 0, False

    def start(self):
        self.started.append(object())
        return self.started[-1]

    def pay(self):
        wf.spend(tokens=1)
        self.paid += 1

    def reach(self, site):
        world = self.world
        world.stock["count"] += 1
        world.stock["log"].append(site)
        world.grid[300 * SITES.index(site)] = -1.0
        world.db.execute("INSERT INTO log VALUES (?)", (site,))
        np.testing.assert_(worlds.acquire(self.start, self.released.append) not in self.released)
        wf.effect(self.pay)
        rows = [row[0] for row in world.db.execute("SELECT site FROM log")]
        np.testing.assert_(rows == world.stock["log"] == SITES[: world.stock["count"] - 5])
        np.testing.assert_(np.sum(world.grid[:] < 0) == len(rows))
        self.visits[site] += 1
        self.canons.add(current.get().native)
        if (site, self.visits[site]) == self.target:
            self.failed = True
            self.failure()
        return site

    def assert_clean(self):
        assert self.world.stock == {"count": 5, "log": []}
        np.testing.assert_array_equal(self.world.grid, np.arange(2048.0))
        assert self.connection.execute("SELECT * FROM log").fetchall() == []
        assert {canon.live for canon in self.canons} == {0} and _core.live_fibers() == 0
        assert self.world.grid.live_pages == 4
        assert collections.Counter(self.released) == collections.Counter(self.started)
        assert self.budget.spent == {"tokens": self.paid}
        assert self.budget.reserve == {"tokens": GRANT - self.paid}
        self.connection.close()


def model(app, continuous):
    law = dist.Normal(0.0, 1.0) if continuous else dist.Bernoulli(0.4)
    a = wf.sample(app.reach("a"), law)
    wf.observe(app.reach("y"), dist.Normal(a, 0.7), 1.0)
    b = wf.sample(app.reach("b"), law)
    wf.observe(app.reach("z"), dist.Normal(a + b, 0.7), 1.0)
    return wf.deterministic(app.reach("total"), a + b)


def run(name, app):
    options = {"world": app.world, "budget": app.budget, "seed": 1, "progress": False}
    return ALGORITHMS[name](model, wf.shared(app), name != "exact", **options)


def fail():
    raise OSError("injected")


FAILURES = {
    OSError: fail,
    KeyboardInterrupt: partial(signal.raise_signal, signal.SIGINT),
    wf.BudgetError: lambda: wf.effect(wf.spend, tokens=GRANT),
}
pytestmark = pytest.mark.filterwarnings("ignore::worldfork.InferenceWarning")


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_run_has_a_world_of_its_own(name, forks):
    app = Application()
    post = run(name, app)
    assert post.stats["spent_tokens"] == app.paid > 0
    app.assert_clean()


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_failure_at_any_site_leaves_nothing_behind(name):
    for case, (site, kind) in enumerate(itertools.product(SITES, FAILURES)):
        # An effect that only one run reaches would be an error in a replay.
        visit = 1 if kind is wf.BudgetError or site == "a" else 1 + case % 4
        app = Application(site, visit, FAILURES[kind])
        try:
            with replay_only() if case % 2 else contextlib.nullcontext():
                post = run(name, app)
        except kind:
            assert app.failed
            app.assert_clean()  # while the traceback is still held
        else:  # chains return their draws so far
            assert app.failed and kind is KeyboardInterrupt and post.chains
            app.assert_clean()
