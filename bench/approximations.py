"""The accuracy and time of the approximate and the tempering methods on reference posteriors."""

from functools import partial
from statistics import median

import worldfork as wf
from accuracy import REFERENCED, load, worst_error
from harness import Table, duration
from timing import clock

METHODS = {
    "find_map": wf.find_map,
    "laplace": wf.laplace,
    "pathfinder": wf.pathfinder,
    "bbvi": wf.bbvi,
    "bbvi, score": partial(wf.bbvi, gradient="score"),
    "tempered_smc": wf.tempered_smc,
    "parallel_tempering": wf.parallel_tempering,
}
# Every leapfrog step of every particle solves an ODE, and a run is too slow for the table.
LEFT_OUT = {"hudson_lynx_hare": ("tempered_smc", "parallel_tempering")}
SEEDS, BUDGET = 3, 0.3


def cell(method, model, reference):
    statistics = ("mean",) if method == "find_map" else ("mean", "sd")
    runs = []
    while len(runs) < SEEDS and sum(seconds for seconds, *_ in runs) < BUDGET:
        fit = partial(METHODS[method], model, seed=len(runs) + 1, threads=1, progress=False)
        try:
            seconds, post = clock(fit)
        except wf.Error as error:
            return f"`{type(error).__name__}`"
        worst = worst_error(post.summary(), reference, statistics)
        runs.append((seconds, worst, bool(post.warnings)))
    seconds, worst, warned = map(median, zip(*runs, strict=True))
    return f"{worst:.2f}{'†' if warned else ''}, {duration(seconds)}"


def tables(setup):
    for method in (wf.laplace, wf.pathfinder):  # so that no timing holds an import
        method(lambda: wf.sample("x", wf.dist.Gamma(2, rate=1)), progress=False)
    rows = []
    for name in setup.some(REFERENCED):
        model, reference = load(setup, name)
        cells = ("" if m in LEFT_OUT.get(name, ()) else cell(m, model, reference) for m in METHODS)
        rows.append([name, *cells])
    yield Table("approximations", ["posterior", *METHODS], rows)
