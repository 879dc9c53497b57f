"""How a fork copies each type of object that the native copier does not know.

A rule is `SHARE`, the slots of a class whose instances hold nothing but attributes, or a function
of the object and the copier. Whatever cannot be copied faithfully is refused, and the fork replays.
"""

from __future__ import annotations

import collections
import contextvars
import copy
import datetime
import enum
import functools
import gc
import itertools
import operator
import sys
import types
import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from worldfork import _core
from worldfork._checks.guard import attributes
from worldfork._checks.reach import is_library
from worldfork._frames.support import Entered
from worldfork._state import Fixed, Slot, is_world_generator, shared_objects

Copier: TypeAlias = "_core.Copier"
Rule: TypeAlias = Callable[[Any, Copier], Any] | tuple[Any, ...] | None
SHARE = None

_VALUES = (
    *(complex, range, slice, str, bytes, int, float, types.EllipsisType, types.NotImplementedType),
    *(types.ModuleType, types.CodeType, types.MethodDescriptorType, types.WrapperDescriptorType),
    *(types.GenericAlias, types.UnionType, types.TracebackType, enum.Enum, contextvars.ContextVar),
    *(datetime.date, datetime.time, datetime.timedelta, datetime.tzinfo),
    *(np.number, np.bool_, np.datetime64, np.dtype, np.ufunc, type(np.sum), Slot, _core.scope),
    Fixed,
)
_VALUE_MODULES = (
    *("worldfork._core", "nanobind", "typing", "logging", "re", "fractions", "pathlib"),
    *("scipy.stats", "pandas._libs.tslibs", "pandas.api.typing"),
)
_DICT_VIEWS: dict[type, str] = {
    type(getattr({}, name)()): name for name in ("keys", "values", "items")
}
_DICT_ITERATORS: dict[type, str] = {
    type(iter(getattr({}, name)())): name for name in _DICT_VIEWS.values()
}


class Uncopyable(Exception):
    """The message is a noun phrase for what a fork cannot copy."""


def rule_for(kind: type) -> Rule:
    """How to copy the instances of `kind`."""
    module = str(kind.__module__)
    if kind is _core.Pages:
        return _core.Pages.__deepcopy__
    if (module, kind.__name__) == ("sqlite3", "Row"):
        return SHARE
    if kind is object or kind.__name__ == "PyCapsule" or _is_value(kind, module):
        return SHARE
    for kinds, rule in _special_rules():
        if issubclass(kind, kinds):
            return rule
    if kind.__name__ == "cython_function_or_method":
        return SHARE
    if hasattr(kind, "__del__"):
        return _refuse
    if issubclass(kind, tuple) and hasattr(kind, "_fields") and not kind.__dictoffset__:
        return ()
    try:
        object.__new__(kind)
    except TypeError:  # it has native state, which only the standard library is trusted to give up
        native = (base for base in kind.__mro__ if "__module__" not in vars(base))
        packages = {str(base.__module__).partition(".")[0] for base in native}
        trusted = module.partition(".")[0] in sys.stdlib_module_names or issubclass(
            kind, list | dict | set | frozenset | tuple | collections.deque
        )
        return _reduced if trusted and packages <= sys.stdlib_module_names else _refuse
    members = (m for base in kind.__mro__ for m in vars(base).values())
    return tuple(m for m in members if type(m) is types.MemberDescriptorType)


def trusting_rule_for(kind: type) -> Rule:
    """As `rule_for`, but a native object, such as a tensor, is left to `copy.deepcopy`."""
    rule = rule_for(kind)
    return _deep if rule is _refuse else rule


def _deep(obj: Any, copier: Copier) -> Any:
    try:
        return copy.deepcopy(obj, dict(shared_objects()))
    except TypeError:
        return _refuse(obj, copier)


def _is_value(kind: type, module: str) -> bool:
    in_module = any(module == name or module.startswith(f"{name}.") for name in _VALUE_MODULES)
    return (
        in_module or issubclass(kind, _VALUES) or (module, kind.__name__) == ("decimal", "Decimal")
    )


def _special_rules() -> list[tuple[Any, Rule]]:
    rules: list[tuple[Any, Rule]] = [
        (Entered, _entered),
        (types.GeneratorType, _generator),
        (np.ndarray, _array),
        (BaseException, _exception),
        (tuple(_DICT_VIEWS), _dict_view),
        (tuple(_DICT_ITERATORS), _dict_iterator),
        (itertools.count, _count),
        (functools.partial, _partial),
    ]
    if random := sys.modules.get("random"):
        rules += [(random.SystemRandom, SHARE), (random.Random, _python_random)]
    if numpy := sys.modules.get("numpy.random"):
        rules += [(numpy.Generator, _numpy_generator), (numpy.BitGenerator, _bit_generator)]
        rules += [(numpy.RandomState, _random_state), (numpy.SeedSequence, SHARE)]
    if pandas := sys.modules.get("pandas"):
        rules += [
            (pandas.Index | pandas.Period | pandas.Interval, SHARE),
            (pandas.DataFrame | pandas.Series, _table),
        ]
    if polars := sys.modules.get("polars"):
        rules += [(polars.DataFrame | polars.Series, _by("clone"))]
    return rules


def _by(method: str) -> Rule:
    return lambda obj, _: getattr(obj, method)()


def _table(obj: Any, copier: Copier) -> Any:
    """The copy that pandas makes shares the objects in its cells."""
    if _shares_memory(obj):
        raise Uncopyable(f"a {type(obj).__name__} that shares its memory with an array")
    columns = [obj] if obj.ndim == 1 else [column for _, column in obj.items()]
    if any(copier(cell) is not cell for c in columns if c.dtype == object for cell in c):
        raise Uncopyable(f"a {type(obj).__name__} with changeable objects in its cells")
    return obj.copy()


def _shares_memory(table: Any) -> bool:
    """Whether more than the table holds its arrays. Two tables part on a write."""
    probe = np.empty(0)
    arrays, holders = {id(probe): probe}, collections.Counter[int]()
    for block in table._mgr.blocks:
        link = None if block.refs.has_reference() else block.values
        while isinstance(link, np.ndarray):
            holders[id(link)] += 1
            known, arrays[id(link)] = id(link) in arrays, link
            link = None if known else link.base
    del probe
    unheld, *others = (sys.getrefcount(arrays[key]) - holders[key] for key in arrays)
    return any(count > unheld for count in others)


def _refuse(obj: Any, copier: Copier) -> Any:
    raise Uncopyable(f"an object of type {type(obj).__qualname__}")


def _generator(obj: types.GeneratorType[Any, Any, Any], copier: Copier) -> Any:
    if obj.gi_frame is not None:
        raise Uncopyable(f"the unfinished generator {obj.__qualname__}")
    return obj


def _entered(obj: Entered, copier: Copier) -> Entered:
    manager = copier(obj.manager)
    if manager is obj.manager and not isinstance(manager, _core.scope):
        raise Uncopyable(f"a `with` block on a shared {type(manager).__qualname__}")
    return Entered(manager)


def _fill(twin: Any, state: dict[str, Any], copier: Copier) -> Any:
    for name, value in state.items():
        object.__setattr__(twin, name, copier(value))
    return twin


def _exception(obj: BaseException, copier: Copier) -> BaseException:
    kind = type(obj)
    twin = copy.copy(obj) if kind.__module__ == "builtins" else kind.__new__(kind, *obj.args)
    copier.remember(obj, twin)
    twin.__cause__, twin.__context__ = obj.__cause__, obj.__context__
    _fill(twin, {"args": obj.args, **vars(obj)}, copier)
    return twin.with_traceback(obj.__traceback__)


def _dict_view(obj: Any, copier: Copier) -> Any:
    return getattr(copier(gc.get_referents(obj)[0]), _DICT_VIEWS[type(obj)])()


def _dict_iterator(obj: Any, copier: Copier) -> Any:
    """Pickling would list the remaining items, and so miss later changes to their values."""
    remaining = operator.length_hint(obj)
    if remaining == 0:
        return iter(())
    source = gc.get_referents(obj)[0]
    twin = iter(getattr(copier(source), _DICT_ITERATORS[type(obj)])())
    passed = len(source) - remaining
    next(itertools.islice(twin, passed, passed), None)
    return twin


def _count(obj: Any, copier: Copier) -> Any:
    numbers = repr(obj).removeprefix("count(").removesuffix(")").split(",")  # all that it tells
    return itertools.count(*(float(n) if "." in n or "e" in n else int(n) for n in numbers))


def _partial(obj: functools.partial[Any], copier: Copier) -> Any:
    twin = type(obj)(copier(obj.func), *copier(obj.args), **copier(obj.keywords))
    return _fill(twin, vars(obj), copier)


def _reduced(obj: Any, copier: Copier) -> Any:
    """Copy by the protocol of `pickle`."""
    try:
        if type(obj).__module__ == "itertools":
            with warnings.catch_warnings(action="ignore"):  # Python 3.14 drops this
                parts = obj.__reduce__()
        else:
            parts = obj.__reduce_ex__(4)
    except TypeError:
        return _refuse(obj, copier)
    if isinstance(parts, str):
        return obj
    make, arguments = parts[:2]
    state, items, pairs = (*parts[2:], None, None, None)[:3]
    twin = make(*map(copier, arguments))
    copier.remember(obj, twin)
    if state is not None and hasattr(twin, "__setstate__"):
        twin.__setstate__(copier(state))
    elif hasattr(obj, "__dict__") or state is not None:
        _fill(twin, attributes(obj), copier)
    # The methods of a subclass have already seen these items.
    base: Any = next(kind for kind in type(twin).__mro__ if is_library(kind.__module__))
    if items is not None or pairs is not None:
        base.clear(twin)
    for item in items or ():
        base.append(twin, copier(item))
    for key, value in pairs or ():
        base.__setitem__(twin, copier(key), copier(value))
    return twin


def _array(obj: np.ndarray[Any, Any], copier: Copier) -> Any:
    """A view becomes the same view of the copy of its memory."""
    owner = _owner(obj)
    if owner is obj:
        twin = np.ndarray.copy(obj, "K")
        if obj.dtype.hasobject:
            if obj.dtype != object:
                return _refuse(obj.dtype, copier)
            copier.remember(obj, twin)
            for index in np.ndindex(obj.shape):
                twin[index] = copier(obj[index])
    elif (memory := copier(owner)) is owner:
        return obj
    elif obj.dtype.hasobject or not (owner.flags.forc and memory.strides == owner.strides):
        raise Uncopyable("a view of an array of objects, or of one that is not contiguous")
    else:
        offset = obj.__array_interface__["data"][0] - owner.__array_interface__["data"][0]
        twin = np.ndarray.__new__(type(obj), obj.shape, obj.dtype, memory, offset, obj.strides)
    twin.flags.writeable = obj.flags.writeable
    return twin if type(obj) is np.ndarray else _fill(twin, vars(obj), copier)


def _owner(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """The last array in the chain of bases."""
    owner, link = array, array.base
    while link is not None:
        if isinstance(link, np.ndarray):
            owner = link
        elif isinstance(link, memoryview):
            link = link.obj
            continue
        elif not hasattr(link, "base") and owner.flags.writeable:
            raise Uncopyable(f"an array on the memory of a {type(link).__qualname__}")
        link = getattr(link, "base", None)
    return owner


# A random generator is copied exactly, and the copier is told how to give it a new stream.


class _Seed:
    """Seeds a bit generator with well-mixed words, without the cost of a `SeedSequence`."""

    def __init__(self, key: int) -> None:
        self._key = key

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return np.frombuffer(_core.key_bytes(self._key, n_words), dtype, n_words).copy()

    def spawn(self, n_children: int) -> list[np.random.SeedSequence]:
        self._key = int(self.generate_state(1, np.uint64)[0])
        return np.random.SeedSequence(self._key).spawn(n_children)


@functools.cache
def _seed_class() -> type[_Seed]:
    from numpy.random.bit_generator import ISpawnableSeedSequence

    ISpawnableSeedSequence.register(_Seed)
    return _Seed


def _reseed_bits(bits: Any, key: int) -> None:
    bits.__init__(_seed_class()(key))


def _bit_generator(obj: Any, copier: Copier) -> Any:
    twin = type(obj)(_seed_class()(0))
    twin.state = obj.state
    copier.note_stream(obj, twin, _reseed_bits)
    return twin


def _numpy_generator(obj: Any, copier: Copier) -> Any:
    if is_world_generator(obj) or (bits := copier(obj.bit_generator)) is obj.bit_generator:
        return obj
    return type(obj)(bits)


def _random_state(obj: Any, copier: Copier) -> Any:
    if obj is np.random.mtrand._rand:
        return obj
    twin = copy.deepcopy(obj)
    copier.note_stream(obj, twin, lambda state, key: state.seed(divmod(key, 2**32)))
    return twin


def _python_random(obj: Any, copier: Copier) -> Any:
    if obj is getattr(sys.modules["random"].random, "__self__", None):
        return obj
    twin = _fill(obj.__new__(type(obj)), vars(obj), copier)
    twin.setstate(obj.getstate())
    copier.note_stream(obj, twin, type(obj).seed)
    return twin
