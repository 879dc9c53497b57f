"""Nested containers as a list of leaves and a structure.

Tuples, named tuples, lists, dicts and dataclasses are containers; None is an empty one.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple


class Structure(NamedTuple):
    """A tree without its leaves. Equal structures have their leaves in the same places."""

    kind: type | None  # None for a leaf
    keys: tuple[Any, ...] = ()
    children: tuple[Structure, ...] = ()


LEAF = Structure(None)


def flatten(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], Structure]:
    """The leaves of `tree`, from left to right, and its structure.

    A container for which `is_leaf` holds is left whole.
    """
    leaves: list[Any] = []
    return leaves, _flatten(tree, leaves, is_leaf)


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """The inverse of `flatten`."""
    return _unflatten(structure, iter(leaves))


def _flatten(tree: Any, leaves: list[Any], is_leaf: Callable[[Any], bool] | None) -> Structure:
    if is_leaf is not None and is_leaf(tree):
        leaves.append(tree)
        return LEAF
    kind = type(tree)
    keys: tuple[Any, ...] = ()
    if tree is None:
        children: Iterable[Any] = ()
    elif kind is tuple or kind is list or (isinstance(tree, tuple) and hasattr(kind, "_make")):
        children = tree
    elif kind is dict:
        keys, children = tuple(tree), tree.values()
    elif dataclasses.is_dataclass(kind):
        keys = tuple(field.name for field in dataclasses.fields(kind))
        children = [getattr(tree, key) for key in keys]
    else:
        leaves.append(tree)
        return LEAF
    return Structure(kind, keys, tuple(_flatten(child, leaves, is_leaf) for child in children))


def _unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    kind: Any = structure.kind
    if kind is None:
        return next(leaves)
    children = [_unflatten(child, leaves) for child in structure.children]
    if kind is type(None):
        return None
    if kind is tuple or kind is list:
        return kind(children)
    if kind is dict:
        return dict(zip(structure.keys, children, strict=True))
    if issubclass(kind, tuple):
        return kind._make(children)
    instance = object.__new__(kind)  # the fields have been through __post_init__ already
    for key, child in zip(structure.keys, children, strict=True):
        object.__setattr__(instance, key, child)
    return instance
