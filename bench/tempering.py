"""Compares tempered SMC with BlackJAX's: CPU time times the squared error of the log evidence.

Each runs 2,000 particles on one core, worldfork with its defaults and BlackJAX with several kinds
and numbers of moves. The exit status is 1 if worldfork's cost is over half of BlackJAX's best.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE / "peers"))

from smc_common import WORKLOADS, log_evidence  # noqa: E402

MOVES = {
    "logistic": ["walk 10", "independent 1", "independent 2", "independent 4"],
    "logistic25": ["independent 4", "independent 10", "hmc 1", "hmc 2"],
}
MOST_COST = 0.5


def costs(python, module, runs, exact):
    path = [str(HERE), *filter(None, [os.environ.get("PYTHONPATH")])]
    output = subprocess.run(
        [HERE / "peers" / "bench.sh", python, HERE / "peers" / "batch.py", module, *runs],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(path)},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout
    for result in map(json.loads, output.splitlines()):
        errors = np.array(result["estimates"]) - exact
        cost = result["seconds"] * np.mean(errors**2)
        print(
            f"{result['workload']:10} {result['peer']:24} {len(errors):5} {result['seconds']:8.4f}"
            f" {errors.mean():+7.3f} {errors.std(ddof=1):6.3f} {cost:9.2e}",
            flush=True,
        )
        yield cost


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="a Python that has BlackJAX")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--moves", nargs="+", help='BlackJAX\'s, such as "independent 3"')
    parser.add_argument("--seconds", type=float, default=5, help="for each sampler's runs")
    args = parser.parse_args()
    print(f"{'':36} runs  seconds    bias     sd      cost")
    missed = False
    for name in args.workloads:
        exact, common = log_evidence(WORKLOADS[name]()), f"--seconds {args.seconds} {name}"
        (own,) = costs(sys.executable, "tempering_worldfork", [common], exact)
        runs = [f"{common} {moves}" for moves in args.moves or MOVES[name]]
        ratio = own / min(costs(args.peers, "smc_blackjax", runs, exact))
        print(f"{name}: {ratio:.2g} of BlackJAX's best cost")
        missed |= ratio > MOST_COST
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
