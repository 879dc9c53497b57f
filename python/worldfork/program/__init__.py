"""Inference programs: SMC samplers composed from operations on weighted populations.

`run` calls your function with a `Context`, whose `initialise` makes a `Population` of Python values
or of a model's traces. Each operation returns the next population, and keeps its weights and mass.
"""

from worldfork.program._ledger import Contract, Step
from worldfork.program._population import Population
from worldfork.program._run import Context, run
from worldfork.program._targets import Leap, Move, Target, Tempered
from worldfork.program._traces import Traces
from worldfork.program._values import Values

__all__ = [
    "Context",
    "Contract",
    "Leap",
    "Move",
    "Population",
    "Step",
    "Target",
    "Tempered",
    "Traces",
    "Values",
    "run",
]
