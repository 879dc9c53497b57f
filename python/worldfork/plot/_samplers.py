"""Pictures of how an algorithm ran."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from worldfork.calibration import Calibration
from worldfork.plot._canvas import (
    ACCENT,
    INK,
    MAIN,
    canvas,
    legend,
    literal,
    panels,
    series_axis,
    statistic,
    title_of,
)
from worldfork.posterior import Posterior
from worldfork.select import Name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PATHS = 300
_RANK_BINS = 10


def ess(post: Posterior, *, ax: Axes | None = None) -> Axes:
    """The effective sample size at each step of a particle method, and where it resampled."""
    sizes = np.asarray(statistic(post, "ess_history", "ess", "a particle method"))
    ax = canvas(ax)
    ax.plot(sizes, color=MAIN, linewidth=1, label="effective size")
    if len(resampled := np.flatnonzero(post.stats.get("resampled", []))):
        ax.plot(resampled, sizes[resampled], ".", color=ACCENT, markersize=4, label="resampled")
    ax.set(xlabel="step", ylabel="particles", ylim=(0, 1.05 * post.stats["particles"]))
    ax.locator_params("x", integer=True)
    legend(ax)
    return ax


def genealogy(
    post: Posterior, name: Name, *, entry: int | None = None, ax: Axes | None = None
) -> Axes:
    """The paths of the family `name` that survive a filter, and how many are distinct at each step.

    Where they share a few ancestors, the result says little about those steps.
    """
    from matplotlib.collections import LineCollection

    paths = post.resample(min(len(post), _MOST_PATHS), seed=0)[name]
    series_axis(post, name, paths.shape[1:], entry)
    paths = np.ma.filled((paths if entry is None else paths[..., entry]).astype(float), np.nan)
    steps = np.arange(paths.shape[1])
    ax = canvas(ax)
    lines = [np.column_stack([steps, path]) for path in paths]
    ax.add_collection(LineCollection(lines, color=MAIN, alpha=0.25, linewidth=0.6))
    ax.autoscale()
    ax.set(xlabel="step", ylabel=title_of(name))
    beside = ax.twinx()
    beside.plot(np.broadcast_to(post._draws.ancestors(name), steps.shape), color=ACCENT)
    beside.set(yscale="log", ylim=(0.8, 1.2 * len(post)))
    beside.set_ylabel("distinct ancestors", color=ACCENT)
    beside.spines["top"].set_visible(False)
    return ax


def ladder(post: Posterior, *, ax: Axes | None = None) -> Axes:
    """The inverse temperatures of a tempering method, with how often swaps or moves succeeded."""
    betas = np.asarray(statistic(post, "betas", "ladder", "tempered_smc or parallel_tempering"))
    ax = canvas(ax)
    ax.plot(betas, "o-", color=MAIN, markersize=4, clip_on=False)
    ax.set_yscale(
        "symlog", linthresh=10 ** np.floor(np.log10(betas[betas > 0].min())), linscale=0.5
    )
    ax.set(xlabel="rung", ylim=(0, 1))
    ax.set_ylabel("inverse temperature β", color=MAIN)
    ax.locator_params("x", integer=True)
    if "rejection" in post.stats:
        rates, label = 1 - np.asarray(post.stats["rejection"]), "swaps accepted"
        places = np.arange(len(rates)) + 0.5
    else:
        rates, label = np.asarray(post.stats["acceptance"]), "moves accepted"
        places = np.arange(len(betas) - len(rates), len(betas)) + 0.0
    beside = ax.twinx()
    beside.plot(places, rates, "s", color=ACCENT, markersize=4, clip_on=False)
    beside.set(ylim=(0, 1))
    beside.set_ylabel(label, color=ACCENT)
    beside.spines["top"].set_visible(False)
    return ax


def calibration(result: Calibration, *, scalars: int = 8) -> list[Axes]:
    """Rank histograms of the worst calibrated `scalars`. The band holds 99% of right bars.

    A cup means a posterior that is too narrow, a cap one too wide, and a slope a bias.
    """
    from scipy.stats import binom

    worst = sorted(result.ranks, key=result.p_values.__getitem__)[:scalars]
    axes = panels(len(worst))
    for ax, label in zip(axes, worst, strict=True):
        ranks = result.ranks[label]
        ax.axhspan(*binom.interval(0.99, len(ranks), 1 / _RANK_BINS), color=INK, alpha=0.1, lw=0)
        ax.hist(ranks, _RANK_BINS, range=(0, 1), color=MAIN, alpha=0.7)
        ax.set(xlabel="rank of the true value", title=literal(label), xlim=(0, 1))
    return axes
