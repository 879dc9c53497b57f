"""Probabilistic programming on forkable worlds."""

from worldfork import aio, dist, gfi, kernels, learn, math, plot, program, savepoint, select, worlds
from worldfork._batched import batched
from worldfork._core import Limits, deterministic, factor, observe, require, rng, sample, scope
from worldfork._independent import independent
from worldfork._live.turn import feed, stream
from worldfork._scan import scan
from worldfork._state import Slot, effect, shared, slot
from worldfork.calibration import Calibration, calibrate
from worldfork.cascade import particle_cascade
from worldfork.compiler import Compiled, compile, explain
from worldfork.conditional import ipmcmc, particle_gibbs, pgas
from worldfork.conditioning import condition, do, fix
from worldfork.coresets import Coreset, coreset_smc
from worldfork.counterfactuals import Counterfactual, Mechanism, Replace, Shift, counterfactual
from worldfork.cursors import Cursor, online
from worldfork.enumeration import exact
from worldfork.errors import (
    BudgetError,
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
from worldfork.hamiltonian import hmc, nuts
from worldfork.markov import mcmc, mh
from worldfork.modes import find_map, laplace
from worldfork.nested import smc2
from worldfork.nonparametric import ChineseRestaurant, memo
from worldfork.ode import odeint
from worldfork.particle_mcmc import pimh, pmmh
from worldfork.particles import importance, smc
from worldfork.paths import pathfinder
from worldfork.posterior import Posterior
from worldfork.prediction import log_likelihood, predict
from worldfork.replication import replicate
from worldfork.saving import load
from worldfork.steering import steer
from worldfork.tempering import parallel_tempering, tempered_smc
from worldfork.variational import bbvi
from worldfork.worlds._canon import spend

__all__ = [
    "BudgetError",
    "Calibration",
    "ChineseRestaurant",
    "Compiled",
    "Coreset",
    "Counterfactual",
    "Cursor",
    "DataError",
    "Error",
    "InferenceWarning",
    "LimitError",
    "Limits",
    "Mechanism",
    "ModelError",
    "NumericalError",
    "OptionError",
    "Posterior",
    "RecordingError",
    "Replace",
    "Shift",
    "Slot",
    "StateError",
    "UnknownSiteError",
    "UnsupportedError",
    "ZeroWeightError",
    "aio",
    "batched",
    "bbvi",
    "calibrate",
    "compile",
    "condition",
    "coreset_smc",
    "counterfactual",
    "deterministic",
    "dist",
    "do",
    "effect",
    "exact",
    "explain",
    "factor",
    "feed",
    "find_map",
    "fix",
    "gfi",
    "hmc",
    "importance",
    "independent",
    "ipmcmc",
    "kernels",
    "laplace",
    "learn",
    "load",
    "log_likelihood",
    "math",
    "mcmc",
    "memo",
    "mh",
    "nuts",
    "observe",
    "odeint",
    "online",
    "parallel_tempering",
    "particle_cascade",
    "particle_gibbs",
    "pathfinder",
    "pgas",
    "pimh",
    "plot",
    "pmmh",
    "predict",
    "program",
    "replicate",
    "require",
    "rng",
    "sample",
    "savepoint",
    "scan",
    "scope",
    "select",
    "shared",
    "slot",
    "smc",
    "smc2",
    "spend",
    "steer",
    "stream",
    "tempered_smc",
    "worlds",
]
