"""Sequential core-set Monte Carlo (Beronov, Weilbach, Wood and Campbell 2021).

The particles take in each batch by its exact likelihood, and move against the prior times the
weighted likelihood of a few stored data. Those are chosen so that their log likelihood follows that
of all the data over the particles. Nothing corrects the difference, so the result is approximate.

Departure: a batch is tempered in, so one that moves the posterior far loses no particles.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from worldfork import _core, _tree
from worldfork._data import clean
from worldfork._giga import giga
from worldfork._inference import Inference
from worldfork._nesting import algorithm
from worldfork._options import count
from worldfork._warnings import warn
from worldfork._weights import Floats
from worldfork.compiler import Prepared, prepare
from worldfork.errors import DataError, LimitError, OptionError, UnsupportedError
from worldfork.posterior import Posterior
from worldfork.tempering import PopulationOptions, population_options

_LONGEST_PIECE = 1000  # data of a batch that are held at once
_PROBES = 4  # particles at which each recording is compared with another


@dataclass(frozen=True, eq=False)
class Coreset:
    """What `coreset_smc` remembers. It never changes, and can be pickled and resumed."""

    data: Any
    """The stored data, in the form of a batch."""
    weights: Floats
    """How many data each stands for."""
    seen: int
    """How many data have been taken in."""
    log_evidence: float
    """Of all those."""
    _theta: Floats

    def __post_init__(self) -> None:
        for array in (*_tree.flatten(self.data)[0], self.weights, self._theta):
            array.flags.writeable = False


@algorithm
def coreset_smc(
    model: Callable[..., Any],
    batches: Iterable[Any],
    /,
    *,
    size: int = 100,
    resume: Posterior | Coreset | None = None,
    **options: Unpack[PopulationOptions],
) -> Posterior:
    """Approximates the posterior given a stream of batches, storing at most `size` weighted data.

    `post.stats` holds the `coreset`, the number of data `seen`, and whether the result is
    `approximate`, as it is once data have been dropped. Its other entries are as for
    `tempered_smc`, and concern the last batch.

    Args:
        model: `model(batch)` samples continuous latents from a proper prior, and observes each
            datum independently given those. It must be recordable.
        batches: Each is an array with one datum a row, or a tuple, dict or data frame of such
            arrays. The items of a tuple are the model's arguments.
        size: The most data to store.
        resume: An earlier result or its `stats["coreset"]`, to which the batches are appended.
        **options: Those of `tempered_smc`, less `betas` and `kernel`.
    """
    with Inference("coreset_smc", model, (), options, PopulationOptions, "datum") as run:
        stream = _Stream(run, count("size", size), _state_of(resume))
        for piece in _pieces(batches):
            stream.take(piece)
        return stream.result()


class _Stream:
    """One call's way through its batches."""

    def __init__(self, run: Inference, size: int, state: Coreset | None) -> None:
        if run.engine == "worlds":
            raise OptionError("coreset_smc needs per-datum terms, which only a graph has")
        self.run, self.size, self.state = run, size, state
        self.native = population_options(run)
        self.rng = np.random.default_rng(run.seed)
        self.memory: _core.Model | None = None
        self.last: tuple[_core.Posterior, Prepared] | None = None
        self.missing = 0
        self.warnings: list[str] = []
        if state is None:
            return
        if run.options.get("particles", len(state._theta)) != len(state._theta):
            raise OptionError(f"particles must stay {len(state._theta)}, as in the run resumed")
        self.native.particles = len(state._theta)
        self.memory = _graph(self._record(state.data)).weighted(state.weights)

    def take(self, batch: Any) -> None:
        rows, earlier = _length(batch), self.state
        pool = _joined(earlier.data, batch) if earlier else batch
        if 8 * 4 * self.native.particles * _length(pool) > self.run.limits.memory:
            raise LimitError(
                f"the terms of {_length(pool)} data at {self.native.particles} particles pass the "
                "limit `memory`: lower size or particles, or raise it"
            )
        prepared = self._record(batch)
        pooled = self._record(pool) if earlier else prepared
        weights = np.concatenate([earlier.weights if earlier else [], np.ones(rows)])
        memory = _graph(pooled).weighted(weights)  # refuses a model without per-datum terms

        self.native.seed = int(self.rng.integers(2**63))
        moved, posterior = _core.assimilate(
            self.memory,
            earlier._theta if earlier else 0,
            prepared.native,
            self.native,
            self._report,
        )
        theta = np.asarray(moved)
        _check_alike(prepared, pooled, np.arange(len(weights))[-rows:], theta)
        if len(weights) > self.size:
            terms = np.asarray(_graph(pooled).datum_terms(len(weights), theta))
            compressed = giga((terms - terms.mean(axis=0)).T, weights, self.size)
            # Data that say nothing of the latents leave no weights, and any one will do for them.
            kept = np.flatnonzero(compressed) if compressed.any() else np.arange(1)
            pool, weights = _rows(pool, kept), (compressed if compressed.any() else weights)[kept]
            few = self._record(pool)
            _check_alike(few, pooled, kept, theta)
            memory = _graph(few).weighted(weights)

        seen, evidence = (earlier.seen, earlier.log_evidence) if earlier else (0, 0.0)
        evidence += posterior.evidence_estimate or 0.0
        self.state = Coreset(pool, weights, seen + rows, evidence, theta)
        self.memory, self.last = memory, (posterior, prepared)
        self.missing += posterior.stats["missing"]
        self.warnings = self.warnings or posterior.warnings
        self._report()

    def result(self) -> Posterior:
        if self.last is None or self.state is None:
            raise DataError("coreset_smc was given no batch")
        native, self.run.prepared = self.last
        posterior = self.run.deliver(native)
        notes = [message for message in self.warnings if message not in native.warnings]
        for message in notes:
            warn(message)
        stored, seen = len(self.state.weights), self.state.seen
        if stored < seen:
            notes.append(f"approximate: {stored:,} weighted data stand for {seen:,}")
        own = {"coreset": self.state, "seen": seen, "approximate": stored < seen}
        stats = posterior.stats | own | {"missing": self.missing}
        del stats["log_evidence_se"], stats["stagewise_log_evidence"], stats["ancestors"]
        return replace(
            posterior,
            method="coreset_smc",
            stats=stats,
            _log_evidence=self.state.log_evidence,
            _warnings=(*posterior._warnings, *notes),
        )

    def _record(self, data: Any) -> Prepared:
        args = data if type(data) is tuple else (data,)
        return prepare(self.run.model, args, "graph", self.run.limits)

    def _report(self, *_stages: int) -> None:
        if self.run.progress:
            self.run.progress(self.state.seen if self.state else 0, 0)


def _graph(prepared: Prepared) -> _core.Graph:
    assert prepared.recorded is not None
    return prepared.recorded.graph


def _check_alike(part: Prepared, whole: Prepared, rows: NDArray[Any], theta: Floats) -> None:
    """A datum's term, and the prior, must not depend on which other data the model is given."""
    if part is whole:
        return
    probes = theta[np.linspace(0, len(theta) - 1, _PROBES).astype(int)]

    def scores(prepared: Prepared, chosen: Any) -> Floats:
        density = prepared.native.density()
        if density.dimension != probes.shape[1]:
            raise UnsupportedError("a core-set needs the same latents whatever the number of data")
        terms = np.asarray(_graph(prepared).datum_terms(_length(prepared.args), probes))
        return np.column_stack([np.asarray(density.split(probes)[0]), terms[:, chosen]])

    if not np.allclose(scores(part, slice(None)), scores(whole, rows), rtol=1e-8, atol=1e-8):
        raise UnsupportedError(
            "a core-set needs per-datum terms of the likelihood, but this model scores a datum or "
            "its prior differently among other data. Put what a datum needs, such as its time or "
            "its predecessor, in its own row, and standardise by fixed numbers"
        )


def _state_of(resume: object) -> Coreset | None:
    state = resume.stats.get("coreset", resume) if isinstance(resume, Posterior) else resume
    if not isinstance(state, Coreset | None):
        raise OptionError("resume must be a result of coreset_smc, or its stats['coreset']")
    return state


def _pieces(batches: Iterable[Any]) -> Iterator[Any]:
    """Each batch as arrays of our own, and a long one in several pieces."""
    if isinstance(batches, Mapping) or hasattr(batches, "columns"):
        raise DataError("batches must be a sequence of batches: put a single one in a list")
    for number, given in enumerate(batches):
        batch = (
            {name: given[name] for name in given.columns} if hasattr(given, "columns") else given
        )
        leaves, structure = _tree.flatten(batch, lambda item: isinstance(item, list))
        columns = [_column(leaf) for leaf in leaves]
        lengths = {len(column) if column.ndim else 0 for column in columns}
        if len(lengths) != 1 or 0 in lengths:
            raise DataError(
                f"batch {number} must hold arrays with a row for each of one or more data, but its "
                f"shapes are {[column.shape for column in columns]}"
            )
        for start in range(0, len(columns[0]), _LONGEST_PIECE):
            cut = slice(start, start + _LONGEST_PIECE)
            yield _tree.unflatten(structure, [column[cut].copy() for column in columns])


def _column(values: Any) -> NDArray[Any]:
    array = np.asarray(values)
    plain = array.dtype.kind in "biuf" and not np.ma.is_masked(values)
    return array if plain else clean(values)[0]


def _length(data: Any) -> int:
    return len(_tree.flatten(data)[0][0])


def _rows(data: Any, rows: NDArray[Any]) -> Any:
    leaves, structure = _tree.flatten(data)
    return _tree.unflatten(structure, [leaf[rows] for leaf in leaves])


def _joined(first: Any, second: Any) -> Any:
    if type(first) is type(second) is dict and first.keys() == second.keys():
        second = {name: second[name] for name in first}
    (earlier, structure), (later, other) = _tree.flatten(first), _tree.flatten(second)
    shapes = [[leaf.shape[1:] for leaf in leaves] for leaves in (earlier, later)]
    if structure != other or shapes[0] != shapes[1]:
        raise DataError(
            f"a batch has other fields or shapes than those before: its data are {shapes[1]}, and "
            f"theirs {shapes[0]}"
        )
    return _tree.unflatten(structure, map(np.concatenate, zip(earlier, later, strict=True)))
