"""The `parents` arguments of the sites of one run."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any, NamedTuple

from worldfork.select import parts_of


class Declaration(NamedTuple):
    """The names as the model wrote them, with the scopes and scan steps around the site."""

    names: list[Any]
    scopes: tuple[Any, ...]
    steps: tuple[int, ...]


_declarations = contextvars.ContextVar[dict[Any, Declaration] | None]("parents", default=None)


@contextlib.contextmanager
def collect() -> Iterator[dict[Any, Declaration]]:
    """Gives the declarations, by address, of a run that starts in this block."""
    found: dict[Any, Declaration] = {}
    token = _declarations.set(found)
    try:
        yield found
    finally:
        _declarations.reset(token)


def declare(address: Any, names: list[Any], scopes: Any, steps: tuple[int, ...]) -> None:
    """The site functions call it."""
    if (found := _declarations.get()) is not None:
        found[address] = Declaration(names, parts_of(scopes), steps)
