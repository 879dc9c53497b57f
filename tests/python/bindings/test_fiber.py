import contextlib
import contextvars
import gc
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
import weakref

import greenlet
import numpy as np
import pytest

import worldfork as wf
from worldfork import _core, dist
from worldfork._frames import replay_only


@pytest.fixture(autouse=True)
def no_fiber_is_left():
    before = _core.live_fibers()
    yield
    assert _core.live_fibers() == before


def smc(model, particles=20, **options):
    return wf.smc(
        model, particles=particles, seed=1, resample_threshold=1.0, engine="worlds", **options
    )


def step(t=0):
    """Stops at a barrier, after which some particles are forked and others abandoned."""
    x = wf.sample(("x", t), dist.Normal(0, 1))
    wf.observe(("y", t), dist.Normal(x, 0.5), 1.0)
    return x


def test_fifty_thousand_particles_wait_at_once_in_few_mappings():
    seen = []

    def model():
        wf.factor("first", 0.0, barrier=True)
        if not seen and _core.live_fibers() >= 50_000:
            with open("/proc/self/maps") as maps:
                seen.append(len(maps.readlines()))

    with replay_only():
        wf.smc(model, particles=50_000, engine="worlds")
    assert seen[0] < 32_000


def test_the_number_of_fibers_has_a_limit():
    with pytest.raises(wf.LimitError, match="fibers"):
        smc(step, limits=wf.Limits(fibers=10))


def descend(depth):
    return step() if depth == 0 else descend(depth - 1)


def descend_through_c(depth):
    return step() if depth == 0 else sum(map(descend_through_c, [depth - 1]))


@pytest.mark.parametrize("model", [descend, descend_through_c])
def test_recursion_is_counted_for_each_particle(model):
    post = smc(lambda: model(300))
    assert np.array_equal(post.returns, post["x"][:, 0])
    with pytest.raises(RecursionError):
        smc(lambda: model(10**9))


def test_recursion_in_native_code_is_an_error():
    nested = []
    for _ in range(200_000):
        nested = [nested]
    with pytest.raises(RecursionError):
        smc(lambda: (step(), repr(nested)))


def test_the_collector_spares_waiting_frames_and_frees_ended_ones():
    class Node:
        pass

    made = []

    def model():
        node = Node()
        node.cycle = node
        made.append(weakref.ref(node))
        node.x = step()
        gc.collect(1)
        step(1)
        return node.cycle.x

    post = smc(model)
    assert np.array_equal(post.returns, post["x"][:, 0])
    gc.collect()
    assert not any(ref() for ref in made)


def test_an_inference_holds_nothing_once_it_ends():
    def model():
        wf.rng().random()
        wf.slot(0).set(token)
        wf.effect(list)
        return step(), step(1), token

    token = object()
    before = sys.getrefcount(token), sys.getrefcount(model)
    smc(model)
    gc.collect()
    assert (sys.getrefcount(token), sys.getrefcount(model)) == before


def test_each_particle_has_a_copy_of_the_callers_context():
    variable = contextvars.ContextVar("variable")

    def model():
        inherited = variable.get(), np.geterr()["over"]
        mode = "raise" if wf.sample("strict", dist.Bernoulli(0.5)) else "ignore"
        variable.set(mode)
        with np.errstate(divide=mode):
            step()
            own = variable.get(), np.geterr()["divide"]
        return inherited == ("outer", "ignore") and own == (mode, mode)

    variable.set("outer")
    with np.errstate(over="ignore", divide="warn"):
        assert all(smc(model).returns)
        assert (variable.get(), np.geterr()["divide"]) == ("outer", "warn")


def test_each_particle_handles_its_own_exception():
    def model():
        assert sys.exception() is None
        try:
            raise KeyError(wf.sample("key", dist.Normal(0, 1)))
        except KeyError:
            step()
            return sys.exception().args[0]

    try:
        raise OSError
    except OSError as outer:
        post = smc(model)
        assert sys.exception() is outer
    assert np.array_equal(post.returns, post["key"])


def test_a_traceback_leads_from_the_caller_into_the_model():
    def helper():
        step()
        return 1 / 0

    with pytest.raises(ZeroDivisionError) as caught:
        smc(lambda: helper())
    frames = traceback.extract_tb(caught.value.__traceback__)
    assert [frame.name for frame in frames][-2:] == ["<lambda>", "helper"]
    assert frames[-1].line == "return 1 / 0"
    assert frames[0].name == "test_a_traceback_leads_from_the_caller_into_the_model"


def test_a_trace_function_sees_the_lines_on_both_sides_of_a_barrier():
    def model():
        step()
        return 0

    lines = set()

    def trace(frame, event, _):
        if event == "line" and frame.f_code.co_qualname == model.__qualname__:
            lines.add(frame.f_lineno - model.__code__.co_firstlineno)
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        smc(model)
        assert sys.gettrace() is trace
    finally:
        sys.settrace(previous)
    assert lines - {0} == {1, 2}


def test_inference_nests():
    def model():
        with wf.scope("outer"):
            x = step()
            inner = wf.smc(step, particles=5, seed=wf.rng(), engine="worlds")
            wf.factor("evidence", inner.log_evidence, barrier=True)
        return x, inner["x"].size

    post = smc(model)
    assert np.array_equal(post.returns[0], post["outer", "x"][:, 0])
    assert set(post.returns[1]) == {5}


@pytest.mark.parametrize("fails", [False, True])
def test_every_run_that_starts_is_cleaned_up_once(fails):
    events = []

    def model():
        events.append("start")
        try:
            step()
            step(1)
            if fails:
                raise OSError
        except wf.savepoint.Abandoned:
            events.append("abandoned")
            raise
        finally:
            events.append("end")

    with pytest.raises(OSError) if fails else contextlib.nullcontext(), replay_only():
        smc(model)
    assert events.count("start") == events.count("end") > events.count("abandoned") > 0


def test_a_swallowed_abandon_is_raised_again_and_changes_nothing():
    def model():
        for t in range(3):
            with contextlib.suppress(BaseException):
                step(t)

    assert smc(model).log_evidence == smc(lambda: [step(t) for t in range(3)]).log_evidence


def test_cleanup_code_may_make_an_effect():
    held = wf.shared([])

    def model():
        wf.effect(held.append, 1)
        try:
            wf.require(False)
        finally:
            wf.effect(held.pop)

    with pytest.raises(wf.ZeroWeightError):
        smc(model)
    assert held == []


def test_an_error_in_cleanup_is_not_lost():
    def model():
        try:
            step()
        except wf.savepoint.Abandoned:
            raise OSError("cleanup") from None

    with pytest.raises(OSError, match="cleanup"):
        smc(model)


def test_a_site_inside_a_greenlet_is_refused():
    with pytest.raises(wf.ModelError, match=r"test_fiber.py:\d+ is inside a greenlet"):
        smc(lambda: greenlet.greenlet(step).switch())


def test_greenlets_work_around_an_inference_and_between_sites():
    def model():
        return greenlet.greenlet(lambda x: 2 * x).switch(step()) + 0 * step(1)

    post = greenlet.greenlet(smc).switch(model)
    assert np.array_equal(post.returns, 2 * post["x"][:, 0])


@pytest.mark.parametrize("how", ["switch", "throw"])
def test_a_switch_to_a_greenlet_outside_the_model_is_refused(how):
    outside = greenlet.greenlet(lambda: greenlet.getcurrent().parent.switch() + 1)
    outside.switch()
    with pytest.raises(wf.ModelError, match="switches to a greenlet"):
        smc(lambda: getattr(outside, how)())
    assert outside.switch(1) == 2


def test_so_is_a_new_greenlet_that_would_return_to_one():
    main = greenlet.getcurrent()
    with pytest.raises(wf.ModelError, match="switches to a greenlet"):
        greenlet.greenlet(smc).switch(lambda: greenlet.greenlet(int, main).switch())


def test_a_greenlet_that_outlives_its_model_keeps_the_stack_to_itself():
    script = """
import greenlet, worldfork as wf
def sample():
    return wf.sample("x", wf.dist.Normal(0, 1))
def infer_later():
    greenlet.getcurrent().parent.switch()
    print(len(wf.smc(sample, particles=3, engine="worlds")))
later = wf.shared(greenlet.greenlet(infer_later))
wf.smc(lambda: wf.effect(later.switch), particles=1, engine="worlds")
later.switch()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "3\n"


def draws_for_ever(ready):
    ready()
    while True:
        with contextlib.suppress(Exception):
            wf.sample(None, dist.Normal(0, 1))


def spins_for_ever(ready):
    step()
    ready()
    while True:
        time.sleep(0)


def filters_for_ever(ready):
    for t in range(10**9):
        wf.factor(("w", t), 0.0, barrier=True)
        ready()


@pytest.mark.parametrize("engine", ["worlds", "auto"])
@pytest.mark.parametrize("model", [draws_for_ever, spins_for_ever, filters_for_ever])
def test_ctrl_c_ends_the_inference_and_the_next_one_works(model, engine):
    timer = threading.Timer(0.02, os.kill, [os.getpid(), signal.SIGINT])

    def ready():
        if timer.ident is None:
            timer.start()

    with pytest.raises(KeyboardInterrupt):
        wf.smc(model, ready, particles=200, engine=engine)
    timer.join()
    assert np.isfinite(smc(step).log_evidence)
