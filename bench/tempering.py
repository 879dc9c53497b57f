"""Tempered SMC beside BlackJAX's: CPU time times the squared error of the log evidence."""

import numpy as np

from harness import Ratio, Table, batch, duration
from smc_common import WORKLOADS, log_evidence

MOVES = {
    "logistic": ["walk 10", "independent 2", "independent 4"],
    "logistic25": ["independent 10", "hmc 2"],
}
SECONDS = 1


def cost(result, exact):
    return result["seconds"] * np.mean((np.array(result["estimates"]) - exact) ** 2)


def cells(result, exact):
    errors = np.array(result["estimates"]) - exact
    error = f"{errors.mean():+.3f} ± {errors.std(ddof=1):.3f} ({len(errors)})"
    return duration(result["seconds"]), error, f"{cost(result, exact):.1e}"


def tables(setup):
    rows = []
    for name in setup.some(WORKLOADS):
        exact, moves = log_evidence(WORKLOADS[name]()), setup.some(MOVES[name])
        common = ["--seconds", setup.seconds(SECONDS), name]
        (ours,) = batch("tempering_worldfork", [common])
        theirs = batch("smc_blackjax", [common + move.split() for move in moves], setup.peers)
        ratio = Ratio(min(cost(result, exact) for result in theirs) / cost(ours, exact))
        rows.append([name, "worldfork", *cells(ours, exact), ratio])
        for move, result in zip(moves, theirs, strict=True):
            rows.append([name, f"BlackJAX, {move}", *cells(result, exact), ""])
    heads = ["model", "sampler", "time", "error (runs)", "cost", "ratio of costs"]
    yield Table("tempering", heads, rows)
