"""Compares default `wf.mh` with JAGS in least bulk ESS a second, and times one local move.

Both run one chain. Our time is the whole call, with recording, warm-up and every site kept. JAGS's
is its kept sweeps alone. The exit status is 1 if a target is missed.
"""

import argparse
import json
import subprocess
import sys
import time
import warnings
from pathlib import Path
from statistics import median

import numpy as np

import worldfork as wf
from mh_models import MODELS
from peers.static_models import WORKLOADS
from worldfork import dist, kernels

PEERS = Path(__file__).resolve().parent / "peers"
LEAST_SPEEDUP = 2
SIZES = [1000, 10_000, 100_000]
# Moving only this many of the latents separates a move's work from its cache misses.
FEW = 100
MOST_GROWTH = 1.5


def timed(run, *args, **options):
    start = time.process_time()
    result = run(*args, chains=1, progress=False, **options)
    return time.process_time() - start, result


def ours(model, workload, repeats):
    """The least ESS and the sweeps, each for a second."""
    data, start, watched, sweeps = WORKLOADS[workload]()
    rates = []
    for seed in range(repeats):
        seconds, post = timed(wf.mh, model, *data.values(), draws=sweeps, init=start, seed=seed)
        rates.append((post.summary(watched)["ess_bulk"].min() / seconds, sweeps / seconds))
    return [median(column) for column in zip(*rates, strict=True)]


def jags(python, workload, repeats):
    command = [PEERS / "bench.sh", python, PEERS / "mh_jags.py", workload, f"--repeats={repeats}"]
    result = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
    return result["min_bulk_ess_per_s"], result["sweeps_per_s"]


def compare(workload, args):
    """Whether every way of writing the model meets the target."""
    peer = None if args.alone else jags(args.peer_python, workload, args.repeats)
    if peer:
        print(f"{'JAGS ' + workload:18} {peer[0]:10,.0f} {peer[1]:10,.0f}")
    met = True
    for model in MODELS[workload]:
        ess, sweeps = ours(model, workload, args.repeats)
        ratio = f"{ess / peer[0]:6.1f}x" if peer else ""
        print(f"{model.__name__:18} {ess:10,.0f} {sweeps:10,.0f} {ratio}", flush=True)
        met &= not peer or ess >= LEAST_SPEEDUP * peer[0]
    return met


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
        _, short, long = (
            timed(wf.mcmc, model, thin=n, **options)[0] for n in (1, moves, 3 * moves)
        )
        costs.append((long - short) / (2 * moves) * 1e6)
    return costs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", default=sys.executable, help="an interpreter with ArviZ")
    parser.add_argument("--workloads", nargs="*", choices=MODELS, default=list(MODELS))
    parser.add_argument("--sizes", nargs="*", type=int, default=SIZES, help="for the local move")
    parser.add_argument("--alone", action="store_true", help="leave JAGS out")
    parser.add_argument("--repeats", type=int, default=3, help="runs, of which the median counts")
    args = parser.parse_args()
    warnings.simplefilter("ignore", wf.InferenceWarning)

    print(f"{'':18} {'ESS/s':>10} {'sweeps/s':>10}")
    met = [compare(workload, args) for workload in args.workloads]
    costs = [local_move(size) for size in args.sizes]
    for size, (few, every) in zip(args.sizes, costs, strict=True):
        print(f"one move, {size:,} latents: {few:.2f} µs among {FEW}, {every:.2f} µs among all")
    return int(not all(met) or any(few > MOST_GROWTH * costs[0][0] for few, _ in costs))


if __name__ == "__main__":
    sys.exit(main())
