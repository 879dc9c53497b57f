"""Resumable frames: forks of a Python model that run nothing again.

Functions are rewritten as the model calls them. A run still stops by parking its fiber. If every
frame on it is resumable, a fork copies their variables, and the copy finds its way back to the same
place on a fiber of its own. Any other fork replays.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import sys
from collections.abc import Callable, Iterator
from types import FrameType, FunctionType
from typing import Any

from worldfork._frames import copying, support
from worldfork._frames.outside import Outside
from worldfork._frames.routes import Routes
from worldfork._frames.transform import BARRIERS, INDIRECTLY, SITES, Routine, is_body, routine
from worldfork._process import Process
from worldfork._state import shared_objects
from worldfork.rewrite import NotRewritable

_replay_only = contextvars.ContextVar("replay_only", default=False)


@contextlib.contextmanager
def replay_only() -> Iterator[None]:
    """Inferences that start in this block rewrite nothing: the plain twin, for tests."""
    token = _replay_only.set(True)
    try:
        yield
    finally:
        _replay_only.reset(token)


class Plan:
    """What the native frames of one inference ask of Python."""

    sites = SITES
    call, reenter = support.call, support.reenter

    def __init__(self, model: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self.runs_once = isinstance(model, Process)
        self._outside = Outside(model, args, watched=not self.runs_once)
        self.outside_objects = self._outside.objects
        self.outside_unchanged = self._outside.unchanged
        self.shared_objects = shared_objects()
        self.context = contextvars.copy_context()
        self._refusals: dict[object, str] = {}
        self._classes = {obj for obj in self.outside_objects if isinstance(obj, type)}

    def routine(self, function: FunctionType) -> Routine | None:
        try:
            form = routine(function)
        except NotRewritable as refusal:
            self._refusals[function.__code__] = str(refusal)
            return None
        if form.names_barrier:
            return form
        to_site, to_barrier = (routes.leads_to_site(function.__code__) for routes in self._routes)
        return form._replace(names_site=form.names_site or to_site, names_barrier=to_barrier)

    @functools.cached_property
    def _routes(self) -> list[Routes]:
        return [Routes(sites, self.outside_objects) for sites in (SITES, BARRIERS)]

    def rule(self, kind: type) -> copying.Rule:
        if issubclass(kind, type):
            return copying.SHARE if self.runs_once else self._share_class
        if self.runs_once:  # there is no replay to fall back on
            return copying.trusting_rule_for(kind)
        return copying.rule_for(kind) if self._predates_runs(kind) else self._share_class

    def _predates_runs(self, kind: type) -> bool:
        return "<locals>" not in kind.__qualname__ or kind in self._classes

    def _share_class(self, obj: Any, copier: object) -> Any:
        kind = obj if isinstance(obj, type) else type(obj)
        if not self._predates_runs(kind):  # its methods may hold variables of the run
            raise copying.Uncopyable(f"the class {kind.__name__}, which the model defined")
        return obj

    def changed_variables(self, context: contextvars.Context) -> list[tuple[Any, Any]]:
        """The context variables that a run has set, with their values."""
        absent = object()
        return [(v, x) for v, x in context.items() if self.context.get(v, absent) is not x]

    def describe_stack(self) -> str:
        """Why the run that calls this, from a site, cannot be copied there."""
        site = sys._getframe(1)
        inner: FrameType | None = None
        frame: FrameType | None = site
        while frame is not None and not is_body(frame.f_code):
            inner, frame = frame, frame.f_back
        start = f"the site at {_place(site)} is reached through"
        if inner is not None and (refusal := self._refusals.get(inner.f_code)):
            return f"{start} {inner.f_code.co_qualname}, which cannot be resumed: {refusal}"
        route = f"{inner.f_code.co_qualname}, from " if inner else ""
        return f"{start} {route}{_place(frame) if frame else 'native code'} {INDIRECTLY}"

    def describe_refusal(self, error: Exception, code: Any, cell: int) -> str:
        """Why the variable in `cell` of a body, or else a slot, cannot be copied."""
        what = str(error) if isinstance(error, copying.Uncopyable) else f"an object ({error})"
        if code is None:
            return f"a slot or a context variable holds {what}, which cannot be copied"
        name = code.co_freevars[cell]
        holder = "a loop or an expression" if name.startswith(".") else f"the variable '{name}'"
        return f"{holder} in {code.co_qualname} holds {what}, which cannot be copied"


def _place(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename.rpartition('/')[2]}:{frame.f_lineno}"


def plan(model: Callable[..., Any], args: tuple[Any, ...]) -> Plan | None:
    """The plan of one inference, or None if it is to replay."""
    return None if _replay_only.get() else Plan(model, args)
