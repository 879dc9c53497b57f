"""Systems, the parts of an application's state, and the worlds that name them."""

from __future__ import annotations

import collections.abc
import contextlib
import contextvars
import enum
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from worldfork._errands import Watch, current_party, working_for
from worldfork._state import Fixed, Slot, private_copy
from worldfork.errors import ModelError, OptionError, UnsupportedError

if TYPE_CHECKING:
    from worldfork.worlds._canon import Canon

S = TypeVar("S")

current: contextvars.ContextVar[Canon | None] = contextvars.ContextVar("canon", default=None)
"""What the runs that start now derive from."""


class Grade(enum.Enum):
    """Whether a system can be in several worlds at once. Inference takes the first two."""

    COPYABLE = "ordinary state"
    REPLAYED = "state that is rebuilt by repeating recorded writes"
    AFFINE = "a live handle, such as a socket; open one in the model with wf.worlds.acquire"
    DIVISIBLE = "a conserved quantity, which copies would multiply; grant it with budget="
    LINEAR = "state whose changes cannot be undone; call it through wf.effect"
    SHARED = "a system that does not fork; if all runs may use it, mark it with wf.shared"


class _Home(Slot[Any]):
    """The slot in which each world keeps its state of one system."""

    __slots__ = ("system", "watch")

    def __init__(self, state: Any, system: System[Any]) -> None:
        super().__init__(state)
        self.system, self.watch = weakref.ref(system), Watch()

    def _check_outside(self) -> None:
        try:
            self.watch.check(f"a wf.worlds system ({type(self.system()).__name__})", self._maker)
        except ModelError as error:
            if current_party() == "model" and (canon := current.get()):
                canon.fail(error)
            raise

    def _first_value(self, outer: dict[Any, Any] | None) -> Any:
        system, canon = self.system(), current.get()
        assert system is not None
        if outer is not None:
            return system.copy(outer[self])
        if canon is None or self not in canon.frozen:
            raise ModelError(
                f"the model uses a wf.worlds system ({type(system).__name__}) that is not in the "
                "world of this inference; put it in a wf.worlds.World, and pass that as world=, "
                "or run inside `with wf.worlds.canonical(world):`"
            )
        return system.copy(canon.frozen[self])


class System(Fixed, Generic[S]):
    """A part of an application's state. Outside inference it is the application's own, and in a
    model it is the current run's.

    `System(obj)` serves any object that `copy.deepcopy` can copy. A subclass may override `freeze`,
    `copy`, `describe` and `release`, and keep all that changes in `state`.
    """

    grade = Grade.COPYABLE

    def __init__(self, state: S, grade: Grade | None = None) -> None:
        self._home = _Home(state, self)
        if grade is not None:
            self.grade = grade

    @property
    def state(self) -> S:
        """The state in the current world, which may be changed in place or replaced."""
        return self._home.get()  # type: ignore[no-any-return]

    @state.setter
    def state(self, value: S) -> None:
        self._home.get()  # refuses a run whose world lacks the system
        self._home.set(value)

    def freeze(self, state: S) -> S:
        """A snapshot of the application's state, taken once an inference."""
        return self.copy(state)

    def copy(self, state: S) -> S:
        """A run's own state, from the snapshot or from the run around a nested inference."""
        return private_copy(state, "the state of a system")

    def describe(self) -> Any:
        """The plain value that a result holds where a model returns this system."""
        return self.state

    def release(self, snapshot: S) -> None:
        """Frees what `freeze` made, once every run has gone."""


class World(Fixed, collections.abc.Mapping[str, System[Any]]):
    """An application's systems, by name: `world["stock"]` or `world.stock`. It is for `world=`."""

    def __init__(self, **systems: System[Any]) -> None:
        self._systems: dict[str, System[Any]] = {}
        self._canons: weakref.WeakSet[Canon] = weakref.WeakSet()
        for name, system in systems.items():
            self.register(name, system)

    def register(self, name: str, system: System[Any]) -> None:
        """Adds a system. Inferences that have begun do not see it."""
        if not isinstance(system, System):
            raise OptionError(
                f"'{name}' is a {type(system).__name__}, not a system; wrap it in "
                "wf.worlds.Mapping, Array, Database or System"
            )
        if not isinstance(system.grade, Grade):
            raise OptionError(f"the grade of '{name}' must be a Grade, not {system.grade!r}")
        if name in self._systems or hasattr(World, name):
            raise OptionError(f"the name '{name}' is taken in this world")
        self._systems[name] = system

    @property
    def live_runs(self) -> int:
        """How many runs that derive from this world exist now."""
        return sum(canon.native.live for canon in list(self._canons))

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["_systems"][name]
        except KeyError:
            raise AttributeError(f"the world has no system '{name}'") from None

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"a world does not fork; change the system '{name}', or its state")
        super().__setattr__(name, value)

    def __getitem__(self, name: str) -> Any:
        return self._systems[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._systems)

    def __len__(self) -> int:
        return len(self._systems)

    def __repr__(self) -> str:
        parts = (f"{name}: {type(system).__name__}" for name, system in self._systems.items())
        return f"<World {', '.join(parts)}>"


def outside() -> contextlib.AbstractContextManager[None]:
    """Declares a block the application's own, so that its thread may use systems and slots while
    an inference runs. A thread that works for a model looks the same, and is refused."""
    return working_for("application")


def check_grades(world: World) -> None:
    """Refuses the first system that cannot be in several worlds."""
    for name, system in world.items():
        if system.grade not in (Grade.COPYABLE, Grade.REPLAYED):
            raise UnsupportedError(
                f"the system '{name}' cannot be copied for each run: its grade is "
                f"{system.grade.name}, {system.grade.value}"
            )
