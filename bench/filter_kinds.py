"""worldfork on the models of `peers/pf_kinds.py`, with the peers' arguments and output."""

import warnings
from typing import Any

import numpy as np

import pf_kinds as k
import worldfork as wf
from pf_common import Vector
from worldfork import dist


def tracker(ys: Vector) -> Any:
    """A target at nearly constant velocity."""
    x = np.zeros(4)
    for t, y in enumerate(ys):
        x = wf.sample(("x", t), dist.MultivariateNormal(k.MOTION @ x, k.MOTION_COV))
        wf.observe(("y", t), dist.MultivariateNormal(x[:2], k.SENSOR_COV), y)
    return x


def sir(ys: Vector) -> Any:
    """An epidemic in whole people."""
    s, i = k.PEOPLE - k.FIRST_CASES, k.FIRST_CASES
    for t, y in enumerate(ys):
        new = wf.sample(("new", t), dist.Binomial(s, 1 - np.exp(-k.CONTACT * i / k.PEOPLE)))
        recovered = wf.sample(("recovered", t), dist.Binomial(i, k.RECOVERY))
        s, i = s - new, i + new - recovered
        wf.observe(("y", t), dist.Poisson(0.1 * i + k.BACKGROUND), y)
    return i


def hmm(ys: Vector) -> Any:
    """A hidden Markov chain."""
    z = 0
    for t, y in enumerate(ys):
        z = wf.sample(("z", t), dist.Categorical(wf.math.take(k.TRANSITION, z)))
        wf.observe(("y", t), dist.Normal(wf.math.take(k.LEVELS, z), 1.0), y)
    return z


def student(ys: Vector) -> Any:
    """An autoregression with heavy tails."""
    x = 0.0
    for t, y in enumerate(ys):
        x = wf.sample(("x", t), dist.StudentT(k.DF, k.PERSISTENCE * x, 1.0))
        wf.observe(("y", t), dist.StudentT(k.DF, x, 1.0), y)
    return x


def regression(ys: Vector) -> Any:
    """A linear regression."""
    beta = wf.sample("beta", dist.Normal(0.0, 1.0), shape=k.DESIGN.shape[1])
    wf.observe("y", dist.Normal(k.DESIGN @ beta, 1.0), ys)
    return beta[0]


MODELS = {model.__name__: model for model in (tracker, sir, hmm, student, regression)}


def main() -> None:
    """Times one model."""
    warnings.simplefilter("ignore", wf.InferenceWarning)  # small populations degenerate
    args = k.parser().parse_args()
    model = wf.compile(MODELS[args.kind], k.observations(args.kind), engine="graph")
    method = wf.importance if args.kind == "regression" else wf.smc

    def run(seed: int) -> float:
        post = method(model, particles=args.particles, seed=seed, keep=(), progress=False)
        return post.log_evidence

    k.measure("worldfork", args, run)


if __name__ == "__main__":
    main()
