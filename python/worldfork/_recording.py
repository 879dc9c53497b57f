"""From a Python function to a graph that agrees with it."""

import contextlib
import dis
import functools
import linecache
import re
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from worldfork import _core
from worldfork._checks.gaps import ComputedGapError, vet
from worldfork._checks.guard import Guard
from worldfork._checks.reach import Reach, is_library
from worldfork._returns import Layout, split
from worldfork._scan import split_inputs, split_result
from worldfork._symbolic import views
from worldfork._symbolic.base import Deferred, boxed_boolean, ops
from worldfork._tree import Structure, flatten, unflatten
from worldfork.errors import LimitError, ModelError, RecordingError
from worldfork.rewrite import NotRewritable

Model = Callable[..., Any]
_LIBRARIES = ("worldfork", "numpy", "scipy", "pandas", "polars")
_EXACT = 2**53


class Recorded(NamedTuple):
    """An accepted graph, and the form of the model's return value."""

    graph: _core.Graph
    layout: Layout
    hides_errors: bool = False
    """Whether it compares a result in place of which Python may raise."""


def record(
    model: Model, args: tuple[Any, ...], limits: _core.Limits, *, rewrite: bool = True
) -> Recorded:
    """Record `model(*args)`, or raise a `RecordingError` with the line and the cure.

    An error that the model also raises on plain numbers is its own, and is raised as such. Without
    `rewrite`, the model is a driver that masks the functions which it calls by itself.
    """
    reach = Reach(model, args)
    return reach.generators.despite_other_threads(
        lambda: _record(model, args, limits, reach, rewrite)
    )


def _record(
    model: Model, args: tuple[Any, ...], limits: _core.Limits, reach: Reach, rewrite: bool
) -> Recorded:
    attempt = functools.partial(_attempt, model, args, reach)

    def check_for_end(sites: int) -> int:
        if sites < (due := _core.long_run(model, args)):
            return due
        try:
            _core.refuse_endless(model, args, limits.sites, limits.sites)
        except LimitError as error:
            raise _EndlessError(*error.args) from None
        return 0

    def as_written(recording: _core.Recording) -> Recorded:
        if rewrite:
            recording.on_long_run = check_for_end
        return attempt(recording, model)

    with Guard(model, args), np.errstate(all="ignore"):
        boxed_boolean.set(False)
        outcome = _with_either_scan(as_written, limits)
        if isinstance(outcome, Recorded):
            doubtful = reach.tests_identity or boxed_boolean.get() or outcome.hides_errors
            return (
                _record_rewritten(model, attempt, limits, outcome, rewrite) if doubtful else outcome
            )
        failure, reason = outcome
        if isinstance(failure, LimitError) or (isinstance(failure, RecordingError) and not reason):
            raise _refusal(model, reason or str(failure), failure) from None
        if not reason:
            if isinstance(failure, ModelError):
                raise failure
            with contextlib.suppress(RecordingError):
                _core.rehearse(model, args, limits)
        return _record_rewritten(model, attempt, limits, outcome, rewrite)


class _EndlessError(Exception):
    """The model passes a limit that holds on both engines."""


class _Failure(NamedTuple):
    error: Exception
    refusal: str

    @property
    def reason(self) -> str:
        if self.refusal or isinstance(self.error, RecordingError | LimitError | ModelError):
            return self.refusal or str(self.error)
        return (
            f"the model fails on symbolic values with {type(self.error).__name__}: {self.error}; "
            "use the functions of math, NumPy and wf.math on latents"
        )


def _with_either_scan(
    attempt: Callable[[_core.Recording], Recorded], limits: _core.Limits
) -> Recorded | _Failure:
    """A scan whose body needs the values of its inputs is recorded step by step."""
    for scan in (_scan_once, None):
        recording = _core.Recording(limits, scan)
        try:
            return attempt(recording)
        except _EndlessError as error:
            raise LimitError(*error.args) from None
        except ComputedGapError:
            raise
        except Exception as error:
            failure = _Failure(error, recording.refusal)
        finally:
            recording.close()
            views.release()
        if not recording.scanned:
            break
    return failure


def _record_rewritten(
    model: Model,
    attempt: Callable[[_core.Recording, Model], Recorded],
    limits: _core.Limits,
    first: Recorded | _Failure,
    rewrite: bool,
) -> Recorded:
    """Record through branches and the like. Any error may come from an arm that no run takes."""
    from worldfork import _masks  # most models never need it

    try:
        twin = _masks.twin(model) if rewrite else model
    except NotRewritable as refusal:
        if isinstance(first, Recorded):
            return first
        reason = f"{first.reason}. Its branches cannot be recorded, as {refusal}"
        raise _refusal(model, reason, first.error) from first.error
    session = _masks.Session(_masks.touch)

    def masked(recording: _core.Recording) -> Recorded:
        with session.attempt(recording):
            return attempt(recording, functools.partial(session.run, twin))

    while True:
        lessons = len(session.lessons)
        outcome = _with_either_scan(masked, limits)
        if isinstance(outcome, Recorded):
            return outcome
        if len(session.lessons) == lessons:
            break
    reason = outcome.refusal or session.explain(outcome.error) or outcome.reason
    frames = {
        frame.f_code.co_qualname for frame, _ in traceback.walk_tb(outcome.error.__traceback__)
    }
    for name in sorted(frames & session.unrewritten.keys()):
        reason += f". The branches in {name} cannot be recorded, as {session.unrewritten[name]}"
    raise _refusal(model, reason, outcome.error) from (None if outcome.refusal else outcome.error)


def _attempt(
    model: Model, args: tuple[Any, ...], reach: Reach, recording: _core.Recording, recorded: Model
) -> Recorded:
    """Record `recorded`, which is the model or its rewritten twin, and check it with the model."""
    with reach.forbid_unrecordable():
        leaves, layout = split(recording.call(recorded, args))
        graph = recording.finish(leaves)

    raised: list[Exception] = []

    def run() -> list[Any]:
        try:
            leaves, other = split(model(*args))
        except Exception as error:
            raised.append(error)
            raise
        if other != layout:
            raise ModelError("a return value of another form")
        return leaves

    with reach.forbid_unrecordable():
        gaps = graph.check(run)
    for signed, site in gaps.items():
        vet(model, args, site, signed)
    if recorded is not model and (own := next(filter(_is_deliberate, raised), None)):
        reason = f"the model raises {type(own).__name__} ({own}) in a branch on a latent"
        raise RecordingError(f"{_place(model, own)}: {reason}; to rule a run out, use wf.require")
    return Recorded(graph, layout, recording.hides_errors)


def _is_deliberate(error: Exception) -> bool:
    """Whether a `raise` or an `assert` of the model made it. A graph would lose its type."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or is_library(last.tb_frame.f_globals.get("__name__")):
        return False
    return dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


def _scan_once(recording: _core.Recording, step: Model, init: Any, xs: Any) -> Any:
    """`wf.scan`, with one call of `step` for all of `xs`; None leaves it to the plain loop."""
    sequences, x_structure = split_inputs(xs)
    carry, carry_structure = flatten(init)
    if len(sequences[0]) == 0 or any(map(_would_round, (*sequences, *carry))):
        return None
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


def _would_round(data: Any) -> bool:
    """Whether it holds integers that a double would round."""
    if isinstance(data, _core.Expr | Deferred):
        return False
    if isinstance(data, list | tuple):
        return any(_would_round(x) for x in data if type(x) is not float)
    if isinstance(data, int):
        return abs(data) >= _EXACT
    values = np.asarray(data[:: max(len(data) - 1, 1)] if isinstance(data, range) else data)
    return values.dtype.kind in "iu" and bool((np.abs(values, dtype=float) >= _EXACT).any())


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
