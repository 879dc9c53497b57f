"""The workloads of the particle MCMC benchmarks, and their command line.

Every parameter is log-normal, except that `sv` takes mu = -level and rho = exp(-decay).

    sv      x[t] ~ N(mu + rho (x[t-1] - mu), sigma) from x[-1] = mu; y[t] ~ N(0, exp(x[t] / 2))
    nutria  x[t] ~ N(x[t-1] + a - b exp(c x[t-1]), sx) from x[-1] = 0; y[t] ~ N(x[t], sy)
    sir     binomial infections and recoveries, four times a day; y[t] ~ Poisson(infected + 0.1)
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from timing import emit

Vector = NDArray[np.float64]

MEDIANS = {
    "sv": {"level": 1.6, "decay": 0.1, "sigma": 0.2},
    "nutria": {"a": 0.15, "b": 0.12, "c": 0.1, "sx": 0.47, "sy": 0.39},
    "sir": {"beta": 2.0, "gamma": 0.5},
}
PRIOR_SD = 0.3
STEP_SIZE = 0.1
BOYS, STEPS_A_DAY = 763, 4
# British Medical Journal 1978, 1:587, as tabulated in the R package `outbreaks`.
IN_BED = (3, 8, 26, 76, 225, 298, 258, 233, 189, 128, 68, 29, 14, 4)
PARAMETER_PARTICLES, SMC2_STEPS = 20, 100

# Given the method, workload, data and particles: a run from a seed, and its number of iterations.
Prepare = Callable[[str, str, Vector, int], tuple[Callable[[int], object], int]]


def observations(workload: str, folder: Path) -> Vector:
    if workload == "sir":
        return np.array(IN_BED, float)
    if workload == "nutria":
        return np.loadtxt(folder / "nutria.txt")
    rates = np.loadtxt(folder / "gbp_usd.txt", skiprows=2, usecols=3, comments="(C)")
    return np.asarray(100 * np.diff(np.log(rates)))


def main(prepare: Prepare) -> None:
    """Prints the CPU seconds an iteration of each case, written as method:workload:particles."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("cases", nargs="+")
    args = parser.parse_args()
    for case in args.cases:
        method, workload, particles = case.split(":")
        ys = observations(workload, args.data)[: SMC2_STEPS if method == "smc2" else None]
        run, iterations = prepare(method, workload, ys, int(particles))
        start, runs = time.process_time(), 0
        while time.process_time() - start < args.seconds:
            run(runs := runs + 1)
        emit(case=case, seconds=(time.process_time() - start) / runs / iterations)
