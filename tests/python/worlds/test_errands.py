"""Code that works for a model, away from its run, never gets the caller's state."""

import asyncio
import contextlib
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import worldfork as wf
from worldfork import worlds


def as_async(function):
    async def call(items):
        function()
        return items

    return call


def on_a_thread(function, pool):
    def swallowing():
        with contextlib.suppress(wf.ModelError):
            function()

    thread = threading.Thread(target=swallowing)
    thread.start()
    thread.join()


ERRANDS = {
    "effect": lambda f, pool: wf.effect(f),
    "batched": lambda f, pool: wf.batched(lambda _: f())(1),
    "async effect": lambda f, pool: wf.effect(as_async(f), 1),
    "async batched": lambda f, pool: wf.batched(as_async(f))(1),
    "to_thread": lambda f, pool: wf.effect(asyncio.to_thread, f),
    "thread": on_a_thread,
    "old pool": lambda f, pool: pool.submit(f).result(),
    "starts": lambda f, pool: worlds.acquire_all([f], id),
}


def awaited(model, **options):
    return asyncio.run(wf.aio.smc(model, **options))


@pytest.mark.parametrize("smc", [wf.smc, awaited])
@pytest.mark.parametrize("errand", ERRANDS)
def test_an_errand_that_uses_a_system_ends_the_inference(errand, smc):
    app = worlds.World(stock=worlds.Mapping(count=5))

    def sell():
        app.stock["count"] -= 1

    def model():
        with contextlib.suppress(Exception):
            ERRANDS[errand](sell, pool)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(sell).result()
        with pytest.raises(wf.ModelError, match=r"wf.worlds system.*plain values"):
            smc(model, world=app, particles=2)
        pool.submit(sell).result()
    assert app.stock["count"] == 3


def test_a_release_cannot_use_a_system():
    app = worlds.World(log=worlds.System([]))
    options = {"world": app, "particles": 1}
    with pytest.raises(worlds.ScopeError, match=r"system \(System\) was used in"):
        wf.smc(lambda: worlds.acquire(int, lambda x: app.log.state.append(x)), **options)
    assert app.log.state == []


def test_an_async_step_cannot_use_a_slot():
    total = wf.slot(0)

    async def step(state):
        return total.update(lambda x: x + 1)

    with pytest.raises(wf.ModelError, match=r"wf.slot was used in an async function"):
        wf.steer(step, 0, particles=2)
    assert total.get() == 0


def test_the_awaiting_application_goes_on_using_its_world():
    app = worlds.World(stock=worlds.Mapping(count=5))

    async def main():
        begun, sold = asyncio.Event(), asyncio.Event()

        async def pause():
            begun.set()
            await sold.wait()

        def model():
            wf.effect(pause)
            return app.stock["count"]

        task = asyncio.create_task(wf.aio.smc(model, world=app, particles=2))
        await begun.wait()
        app.stock["count"] = 1
        sold.set()
        return await task

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(asyncio.run, main()).result().mean() == 5
    assert app.stock["count"] == 1


@pytest.mark.parametrize("outcome", [True, False])
@pytest.mark.parametrize(
    "pay",
    [
        lambda: wf.effect(as_async(lambda: wf.spend(calls=3)), 1),
        lambda: wf.smc(lambda: wf.spend(calls=1), particles=3),
    ],
    ids=["async", "nested"],
)
def test_exhaustion_away_from_the_run_cannot_be_caught(pay, outcome):
    def model():
        try:
            pay()
        except wf.BudgetError:
            wf.require(outcome)

    with pytest.raises(wf.BudgetError):
        wf.smc(model, budget={"calls": 2}, particles=2)


@pytest.mark.parametrize("errand", ["thread", "old pool"])
@pytest.mark.parametrize("run", [wf.smc, wf.gfi.simulate])
def test_a_thread_cannot_use_a_plain_slot(errand, run):
    total = wf.slot(0)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(total.set, 5).result()
        with pytest.raises(wf.ModelError, match=r"wf.slot .*thread"):
            run(lambda: ERRANDS[errand](lambda: total.set(1), pool))
        assert pool.submit(total.get).result() == 5


@pytest.mark.parametrize("make", [wf.slot, worlds.System])
def test_a_thread_that_outlives_its_inference_is_refused(make):
    state, ended, late = make([]), threading.Event(), wf.shared([])
    app = worlds.World(log=state) if make is worlds.System else None

    def write(entry):
        ended.wait()
        (state.state if app else state.get()).append(entry)

    with ThreadPoolExecutor(1) as pool:
        try:
            wf.smc(lambda: late.append(pool.submit(write, "model")), world=app, particles=1)
        finally:
            ended.set()
        with pytest.raises(wf.ModelError, match="began during an inference"):
            late[0].result()
        pool.submit(lambda: worlds.outside()(write)("application")).result()
    assert (state.state if app else state.get()) == ["application"]


def test_a_progress_function_works_for_the_caller():
    connection = sqlite3.connect(":memory:")
    connection.execute("create table log(done)")
    app = worlds.World(stock=worlds.Mapping({"reports": 0}), db=worlds.Database(connection))

    def report(done, total):
        app.stock["reports"] += 1
        connection.execute("insert into log values(?)", (done,))

    def model():
        time.sleep(0.03)
        wf.sample("x", wf.dist.Normal())
        return app.stock["reports"]

    assert not wf.smc(model, world=app, particles=5, progress=report).returns.any()
    assert app.db.execute("select count(*) from log").fetchone()[0] == app.stock["reports"] > 0
    connection.close()
