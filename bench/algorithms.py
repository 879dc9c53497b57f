"""Times every algorithm on every kind of model, through Python and C++, on one core.

docs/benchmarks/algorithms.md says how to read the tables.
"""

import argparse
import multiprocessing
import signal
import sys
import time
import warnings
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent / "peers"))

import algorithms_cpp
import kinds_data as k
import worldfork as wf
from algorithms_python import FAMILIES, WORKLOADS, Case
from harness import Table, duration, number
from timing import clock

KINDS = [*k.FILTERS, *k.DENSITIES]
REFUSALS = (wf.UnsupportedError, wf.RecordingError, wf.LimitError)
LENGTHS = (1, 8, 64, 512, 4096)


def lengthen(run, args):
    """What `run(n)` gives for ever longer workloads, until the set-up no longer hides the work."""
    enough = None
    for n in LENGTHS:
        yield (outcome := run(n))
        if "seconds" not in outcome:
            return
        enough = enough or min(args.seconds + 1.5 * outcome["seconds"], args.cap / 8)
        if outcome["seconds"] > enough:
            return


def attempt(case, method, n):
    try:
        # While an interval timer runs, the clock of the whole process only moves in ticks.
        seconds, result = clock(partial(WORKLOADS[method], case, n), time.thread_time)
    except wf.Error as error:
        return {"refused" if isinstance(error, REFUSALS) else "failed": str(error)}
    if result is None:
        return {"refused": "it takes its data in another form"}
    return {"seconds": seconds, "units": result[1], "engine": result[0].engine}


def in_python(case, method, args):
    """The outcomes of one cell, from a process of its own, which the cap ends."""
    context = multiprocessing.get_context("fork")
    source, sink = context.Pipe(duplex=False)

    def work():
        signal.setitimer(signal.ITIMER_PROF, args.cap)
        for outcome in lengthen(partial(attempt, case, method), args):
            sink.send(outcome)

    child = context.Process(target=work)
    child.start()
    child.join()
    if child.exitcode not in (0, -signal.SIGPROF):
        raise SystemExit(f"{method} ended with status {child.exitcode} on {case.kind}")
    while source.poll():
        yield source.recv()


def cell(outcomes, baseline):
    if timed := [outcome for outcome in outcomes if "seconds" in outcome]:
        ratio = min(outcome["seconds"] / outcome["units"] for outcome in timed) / baseline
        engine = timed[-1]["engine"]
        return number(ratio, 2) + ("" if engine == "graph" else f" {engine}")
    if not any(outcomes):
        return "cap"
    return "\N{EN DASH}" if "refused" in outcomes[0] else "error"


def rows(case, args):
    """For each language, the cells by their heads."""
    baseline, answer = case.baseline(args.seconds)
    labels = {"model": case.kind, "size": case.size}

    def cells(language, methods, outcomes_of):
        for method in methods:
            outcomes = list(outcomes_of(method))
            yield method, (text := cell(outcomes, baseline))
            if args.verbose:
                print(*labels.values(), language, method, text, *outcomes[-1:], file=sys.stderr)

    if "python" in args.languages:
        found = cells("python", args.methods, lambda method: in_python(case, method, args))
        yield "python", {**labels, "baseline": duration(baseline), **dict(found)}
    if "cpp" in args.languages:
        with algorithms_cpp.started(args.program, case, args.cap) as program:
            own = {"compile": duration(program.compiling)}
            own["baseline"] = number(program.baseline(args.seconds, answer) / baseline, 2)
            methods = [name for name in args.methods if name not in algorithms_cpp.PYTHON_ONLY]
            found = cells("cpp", methods, lambda m: lengthen(partial(program.ask, m), args))
            yield "cpp", {**labels, **own, **dict(found)}


def measure(args):
    warnings.simplefilter("ignore", wf.InferenceWarning)  # the runs are short
    warm = Case("robust", "small")  # so that no cell pays for an import
    for method in args.methods:
        attempt(warm, method, 1)
    found = {language: [] for language in args.languages}
    for kind in args.models:
        for size in args.sizes:
            for language, cells in rows(Case(kind, size), args):
                found[language].append(cells)
    for language, lines in found.items():
        labels = [head for head in lines[0] if head not in WORKLOADS]
        for family, workloads in FAMILIES.items():
            if methods := [method for method in workloads if method in lines[0]]:
                heads, labels = labels + methods, labels[:2]
                body = [[cells[head] for head in heads] for cells in lines]
                yield Table(f"{family}-{language}", heads, body, keys=2)


def parser():
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("--models", nargs="+", choices=KINDS, default=KINDS)
    cli.add_argument("--methods", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    cli.add_argument("--sizes", nargs="+", choices=k.PARTICLES, default=list(k.PARTICLES))
    cli.add_argument("--languages", nargs="+", choices=["python", "cpp"], default=["python"])
    cli.add_argument("--program", default="build/bench/bench_kinds", help="of cpp/kinds.cpp")
    cli.add_argument("--seconds", type=float, default=0.005, help="the least for each timing")
    cli.add_argument("--cap", type=float, default=2.0, help="the most seconds for each cell")
    cli.add_argument("--verbose", action="store_true", help="each outcome, on stderr")
    return cli


def tables(setup):
    args = parser().parse_args(["--languages", "python", "cpp"])
    args.program = setup.build / "bench" / "bench_kinds"
    args.models, args.sizes = setup.some(args.models), setup.some(args.sizes)
    args.seconds = setup.seconds(args.seconds)
    return measure(args)


if __name__ == "__main__":
    for table in measure(parser().parse_args()):
        print(f"\n{table.name}\n")
        for line in (table.heads, ["---"] * len(table.heads), *table.rows):
            print("| " + " | ".join(line) + " |")
