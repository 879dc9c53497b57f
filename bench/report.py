"""Runs the benchmarks and writes their tables into docs/benchmarks.

Each section runs in a process of its own. One that fails keeps its old tables, and the exit status
is then 1. docs/benchmarks.md says what the options must hold.
"""

import argparse
import importlib
import os
import subprocess
import sys
import time
import warnings
from dataclasses import fields
from pathlib import Path
from typing import NamedTuple

import pages
from harness import HERE, PIN, Setup, environment


class Section(NamedTuple):
    """The module of that name has `tables(setup)`, which yields each `Table`."""

    programs: tuple[str, ...] = ()  # the CMake targets that it runs
    one_core: bool = True


SECTIONS = {
    "machine": Section(one_core=False),
    "filters": Section(),
    "nuts": Section(),
    "kinds": Section(),
    "algorithms": Section(("bench_kinds",)),
    "limits": Section(("bench_limits",)),
    "cpp_filters": Section(("bench_filter", "bench_tracking")),
    **dict.fromkeys(("online", "accuracy", "rows", "ports", "pmcmc", "pgas"), Section()),
    **dict.fromkeys(("tempering", "programs", "pathfinder", "approximations", "mh"), Section()),
    **dict.fromkeys(("independent", "frames", "worlds", "steering", "scale"), Section()),
    **dict.fromkeys(("threads", "calibration"), Section(one_core=False)),
}


def options() -> argparse.Namespace:
    cli = argparse.ArgumentParser(description=__doc__)
    add = cli.add_argument
    add("--data", type=Path, help="the folder of gbp_usd.txt, nutria.txt and posteriordb/")
    add("--peers", default=sys.executable, help="an interpreter with numba, JAX, nutpie and so on")
    add("--particles", default=sys.executable, help="an interpreter with the package particles")
    add("--pyro", default=sys.executable, help="an interpreter with Pyro")
    add("--stan", type=Path, help="a conda environment with CmdStan")
    add("--build", type=Path, default=HERE.parent / "build" / "bench", help="for C++ and Stan")
    add("--docs", type=Path, default=HERE.parent / "docs", help="the folder to write into")
    add("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS), help="these sections")
    add("--cases", nargs="+", default=[], help="print these models' rows, and write nothing")
    add("--trial", action="store_true", help="try a case or two of each, and write nothing")
    add("--here", choices=SECTIONS, help=argparse.SUPPRESS)
    return cli.parse_args()


def run_here(args: argparse.Namespace) -> None:
    import machine
    import worldfork as wf

    warnings.simplefilter("ignore", wf.InferenceWarning)  # many runs are short on purpose
    setup = Setup(**{field.name: getattr(args, field.name) for field in fields(Setup)})
    for table in importlib.import_module(args.here).tables(setup):
        print(f"\n{table.name}\n\n{pages.markdown(table.heads, table.rows)}\n", flush=True)
        edited = pages.with_table(args.docs, table, machine.caption())
        if not (args.trial or args.cases):
            for page, text in edited.items():
                page.write_text(text)


def build(folder: Path, programs: tuple[str, ...]) -> None:
    if not (folder / "CMakeCache.txt").exists():
        settings = ["-DWORLDFORK_BENCH=ON", "-DBUILD_TESTING=OFF"]
        subprocess.run(["cmake", "-S", HERE.parent, "-B", folder, *settings], check=True)
    command = ["cmake", "--build", folder, "-j", str(os.cpu_count()), "--target", *programs]
    subprocess.run(command, check=True)


def succeeds(name: str, args: argparse.Namespace) -> bool:
    section, start = SECTIONS[name], time.monotonic()
    command = [sys.executable, __file__, *sys.argv[1:], "--here", name]
    try:
        if section.programs:
            build(args.build, section.programs)
        subprocess.run([PIN] * section.one_core + command, env=environment(), check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"== {name} FAILED", error if isinstance(error, OSError) else "", flush=True)
        return False
    print(f"== {name} took {time.monotonic() - start:.0f} s", flush=True)
    return True


def main() -> None:
    args = options()
    if args.here:
        run_here(args)
    elif failed := [name for name in args.only if not succeeds(name, args)]:
        sys.exit(f"these sections failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
