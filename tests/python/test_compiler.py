"""The choice of engine: what is recorded, what is not, and that the answer is the same."""

import dataclasses
import functools
import math
import os
import random
import traceback
from collections import namedtuple

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.linalg
import scipy.stats

import worldfork as wf
from worldfork import dist

ENGINES = ["graph", "worlds"]
GENERATOR = np.random.default_rng(0)
BUFFER = np.zeros(2)


def normal(name="x", **options):
    return wf.sample(name, dist.Normal(0, 1), **options)


def rare():
    return wf.sample("k", dist.Bernoulli(0.01))


def assert_mean(post, expected, sd):
    effective = 1 / np.sum(post.weights**2)
    assert abs(post.mean() - expected) < 4 * sd / math.sqrt(effective)


def test_a_branch_is_not_frozen():
    def model():
        x = normal()
        if x > 0:
            wf.factor("f", -1.5 * x**2)
        return x > 0

    post = wf.importance(model, particles=5000, seed=1, engine="graph")
    assert_mean(post, 1 / 3, 0.5)
    assert post.log_evidence == pytest.approx(math.log(0.75), abs=4 * 0.5 / math.sqrt(5000))


def swallowed(k):
    try:
        return 1 if k else 0
    except Exception:
        return 0


@pytest.mark.parametrize(
    "lookup",
    [
        lambda k: {1: 1}.get(k, 0),
        lambda k: int(k in {1}),
        lambda k: int(k in [1]),
        lambda k: int(f"{k}" == "1"),
        lambda k: int(str(k) == "1"),
        lambda k: k if isinstance(k, int) else 0,
        swallowed,
    ],
)
def test_a_rare_lookup_is_not_frozen(lookup):
    def model():
        return lookup(rare())

    post = wf.importance(model, particles=2000, seed=1)
    assert post["k"].sum() > 0
    np.testing.assert_array_equal(post.returns, post["k"])


def counting():
    counting.calls = getattr(counting, "calls", 0) + 1
    wf.factor("f", counting.calls * normal())


def buffered():
    np.multiply(normal(), [1, 2], out=BUFFER)
    return BUFFER.sum()


def sometimes(draw):
    return normal() + (draw() < 1e-6)


UNRECORDABLE = {
    "needs the truth of a latent": lambda: swallowed(normal() > 1e9),
    "wf.effect": lambda: wf.effect(float, 1),
    "wf.rng": lambda: wf.rng().normal(),
    "wf.slot": lambda: wf.slot(0).get(),
    "outside a site": lambda: dist.Normal(0, 1).sample(),
    "NumPy's global": lambda: sometimes(np.random.rand),
    "SciPy's rvs": lambda: sometimes(scipy.stats.uniform.rvs),
    "random module": lambda: sometimes(random.random),
    "draws from a": lambda: sometimes(GENERATOR.random),
    "makes a random generator": lambda: sometimes(np.random.default_rng().random),
    "makes a random": lambda: sometimes(lambda: os.urandom(1)[0] + 1),
    "differs from its recording at site 'f'": counting,
    "in place": buffered,
    "numpy.linalg.eigvals": lambda: np.linalg.eigvals(normal(shape=(2, 2))).real,
    "latent mask": lambda: (x := normal(shape=3))[x > 0].sum(),
    "AttributeError": lambda: normal().is_integer(),
    "returns a set": lambda: {normal() is None},
    "returns another value": lambda: isinstance(normal(), float),
    "reaches site 'y'": lambda: normal("y" if isinstance(normal(), float) else "z"),
    "ends before site 'z'": lambda: 0 if isinstance(normal(), float) else normal("z"),
    "gives a latent to polars": lambda: pl.Series([1.0]).__mul__(normal()),
    "gives a latent to SciPy": lambda: scipy.linalg.expm(normal(shape=(2, 2))),
    "missing data": lambda: wf.observe("y", dist.Normal(0, 1), np.array([1, np.nan]) - normal()),
    "ZeroDivisionError": lambda: np.exp(-1 / rare()),
}


@pytest.mark.parametrize(("cause", "model"), UNRECORDABLE.items())
def test_an_unrecordable_model_is_told_why(cause, model):
    with pytest.raises(wf.RecordingError, match=cause) as caught:
        wf.compile(model, engine="graph")
    assert "test_compiler.py:" in str(caught.value)
    assert wf.compile(model).engine == "worlds"


def test_a_refusal_gives_the_line_and_the_cure():
    def model():
        return np.unique(normal(shape=2))

    report = wf.explain(model)
    assert f"test_compiler.py:{model.__code__.co_firstlineno + 1}:" in report
    assert "return np.unique(" in report
    assert report.startswith("Engine: worlds")
    assert "x: latent Normal, 3 values" in wf.explain(lambda: normal(shape=3))


class Holder:
    def __init__(self):
        self.rng = np.random.default_rng(1)

    def model(self, y=0.0):
        if y is None:
            y = np.random.default_rng().normal()
        return normal() + y


def chaotic():
    x = wf.sample("x", dist.Uniform(0.5, 1.5))
    for _ in range(300):
        x = x * np.exp(3 * (1 - np.mean(x * np.ones(100))))
    wf.observe("y", dist.Normal(x, 1), 1.0)


def guarded():
    k = wf.sample("k", dist.Poisson(3))
    wf.require(k > 0)
    return 1 / k


def single_precision(x=np.linspace(-3, 3, 500, dtype=np.float32)):  # noqa: B008
    wf.observe("y", dist.Normal(normal("a") + normal("b") * x, 0.1), x)


@pytest.mark.parametrize(
    "model",
    [
        Holder().model,
        chaotic,
        guarded,
        single_precision,
        lambda: wf.observe("y", dist.Normal(0, wf.sample("s", dist.Flat())), 1.0),
        lambda: wf.observe("y", dist.Poisson(np.exp(wf.sample("x", dist.Normal(0, 1e4)))), 1),
        lambda: np.linalg.cholesky(normal(shape=(2, 2))),
        lambda: wf.sample("p", dist.Dirichlet(np.exp(normal(shape=3)))),
    ],
)
def test_no_false_alarm(model):
    assert wf.compile(model, engine="graph").engine == "graph"


def test_an_effect_is_not_performed_by_recording():
    calls = []
    wf.compile(lambda: (normal().hex(), wf.effect(calls.append, 1)))
    assert not calls


@pytest.mark.parametrize("engine", ["auto", *ENGINES])
def test_a_genuine_error_is_the_users_own(engine):
    def model():
        return normal(shape=3) + np.ones(4)

    with pytest.raises(ValueError, match="operands could not be broadcast") as caught:
        wf.smc(model, engine=engine)
    assert traceback.extract_tb(caught.value.__traceback__)[-1].name == "model"
    with pytest.raises(wf.ModelError, match="'x'"):
        wf.smc(lambda: normal() + normal(), engine=engine)


def test_a_latent_index_out_of_range_names_its_line():
    def model():
        return normal(shape=3)[wf.sample("k", dist.Poisson(1))] > 0

    line = model.__code__.co_firstlineno + 1
    with pytest.raises(wf.Error, match=f"test_compiler.py:{line} is out of bounds .* size 3"):
        wf.smc(model, engine="graph", seed=1)

    def required():
        k = wf.sample("k", dist.Poisson(1))
        wf.require(k < 3)
        return wf.math.take([0, 1, 2], k)

    assert_mean(wf.importance(required, engine="graph", seed=1), 0.8, 0.75)


def test_a_symbolic_value_is_useless_after_recording():
    leaked = []
    wf.compile(lambda: leaked.append(normal()))
    for use in (lambda x: x + 1, float, np.exp):
        with pytest.raises(wf.StateError, match="after"):
            use(leaked[0])


def test_an_array_is_copied_when_used():
    def model():
        x, scratch, terms = normal(), np.zeros(2), []
        for i in range(3):
            scratch[:] = i
            terms.append(x * scratch)
        return terms

    post = wf.importance(model, particles=3, engine="graph")
    np.testing.assert_allclose(post.returns[:, :, 0], np.outer(post["x"], range(3)))


def test_a_changed_argument_is_an_error_and_is_undone():
    def model(data):
        data[0] += 1

    data = np.zeros(2)
    with pytest.raises(wf.ModelError, match="'data'"):
        wf.compile(model, data)
    assert not data.any()


@pytest.mark.parametrize("engine", ENGINES)
def test_a_compiled_model_follows_its_inputs(engine):
    data, offsets, scale, calls = np.array([1.0]), [10.0], 1.0, []

    def model(data):
        wf.shared(calls).append(None)
        return scale * data[0] + offsets[0]

    def result():
        return wf.smc(compiled, particles=2).returns[0]

    compiled = wf.compile(model, data, engine=engine)
    recorded = len(calls)
    assert result() == 11
    assert engine == "worlds" or len(calls) == recorded
    data[0] = 2
    assert result() == 12
    offsets[0] = 20.0
    assert result() == 22
    scale = 2.0
    assert result() == 24


def test_bad_requests():
    compiled = wf.compile(functools.partial(normal, "z"))
    assert wf.smc(compiled, particles=2, engine="worlds").engine == "worlds"
    with pytest.raises(wf.OptionError, match="holds its arguments"):
        wf.smc(compiled, 1)
    with pytest.raises(wf.OptionError, match="engine"):
        wf.compile(normal, engine="fast")
    with pytest.raises(wf.ModelError, match="function"):
        wf.compile(normal())
    with pytest.raises(wf.RecordingError, match="graph_nodes"):
        wf.compile(
            lambda: [normal(i) for i in range(99)], engine="graph", limits=wf.Limits(graph_nodes=50)
        )


Pair = namedtuple("Pair", "first second")


@dataclasses.dataclass
class Point:
    x: float
    path: list


def form(value):
    if isinstance(value, dict):
        return {key: form(part) for key, part in value.items()}
    if isinstance(value, np.ndarray):
        return (
            value.shape,
            value.dtype,
            [form(v) for v in value] if value.dtype == object else value.tolist(),
        )
    return (
        (type(value), [form(part) for part in value]) if isinstance(value, tuple | list) else value
    )


@pytest.mark.parametrize(
    "returned",
    [
        lambda x: None,
        lambda x: "text",
        lambda x: x > 0,
        lambda x: [[x, 1], (2, x)],
        lambda x: [],
        lambda x: (x, 3, None, [x, x]),
        lambda x: {"a": x * np.ones(2), "b": Pair(x, "name")},
        lambda x: [x, [x, x], {"a": x * np.ones(2)}],
        lambda x: Point(x, [x, 2.0]),
        lambda x: np.array([x, 1]),
    ],
)
def test_returns_have_one_form(returned):
    def model():
        return returned(normal() * 0 + 1.5)

    graph, worlds = (wf.smc(model, particles=3, engine=engine).returns for engine in ENGINES)
    assert form(graph) == form(worlds)


def test_a_compiled_model_follows_class_attributes_and_read_only_views():
    class Base:
        offset = 10.0

    class Settings(Base):
        def __call__(self, data):
            return self.offset + data[0]

    owner = np.array([1.0])
    compiled = wf.compile(Settings(), np.broadcast_to(owner, 1), engine="graph")
    owner[0] = 2
    assert wf.smc(compiled, particles=1).mean() == 12
    Base.offset = 20.0
    assert wf.smc(compiled, particles=1).mean() == 22
    Settings.offset = 30.0
    assert wf.smc(compiled, particles=1).mean() == 32


def test_a_model_may_catch_a_rare_division_by_zero():
    def model():
        k = wf.sample("k", dist.Binomial(900, 0.5)) - 450
        try:
            return abs(1 / k)
        except (KeyError, ZeroDivisionError):
            return 2.0

    assert "catches ZeroDivisionError" in wf.explain(model)
    assert wf.smc(model, seed=1).returns.max() == 2


@pytest.mark.parametrize("hold", [pd.Series, np.asarray])
def test_a_missing_category_does_not_pick_the_last_group(hold):
    def model(codes):
        return wf.sample("effects", dist.Normal(0, 1), shape=2)[codes]

    codes = hold(pd.Categorical(["a", None, "b"]).codes)
    with pytest.raises(wf.ModelError, match="missing category"):
        wf.smc(model, codes)
    assert wf.smc(model, codes % 2, engine="graph").returns.shape == (1000, 3)
