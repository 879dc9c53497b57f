"""The state of a run as a *form*, which is hashable, and the numbers and arrays that fill it."""

from __future__ import annotations

import collections
import functools
import json
import random
from collections.abc import Callable, Container, Iterable, Sequence
from types import BuiltinMethodType, CellType, FunctionType, MethodType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from worldfork import _core
from worldfork._checks.guard import attributes
from worldfork._core import Expr
from worldfork._frames.copying import SHARE, Rule, rule_for
from worldfork._live import iterators, views
from worldfork._live.frames import Entered, Scope
from worldfork._live.masked import masks
from worldfork._live.turn import UNKNOWN, NotResumable
from worldfork._state import is_shared, is_world_generator, private_copy
from worldfork._symbolic.base import ops
from worldfork.dist._base import Native, _restore
from worldfork.errors import ModelError

Form: TypeAlias = tuple[Any, ...]
"""A tag, then constants, `Ref`s and other forms."""

NUMBER, SCALAR, ARRAY = ("number",), ("scalar",), ("array",)
NONE, _MISSING, _UNKNOWN = ("constant", None), ("float", "nan"), ("unknown",)
CELL, NO_DEFAULTS = ("cell",), ("tuple", NONE, NONE)
_EXACT = 2**53
_DTYPES = (np.float64, np.int64, np.bool_)
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
_NULLS = ("NAType", "MaskedConstant")
_OWN_SLOTS: dict[type, tuple[str, ...]] = {
    kind: kind.__slots__ for kind in iterators.CLASSES
}  # a quicker way for the commonest
known_rule: Callable[[type], Rule] = functools.lru_cache(256)(rule_for)


class Ref:
    """An object that no run owns, by identity."""

    __slots__ = ("target",)

    def __init__(self, target: Any) -> None:
        self.target = target

    def __hash__(self) -> int:
        return id(self.target)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ref) and other.target is self.target


class Encoded(NamedTuple):
    form: Form
    leaves: list[Any]
    opaque: str | None = None
    """The type of an object in it that can only be copied whole."""
    streams: bool = False
    """Whether it holds a random generator with a state of its own."""


def encode(value: Any, outside: Container[int], *, is_item: bool = False) -> Encoded:
    """A snapshot of `value`, with its aliases. In an item, what is not finite is in the form."""
    encoder = _Encoder(outside, is_item, {})
    form = encoder.form(value)
    if encoder.aliased:  # known only now
        encoder = _Encoder(outside, is_item, encoder.aliased)
        form = encoder.form(value)
    return Encoded(form, encoder.leaves, encoder.opaque, encoder.streams)


def reseeded(form: Any) -> Any:
    """The same form, but its generators take their numbers from the run that decodes it."""
    match form:
        case ("constant", _):
            return form
        case ("generator", str()):
            return ("generator", None)
        case ("copy", Ref(target=random.Random() | np.random.RandomState()) as generator):
            return ("reseeded", generator)
    return tuple(map(reseeded, form)) if type(form) is tuple else form


class _Encoder:
    def __init__(self, outside: Container[int], is_item: bool, aliased: dict[int, Any]) -> None:
        self.aliased: dict[int, Any] = {}
        """The owners whose elements several arrays hold, by identity."""
        self._known_aliased = aliased
        self._owners: dict[int, Any] = {}
        self._flats: dict[int, Any] = {}
        self.leaves: list[Any] = []
        self.opaque: str | None = None
        self.streams = False
        self._outside, self._is_item = outside, is_item
        self._seen: dict[int, tuple[int, Any]] = {}

    def form(self, x: Any) -> Form:
        kind = type(x)
        if x is None:
            return NONE
        if kind is float or kind is np.float64:
            if self._is_item and x - x != 0:
                return _UNKNOWN if x is UNKNOWN else ("float", str(x))
            self.leaves.append(x)
            return NUMBER if kind is float else SCALAR
        if kind is int or kind is bool:
            if not -_EXACT < x < _EXACT:
                return ("constant", x)
            self.leaves.append(x)
            return NUMBER
        if kind is str:
            return ("constant", x)
        if kind is tuple:
            return ("tuple", *map(self.form, x))
        if id(x) in self._outside:
            return ("ref", Ref(x))
        if (slots := _OWN_SLOTS.get(kind)) is not None and id(x) not in self._seen:
            self._seen[id(x)] = len(self._seen), x
            fields = [part for name in slots for part in (name, self.form(getattr(x, name)))]
            return ("object", Ref(kind), *fields)
        if isinstance(x, Expr) and not x.ndim:
            return self._leaf(x, SCALAR if isinstance(x, _core.NumpyScalar) else NUMBER)
        if (seen := self._seen.get(id(x))) is not None:
            return ("again", seen[0])
        if (form := self._value(x, kind)) is not None:
            return form
        self._seen[id(x)] = len(self._seen), x
        return self._object(x, kind)

    def _leaf(self, x: Any, form: Form) -> Form:
        self.leaves.append(x)
        return form

    def _value(self, x: Any, kind: type) -> Form | None:
        """The form of what has no identity to keep."""
        if kind in (list, dict):
            return None
        if kind is FunctionType:
            return None if x.__closure__ or "<" in x.__qualname__ else ("ref", Ref(x))
        if isinstance(x, np.integer | np.floating | np.bool_) and kind is not np.timedelta64:
            if kind not in _DTYPES and not self._is_item:  # its arithmetic rounds or wraps
                return ("narrow", x.dtype.str, x.tobytes().hex())
            plain = self.form(float(x) if isinstance(x, np.floating) else x.item())
            return SCALAR if plain is NUMBER else plain
        if kind.__name__ in _NULLS:
            return _MISSING
        if kind is range or kind is slice:
            return (kind.__name__, *map(self.form, (x.start, x.stop, x.step)))
        if kind is functools.partial:
            return ("partial", *map(self.form, (x.func, x.args, x.keywords)))
        if kind is MethodType:
            return ("method", self.form(x.__func__), self.form(x.__self__))
        if kind is BuiltinMethodType and isinstance(
            x.__self__, list | dict | set | collections.deque | np.ndarray
        ):
            return ("bound", self.form(x.__self__), x.__name__)
        if isinstance(x, tuple) and hasattr(kind, "_make"):
            return ("record", Ref(kind), *map(self.form, x))
        if isinstance(x, Native) and kind.__name__ != "Block" and is_library_class(kind):
            law = x._law
            return ("law", law.name, self.form(tuple(law.parameters)), self.form(tuple(law.parts)))
        if isinstance(x, Expr | Native | random.Random | np.random.Generator):
            return None
        shared = (
            isinstance(x, type | BuiltinMethodType) or is_shared(x) or known_rule(kind) is SHARE
        )
        return ("ref", Ref(x)) if shared else None

    def _object(self, x: Any, kind: type) -> Form:
        if kind is list:
            return ("list", *map(self.form, x))
        if kind is FunctionType:
            return self._function(x)
        if kind is dict:
            return ("dict", *(f for k, v in x.items() for f in (self._key(k), self.form(v))))
        if kind is collections.deque:
            return ("deque", x.maxlen, *map(self.form, x))
        if not self._is_item and (form := self._view(x)):
            return form
        if isinstance(x, Expr):
            return self._leaf(Expr(x), ARRAY)
        if (found := masks()) and isinstance(x, found.buffers.Buffer):
            return self._leaf(x.read(), ARRAY)
        if isinstance(x, np.ndarray) and (form := self._array(x)):
            return form
        if isinstance(x, np.random.Generator):
            return ("generator", self._stream(x))
        self.streams |= isinstance(x, random.Random | np.random.RandomState)
        if kind is Entered and not isinstance(x.manager, Scope):
            raise NotResumable(f"it waits inside a `with` on a {type(x.manager).__qualname__}")
        if isinstance(known_rule(kind), tuple) and not isinstance(x, Native):
            fields = attributes(x).items()
            return ("object", Ref(kind), *(f for k, v in fields for f in (k, self.form(v))))
        self.opaque = kind.__qualname__
        try:
            return ("copy", Ref(private_copy(x, self.opaque)))
        except ModelError:
            raise NotResumable(f"it holds a {self.opaque}, which cannot be copied") from None

    def _stream(self, x: np.random.Generator) -> str | None:
        if is_world_generator(x) or type(x.bit_generator).__name__ not in _BIT_GENERATORS:
            return None
        self.streams = True
        return json.dumps(x.bit_generator.state, default=np.ndarray.tolist)

    def _view(self, x: Any) -> Form | None:
        owner = views.owner_of(x)
        key = id(owner)
        if owner is None or key in self._outside or not x.size or x is self._flats.get(key):
            return None
        if key not in self._known_aliased:
            (self.aliased if key in self._owners else self._owners)[key] = owner
            return None
        window = views.window_of(x, owner)
        if window is None:
            self.opaque = "view of an array"
            return None
        if key not in self._flats:
            self._flats[key] = views.flattened(owner)
        return ("view", self.form(self._flats[key]), *window)

    def _function(self, x: FunctionType) -> Form:
        """Its cells come before their contents, which may lead back to it."""
        cells: list[Form] = []
        fresh = []
        for cell in x.__closure__ or ():
            if id(cell) in self._outside or id(cell) in self._seen:
                cells.append(self.form(cell))
            else:
                self._seen[id(cell)] = len(self._seen), cell
                cells.append(CELL)
                fresh.append(cell)
        contents = tuple(map(self._contents, fresh))
        given = x.__defaults__, x.__kwdefaults__
        defaults = self.form(given) if any(given) else NO_DEFAULTS
        return ("function", Ref(x.__code__), Ref(x.__globals__), tuple(cells), contents, defaults)

    def _contents(self, cell: CellType) -> Form:
        try:
            contents = cell.cell_contents
        except ValueError:
            return NONE
        return self.form(contents)

    def _key(self, key: Any) -> Form:
        return ("constant", key) if type(key) in (int, bool) else self.form(key)

    def _array(self, x: Any) -> Form | None:
        if self._is_item and isinstance(x, np.ma.MaskedArray) and x.dtype.kind in "biuf":
            x = np.ma.filled(x.astype(float), np.nan)
        if type(x) is not np.ndarray:
            return None
        if x.dtype == object and any(isinstance(element, Expr) for element in x.flat):
            return self._leaf(ops.array(x), ARRAY)
        if x.dtype.kind not in "biuf":
            return None
        if self._is_item and x.dtype not in _DTYPES:
            x = x.astype(float if x.dtype.kind == "f" else int)
        if self._is_item and x.dtype.kind == "f":
            x = np.where(np.isnan(x), np.nan, x)  # a gap, whatever made it
        if (
            x.dtype in _DTYPES
            and x.ndim
            and x.size
            and not (self._is_item and not np.isfinite(x).all())
            and not (x.dtype.kind == "i" and np.abs(x, dtype=float).max() >= _EXACT)
        ):
            return self._leaf(x.copy(), ARRAY)
        return ("table", x.dtype.str, x.shape, x.tobytes().hex())


def is_library_class(kind: type) -> bool:
    return kind.__module__.startswith("worldfork.")


def decode(form: Form, leaves: Iterable[Any]) -> Any:
    """A new copy of what was encoded, with these numbers and arrays."""
    return _Decoder(leaves).value(form)


class _Decoder:
    def __init__(self, leaves: Iterable[Any]) -> None:
        self._next = iter(leaves).__next__
        self._seen: list[Any] = []

    def value(self, form: Form) -> Any:
        return _DECODERS[form[0]](self, form)

    def _new(self, x: Any) -> Any:
        self._seen.append(x)
        return x

    def _all(self, forms: Sequence[Form]) -> list[Any]:
        return [None if form is NONE else _DECODERS[form[0]](self, form) for form in forms]

    def _number(self, form: Form) -> Any:
        x = self._next()
        return x if type(x) in (float, int) or not isinstance(x, np.generic) else x.item()

    def _scalar(self, form: Form) -> Any:
        x = self._next()
        return ops.array(x) if isinstance(x, Expr) else np.asarray(x)[()]

    def _array(self, form: Form) -> Any:
        x = self._next()
        return self._new(Expr(x) if isinstance(x, Expr) else x.copy())

    def _view(self, form: Form) -> Any:
        index = len(self._seen)
        self._seen.append(None)
        self._seen[index] = views.Window(*form[2:]).on(self.value(form[1]))
        return self._seen[index]

    def _table(self, form: Form) -> Any:
        return self._new(np.frombuffer(bytes.fromhex(form[3]), form[1]).reshape(form[2]).copy())

    def _list(self, form: Form) -> Any:
        result = self._new([])
        result += self._all(form[1:])
        return result

    def _deque(self, form: Form) -> Any:
        result = self._new(collections.deque(maxlen=form[1]))
        result += self._all(form[2:])
        return result

    def _dict(self, form: Form) -> Any:
        result = self._new({})
        parts = self._all(form[1:])
        result.update(zip(parts[::2], parts[1::2], strict=True))
        return result

    def _function(self, form: Form) -> Any:
        _, code, namespace, cells, contents, defaults = form
        index = len(self._seen)
        self._seen.append(None)
        closure = tuple([self._new(CellType()) if c == CELL else self.value(c) for c in cells])
        fresh = self._seen[index + 1 :]
        self._seen[index] = function = FunctionType(code.target, namespace.target, closure=closure)
        for cell, value in zip(fresh, self._all(contents), strict=True):
            cell.cell_contents = value
        if defaults != NO_DEFAULTS:
            function.__defaults__, function.__kwdefaults__ = self.value(defaults)
        return function

    def _object(self, form: Form) -> Any:
        result = self._new(object.__new__(form[1].target))
        for name, value in zip(form[2::2], form[3::2], strict=True):
            object.__setattr__(result, name, self.value(value))
        return result

    def _bound(self, form: Form) -> Any:
        owner = self.value(form[1])
        if not isinstance(owner, list | dict | set | collections.deque | np.ndarray) or form[
            2
        ].startswith("_"):
            raise TypeError(f"a {type(owner).__name__} has no method {form[2]!r} to keep")
        return getattr(owner, form[2])

    def _generator(self, form: Form) -> Any:
        if form[1] is None:
            return self._new(_core.rng())
        state = json.loads(form[1])
        bits = getattr(np.random, _BIT_GENERATORS[_BIT_GENERATORS.index(state["bit_generator"])])(0)
        bits.state = state
        return self._new(np.random.Generator(bits))

    def _copy(self, form: Form) -> Any:
        return self._new(private_copy(form[1].target, "a variable"))

    def _reseeded(self, form: Form) -> Any:
        result = self._copy(form)
        result.seed(int(_core.rng().integers(2**32)))
        return result


def _partial(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return functools.partial(function, *args, **keywords)


_DECODERS: dict[str, Callable[[_Decoder, Form], Any]] = {
    "constant": lambda _, form: form[1],
    "float": lambda _, form: float(form[1]),
    "unknown": lambda _, form: UNKNOWN,
    "ref": lambda _, form: form[1].target,
    "again": lambda d, form: d._seen[form[1]],
    "tuple": lambda d, form: tuple(d._all(form[1:])),
    "record": lambda d, form: form[1].target._make(d._all(form[2:])),
    "range": lambda d, form: range(*d._all(form[1:])),
    "slice": lambda d, form: slice(*d._all(form[1:])),
    "method": lambda d, form: MethodType(*d._all(form[1:])),
    "law": lambda d, form: _restore(form[1], *d._all(form[2:])),
    "generator": _Decoder._generator,
    "narrow": lambda _, form: np.frombuffer(bytes.fromhex(form[2]), form[1])[0],
    "number": _Decoder._number,
    "scalar": _Decoder._scalar,
    "array": _Decoder._array,
    "view": _Decoder._view,
    "table": _Decoder._table,
    "list": _Decoder._list,
    "deque": _Decoder._deque,
    "dict": _Decoder._dict,
    "function": _Decoder._function,
    "partial": lambda d, form: _partial(*d._all(form[1:])),
    "object": _Decoder._object,
    "bound": _Decoder._bound,
    "copy": _Decoder._copy,
    "reseeded": _Decoder._reseeded,
}
