"""What rewritten code calls in place of each function.

The model's own functions are rewritten in turn. Inside a branch on a latent, any other must be
known to change nothing that cannot be undone.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from worldfork._changed import Changed
from worldfork._checks.reach import is_library
from worldfork._core import Expr
from worldfork._independent import independent
from worldfork._masks import access, branches, doubts, effects, loops
from worldfork._masks.buffers import WRITERS, Buffer, adopt, is_latent, plain
from worldfork._masks.journal import note_fresh, touch
from worldfork._masks.session import current, refuse, refuse_if_masked
from worldfork._masks.substitutes import ALWAYS, FOR_LATENTS, SCIPY
from worldfork._masks.transform import transform
from worldfork._scan import scan
from worldfork._symbolic.base import FUNCTIONS, UnsupportedError, as_array
from worldfork.dist import Distribution
from worldfork.ode import odeint
from worldfork.rewrite import NotRewritable, Rewriter
from worldfork.rewrite.syntax import SUPPORT

Function = Callable[..., Any]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PURE_PACKAGES = _words(
    "builtins math operator _operator itertools functools _functools statistics copy dataclasses "
    "typing numpy scipy pandas polars worldfork"
)
_IMPURE_NAMES = _words("print input open next exec eval setattr delattr setitem delitem at rvs")
_IMPURE_NAMES |= _words("iadd iconcat isub imul itruediv ior iand update pop")
_IMPURE_NAMES |= {function.__name__ for function in WRITERS}
_READERS = _words("copy count index items keys values __getitem__ __len__ __contains__")
_ARRAY_WRITERS = _words("fill sort put partition resize __setitem__")
_OUTPUT_AT = {
    **dict.fromkeys(_words("all any argmax argmin choose dot max min round"), 1),
    **dict.fromkeys(_words("clip compress cumprod cumsum mean prod std sum take var"), 2),
    "trace": 4,
}
"""Where each method of an array takes `out`. NumPy's function takes it one place later."""
_IMMUTABLE = (str, bytes, tuple, int, float, range, frozenset, np.generic, np.ufunc, type)
_JOINERS = (np.concatenate, np.hstack, np.vstack, np.column_stack, np.block, np.select)
_CALL_THEIR_ARGUMENTS = (scan, independent, odeint, map, functools.reduce, min, max)


def twin(model: Function) -> Function:
    """The rewritten model. Raises `NotRewritable`."""
    return _rewriter(model)


def callee(function: Any) -> Any:
    """What to call in place of `function`."""
    kind = type(function)
    if kind is FunctionType and not is_library(function.__globals__.get("__name__")):
        return _rewritten(function)
    if kind is MethodType and not is_library(getattr(function, "__module__", "builtins")):
        return MethodType(callee(function.__func__), function.__self__)
    if kind is functools.partial:
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    if kind is BuiltinFunctionType and not isinstance(function.__self__, ModuleType | None):
        return _native_method(function)
    if kind in (MethodDescriptorType, WrapperDescriptorType) and current().arms:
        return lambda obj, *args, **options: callee(function.__get__(obj))(*args, **options)
    if isinstance(function, type):
        if not is_library(function.__module__):
            return functools.partial(_construct, function)
    elif kind is Changed:
        return _rewriter(function)
    elif not is_library(kind.__module__) and type(kind.__call__) is FunctionType:
        return MethodType(callee(kind.__call__), function)
    if current().arms and not _is_pure(function):
        refuse_if_masked(f"calls {getattr(function, '__name__', kind.__name__)}")
    return function if kind is MethodType or kind.__hash__ is None else _library(function)


def _rewritten(function: FunctionType) -> Function:
    try:
        return _rewriter(function)
    except NotRewritable as refusal:
        name = function.__qualname__
        current().unrewritten[name] = str(refusal)
        if current().arms:
            refuse(f"calls {name} in a branch on a latent, and {refusal}")
        return function


def _construct(kind: Any, /, *args: Any, **options: Any) -> Any:
    usual = type(kind).__call__ is type.__call__ and kind.__new__ is object.__new__
    if not usual:
        return kind(*args, **options)
    obj = object.__new__(kind)
    note_fresh(getattr(obj, "__dict__", obj))
    written = getattr(kind.__init__, "__code__", None) and not hasattr(kind, "__dataclass_fields__")
    (callee(obj.__init__) if written else obj.__init__)(*args, **options)
    return obj


def _is_pure(function: Any) -> bool:
    name = getattr(function, "__name__", "")
    if isinstance(function, np.ufunc) or hasattr(function, "cache_info"):
        return True
    receiver = function.__self__ if isinstance(function, MethodType) else function
    if isinstance(receiver, tuple | Expr | Buffer | Distribution):
        return True
    if type(receiver).__module__.startswith("worldfork"):  # such as a memo, which has state
        return False
    module = getattr(function, "__module__", None) or type(function).__module__
    pure = module.partition(".")[0] in _PURE_PACKAGES and not module.startswith("numpy.random")
    return pure and name not in _IMPURE_NAMES


def _native_method(method: Any) -> Any:
    obj, name = method.__self__, method.__name__
    if isinstance(obj, dict) and name == "get":
        return functools.partial(access.get, obj)
    if type(obj) is np.ndarray:
        if name in _ARRAY_WRITERS:
            return lambda *args, **options: getattr(access.writable(obj, args), name)(
                *args, **options
            )
        if getattr(np, name, None) in FUNCTIONS:
            method = _for_latents(method, functools.partial(FUNCTIONS[getattr(np, name)], obj))
        return _minding_output(method, _OUTPUT_AT.get(name))
    elif isinstance(obj, list | dict) and name not in _READERS:
        touch(obj)
    elif name in _IMPURE_NAMES or not (isinstance(obj, _IMMUTABLE) or name in _READERS):
        refuse_if_masked(f"calls {type(obj).__name__}.{name}")
    return method


def _minding_output(function: Function, position: int | None) -> Function:
    """`function`, whose argument at `position` is `out`."""
    if position is None:
        return function

    def call(*args: Any, **options: Any) -> Any:
        if len(args) > position:
            _output(args[position])
        return function(*args, **options)

    return call


def _library(function: Any) -> Any:
    substitute = ALWAYS.get(function)
    if function in _CALL_THEIR_ARGUMENTS:
        return _with_callees(substitute or function)
    if substitute:
        return substitute
    if function in (abs, round, sum):
        return doubts.following(function, function)
    if isinstance(function, np.ufunc):
        return doubts.following(function, functools.partial(_ufunc, function))
    substitute = FOR_LATENTS.get(function) or FUNCTIONS.get(function)
    if not substitute and (module := str(getattr(function, "__module__", ""))).startswith("scipy."):
        substitute = SCIPY.get((module.split(".")[1], getattr(function, "__name__", "")))
    if not substitute:
        return function
    call = doubts.following(function, _for_latents(function, substitute))
    position = _OUTPUT_AT.get(function.__name__) if function in FUNCTIONS else None
    return _minding_output(call, position and position + 1)


def _ufunc(function: np.ufunc, /, *args: Any, **options: Any) -> Any:
    if outputs := args[function.nin :]:
        args, options["out"] = args[: function.nin], tuple(map(_output, outputs))
    return _for_latents(function, function)(*args, **options)


def _for_latents(function: Function, substitute: Function) -> Function:
    """NumPy finds a latent that is an argument, but not one in a list."""
    dispatches = isinstance(function, np.ufunc) or function in FUNCTIONS

    def call(*args: Any, **options: Any) -> Any:
        if dispatches and ("out" in options or not any(type(x) in (list, tuple) for x in args)):
            return function(*args, **options)
        args, options = plain(args), {name: plain(value) for name, value in options.items()}
        if not is_latent((args, *options.values())):
            return function(*args, **options)
        if dispatches and function not in _JOINERS:
            args = tuple(as_array(x) if is_latent(x) else x for x in args)
        try:
            return substitute(*args, **options)
        except UnsupportedError as error:
            refuse(f"uses {function.__name__} with {error} on a latent, which has no recorded form")

    return call


def _with_callees(function: Function) -> Function:
    def given(argument: Any) -> Any:
        return callee(argument) if callable(argument) else argument

    return lambda *args, **options: function(
        *map(given, args), **{name: given(value) for name, value in options.items()}
    )


def _returned(value: Any, spot: int) -> Any:
    return adopt(value, spot) if type(value) is np.ndarray else value


def _built(value: Any, spot: int) -> Any:
    if type(value) in (list, dict):
        note_fresh(value)
    return _returned(value, spot)


def _output(out: Any) -> Any:
    """An argument named `out`, which NumPy writes into."""
    return access.writable(out) if isinstance(out, np.ndarray) else out


def _copying(option: Any, copies_if: bool) -> Any:
    """An argument named `copy` or `inplace`."""
    if isinstance(option, bool) and option != copies_if:
        refuse_if_masked("lets a function change its argument in place")
    return option


def _variables(holder: FunctionType, outer: tuple[str, ...]) -> branches.Variables:
    """The cells of a function's variables. It may assign `outer` ones, which outlive it."""
    cells = dict(zip(holder.__code__.co_freevars, holder.__closure__ or (), strict=True))
    for name in outer:
        touch(cells[name])
    return cells


_support = SimpleNamespace(
    callee=callee,
    returned=_returned,
    built=_built,
    variables=_variables,
    refuse_if_masked=refuse_if_masked,
    fork=branches.fork,
    defer_error=branches.defer_error,
    bound=branches.bound,
    truth=branches.truth,
    negate=branches.negate,
    While=loops.While,
    iterate=loops.iterate,
    load=access.load,
    Items=access.Items,
    owner=access.owner,
    update=access.update,
    contains=access.contains,
    output=_output,
    copying=_copying,
    binary=doubts.binary,
    comparison=doubts.comparison,
    negative=doubts.negative,
    matched=access.matched,
    held=effects.held,
    identical=access.identical,
)
_rewriter = Rewriter(transform, {SUPPORT: _support})
