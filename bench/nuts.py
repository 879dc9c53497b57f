"""Compares NUTS with NumPyro, nutpie and CmdStan: least bulk ESS a second, and the cold start.

Each sampler runs 4 chains of 1,000 warm-up and 1,000 kept draws, in a new process on one core.
CmdStan needs $CMDSTAN, and its compiler on the path. The exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
WORKLOADS = ["schools", "radon", "wells", "garch", "diamonds"]
PEERS = {
    "numpyro": ["nuts_numpyro.py"],
    "nutpie": ["nuts_nutpie.py"],
    "nutpie-low-rank": ["nuts_nutpie.py", "--low-rank"],
    "cmdstan": ["nuts_cmdstan.py"],
}
# A diagonal metric takes minutes on diamonds, for under ten effective draws a second.
HOPELESS = {"diamonds": {"numpyro", "nutpie", "cmdstan"}}
LEAST_SPEEDUP, LEAST_COLD_SPEEDUP = 2, 5


def measure(python, script, *arguments):
    path = [str(HERE / "peers"), *filter(None, [os.environ.get("PYTHONPATH")])]
    output = subprocess.run(
        [HERE / "peers" / "bench.sh", python, script, *arguments],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(path)},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout
    result = json.loads(output.splitlines()[-1])
    print(
        f"{result['workload']:9} {result['peer']:16} {result['min_bulk_ess_per_s']:10,.0f}"
        f" {result['min_bulk_ess']:6,.0f} {result['warm_cpu_s']:8.4f}"
        f" {result['us_per_leapfrog']:11.3f} {result['cold_wall_s']:7.2f}"
        f" {sum(result['divergences']) / len(result['divergences']):11.1f}",
        flush=True,
    )
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="the folder of posteriordb's JSON files")
    parser.add_argument("--peer-python", default=sys.executable, help="an interpreter with peers")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--hopeless", action="store_true", help="run diagonal metrics on diamonds")
    parser.add_argument("--repeats", default="3", help="warm runs, of which the median counts")
    args = parser.parse_args()

    print(f"{'':26} {'ESS/s':>10} {'ESS':>6} {'warm s':>8} µs/leapfrog  cold s divergences")
    missed = False
    for workload in args.workloads:
        common = [workload, "--data", args.data, "--repeats", args.repeats]
        ours = measure(sys.executable, HERE / "nuts_worldfork.py", *common)
        peers = [
            measure(args.peer_python, HERE / "peers" / PEERS[peer][0], *common, *PEERS[peer][1:])
            for peer in args.peers
            if args.hopeless or peer not in HOPELESS.get(workload, ())
        ]
        if peers:
            speedup = ours["min_bulk_ess_per_s"] / max(p["min_bulk_ess_per_s"] for p in peers)
            sooner = min(p["cold_wall_s"] for p in peers) / ours["cold_wall_s"]
            met = speedup >= LEAST_SPEEDUP and sooner >= LEAST_COLD_SPEEDUP
            missed |= not met
            verdict = "" if met else ": MISSED"
            print(f"{workload:9} {speedup:.1f}x the best ESS/s, {sooner:.1f}x sooner{verdict}\n")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
