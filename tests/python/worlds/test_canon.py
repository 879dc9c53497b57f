import asyncio
import contextlib
import sqlite3
import threading
from functools import partial

import numpy as np
import pytest

import worldfork as wf
from transitions import assert_mean, transition_matrix
from worldfork import dist, kernels, worlds
from worldfork.savepoint import Handlers, handle


def counter():
    return worlds.World(stock=worlds.Mapping(count=5))


def two_bits(app):
    for name in "ab":
        if wf.sample(name, dist.Bernoulli(0.5)):
            app.stock["count"] += 1
    wf.factor("count", np.log(app.stock["count"]))
    return app.stock["count"]


@pytest.mark.parametrize("kernel", [kernels.prior(), kernels.gibbs()], ids=["prior", "gibbs"])
def test_a_markov_chain_targets_the_frozen_world(kernel, forks):
    app = counter()
    states = [{"a": a, "b": b} for a in (0, 1) for b in (0, 1)]
    with worlds.canonical(app):
        matrix = transition_matrix(kernel, states, two_bits, app)
    target = np.array([5, 6, 6, 7]) / 24
    np.testing.assert_allclose(target @ matrix, target, rtol=0, atol=1e-12)
    assert np.all(np.linalg.matrix_power(matrix, 4) > 0)
    assert app.stock["count"] == 5


def test_moves_in_a_keyed_region_see_the_writes_of_other_keys():
    app = counter()

    def child(_):
        app.stock["count"] += wf.sample("bit", dist.Bernoulli(0.5))
        wf.factor("count", 3.0 * (app.stock["count"] == 7))

    def model():
        wf.independent("key", child, [0, 1])
        return app.stock["count"]

    post = wf.mh(model, world=app, draws=1500, warmup=10, chains=1, seed=1)
    assert np.mean(post.returns == 7) == pytest.approx(np.e**3 / (3 + np.e**3), abs=0.05)


def test_three_forks_of_a_counter(forks):
    app = counter()

    def model():
        app.stock["count"] += 0
        step = wf.sample("step", dist.DiscreteUniform(1, 3))
        app.stock["count"] += step
        return app.stock["count"]

    def each(point):
        for step, fork in enumerate(point.copy(3), 1):
            fork.resume(step)

    with worlds.canonical(app):
        outcomes = handle(model, handlers=Handlers().on("step", each))
    assert sorted(outcome.value for outcome in outcomes) == [6, 7, 8]
    assert app.stock["count"] == 5


def test_the_world_is_frozen_once_an_inference():
    app = counter()

    def application():
        with worlds.outside():
            app.stock["count"] = 50

    def model():
        writer = threading.Thread(target=application)
        wf.effect(lambda: (writer.start(), writer.join()))
        wf.observe("y", dist.Normal(wf.sample("x", dist.Normal(0.0, 1.0)), 1.0), 0.0)
        return app.stock["count"]

    chain = partial(wf.pimh, wf.compile(model), world=app, particles=2, draws=3, warmup=0, chains=2)
    assert set(chain().returns) == {5}
    assert set(chain().returns) == {50}


def test_a_nested_inference_starts_from_the_run_around_it(forks):
    app = counter()

    def outer():
        app.stock["count"] += wf.sample("more", dist.Bernoulli(0.5))
        inner = [wf.exact(two_bits, app, **options) for options in ({}, {"world": app})]
        return app.stock["count"], *(np.exp(post.log_evidence) for post in inner)

    own, first, second = wf.exact(outer, world=app).returns
    assert sorted(own) == [5, 6]
    np.testing.assert_allclose([first, second], [own + 1, own + 1])


@pytest.mark.parametrize("grade", ["AFFINE", "DIVISIBLE", "LINEAR", "SHARED"])
def test_a_grade_that_cannot_be_copied_is_refused_before_the_model_runs(grade):
    app = worlds.World(till=worlds.System([], worlds.Grade[grade]))
    with pytest.raises(wf.UnsupportedError, match=f"'till'.*{grade}"):
        wf.smc(pytest.fail, world=app)


def test_state_that_cannot_be_copied_is_refused_and_earlier_snapshots_are_released():
    released = []

    class Noted(worlds.System):
        def release(self, snapshot):
            released.append(snapshot)

    app = worlds.World(first=Noted([1]), second=worlds.Mapping(lock=threading.Lock()))
    with pytest.raises(wf.UnsupportedError, match=r"'second'.*'lock'"):
        wf.smc(pytest.fail, world=app)
    assert released == [[1]]


def test_a_system_outside_the_world_is_an_error_and_not_a_write():
    app = counter()
    for options in ({}, {"world": counter()}):
        with pytest.raises(wf.ModelError, match="world="):
            wf.smc(two_bits, app, **options)
    assert app.stock["count"] == 5


def test_bad_worlds_are_refused():
    with pytest.raises(wf.OptionError, match="'stock' is a dict"):
        worlds.World(stock={})
    with pytest.raises(wf.OptionError, match="World, not a dict"):
        wf.smc(pytest.fail, world={})
    with pytest.raises(wf.OptionError, match="taken"):
        counter().register("stock", worlds.Mapping())
    with pytest.raises(AttributeError, match="does not fork"):
        counter().stock = {}


def test_results_hold_plain_values(forks):
    app = worlds.World(
        stock=worlds.Mapping(count=5), grid=worlds.Array([1.0, 2.0]), cart=worlds.System(["pen"])
    )

    def model():
        bit = wf.sample("bit", dist.Bernoulli(0.5))
        app.stock["count"] += bit
        app.grid[0] = bit
        app.cart.state.append(bit)
        return {"world": app, "part": app.grid[:1], "lock": [worlds.acquire(threading.Lock, id)]}

    with worlds.canonical(app):
        value = wf.savepoint.simulate(model, policy=wf.savepoint.Policy(constrain={"bit": 1})).value
    assert type(value["world"]["stock"]) is dict and value["world"]["stock"] == {"count": 6}
    assert type(value["part"]) is type(value["world"]["grid"]) is np.ndarray
    assert value["world"]["cart"] == ["pen", 1] and app.cart.state == ["pen"]
    assert isinstance(value["lock"][0], worlds.Descriptor)

    post = wf.exact(lambda: app.stock, world=app)
    assert post.returns["count"].tolist() == [5]


@pytest.mark.parametrize("from_top", [False, True])
def test_a_cursor_carries_its_worlds_from_push_to_push(from_top):
    app = worlds.World(stock=worlds.Mapping(count=5), grid=worlds.Array.zeros(1000))
    budget = worlds.Budget(tokens=100)

    def steps(ys):
        total = 0
        for t, y in enumerate(ys):
            total += (bit := wf.sample(("bit", t), dist.Bernoulli(0.5)))
            app.stock["count"] += bit
            app.grid[999] += bit
            wf.spend(tokens=1)
            wf.observe(("y", t), dist.Normal(total, 1.0), y)
            wf.deterministic(("counts", t), [total, app.stock["count"] - 5, app.grid[999]])

    def through_map(ys):
        list(map(steps, [ys]))

    with worlds.canonical(app, budget):
        cursor = wf.online(through_map if from_top else steps, wf.feed(), particles=20, seed=1)
        for y in (1.0, 2.0, 2.0):
            cursor = cursor.push(y)
        counts = cursor.posterior["counts", 2]
    assert counts.max() > 1 and np.all(counts == counts[:, :1])
    assert budget.spent == {"tokens": 60} and app.stock["count"] == 5


def test_calibration_simulates_in_the_world():
    app, budget = counter(), worlds.Budget(calls=1000)

    def model():
        wf.spend(calls=1)
        app.stock["count"] += 1
        wf.observe("y", dist.Normal(wf.sample("x", dist.Normal(app.stock["count"], 1.0)), 1.0), 0.0)

    options = {"method": wf.smc, "particles": 10, "simulations": 3, "seed": 1}
    wf.calibrate(model, world=app, budget=budget, **options)
    assert budget.spent["calls"] > 30 and app.stock["count"] == 5


@pytest.mark.parametrize("method", [wf.nuts, wf.find_map, wf.pathfinder, wf.parallel_tempering])
def test_a_method_that_needs_a_graph_refuses_a_system(method):
    app = counter()

    def model():
        app.stock["count"] += 1
        wf.sample("x", dist.Normal(app.stock["count"], 1.0))

    with pytest.raises(wf.Error, match=r"uses wf.slot or wf.worlds"):
        method(model, world=app)
    assert app.stock["count"] == 5


def test_explain_runs_the_model_in_its_world():
    app = counter()
    assert "nothing runs twice" in wf.explain(two_bits, app, world=app)
    assert app.stock["count"] == 5


def test_an_awaited_inference_freezes_the_world_on_the_callers_thread():
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("CREATE TABLE t AS SELECT 5")
        app = worlds.World(db=worlds.Database(connection))

        def model():
            return app.db.execute("SELECT * FROM t").fetchone()[0]

        assert asyncio.run(wf.aio.exact(model, world=app)).mean() == 5


def test_live_runs_are_counted():
    app, points = counter(), []
    with worlds.canonical(app), wf.savepoint.Session(two_bits, app) as session:
        session.start(Handlers().on("b", points.append))
        session.run()
        points[0].copy(3)
        assert app.live_runs == 3
        session.close()
        assert app.live_runs == 0


@pytest.mark.parametrize("kind", ["mapping", "array"])
def test_ancestor_sampling_sees_a_past_that_is_only_in_the_world(kind):
    system = worlds.Mapping({0: 0}) if kind == "mapping" else worlds.Array([0])

    def model():
        system[0] += wf.sample("first", dist.Bernoulli(0.5))
        for t in range(2):
            wf.factor(("wait", t), 0.0, barrier=True)
        wf.factor("late", np.log(1 + 8 * system[0]), barrier=True)
        return system[0]

    options = {"particles": 2, "draws": 800, "warmup": 10, "chains": 1, "seed": 1}
    post = wf.pgas(model, world=worlds.World(system=system), **options)
    assert_mean(post, post.returns, 0.9)
