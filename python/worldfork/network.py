"""The parents of a trace's sites, and the directed graph that they form."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldfork import _core
from worldfork._declared import Declaration
from worldfork.compiler import prepare
from worldfork.errors import ModelError
from worldfork.select import Name, parts_of

Parents = dict[Name, tuple[Name, ...]]

_SHAPES = {"sample": "ellipse", "observe": "ellipse", "factor": "square", "deterministic": "box"}
# Graphviz reads entities in any label, and a backslash begins one of its own escapes.
_ESCAPES = {ord("\\"): "\\\\", ord('"'): '\\"', ord("\n"): "\\n", ord("&"): "&amp;"}


@dataclass(frozen=True, eq=False)
class Network:
    """The sites of one run, in order, and the edges from parents to children."""

    variables: list[Name]
    edges: list[tuple[Name, Name]]
    observed: NDArray[np.bool_]
    """True for observations, factors and constrained samples."""
    values: list[Any]
    kinds: list[str]

    @classmethod
    def of(cls, entries: Sequence[_core.Entry], parents: Parents) -> Network:
        """The network of these entries."""
        return cls(
            variables=[e.address for e in entries],
            edges=[(parent, e.address) for e in entries for parent in parents[e.address]],
            observed=np.array([e.observed or e.factor or e.constrained for e in entries], bool),
            values=[e.value for e in entries],
            kinds=[e.kind for e in entries],
        )

    def to_dot(self) -> str:
        """Graphviz text, with the observed sites shaded."""
        nodes = {variable: f"n{i}" for i, variable in enumerate(self.variables)}
        lines = []
        for name, kind, observed in zip(self.variables, self.kinds, self.observed, strict=True):
            look = f"shape={_SHAPES[kind]}" + (", style=filled" if observed else "")
            lines.append(f'{nodes[name]} [label="{_label(name)}", {look}];')
        lines += [f"{nodes[parent]} -> {nodes[child]};" for parent, child in self.edges]
        return "digraph trace {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _label(address: Name) -> str:
    text = _core.label(address)
    shown = "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
    return shown.translate(_ESCAPES)


def resolve(declarations: Mapping[Any, Declaration], addresses: Sequence[Name]) -> Parents:
    """The addresses that each declaration means. A parent that comes no earlier is an error."""
    reached: dict[tuple[Any, ...], Name] = {}
    families: dict[tuple[Any, ...], list[Name]] = {}

    def meaning(name: Name, site: Declaration, child: Name) -> list[Name]:
        outwards = range(len(site.scopes), -1, -1)
        for scoped in ((*site.scopes[:depth], *parts_of(name)) for depth in outwards):
            for steps in range(len(site.steps), -1, -1):
                if (address := (*scoped, *site.steps[:steps])) in reached:
                    return [reached[address]]
            if scoped in families:
                return families[scoped]
        raise ModelError(
            f"site {child!r} declares the parent {name!r}, which the run has not yet reached"
        )

    parents: Parents = {}
    for address in addresses:
        if (site := declarations.get(address)) is not None:
            found = (parent for name in site.names for parent in meaning(name, site, address))
            parents[address] = tuple(dict.fromkeys(found))
        family = parts = parts_of(address)
        reached[parts] = address
        while family and isinstance(family[-1], int):
            family = family[:-1]
            families.setdefault(family, []).append(address)
    return parents


def find_parents(
    model: Callable[..., Any],
    args: tuple[Any, ...],
    entries: Sequence[_core.Entry],
    declared: Parents,
) -> Parents:
    """Each entry's parents: declared, or else from the graph, or else every earlier sample."""
    in_graph: dict[Name, list[Name]] = {}
    if len(declared) < len(entries) and (recorded := prepare(model, args).recorded):
        for address, its_parents in _core.graph_parents(recorded.graph):
            in_graph.setdefault(address, []).extend(its_parents)
    parents = dict(declared)
    samples: dict[Name, None] = {}
    for entry in entries:
        if entry.address not in declared:
            candidates = dict.fromkeys(in_graph.get(entry.address, samples))
            parents[entry.address] = tuple(name for name in candidates if name in samples)
        if entry.kind == "sample":
            samples[entry.address] = None
    return parents
