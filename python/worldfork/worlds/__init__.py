"""Inference inside an application: its state, its resources and its budgets."""

from worldfork.worlds._array import Array
from worldfork.worlds._budget import Budget
from worldfork.worlds._canon import acquire, acquire_all, balance, canonical
from worldfork.worlds._database import Database, Rows
from worldfork.worlds._mapping import Mapping
from worldfork.worlds._scope import Descriptor, Retry, Scope, ScopeError
from worldfork.worlds._system import Grade, System, World, outside

__all__ = [
    "Array",
    "Budget",
    "Database",
    "Descriptor",
    "Grade",
    "Mapping",
    "Retry",
    "Rows",
    "Scope",
    "ScopeError",
    "System",
    "World",
    "acquire",
    "acquire_all",
    "balance",
    "canonical",
    "outside",
]
