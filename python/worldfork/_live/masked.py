"""Lets a step be recorded through branches on latents, when a plain recording has failed."""

from __future__ import annotations

import sys
from types import CellType
from typing import Any


def masks() -> Any:
    """The module that masks branches, while it is recording; otherwise None."""
    session = sys.modules.get("worldfork._masks.session")
    return sys.modules["worldfork._masks"] if session and session.current(None) else None


def callee(function: Any) -> Any:
    """What to call in place of `function`."""
    return found.calls.callee(function) if (found := masks()) else function


def check_unmasked(effect: str) -> None:
    if found := masks():
        found.session.refuse_if_masked(effect)


def check_variables() -> None:
    """At a wait, no variable may be one whose values in two arms could not be merged."""
    if found := masks():
        for lost in found.session.current().lost.values():
            if lost.cell == CellType():
                found.session.refuse(f"keeps `{lost.name}`, which a branch on a latent decides")
