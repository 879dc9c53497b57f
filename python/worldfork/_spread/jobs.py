"""Calls of one algorithm that differ in a few options, on an executor or on this process's threads.

A job is a function of its arguments alone, so an executor may repeat it, or move it to any worker.
"""

from __future__ import annotations

import functools
import threading
import traceback
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, Executor, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import Any

from worldfork import _core, _warnings
from worldfork._inference import Inference
from worldfork._progress import Callback
from worldfork.compiler import compile
from worldfork.errors import Error, OptionError
from worldfork.worlds._canon import Canon

_PACE = 0.05  # seconds between reports of progress
_MOST_SHOWN = 8  # warnings, and jobs in one

Changes = Mapping[str, Any]


@dataclass(frozen=True)
class Outcome:
    """What a job gave or raised, and the warnings that it would have issued."""

    value: Any
    error: Exception | None
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Call:
    """An algorithm with its arguments. A job fails alone if it raises one of `tolerated`."""

    method: Callable[..., Any]
    model: Callable[..., Any]
    args: tuple[Any, ...]
    options: dict[str, Any]
    tolerated: tuple[type[Error], ...] = ()

    def __call__(self, changes: Changes) -> Outcome:
        with _warnings.held_back() as messages:
            try:
                value = self.method(self.model, *self.args, **{**self.options, **changes})
            except self.tolerated as error:
                return Outcome(None, error, ())
        return Outcome(value, None, tuple(messages))

    def compiled(self) -> Call:
        """The same, with a model that is recorded once for all jobs."""
        engine, limits = self.options.get("engine", "auto"), self.options.get("limits")
        model = compile(self.model, *self.args, engine=engine, limits=limits)
        return replace(self, model=model, args=())


class _Raised(Exception):
    """Carries a packed exception, whose class the executor's own pickling may not know."""

    def __repr__(self) -> str:
        return str(self)

    def __str__(self) -> str:  # for the workers' logs
        return str(self.args[1])


@functools.lru_cache(maxsize=2)
def _kept(token: str, packed: bytes) -> Call:
    from worldfork._spread.shipping import unpack

    call: Call = unpack(packed)
    return call.compiled()


def run_job(token: str, packed: bytes, changes: bytes, again: bool) -> bytes:
    """What a worker runs. With `again` it keeps the model for the next job with that token."""
    from worldfork._spread.shipping import pack, unpack

    try:
        call = _kept(token, packed) if again else unpack(packed)
        return pack(call(unpack(changes)), "the result")
    except Exception as error:
        if not isinstance(error, Error):
            error.add_note(f"On the executor:\n{traceback.format_exc()}")
        raise _Raised(pack(error, repr(error)), repr(error)) from None


def _gather(futures: Iterable[Future[Any]], progress: Callback | None) -> list[Any]:
    """The results in order. After any exception, jobs that have not begun are cancelled."""
    submitted: list[Future[Any]] = []
    try:
        submitted.extend(futures)
        waiting = set(submitted)
        while waiting:
            done, waiting = wait(waiting, _PACE, FIRST_EXCEPTION)
            for future in sorted(done, key=submitted.index):
                future.result()
            if progress is not None:
                progress(len(submitted) - len(waiting), len(submitted))
        return [future.result() for future in submitted]
    finally:
        for future in submitted:
            future.cancel()


class Remote:
    """Sends the jobs of one call to an executor."""

    def __init__(self, executor: object, call: Call, *, again: bool = False) -> None:
        from worldfork._spread.shipping import pack  # cloudpickle is slow to import

        if not isinstance(executor, Executor):
            raise OptionError(
                "executor must be a concurrent.futures.Executor, such as a ProcessPoolExecutor or "
                f"a Dask client's get_executor(), not {executor!r}"
            )
        self._executor, self._again = executor, again
        options = {"threads": 1} | {k: v for k, v in call.options.items() if v is not None}
        call = replace(call, options=options | {"progress": False})
        self._packed = pack(call, "the model, its arguments or an option")
        self._token = uuid.uuid4().hex  # Dask would take equal calls for one

    def run(self, jobs: Sequence[Changes], progress: Callback | None) -> list[Outcome]:
        from worldfork._spread.shipping import pack, unpack

        futures = (
            self._executor.submit(
                run_job, self._token, self._packed, pack(job, "an option"), self._again
            )
            for job in jobs
        )
        try:
            return [unpack(result) for result in _gather(futures, progress)]
        except _Raised as raised:
            raise unpack(raised.args[0]) from None


class _Stopped(BaseException):
    """Ends a job whose caller has left."""


def run_here(call: Call, jobs: Sequence[Changes], run: Inference) -> list[Outcome]:
    """On threads if the model needs no interpreter lock, and otherwise in turn."""
    call = call.compiled()
    model: Any = call.model
    threads = run.threads or _core.available_processors()
    workers = min(threads, len(jobs)) if model._current().native.concurrent else 1
    outcomes: list[Outcome] = []
    stopped = threading.Event()

    def check(done: int, total: int) -> None:
        if stopped.is_set():
            raise _Stopped
        if workers == 1 and run.progress is not None:
            run.progress(len(outcomes), len(jobs))

    call = replace(call, options={**call.options, "threads": threads // workers, "progress": check})
    if workers == 1:
        for job in jobs:
            outcomes.append(call(job))
            check(0, 0)
        return outcomes
    with ThreadPoolExecutor(workers) as pool:
        try:
            return _gather((pool.submit(call, job) for job in jobs), run.progress)
        finally:
            stopped.set()


def supervised(method: str, call: Call, unit: str) -> Inference:
    """The caller's side of a call whose jobs do the work."""
    around = Canon()  # what a call with neither option inherits
    for name, inherited in (("world", around.frozen), ("budget", around.budget)):
        if inherited or call.options.get(name) is not None:
            raise OptionError(
                f"{name} belongs to one run in one process, so it cannot be combined with "
                "executor, islands or replicate"
            )
    for name, value in call.options.items():
        if isinstance(value, Iterator):  # every job reads it
            call.options[name] = list(value)
    common = ("seed", "threads", "keep", "limits", "progress")
    options = {name: call.options[name] for name in common if name in call.options}
    return Inference(method, call.model, call.args, options, unit=unit)


def _some(numbers: Sequence[int]) -> str:
    rest = len(numbers) - _MOST_SHOWN
    return ", ".join(map(str, numbers[:_MOST_SHOWN])) + (f" and {rest} more" if rest > 0 else "")


def reissue(outcomes: Sequence[Outcome], unit: str) -> tuple[str, ...]:
    """Issues each of the jobs' warnings once, with the numbers of its jobs unless all gave it."""
    sources: dict[str, list[int]] = {}
    for index, outcome in enumerate(outcomes):
        for message in dict.fromkeys(outcome.warnings):
            sources.setdefault(message, []).append(index)
    messages = tuple(
        text if len(jobs) == len(outcomes) else f"{unit} {_some(jobs)}: {text}"
        for text, jobs in sources.items()
    )
    if len(messages) > _MOST_SHOWN + 1:
        rest = f"the {unit}s gave {len(messages) - _MOST_SHOWN} more warnings"
        messages = (*messages[:_MOST_SHOWN], rest)
    for message in messages:
        _warnings.warn(message)
    return messages
