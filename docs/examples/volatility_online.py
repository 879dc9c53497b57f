"""Tracks the volatility of US growth as each quarter's figure arrives, across a save and a load.

The data are real GDP from 1959 to 2009 (FRED, public domain), as shipped with statsmodels.
"""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from statsmodels.datasets import macrodata

import worldfork as wf
from worldfork import dist


def volatility(growth: Iterable[float]) -> None:
    trend = wf.sample("trend", dist.Normal(3.0, 1.0))
    x = wf.sample("start", dist.Normal(1.0, 0.5))
    for t, y in enumerate(growth):
        x = wf.sample(("x", t), dist.Normal(x, 0.1))
        sd = wf.deterministic(("sd", t), np.exp(x))
        wf.observe(("growth", t), dist.Normal(trend, sd), y)


def main() -> None:
    table = macrodata.load_pandas().data
    growth = 400 * np.diff(np.log(table["realgdp"].to_numpy()))  # per cent, at a yearly rate
    years = table["year"].to_numpy(int)[1:]

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "volatility.npz"
        with wf.online(
            volatility, wf.feed(), particles=20_000, filtered="sd", lag=1, seed=1
        ) as cursor:
            for y in growth[years < 1984]:
                cursor = cursor.push(y)
            cursor.save(file)
        cursor = wf.load(file, volatility, wf.feed())  # as another process would

    for y in growth[years >= 1984]:
        cursor = cursor.push(y)
    post = cursor.posterior
    print(f"{cursor.pushes} quarters, log evidence {post.log_evidence:.1f}")
    print("standard deviation of growth, as known at the time:")
    sd = post.filtered.mean("sd")
    for year in range(1964, 2010, 5):
        print(f"  {year}  {sd[years == year][-1]:.1f}")
    low, high = cursor.forecast(4).quantile("growth", [0.05, 0.95])[:, -1]
    print(f"growth four quarters ahead: {low:.1f} to {high:.1f} per cent (90% interval)")


if __name__ == "__main__":
    main()
