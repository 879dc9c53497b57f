"""Pushes on the graph engine: the recorded steps of a live model, and which comes next."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np

from worldfork import _core, dist
from worldfork._checks.reach import Reach
from worldfork._live.script import Script, State
from worldfork._live.state import Form, decode
from worldfork._recording import record
from worldfork.compiler import _Inputs
from worldfork.errors import DataError, NumericalError, RecordingError, ZeroWeightError

_MOST_KEPT = 32  # forms of the state, forms of the item at each, and recordings for each of those
_CHECKED = 8  # recordings in a row that are compared with the function, before the rest are not

Item = tuple[Form, list[Any], str | None, Any]
"""A pushed value: its form, leaves and opaque type, and a key that tells its form from others."""


class _Step:
    """A recording, and the form of the state that it leads to."""

    def __init__(self, native: _core.RecordedStep, reached: State) -> None:
        self.native, self.form, self.done = native, reached.form, reached.done
        self.node: weakref.ref[Node] | None = None


class _Choices:
    """The recordings for one form of the state and one of the item."""

    def __init__(self) -> None:
        self.steps: list[_Step] = []
        self.natives: list[_core.RecordedStep] = []
        self.general = True  # whether a recording may leave the shared values open

    def add(self, step: _Step) -> None:
        self.steps = [step, *self.steps[: _MOST_KEPT - 1]]
        self.natives = [step.native for step in self.steps]


class Node:
    """One form of the state."""

    def __init__(self, form: Form, done: bool) -> None:
        self.form, self.done = form, done
        self.choices: dict[Hashable, _Choices] = {}


def _put(table: dict[Any, Any], key: Hashable, value: Any) -> Any:
    if len(table) >= _MOST_KEPT:
        del table[next(iter(table))]
    table[key] = value
    return value


def signature(leaves: list[Any]) -> Hashable:
    """The shapes and the types of numbers and arrays."""
    return tuple((np.shape(leaf), np.asarray(leaf).dtype.kind) for leaf in leaves)


class Steps:
    """Records steps as they are needed, and runs them on the values that `live` carries."""

    def __init__(
        self, script: Script, live: _core.Legs, limits: _core.Limits, state: State
    ) -> None:
        self._script, self._live, self._limits = script, live, limits
        self._nodes: dict[Hashable, Node] = {}
        self._inputs = _Inputs(script.model, script.args)
        self._reach = Reach(script.model, script.args)
        self._refused = False  # whether the model has told shared symbols from numbers
        self._offered: list[_Step] = []
        self._recordings = 0  # since a push last needed none
        self.node = self._node(state.form, state.done)

    def on(self, live: _core.Legs, state: State) -> Steps:
        """For other particles, with the same recordings. The two must not push at once."""
        twin = copy.copy(self)
        twin._live = live
        twin.node = twin._node(state.form, state.done)
        return twin

    def _node(self, form: Form, done: bool) -> Node:
        values = self._live.values(0)
        key = form, done, signature([v for v, _ in values]), tuple(s for _, s in values)
        node: Node = self._nodes.get(key) or _put(self._nodes, key, Node(form, done))
        return node

    def push(self, item: Item, number: int) -> None:
        """Raises `RecordingError`, and then nothing ran."""
        _, leaves, opaque, key = item
        if not self._inputs.unchanged():
            self._forget()
        choices = self.node.choices.get(key) or _put(self.node.choices, key, _Choices())
        values = (number, *leaves)
        if choices.general and opaque is None:
            try:
                self._offered = choices.steps
                if self._live.push_graph(choices.natives, values):
                    self._recordings = 0
                    return
                choices.add(self._record(item, number, general=True))
                self._offered = choices.steps
                if self._live.push_graph(choices.natives, values):
                    return
            except RecordingError:
                choices.general, self._refused = False, True
            except (DataError, NumericalError, ZeroWeightError):
                pass  # with the numbers in view, the site shows whether they are missing or wrong
        self._offered = [self._record(item, number, general=False)]
        self._live.push_graph([self._offered[0].native], values)

    def _forget(self) -> None:
        """The model's arguments or globals have changed."""
        script = self._script
        script.look_outside()
        self._inputs, self._reach = (
            _Inputs(script.model, script.args),
            Reach(script.model, script.args),
        )
        self._nodes.clear()
        self.node = Node(self.node.form, self.node.done)

    def arrive(self) -> None:
        """After a push."""
        step = self._offered[self._live.step]
        node = step.node() if step.node else None
        if node is None:
            node = self._node(step.form, step.done)
            step.node = weakref.ref(node)
        self.node = node

    def _record(self, item: Item, number: int, *, general: bool) -> _Step:
        script, form = self._script, self.node.form
        log_weights = np.asarray(self._live.log_weights)
        if log_weights.max() == -np.inf:
            raise ZeroWeightError("no particle is left to record the next step with")
        carried = self._live.values(int(log_weights.argmax()))
        examples = [*carried, *((value, True) for value in (number, *item[1]))]
        recorded: list[tuple[_core.Tap, State]] = []

        def step(model: object, args: object) -> tuple[Any, ...]:
            tap, inputs = _core.Tap(), []
            for i, (example, shared) in enumerate(examples):
                value = _core.sample((".input", i), dist.Delta(example))
                if shared and general and isinstance(value, _core.Expr):
                    tap.share(value, example)
                inputs.append(example if shared and not general else value)
            _core.factor(".inputs", 0.0, barrier=True)
            state, (count, *pushed) = decode(form, inputs), inputs[len(carried) :]
            reached = script.advance(tap, state, decode(item[0], pushed), count, slots=False)
            if kept := reached.opaque or (reached.streams and "random generator"):
                raise RecordingError(f"the model keeps a {kept} from one push to the next")
            if isinstance(value, _core.Expr):
                tap.check_narrow(reached.leaves)
                recorded.append((tap, reached))
            return tuple(reached.leaves)

        self._recordings += 1
        trusted = self._recordings > _CHECKED and not (general and self._refused)
        graph = self._record_unchecked(step) if trusted else None
        graph = (
            graph or record(step, (script.model, script.args), self._limits, rewrite=False).graph
        )
        tap, reached = recorded.pop()
        recorded.clear()
        native: Any = graph.step(tap)
        return _Step(native, reached)

    def _record_unchecked(self, step: Any) -> _core.Graph | None:
        """None leaves it to the full recording, which explains a failure."""
        recording = _core.Recording(self._limits, None)
        try:
            with self._reach.forbid_unrecordable(), np.errstate(all="ignore"):
                return recording.finish(recording.call(step, (None, None)))
        except Exception:
            return None
        finally:
            recording.close()
