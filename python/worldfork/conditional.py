"""Markov chains whose every step is a particle filter that contains the chain's last run."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Unpack

from worldfork import _core
from worldfork._inference import NATIVE
from worldfork._nesting import algorithm
from worldfork._options import count
from worldfork._resuming import resumable
from worldfork._spread.chains import spreads_chains
from worldfork.particle_mcmc import ParticleChainOptions, run_chains
from worldfork.particles import MoveOptions, run_filters
from worldfork.posterior import Posterior


class GibbsOptions(ParticleChainOptions, MoveOptions):
    """The options that `particle_gibbs`, `pgas` and `ipmcmc` share."""


@algorithm
@resumable
@spreads_chains
def particle_gibbs(
    model: Callable[..., Any], /, *args: Any, **options: Unpack[GibbsOptions]
) -> Posterior:
    """Samples `model(*args)` by particle Gibbs.

    Each step runs a filter in which one particle repeats the last draw, and takes one of its runs
    as the next. The filter resamples multinomially at every barrier. The chain is exact from two
    particles on, but the early sites of a long model move only with many; `pgas` needs far fewer.
    All of the model's randomness must come from its sites.

    `post.stats["update_rate"]` holds, for each draw, the share of the run's stages that changed.

    Keyword Args:
        particles: In each filter, the retained one included; 1,000 by default.
        rejuvenate: Moves after each resampling, as for `smc`; likewise `anchors` and `lag`. The
            retained particle repeats the noise of its own moves, so any kernel is exact.

    The other options are those of `pmmh`, but for its resampling options.
    """
    return run_chains(_core.particle_gibbs, model, args, options, GibbsOptions)


@algorithm
@resumable
@spreads_chains
def pgas(model: Callable[..., Any], /, *args: Any, **options: Unpack[GibbsOptions]) -> Posterior:
    """Samples `model(*args)` by particle Gibbs with ancestor sampling.

    At each barrier the retained run draws a new past from among the particles, so that a few dozen
    of them suffice. Its future is scored only until it no longer depends on that past:
    `post.stats["lookahead"]` is the mean number of stages that took, and 1 for a Markov model.

    It takes the options of `particle_gibbs`.
    """
    return run_chains(_core.pgas, model, args, options, GibbsOptions)


@algorithm
@resumable
@spreads_chains
def ipmcmc(
    model: Callable[..., Any],
    /,
    *args: Any,
    nodes: int = _core.IpmcmcOptions().nodes,
    conditional: int | None = None,
    **options: Unpack[GibbsOptions],
) -> Posterior:
    """Samples `model(*args)` by interacting particle MCMC.

    Each step runs several filters, of which only some contain a retained run. The retained runs
    then move between the filters by their evidence, so a whole run can be replaced at once. Each
    draw is one of them.

    Args:
        model: A function, or the result of `compile`.
        *args: Its arguments, which it must not change.
        nodes: The filters in each step, each with `particles` particles.
        conditional: How many of them contain a retained run; by default half.
        **options: Those of `particle_gibbs`. With `chains=1`, threads or an executor share nodes.
    """
    native = _core.IpmcmcOptions()
    native.nodes = count("nodes", nodes, least=2)
    native.conditional = None if conditional is None else count("conditional", conditional)
    given: Mapping[str, Any] = options
    part = given.get(NATIVE, {})
    if "node" in part:
        node = run_filters(_core.ipmcmc_node, model, args, options, GibbsOptions, part["node"])
        return replace(node, _returns=tuple)  # it holds only a chain state
    if "run_nodes" in part:
        native.send_nodes(part["run_nodes"])
    return run_chains(_core.ipmcmc, model, args, options, GibbsOptions, native)
