"""A regression written row by row against its array form, and its growth with the rows.

Each measurement runs in a process of its own, so that the peak memory is its own.
"""

import sys

import numpy as np

import worldfork as wf
from harness import Table, duration, pinned
from timing import best, clock, emit, peak
from worldfork import dist
from worldfork.compiler import prepare

PREDICTORS = 5
GROUPS = 100


def linear(b, level, x, group):
    return dist.Normal(x @ b, np.exp(level[0]))


def logistic(b, level, x, group):
    return dist.Bernoulli(logits=level[0] + b[0] * x[..., 0] + b[1] * x[..., 1])


def counts(b, level, x, group):
    return dist.Poisson(np.exp(level[group] + x @ b))


LAWS = {law.__name__: law for law in (linear, logistic, counts)}


def regression(law, by_rows, x, group, y):
    b = wf.sample("b", dist.Normal(0, 1), shape=PREDICTORS)
    level = wf.sample("level", dist.Normal(0, 1), shape=GROUPS)
    if by_rows:
        for i in range(len(y)):
            wf.observe(("y", i), law(b, level, x[i], group[i]), y[i])
    else:
        wf.observe("y", law(b, level, x, group), y)


def measure(name, form, rows):
    rng = np.random.default_rng(0)
    data = (
        rng.normal(size=(rows, PREDICTORS)),
        rng.integers(0, GROUPS, rows),
        rng.integers(0, 2, rows),
    )
    before = peak()
    record, prepared = clock(
        lambda: prepare(regression, (LAWS[name], form == "rows", *data), "graph")
    )
    build, density = clock(prepared.native.density)
    batch = 4 * int(np.clip(1e6 / density.cost, 1, 100))
    theta = rng.uniform(-0.3, 0.3, (batch, density.dimension))
    gradient = best(lambda: density.gradient(theta), turns=9)[0] / batch
    emit(seconds=[gradient, record, build], megabytes=peak() - before)


def tables(setup):
    rows = []
    for name, count in setup.some([*((name, 10**5) for name in LAWS), ("logistic", 10**6)]):
        for form in ("arrays", "rows"):
            (result,) = pinned(sys.executable, __file__, name, form, count)
            costs = *map(duration, result["seconds"]), f"{result['megabytes']:,.0f}"
            rows.append([name, f"{count:,}", form, *costs])
    yield Table("rows", ["model", "rows", "form", "gradient", "record", "compile", "MB"], rows)


if __name__ == "__main__":
    measure(sys.argv[1], sys.argv[2], int(sys.argv[3]))
