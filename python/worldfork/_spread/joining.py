"""One result from those of several jobs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldfork import _core, _returns
from worldfork._weights import normalised
from worldfork.posterior import Posterior


def _joined(parts: Sequence[Posterior], shares: Sequence[float], **fields: Any) -> Posterior:
    return replace(
        parts[0],
        _draws=_core.Draws.join([part._draws for part in parts], shares),
        _returns=lambda: _returns.join([part.returns for part in parts], [len(p) for p in parts]),
        **fields,
    )


def _pooled(logs: NDArray[np.float64]) -> tuple[float, float]:
    """The log of the mean of some estimates of the evidence, and its standard error."""
    shares, log_mean = normalised(logs)
    return log_mean, float(shares.std(ddof=1) * np.sqrt(len(shares)))


def _labels(parts: Sequence[Posterior]) -> dict[str, Any]:
    found = [part.stats["nested"] for part in parts if "nested" in part.stats]
    return {"nested": "approximate" if "approximate" in found else "exact"} if found else {}


def _over_chains(name: str, values: list[Any]) -> Any:
    """A list or array has entries by chain or by draw, an integer counts, and a float is a rate."""
    if name in ("missing", "particles"):
        return max(values)
    if isinstance(values[0], list):
        return [entry for value in values for entry in value]
    if np.ndim(values[0]) > 0 and name not in ("betas", "rejection", "acceptance"):  # by rung
        return np.concatenate(values)
    return sum(values) if isinstance(values[0], int | np.integer) else sum(values) / len(values)


def join_chains(parts: Sequence[Posterior]) -> Posterior:
    """Chains of one length, one after another."""
    stats = _labels(parts)
    for name in dict.fromkeys(name for part in parts for name in part.stats if name not in stats):
        values = [part.stats.get(name) for part in parts]
        zero = np.zeros_like(next(value for value in values if value is not None))[()]
        stats[name] = _over_chains(name, [zero if value is None else value for value in values])
    log_evidence = parts[0]._log_evidence
    if log_evidence is not None and len(parts) > 1:
        log_evidence, stats["log_evidence_se"] = _pooled(np.array([p.log_evidence for p in parts]))
    resumable = all(part._chain_states for part in parts)
    return _joined(
        parts,
        [],
        chains=len(parts),
        stats=stats,
        _log_evidence=log_evidence,
        _draw_stats=tuple(dict.fromkeys(name for part in parts for name in part._draw_stats)),
        _chain_states=tuple(part._chain_states[0] for part in parts if resumable),
    )


def join_islands(islands: Sequence[Posterior | None]) -> Posterior:
    """Independent filters, each weighted by its evidence; None is one that lost all its weight.

    The mean of their estimates, zeros included, is unbiased (Vergé et al. 2015, without
    interaction between the islands).
    """
    parts = [island for island in islands if island is not None]
    logs = np.array([-np.inf if island is None else island.log_evidence for island in islands])
    log_evidence, error = _pooled(logs)
    shares = np.exp([part.log_evidence - log_evidence for part in parts]) / len(islands)
    stats = _labels(parts) | {
        "particles": parts[0].stats["particles"],
        "ess": 1 / sum(s * s / part.stats["ess"] for s, part in zip(shares, parts, strict=True)),
        "log_evidence_se": error,
        "log_evidences": logs,
        "missing": max(part.stats["missing"] for part in parts),
    }
    for name in ("ancestors", "replayed_sites"):
        stats[name] = sum(part.stats[name] for part in parts)
    return _joined(parts, shares.tolist(), stats=stats, _log_evidence=log_evidence)
