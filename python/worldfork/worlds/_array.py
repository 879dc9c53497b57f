"""A NumPy array on copy-on-write pages."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from worldfork import _core
from worldfork.errors import DataError
from worldfork.worlds._system import System


class Part(np.ndarray[Any, Any]):
    """Elements read from an `Array`. A write to them would be lost, so they are read-only, and an
    operator such as `+=` gives a new array, as `array[2:5] += 1` needs."""

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **options: Any) -> Any:
        if method == "at" and isinstance(inputs[0], Part) and not inputs[0].flags.writeable:
            raise ValueError("a part of a wf.worlds.Array is read-only; assign through the array")
        if "out" in options:
            options["out"] = tuple(map(_plain, options["out"]))
        return getattr(ufunc, method)(*map(_plain, inputs), **options)


def _plain(value: Any) -> Any:
    return value.view(np.ndarray) if isinstance(value, Part) else value


def _out_of_place(name: str) -> Any:
    change = getattr(np.ndarray, name)
    return lambda self, other: change(self if self.flags.writeable else np.array(self), other)


for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():  # noqa: SIM905
    setattr(Part, f"__i{_name}__", _out_of_place(f"__i{_name}__"))


class Array(System[_core.Pages]):
    """An array that forks at no cost, whatever its size. A write copies the 4 kB pages under it.

    It starts as a copy of `values`, and takes any NumPy index. A read gives a number or a read-only
    copy, never a view: write `a[i, j] = x` or `a[i] += x`, not `a[i][j] = x`.
    """

    def __init__(self, values: ArrayLike, dtype: DTypeLike | None = None) -> None:
        if np.ma.is_masked(values):
            raise DataError("an Array has no mask; fill the masked entries first")
        data = np.asarray(values, dtype)
        self._allocate(data.shape, data.dtype)
        self._home._outside.scatter(np.zeros(1, np.int64), _bytes_of(data))

    @classmethod
    def zeros(cls, shape: int | tuple[int, ...], dtype: DTypeLike = float) -> Self:
        """Zeros, which take no pages until they are written."""
        array = cls.__new__(cls)
        array._allocate(np.broadcast_shapes(shape), np.dtype(dtype))
        return array

    def _allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        if dtype.hasobject:
            raise DataError("an Array cannot hold objects; use a wf.worlds.Mapping")
        self.shape, self.dtype, self.ndim, self.size = shape, dtype, len(shape), math.prod(shape)
        self._strides = [dtype.itemsize * math.prod(shape[i + 1 :]) for i in range(len(shape))]
        self._floats = dtype == np.float64
        self._row = self.size if self._floats and self.ndim == 1 else 0  # for the commonest index
        super().__init__(_core.Pages(self.size * dtype.itemsize))

    @property
    def live_pages(self) -> int:
        """The pages that the application's array and those of all runs hold, each counted once."""
        return self._home._outside.live_pages  # type: ignore[no-any-return]

    def copy(self, state: _core.Pages) -> _core.Pages:
        """Shares every page."""
        return state.__deepcopy__(None)

    def describe(self) -> NDArray[Any]:
        """A NumPy array."""
        return self._read(np.zeros(1, np.int64), self.shape)

    def __getitem__(self, key: Any) -> Any:
        offset = key * 8 if type(key) is int and 0 <= key < self._row else self._offset(key)
        if offset is not None:
            if self._floats:
                return np.float64(self._home.get().read_float(offset))
            return np.frombuffer(self._home.get().read(offset, self.dtype.itemsize), self.dtype)[0]
        part = self._read(*self._locate(key)).view(Part)
        part.flags.writeable = False
        return part if part.ndim else part[()]

    def __setitem__(self, key: Any, value: ArrayLike) -> None:
        offset = key * 8 if type(key) is int and 0 <= key < self._row else self._offset(key)
        if offset is not None and self._floats and isinstance(value, float):
            self._home.get().write_float(offset, value)
            return
        starts, shape = self._locate(key) if offset is None else (np.array([offset]), ())
        data = np.empty(shape, self.dtype)
        data[...] = value
        self._home.get().scatter(starts, _bytes_of(data))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array of no dimensions has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("an Array lies on pages, so NumPy can only copy it")
        whole = np.asarray(self.describe(), dtype)
        whole.flags.writeable = bool(copy)  # a write to what looks like a view would be lost
        return whole

    def __repr__(self) -> str:
        return f"<Array {self.shape} of {self.dtype}>"

    def _read(self, starts: NDArray[np.int64], shape: tuple[int, ...]) -> NDArray[Any]:
        data = np.empty(shape, self.dtype)
        self._home.get().gather(starts, _bytes_of(data))
        return data

    def _offset(self, key: Any) -> int | None:
        """Where the element lies, if `key` is an integer in range for each axis."""
        key = key if type(key) is tuple else (key,)
        if len(key) != self.ndim:
            return None
        offset = 0
        for index, extent, stride in zip(key, self.shape, self._strides, strict=False):
            if not (type(index) is int or isinstance(index, np.integer)):
                return None
            if not -extent <= index < extent:
                return None
            offset += int(index) % extent * stride
        return offset

    def _locate(self, key: Any) -> tuple[NDArray[np.int64], tuple[int, ...]]:
        """The offsets of the equal runs of bytes that `key` picks, and the shape of the result.

        Each axis is cut down to the positions that its index names, and NumPy indexes the offsets
        of those. So the work follows the size of the result, not that of the array.
        """
        key = key if type(key) is tuple else (key,)
        np.broadcast_to(np.zeros((), "V0"), self.shape)[key]  # NumPy's own errors
        indices = _by_axis(key, self.ndim)
        axis, run = self.ndim, ()
        first = 0
        while indices and type(indices[-1]) is slice:  # the elements that lie together
            span = range(self.shape[axis - 1])[indices[-1]]
            if span.step != 1:
                break
            indices.pop()
            axis -= 1
            run, first = (len(span), *run), span.start * self._strides[axis]  # type: ignore[assignment]
            if len(span) != self.shape[axis]:
                break
        positions: list[Any] = []
        reduced: list[Any] = []
        for index in indices:
            if index is None or index is Ellipsis or type(index) is bool:
                reduced.append(index)
                continue
            extent = self.shape[len(positions)]
            if type(index) is slice:
                positions.append(np.arange(*index.indices(extent)))
                reduced.append(slice(None))
            else:
                positions.append(np.where(index < 0, index + extent, index).ravel())
                reduced.append(np.arange(index.size).reshape(index.shape))
        extents = tuple(map(len, positions))
        starts = first + np.broadcast_to(np.int64(0), extents)[tuple(reduced)]
        for along, stride in zip(np.ix_(*positions), self._strides, strict=False):
            starts = starts + np.broadcast_to(along * stride, extents)[tuple(reduced)]
        return np.ravel(starts), np.shape(starts) + run


def _by_axis(key: tuple[Any, ...], ndim: int) -> list[Any]:
    """`key` with a slice or an array of integers for each axis."""
    indices: list[Any] = []
    for index in key:
        if index is None or index is Ellipsis or type(index) is slice:
            indices.append(index)
        elif (array := np.asarray(index)).dtype != bool:
            indices.append(array.astype(np.int64))
        else:
            indices.extend(array.nonzero() if array.ndim else [bool(array)])
    missing = ndim - sum(isinstance(index, slice | np.ndarray) for index in indices)
    dots = next((i for i, index in enumerate(indices) if index is Ellipsis), len(indices))
    if missing:
        indices[dots : dots + 1] = [slice(None)] * missing
    return indices


def _bytes_of(data: NDArray[Any]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(data).reshape(-1).view(np.uint8)
