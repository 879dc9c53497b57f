"""Times models of many kinds beside hand-written peers, on one core, and prints a Markdown table.

Run it with an interpreter that has worldfork and ArviZ; the peers' needs SciPy, numba and JAX.
"""

import argparse
import json
import sys
import time
import warnings
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).resolve().parent / "peers"))

import filters
import kinds_data as k
import kinds_models
import worldfork as wf
from worldfork.compiler import prepare

QUIET = {"threads": 1, "progress": False}
HEADS = ["model", "size", "engine", "worldfork", "peer", "ratio", "difference"]
HEADS += ["prepare", "summary", "export"]


def timed(action):
    start = time.process_time()
    result = action()
    return time.process_time() - start, result


def duration(seconds):
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{float(f'{scale * seconds:.3g}'):g} {unit}"


class Filter:
    """A whole run of SMC. Its answer is the log evidence of each run."""

    script = "kinds_filters.py"

    def __init__(self, kind, size, seconds):
        model, arguments = getattr(kinds_models, kind), k.data(kind, size)
        self.prepare, self.model = timed(lambda: wf.compile(model, *arguments))
        self.case, self.particles = size, k.PARTICLES[size]
        self.size = f"N = {self.particles:,}"
        # A first run compiles the steps.
        self.prepare += timed(lambda: wf.smc(self.model, particles=8, keep=(), **QUIET))[0]
        self.seconds, self.answer = k.repeat(
            lambda seed: self.fit(seed=seed, keep=()).log_evidence, seconds
        )

    def fit(self, seed=0, **options):
        return wf.smc(self.model, particles=self.particles, seed=seed, **options, **QUIET)

    def difference(self, other):
        error = np.sqrt(sum(np.var(runs, ddof=1) / len(runs) for runs in (self.answer, other)))
        return f"{np.mean(self.answer) - np.mean(other):+.2f} ± {error:.2f}"


class Gradient:
    """One gradient. Its answer is the log density and the gradient."""

    script = "kinds_jax.py"

    def __init__(self, kind, size, seconds):
        model, arguments = getattr(kinds_models, kind), k.data(kind, size)
        recording, self.model = timed(lambda: wf.compile(model, *arguments))
        compiling, density = timed(lambda: prepare(self.model, ()).native.density())
        self.prepare = recording + compiling
        self.case, self.size = f"{size}:{density.dimension}", f"{size}, d = {density.dimension:,}"
        thetas = np.tile(k.point(density.dimension), (4 if size == "large" else 64, 1))
        whole, results = k.repeat(lambda _: density.gradient(thetas), seconds)
        self.seconds = whole / len(thetas)
        self.answer = np.append(results[0][0][0], results[0][1][0])

    def fit(self):
        """Draws to summarise, which cost one gradient each and have not converged."""
        options = {"steps": 1, "step_size": 1e-4, "warmup": 0, "draws": 50, "chains": 2}
        return wf.hmc(self.model, seed=0, **options, **QUIET)

    def difference(self, other):
        gap = np.abs(self.answer - other)
        worst = max(gap[0] / abs(other[0]), gap[1:].max() / np.abs(other[1:]).max())
        if not worst < 1e-3:
            raise SystemExit(f"the gradient differs from the peer's by {worst:.1e}")
        return f"{worst:.0e}"


def rows(kind, args):
    method = Filter if kind in k.FILTERS else Gradient
    ours = [method(kind, size, args.seconds) for size in args.sizes]
    script = filters.HERE / "peers" / method.script
    output = filters.run(args.peers, script, kind, str(args.seconds), *(run.case for run in ours))
    for run, peer in zip(ours, map(json.loads, output.splitlines()), strict=True):
        post = run.fit()
        yield [
            kind,
            run.size,
            post.engine,
            duration(run.seconds),
            f"{duration(peer['seconds'])} ({peer['peer']})",
            f"{peer['seconds'] / run.seconds:.2f}",
            run.difference(peer["answer"]),
            duration(run.prepare),
            duration(timed(lambda post=post: str(post.summary()))[0]),
            duration(timed(post.to_arviz)[0]),
        ]


def main():
    kinds = [*k.FILTERS, *k.DENSITIES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=sys.executable, help="the peers' interpreter")
    parser.add_argument("--models", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--sizes", nargs="+", choices=k.PARTICLES, default=list(k.PARTICLES))
    parser.add_argument("--seconds", type=float, default=0.1, help="for each timing")
    args = parser.parse_args()
    warnings.simplefilter("ignore", wf.InferenceWarning)  # the runs are short
    Filter("tails", "small", 0).fit().to_arviz()  # so that no row pays for the imports
    for cells in (HEADS, ["---"] * len(HEADS)):
        print("| " + " | ".join(cells) + " |")
    for kind in args.models:
        for cells in rows(kind, args):
            print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
