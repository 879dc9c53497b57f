"""Learns a fleet's fault rate from a stream of readings, while storing only 60 of them.

Each reading has a motor's temperature, its load and its faults in one hour. The state is pickled
after the first week, as a service would between restarts, and resumed for the second.
"""

import pickle

import numpy as np

import worldfork as wf
from worldfork import dist

TRUTH = {"base": -2.0, "heat": 0.6, "strain": 0.9}


def faults(readings):
    base = wf.sample("base", dist.Normal(0.0, 3.0))
    heat = wf.sample("heat", dist.Normal(0.0, 1.0))
    strain = wf.sample("strain", dist.Normal(0.0, 1.0))
    log_rate = base + heat * (readings["celsius"] - 60) / 10 + strain * readings["load"]
    wf.observe("faults", dist.Poisson(log_rate=log_rate), readings["faults"])


def week(rng, readings_a_day=500):
    for _ in range(7):
        load = rng.random(readings_a_day)
        celsius = rng.normal(50 + 20 * load, 6)
        rate = np.exp(TRUTH["base"] + TRUTH["heat"] * (celsius - 60) / 10 + TRUTH["strain"] * load)
        yield {"celsius": celsius, "load": load, "faults": rng.poisson(rate)}


def main():
    rng = np.random.default_rng(1)
    post = wf.coreset_smc(faults, week(rng), size=60, seed=1)
    saved = pickle.dumps(post.stats["coreset"])
    post = wf.coreset_smc(faults, week(rng), size=60, resume=pickle.loads(saved), seed=2)
    print(post)
    print(f"the truth: {TRUTH}; the state takes {len(saved) / 1000:.0f} kB")


if __name__ == "__main__":
    main()
