"""Awaitable inference: where calls run, and what cancellation leaves."""

import asyncio
import inspect
import itertools
import threading

import pytest

import worldfork as wf
from worldfork import _core, dist

pytestmark = pytest.mark.filterwarnings("ignore::worldfork.InferenceWarning")


def normal():
    x = wf.sample("x", dist.Normal(0, 1))
    wf.observe("y", dist.Normal(x, 1), 1.0)
    return x


def test_every_algorithm_is_there_and_gives_its_usual_result():
    functions = {name: f for name in wf.__all__ if inspect.isfunction(f := getattr(wf, name))}
    fits = {n for n, f in functions.items() if "Posterior" in str(f.__annotations__.get("return"))}
    assert {"smc", "nuts", "steer"} < fits <= set(dir(wf.aio))
    assert asyncio.run(wf.aio.smc(normal, seed=1)).mean() == wf.smc(normal, seed=1).mean()
    with pytest.raises(wf.OptionError, match="particles"):
        asyncio.run(wf.aio.smc(normal, particles=0))
    with pytest.raises(AttributeError, match="no algorithm 'sample'"):
        _ = wf.aio.sample


def test_the_loop_goes_on_and_runs_the_async_calls():
    loops, released = [], threading.Event()

    async def note(xs):
        loops.append(asyncio.get_running_loop())
        return xs

    together = wf.batched(note)

    def model():
        wf.require(wf.effect(released.wait, 5))
        return wf.effect(note, 1) + together(2)

    async def main():
        fits = asyncio.gather(*(wf.aio.importance(model, particles=3) for _ in range(2)))
        await asyncio.sleep(0.01)
        released.set()
        assert [post.mean() for post in await fits] == [3, 3]
        assert loops == [asyncio.get_running_loop()] * 8

    asyncio.run(main())


CHAINS = {"draws": 10**6, "chains": 1}
METHODS = {
    "smc": {"particles": 3, "resample_threshold": 1},
    "importance": {"particles": 3},
    "pgas": {"particles": 3, **CHAINS},
    "mh": CHAINS,
}


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize("name", METHODS)
def test_cancelling_at_any_call_runs_every_cleanup_first(name, batch):
    async def attempt(stop):
        calls, hanging = itertools.count(), asyncio.Event()
        held, ended = wf.shared({}), wf.shared([])

        async def ask(x):
            if next(calls) == stop:
                try:
                    hanging.set()
                    await asyncio.sleep(60)
                finally:
                    ended.append("call")
            return x

        async def release(token):
            await asyncio.sleep(0)
            held.pop(token, None)

        call = wf.batched(ask) if batch else lambda x: wf.effect(ask, x)
        tokens = wf.shared(itertools.count())

        def acquire():
            held[token := next(tokens)] = True
            return token

        def model():
            token = wf.effect(acquire)
            try:
                for t in range(3):
                    x = call(wf.sample(("x", t), dist.Normal(0, 1)))
                    wf.observe(("y", t), dist.Normal(x, 1), 0.0)
            finally:
                wf.effect(release, token)

        task = asyncio.create_task(getattr(wf.aio, name)(model, seed=1, **METHODS[name]))
        await asyncio.wait_for(hanging.wait(), 5)
        assert held
        task.cancel()
        await asyncio.sleep(0)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert (held, ended, next(calls), _core.live_fibers()) == ({}, ["call"], stop + 1, 0)

    for stop in range(3):
        asyncio.run(attempt(stop))
    assert not [t for t in threading.enumerate() if t.name.startswith("worldfork-aio")]


def endless():
    for t in itertools.count():
        wf.sample(t, dist.Normal(0, 1))
        wf.rng()


@pytest.mark.parametrize(
    "start",
    [
        lambda: wf.aio.nuts(normal, draws=10**6, warmup=10**8, progress=False),
        lambda: wf.aio.smc(endless),
        lambda: wf.aio.smc(lambda: wf.smc(endless)),
        lambda: wf.aio.steer(lambda n: threading.Event().wait(0.02), 0),
    ],
    ids=["native", "endless", "nested", "slow"],
)
def test_a_timeout_stops_a_run_that_awaits_nothing(start):
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(start(), 0.05))
    assert _core.live_fibers() == 0


def test_a_blocking_algorithm_awaits_too_even_inside_a_loop():
    async def double(x):
        return 2 * x

    async def main():
        return wf.importance(lambda: wf.effect(double, 2), particles=2).mean()

    async def blocking():
        return wf.effect(double, 1)

    assert asyncio.run(main()) == 4
    with pytest.raises(wf.ModelError, match="block its own event loop"):
        wf.effect(blocking)
