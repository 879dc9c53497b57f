"""A loop whose body is recorded once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from worldfork import _core
from worldfork._tree import LEAF, Structure, flatten, unflatten
from worldfork.errors import DataError, ModelError

Carry = TypeVar("Carry")


def scan(
    step: Callable[[Carry, Any], tuple[Carry, Any]], init: Carry, xs: Any
) -> tuple[Carry, Any]:
    """Run `carry, out = step(carry, x)` for each `x` of `xs`; return the last carry and the outs.

    A site `"x"` in step `t` has the address `("x", t)`. `xs` is an array, list, range or series, or
    a tuple, dict or dataclass of those, which are stepped through together. Each number or array in
    `out` is stacked along a new first axis; with no steps, the outs are None.
    """
    recorded: Any = _core.recorded_scan(step, init, xs)
    if recorded is not None:
        return recorded  # type: ignore[no-any-return]
    sequences, structure = split_inputs(xs)
    carry, outs = init, []
    for t, row in enumerate(zip(*sequences, strict=True)):
        x = row[0] if structure is LEAF else unflatten(structure, row)
        _core.enter_step(t)
        try:
            carry, out = split_result(step(carry, x))
        finally:
            _core.leave_step()
        outs.append(out)
    return carry, _stack(outs)


def split_inputs(xs: Any) -> tuple[list[Any], Structure]:
    """The sequences in `xs`, all of one length, and the structure of one step's `x`."""
    sequences, structure = flatten(xs, is_leaf=_is_sequence)
    # Iterating over a data frame would give its columns.
    sequences = [np.asarray(s) if hasattr(s, "columns") else s for s in sequences]
    try:
        lengths = {len(sequence) for sequence in sequences}
    except TypeError:
        lengths = set()
    if not lengths:
        raise DataError(f"wf.scan needs an array, list or range to step through, not {xs!r}")
    if len(lengths) > 1:
        raise DataError(f"the inputs of wf.scan have different lengths: {sorted(lengths)}")
    return sequences, structure


def split_result(result: Any) -> tuple[Any, Any]:
    """The carry and the out that a step returned."""
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise ModelError("the step of wf.scan must return a pair, (carry, out)")
    return result[0], result[1]


def _is_sequence(node: Any) -> bool:
    if type(node) is tuple:
        return all(item is None or np.isscalar(item) for item in node)
    return isinstance(node, list)


def _stack(outs: list[Any]) -> Any:
    if all(out is None for out in outs):
        return None
    leaves, structure = flatten(outs[0])
    columns: list[list[Any]] = [[] for _ in leaves]
    for t, out in enumerate(outs):  # one at a time, or the garbage collector visits them all often
        row, own = flatten(out)
        if own != structure:
            raise ModelError(f"the out of wf.scan has another structure at step {t} than at step 0")
        for column, leaf in zip(columns, row, strict=True):
            column.append(leaf)
    return unflatten(structure, map(_stack_leaves, columns))


def _stack_leaves(leaves: list[Any]) -> Any:
    if all(type(leaf) is float for leaf in leaves):
        return np.array(leaves)
    return np.stack(leaves)
