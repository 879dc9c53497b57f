"""Data and measurement for the NUTS workloads."""

import argparse
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timing import emit, timed, wall_since_start

WARMUP = DRAWS = 1000
BUDGET = 1.2  # CPU seconds

# workload -> (data file, variables scored for ESS)
POSTERIORS = {
    "schools": ("eight_schools", ["theta_trans", "mu", "tau"]),
    "radon": ("radon_mn", ["alpha_raw", "beta", "mu_alpha", "sigma_alpha", "sigma_y"]),
    "wells": ("wells_data", ["alpha", "beta"]),
    "garch": ("garch", ["mu", "alpha0", "alpha1", "beta1"]),
    "diamonds": ("diamonds", ["b", "Intercept", "sigma"]),
}


@dataclass
class Fit:
    draws: dict[str, NDArray[np.float64]]  # each (chain, draw, ...), warm-up excluded
    leapfrogs: int  # warm-up included
    divergences: int  # warm-up excluded


def parser() -> argparse.ArgumentParser:
    result = argparse.ArgumentParser()
    result.add_argument("workload", choices=POSTERIORS)
    result.add_argument("--data", type=Path, required=True, help="posteriordb's JSON files")
    result.add_argument("--chains", type=int, default=4)
    result.add_argument("--repeats", type=int, default=3, help="warm runs after the cold one")
    return result


def load(args: argparse.Namespace) -> dict[str, Any]:
    raw = json.loads((args.data / f"{POSTERIORS[args.workload][0]}.json").read_text())["data"]
    return {k: np.asarray(v) if isinstance(v, list) else v for k, v in raw.items()}


def measure(
    peer: str, args: argparse.Namespace, run: Callable[[int], Fit], **extra: object
) -> None:
    """Time one cold run, then ``args.repeats`` warm ones or as many as start within the budget."""
    run(1)
    cold_wall = wall_since_start()
    runs: list[tuple[float, Fit]] = []
    while len(runs) < args.repeats and sum(t for t, _ in runs) < BUDGET:
        runs.append(timed(run, 2 + len(runs)))

    from arviz_stats.base import array_stats  # late: scoring is no part of the cold time

    def min_ess(fit: Fit) -> float:
        columns = [v.reshape(*v.shape[:2], -1) for v in fit.draws.values()]
        flat = np.concatenate(columns, axis=2)
        return float(array_stats.ess(flat, chain_axis=0, draw_axis=1, method="bulk").min())

    ess = [min_ess(fit) for _, fit in runs]
    emit(
        peer=peer,
        workload=args.workload,
        cold_wall_s=cold_wall,
        warm_cpu_s=median(t for t, _ in runs),
        us_per_leapfrog=median(1e6 * t / fit.leapfrogs for t, fit in runs),
        min_bulk_ess=median(ess),
        min_bulk_ess_per_s=median(e / t for e, (t, _) in zip(ess, runs, strict=True)),
        divergences=[fit.divergences for _, fit in runs],
        **extra,
    )
