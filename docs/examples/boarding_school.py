"""A stochastic SIR epidemic, fitted by PMMH to ten days with gaps, with a forecast of the rest.

The counts are the boys confined to bed, out of 763, on each day from 22 January 1978 at an English
boarding school. Source: "Influenza in a boarding school", British Medical Journal 1978, 1:587, as
tabulated in the R package `outbreaks` (`influenza_england_1978_school`). The record is complete:
two days are withheld here, to stand for missing reports.
"""

import numpy as np
import pandas as pd
from matplotlib import pyplot

import worldfork as wf
from worldfork import dist

BOYS = 763
IN_BED = [3, 8, 26, 76, 225, 298, 258, 233, 189, 128, 68, 29, 14, 4]
STEPS_A_DAY = 4


def epidemic(reports: pd.Series) -> None:
    beta = wf.sample("beta", dist.LogNormal(np.log(2.0), 0.5))  # contacts a day
    gamma = wf.sample("gamma", dist.LogNormal(np.log(0.5), 0.5))  # recoveries a day
    wf.deterministic("R0", beta / gamma)
    susceptible, infected = BOYS - 1, 1
    for day, count in enumerate(reports):
        for step in range(STEPS_A_DAY):
            risk = -np.expm1(-beta * infected / BOYS / STEPS_A_DAY)
            recovery = -np.expm1(-gamma / STEPS_A_DAY)
            caught = wf.sample(("caught", day, step), dist.Binomial(susceptible, risk))
            recovered = wf.sample(("recovered", day, step), dist.Binomial(infected, recovery))
            susceptible, infected = susceptible - caught, infected + caught - recovered
        reported = dist.NegativeBinomial(mean=infected + 0.1, concentration=20.0)
        wf.observe(("in bed", day), reported, count)


def main() -> None:
    days = pd.date_range("1978-01-22", periods=len(IN_BED))
    table = pd.DataFrame({"in bed": IN_BED}, days, dtype="Int64")
    reports = table.loc[:"1978-01-31", "in bed"].copy()
    reports.loc[["1978-01-24", "1978-01-28"]] = pd.NA

    post = wf.pmmh(
        epidemic,
        reports,
        parameters=["beta", "gamma"],
        particles=64,
        draws=2000,
        warmup=500,
        seed=1,
    )
    print(post.summary(["beta", "gamma", "R0"]))

    ahead = wf.predict(epidemic, reports.reindex(days), posterior=post, seed=1)
    ahead = ahead.label({"in bed": "day"}, {"day": days})
    print(ahead.summary("in bed").to_string(full=True))
    wf.plot.bands(ahead, "in bed", data=table["in bed"])
    pyplot.savefig("boarding_school.png")


if __name__ == "__main__":
    main()
