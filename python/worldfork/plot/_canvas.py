"""What the pictures share."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from worldfork import _core
from worldfork._axes import Axis, plain_axes
from worldfork.errors import DataError, UnsupportedError
from worldfork.posterior import Posterior
from worldfork.select import Name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAIN, ACCENT, INK = "C0", "C1", "0.15"
_COLUMNS = 4


def canvas(ax: Axes | None, size: tuple[float, float] = (7.5, 3.5)) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def panels(count: int) -> list[Axes]:
    from matplotlib import pyplot

    columns = count if count <= _COLUMNS else _COLUMNS
    rows = math.ceil(count / columns)
    figure = pyplot.figure(figsize=(2.8 * max(columns, 1.5), 2.3 * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return axes


def legend(ax: Axes) -> None:
    """Above the axes, where it hides no point."""
    ax.legend(frameon=False, fontsize="small", loc="lower left", bbox_to_anchor=(0, 1), ncols=5)


def set_ticks(ax: Axes, places: NDArray[Any]) -> None:
    """Labels that suit what lies along the horizontal axis, and that do not overlap."""
    from matplotlib import dates

    if places.dtype.kind == "M":
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
    elif places.dtype.kind == "U":
        for label in ax.get_xticklabels():
            label.set(rotation=35, horizontalalignment="right", rotation_mode="anchor")
    elif places.dtype.kind in "iuf" and np.all(places == np.round(places)):
        ax.locator_params("x", integer=True, steps=[1, 2, 5, 10])


def literal(text: object) -> str:
    """Keeps matplotlib from reading a user's dollar signs as mathematics."""
    return str(text).replace("$", r"\$")


def title_of(name: Name) -> str:
    return literal(_core.label(name))


def statistic(post: Posterior, name: str, picture: str, methods: str) -> Any:
    if name not in post.stats:
        raise UnsupportedError(f"plot.{picture} needs a result of {methods}, not of {post.method}")
    return post.stats[name]


def series_axis(post: Posterior, name: Name, shape: tuple[int, ...], entry: int | None) -> Axis:
    """The axis along which a name of this `shape` is drawn."""
    if len(shape) != (1 if entry is None else 2):
        cure = "; choose a column with `entry`" if len(shape) == 2 else ""
        raise DataError(f"{name!r} has shape {shape}, which is not one series{cure}")
    return (post._axes.get(name) or plain_axes(post._draws, name))[0]
