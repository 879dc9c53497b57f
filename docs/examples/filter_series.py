"""Filters a time series with a local level model, and prints the evidence and a summary.

With no arguments it uses the yearly flow of the Nile at Aswan, 1871 to 1970 (Cobb 1978), as shipped
with statsmodels. Otherwise: filter_series.py FILE.csv COLUMN, with one row a step, in time order.
"""

import argparse
import sys

import numpy as np
import pandas as pd

import worldfork as wf
from worldfork import dist


def local_level(series: pd.Series, centre: float, spread: float) -> float:
    noise = wf.sample("noise", dist.HalfNormal(spread))
    drift = wf.sample("drift", dist.HalfNormal(spread / 2))
    level = centre
    for t, y in enumerate(series):
        level = wf.sample(("level", t), dist.Normal(level, 2 * spread if t == 0 else drift))
        wf.observe(("y", t), dist.Normal(level, noise), y)
    return level


def nile() -> pd.Series:
    from statsmodels.datasets import nile

    return nile.load_pandas().data["volume"]


def read_series(args: argparse.Namespace) -> pd.Series:
    """One numeric column. An empty cell is a missing observation."""
    form = {"sep": args.sep, "decimal": args.decimal, "skipinitialspace": True}
    table = pd.read_csv(args.file, **form)
    if len(table.columns) == 1:  # there, an empty cell is a blank line
        table = pd.read_csv(args.file, skip_blank_lines=False, **form)
    table.columns = table.columns.str.strip()
    if args.column not in table:
        raise ValueError(
            f"no column {args.column!r} among {list(table.columns)}; "
            "the first line must be the header, and --sep must match the file"
        )
    if not isinstance(table.index, pd.RangeIndex):
        raise ValueError("the rows have more fields than the header")
    if len(table.columns) > 1 and (empty := table.isna().all(axis="columns")).any():
        print(f"{args.file}: rows with no values are not steps: {empty.sum()}", file=sys.stderr)
        table = table[~empty]
    if table.tail(1).astype(str).stack().str.match(r"(?i)\s*(grand )?(total|sum)s?\b").any():
        raise ValueError("the last row is a total, which is no step: remove it")
    return pd.to_numeric(table[args.column])


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("file", nargs="?")
    cli.add_argument("column", nargs="?")
    cli.add_argument("--sep", default=",", help="the file's field separator")
    cli.add_argument("--decimal", default=".", help="the file's decimal mark")
    args = cli.parse_args()
    try:
        series = read_series(args) if args.file else nile()
    except (OSError, ValueError) as error:
        cli.exit(1, f"{args.file}: {error}\n")
    if not np.isfinite(series.std()) or series.std() == 0:
        cli.exit(1, f"{args.file}: the column needs finite values that differ\n")

    print(wf.smc(local_level, series, series.mean(), series.std(), particles=100_000, seed=1))


if __name__ == "__main__":
    main()
