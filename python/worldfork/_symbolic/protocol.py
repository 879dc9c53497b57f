"""NumPy's dispatch protocols and the methods of an array, for the `Expr` type."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from worldfork._core import Expr, NumpyScalar
from worldfork._symbolic import indexing, linalg, reductions, shapes, views
from worldfork._symbolic.base import (
    FUNCTIONS,
    UnsupportedError,
    Value,
    as_array,
    boxed_boolean,
    cast,
    ops,
)
from worldfork._symbolic.ufuncs import UFUNCS

__all__ = ["install", "shapes"]

_UFUNCS: dict[str, Callable[..., Value]] = {
    **UFUNCS,
    "matmul": linalg.matmul,
    "vecdot": lambda a, b: np.sum(np.multiply(a, b), -1),
}
_DTYPES = {"b": np.dtype(bool), "i": np.dtype(np.int64), "f": np.dtype(float)}
_METHODS = """
    all any argmax argmin argsort clip cumprod cumsum diagonal dot max mean min prod ravel repeat
    round searchsorted squeeze std sum swapaxes take trace var
"""
_IN_PLACE = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor")


def _unsupported(value: Value, name: str, cause: object = None) -> NoReturn:
    detail = f" with {cause}" if cause else ""
    ops.refuse(value, f"uses {name}{detail} on a latent, which has no recorded form")
    raise AssertionError


def _ufunc_method(ufunc: Any, method: str, inputs: Any, options: dict[str, Any]) -> Value:
    options = {key: value for key, value in options.items() if value is not None or key == "axis"}
    if method == "reduce" and ufunc.__name__ in reductions.UFUNC_REDUCTIONS:
        return reductions.UFUNC_REDUCTIONS[ufunc.__name__](*inputs, **{"axis": 0, **options})
    if method == "accumulate":
        return reductions.accumulate(ufunc, inputs[0], **options)
    if method == "outer" and not options:
        a, b = map(as_array, inputs)
        return ufunc(np.reshape(a, a.shape + (1,) * b.ndim), b)
    if method != "__call__" or options.keys() - {"out", "dtype"}:
        raise UnsupportedError(", ".join(options))
    result = _UFUNCS[ufunc.__name__](*(cast(x, options.get("dtype")) for x in inputs))
    return views.overwrite(options["out"][0], result) if "out" in options else result


class _Methods:
    """What `Expr` has beside its native operators."""

    __pandas_priority__ = 5000
    __array_priority__ = 1000

    def __array_ufunc__(self: Value, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        function = _UFUNCS.get(ufunc.__name__)
        if function is None:
            _unsupported(self, ufunc.__name__)
        if method == "__call__" and not options:
            return function(*inputs)
        try:
            return _ufunc_method(ufunc, method, inputs, options)
        except UnsupportedError as error:
            _unsupported(self, f"{ufunc.__name__}.{method}".removesuffix(".__call__"), str(error))

    def __array_function__(self: Value, function: Any, _: Any, args: Any, options: Any) -> Any:
        cause = ""
        if function in FUNCTIONS:
            try:
                return FUNCTIONS[function](*args, **options)
            except UnsupportedError as error:
                cause = str(error)
        _unsupported(self, f"{function.__module__}.{function.__name__}", cause)

    def __getitem__(self: Value, key: Any) -> Value:
        if (element := ops.element(self, key)) is not None:
            return element
        try:
            return indexing.get(self, key)
        except UnsupportedError as error:
            _unsupported(self, "indexing", str(error))

    def __setitem__(self: Value, key: Any, value: Value) -> None:
        try:
            indexing.put(self, key, value)
        except UnsupportedError as error:
            _unsupported(self, "assignment", str(error))

    def __len__(self: Value) -> int:
        if self.ndim == 0:
            raise TypeError("a number has no len()")
        return int(self.shape[0])

    def __iter__(self: Value) -> Iterator[Value]:
        return map(self.__getitem__, range(len(self)))

    def __matmul__(self, other: Value) -> Value:
        return linalg.matmul(self, other)

    def __rmatmul__(self, other: Value) -> Value:
        return linalg.matmul(other, self)

    def __divmod__(self: Value, other: Value) -> tuple[Value, Value]:
        return self // other, self % other

    def __rdivmod__(self: Value, other: Value) -> tuple[Value, Value]:
        return other // self, other % self

    def __floor__(self: Value) -> Value:
        return ops.item(cast(np.floor(self), int))

    def __ceil__(self: Value) -> Value:
        return ops.item(cast(np.ceil(self), int))

    def __trunc__(self: Value) -> Value:
        return ops.item(cast(self, int))

    def __round__(self: Value, digits: int | None = None) -> Value:
        return ops.item(cast(np.rint(self), int) if digits is None else np.round(self, digits))

    def __copy__(self: Value) -> Value:
        return ops.array(self) if self.ndim or isinstance(self, NumpyScalar) else self

    def __deepcopy__(self: Value, _: Any) -> Value:
        return self.__copy__()

    @property
    def __array_interface__(self: Value) -> NoReturn:
        if self._kind == "b":
            boxed_boolean.set(True)
        raise AttributeError("__array_interface__")

    @property
    def dtype(self: Value) -> np.dtype[Any]:
        return _DTYPES[self._kind]

    @property
    def T(self: Value) -> Value:
        return np.transpose(self)

    @property
    def mT(self: Value) -> Value:
        return np.matrix_transpose(self)

    @property
    def real(self) -> Value:
        return self

    @property
    def values(self) -> Value:
        """The product of a pandas column and a latent is a column on the worlds engine."""
        return self

    def to_numpy(self) -> Value:
        return self

    def copy(self) -> Value:
        return ops.array(self)

    def astype(self, dtype: Any, *, copy: bool = True) -> Value:
        try:
            return cast(self, dtype)
        except UnsupportedError as error:
            _unsupported(self, "astype", str(error))

    def reshape(self, *shape: Any, **options: Any) -> Value:
        return views.rearrange(self, lambda positions: positions.reshape(*shape, **options))

    def transpose(self, *axes: Any) -> Value:
        return views.rearrange(self, lambda positions: positions.transpose(*axes))

    def flatten(self, order: str = "C") -> Value:
        return views.rearrange(self, lambda positions: positions.flatten(order))

    def item(self, *index: Any) -> Value:
        return ops.item(views.rearrange(self, lambda positions: positions.item(*index)))

    def tolist(self: Value) -> Value:
        return [row.tolist() for row in self] if self.ndim else ops.item(self)

    def fill(self: Value, value: Value) -> None:
        self[...] = value

    def sort(self: Value, axis: int = -1) -> None:
        self[...] = np.sort(self, axis)


def _method(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda self, *args, **options: function(self, *args, **options)


def _in_place(function: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    def update(self: Value, other: Value) -> Value:
        result = function(self, other)
        return views.overwrite(self, result) if self.ndim else result

    return update


def install() -> None:
    """Give `Expr` its methods."""
    own = {
        name: member
        for name, member in vars(_Methods).items()
        if callable(member) or isinstance(member, property) or "priority" in name
    }
    own |= {name: _method(getattr(np, name)) for name in _METHODS.split()}
    # A ufunc of an object array calls the method of its own name on each element.
    own |= {name: _method(function) for name, function in UFUNCS.items()}
    own |= {f"__i{name}__": _in_place(getattr(operator, f"__{name}__")) for name in _IN_PLACE}
    for name, member in own.items():
        setattr(Expr, name, member)
