"""What the sections of `report.py` share: its options, tables, and scripts run on one core."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
PIN = HERE / "peers" / "bench.sh"
TARGET, HEADLINE_TARGET = 2, 3

# What holds each library to an instruction set.
ISAS = {
    "native": {},
    "AVX2": {
        "WORLDFORK_ISA": "avx2",
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+lzcnt,+popcnt",
        "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
        "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
        "BENCH_BLAS": "Haswell",
        "ATEN_CPU_CAPABILITY": "avx2",
    },
}


@dataclass(frozen=True)
class Setup:
    """The options of `report.py`."""

    data: Path | None
    build: Path
    peers: str
    particles: str
    pyro: str
    stan: Path | None
    cases: Sequence[str]
    trial: bool

    @property
    def datasets(self) -> Path:
        return self.data or sys.exit("this section needs --data")

    @property
    def posteriordb(self) -> Path:
        return self.datasets / "posteriordb"

    @property
    def cmdstan(self) -> Path:
        return self.stan or sys.exit("this section needs --stan")

    def some(self, cases: Iterable[Any]) -> list[Any]:
        """The cases that `--cases` names, or else all of them; only the first in a trial."""
        cases = list(cases)
        named = [case for case in cases if any(word in str(case) for word in self.cases)]
        return named or cases[: 1 if self.trial else None]

    def seconds(self, budget: float) -> float:
        """The budget of a timing, which a trial does without."""
        return 0.001 if self.trial else budget


@dataclass(frozen=True)
class Ratio:
    """A cell: how many times better than a peer worldfork is, after a `figure` if there is one.

    A `target` of zero is for a baseline that does less, and keeps the cell off the lists.
    """

    value: float
    target: float = TARGET
    figure: str = ""

    @property
    def missed(self) -> bool:
        return not self.value >= self.target

    @property
    def shown(self) -> str:
        """A miss is rounded down, so that it never reads as the target."""
        value = min(self.value, self.target - 0.01) if self.missed else self.value
        return (f"{value:,.0f}" if value >= 10 else f"{value:.{1 + (value < 3)}f}") + "x"

    def __str__(self) -> str:
        shown = f"**{self.shown}**" if self.missed else self.shown
        return f"{self.figure} ({shown})" if self.figure else shown


@dataclass
class Table:
    """It goes between the markers of that `name`. The first `keys` cells of a row identify it."""

    name: str
    heads: Sequence[str]
    rows: Sequence[Sequence[object]]
    keys: int = 1


def number(value: float, digits: int = 3) -> str:
    """Rounded to significant digits, with no exponent."""
    return f"{float(f'{value:.{digits}g}'):,.12f}".rstrip("0").rstrip(".")


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{number(scale * seconds)} {unit}"


def environment(isa: str = "native") -> dict[str, str]:
    path = [HERE, HERE / "peers", *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | ISAS[isa] | {"PYTHONPATH": os.pathsep.join(map(str, path))}


def pinned(*command: object, isa: str = "native") -> list[Any]:
    """The JSON lines that a command prints, on one core with one thread and empty caches."""
    output = subprocess.check_output([PIN, *map(str, command)], env=environment(isa), text=True)
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


def batch(
    module: str, runs: Iterable[Sequence[object]], python: str = sys.executable, isa: str = "native"
) -> list[Any]:
    """What a script prints for each list of arguments, all in one process."""
    lists = json.dumps([[str(word) for word in run] for run in runs])
    return pinned(python, HERE / "peers" / "batch.py", module, lists, isa=isa)
