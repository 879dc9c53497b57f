"""Whether Markov chains have converged, by the diagnostics of Vehtari et al. (2021)."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Diagnostics: TypeAlias = dict[str, NDArray[np.float64]]

_COLUMNS = ("mcse_mean", "mcse_sd", "ess_bulk", "ess_tail", "r_hat")
_FEWEST_DRAWS = 8
_LARGEST_R_HAT = 1.01
_LEAST_ESS_A_CHAIN = 100
_ALL_UP_TO = 500  # entries of one name; of more, only the suspects are searched for warnings
_SUSPECTS = 200
_BATCHES_A_CHAIN = 8


class Diagnosis:
    """The diagnostics of one name's entries. Each takes milliseconds, so is made on demand."""

    def __init__(self, values: NDArray[Any], chains: int) -> None:
        self._values, self._chains = values.reshape(len(values), values[0].size), chains
        self._columns = np.full((len(_COLUMNS), self._values.shape[1]), np.nan)
        self._done = np.zeros(self._values.shape[1], bool)

    def at(self, entries: NDArray[np.intp]) -> Diagnostics:
        """The summary's columns for these entries."""
        if len(new := entries[~self._done[entries]]):
            self._columns[:, new] = list(diagnose(self._values[:, new], self._chains).values())
            self._done[new] = True
        return dict(zip(_COLUMNS, self._columns[:, entries], strict=True))

    @cached_property
    def suspects(self) -> NDArray[np.intp]:
        """All entries, or of very many, those whose level or spread varies most between batches."""
        size = len(self._done)
        if size <= _ALL_UP_TO or len(self._values) < _FEWEST_DRAWS * self._chains:
            return np.arange(size)
        pieces = np.array_split(self._values, size // _ALL_UP_TO, axis=1)
        drift = np.concatenate([_drift(piece, _BATCHES_A_CHAIN * self._chains) for piece in pieces])
        return np.argsort(-drift)[:_SUSPECTS]  # NaN comes last


def _drift(values: NDArray[Any], batches: int) -> NDArray[np.float64]:
    """The share of each column's variance, or its absolute deviation's, between batch means."""
    x = np.ma.filled(np.ma.asarray(values[: len(values) // batches * batches], np.float64), np.nan)
    with np.errstate(all="ignore"):
        level, spread = (
            y.reshape(batches, -1, y.shape[1]).mean(1).var(0) / y.var(0)
            for y in (x, np.abs(x - x.mean(0)))
        )
    return np.asarray(np.fmax(level, spread))


def diagnose(values: NDArray[Any], chains: int) -> Diagnostics:
    """The summary's columns, for values whose first axis holds one chain after another.

    An entry is NaN if it is constant, or is absent or not finite in some draw.
    """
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


def warnings_of(names: Sequence[tuple[list[str], Diagnosis]], chains: int) -> Iterator[str]:
    """What is wrong, given the labels and the diagnosis of each name."""
    labels = [own[entry] for own, diagnosis in names for entry in diagnosis.suspects]
    if not labels:
        return
    total = sum(len(own) for own, _ in names)
    at_least = "at least " * (len(labels) < total)
    rows = [diagnosis.at(diagnosis.suspects) for _, diagnosis in names]
    r_hat, bulk, tail = (
        np.concatenate([diagnostics[title] for diagnostics in rows])
        for title in ("r_hat", "ess_bulk", "ess_tail")
    )
    if count := np.count_nonzero(r_hat > _LARGEST_R_HAT):
        worst = np.nanargmax(r_hat)
        yield (
            f"the chains disagree: R-hat is above {_LARGEST_R_HAT} for {at_least}{count} of "
            f"{total} values, and is {r_hat[worst]:.3f} for {labels[worst]}. "
            "Run longer, or reparameterise"
        )
    ess, least = np.fmin(bulk, tail), _LEAST_ESS_A_CHAIN * chains
    if count := np.count_nonzero(ess < least):
        worst = np.nanargmin(ess)
        yield (
            f"too few effective draws: the ESS is below {least} for {at_least}{count} of "
            f"{total} values, and is {ess[worst]:.0f} for {labels[worst]}. Take more draws"
        )
