"""Checks NUTS, with default settings, against posteriordb's reference posteriors.

Every mean and sd must lie within 0.1 reference sd; the exit status is 1 if one does not.
"""

import argparse
import json
import re
import sys
import time
import warnings
from pathlib import Path

import posteriors
import worldfork as wf

TOLERANCE = 0.1
UNREFERENCED = {"radon_mn", "wells_data"}


def worst_error(summary, reference, statistics=("mean", "sd")):
    """The largest error in reference sds, and whose it is."""
    errors = []
    for label, exact in reference.items():
        row = summary[re.sub(r"\[(\d+)\]", lambda index: f"[{int(index[1]) - 1}]", label)]
        errors += [(abs(row[s] - exact[s]) / exact["sd"], f"{s} of {label}") for s in statistics]
    return max(errors)


def main():
    names = [name for name in posteriors.MODELS if name not in UNREFERENCED]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="posteriordb's JSON files")
    parser.add_argument("--posteriors", nargs="+", choices=names, default=names)
    parser.add_argument("--seeds", type=int, default=1, help="how many runs of each")
    args = parser.parse_args()
    warnings.simplefilter("ignore", wf.InferenceWarning)  # divergences are counted below

    print(f"{'':17} seed seconds least ESS R-hat divergences worst error")
    failed = False
    for name in args.posteriors:
        file = json.loads((args.data / f"{name}.json").read_text())
        model = posteriors.compiled(name, file["data"])
        for seed in range(1, args.seeds + 1):
            start = time.perf_counter()
            post = wf.nuts(model, seed=seed, progress=False)
            seconds = time.perf_counter() - start
            summary = post.summary()
            error, where = worst_error(summary, file["reference"])
            failed |= not error <= TOLERANCE
            print(
                f"{name:17} {seed:4} {seconds:7.3f} {summary['ess_bulk'].min():9,.0f}"
                f" {summary['r_hat'].max():5.3f} {post.stats['divergences']:11} {error:.3f} {where}"
                + ("" if error <= TOLERANCE else ": FAILED"),
                flush=True,
            )
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
