"""Selectors: sets of sites, combined with `|`, `&` and `~`."""

from collections.abc import Callable, Iterable
from numbers import Integral
from types import EllipsisType
from typing import Literal, TypeAlias, TypeGuard

from worldfork import _core
from worldfork._core import Selector
from worldfork._options import choice
from worldfork._recipes import with_recipe
from worldfork.errors import OptionError

__all__ = ["Selector", "addresses", "all", "kind", "name", "none", "pattern", "prefix", "where"]

Name: TypeAlias = str | int | tuple["Name", ...]
Sites: TypeAlias = Selector | bool | str | Iterable[Name]


@with_recipe
def all() -> Selector:
    """Every site."""
    return Selector.all()


@with_recipe
def none() -> Selector:
    """No site."""
    return Selector.none()


@with_recipe
def name(*names: Name) -> Selector:
    """The sites of these names: `"x"` takes `"x"` and every `("x", t)`."""
    return Selector.names(names)


@with_recipe
def addresses(*addresses: Name) -> Selector:
    """Exactly these addresses."""
    return Selector.addresses(addresses)


@with_recipe
def prefix(*parts: str | int) -> Selector:
    """The addresses that begin with these components, such as a scope's."""
    return Selector.prefix(parts)


@with_recipe
def pattern(*parts: str | int | EllipsisType) -> Selector:
    """Whole addresses, in which `"*"` or `...` matches any one component."""
    return Selector.pattern(tuple(None if part in ("*", ...) else part for part in parts))


@with_recipe
def kind(kind: Literal["sample", "observe", "factor", "deterministic"]) -> Selector:
    """The sites of one kind."""
    return Selector.kind(choice("kind", kind, _core.SiteKind))


@with_recipe
def where(predicate: Callable[[Name, str], bool]) -> Selector:
    """The sites for which `predicate(address, kind)` is true."""
    return Selector.where(lambda address, kind: predicate(address, kind.name))


def is_name(sites: object) -> TypeGuard[Name]:
    """Whether it is one name, not several. A tuple with an integer in it is one address."""
    return isinstance(sites, str) or (
        isinstance(sites, tuple) and any(isinstance(part, Integral) for part in sites)
    )


def parts_of(address: Name) -> tuple[Name, ...]:
    """The words and integers of an address, which is a tuple unless it has only one."""
    return address if isinstance(address, tuple) else (address,)


def to_selector(sites: Sites) -> Selector:
    """A selector from an option: a selector, True or False, one name, or several."""
    if isinstance(sites, Selector):
        return sites
    if isinstance(sites, bool):
        return all() if sites else none()
    if is_name(sites):
        return name(sites)
    if not isinstance(sites, Iterable):
        raise OptionError(f"sites are chosen by names or a selector, not by {sites!r}")
    return name(*sites)
