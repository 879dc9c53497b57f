"""worldfork on a model of `kinds_models.py`, with the peers' output.

Usage: kinds_worldfork.py KIND SIZE SECONDS [whole]; `whole` adds the summary and the export.
"""

import sys
import warnings
from functools import cache, partial

import numpy as np

import kinds_data as k
import kinds_models
import worldfork as wf
from timing import clock, emit, repeat
from worldfork.compiler import prepare

QUIET = {"threads": 1, "progress": False}


def filtered(model, size, seconds):
    """A whole run of SMC, whose answer is the log evidence of each run; and a fit to summarise."""
    fit = partial(wf.smc, model, particles=k.PARTICLES[size], **QUIET)
    compiling, _ = clock(partial(fit, particles=8, keep=()))
    time, answer = repeat(lambda seed: fit(seed=seed, keep=()).log_evidence, seconds)
    return {"seconds": time, "answer": answer, "compiling": compiling}, fit


def gradient(model, size, seconds):
    """One gradient, whose answer starts with the log density; and draws of a gradient each."""
    compiling, density = clock(lambda: prepare(model, ()).native.density())
    thetas = np.tile(k.point(density.dimension), (4 if size == "large" else 64, 1))
    time, _ = repeat(lambda _: len(density.gradient(thetas)), seconds)
    values, gradients = density.gradient(thetas[:1])
    answer = np.append(values, gradients).tolist()
    options = {"steps": 1, "step_size": 1e-4, "warmup": 0, "draws": 50, "chains": 2}
    fit = partial(wf.hmc, model, **options, **QUIET)
    return {"seconds": time / len(thetas), "answer": answer, "compiling": compiling}, fit


@cache
def pay_for_imports():
    post = wf.smc(kinds_models.tails, *k.data("tails", "small"), particles=10, **QUIET)
    post.summary()
    post.to_arviz()


def main():
    kind, size, seconds, *whole = sys.argv[1:]
    warnings.simplefilter("ignore", wf.InferenceWarning)  # the runs are short
    if whole:
        pay_for_imports()
    recording, model = clock(partial(wf.compile, getattr(kinds_models, kind), *k.data(kind, size)))
    result, fit = (filtered if kind in k.FILTERS else gradient)(model, size, float(seconds))
    if whole:
        post = fit(seed=0)
        result["engine"] = post.engine
        result["summary"] = clock(lambda: str(post.summary()))[0]
        result["export"] = clock(post.to_arviz)[0]
    emit(recording=recording, **result)


if __name__ == "__main__":
    main()
