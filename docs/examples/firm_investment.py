"""A hierarchical regression, its comparison with a pooled one, and a prediction for a new group.

The data are the yearly investment and market value of eleven US firms, 1935 to 1954 (Grunfeld
1958), as shipped with statsmodels. One firm is left out of the fit, and predicted as a new one.
"""

import arviz as az
import numpy as np
import pandas as pd
from matplotlib import pyplot
from statsmodels.datasets import grunfeld

import worldfork as wf
from worldfork import dist

NEW_FIRM = "IBM"


def investment(rows: pd.DataFrame, firms: list[str], pooled: bool = False) -> None:
    level = wf.sample("level", dist.Normal(4.0, 2.0))
    slope = wf.sample("slope", dist.Normal(1.0, 1.0))
    noise = wf.sample("noise", dist.HalfNormal(1.0))
    if not pooled:
        spread = wf.sample("spread", dist.HalfNormal(1.0))
        levels = wf.sample("firm level", dist.Normal(level, spread), shape=len(firms))
        level = levels[pd.Categorical(rows["firm"], firms).codes]
    expected = level + slope * np.log(rows["value"] / 400)
    wf.observe("log investment", dist.Normal(expected, noise), np.log(rows["invest"]))


def main() -> None:
    table = grunfeld.load_pandas().data
    old, new = table[table["firm"] != NEW_FIRM], table[table["firm"] == NEW_FIRM]
    firms = sorted(set(old["firm"]))

    fits, trees = {}, {}
    for name, pooled in {"hierarchical": False, "pooled": True}.items():
        fits[name] = wf.nuts(investment, old, firms, pooled, seed=1)
        terms = wf.log_likelihood(investment, old, firms, pooled, posterior=fits[name])
        trees[name] = fits[name].to_arviz(log_likelihood=terms)
    post = fits["hierarchical"].label({"firm level": "firm"}, {"firm": firms})
    print(post, az.compare(trees).to_string(), sep="\n\n")

    ahead = wf.predict(investment, new, [*firms, NEW_FIRM], posterior=post, seed=1)
    _, (left, right) = pyplot.subplots(ncols=2, figsize=(11, 4), layout="constrained")
    wf.plot.bands(ahead, "firm level", ax=left)
    wf.plot.bands(ahead, "log investment", x=new["year"], ax=right)
    right.set_ylabel(f"log investment of {NEW_FIRM}, as a new firm")
    pyplot.savefig("firm_investment.png")


if __name__ == "__main__":
    main()
