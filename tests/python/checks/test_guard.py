import copy
import functools
import logging
import pathlib
import pickle
import threading
from collections import defaultdict, deque
from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.stats

import worldfork as wf
from worldfork import dist
from worldfork.savepoint import simulate

engines = pytest.mark.parametrize("engine", ["worlds", "auto"])


@dataclass
class Settings:
    level: float
    history: list

    def model(self):
        self.level += 1

    @functools.cached_property
    def double(self):
        return 2 * self.level


@dataclass(slots=True)
class Slotted:
    level: float


def contents(data):
    if isinstance(data, pd.DataFrame | pd.Series | pl.DataFrame | np.ndarray):
        return repr(data)
    return pickle.dumps(copy.deepcopy(data))


CHANGES = {
    "array": (np.zeros(3), lambda d: np.add(d, 1, out=d), "data"),
    "mask": (
        np.ma.array([1.0, 2.0], mask=[0, 1]),
        lambda d: d.__setitem__(0, np.ma.masked),
        "data",
    ),
    "list": ([1.0], lambda d: d.append(2.0), "data"),
    "deque": (deque([1, 2]), lambda d: d.append(3), "data"),
    "set": ({1}, lambda d: d.add(2), "data"),
    "dict": ({"a": 1}, lambda d: d.update(a=d["a"] + 1), "data"),
    "default": (defaultdict(int), lambda d: d["new"], "data"),
    "nested": ({"y": (0, [np.ones(2)])}, lambda d: d["y"][1][0].fill(0), "data['y'][1][0]"),
    "column": (pd.DataFrame({"y": [1.0]}), lambda d: d.__setitem__("z", d["y"]), "data"),
    "cell": (pd.DataFrame({"y": [1.0]}), lambda d: d.loc.__setitem__((0, "y"), 5.0), "data"),
    "series": (pd.Series([1.0, 2.0]), lambda d: d.iloc.__setitem__(0, 7.0), "data"),
    "polars": (pl.DataFrame({"y": [1.0]}), lambda d: d.__setitem__((0, "y"), 5.0), "data"),
    "attribute": (Settings(1.0, []), Settings.model, "data"),
    "new attribute": (Settings(1.0, []), lambda d: setattr(d, "extra", 1), "data"),
    "in attribute": (Settings(1.0, []), lambda d: d.history.append(1), "data.history"),
    "slots": (Slotted(1.0), lambda d: setattr(d, "level", 2.0), "data"),
}


@engines
@pytest.mark.parametrize("kind", CHANGES)
def test_a_changed_argument_is_named_and_put_back(kind, engine):
    data, change, path = copy.deepcopy(CHANGES[kind])
    before = contents(data)

    def model(scale, data):
        x = wf.sample("x", dist.Normal(0, scale))
        wf.observe("y", dist.Normal(x, 0.1), 0.0)
        change(data)

    with pytest.raises(wf.ModelError) as caught:
        wf.smc(model, 1.0, data, particles=10, engine=engine)
    assert f"changed its argument '{path}'" in str(caught.value)
    assert contents(data) == before


@engines
def test_a_polars_column_of_objects_is_no_change(engine):
    table = pl.DataFrame({"source": pl.Series([object()], dtype=pl.Object), "y": [1.0]})

    def model(table):
        wf.observe("y", dist.Normal(0, 1), table["y"])

    post = wf.smc(model, table, particles=2, engine=engine)
    assert post.log_evidence == pytest.approx(dist.Normal(0, 1).log_prob(1.0))


def grow(first, values):
    values.append(1.0)
    wf.observe("y", dist.Normal(len(values), 0.1), 0.0)


@engines
@pytest.mark.parametrize(
    "bind",
    [
        lambda values: functools.partial(grow, 0, values),
        lambda values: functools.partial(functools.partial(grow, values=values), 0),
    ],
)
def test_arguments_bound_by_partial_are_guarded(bind, engine):
    values = []
    with pytest.raises(wf.ModelError, match="argument 'values'"):
        wf.smc(bind(values), particles=10, engine=engine)
    assert values == []


@engines
def test_the_object_of_a_method_is_an_argument(engine):
    settings = Settings(1.0, [])
    with pytest.raises(wf.ModelError, match="argument 'self'"):
        wf.smc(settings.model, particles=3, engine=engine)
    assert settings.level == 1.0


def test_a_default_value_is_an_argument():
    def model(seen=[]):  # noqa: B006
        seen.append(1)

    with pytest.raises(wf.ModelError, match="argument 'seen'"):
        simulate(model)


def test_a_session_guards_its_arguments():
    values = []
    with pytest.raises(wf.ModelError, match="argument 'values'"):
        simulate(grow, 0, values)
    assert values == []


@engines
def test_a_change_is_reported_in_place_of_the_error_it_causes(engine):
    values = [1.0]
    with pytest.raises(wf.ModelError, match="argument 'values'"):
        wf.smc(lambda values: values.pop(), values, particles=3, engine=engine)
    assert values == [1.0]


@engines
def test_an_interrupt_leaves_the_arguments_as_they_were(engine):
    def model(values):
        values.clear()
        raise KeyboardInterrupt

    values = [1.0]
    with pytest.raises(KeyboardInterrupt):
        wf.smc(model, values, engine=engine)
    assert values == [1.0]


@engines
@pytest.mark.parametrize("ys", [iter([1.0]), (y for y in [1.0]), zip([1], [2], strict=True)])
def test_an_iterator_is_refused(ys, engine):
    with pytest.raises(wf.ModelError, match="'ys' is an iterator"):
        wf.smc(lambda ys: len(list(ys)), ys, engine=engine)


@engines
def test_a_shared_argument_may_change(engine):
    def model(tools):
        k = wf.sample("k", dist.Bernoulli(0.5))
        return tools["cache"].setdefault(k, k + 10)

    cache = {}
    post = wf.smc(model, {"cache": wf.shared(cache)}, particles=50, seed=1, engine=engine)
    assert cache == {0: 10, 1: 11}
    assert np.array_equal(post.returns, post["k"] + 10)


def test_reading_is_no_change_and_identity_holds():
    settings = Settings(math_nan := float("nan"), [])
    settings.history.append(settings)
    frame = pd.DataFrame({"y": [1.0, math_nan], "g": pd.Categorical(["a", "b"])})
    tools = pathlib.Path("a") / "b", logging.getLogger("quiet"), scipy.stats.gamma(2.0)

    def model(given, frame, path, logger, frozen, d):
        logger.debug("%s %s %s %s", str(path), given.double, frame.to_numpy(), frame["y"].sum())
        frozen.logpdf(wf.sample("x", d))
        return given is settings

    post = wf.smc(model, settings, frame, *tools, dist.Normal(0, 1), particles=3, engine="worlds")
    assert all(post.returns)


def test_the_callers_change_between_steps_stays():
    values = [1.0]
    with wf.savepoint.Session(sum, values) as session:
        for total in (1, 2):
            session.start()
            assert session.run()[0].value == total
            values.append(1.0)
    assert values == [1.0] * 3


@pytest.mark.parametrize("daemon", [False, True])
def test_another_threads_change_stays(daemon):
    values, started = [], threading.Event()

    def feed():
        started.wait()
        values.append(1.0)

    def model(values):
        started.set()
        feeder.join()

    feeder = threading.Thread(target=feed, daemon=daemon)
    feeder.start()
    with pytest.raises(wf.ModelError, match=r"'values'.*another thread"):
        wf.smc(model, values, particles=2, engine="worlds")
    assert values == [1.0]
