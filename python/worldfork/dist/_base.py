"""What every distribution has."""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias, get_args

import numpy as np

from worldfork import _core
from worldfork.dist._generator import RecordedGenerator
from worldfork.errors import OptionError, UnsupportedError

Value: TypeAlias = Any
"""A number, anything array-like, or a symbolic value."""
Shape: TypeAlias = int | Sequence[int]

Kind: TypeAlias = Literal[
    "real",
    "integer",
    "point",
    "simplex",
    "ordered",
    "counts",
    "correlation_factor",
    "positive_definite",
    "mixed",
]
_KINDS: tuple[Kind, ...] = get_args(Kind)  # in the order of the native Support::Kind


@dataclass(frozen=True)
class Support:
    """The values that a distribution can take, such as `Support("integer", low=0)`.

    Both bounds are included. "counts" sum to `high`, and "mixed" is "real" with atoms.
    """

    kind: Kind = "real"
    low: Value = -math.inf
    high: Value = math.inf

    def __post_init__(self) -> None:
        if self.kind not in _KINDS:
            raise OptionError(f"the kind of a support is one of {_KINDS}, not {self.kind!r}")

    @property
    def _code(self) -> int:
        return _KINDS.index(self.kind)


class _Undefined:
    """A moment that a subclass may define, or use as the name of a parameter."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> Value:
        if instance is None:
            raise AttributeError(self._name)  # or a dataclass would take this for a default
        raise UnsupportedError(f"{owner.__name__} has no {self._name}")


class Distribution:
    """The base of every distribution. Subclass it to write your own.

    Define `log_prob`. Add `support` unless it is the real line, `event_shape` if a value is a
    vector or a matrix, and `sample` for methods that draw. Keep parameters as attributes: they may
    be latents. Methods written with NumPy operations are recorded and differentiated.
    """

    support: Support = Support()
    event_shape: tuple[int, ...] = ()
    mean: Value = _Undefined()
    variance: Value = _Undefined()

    def log_prob(self, value: Value, /) -> Value:
        """The log density or log mass of each event in `value`; -inf outside the support."""
        raise UnsupportedError(f"{type(self).__name__} must define log_prob")

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...], /) -> Value:
        """A draw of shape `shape + event_shape`."""
        raise UnsupportedError(f"{type(self).__name__} has no sample method")

    def cdf(self, value: Value, /) -> Value:
        """The probability of at most `value`."""
        raise UnsupportedError(f"{type(self).__name__} has no cdf")

    def quantile(self, probability: Value, /) -> Value:
        """The least value in the support whose `cdf` reaches `probability`."""
        raise UnsupportedError(f"{type(self).__name__} has no quantile")


_CLASSES: dict[str, type[Native]] = {}
_FORMULAS = ("log_prob", "sample", "support", "cdf", "quantile")


def _add_constructor(cls: type[Native], family: str) -> None:
    """Calls of `cls` that give just the parameters of `family` will skip its `__init__`."""
    names = _core.parameter_names(family).split(", ")
    _, *listed = inspect.signature(cls.__init__).parameters.values()
    found = {
        p.name: (
            p.name,
            sys.maxsize if p.kind is p.KEYWORD_ONLY else position,
            None if p.default is p.empty else p.default,
        )
        for position, p in enumerate(listed)
    }
    if found.keys() >= {*names} and all(p.name in names or p.default is None for p in listed):
        _core.add_constructor(cls, family, [found[name] for name in names])


class Native(Distribution):
    """A distribution whose formulas are in the core. It keeps copies of its parameters."""

    __slots__ = ("_law",)
    _law: _core.Law

    def __init_subclass__(cls, variant: str | None = None) -> None:
        for name in _FORMULAS:
            if name in vars(cls):
                raise TypeError(
                    f"inference would ignore {cls.__name__}.{name}: subclass dist.Distribution, "
                    "and keep the built-in distribution as an attribute"
                )
        for family in (cls.__name__, variant or cls.__name__):
            if family not in _CLASSES:
                _CLASSES[family] = cls
                _add_constructor(cls, family)

    def log_prob(self, value: Value, /) -> Value:
        return self._law.log_prob(value)

    def sample(self, seed: Any = None, shape: Shape | None = None) -> Value:
        """A draw of shape `shape + event_shape`; `shape` defaults to `batch_shape`.

        `seed` is whatever `numpy.random.default_rng` takes. Inside a model this is no site, and
        the default is `wf.rng()`.
        """
        if isinstance(seed, RecordedGenerator):
            return seed.noise.draw(self._law, shape)
        return self._law.sample(int(_core.law_generator(seed).integers(1 << 63)), shape)

    def cdf(self, value: Value, /) -> Value:
        return self._law.cdf(value)

    def quantile(self, probability: Value, /) -> Value:
        return self._law.quantile(probability)

    @property
    def support(self) -> Support:  # type: ignore[override]
        """The values that it can take."""
        code, low, high = self._law.support()
        return Support(_KINDS[code], low, high)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape over which the parameters broadcast."""
        return self._law.batch_shape

    @property
    def event_shape(self) -> tuple[int, ...]:  # type: ignore[override]
        """The shape of one indivisible value."""
        return self._law.event_shape

    @property
    def mean(self) -> Value:
        """Of each element: infinite if it diverges, and NaN if it is undefined."""
        return self._law.mean()

    @property
    def variance(self) -> Value:
        """Of each element: infinite if it diverges, and NaN if it is undefined."""
        return self._law.variance()

    @property
    def parameters(self) -> dict[str, Value]:
        """Copies of the parameters, by name."""
        return dict(zip(self._law.parameter_names.split(", "), self._law.parameters, strict=False))

    def __repr__(self) -> str:
        return repr(self._law)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._law.name, self._law.parameters, self._law.parts)


_core.set_native_class(Native)


def wrap(law: _core.Law) -> Native:
    """The distribution with this law."""
    result = object.__new__(_CLASSES.get(law.name, Native))
    result._law = law
    return result


def _restore(name: str, parameters: list[Value], parts: list[Distribution]) -> Native:
    from worldfork.dist._convert import to_law

    return wrap(_core.native_law(name, *parameters, *map(to_law, parts)))


def only_one(distribution: Distribution, first: str, second: str) -> TypeError:
    """The error for giving both of two alternative parameters, or neither."""
    return TypeError(f"{type(distribution).__name__} takes exactly one of {first} and {second}")
