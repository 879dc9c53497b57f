"""Lets the engines treat a user's distribution as a formula and parameters."""

from typing import Any

import numpy as np

from worldfork import _core
from worldfork._tree import LEAF, Structure, flatten, unflatten
from worldfork.dist._base import Distribution, Support, Value
from worldfork.dist._generator import RecordedGenerator
from worldfork.errors import ModelError

_LEAVES = frozenset({float, int, np.float64, np.ndarray})


class Recipe:
    """A distribution taken apart, so that it can be built again with other parameters.

    Floats, float arrays and symbolic values among its attributes, in containers too, are the
    parameters. Distributions among them are the parts. Other arrays are copied.
    """

    recorded_generator = RecordedGenerator

    def __init__(self, d: Distribution) -> None:
        self._type = type(d)
        self.name = self._type.__name__
        attributes = _attributes(d)
        self._attribute_names = frozenset(attributes)
        if not self.defines("log_prob"):
            raise ModelError(f"{self.name} must define log_prob")

        self._leaves, self._structure, owners = _taken_apart(attributes)
        self._parameter_places = [i for i, x in enumerate(self._leaves) if _is_parameter(x)]
        self._part_places = [i for i, x in enumerate(self._leaves) if _is_part(x)]
        self.parameters = [self._leaves[i] for i in self._parameter_places]
        self.parts = [self._leaves[i] for i in self._part_places]
        self.parameter_names = ", ".join(owners[i] for i in self._parameter_places)
        for i in self._parameter_places + self._part_places:
            self._leaves[i] = None
        self._leaves = [x.copy() if isinstance(x, np.ndarray) else x for x in self._leaves]

        support = d.support
        if not isinstance(support, Support):
            raise ModelError(f"{self.name}.support must be a dist.Support, not {support!r}")
        self.discrete = support.kind in ("integer", "counts")
        self.event_shape = d.event_shape
        self.batch_shape = attributes.get("batch_shape", getattr(d, "batch_shape", None))
        if self.batch_shape is None:
            self.batch_shape = self._terms_of_one_event(d, attributes)

    def defines(self, name: str) -> bool:
        """Whether the distribution has its own `name`."""
        owners = self._type.__mro__[: self._type.__mro__.index(Distribution)]
        return name in self._attribute_names or any(name in vars(owner) for owner in owners)

    def build(self, parameters: list[Value], parts: list[Distribution]) -> Distribution:
        """The distribution with these in place of its own."""
        leaves = self._leaves.copy()
        for place, value in zip(
            self._parameter_places + self._part_places, parameters + parts, strict=True
        ):
            leaves[place] = self.argument(value)
        result = object.__new__(self._type)
        for name, value in unflatten(self._structure, leaves).items():
            object.__setattr__(result, name, value)
        return result

    @staticmethod
    def argument(value: Value) -> Value:
        """A float becomes NumPy's, so that dividing by zero means the same on both engines."""
        return np.float64(value) if type(value) is float else value

    @staticmethod
    def generator(seed: int) -> np.random.Generator:
        return np.random.default_rng(seed)

    def _terms_of_one_event(self, d: Distribution, attributes: dict[str, Any]) -> tuple[int, ...]:
        """Only the formula knows which axes of an array attribute are batch axes."""
        if not self.parts and all(map(_is_scalar, attributes.values())):
            return ()
        with np.errstate(all="ignore"):
            probe = _core.support_interior(d.support, self.event_shape)
            return np.shape(d.log_prob(self.argument(probe)))


def _attributes(d: Distribution) -> dict[str, Any]:
    state: Any = object.__getstate__(d)  # with slots, a pair of dicts
    if isinstance(state, tuple):
        return {**(state[0] or {}), **state[1]}
    return dict(state or {})


def _taken_apart(attributes: dict[str, Any]) -> tuple[list[Any], Structure, list[str]]:
    """The leaves, their structure, and the attribute that each is in."""
    if _LEAVES.issuperset(map(type, attributes.values())):
        names = tuple(attributes)
        return [*attributes.values()], Structure(dict, names, (LEAF,) * len(names)), [*names]
    owners = [name for name, x in attributes.items() for _ in flatten(x, _is_part)[0]]
    return *flatten(attributes, _is_part), owners


def _is_part(value: object) -> bool:
    return isinstance(value, Distribution)


def _is_parameter(value: Any) -> bool:
    if type(value) is np.ndarray:
        return bool(value.dtype == np.float64)
    return isinstance(value, float | _core.Expr)


def _is_scalar(value: object) -> bool:
    return value is None or isinstance(value, int | float | str) or getattr(value, "shape", 0) == ()
