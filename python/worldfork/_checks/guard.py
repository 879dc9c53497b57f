"""Keeps a model from changing its arguments.

The model gets the caller's own objects, so identities and aliases hold. The guard saves the
contents of everything that they lead to, and later puts back whatever differs, unless another
thread may have made the change.
"""

from __future__ import annotations

import array
import functools
import inspect
import operator
import sys
import sysconfig
import threading
import traceback
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from worldfork._changed import Changed
from worldfork._state import Fixed, Slot, forget_unused, is_shared
from worldfork.errors import ModelError

_IMMUTABLE = {int, float, complex, bool, str, bytes, range, type(None), np.float64, np.int64}
_NOT_DATA = (type, types.ModuleType, types.FunctionType, np.generic, Slot, Fixed)
# Their objects change as a matter of course, or are covered as a whole.
_OPAQUE_PACKAGES = {
    "asyncio",
    "_asyncio",
    "concurrent",
    "logging",
    "threading",
    "pandas",
    "polars",
    "enum",
    "worldfork",
}
_LONGEST_PATH = 120

Children = Iterable[tuple[str, Any]]


class Saved(NamedTuple):
    """One object's own contents, without those of the objects in it."""

    intact: Callable[[], object]
    restore: Callable[[], object]


class Guard:
    """Watches the arguments of `model(*args)`, with those bound by a partial or a method.

    As a context manager it checks on the way out. A changed argument is reported in place of any
    other error, which it may well have caused. With `read_only` it also watches arrays that the
    model cannot write to, but whose owner can.
    """

    def __init__(
        self, model: Callable[..., Any], args: tuple[Any, ...], *, read_only: bool = False
    ) -> None:
        self.model, self.args = model, args
        self._alone = not other_threads_at_work()
        self._saved: list[tuple[str, Saved]] = []
        forget_unused()
        seen: dict[int, Any] = {}
        pending = deque(named_arguments(model, args))
        while pending:
            path, obj = pending.popleft()
            if type(obj) in _IMMUTABLE or id(obj) in seen or is_shared(obj):
                continue
            seen[id(obj)] = obj
            if _is_builtin_iterator(type(obj)):
                raise ModelError(
                    f"the argument '{path}' is an iterator, which the first particle would use up; "
                    "pass a list"
                )
            for saved, children in _parts(obj, read_only):
                if saved is not None:
                    self._saved.append((path, saved))
                pending.extend((_extended(path, step), child) for step, child in children)

    def intact(self) -> bool:
        """Whether nothing has changed."""
        return not self._saved or all(saved.intact() for _, saved in self._saved)

    def restore(self) -> list[str]:
        """Undo the model's changes, and return the paths of the objects that had one."""
        changed = [(path, saved) for path, saved in self._saved if not saved.intact()]
        self._alone = self._alone and not other_threads_at_work()
        if self._alone:
            for _, saved in changed:
                saved.restore()
        return [path for path, _ in changed]

    def check(self) -> None:
        """Undo the model's changes, and raise an error that names the first."""
        if changed := self.restore():
            fate = (
                "has been undone" if self._alone else "stays, since another thread may have made it"
            )
            raise ModelError(
                f"the model changed its argument '{changed[0]}', which all particles share; the "
                f"change {fate}. Change a copy made inside the model, or pass "
                "wf.shared(...) if it is a cache or a client"
            )

    def __enter__(self) -> Guard:
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        if error is None or isinstance(error, Exception):
            self.check()
        else:
            self.restore()


def other_threads_at_work() -> bool:
    """Whether there is another thread, apart from daemons that are running only installed code."""
    others = [t for t in threading.enumerate() if t is not threading.current_thread()]
    if not others or not all(thread.daemon for thread in others):
        return bool(others)
    stacks = sys._current_frames()
    del stacks[threading.get_ident()]  # this frame would hold itself, and so the arguments
    return any(
        not frame.f_code.co_filename.startswith(installed_paths())
        for thread in others
        if thread.ident in stacks
        for frame, _ in traceback.walk_stack(stacks[thread.ident])
    )


@functools.cache
def installed_paths() -> tuple[str, ...]:
    """How the file names of Python's own code, and of installed packages, begin."""
    return ("<frozen", *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))


def _extended(path: str, step: str) -> str:
    """A long path is cut short, or those of a linked list would take quadratic memory."""
    return path + step if len(path) < _LONGEST_PATH else path[:_LONGEST_PATH] + "..."


def named_arguments(model: Any, args: tuple[Any, ...]) -> Children:
    """With those that a partial or a method binds."""
    keywords: dict[str, Any] = {}
    while isinstance(model, functools.partial | Changed):
        if isinstance(model, Changed):
            model = model.__wrapped__
            continue
        model, args, keywords = model.func, model.args + args, model.keywords | keywords
    try:
        bound = inspect.signature(model).bind_partial(*args, **keywords)
        bound.apply_defaults()
        named = dict(bound.arguments)
    except (TypeError, ValueError):  # calling the model will report a wrong call
        named = {f"args[{i}]": arg for i, arg in enumerate(args)} | keywords
    return [*named.items(), ("self", model.__self__ if inspect.ismethod(model) else model)]


def _is_builtin_iterator(kind: type) -> bool:
    return kind.__module__ in ("builtins", "itertools") and hasattr(kind, "__next__")


def _parts(obj: Any, read_only: bool) -> Iterator[tuple[Saved | None, Children]]:
    """The contents of `obj`, and the objects in them."""
    module = str(type(obj).__module__)
    if type(obj) in (tuple, list, dict):
        yield _container_parts(obj)
    elif isinstance(obj, _NOT_DATA):
        return
    elif isinstance(obj, np.ndarray):
        yield from _array_parts(obj, read_only)
    elif is_table(obj):
        backup = obj.clone() if hasattr(type(obj), "clone") else obj.copy()
        yield _save_table(obj, backup), ()
    elif module == "random" or module.startswith("numpy.random"):
        return  # to draw from a generator is randomness without a site, and no change of data
    elif isinstance(obj, functools.partial):
        yield None, [(".func", obj.func), (".args", obj.args), (".keywords", obj.keywords)]
    elif isinstance(obj, types.MethodType | types.BuiltinMethodType):
        yield None, [(".__self__", obj.__self__)]
    elif module.partition(".")[0] not in _OPAQUE_PACKAGES:
        yield _container_parts(obj)
        if module != "builtins":
            yield _attribute_parts(obj)


def _identical(a: Any, b: Any) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))


def _items(keys: Iterable[Any], values: Any) -> Children:
    if _IMMUTABLE.issuperset(map(type, values)):
        return ()
    return ((f"[{key!r}]", value) for key, value in zip(keys, values, strict=True))


def _refill(obj: Any, add: Callable[[Any], object], contents: Any) -> Callable[[], object]:
    return lambda: (obj.clear(), add(contents))


def _container_parts(obj: Any) -> tuple[Saved | None, Children]:
    if isinstance(obj, tuple):
        return None, _items(range(len(obj)), obj)
    if isinstance(obj, list | deque):
        items = list(obj)
        saved = Saved(lambda: _identical(obj, items), _refill(obj, obj.extend, items))
        return saved, _items(range(len(items)), items)
    if isinstance(obj, dict):
        pairs = dict(obj.items())
        saved = Saved(
            lambda: _identical(obj, pairs) and _identical(obj.values(), pairs.values()),
            _refill(obj, obj.update, pairs),
        )
        return saved, _items(pairs, pairs.values())
    if isinstance(obj, set):
        members = set(obj)
        return Saved(lambda: obj == members, _refill(obj, obj.update, members)), ()
    if isinstance(obj, bytearray | array.array):
        backup: Any = obj[:]
        restore = functools.partial(operator.setitem, obj, slice(None), backup)
        return Saved(lambda: bytes(obj) == bytes(backup), restore), ()
    return None, ()


def _same_bits(a: Any, b: Any) -> object:
    if a.dtype.hasobject or a.itemsize not in (1, 2, 4, 8):
        return a.tobytes() == b.tobytes()
    return np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{a.itemsize}"))


def _array_parts(obj: Any, read_only: bool) -> Iterator[tuple[Saved | None, Children]]:
    data = np.asarray(obj)
    if data.flags.writeable or (read_only and not isinstance(obj, np.memmap)):
        backup = data.copy()
        yield Saved(lambda: _same_bits(data, backup), lambda: np.copyto(data, backup)), ()
    if data.dtype == object:
        yield None, _items(range(data.size), list(data.flat))
    if "numpy.ma" in sys.modules and isinstance(obj, np.ma.MaskedArray):
        mask = np.ma.getmaskarray(obj).copy()
        restore = functools.partial(setattr, obj, "mask", mask)
        yield Saved(lambda: np.array_equal(np.ma.getmaskarray(obj), mask), restore), ()


def is_table(obj: Any) -> bool:
    """Whether `obj` is a data frame or a series, of pandas or polars."""
    modules = filter(None, map(sys.modules.get, ("pandas", "polars")))
    return any(isinstance(obj, module.DataFrame | module.Series) for module in modules)


def _save_table(table: Any, backup: Any) -> Saved:
    def comparable(data: Any) -> Any:  # in polars, a column of objects equals nothing
        polars = sys.modules.get("polars")
        if polars and isinstance(data, polars.DataFrame | polars.Series):
            return polars.DataFrame(data).select(polars.exclude(polars.Object))
        return data

    return Saved(
        lambda: table.equals(backup) or comparable(table).equals(comparable(backup)),
        lambda: table.__setstate__(backup.__getstate__()),
    )


def attributes(obj: Any) -> dict[str, Any]:
    """What `obj` holds in its `__dict__` and its `__slots__`."""
    found = dict(getattr(obj, "__dict__", ()))
    for kind in type(obj).__mro__:
        if "__slots__" in vars(kind):
            slots = (s for s in vars(kind).values() if type(s) is types.MemberDescriptorType)
            found |= {s.__name__: s.__get__(obj) for s in slots if _is_filled(s, obj)}
    return found


def _is_filled(slot: types.MemberDescriptorType, obj: Any) -> bool:
    try:
        slot.__get__(obj)
    except AttributeError:
        return False
    return True


def _attribute_parts(obj: Any) -> tuple[Saved | None, Children]:
    before = attributes(obj)
    absent = object()

    def is_lazy(name: str) -> bool:
        """Whether it is a value that the object works out when it is first needed."""
        cached = isinstance(getattr(type(obj), name, None), functools.cached_property)
        return before.get(name) is None and (cached or name.startswith("_"))

    def changed() -> list[str]:
        now = attributes(obj)
        differing = (n for n in before | now if before.get(n, absent) is not now.get(n, absent))
        return [name for name in differing if not is_lazy(name)]

    def restore() -> None:
        for name in changed():
            if name in before:
                object.__setattr__(obj, name, before[name])
            else:
                object.__delattr__(obj, name)

    return Saved(lambda: not changed(), restore), ((f".{n}", v) for n, v in before.items())
