"""What a model can reach outside itself, and the random generators among it."""

import dis
import functools
import gc
import itertools
import sys
import traceback
import types
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from worldfork._checks.catching import (
    REMEMBERED,
    caught_arithmetic_error,
    guarded_lines,
    is_guarded,
    partial_lines,
)
from worldfork._checks.generators import Generators
from worldfork._checks.guard import installed_paths
from worldfork._state import Fixed, is_shared
from worldfork.errors import RecordingError

_MOST_OBJECTS = 5_000
_MOST_FUNCTIONS = 200  # of each installed package, apart from the model's own
_LIBRARIES = sys.stdlib_module_names | {
    "numpy",
    "scipy",
    "pandas",
    "polars",
    "worldfork",
    "pytest",
    "_pytest",
}
_LIBRARIES |= {"torch", "transformers", "tokenizers", "huggingface_hub"}
_GENERATOR_MAKERS = frozenset(
    {"default_rng", "Generator", "RandomState", "SeedSequence", "Random", "SystemRandom"}
    | {"urandom", "secrets", "randbelow", "randbits", "uuid4"}
)
_CURE = "a recording would freeze its draws; draw with wf.sample instead"


def is_library(module: object) -> bool:
    """Whether the module of this name is part of Python, or of a library that holds no model."""
    return str(module).partition(".")[0] in _LIBRARIES


def leads_to_tasks(obj: object) -> bool:
    """Whether it is an event loop or a future, through which a whole application can be reached."""
    asyncio = sys.modules.get("asyncio")
    return asyncio is not None and isinstance(obj, (asyncio.AbstractEventLoop, asyncio.Future))


def _is_library(obj: Any) -> bool:
    return is_library(obj.__name__ if isinstance(obj, types.ModuleType) else obj.__module__)


def nested_codes(code: types.CodeType) -> Iterator[types.CodeType]:
    """`code`, and that of each function inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested_codes(constant)


@functools.lru_cache(REMEMBERED)
def _tests_identity(code: types.CodeType) -> bool:
    return dis.opmap["IS_OP"] in code.co_code[::2] and any(
        step.opname == "IS_OP" and isinstance(before.argval, bool)
        for before, step in itertools.pairwise(dis.get_instructions(code))
    )


@functools.lru_cache(REMEMBERED)
def _lines_naming(code: types.CodeType, names: frozenset[str]) -> set[int | None]:
    return {
        step.positions.lineno
        for step in dis.get_instructions(code)
        if step.positions
        and step.opcode not in dis.hasconst
        and isinstance(step.argval, str)
        and step.argval in names
    }


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


class Reach:
    """The objects nearest to a model and its arguments. Libraries' code is not followed."""

    def __init__(
        self, model: Callable[..., Any], args: tuple[Any, ...], *, into_shared: bool = True
    ) -> None:
        self._into_shared = into_shared
        self.variables: list[tuple[Callable[[], Any], Any]] = []
        """Each global, closure variable and default that the code names: a getter and the value."""
        self._objects: dict[int, Any] = {}
        self.generators = Generators(self._objects.values())
        self._functions = Counter[str]()  # by package, the model's first
        self._codes: list[tuple[types.CodeType, list[tuple[str, Any]]]] = []  # with what each names
        pending = deque([model, *args])
        while pending and len(self._objects) < _MOST_OBJECTS:
            obj = pending.popleft()
            if id(obj) not in self._objects:
                self._objects[id(obj)] = obj
                children = filter(gc.is_tracked, self._children(obj))
                pending.extend(itertools.islice(children, max(_MOST_OBJECTS - len(pending), 0)))

    def _children(self, obj: Any) -> list[Any]:
        if isinstance(obj, types.FunctionType):
            if _is_library(obj) or self._is_far(obj):  # perhaps a decorator's wrapper
                return [*map(_contents, obj.__closure__ or ())]
            return self._named_by(obj)
        if isinstance(obj, type):
            return [] if _is_library(obj) else [*vars(obj).values(), *obj.__bases__]
        if isinstance(obj, types.ModuleType | types.FrameType | Fixed):
            return []
        if leads_to_tasks(obj):
            return []
        if not self._into_shared and is_shared(obj):
            return [type(obj)]
        if type(obj) is dict and "__builtins__" in obj:  # a module's globals
            return []
        if type(obj).__name__ == "cython_function_or_method":  # it holds its module's globals
            return []
        return gc.get_referents(obj)

    def _is_far(self, function: types.FunctionType) -> bool:
        """Whether it lies deep in a large installed package. The search meets the nearest first."""
        package = str(function.__module__).partition(".")[0]
        self._functions[package] += 1
        return (
            self._functions[package] > _MOST_FUNCTIONS
            and package != next(iter(self._functions))
            and function.__code__.co_filename.startswith(installed_paths())
        )

    def _named_by(self, function: types.FunctionType) -> list[Any]:
        codes = list(nested_codes(function.__code__))
        names = {name for code in codes for name in code.co_names}
        found: list[tuple[str, Any]] = []

        def note(name: str, get: Callable[[], Any]) -> None:
            self.variables.append((get, value := get()))
            found.append((name, value))

        def look_in(namespace: dict[str, Any]) -> None:
            for name in names & namespace.keys():
                note(name, lambda name=name: namespace.get(name))  # type: ignore[misc]

        look_in(function.__globals__)
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            note(name, lambda cell=cell: _contents(cell))  # type: ignore[misc]
        note("", lambda: function.__defaults__)
        note("", lambda: function.__kwdefaults__)
        modules = set()
        for _, value in found:  # it grows on the way
            if (
                isinstance(value, types.ModuleType)
                and not _is_library(value)
                and value not in modules
            ):
                modules.add(value)
                look_in(vars(value))

        self._codes += [(code, found) for code in codes]
        return [value for _, value in found]

    # Bytecode is slow to read, so it is read on demand, and each function's only once.

    @functools.cached_property
    def tests_identity(self) -> bool:
        """Whether the code has `is True` or `case False`, which no symbolic value can answer."""
        return any(_tests_identity(code) for code, _ in self._codes)

    @functools.cached_property
    def _catching(self) -> dict[types.CodeType, str]:
        return {code: text for code, _ in self._codes if (text := caught_arithmetic_error(code))}

    @functools.cached_property
    def _guarded(self) -> dict[types.CodeType, set[int | None]]:
        return {code: lines for code, _ in self._codes if (lines := guarded_lines(code))}

    @functools.cached_property
    def _making_lines(self) -> dict[types.CodeType, set[int | None]]:
        lines = {}
        for code, found in self._codes:
            makers = _GENERATOR_MAKERS | {name for name, value in found if _is_maker(value)}
            if not makers.isdisjoint(code.co_names + code.co_freevars):
                lines[code] = _lines_naming(code, makers)
        return lines

    @property
    def makes_generators(self) -> bool:
        """Whether the code names something that makes a random generator."""
        return any(self._making_lines.values())

    @contextmanager
    def forbid_unrecordable(self) -> Iterator[None]:
        """Raise a `RecordingError` at the end of a block that made or advanced a generator.

        So does a call of a function that catches arithmetic errors: a graph raises none.
        """
        made: list[str] = []
        caught: set[str] = set()

        def on_call(frame: types.FrameType, *_: Any) -> Any:
            if frame.f_code in self._catching:
                caught.add(self._catching[frame.f_code])
            may_raise = (
                self._guarded
                and not is_library(frame.f_globals.get("__name__"))
                and partial_lines(frame.f_code)
            )
            return on_line if may_raise or frame.f_code in self._making_lines else None

        def on_line(frame: types.FrameType, event: str, _: Any) -> Any:
            code, line = frame.f_code, frame.f_lineno
            if event == "line" and line in self._making_lines.get(code, ()):
                made.append(f"{code.co_filename}:{line}")
            if event == "line" and line in partial_lines(code) and is_guarded(frame, self._guarded):
                caught.add(f"{code.co_filename}:{line}: the model catches what this line may raise")
            return None if made or caught else on_line

        tracer = sys.gettrace()
        if self._making_lines or self._catching or self._guarded:
            sys.settrace(on_call)
        try:
            with self.generators.watched() as advanced:
                yield
        finally:
            if sys.gettrace() is not tracer:  # a recording that fails may leave one of its own
                sys.settrace(tracer)
        if caught:
            raise RecordingError(
                f"{min(caught)}, where a graph would go on with NaN or an infinity; "
                "test the value with np.where instead"
            )
        if made:
            raise RecordingError(f"{made[0]}: the model makes a random generator, and {_CURE}")
        if advanced:
            raise RecordingError(f"the model draws from {advanced[0]}, and {_CURE}")


def _is_maker(value: Any) -> bool:
    if (
        isinstance(value, type | types.FunctionType | types.BuiltinFunctionType)
        or type(value).__name__ == "cython_function_or_method"
    ):
        return value.__name__ in _GENERATOR_MAKERS and _is_library(value)
    return type(value).__name__ == "SystemRandom"


def running_line() -> str:
    """The file and line of the innermost frame that is no library's, or nothing."""
    for frame, line in traceback.walk_stack(sys._getframe()):
        if not is_library(frame.f_globals.get("__name__")):
            return f"{frame.f_code.co_filename}:{line}"
    return ""
