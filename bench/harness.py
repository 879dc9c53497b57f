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

    data: Path
    build: Path
    peers: str
    particles: str
    pyro: str
    torch: str
    trial: bool

    def some(self, cases: Iterable[Any]) -> list[Any]:
        """The cases, or only the first in a trial."""
        return list(cases)[: 1 if self.trial else None]

    def seconds(self, budget: float) -> float:
        """The budget of a timing, which a trial does without."""
        return 0.001 if self.trial else budget


@dataclass(frozen=True)
class Ratio:
    """A cell: how many times better than a peer worldfork is, after a `figure` if there is one."""

    value: float
    target: float = TARGET
    figure: str = ""

    @property
    def missed(self) -> bool:
        return not self.value >= self.target

    def __str__(self) -> str:
        shown = number(self.value, 3 if self.missed else 2) + "x"
        shown = f"**{shown}**" if self.missed else shown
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


def pinned(*command: object, isa: str = "native") -> list[Any]:
    """The JSON lines that a command prints, on one core with one thread and empty caches."""
    path = [HERE, HERE / "peers", *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | ISAS[isa] | {"PYTHONPATH": os.pathsep.join(map(str, path))}
    words = [str(word) for word in (HERE / "peers" / "bench.sh", *command)]
    output = subprocess.check_output(words, env=environment, text=True)
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


def batch(
    module: str, runs: Iterable[Sequence[object]], python: str = sys.executable, isa: str = "native"
) -> list[Any]:
    """What a script prints for each list of arguments, all in one process."""
    lists = json.dumps([[str(word) for word in run] for run in runs])
    return pinned(python, HERE / "peers" / "batch.py", module, lists, isa=isa)
