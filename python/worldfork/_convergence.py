"""Whether Markov chains have converged, by the diagnostics of Vehtari et al. (2021)."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from worldfork import _core

Diagnostics: TypeAlias = dict[str, NDArray[np.float64]]

_COLUMNS = ("mcse_mean", "mcse_sd", "ess_bulk", "ess_tail", "r_hat")
_LARGEST_R_HAT = 1.01
_LEAST_ESS_A_CHAIN = 100
_VALUES_AT_ONCE = 1 << 16  # they stay in cache, and Ctrl-C is seen between batches


def diagnose(values: NDArray[Any], chains: int) -> Diagnostics:
    """The summary's columns, for values whose first axis holds one chain after another.

    An entry is NaN if it is constant, or is absent or not finite in some draw.
    """
    table = values.reshape(len(values), values[0].size)
    columns = np.empty((len(_COLUMNS), table.shape[1]))
    step = max(1, _VALUES_AT_ONCE // len(table))
    for first in range(0, table.shape[1], step):
        batch = np.ma.filled(table[:, first : first + step].astype(np.float64), np.nan)
        columns[:, first : first + step] = np.asarray(_core.convergence(batch, chains))
    return dict(zip(_COLUMNS, columns, strict=True))


def warnings_of(names: Sequence[tuple[list[str], Diagnostics]], chains: int) -> Iterator[str]:
    """What is wrong, given the labels and the diagnostics of each name."""
    labels = [label for own, _ in names for label in own]
    if not labels:
        return
    r_hat, bulk, tail = (
        np.concatenate([diagnostics[title] for _, diagnostics in names])
        for title in ("r_hat", "ess_bulk", "ess_tail")
    )
    if count := np.count_nonzero(r_hat > _LARGEST_R_HAT):
        worst = np.nanargmax(r_hat)
        yield (
            f"the chains disagree: R-hat is above {_LARGEST_R_HAT} for {count} of "
            f"{len(labels)} values, and is {r_hat[worst]:.3f} for {labels[worst]}. "
            "Run longer, or reparameterise"
        )
    ess, least = np.fmin(bulk, tail), _LEAST_ESS_A_CHAIN * chains
    if count := np.count_nonzero(ess < least):
        worst = np.nanargmin(ess)
        yield (
            f"too few effective draws: the ESS is below {least} for {count} of "
            f"{len(labels)} values, and is {ess[worst]:.0f} for {labels[worst]}. Take more draws"
        )
