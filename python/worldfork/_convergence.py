"""Whether Markov chains have converged, by the diagnostics of Vehtari et al. (2021)."""

from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Diagnostics: TypeAlias = dict[str, NDArray[np.float64]]

_COLUMNS = ("mcse_mean", "mcse_sd", "ess_bulk", "ess_tail", "r_hat")
_FEWEST_DRAWS = 8
_LARGEST_R_HAT = 1.01
_LEAST_ESS_A_CHAIN = 100


def diagnose(values: NDArray[Any], chains: int) -> Diagnostics:
    """The summary's columns, for values whose first axis holds one chain after another.

    An entry is NaN if it is constant, or is absent or not finite in some draw.
    """
    if not chains:
        return {}
    filled = np.ma.filled(np.ma.asarray(values, np.float64), np.nan)
    series = filled.reshape(chains, len(values) // chains, filled[0].size).transpose(2, 0, 1)
    usable = np.isfinite(series).all((1, 2)) & (series != series[:, :1, :1]).any((1, 2))
    columns = np.full((len(_COLUMNS), len(series)), np.nan)
    if usable.any() and series.shape[-1] >= _FEWEST_DRAWS:
        with np.errstate(all="ignore"):
            columns[:, usable] = _from_arviz(series[usable])
    return dict(zip(_COLUMNS, columns, strict=True))


def _from_arviz(series: NDArray[np.float64]) -> list[Any]:
    array_stats = import_module("arviz_stats.base").array_stats

    # ArviZ takes a spread below 1e-15 for a constant, and R-hat needs two chains.
    centred = series - series[:, :1, :1]
    scale = np.abs(centred).max((1, 2))
    series = centred / scale[:, None, None]
    half = series.shape[-1] // 2
    compared = series if series.shape[1] > 1 else series[..., : 2 * half].reshape(-1, 2, half)
    return [
        array_stats.mcse(series, method="mean") * scale,
        array_stats.mcse(series, method="sd") * scale,
        array_stats.ess(series, method="bulk"),
        array_stats.ess(series, method="tail", prob=(0.05, 0.95)),
        array_stats.rhat(compared),
    ]


def warnings_of(rows: Sequence[tuple[list[str], Diagnostics]], chains: int) -> Iterator[str]:
    """What is wrong, given the labels and diagnostics of each name."""
    labels = [label for own, _ in rows for label in own]
    if not labels:
        return
    r_hat, bulk, tail = (
        np.concatenate([diagnostics[title] for _, diagnostics in rows])
        for title in ("r_hat", "ess_bulk", "ess_tail")
    )
    if count := np.count_nonzero(r_hat > _LARGEST_R_HAT):
        worst = np.nanargmax(r_hat)
        yield (
            f"the chains disagree: R-hat is above {_LARGEST_R_HAT} for {count} of {len(labels)} "
            f"values, and is {r_hat[worst]:.3f} for {labels[worst]}. "
            "Run longer, or reparameterise"
        )
    ess, least = np.fmin(bulk, tail), _LEAST_ESS_A_CHAIN * chains
    if count := np.count_nonzero(ess < least):
        worst = np.nanargmin(ess)
        yield (
            f"too few effective draws: the ESS is below {least} for {count} of {len(labels)} "
            f"values, and is {ess[worst]:.0f} for {labels[worst]}. Take more draws"
        )
