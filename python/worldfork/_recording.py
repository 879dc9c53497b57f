"""From a Python function to a graph that agrees with it."""

import contextlib
import linecache
import re
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from worldfork import _core
from worldfork._guard import Guard
from worldfork._reach import Reach
from worldfork._returns import Layout, split
from worldfork._scan import split_inputs, split_result
from worldfork._symbolic import views
from worldfork._symbolic.base import ops
from worldfork._tree import Structure, flatten, unflatten
from worldfork.errors import LimitError, ModelError, RecordingError

Model = Callable[..., Any]
_LIBRARIES = ("worldfork", "numpy", "scipy", "pandas", "polars")


class Recorded(NamedTuple):
    """An accepted graph, and the form of the model's return value."""

    graph: _core.Graph
    layout: Layout


def record(model: Model, args: tuple[Any, ...], limits: _core.Limits) -> Recorded:
    """Record `model(*args)`, or raise a `RecordingError` with the line and the cure.

    An error that the model also raises on plain numbers is its own, and is raised as such.
    """
    reach = Reach(model, args)
    with Guard(model, args), np.errstate(all="ignore"):
        # A scan whose body needs the values of its inputs is recorded step by step.
        for scan in (_scan_once, None):
            recording = _core.Recording(limits, scan)
            try:
                return _attempt(recording, model, args, reach)
            except Exception as error:
                failure = error
            finally:
                recording.close()
                views.release()
            if not recording.scanned:
                break
        if recording.refusal or isinstance(failure, RecordingError):
            raise _refusal(model, recording.refusal or str(failure), failure) from None
        if isinstance(failure, LimitError):
            raise _refusal(model, str(failure), failure) from None
        if isinstance(failure, ModelError):
            raise failure
        with contextlib.suppress(RecordingError):
            _core.rehearse(model, args, limits)
        reason = (
            f"the model fails on symbolic values with {type(failure).__name__}: {failure}; "
            "use NumPy's functions and wf.math on latents, and wf.math.array for arrays of them"
        )
        raise _refusal(model, reason, failure) from failure


def _attempt(
    recording: _core.Recording, model: Model, args: tuple[Any, ...], reach: Reach
) -> Recorded:
    with reach.forbid_unrecordable():
        leaves, layout = split(recording.call(model, args))
        graph = recording.finish(leaves)

    def run() -> list[Any]:
        leaves, other = split(model(*args))
        if other != layout:
            raise ModelError("a return value of another form")
        return leaves

    with reach.forbid_unrecordable():
        graph.check(run)
    return Recorded(graph, layout)


def _scan_once(recording: _core.Recording, step: Model, init: Any, xs: Any) -> Any:
    """`wf.scan`, with one call of `step` for all of `xs`; None leaves it to the plain loop."""
    sequences, x_structure = split_inputs(xs)
    if len(sequences[0]) == 0:
        return None
    carry, carry_structure = flatten(init)
    out_structures: list[Structure] = []

    def body(carry: list[Any], row: list[Any]) -> tuple[list[Any], list[Any]]:
        row = [
            x if isinstance(s, list | tuple | range) else ops.array(x)
            for x, s in zip(row, sequences, strict=True)
        ]
        result = split_result(step(unflatten(carry_structure, carry), unflatten(x_structure, row)))
        (carry, structure), (outs, out_structure) = map(flatten, result)
        out_structures.append(out_structure)
        if structure != carry_structure or out_structure != out_structures[0]:
            raise RecordingError("the steps of wf.scan give results of different structures")
        return carry, outs

    carry, outs = recording.scan(body, carry, sequences)
    return unflatten(carry_structure, carry), unflatten(out_structures[0], outs)


def _refusal(model: Model, reason: str, failure: Exception) -> RecordingError:
    """The error for `reason`, with the model's line if it names none, and that line's text."""
    if not re.search(r":\d+\b", reason) and (place := _place(model, failure)):
        reason = f"{place}: {reason}"
    found = re.match(r"(.+?):(\d+): ", reason)
    source = linecache.getline(found[1], int(found[2])).strip() if found else ""
    return RecordingError(f"{reason}\n    {source}" if source else reason)


def _place(model: Any, failure: Exception) -> str | None:
    """The model's innermost line in the traceback, or else where the model is defined."""
    for frame, line in reversed(list(traceback.walk_tb(failure.__traceback__))):
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in (
            *_LIBRARIES,
            "contextlib",
        ):
            return f"{frame.f_code.co_filename}:{line}"
    code = getattr(getattr(model, "func", model), "__code__", None)
    return code and f"{code.co_filename}:{code.co_firstlineno}"
