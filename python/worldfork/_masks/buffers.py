"""Stands for a NumPy array that the model writes latents into."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from worldfork._core import Expr
from worldfork._masks.elements import Elements
from worldfork._masks.journal import touch
from worldfork._masks.session import current, refuse, root_of
from worldfork._symbolic import indexing
from worldfork._symbolic.base import Deferred, Value, as_array, first_symbolic

_VIEWS = (np.reshape, np.ravel, np.transpose, np.squeeze, np.swapaxes, np.expand_dims, np.flip)
WRITERS = (np.copyto, np.put, np.place, np.putmask, np.put_along_axis, np.fill_diagonal)
_ARITHMETIC = (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
)
_OTHER_OPERATORS = ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert", "contains")


class Buffer(Deferred):
    """A view of `elements`. NumPy's own views of their slots give it NumPy's aliasing."""

    __array_priority__ = 1000
    __pandas_priority__ = 5000

    def __init__(self, elements: Elements, slots: Any) -> None:
        self.elements, self.slots = elements, slots
        self.dtype, self.shape = elements.dtype, slots.shape
        self.ndim, self.size = slots.ndim, slots.size

    def read(self) -> Value:
        return self.elements.read(self.slots)

    def _moved(self, slots: Any) -> Value:
        if slots.ndim and root_of(slots) is self.elements.slots:
            return Buffer(self.elements, slots)
        return self.elements.read(slots)

    def __getitem__(self, key: Any) -> Value:
        if type(key) is int or not is_latent(key := plain(key)):
            return self._moved(self.slots[key])
        return look_up(self.read(), key, self.elements)

    def __setitem__(self, key: Any, value: Value) -> None:
        if type(key) is not int and is_latent(key := plain(key)):
            whole: Value = current().recording.placeholder(self.read())
            whole[key] = plain(value)
            key, value = ..., whole
        touch(self.elements)
        self.slots[key] = self.elements.add(value)

    def __len__(self) -> int:
        return len(self.slots)

    def __iter__(self) -> Iterator[Value]:
        return map(self._moved, self.slots)

    def __bool__(self) -> bool:
        return bool(self.read())

    def __repr__(self) -> str:
        return repr(self.read())

    def __copy__(self) -> Value:
        return self.read()

    def __deepcopy__(self, _: Any) -> Value:
        return self.read()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("flat", "put", "resize", "partition", "view"):
            raise AttributeError(name)
        return getattr(self.read(), name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.asarray(self.read(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "at":
            refuse(f"uses {ufunc.__name__}.at on an array of latents; use a loop")
        (out,) = options.pop("out", (None,))
        return _into(out, getattr(ufunc, method)(*plain(inputs), **options))

    def __array_function__(self, function: Any, _: Any, args: Any, options: Any) -> Any:
        if function in _VIEWS and args and args[0] is self:
            return self._moved(function(self.slots, *args[1:], **options))
        if function in WRITERS:
            refuse(f"uses {function.__name__} on an array of latents; use item assignment")
        out = options.pop("out", None)
        return _into(out, function(*plain(args), **{k: plain(v) for k, v in options.items()}))

    @property
    def T(self) -> Value:
        return self._moved(self.slots.T)

    def reshape(self, *shape: Any, **options: Any) -> Value:
        return self._moved(self.slots.reshape(*shape, **options))

    def transpose(self, *axes: Any) -> Value:
        return self._moved(self.slots.transpose(*axes))

    def ravel(self, order: Any = "C") -> Value:
        return self._moved(self.slots.ravel(order))

    def fill(self, value: Value) -> None:
        self[...] = value

    def sort(self, axis: int = -1) -> None:
        self[...] = np.sort(self.read(), axis)


def _into(out: Value, result: Value) -> Value:
    if out is None:
        return result
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise TypeError(f"cannot cast a result of {result.dtype} to {out.dtype} in place")
    out[...] = result
    return out


def _install_operators() -> None:
    def forward(function: Callable[..., Value]) -> Callable[..., Value]:
        return lambda *operands: function(*plain(operands))

    def reflected(function: Callable[..., Value]) -> Callable[..., Value]:
        return lambda self, other: function(other, self.read())

    def in_place(function: Callable[..., Value]) -> Callable[..., Value]:
        return lambda self, other: _into(self, function(self.read(), plain(other)))

    for name in (*_ARITHMETIC, *_OTHER_OPERATORS):
        function = getattr(operator, f"__{name}__")
        setattr(Buffer, f"__{name}__", forward(function))
        if name in _ARITHMETIC:
            setattr(Buffer, f"__r{name}__", reflected(function))
            setattr(Buffer, f"__i{name}__", in_place(function))


_install_operators()


def plain(value: Any) -> Any:
    """`value` with each buffer in it, or in its lists and tuples, read."""
    if isinstance(value, Buffer):
        return value.read()
    return type(value)(map(plain, value)) if type(value) in (list, tuple) else value


def is_latent(value: Any) -> bool:
    """Whether `value` is symbolic, or a list or tuple with something symbolic in it."""
    return first_symbolic((value,)) is not None


def look_up(array: Value, key: Any, owner: object) -> Value:
    """`array[key]` for a latent key. Where NumPy would give a view of `owner`, this is a copy."""
    result = indexing.picked(array, indexing.get(as_array(array), key))
    if not result.ndim:
        return result
    result = Expr(result)
    parts = key if isinstance(key, tuple) else (key,)
    if all(isinstance(part, slice) or np.ndim(part) == 0 for part in parts):
        current().tie(result, owner)
    return result


def adopt(array: Any, spot: int) -> Value:
    """Note where an array was made. It becomes a buffer if those made there take latents."""
    session, root = current(), root_of(array)
    known = session.origins.get(id(root))
    if (known and known[0]() is root) or array.dtype.kind not in "biuf" or not array.ndim:
        return array
    if spot in session.lessons:
        elements = Elements(array)
        return Buffer(elements, elements.slots.reshape(array.shape))
    session.origins[id(root)] = weakref.ref(root), spot
    return array
