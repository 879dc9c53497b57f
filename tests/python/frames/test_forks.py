"""Inference on resumable frames, and on replay, against exact answers."""

import gc
import math
import random
import subprocess
import sys
import traceback

import numpy as np
import pandas as pd
import pytest

import worldfork as wf
from forking import bit, copied_paths, every_path
from worldfork import _core, dist
from worldfork._frames import replay_only

N = 1000
pytestmark = pytest.mark.filterwarnings("ignore:the effective sample size")


def smc(model, *args, particles=N, **options):
    options = {"seed": 1, "resample_threshold": 1.0} | options
    return wf.smc(model, *args, particles=particles, engine="worlds", **options)


class Box:
    total = 0


def weighted_bit(i):
    value = wf.sample(("bit", i), dist.Bernoulli(0.5))
    wf.factor(("weight", i), value * math.log(3), barrier=True)
    return value


def test_forks_share_no_mutable_object(forks):
    def model():
        table, items, array, box, count = {"n": 0}, [], np.zeros(1), Box(), 0
        alias = table

        def add(value):
            nonlocal count
            count += value

        for i in range(5):
            value = weighted_bit(i)
            alias["n"] += value
            items.append(value)
            array += value
            box.total += value
            add(value)
        return np.array([table["n"], sum(items), array[0], box.total, count])

    post = smc(model)
    assert (post.returns == post["bit"].sum(axis=1, keepdims=True)).all()
    assert post.mean() == pytest.approx(3.75, abs=0.2)
    assert post.log_evidence == pytest.approx(5 * math.log(2), abs=0.15)
    assert (post.stats["replayed_sites"] == 0) == (forks == "frames")


GLOBAL_GENERATOR = np.random.default_rng(0)
GENERATORS = {
    "the world's": lambda: wf.rng().normal,
    "unseeded": lambda: np.random.default_rng().normal,
    "seeded": lambda: np.random.default_rng(1).normal,
    "Philox": lambda: np.random.Generator(np.random.Philox(1)).normal,
    "RandomState": lambda: np.random.RandomState(1).normal,
    "Random": lambda: random.Random(1).gauss,
    "global": lambda: GLOBAL_GENERATOR.normal,
    "NumPy's": lambda: np.random.normal,
    "Python's": lambda: random.gauss,
}


def one_survivor(kind):
    normal = GENERATORS[kind]()
    normal()  # some keep a second normal for the next call
    x = wf.sample("x", dist.Normal(0, 1))
    wf.observe("y", dist.Normal(x, 1e-6), 0.0)
    return x, normal(), wf.sample("z", dist.Normal(0, 1))


@pytest.mark.parametrize("kind", GENERATORS)
def test_forks_share_no_random_stream(kind):
    x, own, z = smc(one_survivor, kind, particles=200).returns
    assert len(set(x)) == 1
    assert len(set(own)) == len(set(z)) == 200
    assert own.std() == pytest.approx(1, abs=0.3)


def test_forks_by_replay_share_no_random_stream():
    with replay_only():
        x, own, z = smc(one_survivor, "the world's", particles=200).returns
    assert len(set(x)) == 1 and len(set(own)) == len(set(z)) == 200


def test_a_seeded_generator_gets_new_streams_that_a_replay_repeats():
    def model():
        generator, x = np.random.default_rng(1), 0.0
        for t in range(4):
            x = wf.sample(("x", t), dist.Normal(x + generator.normal(), 1))
            list(map(lambda y, x=x, t=t: wf.observe(("y", t), dist.Normal(x, 0.1), y), [0.0]))
        return generator.normal()

    first, second = smc(model, particles=50), smc(model, particles=50)
    assert first.stats["replayed_sites"] > 0
    assert len(set(first.returns)) == 50
    assert (first.returns == second.returns).all()


@pytest.mark.parametrize("source", ["local", "argument"])
def test_a_simulator_with_its_own_randomness(source):
    def model(given):
        generator = given or np.random.default_rng()
        x = generator.normal()
        wf.observe("first", dist.Normal(x, 1), 2.0)
        x += generator.normal()
        wf.observe("second", dist.Normal(x, 1), 1.0)
        return x

    given = np.random.default_rng(5) if source == "argument" else None
    post = wf.smc(model, given, particles=4000, resample_threshold=1.0, seed=1)
    assert post.mean() == pytest.approx(1.0, abs=0.1)
    assert post.log_evidence == pytest.approx(-2.2655 - math.log(5 * math.pi) / 2, abs=0.12)


SCRATCH = np.zeros(1)


def with_a_buffer():
    SCRATCH[0] = np.random.default_rng().normal()
    wf.factor("pause", 0.0, barrier=True)
    wf.observe("y", dist.Normal(SCRATCH[0], 1), 0.0)


def with_a_class_attribute():
    Box.latest = wf.sample("x", dist.Normal(0, 1))
    wf.factor("pause", 0.0, barrier=True)
    wf.observe("y", dist.Normal(Box.latest, 1), 0.0)


@pytest.mark.parametrize("model", [with_a_buffer, with_a_class_attribute])
def test_state_outside_the_world_is_an_error(model):
    with pytest.raises(wf.ModelError, match=r"'y'.*outside its world"):
        smc(model, particles=50)


def test_own_randomness_that_must_replay_names_the_obstacle():
    def model():
        x = np.random.default_rng().normal()
        for y in (y for y in [1.0, 2.0]):
            wf.observe(None, dist.Normal(x, 1), y)

    with pytest.raises(wf.ModelError, match=r"Forks replay because .* unfinished generator"):
        smc(model, particles=50)


def look(x):
    wf.observe("y", dist.Normal(x, 1), 2.0)


class Observer:
    def __init__(self, x):
        self.x = x

    def look(self):
        look(self.x)

    __enter__ = look

    def __exit__(self, *error):
        pass


def by_generator(x):
    yield look(x)


def by_with(x):
    with Observer(x):
        pass


def by_finally(x):
    try:
        look(x)
    finally:
        x = None


def by_handler(x):
    try:  # noqa: SIM105
        look(x)
    except Exception:
        pass


ROUTES = {
    "method": lambda x: Observer(x).look(),
    "lambda": lambda x: (lambda: look(x))(),
    "comprehension": lambda x: [look(v) for v in [x]],
    "generator": lambda x: list(by_generator(x)),
    "map": lambda x: list(map(look, [x])),
    "with": by_with,
    "finally": by_finally,
    "handler": by_handler,
}


@pytest.mark.parametrize("route", ROUTES)
def test_no_site_in_a_helper_is_lost(route, forks):
    def model():
        x = wf.sample("x", dist.Normal(0, 1))
        ROUTES[route](x)
        return x

    post = smc(model)
    assert post.mean() == pytest.approx(1.0, abs=0.15)
    assert post.log_evidence == pytest.approx(-2.2655, abs=0.15)


def test_finally_runs_once_in_each_world():
    def model(log):
        try:
            bit("a")
            return "ended"
        finally:
            wf.effect(log.append, sys.exception() is None)

    log, points = wf.shared([]), []
    with wf.savepoint.Session(model, log) as session:
        session.start(wf.savepoint.Handlers().on("a", points.append))
        session.run()
        first, second, third, fourth, _ = points[0].copy(5)
        assert log == []
        first.abandon()
        second.abandon()
        third.resume()
        fourth.resume()
        assert [outcome.value for outcome in session.run()] == ["ended"] * 2
    assert log == [False, False, True, True, False]


def test_a_helper_that_seldom_has_a_barrier():
    def seldom(t):
        return bit(t) if t in (300, 301, 302) else 0

    def model():
        return sum([seldom(t) for t in range(400)])

    assert sorted(copied_paths(model)) == [0, 1, 1, 1, 2, 2, 2, 3]


def walk(steps, log):
    x = 0.0
    for t in range(steps):
        log.append(t)
        x = wf.sample(("x", t), dist.Normal(x, 1))
        wf.observe(("y", t), dist.Normal(x, 0.5), 0.0)


def steps_run(infer, **options):
    """How often each step of `walk` runs."""
    log = wf.shared([])
    infer(walk, 30, log, engine="worlds", seed=1, **options)
    return np.bincount(log)


def test_mh_starts_from_a_kept_frame():
    def extra(draws):
        return steps_run(wf.mh, draws=draws, warmup=0, chains=1)

    counts = extra(40) - extra(20)
    assert counts[0] < counts[15] / 5


def test_rejuvenation_starts_from_a_kept_frame():
    def extra(moves):
        return steps_run(wf.smc, particles=20, rejuvenate=moves, lag=2, resample_threshold=1)

    counts = extra(2) - extra(1)
    assert counts[0] <= counts[15] / 2


class Totalling(list):
    total = 0

    def append(self, item):
        self.total += item
        super().append(item)


class Shifting(dict):
    def __setitem__(self, key, value):
        super().__setitem__(key, value + 1)


def in_subclasses():
    items, table = Totalling(), Shifting()
    for t in range(4):
        items.append(bit(t))
        table[t] = items[t]
    return items.total + 10 * sum(table.values())


def in_a_cell_of_a_table():
    table = pd.DataFrame({"bits": [[]]})
    for t in range(4):
        drawn = bit(t)
        table["bits"][0].append(drawn)
    return sum(table["bits"][0])


def under_a_series():
    array = np.zeros(2)
    column = pd.Series(array, copy=False)
    for t in range(4):
        array[0] += bit(t)
    return column[0]


def under_a_table():
    array = np.zeros((3, 2))
    table = pd.DataFrame(array[1:], copy=False)
    for t in range(4):
        array[1, 0] += bit(t)
    return table.iloc[0, 0]


def popped_from_a_set():
    pending, total = set(range(0, 600, 100)), 0
    while pending:
        member = pending.pop()
        total = 2 * total + member * bit(member)
    return total


@pytest.mark.parametrize(
    "model", [in_subclasses, in_a_cell_of_a_table, under_a_series, under_a_table, popped_from_a_set]
)
def test_a_copied_container_behaves_as_its_original(model):
    copied = sorted(outcome.value for outcome in every_path(model))
    with replay_only():
        assert copied == sorted(outcome.value for outcome in every_path(model))


def test_tables_with_memory_of_their_own_are_copied():
    def model():
        table, column = pd.DataFrame({"a": [0.0], "b": [0.0], "n": [0]}), pd.Series(np.zeros(2))
        first = table["n"]
        for t in range(2):
            drawn = bit(t)
            table.loc[0, "a"] += drawn
            column[0] += drawn
        return table["a"][0] + column[0] + first[0]

    assert sorted(copied_paths(model)) == [0, 2, 2, 4]


def test_recursion_goes_as_deep_as_in_plain_python():
    def descend(depth):
        return bit("bottom") if depth == 0 else 1 + descend(depth - 1)

    assert copied_paths(descend, 600) == [600, 601]


def test_forks_share_the_older_items_of_a_history():
    class Counted(float):
        pass

    def model():
        history = []
        history.append(first := Counted(0.5))
        for t in range(9):
            history.append(t)  # noqa: PERF402
        wf.factor("pause", 0.0, barrier=True)
        wf.deterministic("holders", sys.getrefcount(first))
        return history

    def holders(count):
        handlers = wf.savepoint.Handlers().on(
            "pause", lambda p: [f.resume() for f in p.copy(count)]
        )
        outcome = wf.savepoint.handle(model, handlers=handlers)[0]
        assert outcome.value == [0.5, *range(9)]
        return outcome.trace["holders"]

    assert holders(50) - holders(10) == 40  # each fork's `first`, and no fork's list


def test_the_collectors_threshold_is_put_back():
    before = gc.get_threshold()
    assert smc(lambda: gc.get_threshold()[0]).mean() > before[0]
    with pytest.raises(ZeroDivisionError):
        smc(lambda: 1 / bit("a"))
    assert gc.get_threshold() == before


def test_a_crowd_waits_without_fibers():
    def model():
        wf.factor("pause", 0.0, barrier=True)
        return _core.live_fibers()

    assert smc(model).returns.max() < _core.live_fibers() + 200


def test_structural_names_count_visits_in_each_fork():
    def model():
        for _ in range(3):
            if wf.sample(None, dist.Bernoulli(0.5)):
                wf.factor(None, 0.0)

    for outcome in every_path(model):
        for kind in ("sample", "factor"):
            counts = [e.address[-1] for e in outcome.trace.entries() if e.kind == kind]
            assert counts == list(range(len(counts)))


def test_tracebacks_and_sites_show_the_models_own_lines():
    def helper(value):
        return 1 / value

    def model():
        wf.sample(
            None,
            dist.Bernoulli(0.5),
        )
        return [helper(bit(i)) for i in range(2)]

    with pytest.raises(ZeroDivisionError) as caught:
        every_path(model)
    frames = [f for f in traceback.extract_tb(caught.tb) if f.filename == __file__][1:]
    assert (frames[0].name, frames[0].line) == (
        "model",
        "return [helper(bit(i)) for i in range(2)]",
    )
    assert (frames[-1].name, frames[-1].line) == ("helper", "return 1 / value")
    points = []
    wf.savepoint.handle(
        model, handlers=wf.savepoint.Handlers().on(wf.select.all(), lambda p: points.append(p.site))
    )
    assert points[0].line == model.__code__.co_firstlineno + 1


CELLS = [
    "import worldfork as wf\nfrom worldfork import dist",
    """
import math
def step(t, x):
    x = wf.sample(("x", t), dist.Normal(math.sin(x), 1))
    wf.observe(("y", t), dist.Normal(x, 0.1), 0.0)
    return x
""",
    """
def model():
    x = 0.0
    for t in range(5):
        x = step(t, x)
post = wf.smc(model, particles=50, engine="worlds")
print(post.stats["replayed_sites"], "by copying" in wf.explain(wf.compile(model, engine="worlds")))
""",
]


@pytest.mark.parametrize("home", ["script", "notebook"])
def test_in_a_script_and_in_a_notebook(home, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = (
        "from IPython.core.interactiveshell import InteractiveShell\n"
        f"for cell in {CELLS!r}:\n"
        "    InteractiveShell.instance().run_cell(cell).raise_error()\n"
    )
    path = tmp_path / "main.py"
    path.write_text("\n".join(CELLS) if home == "script" else notebook)
    done = subprocess.run([sys.executable, path], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["0", "True"]


def test_a_table_keyed_by_identity_follows_its_objects():
    def model():
        node = []
        counts = {id(node): 0}
        for t in range(5):
            bit = wf.sample(("bit", t), dist.Bernoulli(0.5))
            wf.factor(("w", t), bit, barrier=True)
            counts[id(node)] = counts.get(id(node), 0) + bit
        return counts[id(node)]

    post = wf.smc(model, particles=50, resample_threshold=1, engine="worlds", seed=1)
    assert np.array_equal(post.returns, post["bit"].sum(axis=1))
