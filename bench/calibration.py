"""Simulation-based calibration of every sampler, on small models of each kind."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np

import worldfork as wf
from harness import Table
from timing import clock
from worldfork import dist

SIMULATIONS = 100
X = np.linspace(-1, 1, 8)
GROUP = np.arange(8) % 4


def regression() -> None:
    w = wf.sample("w", dist.Normal(0.0, 1.0), shape=2)
    noise = wf.sample("noise", dist.Gamma(6.0, rate=4.0))
    wf.observe("y", dist.StudentT(5.0, w[0] + w[1] * X, noise), None)


def hierarchy() -> None:
    spread = wf.sample("spread", dist.HalfNormal(0.7))
    z = wf.sample("z", dist.Normal(0.0, 1.0), shape=4)
    wf.observe("y", dist.Poisson(log_rate=spread * z[GROUP]), None)


def series() -> None:
    rho = wf.sample("rho", dist.Beta(4.0, 2.0))
    x = 0.0
    for t in range(8):
        x = wf.sample(("x", t), dist.Normal(rho * x, 1.0))
        wf.observe(("y", t), dist.Normal(x, 0.8), None)


def changepoint() -> None:
    before = after = wf.sample("before", dist.Gamma(3.0, rate=1.0))
    at = wf.sample("at", dist.DiscreteUniform(1, 5))
    if wf.sample("changes", dist.Bernoulli(0.7)):
        after = wf.sample("after", dist.Gamma(3.0, rate=1.0))
    for t in range(6):
        wf.observe(("y", t), dist.Poisson(before if t < at else after), None)


def chain() -> None:
    on = 0
    for t in range(5):
        on = wf.sample(("on", t), dist.Bernoulli(0.2 + 0.6 * on))
        wf.observe(("y", t), dist.Normal(2.0 * on, 1.0), None)


MODELS = (regression, hierarchy, series, changepoint, chain)
SMOOTH = (regression, hierarchy, series)
CHAINS = {"chains": 2, "draws": 500, "warmup": 300}
PARTICLE_CHAINS = {**CHAINS, "warmup": 100, "particles": 50}
METHODS: dict[str, tuple[tuple[Callable[[], None], ...], dict[str, Any]]] = {
    "nuts": (SMOOTH, CHAINS),
    "hmc": (SMOOTH, CHAINS),
    "mh": (MODELS, CHAINS),
    "exact": ((chain,), {}),
    "importance": (MODELS, {"particles": 50_000}),
    "smc": (MODELS, {"particles": 10_000}),
    "particle_cascade": ((series, changepoint, chain), {"particles": 2000}),
    "pimh": ((series, changepoint, chain), PARTICLE_CHAINS),
    "particle_gibbs": ((series, changepoint, chain), PARTICLE_CHAINS),
    "pgas": ((series, changepoint, chain), PARTICLE_CHAINS),
    "ipmcmc": ((series, chain), {**PARTICLE_CHAINS, "nodes": 4, "chains": 1}),
    "pmmh": ((series,), {**PARTICLE_CHAINS, "draws": 1500, "parameters": ["rho"]}),
    "smc2": ((series,), {"particles": 50, "parameter_particles": 500, "parameters": ["rho"]}),
    "tempered_smc": (MODELS, {}),
    "parallel_tempering": (SMOOTH, CHAINS),
    "laplace": (SMOOTH, {}),
    "pathfinder": (SMOOTH, {}),
    "bbvi": (SMOOTH, {}),
}


def cell(name: str, model: Callable[[], None], simulations: int) -> str:
    """The least p-value times the number of scalars, in bold where the method fails."""
    models, options = METHODS[name]
    if model not in models:
        return ""
    method = getattr(wf, name)
    try:
        result = wf.calibrate(
            model,
            method=method,
            simulations=simulations,
            seed=1,
            progress=False,
            threads=1,
            **options,
        )
    except wf.Error as error:
        return f"**{type(error).__name__}**"
    p = f"{min(1, min(result.p_values.values()) * len(result.ranks)):.2g}"
    failed = f", {len(result.failures)} fits failed" if result.failures else ""
    return p if result.passed else f"**{p}{failed}**"


def row(name: str, simulations: int) -> list[str]:
    seconds, cells = clock(lambda: [cell(name, model, simulations) for model in MODELS])
    return [f"`{name}`", *cells, f"{seconds:.0f}"]


def tables(setup):
    with ProcessPoolExecutor() as pool:
        rows = list(pool.map(partial(row, simulations=SIMULATIONS), setup.some(METHODS)))
    yield Table("calibration", ["method", *(model.__name__ for model in MODELS), "seconds"], rows)
