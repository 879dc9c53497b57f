"""The worldfork side of pmcmc.py. A chain's time includes the filters that find its start."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import pmcmc_common as c
import worldfork as wf
from pmcmc_common import BOYS, STEPS_A_DAY, Vector
from worldfork import dist


def sv(ys: Vector, level: float, decay: float, sigma: float) -> None:
    mu, rho = -level, np.exp(-decay)
    x = mu
    for t, y in enumerate(ys):
        x = wf.sample(("x", t), dist.Normal(mu + rho * (x - mu), sigma))
        wf.observe(("y", t), dist.Normal(0.0, np.exp(x / 2)), y)


def nutria(ys: Vector, a: float, b: float, c: float, sx: float, sy: float) -> None:
    x = 0.0
    for t, y in enumerate(ys):
        x = wf.sample(("x", t), dist.Normal(x + a - b * np.exp(c * x), sx))
        wf.observe(("y", t), dist.Normal(x, sy), y)


def sir(ys: Vector, beta: float, gamma: float) -> None:
    susceptible, infected, recovery = BOYS - 1, 1, -np.expm1(-gamma / STEPS_A_DAY)
    for t, y in enumerate(ys):
        for k in range(STEPS_A_DAY):
            risk = -np.expm1(-beta * infected / BOYS / STEPS_A_DAY)
            caught = wf.sample(("caught", t, k), dist.Binomial(susceptible, risk))
            recovered = wf.sample(("recovered", t, k), dist.Binomial(infected, recovery))
            susceptible, infected = susceptible - caught, infected + caught - recovered
        wf.observe(("y", t), dist.Poisson(infected + 0.1), y)


def with_priors(model: Callable[..., None], medians: dict[str, float], ys: Vector) -> None:
    model(ys, *(wf.sample(k, dist.LogNormal(np.log(x), c.PRIOR_SD)) for k, x in medians.items()))


def prepare(method: str, workload: str, ys: Vector, n: int) -> tuple[Callable[[int], Any], int]:
    medians = c.MEDIANS[workload]
    models: dict[str, Callable[..., None]] = {"sv": sv, "nutria": nutria, "sir": sir}
    model = wf.compile(with_priors, models[workload], medians, ys, engine="graph")
    names, draws = list(medians), 100_000 // n
    options: dict[str, Any] = {"particles": n, "progress": False}
    chain = options | {"chains": 1, "warmup": 0, "draws": draws}
    run: Callable[..., Any]
    if method == "smc2":
        options |= {"parameter_particles": c.PARAMETER_PARTICLES, "moves": 1}
        run, draws = partial(wf.smc2, model, parameters=names, **options), 1
    elif method == "particle_gibbs":  # at fixed parameters, as the peer's conditional filter is
        fixed = wf.compile(models[workload], ys, *medians.values(), engine="graph")
        run = partial(wf.particle_gibbs, fixed, **chain)
    else:
        keep = True if method == "pmmh_paths" else names
        run = partial(wf.pmmh, model, parameters=names, step_size=c.STEP_SIZE, keep=keep, **chain)
    run(seed=0)
    return lambda seed: run(seed=seed), draws


if __name__ == "__main__":
    warnings.simplefilter("ignore", wf.InferenceWarning)  # the chains are short
    c.main(prepare)
