"""Measurement for the peers' Pathfinder: 4 paths, 1,000 draws from each, 1,000 resampled."""

import argparse
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np

from nuts_common import POSTERIORS
from timing import emit

PATHS, DRAWS, HISTORY = 4, 1000, 6


def moments(workload: str, draws: Any) -> list[list[float]]:
    """The means and the sds of the workload's variables, end to end."""
    columns = [np.asarray(draws[v]) for v in POSTERIORS[workload][1]]
    flat = np.hstack([column.reshape(len(column), -1) for column in columns])
    return [flat.mean(0).tolist(), flat.std(0).tolist()]


def measure(peer: str, args: argparse.Namespace, run: Callable[[int], tuple[float, Any]]) -> None:
    """`run(seed)` gives CPU seconds and draws. The first run is a warm-up."""
    runs = [run(seed) for seed in range(1, 2 + args.repeats)][1:]
    fits = [moments(args.workload, draws) for _, draws in runs]
    emit(peer=peer, seconds=median(seconds for seconds, _ in runs), moments=fits)
