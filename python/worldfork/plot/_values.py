"""Pictures of a result's sites."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from worldfork._axes import Axis, places
from worldfork._data import clean
from worldfork._weights import effective_size
from worldfork.errors import DataError, OptionError
from worldfork.plot._canvas import (
    ACCENT,
    INK,
    MAIN,
    canvas,
    legend,
    literal,
    panels,
    series_axis,
    set_ticks,
    title_of,
)
from worldfork.posterior import Posterior
from worldfork.select import Name, is_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PANELS = 24
_MOST_BARS = 60
_TAIL = 0.001  # of the weight, left out at each end of a histogram


def bands(
    post: Posterior,
    name: Name,
    *,
    x: ArrayLike | None = None,
    data: ArrayLike | None = None,
    levels: Sequence[float] = (0.5, 0.9),
    entry: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The median of a series, with central intervals: a smoothed path, a fit or a forecast.

    Args:
        post: Any result. That of `wf.predict` brings the data of an observed `name`, and the steps
            after the last datum are marked as the forecast.
        name: A family such as `("x", t)`, or a vector.
        x: Where each step lies; by default at its coordinate. They need not be in order.
        data: Points to show, from the first step on, such as those that a forecast did not see.
        levels: The probability of each interval.
        entry: The column to draw, where each step is a vector.
        ax: Axes to draw into.
    """
    if not all(0 < level < 1 for level in levels):
        raise OptionError(f"levels must lie between 0 and 1, not {levels!r}")
    levels = sorted(levels, reverse=True)
    middle, *ends = post.quantile(name, [0.5, *(0.5 + k * p / 2 for p in levels for k in (-1, 1))])
    axis = series_axis(post, name, np.shape(middle), entry)
    pick = (...,) if entry is None else (..., entry)
    limits = {f"{p:.0%}": np.array(ends[2 * k : 2 * k + 2])[pick] for k, p in enumerate(levels)}
    given = (
        post._data.values(name)[0][0][pick]
        if post._data is not None and name in post._data
        else None
    )
    data = given if data is None else data
    return _draw(canvas(ax), name, axis, x, ("median", middle[pick]), limits, data, given)


def filtered(
    post: Posterior,
    name: Name,
    *,
    x: ArrayLike | None = None,
    data: ArrayLike | None = None,
    entry: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The mean of a site given the data so far, within one and two standard deviations.

    `post` must come from a filter with the option `filtered`. The rest is as for `bands`.
    """
    mean, sd = post.filtered.mean(name), post.filtered.sd(name)
    labelled = name in post and post._draws.shape(name) == mean.shape
    if labelled or mean.ndim != (1 if entry is None else 2):
        axis = series_axis(post, name, mean.shape, entry)
    else:
        axis = Axis(None, np.arange(len(mean)))
    pick = (...,) if entry is None else (..., entry)
    limits = {f"± {k} sd": np.array([mean - k * sd, mean + k * sd])[pick] for k in (2, 1)}
    return _draw(canvas(ax), name, axis, x, ("mean", mean[pick]), limits, data)


def _draw(
    ax: Axes,
    name: Name,
    axis: Axis,
    x: ArrayLike | None,
    centre: tuple[str, NDArray[Any]],
    limits: dict[str, NDArray[Any]],
    data: ArrayLike | None,
    given: NDArray[Any] | None = None,
) -> Axes:
    """`given` is what a prediction's model saw. The forecast starts there, or else after `data`."""
    at = axis.values if x is None else places(x)
    steps = len(centre[1])
    points = np.empty(0) if data is None else np.ravel(clean(data)[0])
    at = at[:, 0] if at.shape == (steps, 1) else at
    if at.shape != (steps,) or len(points) > steps:
        raise DataError(
            f"{name!r} has {steps} steps, but x has shape {at.shape} and data {points.shape}"
        )
    if np.ma.is_masked(x):
        at = np.where(np.ma.getmaskarray(x), np.nan, at)  # type: ignore[arg-type]
    grouped = at.dtype.kind in "UOT"
    if grouped:  # no line should join them
        at = np.array([literal(place) for place in at])
        for k, (label, (low, high)) in enumerate(limits.items()):
            ax.vlines(at, low, high, color=MAIN, alpha=0.5, linewidth=1.5 + 3 * k, label=label)
        ax.plot(at, centre[1], "_", color=INK, label=centre[0])
    else:
        order = np.argsort(at, kind="stable")
        for k, (label, (low, high)) in enumerate(limits.items()):
            shade = {"color": MAIN, "alpha": 0.2 + 0.15 * k, "linewidth": 0}
            ax.fill_between(at[order], low[order], high[order], label=label, **shade)  # type: ignore[arg-type]
        ax.plot(at[order], centre[1][order], color=MAIN, label=centre[0])
    if len(known := np.flatnonzero(np.isfinite(points))):
        ax.plot(at[known], points[known], ".", color=INK, markersize=4, label="data")
    if given is not None and np.isfinite(given).any():
        known = np.flatnonzero(np.isfinite(given))
    if len(known) and known[-1] + 1 < steps and not grouped and np.all(at[1:] > at[:-1]):
        ax.axvline(at[known[-1]], color=ACCENT, linestyle=":", label="forecast from here")
    set_ticks(ax, at)
    title = axis.name if x is None else getattr(x, "name", None)
    ax.set(xlabel=literal(title or ""), ylabel=title_of(name))
    legend(ax)
    return ax


def marginals(
    post: Posterior, names: Sequence[Name] | Name | None = None, *, ax: Axes | None = None
) -> list[Axes]:
    """A weighted histogram of each scalar in `names`, with its mean.

    By default they are the names that fit in 24 panels. With `ax`, `names` must be one scalar.
    """
    chosen: Any = [names] if is_name(names) else names
    if names is None:
        sizes = {name: np.prod(post._draws.shape(name)) for name in post.names}
        chosen = sorted(sizes, key=sizes.__getitem__)
        fitting = np.cumsum([sizes[name] for name in chosen]) <= _MOST_PANELS
        chosen = [name for name in post.names if name in chosen[: max(1, fitting.sum())]]
    columns = [
        (label, column)
        for name in chosen
        for column, label in zip(
            post[name].reshape(len(post), -1).T, post._labels(name), strict=True
        )
        if label
    ]
    room = _MOST_PANELS if ax is None else 1
    if not 0 < len(columns) <= room:
        raise OptionError(
            f"{chosen} hold {len(columns)} scalars, for {room} panels: "
            "name others, or draw a series with plot.bands"
        )
    axes = panels(len(columns)) if ax is None else [ax]
    for panel, (label, column) in zip(axes, columns, strict=True):
        _histogram(panel, column, post.weights)
        panel.set_xlabel(literal(label))
    return axes


def _histogram(ax: Axes, column: NDArray[Any], weights: NDArray[np.float64]) -> None:
    values = np.ma.filled(column.astype(float), np.nan)
    kept = np.isfinite(values) & (weights > 0)
    if not kept.any():
        return
    if (share := weights[kept].sum()) < 0.995:
        ax.set_title(f"in {share:.0%} of runs", fontsize="small")
    values, weights = values[kept], weights[kept] / share
    low, high = np.quantile(values, [_TAIL, 1 - _TAIL], weights=weights, method="inverted_cdf")
    edges: Any = np.arange(low - 0.5, min(high, low + _MOST_BARS) + 1)
    if column.dtype.kind == "f" or high - low > _MOST_BARS:
        bars = int(np.clip(2 * np.cbrt(effective_size(weights)), 8, _MOST_BARS))
        edges = np.histogram_bin_edges(values, bars, (low, high))
    else:
        ax.locator_params("x", integer=True)
    heights = np.histogram(values, edges, weights=weights)[0] / np.diff(edges)
    ax.stairs(heights, edges, fill=True, color=MAIN, alpha=0.6)
    ax.axvline(weights @ values, color=INK, linewidth=1)
