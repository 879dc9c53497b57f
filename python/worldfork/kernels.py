"""Markov kernels for `wf.mcmc`. Each leaves the posterior invariant, and they combine.

`sites` is a name, several names or a selector; by default every latent. A single-site kernel
updates all of its sites in turn, or with `scan="random"` one of them. It updates each event of an
array on its own.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from worldfork import _core
from worldfork._core import Kernel
from worldfork._options import check_function, choice, count, number
from worldfork._recipes import with_recipe
from worldfork.dist import Distribution
from worldfork.errors import OptionError
from worldfork.select import Name, Sites, to_selector

__all__ = [
    "Jump",
    "Kernel",
    "Latents",
    "automatic",
    "block_gibbs",
    "block_random_walk",
    "conjugate",
    "custom",
    "cycle",
    "delayed_acceptance",
    "gibbs",
    "hmc",
    "involutive",
    "mixture",
    "nuts",
    "prior",
    "random_walk",
    "repeat",
    "slice",
    "smcp3",
]

Scan: TypeAlias = Literal["sweep", "random"]
Metric: TypeAlias = Literal["auto", "diagonal", "low_rank", "dense", "unit"]


class Latents(Mapping[Name, Any]):
    """The latents of the current run, by address. It lasts for the call that receives it."""

    def __init__(self, view: _core.TraceView) -> None:
        self._view = view

    def __getitem__(self, name: Name) -> Any:
        if not self._view.contains(name):
            raise KeyError(name)
        return self._view.value(name)

    def __iter__(self) -> Iterator[Name]:
        return iter(self._view.addresses())

    def __len__(self) -> int:
        return len(self._view.addresses())


class Jump(NamedTuple):
    """Where an involution leads."""

    values: Mapping[Any, Any]
    """The latents that change or come into being, and None for each that the map carries off."""
    auxiliary: Mapping[Any, Any]
    """The auxiliary variables of the way back."""
    log_jacobian: float
    """Of the continuous part of the map: 0 if it only rearranges values."""


class _Unscored(Distribution):
    """A symmetric proposal that has only draws. Its density cancels, so any constant will do."""

    def __init__(self, sampler: Any) -> None:
        self.support, self.event_shape = sampler.support, sampler.event_shape
        self._sample = sampler.sample

    def log_prob(self, value: Any, /) -> Any:
        return np.zeros(np.shape(value)[: np.ndim(value) - len(self.event_shape)])

    def sample(self, rng: "np.random.Generator", shape: tuple[int, ...], /) -> Any:
        return self._sample(rng, shape)


@with_recipe
def automatic(sites: Sites = True) -> Kernel:
    """The kernel of `wf.mh`: it chooses an update for each site, and tunes it in warm-up."""
    return Kernel.automatic(to_selector(sites))


@with_recipe
def prior(sites: Sites = True, *, scan: Scan = "sweep") -> Kernel:
    """Propose each site from its own distribution."""
    return Kernel.prior(to_selector(sites), _scan(scan))


@with_recipe
def random_walk(sites: Sites = True, *, scale: float | None = None, scan: Scan = "sweep") -> Kernel:
    """Take Gaussian steps on continuous sites, and propose others from their priors.

    With no `scale`, steps are taken in unconstrained space and tuned for each site in warm-up.
    """
    return Kernel.random_walk(to_selector(sites), _number("scale", scale), _scan(scan))


@with_recipe
def gibbs(sites: Sites = True, *, scan: Scan = "sweep") -> Kernel:
    """Draw each site from its full conditional, by trying every value of a finite support.

    A site that decides which other latents exist is refused.
    """
    return Kernel.gibbs(to_selector(sites), _scan(scan))


@with_recipe
def slice(sites: Sites = True, *, width: float | None = None, scan: Scan = "sweep") -> Kernel:
    """Slice-sample continuous sites in unconstrained space. `width` is tuned unless given.

    A site that decides which other latents exist is refused.
    """
    return Kernel.slice(to_selector(sites), _number("width", width), _scan(scan))


@with_recipe
def conjugate(sites: Sites = True, *, scan: Scan = "sweep") -> Kernel:
    """Draw each site from a full conditional found in the graph. Any other site is refused."""
    return Kernel.conjugate(to_selector(sites), _scan(scan))


@with_recipe
def block_gibbs(*groups: Sites, scale: float | None = None, scan: Scan = "sweep") -> Kernel:
    """Propose all the sites of a group at once: from their priors, or by steps of `scale`.

    `scan` is over the groups. A move that changes which sites are in its group is rejected.
    """
    selectors = [to_selector(group) for group in groups]
    return Kernel.block_gibbs(selectors, _number("scale", scale), _scan(scan))


@with_recipe
def block_random_walk(
    sites: Sites = True, *, scale: float | None = None, steps: int | None = None
) -> Kernel:
    """Take `steps` Gaussian steps on all the sites together, by default one for each dimension.

    With no `scale`, their covariance is learnt in warm-up.
    """
    return Kernel.block_random_walk(to_selector(sites), _number("scale", scale), _steps(steps))


@with_recipe
def delayed_acceptance(
    sites: Sites,
    cheap: Callable[[dict[Name, Any]], float],
    *,
    scale: float = 0.1,
    steps: int | None = None,
) -> Kernel:
    """Take `steps` Gaussian steps on a cheap approximation, then correct them with the model.

    `cheap(values)` is a log density of the sites' values, by address. It must be finite wherever
    the posterior is positive.
    """
    check_function("cheap", cheap)
    return Kernel.delayed_acceptance(
        to_selector(sites), cheap, number("scale", scale), _steps(steps)
    )


@with_recipe
def custom(
    sites: Sites,
    propose: Callable[[Any, Latents], object],
    *,
    symmetric: bool = False,
    scan: Scan = "sweep",
) -> Kernel:
    """Propose each site, whole, from the distribution that `propose(value, latents)` returns.

    It is asked again for the way back, so it may be asymmetric. If it is declared `symmetric`, its
    density is not needed.
    """
    name = check_function("propose", propose)

    def law(value: Any, view: _core.TraceView) -> object:
        proposal = propose(value, Latents(view))
        if not (isinstance(proposal, Distribution) or hasattr(proposal, "rvs")):
            raise OptionError(
                f"the proposal {name} returned {proposal!r}, which has no density: "
                "return the distribution to draw from"
            )
        if getattr(type(proposal), "log_prob", None) is not Distribution.log_prob:
            return proposal
        if not symmetric:
            raise OptionError(
                f"the proposal {name} has no density: define log_prob in "
                f"{type(proposal).__name__}, or declare it symmetric"
            )
        return _Unscored(proposal)

    return Kernel.custom(to_selector(sites), law, bool(symmetric), _scan(scan), name)


@with_recipe
def involutive(
    auxiliary: Callable[[Latents], object],
    involution: Callable[[Latents, dict[Name, Any]], Jump | tuple[Any, Any, float]],
    *,
    check: bool = True,
) -> Kernel:
    """Draw auxiliary variables, then apply a map that is its own inverse; reversible jump is one.

    `auxiliary(latents)` draws with `wf.sample`. `involution(latents, drawn)` returns a `Jump`.
    Latents that appear or vanish without its saying so are drawn from their priors, or dropped.
    Each step applies the map twice, and fails unless that leads back; without `check`, only the
    first steps do.
    """
    check_function("auxiliary", auxiliary)
    jump = _jumps("involution", involution)
    return Kernel.involutive(lambda view: auxiliary(Latents(view)), jump, bool(check), None)


@with_recipe
def smcp3(
    forward: Callable[[Latents], object],
    backward: Callable[[Latents], object],
    bijection: Callable[[Latents, dict[Name, Any]], Jump | tuple[Any, Any, float]],
) -> Kernel:
    """A move for `wf.smc(smcp3=...)` that is always taken, and changes the particle's weight.

    `forward(latents)` draws auxiliary variables with `wf.sample`, and `bijection(latents, drawn)`
    returns a `Jump`. `backward(latents)` is the program that would draw the jump's auxiliary
    variables from the new run. The evidence loses whatever mass it leads to runs of zero density.
    """
    check_function("forward", forward)
    check_function("backward", backward)
    return Kernel.involutive(
        lambda view: forward(Latents(view)),
        _jumps("bijection", bijection),
        False,
        lambda view: backward(Latents(view)),
    )


def _jumps(option: str, involution: Callable[..., Any]) -> Callable[..., tuple[Any, ...]]:
    """A user's map, in the form that the core calls."""
    name = check_function(option, involution)

    def jump(view: _core.TraceView, drawn: dict[Name, Any]) -> tuple[Any, ...]:
        match involution(Latents(view), drawn):
            case (Mapping() as values, Mapping() as back, log_jacobian):
                kept = {site: value for site, value in values.items() if value is not None}
                removed = [site for site in values if site not in kept]
                return kept, removed, dict(back), number(f"the Jacobian of {name}", log_jacobian)
            case other:
                raise OptionError(
                    f"the {option} {name} must return the new values, the auxiliary variables "
                    f"and the log Jacobian, not {other!r}"
                )

    return jump


@with_recipe
def nuts(
    sites: Sites = True,
    *,
    max_depth: int = 10,
    step_size: float | None = None,
    target_accept: float | None = None,
    metric: Metric = "auto",
) -> Kernel:
    """One transition of NUTS on the continuous latents among `sites`, given the others.

    The options are those of `wf.nuts`. On the worlds engine the sites must be `dist.Block`s, whose
    moves are then corrected by the whole model.
    """
    depth = min(count("max_depth", max_depth), 2**31 - 1)
    return _hamiltonian(sites, 0, depth, step_size, target_accept, metric)


@with_recipe
def hmc(
    sites: Sites = True,
    *,
    steps: int = 10,
    step_size: float | None = None,
    target_accept: float | None = None,
    metric: Metric = "auto",
) -> Kernel:
    """As `nuts`, with `steps` leapfrog steps."""
    return _hamiltonian(sites, count("steps", steps), 1, step_size, target_accept, metric)


@with_recipe
def cycle(*kernels: Kernel) -> Kernel:
    """Apply each kernel in turn."""
    return Kernel.cycle(_kernels("cycle", kernels))


@with_recipe
def mixture(*kernels: Kernel, weights: Sequence[float] | None = None) -> Kernel:
    """Apply one kernel, drawn in proportion to `weights`; uniformly by default."""
    shares = [1.0] * len(kernels) if weights is None else [number("a weight", w) for w in weights]
    if len(shares) != len(kernels):
        raise OptionError(f"mixture has {len(shares)} weights for {len(kernels)} kernels")
    return Kernel.mixture(_kernels("mixture", kernels), shares)


@with_recipe
def repeat(kernel: Kernel, times: int) -> Kernel:
    """Apply one kernel several times."""
    return Kernel.repeat(_kernels("repeat", [kernel])[0], count("times", times))


def _hamiltonian(
    sites: Sites,
    steps: int,
    max_depth: int,
    step_size: float | None,
    target_accept: float | None,
    metric: Metric,
) -> Kernel:
    return Kernel.hamiltonian(
        to_selector(sites),
        steps,
        max_depth,
        _number("step_size", step_size),
        _number("target_accept", target_accept),
        choice("metric", metric, _core.MetricKind),
    )


def _scan(scan: Scan) -> _core.Scan:
    return choice("scan", scan, _core.Scan)


def _number(option: str, value: float | None) -> float | None:
    return None if value is None else number(option, value)


def _steps(steps: int | None) -> int | None:
    return None if steps is None else count("steps", steps)


def _kernels(owner: str, kernels: Sequence[object]) -> list[Kernel]:
    checked = [kernel for kernel in kernels if isinstance(kernel, Kernel)]
    if len(checked) != len(kernels):
        raise OptionError(f"{owner} takes kernels, one by one, not {kernels!r}")
    return checked
