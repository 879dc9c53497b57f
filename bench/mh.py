"""Default `wf.mh` beside JAGS in least bulk ESS a second, and the time of one local move."""

from functools import partial

import numpy as np

import worldfork as wf
from harness import HERE, Ratio, Table, number, pinned
from mh_models import MODELS
from static_models import WORKLOADS
from timing import clock
from worldfork import dist, kernels

SIZES = [1000, 10_000, 100_000]
# Moving only this many of the latents separates a move's work from its cache misses.
FEW = 100
# It mixes too slowly on both sides for its least ESS to be compared.
BY_SWEEPS = "topics"


def timed(run, *args, **options):
    return clock(partial(run, *args, chains=1, progress=False, **options))


def compare(setup, workload):
    """A row for each way of writing the model."""
    (jags,) = pinned(setup.peers, HERE / "peers" / "mh_jags.py", workload, "--repeats=1")
    peer = jags["sweeps_per_s" if workload == BY_SWEEPS else "min_bulk_ess_per_s"]
    data, start, watched, sweeps = WORKLOADS[workload]()
    for model in MODELS[workload]:
        seconds, post = timed(wf.mh, model, *data.values(), draws=sweeps, init=start, seed=0)
        score = sweeps if workload == BY_SWEEPS else post.summary(watched)["ess_bulk"].min()
        yield [
            model.__name__,
            Ratio(score / seconds / peer, figure=number(score / seconds)),
            number(peer),
        ]


def local_level(y):
    x = 0.0
    for t, value in enumerate(y):
        x = wf.sample(("x", t), dist.Normal(x, 1))
        wf.observe(("y", t), dist.Normal(x, 1), value)


def local_move(size, moves=500_000):
    """Microseconds for a step of a latent drawn at random: from a fixed few, and from all."""
    model = wf.compile(local_level, np.zeros(size))
    costs = []
    for sites in ([("x", size // 2 + t) for t in range(-FEW // 2, FEW // 2)], "x"):
        kernel = kernels.random_walk(sites, scale=1, scan="random")
        options = {"kernel": kernel, "draws": 1, "warmup": 0, "keep": (), "seed": 0}
        options["init"] = {("x", t): 0.0 for t in range(size)}
        _, short, long = (
            timed(wf.mcmc, model, thin=n, **options)[0] for n in (1, moves, 3 * moves)
        )
        costs.append((long - short) / (2 * moves) * 1e6)
    return costs


def tables(setup):
    rows = [row for workload in setup.some(MODELS) for row in compare(setup, workload)]
    yield Table("mh", ["model", "worldfork", "JAGS"], rows)
    rows = [[f"{size:,}", *map(number, local_move(size))] for size in setup.some(SIZES)]
    yield Table("local-move", ["latents", f"picking among {FEW}", "picking among all"], rows)
