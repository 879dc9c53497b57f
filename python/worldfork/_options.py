"""Checks and conversions for the options that algorithms share."""

import enum
import operator
from typing import Any, Literal, SupportsIndex, TypeAlias, TypeVar

import numpy as np

from worldfork import _core
from worldfork.errors import OptionError

Engine: TypeAlias = Literal["auto", "graph", "worlds"]
Seed: TypeAlias = Any  # whatever numpy.random.default_rng takes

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
    if not isinstance(value, int | float | np.integer | np.floating):
        raise OptionError(f"{option} must be a number, not {value!r}")
    return float(value)


def choice(option: str, value: str, members: type[_Member]) -> _Member:
    """The member of an enumeration that `value` names."""
    if value not in members.__members__:
        names = ", ".join(map(repr, members.__members__))
        raise OptionError(f"{option} must be one of {names}, not {value!r}")
    return members[value]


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
