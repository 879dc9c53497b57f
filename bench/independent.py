"""The cost of one Markov move inside an independent region, as the number of keys grows."""

from functools import partial

import worldfork as wf
from harness import Table, number
from timing import clock
from worldfork import dist, kernels

MOVES = 100_000


def label(y):
    z = wf.sample("z", dist.Bernoulli(0.3))
    wf.observe("y", dist.Normal(2 * z - 1, 1.0), y)


def keyed(ys):
    wf.independent("unit", label, ys)


def plain(ys):
    for i, y in enumerate(ys):
        with wf.scope(("unit", i)):
            label(y)


def microseconds(model, keys, scan, moves):
    """A long run minus a short one, so that neither the start nor the one kept draw counts."""

    def seconds(steps):
        kernel = kernels.repeat(kernels.gibbs(scan=scan), steps)
        options = {"draws": 1, "warmup": 0, "chains": 1, "keep": (), "progress": False, "seed": 1}
        return clock(
            partial(wf.mcmc, model, [0.5] * keys, kernel=kernel, engine="worlds", **options)
        )[0]

    steps = max(moves // keys, 1) if scan == "sweep" else moves
    return 1e6 * (seconds(2 * steps) - seconds(steps)) / moves


def tables(setup):
    rows = []
    for keys in setup.some([10**3, 10**4, 10**5]):
        costs = [microseconds(keyed, keys, scan, MOVES) for scan in ("sweep", "random")]
        rows.append([f"{keys:,} keys", *map(number, costs)])
    rows.append(["1,000, in a plain loop", "", number(microseconds(plain, 1000, "random", 100))])
    yield Table("independent", ["labels", "sweep", "random scan"], rows)
