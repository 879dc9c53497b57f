"""New rows never take the latents of the rows that were fitted, unasked."""

import functools

import numpy as np
import pandas as pd
import pytest

import worldfork as wf
from worldfork import dist

X, Y = np.array([0.0, 1.0, 2.0]), np.array([4.0, -3.0, 2.0])


def as_array(x, y):
    own = wf.sample("own", dist.Normal(0.0, 3.0), shape=len(x))
    wf.observe("y", dist.Normal(np.asarray(x) + own, 0.5), y)


def by_row(x, y):
    for i in range(len(x)):
        own = wf.sample(("own", i), dist.Normal(0.0, 3.0))
        wf.observe(("y", i), dist.Normal(x[i] + own, 0.5), None if y is None else y[i])


@functools.cache
def fitted(model):
    return wf.laplace(model, X, Y, seed=1)


@pytest.mark.parametrize("model", [as_array, by_row])
@pytest.mark.parametrize("method", [wf.predict, wf.log_likelihood])
def test_new_rows_are_refused(model, method):
    with pytest.raises(wf.DataError, match=r"'own'.*3 rows that 'x'.*redraw='own'"):
        method(model, X + 5, Y, posterior=fitted(model).resample(10))


def test_so_are_held_out_values_and_new_columns_of_a_table():
    with pytest.raises(wf.DataError, match="rows that 'y'"):
        wf.log_likelihood(as_array, X, Y + 1, posterior=fitted(as_array))

    def model(table):
        as_array(table["x"], table["y"])

    table = pd.DataFrame({"name": list("abc"), "x": X, "y": Y})
    post = wf.importance(wf.compile(model, table), particles=10, seed=1)
    with pytest.raises(wf.DataError, match=r"table\['x'\]"):
        wf.predict(functools.partial(model, table=table.assign(x=X[::-1])), posterior=post)


def test_redraw_says_whether_the_cases_are_new():
    def mean(redraw):
        options = {"posterior": fitted(as_array), "redraw": redraw, "seed": 1}
        return wf.predict(as_array, X + 5, None, **options).mean("y")

    assert mean("own") == pytest.approx(X + 5, abs=0.4)
    assert mean(()) == pytest.approx(X + 5 + (Y - X) * 36 / 37, abs=0.1)


@pytest.mark.parametrize("model", [as_array, by_row])
@pytest.mark.parametrize(
    ("x", "y"),
    [([0, 1, 2], None), (X, np.zeros(3)), ([0, 1, 2, 9], [4, None, 2, None])],
    ids=["same", "placeholder", "longer"],
)
def test_the_same_rows_keep_their_latents(model, x, y):
    result = wf.predict(model, x, y, posterior=fitted(model), seed=1)
    assert result.mean("y")[:3] == pytest.approx(X + (Y - X) * 36 / 37, abs=0.1)
