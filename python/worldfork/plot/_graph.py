"""A picture of a model: one node for each family of sites."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from worldfork import _core
from worldfork.compiler import prepare
from worldfork.errors import LimitError
from worldfork.gfi import simulate
from worldfork.plot._canvas import INK, canvas, title_of
from worldfork.select import Name, parts_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NODES = 60
Edges = set[tuple[Name, Name]]


def graph(model: Callable[..., Any], /, *args: Any, ax: Axes | None = None) -> Axes:
    """The sites of `model(*args)`, and the samples that each depends on. Data are shaded.

    A family such as `("x", t)` is one node, with a loop if its sites depend on one another. Of a
    model that cannot be recorded it shows one run, where a site that declares no `parents` has a
    dashed edge from every earlier sample.
    """
    kinds, counts, edges, exact = _families(model, args)
    if len(kinds) > _MOST_NODES:
        raise LimitError(
            f"the model has {len(kinds)} names, too many to draw: give the sites of a loop one "
            'name and an index, as in ("x", t)'
        )
    places = _layout(list(kinds), edges)
    width, height = np.ptp(list(places.values()), axis=0) + 1
    longest = max(len(_core.label(name)) for name in kinds)
    ax = canvas(ax, (width * max(1.3, 0.11 * longest + 0.5), height * 0.95))
    boxes = {}
    for name, kind in kinds.items():
        text = title_of(name) + (f"\n× {counts[name]:,}" if counts[name] > 1 else "")
        shape = (
            "square,pad=0.4"
            if kind in ("deterministic", "factor")
            else "round,pad=0.5,rounding_size=0.7"
        )
        face = "0.8" if kind in ("observe", "factor") else "white"
        box = {"boxstyle": shape, "facecolor": face, "edgecolor": INK}
        boxes[name] = ax.text(*places[name], text, ha="center", va="center", bbox=box)
    for parent, child in edges:
        if parent == child:
            beside = {"xycoords": boxes[child], "xytext": (6, 0), "textcoords": "offset points"}
            ax.annotate("↺", (1, 0.5), va="center", fontsize="xx-large", **beside)  # type: ignore[arg-type]
            continue
        straight = places[parent][1] - places[child][1] == 1 and (child, parent) not in edges
        arrow = {
            "arrowstyle": "-|>",
            "color": INK,
            "linestyle": "-" if exact else "--",
            "patchA": boxes[parent].get_bbox_patch(),
            "patchB": boxes[child].get_bbox_patch(),
            "connectionstyle": f"arc3,rad={0 if straight else 0.35}",
        }
        ax.annotate("", places[child], places[parent], arrowprops=arrow)
    ax.set(xlim=(-width / 2, width / 2), ylim=(0.5 - height, 0.5))
    ax.set_axis_off()
    return ax


def _family(address: Name) -> Name:
    words = tuple(part for part in parts_of(address) if isinstance(part, str))
    return words[0] if len(words) == 1 else words or address


def _families(
    model: Callable[..., Any], args: tuple[Any, ...]
) -> tuple[dict[Name, str], Counter[Name], Edges, bool]:
    """Each family's kind and sites, their edges, and whether those are the true dependencies."""
    recorded = prepare(model, args).recorded
    if recorded:
        sites = _core.graph_sites(recorded.graph)
        pairs = [(p, at) for at, parents in _core.graph_parents(recorded.graph) for p in parents]
    else:
        network = simulate(model, *args, seed=0).network()
        sites, pairs = list(zip(network.variables, network.kinds, strict=True)), network.edges
    kinds = {_family(address): kind for address, kind in sites}
    edges = {(_family(parent), _family(child)) for parent, child in pairs}
    edges = {edge for edge in edges if edge[1] in kinds}
    return kinds, Counter(_family(address) for address, _ in sites), edges, bool(recorded)


def _layout(names: list[Name], edges: Edges) -> dict[Name, tuple[float, float]]:
    """Each node lies below its earlier parents, and just above its highest later child."""
    order = {name: i for i, name in enumerate(names)}
    forward = [(a, b) for a, b in edges if order[a] < order[b]]
    depth: dict[Name, int] = {}
    for name in names:
        depth[name] = max((depth[a] + 1 for a, b in forward if b == name), default=0)
    for name in reversed(names):
        depth[name] = min((depth[b] - 1 for a, b in forward if a == name), default=depth[name])
    places: dict[Name, tuple[float, float]] = {}

    def under_parents(name: Name) -> float:
        return float(np.mean([places[a][0] for a, b in forward if b == name] or [np.inf]))

    for level in sorted(set(depth.values())):
        row = sorted((name for name in names if depth[name] == level), key=under_parents)
        places |= {name: (i - (len(row) - 1) / 2, -level) for i, name in enumerate(row)}
    return places
