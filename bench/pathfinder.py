"""Compares Pathfinder with BlackJAX's and CmdStan's, in time and in error, on one core.

The error is the root mean square over all means and sds, in sds of a long NUTS run. CmdStan
needs $CMDSTAN, and its compiler on the path. The exit status is 1 if a peer that is about as
accurate takes less than twice the time.
"""

import argparse
import json
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np

import posteriors
import worldfork as wf

PEERS_FOLDER = Path(__file__).resolve().parent / "peers"
sys.path.append(str(PEERS_FOLDER))
from nuts_common import POSTERIORS  # noqa: E402
from pathfinder_common import moments  # noqa: E402
from timing import timed  # noqa: E402

PEERS = {
    "blackjax": ["pathfinder_blackjax.py"],
    "blackjax-200": ["pathfinder_blackjax.py", "--iterations", "200"],
    "cmdstan": ["pathfinder_cmdstan.py"],
}
LEAST_SPEEDUP = 2
ABOUT_AS_ACCURATE = 2  # times worldfork's error


def peer_result(peer, workload, args):
    script, *options = PEERS[peer]
    options += ["--build", args.build] if args.build and peer == "cmdstan" else []
    command = [PEERS_FOLDER / "bench.sh", args.peer_python, PEERS_FOLDER / script, workload]
    command += ["--data", args.data, "--repeats", str(args.repeats), *options]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    result = json.loads(output.splitlines()[-1])
    return result["seconds"], result["moments"]


def compare(workload, args):
    """Whether the target is met."""
    name = POSTERIORS[workload][0]
    model = posteriors.compiled(name, json.loads((args.data / f"{name}.json").read_text())["data"])
    exact = np.array(moments(workload, wf.nuts(model, draws=5000, seed=1, progress=False)))
    runs = [
        timed(lambda seed: wf.pathfinder(model, seed=seed, threads=1, progress=False), seed)
        for seed in range(1, 2 + args.repeats)
    ][1:]
    results = {
        "worldfork": (np.median([t for t, _ in runs]), [moments(workload, p) for _, p in runs])
    }
    results |= {peer: peer_result(peer, workload, args) for peer in args.peers}

    rows = []
    for who, (seconds, fits) in results.items():
        errors = np.sqrt(np.mean(((fits - exact) / exact[1]) ** 2, axis=(1, 2)))
        rows.append((seconds, np.median(np.nan_to_num(errors, nan=np.inf))))
        ratio = seconds / rows[0][0]
        print(
            f"{workload:9} {who:13} {1e3 * seconds:8.1f} {rows[-1][1]:8.3g} {ratio:6.1f}",
            flush=True,
        )
    (own, error), *peers = rows
    return all(t >= LEAST_SPEEDUP * own for t, e in peers if e <= ABOUT_AS_ACCURATE * error)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="posteriordb's JSON files")
    parser.add_argument("--peer-python", default=sys.executable, help="an interpreter with peers")
    parser.add_argument("--workloads", nargs="+", choices=POSTERIORS, default=list(POSTERIORS))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--build", help="a folder that keeps CmdStan's executables")
    parser.add_argument("--repeats", type=int, default=9, help="seeds, of which the median counts")
    args = parser.parse_args()
    warnings.simplefilter("ignore", wf.InferenceWarning)

    print(f"{'':23} {'ms':>8} {'error':>8} {'ratio':>6}")
    missed = [workload for workload in args.workloads if not compare(workload, args)]
    if missed:
        print("MISSED:", *missed)
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
