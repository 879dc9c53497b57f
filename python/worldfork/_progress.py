"""The progress bar."""

import sys
import time
from collections.abc import Callable
from typing import Any, TypeAlias

from worldfork.errors import OptionError

Callback: TypeAlias = Callable[[int, int], object]
Progress: TypeAlias = bool | Callback | None

_LONG_RUN = 1.0  # seconds
_LOG_INTERVAL = 10.0  # seconds between updates when stderr is not a terminal
_LOG_FORMAT = "{desc}: {n_fmt} of {total_fmt} [{elapsed}, {rate_fmt}]"


class _Lines:
    """Writes each state of a bar to stderr as a line of its own."""

    def write(self, text: str) -> None:
        if line := text.strip():
            print(line, file=sys.stderr, flush=True)


class ProgressBar:
    """A context that gives the native callback for a `progress` option.

    None draws a bar on stderr once a run proves long, True from the start and False never.
    A callable is given the steps done and their total, which is 0 when unknown.
    """

    def __init__(self, progress: Progress, label: str, unit: str) -> None:
        if not (progress is None or isinstance(progress, bool) or callable(progress)):
            raise OptionError(f"progress must be True, False, None or a function, not {progress!r}")
        self._progress, self._label, self._unit = progress, label, unit
        self._start = time.monotonic()
        self._bar: Any = None

    def __enter__(self) -> Callback | None:
        if callable(self._progress):
            return self._progress
        if self._progress:
            self._open(0, 0)
        return None if self._progress is False else self._update

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def _open(self, done: int, total: int) -> None:
        from tqdm import tqdm

        # A notebook's stream is no terminal, but it does redraw a line after a carriage return.
        redraws = sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
        self._bar = tqdm(
            desc=self._label,
            unit=self._unit,
            delay=1,  # nothing is drawn until its clock is set
            total=total or None,
            leave=False,
            file=sys.stderr if redraws else _Lines(),
            mininterval=0.1 if redraws else _LOG_INTERVAL,
            miniters=0,
            bar_format=None if redraws else _LOG_FORMAT,
        )
        self._bar.start_t -= time.monotonic() - self._start
        self._bar.n = self._bar.last_print_n = done
        self._bar.delay = 0
        self._bar.refresh()

    def _update(self, done: int, total: int) -> None:
        if self._bar is not None:
            self._bar.total = total or None
            self._bar.update(done - self._bar.n)
        elif time.monotonic() >= self._start + _LONG_RUN:
            self._open(done, total)


class Ticker:
    """Reports the steps of a loop in Python. Call it after each."""

    def __init__(self, callback: Callback | None) -> None:
        self._callback, self._done, self.total = callback, 0, 0

    def __call__(self) -> None:
        self._done += 1
        self.repeat()

    def repeat(self, *inner_progress: int) -> None:
        """The callback for native work within one step."""
        if self._callback:
            self._callback(self._done, self.total)
