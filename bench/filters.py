"""Times worldfork's particle filter beside its peers, on one core, and prints Markdown tables.

Run it with an interpreter that has worldfork; the peers' interpreter needs NumPy, numba and JAX.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
STEPS = {"rw": 300, "sv": 1000, "branch": 300}
KINDS = ["tracker", "sir", "hmm", "student", "regression"]
PARTS = ["speed", "paths", "start", "kinds"]
Result = dict[str, Any]


def run(python: str, script: Path, *arguments: str, **variables: str) -> str:
    """The output of a script, run on one core with empty caches."""
    path = [HERE, HERE / "peers", *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | variables | {"PYTHONPATH": os.pathsep.join(map(str, path))}
    command = [HERE / "peers" / "bench.sh", python, script, *arguments]
    return subprocess.check_output(command, env=environment, text=True)


def measure(
    python: str, module: str, cases: Iterable[str], seconds: float, **variables: str
) -> list[Result]:
    """What a timing script reports for each list of arguments."""
    runs = [f"{case} --seconds {seconds}" for case in cases]
    output = run(python, HERE / "peers" / "batch.py", module, *runs, **variables)
    return [json.loads(line) for line in output.splitlines()]


def rate(result: Result) -> float:
    """Millions of particle-steps a second."""
    return float(result["particle_steps_per_s"]) / 1e6


def table(title: str, heads: list[str], rows: Iterable[list[object]]) -> None:
    """Prints a Markdown table."""
    print(f"\n{title}\n")
    for row in [heads, ["---"] * len(heads), *rows]:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def compared(ours: Result, narrow: Result, peers: list[Result]) -> list[object]:
    """The rates, with worldfork's as multiples of the fastest peer's."""
    best = max(map(rate, peers))
    return [
        ours["workload"],
        f"{ours['particles']:,}",
        *(f"{rate(result):.0f} ({rate(result) / best:.1f}x)" for result in (ours, narrow)),
        *(f"{rate(peer):.0f}" for peer in peers),
    ]


def side_by_side(
    args: argparse.Namespace, ours: str, peers: list[str], cases: list[str]
) -> Iterable[tuple[Result, ...]]:
    """For each case, the results of worldfork, of worldfork limited to AVX2, and of each peer."""
    return zip(
        measure(sys.executable, ours, cases, args.seconds),
        measure(sys.executable, ours, cases, args.seconds, WORLDFORK_ISA="avx2"),
        *(measure(args.peers, peer, cases, args.seconds) for peer in peers),
        strict=True,
    )


def speed(args: argparse.Namespace) -> None:
    """The warm rate and the evidence error, keeping no paths."""

    def error(result: Result) -> str:
        return f"{result['error_mean']:+.2f} ± {result['error_sd']:.2f} ({result['runs']})"

    cases = [f"{name} {STEPS[name]} {n}" for name in args.models for n in args.particles]
    results = side_by_side(args, "filter_worldfork", ["pf_numpy", "pf_numba", "pf_jax"], cases)
    table(
        "Million particle-steps a second; error of the log evidence as mean ± sd (runs)",
        ["model", "N", "worldfork", "AVX2", "NumPy", "numba", "JAX", "error", "numba's error"],
        (
            [*compared(ours, narrow, peers), error(ours), error(peers[1])]
            for ours, narrow, *peers in results
        ),
    )


def paths(args: argparse.Namespace) -> None:
    """The cost of keeping every path. Each case has a process, for its peak memory."""
    rows: list[list[object]] = []
    for name in args.models:
        steps = STEPS[name]
        for n in args.particles:
            case = f"{name} {steps} {n}"
            kept, bare = measure(
                sys.executable, "filter_worldfork", [f"{case} --paths", case], args.seconds
            )
            cost, memory = f"{rate(bare) / rate(kept):.2f}x", f"{kept['megabytes']:.0f}"
            rows.append([name, f"{n:,}", f"{rate(kept):.0f}", cost, memory, steps * n * 8 // 2**20])
    table("All paths kept", ["model", "N", "rate", "cost", "peak MB", "MB unpruned"], rows)


def start(args: argparse.Namespace) -> None:
    """Wall time from process start to the first result, at N = 1,000; the best of two."""

    def wait(python: str, library: str) -> tuple[float, float]:
        begin = time.perf_counter()
        output = run(python, HERE / "filter_first_result.py", library, str(args.gbp_usd), "1000")
        return time.perf_counter() - begin, float(output)

    pythons = {"worldfork": sys.executable, "numba": args.peers, "jax": args.peers}
    results = {name: min(wait(python, name) for _ in range(2)) for name, python in pythons.items()}
    table(
        "Process start to first result",
        ["library", "seconds", "ratio", "log evidence"],
        (
            [name, f"{seconds:.2f}", f"{seconds / results['worldfork'][0]:.1f}x", f"{evidence:.1f}"]
            for name, (seconds, evidence) in results.items()
        ),
    )


def kinds(args: argparse.Namespace) -> None:
    """Other kinds of model, against NumPy."""
    cases = [f"{kind} {n}" for kind in KINDS for n in (1000, 10_000)]
    table(
        "Other models: million particle-steps a second, and mean log evidence",
        ["model", "N", "worldfork", "AVX2", "NumPy", "evidence", "NumPy's"],
        (
            [*compared(ours, narrow, [peer]), *(f"{r['log_evidence']:.1f}" for r in (ours, peer))]
            for ours, narrow, peer in side_by_side(args, "filter_kinds", ["pf_kinds_numpy"], cases)
        ),
    )


def main() -> None:
    """Runs the parts that are asked for."""
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("--peers", default=sys.executable, help="the peers' Python interpreter")
    cli.add_argument("--gbp-usd", type=Path, help="gbp_usd.txt, from the package `particles`")
    cli.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    cli.add_argument("--models", nargs="+", choices=STEPS, default=list(STEPS))
    cli.add_argument("--particles", nargs="+", type=int, default=[100, 1000, 10_000, 100_000])
    cli.add_argument("--seconds", type=float, default=0.5, help="CPU budget of each timing")
    args = cli.parse_args()
    if "start" in args.parts and args.gbp_usd is None:
        cli.error("the part 'start' needs --gbp-usd")
    for part in (speed, paths, start, kinds):
        if part.__name__ in args.parts:
            part(args)


if __name__ == "__main__":
    main()
