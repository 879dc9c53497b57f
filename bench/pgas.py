"""The time of a PGAS step against the length of a Markov series: it should grow in proportion."""

import argparse
import time

import numpy as np

import worldfork as wf
from worldfork import dist


def volatility(ys):
    x = 0.0
    for t, y in enumerate(ys):
        x = wf.sample(("x", t), dist.Normal(0.95 * x, 0.3))
        wf.observe(("y", t), dist.Normal(0.0, np.exp(x / 2)), y)
    return x


def seconds_per_step(method, model, particles, steps):
    """The difference between a long and a short chain, which leaves out the start."""

    def run(draws):
        start = time.perf_counter()
        method(model, particles=particles, draws=draws, warmup=0, chains=1, seed=1, progress=False)
        return time.perf_counter() - start

    run(1)
    return (run(1 + steps) - run(1)) / steps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", choices=["graph", "worlds"], default="graph")
    parser.add_argument("--particles", type=int, default=100)
    parser.add_argument("--lengths", type=int, nargs="+", default=[100, 1000, 10_000])
    parser.add_argument("--stages", type=int, default=50_000, help="timed at each length")
    options = parser.parse_args()
    print("length  particle_gibbs  pgas  (microseconds for each observation)")
    for length in options.lengths:
        ys = np.random.default_rng(1).standard_t(8, length)
        model = wf.compile(volatility, ys, engine=options.engine)
        steps = max(options.stages // length, 1)
        times = [
            seconds_per_step(method, model, options.particles, steps) / length * 1e6
            for method in (wf.particle_gibbs, wf.pgas)
        ]
        print(f"{length:6}  {times[0]:14.2f}  {times[1]:4.2f}")


if __name__ == "__main__":
    main()
