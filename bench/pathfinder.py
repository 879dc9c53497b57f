"""Pathfinder beside BlackJAX's and CmdStan's, in time and in error against a long NUTS run."""

import numpy as np

import worldfork as wf
from accuracy import load
from harness import Ratio, Table, batch, number
from nuts_common import POSTERIORS
from pathfinder_common import moments
from timing import repeat

SEEDS = 5


def row(setup, workload, peers):
    model, _ = load(setup, POSTERIORS[workload][0])
    exact = np.array(moments(workload, wf.nuts(model, draws=5000, seed=1, progress=False)))

    def cell(seconds, fits):
        errors = np.sqrt(np.mean(((fits - exact) / exact[1]) ** 2, axis=(1, 2)))
        return f"{number(1e3 * seconds)} ({np.median(np.nan_to_num(errors, nan=np.inf)):.2g})"

    seconds, posts = repeat(lambda seed: wf.pathfinder(model, seed=seed, progress=False), 0, SEEDS)
    ours = cell(seconds, [moments(workload, post) for post in posts])
    theirs = [cell(peer["seconds"], peer["moments"]) for peer in peers]
    return [workload, ours, *theirs, Ratio(min(peer["seconds"] for peer in peers) / seconds)]


def tables(setup):
    workloads = setup.some(POSTERIORS)
    runs = [[name, "--data", setup.posteriordb, "--repeats", SEEDS] for name in workloads]
    stan = ["--stan", setup.cmdstan, "--build", setup.build]
    blackjax = batch("pathfinder_blackjax", runs, setup.peers)
    cmdstan = batch("pathfinder_cmdstan", [run + stan for run in runs], setup.peers)
    rows = [
        row(setup, name, peers) for name, *peers in zip(workloads, blackjax, cmdstan, strict=True)
    ]
    yield Table("pathfinder", ["posterior", "worldfork", "BlackJAX", "CmdStan", "ratio"], rows)
