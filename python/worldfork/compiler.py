"""Chooses the engine for a model, and keeps what it has prepared."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any, Literal, get_args

from worldfork import _core, _returns
from worldfork._advice import advise
from worldfork._checks.codes import check_run
from worldfork._checks.guard import Guard
from worldfork._frames.outside import Outside
from worldfork._options import Engine, check_among
from worldfork._recording import Recorded, record
from worldfork._rows import Rows, rows_of
from worldfork._worlds import explain_forks, worlds_model
from worldfork.errors import ModelError, OptionError, RecordingError
from worldfork.native import exported
from worldfork.worlds import World, canonical

EngineUsed = Literal["graph", "worlds", "steps"]
_ENGINES = get_args(Engine)


class Prepared:
    """A model with its arguments, on one engine."""

    def __init__(
        self, model: Callable[..., Any], args: tuple[Any, ...], engine: Engine, limits: _core.Limits
    ) -> None:
        self.model, self.args = model, args
        self.refusal: str | None = None
        """Why the model could not be recorded, with its line and the cure."""
        self.recorded: Recorded | None = None
        self.exported = exported(model, args)
        """The C++ object, if the model is written in C++."""
        self._asked = engine
        if not self.exported:
            check_run(model, args)
        if engine != "worlds":
            try:
                if self.exported and (reason := _core.exported_refusal(self.exported)):
                    raise RecordingError(reason)
                self.recorded = record(model, args, limits)
            except RecordingError as error:
                if engine == "graph":
                    raise
                self.refusal = str(error)

    @property
    def engine(self) -> EngineUsed:
        if self.recorded:
            return "graph"
        return "steps" if self.exported and self.native.engine == "steps" else "worlds"

    @property
    def native(self) -> _core.Model:
        if self.exported and not self.recorded:  # it takes the budget of the call in progress
            return _core.exported_model(self.exported, self._asked == "worlds")
        return self._native

    @property
    def movable(self) -> bool:
        """Whether Markov moves can run on it."""
        return not self.recorded or self.recorded.graph.movable

    @functools.cached_property
    def _native(self) -> _core.Model:
        return self.recorded.graph.model() if self.recorded else worlds_model(self.model, self.args)

    @functools.cached_property
    def rows(self) -> Rows:
        """What a result remembers of the arguments."""
        return rows_of(self.model, self.args)

    def guard(self) -> contextlib.AbstractContextManager[object]:
        """Watches the arguments while Markov moves run the function itself."""
        return contextlib.nullcontext() if self.recorded else Guard(self.model, self.args)

    def unpack_returns(self, returns: _core.Returns, lanes: int) -> Any:
        """What the runs returned, in the same form on both engines."""
        if self.recorded:
            return self.recorded.layout.unpack(returns.leaves, lanes)
        return _returns.stack(returns.objects)


class _Inputs:
    """Remembers the arguments of a model and the variables that it names."""

    def __init__(self, model: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self._outside = Outside(model, args)
        self._guard = Guard(model, args, read_only=True)

    def unchanged(self) -> bool:
        return self._guard.intact() and self._outside.unchanged()


class Compiled:
    """A model with its arguments, recorded once. Pass it to an algorithm in place of both.

    If an argument or a global that the model uses has changed since, it is recorded again.
    """

    def __init__(
        self, model: Callable[..., Any], args: tuple[Any, ...], engine: Engine, limits: _core.Limits
    ) -> None:
        self.model, self.args = model, args
        self._engine, self._limits = engine, limits
        self._prepare()

    def _prepare(self) -> None:
        self._prepared = Prepared(self.model, self.args, self._engine, self._limits)
        self._inputs = _Inputs(self.model, self.args) if self._prepared.recorded else None

    def _current(self) -> Prepared:
        if self._inputs is not None and not self._inputs.unchanged():
            self._prepare()
        return self._prepared

    @property
    def engine(self) -> EngineUsed:
        """The engine that it runs on."""
        return self._current().engine

    def __call__(self) -> Any:
        """Run the function itself: outside inference, that simulates forward."""
        return self.model(*self.args)

    def __repr__(self) -> str:
        name = getattr(self.model, "__name__", "model")
        return f"<compiled {name}, on the {self._prepared.engine} engine>"


def _check_request(model: Any, args: tuple[Any, ...], engine: Engine) -> None:
    check_among("engine", engine, _ENGINES)
    if not callable(model):
        raise ModelError(
            f"a model is a function, not a {type(model).__name__}; its arguments come after it"
        )
    if isinstance(model, Compiled) and args:
        raise OptionError("a compiled model holds its arguments, and takes no more")


def prepare(
    model: Callable[..., Any],
    args: tuple[Any, ...],
    engine: Engine = "auto",
    limits: _core.Limits | None = None,
    *,
    moves: bool = False,
) -> Prepared:
    """What every algorithm runs: `model(*args)` or a compiled model, on the engine asked for.

    With `moves`, "auto" takes the graph only if Markov moves can run on it.
    """
    _check_request(model, args, engine)
    if moves and engine == "auto":
        prepared = prepare(model, args, engine, limits)
        if prepared.movable:
            return prepared
        engine = "worlds"
    if isinstance(model, Compiled):
        if engine != "worlds" and engine in ("auto", (prepared := model._current()).engine):
            return prepared
        args, model = model.args, model.model
    return Prepared(model, args, engine, limits or _core.Limits())


def compile(
    model: Callable[..., Any],
    *args: Any,
    engine: Engine = "auto",
    limits: _core.Limits | None = None,
) -> Compiled:
    """Prepare `model(*args)` once, for several runs. Pass the result in place of both.

    With `engine="auto"` a model that cannot be recorded runs on the worlds engine; with
    `engine="graph"` it raises a `RecordingError`.
    """
    _check_request(model, args, engine)
    if isinstance(model, Compiled):
        args, model = model.args, model.model
    return Compiled(model, args, engine, limits or _core.Limits())


class Explanation(str):
    """Text that shows as it is at a prompt."""

    def __repr__(self) -> str:
        return str(self)


def explain(model: Callable[..., Any], *args: Any, world: World | None = None) -> Explanation:
    """Say how `model(*args)` will run and why, what would be faster, and what algorithms suit it.

    `world` holds the systems that it uses, if any.
    """
    with canonical(world):
        return _explain(prepare(model, args))


def _explain(prepared: Prepared) -> Explanation:
    try:
        with prepared.guard():
            moves = _core.explain_moves(prepared.native, _core.Limits())
    except Exception as error:  # the explanation stands even if the model fails
        moves = f"Markov moves: unknown, since a run from the prior raised {error!r}"
    if prepared.recorded:
        return Explanation(f"{prepared.recorded.graph.explain()}\n{moves}\n{_advice(prepared)}")
    reason = prepared.refusal or "it was compiled for this engine"
    if prepared.exported:
        engine = _core.explain_unrecorded(prepared.native, reason)
    else:
        forks = explain_forks(prepared.model, prepared.args)
        engine = f"{_core.explain_worlds(reason)}\nForks: {forks}"
    return Explanation(f"{engine}\n{moves}\n{_advice(prepared)}")


def _advice(prepared: Prepared) -> str:
    if prepared.recorded:
        return advise(_core.survey_graph(prepared.recorded.graph), recorded=True)
    try:
        if prepared.exported:
            return advise(_core.survey_model(prepared.native), recorded=False)
        with prepared.guard():
            return advise(_core.survey_run(prepared.model, prepared.args), recorded=False)
    except Exception as error:  # the explanation stands even if the model fails
        return f"Algorithms that suit it: unknown, since a simulated run raised {error!r}"
