"""Data as people hold it gives the clean result, or an error that names the cause."""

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


def test_minus_one_may_still_mean_the_last(engine):
    meant = results(grouped, np.array([0, -1, -1, 0]), engine)
    assert meant == results(grouped, CODES, engine)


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
    assert wf.smc(scanned, rows, particles=2, engine=engine).log_evidence == pytest.approx(exact)
    with wf.online(scanned, wf.feed(), particles=2, engine=engine) as cursor:
        for _, row in rows.iterrows():
            cursor = cursor.push(row)
        assert cursor.log_evidence == pytest.approx(exact)
