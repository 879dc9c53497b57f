"""Guesses, from names alone, which functions lead to a site through other functions.

These stay resumable however seldom they get there. A wrong guess costs time, and nothing else.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from types import CodeType, FunctionType
from typing import Any

from worldfork._checks.reach import is_library, nested_codes


class Routes:
    """The names of `sites`, and of the functions among `objects` that mention such a name."""

    def __init__(self, sites: Iterable[Callable[..., Any]], objects: Iterable[object]) -> None:
        functions = (f for f in objects if isinstance(f, FunctionType))
        own = (f for f in functions if not is_library(f.__module__))
        pending = {code for f in own for code in nested_codes(f.__code__)}
        self._names = {site.__name__ for site in sites}
        while found := set(filter(self.leads_to_site, pending)):
            self._names.update(code.co_name for code in found)
            pending -= found

    def leads_to_site(self, code: CodeType) -> bool:
        return any(
            not self._names.isdisjoint(part.co_names + part.co_freevars)
            for part in nested_codes(code)
        )
