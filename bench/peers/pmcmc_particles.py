"""PMMH, SMC² and conditional SMC by the `particles` package."""

from collections.abc import Callable
from typing import Any

import numpy as np
import particles
from particles import distributions as dists
from particles import mcmc, smc_samplers
from particles import state_space_models as ssms

import pmcmc_common as c
from pmcmc_common import Vector

ITERATIONS = 4


def model_class(workload: str) -> Any:
    """Its attributes are the logarithms of the parameters."""

    def setup(self: Any, **logs: float) -> None:
        vars(self).update({name: np.exp(value) for name, value in logs.items()})
        self.start = -self.level if workload == "sv" else 0.0
        self.rho = np.exp(-self.decay) if workload == "sv" else None

    def step(self: Any, t: int, x: Vector) -> Any:
        if workload == "sv":
            return dists.Normal(self.rho * (x + self.level) - self.level, self.sigma)
        return dists.Normal(x + self.a - self.b * np.exp(self.c * x), self.sx)

    def emit(self: Any, t: int, before: Vector, x: Vector) -> Any:
        return dists.Normal(0.0, np.exp(x / 2)) if workload == "sv" else dists.Normal(x, self.sy)

    methods = {"__init__": setup, "PX0": lambda m: step(m, 0, m.start), "PX": step, "PY": emit}
    return type("Model", (ssms.StateSpaceModel,), methods)


def prepare(method: str, workload: str, ys: Vector, n: int) -> tuple[Callable[[int], Any], int]:
    logs = {name: np.log(median) for name, median in c.MEDIANS[workload].items()}
    prior = dists.StructDist({name: dists.Normal(x, c.PRIOR_SD) for name, x in logs.items()})
    model = model_class(workload)
    shared = {"ssm_cls": model, "prior": prior, "data": ys}
    bootstrap = ssms.Bootstrap(ssm=model(**logs), data=ys)
    first = particles.SMC(fk=bootstrap, N=n, store_history=True)
    first.run()  # which also compiles the resampling
    retained = first.hist.extract_one_trajectory()

    def pmmh(seed: int) -> None:
        steps = c.STEP_SIZE**2 * np.eye(len(logs))
        mcmc.PMMH(niter=ITERATIONS, Nx=n, adaptive=False, rw_cov=steps, **shared).run()

    def smc2(seed: int) -> None:
        nested = smc_samplers.SMC2(init_Nx=n, wastefree=False, len_chain=2, **shared)
        particles.SMC(fk=nested, N=c.PARAMETER_PARTICLES).run()

    def particle_gibbs(seed: int) -> None:
        sweep = mcmc.CSMC(fk=bootstrap, N=n, ESSrmin=1.0, xstar=retained)
        sweep.run()
        sweep.hist.extract_one_trajectory()

    runs = {"pmmh": (pmmh, ITERATIONS), "smc2": (smc2, 1), "particle_gibbs": (particle_gibbs, 1)}
    return runs[method]


if __name__ == "__main__":
    c.main(prepare)
