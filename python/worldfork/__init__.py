"""Probabilistic programming on forkable worlds."""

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
    "ModelError",
    "NumericalError",
    "OptionError",
    "RecordingError",
    "StateError",
    "UnknownSiteError",
    "UnsupportedError",
    "ZeroWeightError",
]
