"""What would have happened in the same world, had something been different."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Protocol, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from worldfork import _core, select
from worldfork._axes import Coords, Dims
from worldfork._inference import Inference, Options
from worldfork._nesting import algorithm
from worldfork._options import check_among, count
from worldfork._weights import effective_size
from worldfork.compiler import prepare
from worldfork.conditioning import condition, do
from worldfork.dist import Distribution
from worldfork.enumeration import exact
from worldfork.errors import OptionError
from worldfork.particles import smc
from worldfork.posterior import Posterior, deliver
from worldfork.select import parts_of

_PAIRS = _core.SmcOptions().particles


class Mechanism(Protocol):
    """How a site's value follows from its distribution `d` and from noise of its own."""

    def abduct(self, d: Any, value: Any, rng: np.random.Generator, /) -> ArrayLike:
        """Noise that gives `value`, drawn from its distribution given that it does."""

    def apply(self, d: Any, noise: Any, /) -> ArrayLike:
        """The value that `noise` gives."""


@dataclass(frozen=True)
class Shift:
    """An intervention of `counterfactual` that adds `by` to whatever value a site would have."""

    by: ArrayLike


@dataclass(frozen=True)
class Replace:
    """An intervention of `counterfactual` that gives a site another distribution.

    `by` is that, or a function of the old one. It takes the site's old noise, unless `fresh`.
    """

    by: Distribution | Callable[[Any], Distribution]
    fresh: bool = False


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Counterfactual(Posterior):
    """The twin world. Draw `i` of `factual` is the world that draw `i` here is the twin of."""

    factual: Posterior
    """The world as it was, given the evidence, with the observed sites too."""

    def label(self, dims: Dims, coords: Coords | None = None) -> Posterior:
        """As for any result; `factual` gets the same names."""
        labelled = super().label(dims, coords)
        both = {name: axes for name, axes in labelled._axes.items() if self._alike(name)}
        factual = replace(self.factual, _axes={**self.factual._axes, **both})
        return replace(labelled, factual=factual)  # type: ignore[call-arg]

    def _alike(self, name: select.Name) -> bool:
        return name in self.factual and self.factual._draws.shape(name) == self._draws.shape(name)

    def _select(self, lanes: NDArray[np.intp]) -> Posterior:
        return replace(super()._select(lanes), factual=self.factual._select(lanes))  # type: ignore[call-arg]


@algorithm
def counterfactual(
    model: Callable[..., Any],
    /,
    *args: Any,
    interventions: Mapping[Any, Any],
    evidence: Mapping[Any, Any] | None = None,
    particles: int | None = None,
    method: Callable[..., Posterior] = smc,
    mechanisms: Mapping[Any, Mechanism] | None = None,
    unaligned: Literal["refuse", "fresh"] = "refuse",
    **options: Unpack[Options],
) -> Counterfactual:
    """Describes the twin of `model(*args)`: the same noise at every site, under `interventions`.

    The twin's observations are predicted, and its factors have no effect. `result.factual` holds
    the paired draws of the world as it was.

    Args:
        model: A function, or the result of `compile`.
        *args: Its arguments. What the model observes in them is evidence too.
        interventions: For each name, a value that fixes it, a `Shift` or a `Replace`. One for a
            member of a family takes the place of the family's.
        evidence: For each name, what was seen, as for `condition`.
        particles: How many pairs of worlds; by default as many as `method` draws. The runs of
            `exact` are resampled, since their noise is still open.
        method: The algorithm that infers the latents that the evidence leaves open. Give it options
            through `functools.partial`.
        mechanisms: For each name, a `Mechanism`. By default a value is its distribution's quantile
            of uniform noise. These, and a `Replace` by a function, need the worlds engine.
        unaligned: What to do with a site that has no noise to take, because the factual run lacks
            it or its changed distribution has no mechanism. `stats["unaligned"]` lists them.
        **options: Those of every algorithm.
    """
    with Inference("counterfactual", model, args, options) as run:
        native = _core.CounterfactualOptions()
        run.configure(native)
        check_among("unaligned", unaligned, ("refuse", "fresh"))
        native.draw_unaligned = unaligned == "fresh"
        fixed, calls_back = _add_changes(native, interventions, mechanisms or {})
        if calls_back:
            run.need_concrete_values("a mechanism, or a Replace by a function,")
        seen = condition(model, evidence) if evidence else model
        twin = do(model, fixed) if fixed else model

        given = {name: x for name, x in options.items() if name not in ("keep", "world", "budget")}
        pairs = None if particles is None else count("particles", particles)
        if pairs is not None and getattr(method, "func", method) is not exact:
            given["particles"] = pairs
        fit = method(seen, *args, **given)
        if fit.method == "exact":  # it has each run once, and a discrete run leaves its noise open
            fit = fit.resample(pairs or max(len(fit), _PAIRS), seed=run.seed)
        if fit._keep is not True:
            raise OptionError("method must keep every site; give `keep` to counterfactual instead")
        before, plain, after = (
            prepare(f, args, run.engine, run.limits) for f in (seen, model, twin)
        )
        found = _core.counterfactual(
            plain.native, before.native, fit._draws, after.native, native, run.keep, run.progress
        )
        shared = {
            "chains": fit.chains,
            "_warnings": fit._warnings,
            "_log_evidence": fit._log_evidence,
        }
        factual, result = (
            replace(deliver(world, prepared.unpack_returns, run._kept), **shared)  # type: ignore[arg-type]
            for world, prepared in ((found.factual, before), (found.twin, after))
        )
        result.stats.update(
            run.canon.spent(), unaligned=found.unaligned, ess=effective_size(fit.weights)
        )
        own = {field.name: getattr(result, field.name) for field in fields(result) if field.init}
        return Counterfactual(**own, factual=factual)


def _add_changes(
    native: _core.CounterfactualOptions,
    interventions: Mapping[Any, Any],
    mechanisms: Mapping[Any, Mechanism],
) -> tuple[dict[Any, Any], bool]:
    """The interventions that fix a value, and whether any of the rest calls Python."""
    if not isinstance(interventions, Mapping) or not isinstance(mechanisms, Mapping):
        raise OptionError("interventions and mechanisms must be mappings from the names of sites")
    fixed, calls_back = {}, bool(mechanisms)
    for name, mechanism in _families_first(mechanisms):
        if not (hasattr(mechanism, "abduct") and hasattr(mechanism, "apply")):
            raise OptionError(f"the mechanism of {name!r} needs the methods abduct and apply")
        native.add_mechanism(select.name(name), mechanism)
    for name, change in _families_first(interventions):
        if isinstance(change, Distribution):
            change = Replace(change)
        if isinstance(change, Shift):
            if not np.isfinite(np.array(change.by, float)).all():
                raise OptionError(f"the shift of {name!r} must be finite, not {change.by!r}")
            native.add_intervention(select.name(name), change.by, None, False, False)
        elif isinstance(change, Replace):
            of_old = callable(change.by)
            calls_back |= of_old
            native.add_intervention(select.name(name), 0, change.by, of_old, change.fresh)
        else:
            fixed[name] = change
    return fixed, calls_back


def _families_first(by_name: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    """The last name that matches a site is the one that counts."""
    return sorted(by_name.items(), key=lambda item: len(parts_of(item[0])))
