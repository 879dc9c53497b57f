"""Warnings, issued at the user's own line."""

import inspect
import warnings

from worldfork.errors import InferenceWarning


def warn(message: str) -> None:
    """An `InferenceWarning` that points at the nearest caller outside this package."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("worldfork."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, InferenceWarning, stacklevel=level)
