"""A stochastic SIR epidemic, fitted by PMMH to ten days of counts, with a forecast of the rest.

The counts are the boys confined to bed, out of 763, on each day from 22 January 1978 at an English
boarding school. Source: "Influenza in a boarding school", British Medical Journal 1978, 1:587, as
tabulated in the R package `outbreaks` (`influenza_england_1978_school`).
"""

import numpy as np

import worldfork as wf
from worldfork import dist

BOYS = 763
IN_BED = np.array([3, 8, 26, 76, 225, 298, 258, 233, 189, 128, 68, 29, 14, 4])
FITTED_DAYS = 10
STEPS_A_DAY = 4


def epidemic(counts):
    """Days whose count is NaN are simulated and not scored, which makes them the forecast."""
    beta = wf.sample("beta", dist.LogNormal(np.log(2.0), 0.5))  # contacts a day
    gamma = wf.sample("gamma", dist.LogNormal(np.log(0.5), 0.5))  # recoveries a day
    wf.deterministic("R0", beta / gamma)
    susceptible, infected = BOYS - 1, 1
    for day, count in enumerate(counts):
        for step in range(STEPS_A_DAY):
            risk = -np.expm1(-beta * infected / BOYS / STEPS_A_DAY)
            recovery = -np.expm1(-gamma / STEPS_A_DAY)
            caught = wf.sample(("caught", day, step), dist.Binomial(susceptible, risk))
            recovered = wf.sample(("recovered", day, step), dist.Binomial(infected, recovery))
            susceptible, infected = susceptible - caught, infected + caught - recovered
        reported = dist.NegativeBinomial(mean=infected + 0.1, concentration=20.0)
        wf.observe(("count", day), reported, count)
        if np.isnan(count):
            wf.sample(("forecast", day), reported)


if __name__ == "__main__":
    known = np.where(np.arange(len(IN_BED)) < FITTED_DAYS, IN_BED, np.nan)
    post = wf.pmmh(
        epidemic,
        known,
        parameters=["beta", "gamma"],
        keep=["beta", "gamma", "R0", "forecast"],
        particles=64,
        draws=2500,
        warmup=500,
        seed=1,
    )
    print(post.summary(["beta", "gamma", "R0"]))
    print("\nday  forecast  90% interval  in bed")
    low, middle, high = post.quantile("forecast", [0.05, 0.5, 0.95])
    for k, day in enumerate(range(FITTED_DAYS, len(IN_BED))):
        print(f"{day + 1:3}  {middle[k]:8.0f}  {low[k]:5.0f} to {high[k]:3.0f}  {IN_BED[day]:6}")
