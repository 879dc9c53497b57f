"""Hand-vectorised NumPy filters for the models of pf_kinds.py."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

import pf_kinds as k
from pf_common import HALF_LOG_2PI, Vector

MOTION_ROOT = np.linalg.cholesky(k.MOTION_COV)
WHITEN = np.linalg.inv(np.linalg.cholesky(k.SENSOR_COV))
SENSOR_CONSTANT = np.log(np.diag(WHITEN)).sum() - 2 * HALF_LOG_2PI
CUMULATIVE = k.TRANSITION.cumsum(axis=1)[:, :-1].T.copy()
STUDENT_CONSTANT = (
    math.lgamma((k.DF + 1) / 2) - math.lgamma(k.DF / 2) - math.log(k.DF * math.pi) / 2
)


def step(kind: str, x: Vector, y: Vector, rng: np.random.Generator) -> tuple[Vector, Vector]:
    """The next states, with particles along the last axis, and their log likelihoods."""
    if kind == "tracker":
        x = k.MOTION @ x + MOTION_ROOT @ rng.standard_normal(x.shape)
        z = WHITEN @ (x[:2] - y[:, None])
        return x, SENSOR_CONSTANT - 0.5 * (z[0] * z[0] + z[1] * z[1])
    if kind == "sir":
        new = rng.binomial(x[0], -np.expm1(x[1] * (-k.CONTACT / k.PEOPLE)))
        x[0] -= new
        x[1] += new - rng.binomial(x[1], k.RECOVERY)
        rate = 0.1 * x[1] + k.BACKGROUND
        return x, y * np.log(rate) - rate - math.lgamma(y + 1)
    if kind == "hmm":
        x = (CUMULATIVE.take(x, axis=1) < rng.random(len(x))).sum(axis=0)
        return x, (-0.5 * (y - k.LEVELS) ** 2 - HALF_LOG_2PI).take(x)
    x = k.PERSISTENCE * x + rng.standard_t(k.DF, len(x))
    return x, STUDENT_CONSTANT - (k.DF + 1) / 2 * np.log1p((y - x) ** 2 / k.DF)


def start(kind: str, n: int) -> Vector:
    x = np.zeros((4, n) if kind == "tracker" else n, dtype=int if kind == "hmm" else float)
    if kind == "sir":
        x = np.repeat([[k.PEOPLE - k.FIRST_CASES], [k.FIRST_CASES]], n, axis=1)
    return x


def bootstrap(
    advance: Callable[..., tuple[Vector, Vector]], x: Vector, ys: Vector, rng: np.random.Generator
) -> float:
    n = x.shape[-1]
    log_w, evidence = np.zeros(n), 0.0
    for y in ys:
        x, log_likelihood = advance(x, y, rng)
        log_w += log_likelihood
        top = log_w.max()
        w = np.exp(log_w - top)
        total = w.sum()
        log_mean = top + math.log(total / n)
        evidence += log_mean
        if total * total < 0.5 * n * (w @ w):
            ends = (w.cumsum() * (n / total) + rng.random()).astype(np.intp)
            x = x.take(np.bincount(ends[:-1], minlength=n)[:n].cumsum(), axis=-1)
            log_w.fill(0)
        else:
            log_w -= log_mean
    return float(evidence)


def importance(ys: Vector, n: int, rng: np.random.Generator) -> float:
    residuals = rng.standard_normal((n, k.DESIGN.shape[1])) @ k.DESIGN.T
    residuals -= ys
    log_w = -0.5 * np.einsum("ij,ij->i", residuals, residuals)
    top = log_w.max()
    return float(top + np.log(np.exp(log_w - top).mean()) - len(ys) * HALF_LOG_2PI)


def main() -> None:
    args = k.parser().parse_args()
    ys = k.observations(args.kind)

    def run(seed: int) -> float:
        rng = np.random.default_rng(seed)
        if args.kind == "regression":
            return importance(ys, args.particles, rng)
        return bootstrap(partial(step, args.kind), start(args.kind, args.particles), ys, rng)

    k.measure("numpy", args, run)


if __name__ == "__main__":
    main()
