"""Checks and conversions for the options that algorithms share."""

import enum
import operator
from collections.abc import Collection
from numbers import Real
from typing import Any, Literal, SupportsIndex, TypeAlias, TypeVar

import numpy as np

from worldfork import _core
from worldfork.errors import OptionError

Engine: TypeAlias = Literal["auto", "graph", "worlds"]
Seed: TypeAlias = Any  # whatever numpy.random.default_rng takes

_Kind = TypeVar("_Kind")
_Member = TypeVar("_Member", bound=enum.Enum)


def count(option: str, value: SupportsIndex | float, least: int = 1) -> int:
    """A whole number, which may be written like 1e4."""
    whole = int(value) if isinstance(value, float) and value.is_integer() else value
    if isinstance(whole, bool) or not isinstance(whole, int | np.integer):
        raise OptionError(f"{option} must be a whole number, not {value!r}")
    if not least <= whole < 2**63:
        raise OptionError(f"{option} must be at least {least} and below 2**63, not {value!r}")
    return operator.index(whole)


def number(option: str, value: object) -> float:
    """A real number."""
    if not isinstance(value, Real):
        raise OptionError(f"{option} must be a number, not {value!r}")
    return float(value)


def check_among(option: str, value: object, names: Collection[str]) -> None:
    if value not in names:
        raise OptionError(f"{option} must be one of {', '.join(map(repr, names))}, not {value!r}")


def choice(option: str, value: str, members: type[_Member]) -> _Member:
    """The member of an enumeration that `value` names."""
    check_among(option, value, members.__members__)
    return members[value]


def instance(option: str, value: object, kind: type[_Kind], described: str) -> _Kind:
    """`value`, which is of this kind."""
    if not isinstance(value, kind):
        raise OptionError(f"{option} must be {described}, not {value!r}")
    return value


def native_kernel(option: str, value: object) -> _core.Kernel:
    return instance(option, value, _core.Kernel, "a kernel from wf.kernels")


def check_function(option: str, function: object) -> str:
    """Its name, for messages."""
    if not callable(function):
        raise OptionError(f"{option} must be a function, not {function!r}")
    return getattr(function, "__name__", repr(function))


def native_seed(seed: Seed) -> int | None:
    """A 64-bit seed. A small integer is its own, as it is in C++.

    Inside a model, None takes one from the run.
    """
    if seed is None:
        return _core.inner_seed()
    if isinstance(seed, int | np.integer) and 0 <= seed < 2**64:
        return int(seed)
    try:
        return int(np.random.default_rng(seed).integers(2**64, dtype=np.uint64))
    except (TypeError, ValueError) as error:
        raise OptionError(f"seed cannot be {seed!r}: {error}") from None
