"""Particle MCMC and SMC² beside the package `particles`, and beside a hand-written numba PMMH."""

import sys
from itertools import product

from harness import HERE, Ratio, Table, number, pinned

SECONDS = 0.1


def milliseconds(setup, python, script, cases):
    options = "--data", setup.datasets, "--seconds", setup.seconds(SECONDS)
    results = pinned(python, HERE / script, *options, *dict.fromkeys(cases))
    return {result["case"]: 1000 * result["seconds"] for result in results}


def compare(setup, peer, python, methods, workloads):
    cases = setup.some(map(":".join, product(methods, workloads, ["100", "1000"])))
    plain = {case: case.replace("_paths", "") for case in cases}
    theirs = milliseconds(setup, python, f"peers/pmcmc_{peer}.py", plain.values())
    rows = []
    for case, ours in milliseconds(setup, sys.executable, "pmcmc_worldfork.py", cases).items():
        other = theirs[plain[case]]
        rows.append([*case.split(":"), Ratio(other / ours, figure=number(ours)), number(other)])
    return Table(f"pmcmc-{peer}", ["method", "model", "N", "worldfork", peer], rows, keys=3)


def tables(setup):
    yield compare(setup, "numba", setup.peers, ["pmmh", "pmmh_paths"], ["sv", "sir"])
    methods = ["pmmh", "particle_gibbs", "smc2"]
    yield compare(setup, "particles", setup.particles, methods, ["sv", "nutria"])
