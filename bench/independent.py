"""The cost of one Markov move inside an independent region, as the number of keys grows."""

import time

import worldfork as wf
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
        start = time.process_time()
        wf.mcmc(model, [0.5] * keys, kernel=kernel, engine="worlds", **options)
        return time.process_time() - start

    steps = max(moves // keys, 1) if scan == "sweep" else moves
    return 1e6 * (seconds(2 * steps) - seconds(steps)) / moves


if __name__ == "__main__":
    print("| keys | sweep | random scan |\n| --- | --- | --- |")
    for keys in (10**3, 10**4, 10**5):
        costs = [microseconds(keyed, keys, scan, MOVES) for scan in ("sweep", "random")]
        print(f"| {keys:,} | {costs[0]:.1f} | {costs[1]:.1f} |", flush=True)
    print(f"A plain loop of 1,000: {microseconds(plain, 1000, 'random', 100):,.0f}")
