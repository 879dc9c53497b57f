"""Finds the handlers that expect an operation to raise, where a graph would give NaN instead."""

from __future__ import annotations

import dis
import functools
import itertools
from types import CodeType, FrameType

REMEMBERED = 8192
"""For how many functions a reading of their bytecode is kept."""

_ARITHMETIC_ERRORS = frozenset(
    {"ArithmeticError", "FloatingPointError", "LinAlgError", "OverflowError", "ZeroDivisionError"}
    | {"IndexError"}
)
_BROAD_ERRORS = frozenset({"BaseException", "Exception", "LookupError", "ValueError"})
_PARTIAL_OPERATORS = frozenset({"/", "//", "%", "**"})
_PARTIAL_NAMES = frozenset(
    {"math", "linalg", "cholesky", "solve", "inv", "take", "divmod", "pow", "round", "odeint"}
)


@functools.lru_cache(REMEMBERED)
def _handlers(code: CodeType) -> dict[str, int | None]:
    """The line of each name in an `except` clause."""
    handlers: dict[str, int | None] = {}
    named: dict[str, int | None] = {}
    untested = False  # in a handler that takes every exception, as `finally` does
    for before, step in itertools.pairwise(dis.get_instructions(code)):
        line = step.positions.lineno if step.positions else None
        if step.opname == "CHECK_EXC_MATCH":
            handlers |= named
        elif (before.opname, step.opname) == ("PUSH_EXC_INFO", "POP_TOP") or (
            untested and before.opname == "POP_EXCEPT" and step.opname != "RERAISE"
        ):
            handlers["BaseException"] = line
        if step.opname in ("PUSH_EXC_INFO", "CHECK_EXC_MATCH", "WITH_EXCEPT_START"):
            untested = step.opname == "PUSH_EXC_INFO"
        if step.opcode in dis.hasname:
            named[step.argval] = line
        elif not step.opname.startswith(("LOAD_", "BUILD_TUPLE")):
            named = {}
    return handlers


def caught_arithmetic_error(code: CodeType) -> str | None:
    """The place and the name of the first that an `except` clause of `code` names."""
    if not _ARITHMETIC_ERRORS.isdisjoint(code.co_names):
        for name, line in _handlers(code).items():
            if name in _ARITHMETIC_ERRORS:
                return f"{code.co_filename}:{line}: the model catches {name}"
    return None


@functools.lru_cache(REMEMBERED)
def guarded_lines(code: CodeType) -> set[int | None]:
    """The lines where a broad handler, such as `except Exception`, may take an arithmetic error."""
    if not code.co_exceptiontable:
        return set()
    if "suppress" not in code.co_names and _BROAD_ERRORS.isdisjoint(_handlers(code)):
        return set()
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    return {
        line
        for start, end, line in code.co_lines()
        if any(start < entry.end and entry.start < end for entry in entries)
    }


@functools.lru_cache(REMEMBERED)
def partial_lines(code: CodeType) -> frozenset[int | None]:
    """The lines with an operation that raises for some numbers."""
    return frozenset(
        step.positions.lineno
        for step in dis.get_instructions(code)
        if step.positions
        and (
            (step.opname == "BINARY_OP" and step.argrepr.rstrip("=") in _PARTIAL_OPERATORS)
            or (step.opcode in dis.hasname and step.argval in _PARTIAL_NAMES)
        )
    )


def is_guarded(frame: FrameType | None, guarded: dict[CodeType, set[int | None]]) -> bool:
    """Whether `frame`, or one that called it, stands on a guarded line."""
    while frame is not None and frame.f_lineno not in guarded.get(frame.f_code, ()):
        frame = frame.f_back
    return frame is not None
