"""The generative function interface: traces, and weighted moves between them.

Below, p is a run's unnormalised density, observations included, and q is the density of the values
that an operation drew. Weights are logarithms. No operation changes a trace.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, TypedDict, Unpack

from worldfork import _core, _declared
from worldfork._checks.guard import Guard
from worldfork._frames import replay_only
from worldfork._options import Seed, native_seed
from worldfork.compiler import prepare
from worldfork.errors import OptionError
from worldfork.network import Network, find_parents, resolve
from worldfork.select import Name, Sites, to_selector

__all__ = ["Network", "Trace", "assess", "generate", "regenerate", "simulate", "update"]

Model = Callable[..., Any]
Values = Mapping[Any, Any]


class Options(TypedDict, total=False):
    """The options of every operation."""

    seed: Seed
    allow_unreached: bool
    """Let a value or a selection pass that no site takes."""
    limits: _core.Limits


class Trace:
    """One run of a model. `trace[name]` is a site's value, and iteration gives the addresses.

    An impossible run ends at the site that made it so, has no value, and has a score of -inf.
    """

    def __init__(
        self,
        model: Model,
        args: tuple[Any, ...],
        native: _core.GfiTrace,
        declarations: Mapping[Any, _declared.Declaration],
    ) -> None:
        self.model, self.args = model, args
        self._native = native
        self._declared = resolve(declarations, list(self)) if declarations else {}

    @property
    def value(self) -> Any:
        """What the model returned."""
        return self._native.value

    @property
    def score(self) -> float:
        """The run's unnormalised log density."""
        return self._native.score

    @property
    def possible(self) -> bool:
        """Whether the score is finite."""
        return self.score > -math.inf

    @property
    def choices(self) -> dict[Name, Any]:
        """The value of each sample, by address."""
        return {e.address: e.value for e in self._entries.values() if e.kind == "sample"}

    def entry(self, name: Name) -> _core.Entry:
        """Everything about one site."""
        found = self._entries.get(name)
        return self._native.sites.entry(name) if found is None else found

    def entries(self, where: Sites | None = None) -> list[_core.Entry]:
        """The entries that a name or a selector picks; by default all."""
        return self._native.sites.entries(where)

    def parents(self, name: Name) -> tuple[Name, ...]:
        """The sites that decide whether a site is reached, and its distribution.

        They are the declared ones; or else those in the recorded graph; or else, for a model that
        does not record, every earlier sample.
        """
        return self._parents[self.entry(name).address]

    def network(self) -> Network:
        """The sites with their parents, as a directed acyclic graph."""
        return Network.of(self.entries(), self._parents)

    def __getitem__(self, name: Name) -> Any:
        return self.entry(name).value

    def __contains__(self, name: Name) -> bool:
        return name in self._entries or name in self._native.sites

    def __iter__(self) -> Iterator[Name]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._native.sites)

    def __repr__(self) -> str:
        return f"<trace of {len(self)} sites, score {self.score:.6g}>"

    @cached_property
    def _entries(self) -> dict[Name, _core.Entry]:
        return {entry.address: entry for entry in self.entries()}

    @cached_property
    def _parents(self) -> dict[Name, tuple[Name, ...]]:
        return find_parents(self.model, self.args, self.entries(), self._declared)


def simulate(model: Model, /, *args: Any, **options: Unpack[Options]) -> Trace:
    """A run of `model(*args)` with every latent drawn from its distribution."""
    model, args = _function(model, args)
    with _running(model, args) as declared:
        return Trace(model, args, _core.gfi_simulate(model, args, _native(options)), declared)


def generate(
    model: Model, /, *args: Any, constraints: Values | None = None, **options: Unpack[Options]
) -> tuple[Trace, float]:
    """A run in which some samples are constrained, and its importance weight log p - log q.

    The constraints stay in force in the traces that come from this one.
    """
    model, args = _function(model, args)
    with _running(model, args) as declared:
        made = _core.gfi_generate(model, args, _values(constraints), _native(options))
    return Trace(model, args, made.trace, declared), made.log_weight


def assess(model: Model, /, *args: Any, values: Values, **options: Unpack[Options]) -> float:
    """Log p of the run that has `values`, which must cover every sample."""
    model, args = _function(model, args)
    with _running(model, args):
        return _core.gfi_assess(model, args, _values(values), _native(options))


def update(
    trace: Trace,
    values: Values | None = None,
    *,
    args: tuple[Any, ...] | None = None,
    **options: Unpack[Options],
) -> tuple[Trace, float, dict[Name, Any]]:
    """Sets some samples, keeps the others, and draws those that are new.

    `args` replaces the model's arguments. Returns the new trace, the weight log p' - log p - log q,
    and the discard: the old value of each sample that was replaced or has vanished. A value that
    is outside its support is kept, and the weight is -inf.
    """
    _check_trace(trace)
    if args is not None and not isinstance(args, tuple):
        raise OptionError(f"args must be a tuple of arguments, not a {type(args).__name__}")
    model, args = trace.model, trace.args if args is None else args
    with _running(model, args) as declared:
        made = _core.gfi_update(trace._native, model, args, _values(values), _native(options))
    discard = {entry.address: entry.value for entry in made.discard}
    return Trace(model, args, made.trace, declared), made.log_weight, discard


def regenerate(trace: Trace, selection: Sites, **options: Unpack[Options]) -> tuple[Trace, float]:
    """Draws the selected latents again; returns the new trace and the Metropolis-Hastings ratio.

    If the selection was chosen by looking at the trace, add the log probability of choosing it in
    the new trace, less that in the old, before accepting.
    """
    _check_trace(trace)
    with _running(trace.model, trace.args) as declared:
        made = _core.gfi_regenerate(trace._native, to_selector(selection), _native(options))
    return Trace(trace.model, trace.args, made.trace, declared), made.log_weight


def _function(model: Model, args: tuple[Any, ...]) -> tuple[Model, tuple[Any, ...]]:
    prepared = prepare(model, args, "worlds")
    return prepared.model, prepared.args


def _check_trace(trace: object) -> None:
    if not isinstance(trace, Trace):
        raise OptionError(f"expected a trace from wf.gfi, not a {type(trace).__name__}")


def _values(values: Values | None) -> Values:
    return {} if values is None else values


def _native(options: Options) -> _core.GfiOptions:
    for unknown in options.keys() - Options.__optional_keys__:
        raise OptionError(
            f"wf.gfi has no option {unknown!r}; keywords for the model go through functools.partial"
        )
    return _core.GfiOptions(
        native_seed(options.get("seed")),
        bool(options.get("allow_unreached")),
        options.get("limits") or _core.Limits(),
    )


@contextlib.contextmanager
def _running(model: Model, args: tuple[Any, ...]) -> Iterator[dict[Any, _declared.Declaration]]:
    # Nothing forks, so the model need not be made resumable.
    with Guard(model, args), replay_only(), _declared.collect() as declared:
        yield declared
