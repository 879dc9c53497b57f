"""A regression written row by row against its array form, and its growth with the rows.

Each measurement runs in a process of its own, so that the peak memory is its own.
"""

import argparse
import json
import resource
import subprocess
import sys
import time

import numpy as np

import worldfork as wf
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


def seconds(action):
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


def measure(name, form, rows):
    rng = np.random.default_rng(0)
    data = (
        rng.normal(size=(rows, PREDICTORS)),
        rng.integers(0, GROUPS, rows),
        rng.integers(0, 2, rows),
    )
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    record, prepared = seconds(
        lambda: prepare(regression, (LAWS[name], form == "rows", *data), "graph")
    )
    build, density = seconds(prepared.native.density)
    batch = 4 * int(np.clip(1e6 / density.cost, 1, 100))
    theta = rng.uniform(-0.3, 0.3, (batch, density.dimension))
    gradient = min(seconds(lambda: density.gradient(theta))[0] for _ in range(9)) / batch
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return {"record": record, "compile": build, "gradient": gradient, "megabytes": peak / 1024}


def measure_apart(name, form, rows):
    command = [sys.executable, __file__, "--models", name, "--rows", str(rows), "--form", form]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=LAWS, default=list(LAWS))
    parser.add_argument("--rows", nargs="+", type=int, default=[10**5, 10**6])
    parser.add_argument("--form", choices=["rows", "arrays"], help="print one measurement as JSON")
    args = parser.parse_args()
    if args.form:
        print(json.dumps(measure(args.models[0], args.form, args.rows[0])))
        return
    print("| model | rows | form | gradient, µs | record, s | compile, s | memory, MB |")
    print("|---|--:|---|--:|--:|--:|--:|")
    for name in args.models:
        for rows in args.rows:
            for form in ("arrays", "rows"):
                m = measure_apart(name, form, rows)
                print(
                    f"| {name} | {rows:,} | {form} | {1e6 * m['gradient']:,.2f} "
                    f"| {m['record']:.2f} | {m['compile']:.2f} | {m['megabytes']:,.0f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
