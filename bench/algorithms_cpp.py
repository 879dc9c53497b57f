"""Gives the data of a case to `cpp/kinds.cpp`, and checks its answers against Python's."""

import contextlib
import inspect
import json
import subprocess

import numpy as np

import kinds_data as k

PYTHON_ONLY = {"online", "program", "coreset_smc", "find_map", "laplace", "pathfinder", "bbvi"}
# These two take a function or a graph, and a fit of each world.
PYTHON_ONLY |= {"exact", "counterfactual"}


class Program:
    """A running `bench_kinds`. `compiling` is the seconds that `wf::compile` took."""

    def __init__(self, process, case):
        self._process, self._case = process, case
        arrays = {name: value for name, value in vars(k).items() if name.isupper()}
        arrays |= zip(inspect.signature(case.function).parameters, case.args, strict=False)
        if case.kind in k.DENSITIES:
            arrays["thetas"] = case.thetas
        for name, value in arrays.items():
            if not isinstance(value, dict):
                array = np.asarray(value)
                self._send(name, int(array.dtype.kind == "i"), array.ndim, *array.shape)
                process.stdin.write(array.astype(float).tobytes())
        self.compiling = self.ask("end")["seconds"]

    def _send(self, *words):
        self._process.stdin.write(" ".join(map(str, words)).encode() + b"\n")

    def ask(self, *words):
        self._send(*words)
        self._process.stdin.flush()
        return json.loads(self._process.stdout.readline(), strict=False)

    def baseline(self, seconds, expected):
        """The seconds of one unit. `expected` is the answer of `Case.baseline`."""
        is_filter = self._case.kind in k.FILTERS
        method = "evidence" if is_filter else "gradient"
        self.ask(method, 1)
        once = self.ask(method, 1)["seconds"]
        outcome = self.ask(method, max(len(expected) if is_filter else 2, round(seconds / once)))
        found = np.array(outcome["answer"])
        if is_filter:
            error = np.sqrt(sum(runs.var(ddof=1) / len(runs) for runs in (found, expected)))
            agrees = abs(found.mean() - expected.mean()) < 4 * error
        else:
            agrees = np.allclose(found, expected, rtol=1e-9, atol=1e-9 * abs(expected[1:]).max())
        if not agrees:
            raise SystemExit(f"{self._case.kind}: C++ gives {found}, and Python {expected}")
        return outcome["seconds"] / outcome["units"]


@contextlib.contextmanager
def started(path, case, cap):
    command = [path, case.kind, str(case.particles), case.parameter, str(cap)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Program(process, case)
