import contextlib
import math
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest

import worldfork as wf
from worldfork import dist
from worldfork.savepoint import Policy, simulate

engines = pytest.mark.parametrize("engine", ["worlds", "auto"])
all_engines = pytest.mark.parametrize("engine", ["worlds", "auto", "graph"])


def assert_estimates(post, mean, log_evidence):
    """For a run that never resampled: within 4.5 standard errors of importance sampling."""
    w, values = post.weights, np.asarray(post.returns, dtype=float)
    assert abs(post.mean() - mean) < 4.5 * math.sqrt(np.sum(w**2 * (values - mean) ** 2))
    assert abs(post.log_evidence - log_evidence) < 4.5 * math.sqrt(np.sum(w**2) - 1 / len(w))


def test_forward_simulation_gives_python_numbers_and_fresh_arrays():
    assert type(wf.sample("x", dist.Normal(0, 1))) is float
    assert type(wf.sample("k", dist.Poisson(3))) is int
    d = dist.Delta(np.zeros(3))
    wf.sample("v", d)[:] = 1
    assert wf.sample("v", d).tolist() == [0, 0, 0]
    assert wf.sample("p", dist.Dirichlet([1, 1, 1]), shape=(4, 2)).shape == (4, 2, 3)
    assert len({wf.sample("x", dist.Normal(0, 1)) for _ in range(5)}) == 5


def test_forward_simulation_ignores_weights_and_guides():
    assert wf.observe("y", dist.Uniform(0, 1), 2.0) is None
    wf.factor("f", -math.inf)
    wf.require(False)
    assert wf.sample("x", dist.Uniform(0, 1), proposal=dist.Uniform(5, 6)) < 1
    assert wf.deterministic("d", [1, 2]) == [1, 2]
    assert wf.effect(divmod, 7, 2) == (3, 1)
    assert isinstance(wf.rng(), np.random.Generator)


def test_each_site_knows_its_file_and_line():
    def model():
        wf.sample("x", dist.Normal(0, 1))
        wf.require(True)

    first = model.__code__.co_firstlineno
    places = [(e.file, e.line) for e in simulate(model).trace.entries()]
    assert places == [(__file__, first + 1), (__file__, first + 2)]


def test_scopes_nest_and_end():
    def model():
        with wf.scope(("unit", 2)):
            with contextlib.suppress(KeyError), wf.scope("inner"):
                wf.sample("x", dist.Normal(0, 1))
                raise KeyError
            wf.sample("x", dist.Normal(0, 1))
        wf.sample("x", dist.Normal(0, 1))

    assert list(simulate(model).trace) == [("unit", 2, "inner", "x"), ("unit", 2, "x"), "x"]


def test_structural_addresses_count_visits_to_a_line_in_a_scope():
    def draw():
        return wf.sample(None, dist.Normal(0, 1))

    def model():
        draw()
        with wf.scope("s"):
            draw()
        draw()

    place = f"test_sites.py:{draw.__code__.co_firstlineno + 1}"
    assert list(simulate(model).trace) == [(place, 0), ("s", place, 0), (place, 1)]


@all_engines
def test_an_address_used_twice_is_an_error(engine):
    def model():
        for _ in range(2):
            wf.sample(("x", 1), dist.Normal(0, 1))

    with pytest.raises(wf.ModelError, match=r"\('x', 1\).*test_sites.py"):
        wf.smc(model, particles=3, engine=engine)


@all_engines
def test_a_proposal_is_corrected_for(engine):
    def model():
        x = wf.sample("x", dist.Normal(0, 1), proposal=dist.Normal(1.5, 1.2))
        wf.observe("y", dist.Normal(x, 1), 2.0)
        return x

    assert_estimates(wf.importance(model, seed=1, engine=engine), 1.0, -2.265512)


@all_engines
def test_require_keeps_the_runs_where_every_entry_holds(engine):
    def model():
        u = wf.sample("u", dist.Uniform(0, 1), shape=2)
        wf.require(u > np.array([0.5, 0.2]))
        return u[0]

    post = wf.importance(model, seed=1, engine=engine)
    alive = post.weights > 0
    assert post["u"][alive].min(axis=0) == pytest.approx([0.5, 0.2], abs=0.02)
    assert abs(math.exp(post.log_evidence) - 0.4) < 4.5 * math.sqrt(0.4 * 0.6 / 1000)


def see(x):
    wf.observe("y", dist.Normal(x, 1), 2.0)


class Sensor:
    def read(self, x):
        see(x)


@contextlib.contextmanager
def seeing(x):
    yield
    see(x)


def in_with(x):
    with seeing(x):
        pass


def in_try_finally(x):
    try:
        see(x)
    finally:
        x = None


def in_try_except(x):
    with contextlib.suppress(Exception):
        see(x)


HELPERS = {
    "method": lambda x: Sensor().read(x),
    "lambda": lambda x: (lambda: see(x))(),
    "comprehension": lambda x: [see(x) for _ in range(1)],
    "generator": lambda x: list(see(x) for _ in range(1)),  # noqa: C400
    "map": lambda x: list(map(see, [x])),
    "with": in_with,
    "finally": in_try_finally,
    "except": in_try_except,
}


@all_engines
@pytest.mark.parametrize("way", HELPERS)
def test_a_site_in_a_helper_counts(way, engine):
    def model():
        x = wf.sample("x", dist.Normal(0, 1))
        HELPERS[way](x)
        return x

    post = wf.smc(model, seed=1, resample_threshold=1.0, engine=engine)
    # Over seeds the standard deviations are 0.036 and 0.038.
    assert post.mean() == pytest.approx(1.0, abs=0.16)
    assert post.log_evidence == pytest.approx(-2.265512, abs=0.16)


@engines
@pytest.mark.parametrize("collect", [True, False])
def test_a_site_on_another_thread_is_refused(collect, engine):
    def model():
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(see, wf.sample("x", dist.Normal(0, 1)))
        if collect:
            future.result()

    with pytest.raises(wf.ModelError, match=r"wf.observe at test_sites.py:\d+ .*another thread"):
        wf.smc(model, particles=3, engine=engine)


def generator_model():
    yield see(0.0)


async def coroutine_model():
    see(0.0)


@engines
@pytest.mark.parametrize("model", [generator_model, coroutine_model])
def test_a_model_whose_body_would_never_run_is_refused(model, engine):
    with pytest.raises(wf.ModelError, match="plain function"):
        wf.smc(model, particles=3, engine=engine)


def test_two_inferences_run_on_two_threads():
    def model(meet):
        x = wf.sample("x", dist.Normal(0, 1))
        meet()
        see(x)
        return x

    def infer(meet):
        return wf.smc(model, meet, particles=30, seed=1, resample_threshold=1.0, engine="worlds")

    gate = wf.shared(threading.Barrier(2, timeout=10))
    with ThreadPoolExecutor(2) as pool:
        posts = list(pool.map(infer, [gate.wait] * 2))
    alone = infer(lambda: None)
    assert [list(post.returns) for post in posts] == [list(alone.returns)] * 2


@engines
@pytest.mark.parametrize(
    ("site", "error"),
    [
        (lambda: wf.observe("y", dist.Poisson(3), 2.5), wf.DataError),
        (lambda: wf.observe("y", dist.Normal(0, 1), "two"), wf.DataError),
        (lambda: wf.observe("y", dist.Normal(0, -wf.sample("s", dist.Beta(1, 1))), 0), wf.Error),
        (lambda: wf.observe("y", "normal", 1.0), TypeError),
    ],
)
def test_a_model_cannot_swallow_the_error_of_a_site(site, error, engine):
    def model():
        with contextlib.suppress(Exception):
            site()

    with pytest.raises(error):
        wf.smc(model, particles=3, engine=engine)


def test_bad_data_names_the_site():
    with pytest.raises(wf.DataError, match=r"'y' at .*test_sites.py:\d+"):
        wf.observe("y", dist.Normal(0, 1), "two")


@engines
@pytest.mark.parametrize("threshold", [0.0, 1.0])
def test_runs_may_have_unequal_numbers_of_barriers(threshold, engine):
    def model():
        bit = wf.sample("bit", dist.Bernoulli(0.5))
        if bit:
            wf.factor("a", math.log(0.5), barrier=True)
            wf.factor("b", math.log(0.5), barrier=True)
        return bit

    post = wf.smc(model, particles=2000, seed=1, resample_threshold=threshold, engine=engine)
    # Over seeds the standard deviation of each is at most 0.0093.
    assert post.mean() == pytest.approx(0.2, abs=0.04)
    assert math.exp(post.log_evidence) == pytest.approx(0.625, abs=0.04)


@all_engines
@pytest.mark.parametrize(
    ("data", "mask"),
    [
        (np.array([1, np.nan, 3]), None),
        ([1, None, 3], None),
        (np.ma.array([1, 99, 3], mask=[0, 1, 0]), None),
        (pd.Series([1, pd.NA, 3], dtype="Int64"), None),
        (pl.Series([1, None, 3]), None),
        ([1, 99, 3], [True, False, True]),
    ],
)
@pytest.mark.parametrize("one_by_one", [False, True])
def test_missing_data_is_not_scored(data, mask, one_by_one, engine):
    def model(data):
        m = wf.sample("m", dist.Normal(0, 1))
        if not one_by_one:
            wf.observe("y", dist.Normal(m, 1), data, mask=mask)
            return m
        for t, y in enumerate(data):
            wf.observe(("y", t), dist.Normal(m, 1), y, mask=mask and mask[t])
        return m

    post = wf.importance(model, data, seed=1, engine=engine)
    assert_estimates(post, 4 / 3, -4.7205)
    assert post.stats["missing"] == 1


@all_engines
def test_a_column_against_a_row_is_refused(engine):
    def model():
        m = wf.sample("m", dist.Normal(0, 1), shape=3)
        wf.observe("y", dist.Normal(m, 1), np.array([[-2.0], [0.0], [2.0]]))

    with pytest.raises(wf.DataError, match=r"'y'(?=.*\(3, 1\))(?=.*\(3,\))"):
        wf.smc(model, particles=3, engine=engine)


def test_a_kernel_may_use_no_site():
    def kernel(site, trace, rng):
        return wf.sample("inner", dist.Normal(0, 1)), 0.0

    with pytest.raises(wf.ModelError, match="inside a kernel"):
        simulate(lambda: wf.sample("x", dist.Normal(0, 1)), policy=Policy(kernel=kernel))
