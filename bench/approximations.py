"""The accuracy and time of the approximate and the tempering methods on reference posteriors.

Each runs with default settings, on one thread. An error is the largest of any mean or any sd,
in reference sds, and the figures are medians over the seeds. Warnings and errors are counted.
"""

import argparse
import functools
import json
import time
import warnings
from pathlib import Path
from statistics import median

import posteriors
import worldfork as wf
from accuracy import UNREFERENCED, worst_error

METHODS = {
    "find_map": ("find_map", {}),
    "laplace": ("laplace", {}),
    "pathfinder": ("pathfinder", {}),
    "bbvi": ("bbvi", {}),
    "bbvi-score": ("bbvi", {"gradient": "score"}),
    "tempered_smc": ("tempered_smc", {}),
    "parallel_tempering": ("parallel_tempering", {}),
    "nuts": ("nuts", {}),
}


def measure(fit, reference, seed):
    start = time.process_time()
    post = fit(seed=seed)
    seconds = time.process_time() - start
    summary = post.summary()
    errors = [worst_error(summary, reference, [statistic])[0] for statistic in ("mean", "sd")]
    return seconds, *errors, bool(post.warnings)


def cell(method, model, reference, seeds):
    name, options = METHODS[method]
    fit = functools.partial(getattr(wf, name), model, threads=1, progress=False, **options)
    runs, failures = [], []
    for seed in range(1, seeds + 1):
        try:
            runs.append(measure(fit, reference, seed))
        except wf.Error as error:
            failures.append(f"{type(error).__name__}: {error}")
    text = ""
    if runs:
        seconds, mean, sd, warned = zip(*runs, strict=True)
        spread = f"{median(sd):8.2f}" if method != "find_map" else f"{'':8}"
        text = f"{median(seconds):8.4f} {median(mean):10.2f} {spread} {sum(warned):4}/{len(runs)}"
    return text + (f" failed {len(failures)}/{seeds}: {failures[0][:160]}" if failures else "")


def main():
    names = [name for name in posteriors.MODELS if name not in UNREFERENCED]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="posteriordb's JSON files")
    parser.add_argument("--posteriors", nargs="+", choices=names, default=names)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", type=int, default=3, help="how many runs of each")
    args = parser.parse_args()
    warnings.simplefilter("ignore", wf.InferenceWarning)
    for method in (wf.laplace, wf.pathfinder):  # so that no timing holds an import
        method(lambda: wf.sample("x", wf.dist.Gamma(2, rate=1)), progress=False)

    print(f"{'':36}  seconds mean error sd error warned")
    for name in args.posteriors:
        file = json.loads((args.data / f"{name}.json").read_text())
        model = posteriors.compiled(name, file["data"])
        for method in args.methods:
            row = cell(method, model, file["reference"], args.seeds)
            print(f"{name:17} {method:18} {row}", flush=True)


if __name__ == "__main__":
    main()
