"""A live model as a function from one state and one item to the next state."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from worldfork import _core
from worldfork._checks.codes import check_run, has_minus_one
from worldfork._live.catalogue import Catalogue
from worldfork._live.frames import Frames, support
from worldfork._live.held import Holder
from worldfork._live.state import Form, decode, encode, reseeded
from worldfork._live.turn import Feed, Turn, Wait, current
from worldfork._tree import flatten
from worldfork.errors import ModelError, UnsupportedError
from worldfork.worlds import _system


class State(NamedTuple):
    """Where one run stands: at a wait, or at its end with its return value."""

    form: Form
    leaves: list[Any]
    done: bool
    opaque: str | None = None
    streams: bool = True
    """Whether it may hold a random generator of the model's own."""

    def forked(self) -> State:
        """For a copy of the run, whose generators go on with new numbers."""
        return self._replace(form=reseeded(self.form)) if self.streams else self

    def objects(self, holder: Holder) -> Any:
        """A new copy of what the run holds."""
        return decode(self.form, self.leaves)

    def encoded(self) -> State:
        return self


class Held(NamedTuple):
    """Stands for the `State` of a waiting run that has no generator. Nothing changes `value`."""

    value: Any
    outside: dict[int, Any]
    done: bool = False

    def forked(self) -> Held:
        return self

    def objects(self, holder: Holder) -> Any:
        copied = holder.copy(self.value) if holder.outside is self.outside else None
        return copied or self.encoded().objects(holder)

    def encoded(self) -> State:
        form, leaves, opaque, streams = encode(self.value, self.outside)
        return State(form, leaves, False, opaque, streams)


START = State(("constant", None), [], False)


class Script:
    """A model with its arguments."""

    def __init__(
        self,
        model: Callable[..., Any],
        args: tuple[Any, ...],
        from_top: str | None,
        names: Iterable[Any],
    ) -> None:
        self.model, self.args = model, args
        self.outside: dict[int, Any] = {}
        """The objects that belong to no run, by identity."""
        self._checked: set[tuple[int, ...]] = set()
        self.look_outside()
        self.from_top = from_top
        """Why each push runs the model from the top; None if it goes on from the last wait."""
        self.unseen = set(names)
        """The families that the options name, and of which no run has reached a site."""
        self.forecasts = False
        self.moves = False
        """Whether its runs will be made again from their samples."""

    def check_codes(self, item: Any) -> None:
        """Refuses a missing category: at the first item, and at one with -1 in a new place."""
        leaves = () if isinstance(item, float) else flatten(item)[0]
        places = tuple(i for i, leaf in enumerate(leaves) if has_minus_one(leaf))
        if places not in self._checked:
            args = tuple([item, item] if isinstance(arg, Feed) else arg for arg in self.args)
            if any(map(operator.is_not, args, self.args)):
                check_run(self.model, args)
            self._checked.add(places)

    def look_outside(self) -> None:
        objects = Catalogue(self.model, self.args).objects.values()
        self.outside = {id(x): x for x in (*objects, support)}

    def advance(
        self, tap: _core.Tap, state: Any, items: list[Any], number: Any, *, slots: bool
    ) -> State:
        """Run from a decoded state to the next wait. `number` counts the pushes."""
        return self.advance_held(tap, state, items, number, slots, None).encoded()

    def advance_held(
        self,
        tap: _core.Tap,
        state: Any,
        items: list[Any],
        number: Any,
        slots: bool,
        holder: Holder | None,
    ) -> State | Held:
        """As `advance`, but `holder` keeps the new state if it can."""
        reached: list[State | Held] = []

        def keep(place: Any, done: bool = False) -> None:
            values = _core.slot_values() if slots and not (self.from_top or done) else None
            own = values and {slot: value for slot, value in values.items() if slot is not None}
            if holder and not done and (value := holder.hold((place, own or None))):
                reached.append(Held(value, self.outside))
                return
            form, leaves, opaque, streams = encode((place, own or None), self.outside)
            if streams and self.moves:
                raise UnsupportedError(
                    "a live model with rejuvenate cannot keep a generator: draw with wf.sample"
                )
            reached.append(State(form, leaves, done, opaque, streams))

        place, own_slots = state or (None, None)
        if own_slots:
            values = _core.slot_values()
            assert values is not None
            values.update(own_slots)
        tap.moves, tap.unseen = self.moves, self.unseen or None
        turn = self._turn(tap, place, items, keep)
        token = current.set(turn)
        try:
            with tap:
                if not isinstance(turn, Frames):
                    result = self.model(*self.args)
                else:
                    tap.push = _core.name_part(number)
                    result = turn.resume(place) if place else turn.start(self.model, self.args)
        except Wait:
            return reached[0]
        finally:
            current.reset(token)
            tap.past = tap.on_forecast = None
        if reached:
            raise ModelError(
                "the model catches the exception with which it waits for data: "
                "write `except Exception`, not a bare `except`"
            )
        canon = _system.current.get()
        keep(canon.plain(result) if canon and canon.opaque else result, done=True)
        return reached[0]

    def _turn(
        self, tap: _core.Tap, place: Any, items: list[Any], keep: Callable[[Any], None]
    ) -> Turn:
        if self.forecasts:
            tap.on_forecast = lambda unknown, value: None
        if self.from_top:
            tap.past, earlier = place or ([], [])
            return Turn(tap, earlier + items, keep)
        frames = Frames(tap, items, keep)
        if self.forecasts:
            tap.on_forecast = frames.foresee
        return frames


def result_of(state: State) -> Any:
    """What a finished run returned."""
    return decode(state.form, state.leaves)[0]
