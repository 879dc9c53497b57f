"""The tempered SMC workloads, their evidence, and how a sampler is measured on them.

Both are logistic regressions: w ~ N(0, prior_sd), made ~ Binomial(tries, logistic(x w)).
"""

import argparse
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import static_models
from timing import emit, repeat

PARTICLES, FEWEST_RUNS = 2000, 8


class Workload(NamedTuple):
    x: NDArray[np.float64]
    tries: NDArray[np.int64]
    made: NDArray[np.int64]
    prior_sd: float

    def log_choose(self) -> float:
        return sum(math.log(math.comb(n, k)) for n, k in zip(self.tries, self.made, strict=True))


def logistic() -> Workload:
    x = np.column_stack([np.ones_like(static_models.DISTANCE), static_models.DISTANCE])
    return Workload(x, static_models.TRIES, static_models.MADE, 10.0)


def logistic25() -> Workload:
    rng = np.random.RandomState(6)
    x = rng.standard_normal((300, 25)) + 0.5 * rng.standard_normal((300, 1))
    x[:, 0] = 1
    made = rng.binomial(1, 1 / (1 + np.exp(-x @ rng.normal(0, 0.4, 25))))
    return Workload(x, np.ones_like(made), made, 2.5)


WORKLOADS = {make.__name__: make for make in (logistic, logistic25)}


def log_evidence(data: Workload, draws: int = 100_000, df: float = 30) -> float:
    """By importance sampling from a Student t at the mode, to within about 0.004."""
    x, tries, made, sd = data
    d = x.shape[1]
    mode = np.zeros(d)
    for _ in range(30):
        p = 1 / (1 + np.exp(-x @ mode))
        precision = x.T * (tries * p * (1 - p)) @ x + np.eye(d) / sd**2
        mode += np.linalg.solve(precision, x.T @ (made - tries * p) - mode / sd**2)
    rng = np.random.RandomState(0)
    root = np.linalg.cholesky(np.linalg.inv(precision))
    z = rng.standard_normal((draws, d)) / np.sqrt(rng.chisquare(df, (draws, 1)) / df)
    log_q = math.lgamma((df + d) / 2) - math.lgamma(df / 2) - d / 2 * math.log(df * math.pi)
    log_q -= np.log(np.diag(root)).sum() + (df + d) / 2 * np.log1p((z**2).sum(1) / df)
    w = mode + z @ root.T
    joint = np.concatenate(
        [(u := part @ x.T) @ made - np.logaddexp(0, u) @ tries for part in np.array_split(w, 100)]
    )
    joint += data.log_choose() - (w**2).sum(1) / (2 * sd**2) - d / 2 * math.log(2 * math.pi * sd**2)
    return float(np.logaddexp.reduce(joint - log_q) - math.log(draws))


def parser() -> argparse.ArgumentParser:
    cli = argparse.ArgumentParser()
    cli.add_argument("workload", choices=WORKLOADS)
    cli.add_argument("--seconds", type=float, default=2, help="CPU time for the timed runs")
    return cli


def measure(peer: str, args: argparse.Namespace, run: Callable[[int], float]) -> None:
    """`run(seed)` gives a log evidence. The first run, which may compile, is left out."""
    seconds, estimates = repeat(run, args.seconds, FEWEST_RUNS)
    emit(peer=peer, workload=args.workload, seconds=seconds, estimates=estimates)
