"""Distributions made from others, and the point mass."""

import math
import operator
from collections.abc import Iterable

from worldfork._core import Law, native_law
from worldfork.dist._base import Distribution, Native, Shape, Value
from worldfork.dist._convert import to_law
from worldfork.errors import DataError


class Delta(Native):
    """All the mass at `value`."""

    def __init__(self, value: Value) -> None:
        self._law = native_law("Delta", value)


class Truncated(Native):
    """`d`, given that it lies from `low` to `high`, both included."""

    def __init__(self, d: Distribution, *, low: Value = None, high: Value = None) -> None:
        self._law = _bounded("Truncated", d, low, high)


class Censored(Native):
    """`d`, with values beyond `low` or `high` reported as that bound.

    An observation at a bound has the probability of the whole tail.
    """

    def __init__(self, d: Distribution, *, low: Value = None, high: Value = None) -> None:
        self._law = _bounded("Censored", d, low, high)


class Ordered(Native):
    """Draws from `d`, sorted.

    Their number is `shape`, or else the last axis of the site's `shape=` or of `d`'s parameters.
    If those parameters differ along that axis, the density is the product of the entries' own on
    increasing vectors: it is not normalised and cannot be drawn from.
    """

    def __init__(self, d: Distribution, *, shape: Shape | None = None) -> None:
        length = 0
        if shape is not None:
            extents = tuple(shape) if isinstance(shape, Iterable) else (shape,)
            if len(extents) != 1 or extents[0] < 1:
                raise DataError(f"the shape of Ordered is one positive length, not {shape!r}")
            length = operator.index(extents[0])
        self._law = native_law("Ordered", length, to_law(d))


class Mixture(Native):
    """A draw from one of `components`, chosen by `weights`, whose last axis sums to one.

    `components` is a sequence of distributions, or one distribution whose last batch axis runs
    over the components. A `Delta` among them makes a zero-inflated or hurdle model.
    """

    def __init__(self, weights: Value, components: Distribution | Iterable[Distribution]) -> None:
        parts = components if isinstance(components, Iterable) else [components]
        self._law = native_law("Mixture", weights, *map(to_law, parts))


def _bounded(family: str, d: Distribution, low: Value, high: Value) -> Law:
    return native_law(
        family, -math.inf if low is None else low, math.inf if high is None else high, to_law(d)
    )
