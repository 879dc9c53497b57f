"""What the implementations of NumPy's functions share."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, TypeAlias, TypeVar

import numpy as np

from worldfork._core import Expr, Primitives

Value: TypeAlias = Any
"""A number, an array or a symbolic one."""
Function = TypeVar("Function", bound=Callable[..., Any])

ops: Any = Primitives
elementwise: dict[str, Callable[..., Value]] = ops.elementwise()

FUNCTIONS: dict[Callable[..., Any], Callable[..., Value]] = {}
"""Each NumPy function that records, with its implementation."""


boxed_boolean: ContextVar[bool] = ContextVar("boxed_boolean", default=False)
"""Set when NumPy takes a symbolic boolean for an object. In an array of those, `+` is not `or`."""


class UnsupportedError(Exception):
    """Raised by an implementation for arguments that it cannot record. The text names them."""


class Deferred:
    """An array that holds its elements apart. Reading it gives a NumPy array or a symbolic one."""

    @abstractmethod
    def read(self) -> Value:
        """Its present value, as a copy."""


def implements(*targets: Callable[..., Any]) -> Callable[[Function], Function]:
    """Register the decorated function as the symbolic form of NumPy's `targets`."""

    def register(function: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(targets, function))
        return function

    return register


def as_array(value: Value) -> Value:
    """A symbolic value as it is; a container of them stacked; anything else as a NumPy value."""
    if isinstance(value, Expr) or (type(value) is np.ndarray and value.dtype.kind in "biuf"):
        return value
    return ops.array(value)


def cast(value: Value, dtype: Any) -> Value:
    """The value with the kind of `dtype`, unless that is None."""
    if dtype is None:
        return value
    dtype = np.dtype(dtype)
    if dtype not in (np.bool_, np.int32, np.int64, np.float64):
        raise UnsupportedError(f"the type {dtype}")
    return ops.convert(value, dtype.kind)


def as_number(value: Value) -> Value:
    """Booleans as integers."""
    value = as_array(value)
    return cast(value, int) if value.dtype.kind == "b" else value


def first_symbolic(values: Iterable[Any]) -> Expr | None:
    """The first symbolic value among `values` and the lists and tuples in them."""
    for value in values:
        found = first_symbolic(value) if isinstance(value, list | tuple) else value
        if isinstance(found, Expr):
            return found
    return None
