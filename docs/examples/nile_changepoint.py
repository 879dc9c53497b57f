"""Did the flow of the Nile change, and when? A discrete changepoint, and its Bayes factor.

The data are the yearly flow at Aswan, 1871 to 1970 (Cobb 1978), as shipped with statsmodels.
"""

import numpy as np
import pandas as pd
from matplotlib import pyplot
from statsmodels.datasets import nile

import worldfork as wf
from worldfork import dist


def river(years: pd.Series, flows: pd.Series) -> None:
    change = wf.sample("change", dist.DiscreteUniform(years.min() + 1, years.max()))
    before, after = wf.sample("means", dist.Normal(1000.0, 300.0), shape=2)
    noise = wf.sample("noise", dist.HalfNormal(300.0))
    level = wf.deterministic("mean flow", np.where(years < change, before, after))
    wf.observe("flow", dist.Normal(level, noise), flows)


def main() -> None:
    table = nile.load_pandas().data
    data = table["year"], table["volume"]
    post = wf.nuts(river, *data, draws=3000, seed=1)
    print(post.summary(["change", "means", "noise"]))

    steady = wf.fix(river, {"change": table["year"].min()})  # every year is after it
    changed, same = (wf.tempered_smc(m, *data, seed=1).log_evidence for m in (river, steady))
    print(f"log Bayes factor for a change: {changed - same:.1f}")

    _, (left, right) = pyplot.subplots(
        1, 2, figsize=(11, 4), width_ratios=[3, 1], layout="constrained"
    )
    wf.plot.bands(post, "mean flow", x=table["year"], data=table["volume"], ax=left)
    wf.plot.marginals(post, "change", ax=right)
    pyplot.savefig("nile_changepoint.png")


if __name__ == "__main__":
    main()
