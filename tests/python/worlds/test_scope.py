import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import worldfork as wf
from worldfork import dist, worlds


def refuse(*_):
    raise OSError("refused")


class Slow:
    """A start or a release that waits until it is let through."""

    def __init__(self):
        self.begun, self.allowed, self.calls = threading.Event(), threading.Event(), 0

    def __call__(self, *_):
        self.calls += 1
        self.begun.set()
        np.testing.assert_(self.allowed.wait(10))
        return "slow"


def test_close_joins_an_acquisition_that_has_begun():
    scope, slow, released = worlds.Scope(), Slow(), []
    with ThreadPoolExecutor() as pool:
        acquiring = pool.submit(scope.acquire, slow, released.append)
        assert slow.begun.wait(10)
        assert scope.descriptors == [("Slow", "starting")]
        scope.cancel()
        closing = pool.submit(scope.close)
        assert not scope.wait(0.02) and scope.status == "closing" and not closing.done()
        slow.allowed.set()
        closing.result()
        assert released == ["slow"] and scope.status == "closed"
        assert isinstance(acquiring.exception(), wf.StateError)
    with pytest.raises(wf.StateError, match="closed"):
        scope.acquire(pytest.fail, released.append)


def test_a_batch_reports_its_first_failure_while_the_scope_joins_the_rest():
    scope, slow, released = worlds.Scope(), Slow(), []
    with pytest.raises(worlds.ScopeError, match="refuse failed") as caught:
        scope.acquire_all([slow, refuse], released.append)
    assert isinstance(caught.value.cause, OSError) and caught.value.__cause__ is caught.value.cause
    assert caught.value.recovery.descriptors == [("Slow", "starting")]
    slow.allowed.set()
    caught.value.recovery.close()
    assert released == ["slow"]


def test_every_release_is_attempted_and_only_a_retry_is_repeated():
    calls = []

    def release(number):
        calls.append(number)
        if number == 1:
            raise OSError("half done")
        if calls == [3, 2]:
            raise worlds.Retry("busy")

    with pytest.raises(worlds.ScopeError) as caught, worlds.Scope() as scope:
        assert scope.acquire_all([partial(int, n) for n in range(4)], release) == [0, 1, 2, 3]
    assert calls == [3, 2, 1, 0]
    assert [type(failure) for failure in caught.value.failures] == [worlds.Retry, OSError]
    assert [each.status for each in scope.descriptors] == ["failed", "held"]
    with pytest.raises(worlds.ScopeError, match="half done"):
        caught.value.recovery.close()
    assert calls[4:] == [2] and scope.status == "failed"


def test_closes_that_overlap_share_one_result():
    scope, slow = worlds.Scope(), Slow()

    def release(value):
        slow()
        raise worlds.Retry

    scope.acquire(list, release)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(scope.close)
        assert slow.begun.wait(10)
        second = pool.submit(scope.close)
        while not scope._changed._waiters:
            assert not second.done()
        slow.allowed.set()
        assert first.exception().cause is second.exception().cause
    assert slow.calls == 1


def test_an_interrupted_release_does_not_stop_the_others():
    def interrupt(_):
        raise KeyboardInterrupt

    released = []
    with pytest.raises(KeyboardInterrupt) as caught, worlds.Scope() as scope:
        scope.acquire(list, released.append)
        scope.acquire(dict, interrupt)
    assert released == [[]] and caught.value.recovery.descriptors == [("dict", "failed")]


def test_a_start_cannot_close_its_own_scope():
    with worlds.Scope() as scope, pytest.raises(wf.StateError, match="its own scope"):
        scope.acquire(scope.close, id)


def test_a_failed_release_is_reported_with_the_models_failure_as_its_cause():
    def model():
        worlds.acquire(list, refuse)
        raise ZeroDivisionError

    with pytest.raises(worlds.ScopeError) as caught:
        wf.smc(model)
    assert [type(failure) for failure in caught.value.failures] == [ZeroDivisionError, OSError]
    assert caught.value.recovery.status == "failed"


def test_an_inference_joins_a_failed_batch_before_it_raises():
    slow, released = wf.shared(Slow()), wf.shared([])

    def model():
        try:
            worlds.acquire_all([slow, refuse], released.append)
        finally:
            wf.effect(slow.allowed.set)

    with pytest.raises(worlds.ScopeError) as caught:
        wf.smc(model)
    assert released == ["slow"] and caught.value.recovery.status == "closed"


def test_forks_share_a_resource_which_goes_after_the_last_of_them(forks):
    held, sizes = wf.shared(set()), wf.shared([])

    def start():
        held.add(lock := threading.Lock())
        sizes.append(len(held))
        return lock

    def model():
        mine = []
        for t in range(10):
            mine = [*mine, worlds.acquire(start, held.remove)]
            np.testing.assert_(held.issuperset(mine))
            wf.observe(("y", t), dist.Normal(wf.sample(("x", t), dist.Normal(0, 1)), 0.1), 0.0)

    post = wf.smc(model, particles=20, resample_threshold=1, seed=1)
    assert len(sizes) == 200 and max(sizes) < 100 and not held
    assert (post.stats["replayed_sites"] > 0) == (forks == "replay")


def test_forward_simulation_needs_a_scope():
    released = []
    with pytest.raises(wf.StateError, match="canonical"):
        worlds.acquire(list, released.append)
    with worlds.canonical():
        worlds.acquire(list, released.append)
        worlds.acquire(dict, released.append)
        assert not released
    assert released == [{}, []]


def test_a_cancelled_task_has_released_everything_when_it_ends():
    started, released = wf.shared([]), wf.shared([])

    async def main():
        stuck = wf.shared(asyncio.Event())

        async def start():
            if len(started) == 3:
                stuck.set()
                await asyncio.sleep(10)
            started.append(object())
            return started[-1]

        async def release(value):
            await asyncio.sleep(0)
            released.append(value)

        def model():
            worlds.acquire(start, release)
            wf.factor("wait", 0.0, barrier=True)

        task = asyncio.create_task(wf.aio.smc(model))
        await stuck.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert len(started) == 3 and released == started[::-1]

    asyncio.run(main())
