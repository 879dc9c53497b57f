import contextlib
import gc
import math
import random
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import worldfork as wf
from worldfork import _core, dist
from worldfork._frames import replay_only
from worldfork.savepoint import Handlers, Policy, Session, handle, simulate


def gaussian():
    mu = wf.sample("mu", dist.Normal(0, 1))
    wf.observe("y", dist.Normal(mu, 1), 1.0)
    return mu


def counter():
    count = wf.slot(5)
    amount = wf.sample("amount", dist.DiscreteUniform(0, 3))
    return count.update(lambda n: n + amount)


def hidden_markov():
    states, p = [], 0.5
    for t, y in enumerate([1, 0, 1]):
        states.append(wf.sample(("x", t), dist.Bernoulli(p)))
        wf.observe(("y", t), dist.Bernoulli(0.8 if states[-1] else 0.2), y)
        p = 0.75 if states[-1] else 0.25
    return tuple(states)


def stop_at(session, name):
    kept = []
    session.start(Handlers().on(name, kept.append))
    assert session.run() == []
    return kept.pop()


def log_normal(x, loc=0.0, scale=1.0):
    return -0.5 * ((x - loc) / scale) ** 2 - math.log(scale * math.sqrt(2 * math.pi))


def test_forks_are_isolated_and_the_original_stays_pending():
    with Session(counter) as session:
        point = stop_at(session, "amount")
        for amount in (1, 2, 3):
            point.fork().resume(amount)
        assert sorted(outcome.value for outcome in session.run()) == [6, 7, 8]
        assert point.pending
        point.resume(0)
        assert [outcome.value for outcome in session.run()] == [5]
        assert session.live == 0


USES = {
    "resume": lambda point: point.resume(),
    "copy": lambda point: point.copy(2),
    "abandon": lambda point: point.abandon(),
    "fork": lambda point: point.fork(),
    "trace": lambda point: point.trace,
}


@pytest.mark.parametrize("first", ["resume", "copy", "abandon", "close"])
@pytest.mark.parametrize("second", USES)
def test_a_savepoint_is_consumed_once(first, second):
    with Session(gaussian) as session:
        point = stop_at(session, "mu")
        session.close() if first == "close" else USES[first](point)
        assert not point.pending
        with pytest.raises(wf.StateError):
            USES[second](point)


def spelling():
    """Writes its samples into a slot, a list with an alias, and an array."""
    word, digits, array = wf.slot(""), [], np.zeros(5, int)
    alias = {"digits": digits}
    for t in range(5):
        array[t] = digit = wf.sample(("digit", t), dist.DiscreteUniform(1, 9))
        wf.factor(("weight", t), -digit)
        digits.append(digit)
        word.set(word.get() + str(digit))
    return list(map(int, word.get())), alias["digits"], array.tolist()


@pytest.mark.filterwarnings("ignore::worldfork.InferenceWarning")
@pytest.mark.parametrize("way", [contextlib.nullcontext, replay_only])
@pytest.mark.parametrize("seed", range(3))
def test_savepoints_obey_their_laws_under_random_operations(seed, way):
    """The reference is the list of digits that each savepoint should have spelt."""

    def weight(digits):
        return pytest.approx(-sum(digits) - len(digits) * math.log(9))

    rng, arrived, pending, finished = random.Random(seed), [], [], 0
    with way(), Session(spelling) as session:
        for _ in range(300):
            if not pending:
                session.start(Handlers().on("digit", arrived.append))
                session.run()
                pending.append((arrived.pop(), []))
            point, digits = pending.pop(-1 - rng.randrange(min(len(pending), 3)))
            assert point.site.address == ("digit", len(digits))
            assert [point.trace["digit", t] for t in range(len(digits))] == digits
            assert point.log_weight == weight(digits)
            action = rng.choice(["fork", "copy", "abandon", *["resume"] * 5])
            if action == "fork":
                pending += [(point, digits), (point.fork(), digits)]
            elif action == "copy":
                pending += [(copy, digits) for copy in point.copy(rng.randrange(4))]
            elif action == "abandon":
                point.abandon()
            else:
                digits = [*digits, rng.randint(1, 9)]
                point.resume(digits[-1])
                outcomes = [(outcome.value, outcome.log_weight) for outcome in session.run()]
                assert outcomes == [((digits,) * 3, weight(digits))] * (len(digits) == 5)
                pending += [] if outcomes else [(arrived.pop(), digits)]
                finished += len(outcomes)
            assert (point.pending, session.live) == (action == "fork", len(pending))
    assert finished > 10
    assert not any(point.pending for point, _ in pending)


def test_an_unhandled_savepoint_is_one_resumed_without_a_value():
    handlers = Handlers().on(wf.select.all(), lambda point: point.resume())
    (stopped,), plain = (
        handle(hidden_markov, handlers=handlers, seed=3),
        simulate(hidden_markov, seed=3),
    )
    assert (stopped.value, stopped.log_weight) == (plain.value, plain.log_weight)


def test_copies_draw_apart_whatever_their_order():
    def values(order):
        with Session(gaussian, seed=1) as session:
            copies = stop_at(session, "mu").copy(4)
            drawn = {}
            for i in order:
                copies[i].resume()
                drawn[i] = session.run()[0].value
            return drawn

    assert values([0, 1, 2, 3]) == values([2, 3, 1, 0])
    assert len(set(values(range(4)).values())) == 4


def test_a_fork_may_have_its_own_seed_and_handlers():
    with Session(gaussian) as session:
        point = stop_at(session, "mu")
        point.fork(seed=7).resume()
        point.fork(seed=7).resume()
        first, second = session.run()
        assert first.value == second.value
        point.fork(Handlers(Policy(constrain={"mu": 0.5}))).resume()
        assert session.run()[0].value == 0.5


def test_each_world_ends_once_and_before_the_result():
    events = []

    def model():
        events.append("start")
        try:
            return gaussian()
        finally:
            events.append("end")

    def handler(point):
        dropped, resumed, _forgotten = point.copy(3)
        dropped.abandon()
        resumed.resume()

    fibers = _core.live_fibers()
    assert len(handle(model, handlers=Handlers().on("y", handler))) == 1
    assert events.count("start") == 2  # the run, and the lone replay that checks it
    assert events.count("end") == 4
    assert _core.live_fibers() == fibers


def test_a_model_that_catches_every_abandon_is_left_behind():
    """In a process of its own, since other tests count the live fibers."""
    script = f"import runpy; runpy.run_path({__file__!r})['leave_behind']()"
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, check=True)


def leave_behind():
    def model():
        while True:
            with contextlib.suppress(BaseException):
                wf.factor(None, 0.0)

    with Session(model) as session:
        point = stop_at(session, wf.select.all())
        point.fork().abandon()
        point.resume()
        with pytest.raises(wf.ModelError, match="bare `except`"):
            session.run()


def test_a_failing_handler_closes_the_session():
    kept = []

    def handler(point):
        kept.append(point.fork())
        raise OSError

    session = Session(gaussian)
    session.start(Handlers().on("y", handler))
    with pytest.raises(OSError):
        session.run()
    assert (session.live, kept[0].pending) == (0, False)
    session.close()


def test_a_closed_session_frees_handlers_that_hold_its_savepoints():
    class Keeper:
        def keep(self, point):
            self.point = point

    keeper = Keeper()
    handle(gaussian, handlers=Handlers().on("mu", keeper.keep))
    keeper = weakref.ref(keeper)
    gc.collect()
    assert keeper() is None


def test_a_session_stays_on_its_thread():
    with Session(gaussian) as session, ThreadPoolExecutor(1) as pool:
        stop_at(session, "mu").resume(0.5)
        with pytest.raises(wf.StateError, match="thread"):
            pool.submit(session.run).result()
        assert session.run()[0].value == 0.5


def test_a_handler_enumerates_a_hidden_markov_model():
    def both_ways(point):
        for value, copy in enumerate(point.copy(2)):
            copy.resume(value)

    outcomes = handle(hidden_markov, handlers=Handlers().on("x", both_ways))
    outcomes.sort(key=lambda outcome: outcome.value)
    weights = np.exp([outcome.log_weight for outcome in outcomes])
    assert weights.sum() == pytest.approx(73 / 800)
    assert weights / weights.sum() * 365 == pytest.approx([36, 48, 1, 12, 48, 64, 12, 144])


def test_a_savepoint_shows_its_site_and_its_past():
    with Session(gaussian) as session:
        point = stop_at(session, "y")
        site, mu = point.site, point.trace["mu"]
        assert (site.address, site.kind, site.value, site.barrier) == ("y", "observe", 1.0, True)
        assert site.dist.log_prob(1.0) == pytest.approx(log_normal(1, mu))
        assert list(point.trace) == ["mu"]
        point.log_weight = 10.0
        point.resume()
        assert session.run()[0].log_weight == pytest.approx(10 + log_normal(1, mu))


def test_entries_hold_every_note():
    def model():
        x = wf.sample("x", dist.Normal(0, 1), proposal=dist.Normal(1, 2))
        wf.observe("y", dist.Normal(x, 1), [1.0, 2.0])
        wf.factor("f", -3.0)
        wf.deterministic("d", [x, 1])

    outcome = simulate(model, policy=Policy(temperature=0.5))
    trace = outcome.trace
    x, y, f, d = trace.entries()
    likelihood = log_normal(1, x.value) + log_normal(2, x.value)
    assert [e.kind for e in (x, y, f, d)] == ["sample", "observe", "factor", "deterministic"]
    assert [e.barrier for e in (x, y, f, d)] == [0, 0, 1, 1]
    assert (x.latent, y.observed, f.factor, y.latent, d.dist) == (True, True, True, False, None)
    assert (x.log_density, x.log_proposal) == pytest.approx(
        (log_normal(x.value), log_normal(x.value, 1, 2))
    )
    assert (y.log_likelihood, y.log_proposal) == (pytest.approx(likelihood), None)
    assert trace["d"].tolist() == [x.value, 1]
    assert trace.log_likelihood == pytest.approx(likelihood - 3)
    assert outcome.log_weight == pytest.approx(
        x.log_density - x.log_proposal + (likelihood - 3) / 2
    )
    with pytest.raises(KeyError, match="'z'"):
        trace["z"]


SAMPLES = wf.select.kind("sample")
FLAGS = ("observed", "constrained", "kept", "symmetric", "factor", "intervened", "redrawn")


@pytest.mark.parametrize(
    ("rules", "log_weight", "flags"),
    [
        ({"constrain": {"mu": 0.5}}, -2.087877, {"constrained"}),
        ({"intervene": {"mu": 0.5}}, -1.043939, {"constrained", "intervened"}),
        (
            {"constrain": {SAMPLES: 9}, "intervene": {"mu": 0.5}},
            -1.043939,
            {"constrained", "intervened"},
        ),
        ({"keep": {"mu": 0.5}, "initial": {SAMPLES: 9}}, -1.043939, {"kept"}),
        ({"initial": {"mu": 0.5}}, -1.043939, set()),
        ({"propose": {"mu": dist.Delta(0.5)}, "keep": {SAMPLES: 9}}, -2.087877, set()),
        ({"symmetric": {"mu": dist.Delta(0.5)}}, -1.043939, {"symmetric"}),
        ({"constrain": {"mu": 0.5}, "predict": "y"}, -1.043939, {"constrained"}),
        ({"kernel": lambda site, trace, rng: (0.5, 2.0)}, 0.956061, set()),
    ],
)
def test_a_policy_applies_its_first_matching_rule(rules, log_weight, flags):
    outcome = simulate(gaussian, policy=Policy(**rules))
    assert (outcome.value, outcome.log_weight) == (0.5, pytest.approx(log_weight, abs=1e-6))
    assert {flag for flag in FLAGS if getattr(outcome.trace.entry("mu"), flag)} == flags


def test_a_misspelt_constraint_is_an_error():
    with pytest.raises(wf.Error, match="'Mu'"):
        simulate(gaussian, policy=Policy(constrain={"Mu": 0.5}))


@pytest.mark.parametrize("engine", ["worlds", "auto"])
def test_the_optimal_kernel_gives_the_exact_evidence(engine):
    def kernel(site, trace, rng):
        value = rng.normal(0.5, math.sqrt(0.5))
        return value, site.dist.log_prob(value) - log_normal(value, 0.5, math.sqrt(0.5))

    post = wf.smc(gaussian, particles=400, seed=1, kernel=kernel, engine=engine)
    assert post.log_evidence == pytest.approx(-1.515512, abs=1e-6)
    assert abs(post.mean() - 0.5) < 4.5 * math.sqrt(0.5 / 400)


def test_a_kernel_sees_the_trace_so_far_and_may_pass():
    def kernel(site, trace, rng):
        return (1 - trace["x", 0], 0.0) if site.address == ("x", 2) else None

    post = wf.smc(hidden_markov, particles=50, seed=1, kernel=kernel)
    assert set(post.returns[0] + post.returns[2]) == {1}
    with pytest.raises(wf.ModelError, match=r"'mu'.*pair"):
        wf.smc(gaussian, kernel=lambda site, trace, rng: 0.5)
