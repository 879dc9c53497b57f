"""Keeps Python's cycle collector from scanning the waiting particles again and again.

Their frames are many, and live just long enough to grow old, which sets off full collections. So
while a population exists, the collector's first threshold is in proportion to its size.
"""

from __future__ import annotations

import gc

_OBJECTS_A_PARTICLE = 50

_allowances: dict[int, int] = {}
_usual: list[int] = []


class Allowance:
    """Raises the threshold for as long as it lives."""

    def __init__(self, particles: int) -> None:
        if not _allowances:
            _usual[:] = gc.get_threshold()[:1]
        _allowances[id(self)] = min(particles * _OBJECTS_A_PARTICLE, 2**24)
        _apply()

    def __del__(self) -> None:
        del _allowances[id(self)]
        _apply()


def _apply() -> None:
    if _usual[0] > 0:  # zero turns the collector off
        gc.set_threshold(max([*_usual, *_allowances.values()]))
