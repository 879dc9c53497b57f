"""worldfork on the workloads of `peers/pf_common.py`, with the peers' arguments and output."""

import warnings
from typing import Any

import numpy as np

import pf_common as c
import worldfork as wf
from timing import peak
from worldfork import dist


def rw(ys: c.Vector) -> Any:
    """A random walk, seen with noise."""
    x = 0.0
    for t, y in enumerate(ys):
        x = wf.sample(("x", t), dist.Normal(x, 1.0))
        wf.observe(("y", t), dist.Normal(x, 1.0), y)
    return x


def sv(ys: c.Vector) -> Any:
    """Stochastic volatility."""
    x, sd = c.MU, c.SV_SD0
    for t, y in enumerate(ys):
        x = wf.sample(("x", t), dist.Normal(c.MU + c.RHO * (x - c.MU), sd))
        wf.observe(("y", t), dist.Normal(0.0, np.exp(x / 2)), y)
        sd = c.SIGMA
    return x


def branch(ys: c.Vector) -> Any:
    """A calm autoregression that sometimes jumps."""
    x = wf.sample(("x", 0), dist.Normal(0.0, 1.0))
    for t, y in enumerate(ys):
        if t > 0:
            if wf.sample(("jump", t), dist.Bernoulli(c.P_JUMP)):
                x = wf.sample(("x", t), dist.Normal(c.JUMP_RHO * x, c.JUMP_SD))
            else:
                x = wf.sample(("x", t), dist.Normal(c.CALM_RHO * x, c.CALM_SD))
        wf.observe(("y", t), dist.Normal(x, 1.0), y)
    return x


MODELS = {"rw": rw, "sv": sv, "branch": branch}


def main() -> None:
    """Times one workload."""
    cli = c.parser()
    cli.add_argument("--paths", action="store_true", help="keep every particle's whole path")
    warnings.simplefilter("ignore", wf.InferenceWarning)  # small populations degenerate
    args = cli.parse_args()
    model = wf.compile(MODELS[args.workload], c.observations(args.workload, args.steps))

    def run(seed: int) -> float:
        keep = None if args.paths else ()
        post = wf.smc(model, particles=args.particles, seed=seed, keep=keep, progress=False)
        return post.log_evidence

    before = peak()
    if args.paths:
        run(0)
    c.measure("worldfork", args, run, megabytes=peak() - before)


if __name__ == "__main__":
    main()
