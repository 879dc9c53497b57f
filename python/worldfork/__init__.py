"""Probabilistic programming on forkable worlds."""

from worldfork import dist, select
from worldfork._core import Limits
from worldfork.errors import (
    DataError,
    Error,
    InferenceWarning,
    LimitError,
    ModelError,
    NumericalError,
    OptionError,
    RecordingError,
    StateError,
    UnknownSiteError,
    UnsupportedError,
    ZeroWeightError,
)

__all__ = [
    "DataError",
    "Error",
    "InferenceWarning",
    "LimitError",
    "Limits",
    "ModelError",
    "NumericalError",
    "OptionError",
    "RecordingError",
    "StateError",
    "UnknownSiteError",
    "UnsupportedError",
    "ZeroWeightError",
    "dist",
    "select",
]
