"""The result of every inference method."""

import difflib
import hashlib
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from worldfork import _core, _export, _tree
from worldfork._axes import (
    Axis,
    Coords,
    Dims,
    check_used,
    entry_labels,
    extended,
    named_axes,
    plain_axes,
)
from worldfork._convergence import Diagnostics, diagnose, warnings_of
from worldfork._options import Seed, count, native_seed
from worldfork._rows import Rows
from worldfork._warnings import warn
from worldfork.errors import DataError, UnknownSiteError, UnsupportedError
from worldfork.select import Name, Sites, is_name
from worldfork.summary import Summary, summarise

if TYPE_CHECKING:
    from worldfork._chain_files import Origin

_RETURN = "return"
_NAMES_HASHED = 8


def _known(holder: _core.Draws | _core.Filtered, name: Name, option: str) -> Name:
    if name in holder:
        return name
    names = {str(known): known for known in holder.names}
    listed = difflib.get_close_matches(str(name), names, n=8, cutoff=0)
    held = ", ".join(repr(names[known]) for known in listed) or "no sites"
    raise UnknownSiteError(
        f"there is no site {name!r} here: the result holds {held}. "
        f"It has the samples and deterministic sites that `{option}` selects"
    )


def values_of(draws: _core.Draws, name: Name) -> NDArray[Any]:
    """Runs first, and masked where a run lacks a site."""
    values, present = draws.values(name)
    return values if present is True else np.ma.array(values, mask=~present)


class Filtered:
    """Summaries given the data so far.

    A family such as `("x", t)` has each site's summary at the first barrier after it. A plain name
    has one at every barrier from its site on.
    """

    def __init__(self, native: _core.Filtered) -> None:
        self._native = native

    def mean(self, name: Name) -> Any:
        """The filtering means, in time order."""
        return self._native.mean(_known(self._native, name, "filtered"))

    def sd(self, name: Name) -> Any:
        """The filtering standard deviations, in time order."""
        return self._native.sd(_known(self._native, name, "filtered"))


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """Weighted draws of a model's sites and return value.

    `post["x"]` has draws first, and stacks a family such as `("x", t)`; it is masked where a run
    lacks a site. Summaries are weighted, and with no name they are of the return value.
    """

    method: str
    """The algorithm's name."""
    engine: str
    """Where the model ran: "graph" or "worlds"; "values" for a program without a model."""
    stats: dict[str, Any]
    """The algorithm's own figures, such as `ess` and the count of `missing` observations."""
    chains: int
    """How many Markov chains the draws come from, one after another; zero for particles."""
    _warnings: tuple[str, ...]
    _draws: _core.Draws
    _returns: Callable[[], Any]
    _log_evidence: float | None
    _filtered: _core.Filtered | None
    _draw_stats: tuple[str, ...]  # the statistics that have an entry for each draw
    _keep: Sites = True  # the sites that would be here if any run had reached them
    _axes: Mapping[Name, tuple[Axis, ...]] = field(default_factory=dict)
    _data: _core.Draws | None = None  # of a prediction: what its observations were given
    _source: bytes | None = None  # and the `_fingerprint` of its posterior
    _rows: Rows = field(default_factory=dict)  # of the arguments that it was fitted to
    _chain_states: tuple[_core.ChainState, ...] = ()
    _origin: "Origin | None" = None  # of chains that can resume
    _diagnosed: dict[Name, Diagnostics] = field(default_factory=dict, init=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {
            "_returns": partial(operator.getitem, [self.returns], 0),
            "_diagnosed": {},
            "_keep": False if isinstance(self._keep, _core.Selector) else self._keep,
        }

    def __len__(self) -> int:
        return len(self._draws)

    def __contains__(self, name: Name) -> bool:
        return name in self._draws

    def __iter__(self) -> NoReturn:
        raise TypeError("a posterior is not iterable: loop over its `names`, or over post[name]")

    def __getitem__(self, name: Name) -> NDArray[Any]:
        return values_of(self._draws, _known(self._draws, name, "keep"))

    @property
    def names(self) -> list[Name]:
        """The names of the kept sites, with each family once."""
        return self._draws.names

    @property
    def warnings(self) -> tuple[str, ...]:
        """Reasons to distrust the result. For chains, they include a bad R-hat or ESS."""
        return self._warnings_about(self.names)

    @cached_property
    def weights(self) -> NDArray[np.float64]:
        """The weight of each draw. They sum to one."""
        return np.asarray(self._draws.weights)

    @cached_property
    def returns(self) -> Any:
        """What the model returned, draws first. A tuple or dict holds one such array an item."""
        return self._returns()

    @property
    def log_evidence(self) -> float:
        """The estimate of the log marginal likelihood; an error where the method gives none."""
        if self._log_evidence is None:
            mass = ": its mass, stats['log_mass'], is unverified" * ("log_mass" in self.stats)
            raise UnsupportedError(f"{self.method} gives no estimate of the evidence{mass}")
        return self._log_evidence

    @property
    def filtered(self) -> Filtered:
        """Summaries given the data so far, of the sites that the `filtered` option selected."""
        if self._filtered is None:
            raise UnsupportedError(
                "nothing was filtered: pass filtered=True, or site names, to smc"
            )
        return Filtered(self._filtered)

    def mean(self, name: Name | None = None) -> Any:
        """The mean, over the runs that have the site."""
        return self._summary(name, _core.Draws.mean)

    def sd(self, name: Name | None = None) -> Any:
        """The standard deviation, over the runs that have the site."""
        return self._summary(name, _core.Draws.sd)

    def quantile(self, name: Name | ArrayLike | None = None, q: ArrayLike | None = None) -> Any:
        """The least value at which the cumulative weight reaches `q`. Several levels come first."""
        site: Any = name
        if q is None:
            if site is None or isinstance(site, str):
                raise TypeError("quantile needs q, from 0 to 1")
            site, q = None, site
        levels = np.asarray(q, np.float64)

        def quantiles(draws: _core.Draws, name: Name) -> Any:
            found = np.asarray(draws.quantiles(name, levels.ravel()))
            return found.reshape(levels.shape + found.shape[1:])[()]

        return self._summary(site, quantiles)

    def resample(self, n: int | None = None, *, seed: Seed = None) -> "Posterior":
        """`n` equally weighted draws, in random order; by default as many as there are now."""
        return self._select(self._resampled(len(self) if n is None else count("n", n), seed))

    def label(self, dims: Dims, coords: Coords | None = None) -> "Posterior":
        """The same draws with named dimensions, which reach summaries, plots and exports.

        Args:
            dims: For each name, the names of its first axes: `{"effect": "county"}`.
            coords: For each dimension, its labels in order: `{"county": ["Aitkin", "Anoka"]}`.
        """
        check_used(dims, coords or {})
        axes = {
            name: named_axes(self._draws, _known(self._draws, name, "keep"), names, coords or {})
            for name, names in dims.items()
        }
        return replace(self, _axes={**self._axes, **axes}, _returns=lambda: self.returns)

    def to_arviz(
        self,
        *,
        log_likelihood: "Posterior | None" = None,
        posterior_predictive: "Posterior | None" = None,
        prior: "Posterior | None" = None,
        dims: Dims | None = None,
        coords: Coords | None = None,
        draws: int | None = None,
        seed: Seed = 0,
    ) -> Any:
        """An `xarray.DataTree` for ArviZ 1, or an `InferenceData` for the ArviZ of Python 3.11.

        ArviZ ignores weights, so weighted draws are resampled. Its ESS and R-hat then mean nothing:
        read the attributes `ess` and `ancestors` of the posterior group instead.

        Args:
            log_likelihood: The result of `wf.log_likelihood` for this posterior.
            posterior_predictive: That of `wf.predict`, with this posterior.
            prior: That of `wf.predict`, with none.
            dims: As for `label`, over all the groups.
            coords: Likewise.
            draws: Resample this many. By default weighted draws give at least 1,000.
            seed: Of that resampling.
        """
        given = {
            "log_likelihood": log_likelihood,
            "posterior_predictive": posterior_predictive,
            "prior": prior,
        }
        others = {name: group for name, group in given.items() if group is not None}
        return _export.to_arviz(self, others, dims or {}, coords or {}, draws, seed)

    def to_pandas(self, *, draws: int | None = None, seed: Seed = 0) -> Any:
        """A data frame with a row for each draw and a column for each scalar.

        Weighted draws are resampled, as for `to_arviz`.
        """
        return _export.to_pandas(self, draws, seed)

    def summary(self, names: Sequence[Name] | Name | None = None) -> Summary:
        """Means, standard deviations and quantiles of these names, by default of all.

        Chains add the Monte Carlo errors of the mean and sd, the bulk and tail effective sample
        sizes, and the rank-normalised split R-hat.
        """
        chosen: Any = self.names if names is None else [names] if is_name(names) else names
        chosen = [_known(self._draws, name, "keep") for name in chosen]
        blocks = [
            summarise(
                self._draws,
                name,
                self._diagnosis(name) if self._mixes else None,
                self._labels(name),
            )
            for name in chosen
        ]
        if names is None and isinstance(self.returns, np.ndarray) and self.returns.dtype != object:
            diagnosis = diagnose(self.returns, self.chains) if self._mixes else None
            blocks.append(summarise(self._returned(self.returns), _RETURN, diagnosis))
        return Summary(self._heading(), blocks, self._warnings_about(chosen))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the draws of Markov chains, and where the chains stand, for `wf.load`.

        An earlier file is replaced only once the new one is whole.
        """
        from worldfork import _chain_files, _files  # they import this module

        _files.write(path, _chain_files.contents_of(self))

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @property
    def _mixes(self) -> bool:
        """Whether R-hat and ESS say anything: a prediction only repeats those of its fit."""
        return self.chains > 0 and self._data is None

    @cached_property
    def _fingerprint(self) -> bytes:
        """Tells these draws from others, and from the same in another order."""
        firsts = [
            np.ma.filled(self[name], 0).reshape(len(self), -1)[:, :1]
            for name in self.names[:_NAMES_HASHED]
        ]
        return hashlib.sha256(np.column_stack([self.weights > 0, *firsts]).tobytes()).digest()

    def _labels(self, name: Name) -> list[str]:
        return entry_labels(self._draws, name, self._axes.get(name))

    def _labelled_as(self, other: "Posterior") -> "Posterior":
        """With its labels, for the sites that both have."""
        axes = {
            name: extended(axes, plain_axes(self._draws, name))
            for name, axes in other._axes.items()
            if name in self
        }
        return replace(self, _axes=axes)

    def _select(self, lanes: NDArray[np.intp]) -> "Posterior":
        """These draws, equally weighted."""
        return replace(
            self,
            chains=0,
            stats={
                name: value[lanes] if name in self._draw_stats else value
                for name, value in self.stats.items()
            },
            _draws=self._draws.select(lanes.tolist()),
            _returns=lambda: self._each_returned(lambda values: values[lanes]),
        )

    def _resampled(self, size: int, seed: Seed) -> NDArray[np.intp]:
        rng = np.random.default_rng(native_seed(seed) if seed is None else seed)
        return rng.permutation(self._draws.systematic(size, rng.random()))

    def _diagnosis(self, name: Name) -> Diagnostics:
        if name not in self._diagnosed:
            self._diagnosed[name] = diagnose(self[name], self.chains)
        return self._diagnosed[name]

    def _warnings_about(self, names: Sequence[Name]) -> tuple[str, ...]:
        if not self._mixes:
            return self._warnings
        rows = [(self._labels(name), self._diagnosis(name)) for name in names]
        return (*self._warnings, *warnings_of(rows, self.chains))

    def _heading(self) -> list[str]:
        engine = f"{self.engine} engine"
        if self.engine == "graph":
            engine += f" ({_core.instruction_set()})"
        lines = [f"{self.method} on the {engine}: {len(self):,} draws"]
        if self.chains:
            lines[0] += f" from {self.chains} chain{'s' * (self.chains > 1)}"
        if "divergences" in self.stats:
            lines[0] += f", divergences: {self.stats['divergences']:,}"
        if "ess" in self.stats:
            lines[0] += f", effective size {self.stats['ess']:,.0f}"
        if "ancestors" in self.stats:
            lines[0] += f", distinct ancestors {self.stats['ancestors']:,}"
        if self._log_evidence is not None:
            lines.append(f"log evidence {self._log_evidence:.4f}")
            if "log_evidence_se" in self.stats:
                lines[-1] += f" (standard error {self.stats['log_evidence_se']:.2g})"
        if "log_mass" in self.stats:
            lines.append(
                f"{self.stats['target']}: log mass {self.stats['log_mass']:.4f} (unverified)"
            )
        if self.stats.get("nested") == "approximate":
            lines.append("nested inference: approximate, unless weighted by its evidence")
        if self.stats.get("missing"):
            lines.append(f"missing observations, not scored: {self.stats['missing']:,}")
        return lines

    def _each_returned(self, change: Callable[[NDArray[Any]], Any]) -> Any:
        leaves, structure = _tree.flatten(self.returns)
        return _tree.unflatten(structure, [change(leaf) for leaf in leaves])

    def _returned(self, values: NDArray[Any]) -> _core.Draws:
        if values.dtype == object and any(value is None for value in values.flat):
            raise UnsupportedError(
                "there is no return value to summarise, since the model returns None or still "
                "waits for data: name a site, as in mean('x')"
            )
        try:
            return _core.Draws.of(_RETURN, values, self.weights)
        except DataError as error:
            raise UnsupportedError(
                f"the model's return value is not numeric ({error}): name a site to summarise"
            ) from None

    def _summary(self, name: Name | None, statistic: Callable[[_core.Draws, Name], Any]) -> Any:
        if name is None:
            return self._each_returned(lambda values: statistic(self._returned(values), _RETURN))
        return statistic(self._draws, _known(self._draws, name, "keep"))


def deliver(
    native: _core.Posterior,
    unpack: Callable[[_core.Returns, int], Any],
    keep: Sites | None = None,
    rows: Rows | None = None,
) -> Posterior:
    """The public form of a native result, whose warnings are issued at the algorithm's caller."""
    for message in native.warnings:
        warn(message)
    draw_stats = native.draw_stats
    return Posterior(
        method=native.method,
        engine=native.engine,
        stats=native.stats | draw_stats,
        chains=native.chains,
        _warnings=tuple(native.warnings),
        _draw_stats=tuple(draw_stats),
        _draws=native.draws,
        _returns=lambda: unpack(native.returns, len(native.draws)),
        _log_evidence=native.evidence_estimate,
        _filtered=native.filtered,
        _keep=True if keep is None else keep,
        _rows=rows or {},
        _chain_states=tuple(native.chain_states),
    )
