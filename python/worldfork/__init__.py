"""Probabilistic programming on forkable worlds."""

from worldfork import dist, select
from worldfork._core import Limits
from worldfork import savepoint
from worldfork._core import deterministic, factor, observe, require, rng, sample, scope
from worldfork._scan import scan
from worldfork._state import Slot, effect, shared, slot
from worldfork import math
from worldfork.compiler import Compiled, compile, explain
from worldfork.ode import odeint
from worldfork.hamiltonian import hmc, nuts
from worldfork.particles import importance, smc
from worldfork.posterior import Posterior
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
    "Compiled",
    "compile",
    "explain",
    "math",
    "importance",
    "smc",
    "hmc",
    "nuts",
    "Posterior",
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
    "Slot",
    "deterministic",
    "effect",
    "factor",
    "observe",
    "odeint",
    "require",
    "rng",
    "sample",
    "savepoint",
    "scan",
    "scope",
    "shared",
    "slot",
    "select",
]
