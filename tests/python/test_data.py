"""Data as people hold it gives the clean result, or an error that names the cause."""

import collections
import types

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import worldfork as wf
from worldfork import dist

pytestmark = pytest.mark.parametrize("engine", ["graph", "worlds"])

CODES, Y = np.array([0, 1, 1, 0]), np.array([0.3, 1.2, -0.4, 2.0])
GAPPED = [0, None, 1, 0]
COLUMNS = {
    "bytes": lambda x: x.astype("u1"),
    "big-endian": lambda x: x.astype(">i4"),
    "strided": lambda x: np.repeat(x[::-1], 2)[::-2],
    "masked": np.ma.array,
    "shuffled": lambda x: pd.Series(x, [2, 0, 3, 1]),
    "repeated": lambda x: pd.Series(x, [1, 1, 0, 0]),
    "nullable": lambda x: pd.Series(x, dtype="Int64"),
    "polars": pl.Series,
}
GAPS = {
    "list": GAPPED,
    "masked": np.ma.array(CODES, mask=[0, 1, 0, 0]),
    "nullable": pd.Series(GAPPED, [2, 0, 3, 1], "Int64"),
    "boolean": pd.Series(GAPPED, dtype="boolean"),
    "category": pd.Series(GAPPED, dtype="category"),
    "polars": pl.Series(GAPPED),
}


def observed(column):
    wf.observe("y", dist.Normal(wf.sample("m", dist.Normal(0.0, 1.0)), 1.0), column)


def every_role(column):
    m, effects = wf.sample("m", dist.Normal(0.0, 1.0)), wf.sample("a", dist.Normal(0, 1), shape=2)
    wf.observe("y", dist.Normal(column * m + m * column + (column < m) * effects[column], 1.0), Y)
    wf.observe("parameter", dist.Normal(column, np.exp(m)), Y)
    wf.observe("value", dist.Bernoulli(logits=m), column)


def grouped(codes):
    effects = np.concatenate([[0.0], 2 * wf.sample("a", dist.Normal(0.0, 1.0), shape=1)])
    wf.observe("y", dist.Normal(effects[codes], 1.0), Y)


def from_frame(table):
    grouped(table["group"].astype("category").cat.codes)


def results(model, column, engine):
    options = {"seed": 1, "engine": engine}
    post = wf.importance(model, column, particles=5, **options)
    reruns = (f(model, column, posterior=post, **options) for f in (wf.predict, wf.log_likelihood))
    return [post.log_evidence, *np.ravel([rerun["y"] for rerun in reruns])]


@pytest.mark.parametrize("form", COLUMNS)
def test_a_column_in_any_role(engine, form):
    held = COLUMNS[form](CODES)
    np.testing.assert_allclose(
        results(every_role, held, engine), results(every_role, CODES, engine)
    )


@pytest.mark.parametrize("form", GAPS)
def test_a_gap_in_the_observations(engine, form):
    clean = results(observed, np.array(GAPPED, float), engine)
    np.testing.assert_allclose(results(observed, GAPS[form], engine), clean)


@pytest.mark.parametrize(
    ("model", "column", "cause"),
    [
        (grouped, pd.Categorical(["a", None, "b", "a"]).codes, "missing category"),
        (grouped, pd.Series(["a", None, "a", "a"], dtype="category").cat.codes, "missing category"),
        (grouped, pd.factorize(pd.Series(["a", None, "b", "a"]))[0], "missing category"),
        (from_frame, pd.DataFrame({"group": ["a", None, "b", "a"]}), "missing category"),
        (grouped, GAPS["masked"], "missing values"),
        (grouped, pd.DataFrame({"group": CODES}), r"shape \(4, 1\)"),
        (observed, pd.Series(["1.5", "2"]), "convert text"),
        (observed, pd.date_range("2020-01-01", periods=2), "convert it to days"),
    ],
)
def test_what_cannot_be_used_is_named(engine, model, column, cause):
    with pytest.raises(wf.Error, match=cause):
        results(model, column, engine)
    assert type(wf.savepoint.simulate(wf.sample, "a", dist.Normal(Y, 1.0)).value) is np.ndarray


def by_rows(codes):
    effects = [wf.sample(("a", k), dist.Normal(0.0, 1.0)) for k in range(3)]
    for t, code in zip(range(len(Y) - 1), codes, strict=False):
        wf.observe(("y", t), dist.Normal(effects[code], 1.0), Y[t])


def into_data(codes):
    observed(Y[codes])


def taken(codes):
    observed(np.take(Y, codes))


def in_a_step(effects, code):
    wf.observe("y", dist.Normal(effects[int(code)], 1.0), 0.0)
    return effects, None


def scanned_codes(codes):
    wf.scan(in_a_step, wf.sample("a", dist.Normal(0.0, 1.0), shape=3), codes)


@pytest.mark.parametrize("form", [np.array, list, pd.Series])
@pytest.mark.parametrize("model", [grouped, by_rows, into_data, taken, scanned_codes])
def test_a_minus_one_from_the_data_is_no_index(engine, model, form):
    with pytest.raises(wf.ModelError, match=r"test_data.py:\d+: .*missing category"):
        wf.smc(model, form([0, -1, 0, 0]), engine=engine)


def test_nor_is_it_in_a_model_with_no_source(engine):
    model = eval("lambda codes: wf.sample('a', dist.Normal(Y, 1.0))[codes]")
    with pytest.raises(wf.ModelError, match="missing category"):
        wf.smc(model, np.array([0, -1]), engine=engine)


def test_a_minus_one_that_the_model_makes_is_the_last(engine):
    def ring(signs, last):
        x = wf.sample("x", dist.Normal(0.0, 1.0), shape=3)
        around = np.array([0, 1, 2, -1]) if last is None else np.array([0, 1, 2, last])
        wf.observe("y", dist.Normal(signs * x[around] + x[(signs + 1) // 2], 1.0), Y)
        for t, sign in enumerate(signs[:3]):
            before = t - 1
            group = x[sign] if sign != -1 else x[sign % 3]
            wf.observe(("z", t), dist.Normal(x[before] + group + {-1: 0, 1: 1}[sign], 1.0), 0.0)

    signs = np.array([1, -1, -1, 1])
    own, spelt = (wf.smc(ring, signs, last, engine=engine, seed=1) for last in (None, 2))
    assert own.log_evidence == spelt.log_evidence


def test_a_model_may_deal_with_a_minus_one_itself(engine):
    def tree(parents, padded):
        x, ring = wf.sample("x", dist.Normal(0.0, 1.0), shape=4), []
        for t in range(4):
            ring.append(t - 1)  # noqa: PERF401
        mean = x[ring] + np.where(parents >= 0, x[parents], 0.0) + x[padded]
        wf.observe("y", dist.Normal(mean, 1.0), Y, mask=padded != -1)

    assert wf.smc(tree, *np.array([[-1, 0, 0, 1], [2, 1, 0, -1]]), engine=engine).engine == engine


with np.errstate(invalid="ignore"):
    RATIOS = np.array([0.0, 1.0]) / [0.0, 2.0]
SOURCE = types.ModuleType("source")
SOURCE.y = RATIOS


class Source:
    y = RATIOS


@pytest.mark.parametrize(
    ("read", "data"),
    [
        (lambda _: SOURCE.y, None),
        (lambda _: Source.y, None),
        (lambda _, *, y=RATIOS: y, None),
        (list, collections.deque(RATIOS)),
        (lambda rows: rows["y"], np.rec.fromarrays([RATIOS], names="y")),
        (lambda y: y, RATIOS.astype(object)),
        (lambda y: y, wf.shared(RATIOS.copy())),
        (lambda slot: slot.get(), wf.slot(RATIOS)),
    ],
)
def test_a_gap_that_arithmetic_left_in_the_data_is_missing(engine, read, data):
    def model(data):
        wf.observe("y", dist.Normal(0.0, 1.0), read(data))

    engine = "auto" if engine == "graph" else engine
    assert wf.smc(model, data, engine=engine).log_evidence == pytest.approx(
        dist.Normal().log_prob(0.5)
    )


@pytest.mark.parametrize(
    "names",
    [np.array(["a", "b"], "T"), np.ma.zeros(2, "f8, i4"), pl.Series([1, 2], dtype=pl.Int128)],
)
def test_an_argument_need_not_be_numbers(engine, names):
    assert (
        len(wf.smc(lambda _: wf.sample("x", dist.Normal()), names, particles=2, engine=engine)) == 2
    )


LAST = -1


def entry(x, i=-1):
    return x[i] + x[LAST]


def test_so_is_one_that_it_passes_between_functions(engine):
    def at(x, i):
        return x[i]

    def before(t):
        return t - 1

    def passing(signs):
        x = wf.sample("x", dist.Normal(0.0, 1.0), shape=3)
        mean = at(x, -1) + at(x, i=np.arange(2) - 1) + x[before(0)] + entry(x)
        wf.observe("y", dist.Normal(mean, 1.0), signs)

    assert wf.smc(passing, np.array([1, -1]), engine=engine).engine == engine


def test_a_pushed_missing_category_is_refused(engine):
    def fed(rows):
        effects = wf.sample("a", dist.Normal(0.0, 1.0), shape=2)
        for t, row in enumerate(rows):
            wf.observe(("y", t), dist.Normal(effects[row["group"]] * row["sign"], 1.0), 0.5)

    cursor = wf.online(fed, wf.feed(), engine=engine).push({"group": 1, "sign": -1})
    with pytest.raises(wf.ModelError, match="missing category"):
        cursor.push({"group": -1, "sign": 1})
    assert cursor.push({"group": 0, "sign": 1}).pushes == 2


STAMPS = 1_700_000_000_000_000_000 + np.array([0, 3, 4, 9])


def gaps_scanned(stamps):
    def step(before, stamp):
        wf.observe("y", dist.Normal(0.0, 1.0), stamp - before)
        return stamp, None

    wf.sample("k", dist.Bernoulli(0.5))
    wf.scan(step, stamps[0], stamps)


def gap_chosen(stamps):
    k = wf.sample("k", dist.DiscreteUniform(0, 3))
    wf.observe("y", dist.Normal(stamps[k] - stamps[0], 1.0), 3.0)


def shifted(stamps):
    k = wf.sample("k", dist.DiscreteUniform(0, 9999))
    wf.factor("y", ((stamps[1] + k) - stamps[0]) / 1e4)


@pytest.mark.parametrize("form", [np.array, np.ndarray.tolist])
@pytest.mark.parametrize("model", [gaps_scanned, gap_chosen, shifted])
def test_nanosecond_stamps_are_subtracted_exactly(engine, model, form):
    if engine == "graph" and model is not gaps_scanned:
        with pytest.raises(wf.RecordingError, match=r"test_data.py:\d+: .*2\^53"):
            wf.compile(model, form(STAMPS), engine=engine)
    else:
        huge, small = (
            wf.importance(model, form(x), particles=9, engine=engine, seed=1)
            for x in (STAMPS, STAMPS - STAMPS[0])
        )
        assert huge.log_evidence == small.log_evidence


def test_such_a_stamp_is_not_rounded_in_a_result(engine):
    with pytest.raises(wf.DataError, match=r"'t'.*2\^53"):
        wf.smc(wf.deterministic, "t", STAMPS[1], engine="auto" if engine == "graph" else engine)
    assert wf.math.take(STAMPS.tolist(), 1) == STAMPS[1]
    assert wf.smc(lambda: STAMPS[1], particles=1).returns.tolist() == STAMPS[1:2].tolist()


def test_a_null_covariate_in_a_loop_over_a_column(engine):
    def by_row(column):
        m = wf.sample("m", dist.Normal(0.0, 1.0))
        for t, y in enumerate(column):
            wf.observe(("y", t), dist.Normal(m * y, 1.0), y)

    held, clean = (
        wf.smc(by_row, column, particles=5, engine=engine, seed=1).log_evidence
        for column in (GAPS["nullable"], np.array(GAPPED, float))
    )
    assert held == clean


def test_unusual_scalars_are_pushed_as_they_are_observed(engine):
    def fed(ys):
        for t, y in enumerate(ys):
            wf.observe(("y", t), dist.Normal(0.0, 1.0), y)

    cursor = wf.online(fed, wf.feed(), particles=2, engine=engine).push(np.longdouble(0.5))
    assert cursor.log_evidence == pytest.approx(stats.norm.logpdf(0.5))
    with pytest.raises(wf.DataError, match="convert it to days"):
        cursor.push(np.timedelta64(3, "ns"))


TABLES = {
    "stamps": (np.arange(12) * 3 + STAMPS[0], lambda x, before: x - before),
    "wraps": (np.array([1] * 11 + [2**16], np.int32), lambda x, before: x * x),
    "rounds": (np.array([0] * 11 + [0.1], np.float32), lambda x, before: x > 0.1),
    "kept": (np.array([0] * 10 + [1, 0], np.uint8), lambda x, before: -before),
}


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("case", TABLES)
def test_an_entry_that_the_time_picks_keeps_its_type(engine, case):
    def timed(ys, table, compute):
        before = table[0]
        for t, y in enumerate(ys):
            wf.observe(("y", t), dist.Normal(compute(table[t], before), 1.0), y)
            before = table[t] if case in ("stamps", "kept") else before

    ys = [0.25] * 12
    cursor = wf.online(timed, wf.feed(), *TABLES[case], particles=2, engine=engine)
    for y in ys:
        cursor = cursor.push(y)
    batch = wf.smc(timed, ys, *TABLES[case], particles=2, engine="worlds")
    assert cursor.log_evidence == pytest.approx(batch.log_evidence, rel=1e-12)


def test_missing_entries_of_a_multivariate_normal_are_marginalised(engine):
    cov = np.array([[1.0, 0.6, 0.3], [0.6, 2.0, 0.5], [0.3, 0.5, 1.5]])
    rows = pd.DataFrame([[1, None, 2], [None] * 3, [0, 1, None]], dtype="Float64")

    def scanned(rows):
        def step(m, row):
            wf.observe("y", dist.MultivariateNormal(m * np.ones(3), cov), row)
            return m, None

        wf.scan(step, wf.sample("m", dist.Delta(0.5)), rows)

    exact = sum(
        stats.multivariate_normal([0.5, 0.5], cov[np.ix_(seen, seen)]).logpdf(values)
        for seen, values in (([0, 2], [1, 2]), ([0, 1], [0, 1]))
    )
    post = wf.smc(scanned, rows, particles=2, engine=engine)
    assert (post.log_evidence, post.stats["missing"]) == (pytest.approx(exact), 3)
    with wf.online(scanned, wf.feed(), particles=2, engine=engine) as cursor:
        for _, row in rows.iterrows():
            cursor = cursor.push(row)
        assert cursor.log_evidence == pytest.approx(exact)
        assert cursor.posterior.stats["missing"] == 3
