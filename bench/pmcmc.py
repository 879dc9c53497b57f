"""Times particle MCMC and SMC² beside their peers, on one core, and prints Markdown tables."""

import argparse
import json
import sys
from itertools import product

from filters import HERE, run, table

METHODS = ["pmmh", "particle_gibbs", "smc2"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="the folder of gbp_usd.txt and nutria.txt")
    parser.add_argument("--particles", help="an interpreter with the particles package")
    parser.add_argument("--numba", help="an interpreter with numba")
    parser.add_argument("--seconds", default="0.2", help="the least for each case")
    args = parser.parse_args()

    def milliseconds(python: str, script: str, cases: list[str]) -> list[float]:
        output = run(python, HERE / script, "--data", args.data, "--seconds", args.seconds, *cases)
        return [1000 * json.loads(line)["seconds"] for line in output.splitlines()]

    def compare(peer: str, python: str, methods: list[str], workloads: list[str]) -> None:
        cases = [":".join(case) for case in product(methods, workloads, ["100", "1000"])]
        plain = [case.replace("_paths", "") for case in cases]
        distinct = list(dict.fromkeys(plain))
        times = milliseconds(python, f"peers/pmcmc_{peer}.py", distinct)
        theirs = [times[distinct.index(case)] for case in plain]
        ours = milliseconds(sys.executable, "pmcmc_worldfork.py", cases)
        rows: list[list[object]] = [
            [*case.split(":"), f"{a:.3g}", f"{b:.4g}", f"{b / a:.1f}x"]
            for case, a, b in zip(cases, ours, theirs, strict=True)
        ]
        heads = ["method", "model", "N", "worldfork", peer, "ratio"]
        table("Milliseconds an iteration, or a run of smc2", heads, rows)

    if args.particles:
        compare("particles", args.particles, METHODS, ["sv", "nutria"])
    if args.numba:
        compare("numba", args.numba, ["pmmh", "pmmh_paths"], ["sv", "sir"])


if __name__ == "__main__":
    main()
