"""Black-box variational inference."""

from collections.abc import Callable
from typing import Any, Literal, Unpack, get_args

import numpy as np

from worldfork import _core
from worldfork._approximate import gaussians, reparameterised
from worldfork._approximate.correlated import with_correlations
from worldfork._approximate.runs import impossible, posterior_of
from worldfork._approximate.score import RATES, Ascent, Guide, Optimizer
from worldfork._approximate.target import Target
from worldfork._approximate.weights import Weighing
from worldfork._inference import Inference, Options
from worldfork._nesting import algorithm
from worldfork._options import check_among, count, number
from worldfork._weights import Floats, normalised
from worldfork.errors import ModelError, OptionError, UnsupportedError
from worldfork.posterior import Posterior

Gradient = Literal["auto", "reparameterised", "score"]

_CHECKED_DRAWS = 1000


@algorithm
def bbvi(
    model: Callable[..., Any],
    /,
    *args: Any,
    draws: int = 1000,
    gradient: Gradient = "auto",
    particles: int | None = None,
    iterations: int = 2000,
    optimizer: Optimizer | None = None,
    rate: float | None = None,
    decay: float | None = None,
    **options: Unpack[Options],
) -> Posterior:
    """Fits a mean-field guide to any `model(*args)`, and returns importance-weighted draws.

    With a gradient, each mode gets a guide, and the draws get the correlations that it lacks.
    `post.stats` has the `elbo` at each iteration, the kind of `gradient`, whether it `converged`,
    the fitted `guide`, and the draws' `log_weight`, `pareto_k` and `ess`. A poor fit warns.

    Args:
        model: A function, or the result of `compile`.
        *args: Its arguments, which it must not change.
        draws: How many the result holds.
        gradient: "reparameterised" needs the model's gradient, as `nuts` does. "score" needs
            nothing. By default the first is used where the density has a gradient and no jumps.
        particles: Runs for each estimate of the gradient. By default they grow as the fit settles.
        iterations: The most steps. It stops sooner once the ELBO is level.
        optimizer: How to follow score gradients: "natural" (the default), "adagrad", "rmsprop" or
            "sgd". This and the next two imply `gradient="score"`.
        rate: The first step size.
        decay: Step `t` has size `rate / t**decay`; 0 by default.
        **options: Those of every algorithm, such as `seed`, `keep` and `engine`.
    """
    with Inference("bbvi", model, args, options) as run:
        draws, iterations = count("draws", draws), count("iterations", iterations)
        particles = None if particles is None else count("particles", particles, least=2)
        check_among("gradient", gradient, get_args(Gradient))
        stepping = _stepping(optimizer, rate, decay)
        if (optimizer, rate, decay) != (None, None, None):
            if gradient == "reparameterised":
                raise OptionError("optimizer, rate and decay are for score gradients only")
            gradient = "score"
        run.enter_context(run.prepare().guard())

        insist = gradient == "reparameterised"
        if target := Target(run) if insist else _target(run) if gradient == "auto" else None:
            target.reserve(draws, f"{draws:,} draws")
            fits, warnings = reparameterised.fit(target, particles, iterations)
            fit = fits[0]
            theta, log_q = gaussians.draw([fit.gaussian], _CHECKED_DRAWS, target.rng)
            smooth = reparameterised.is_stationary(fit, theta, target(theta)[0] - log_q)
            several = len(fits) > 1  # a score-gradient guide would cover one
            if insist or smooth or several or (not fit.converged and fit.elbos[-1] > -np.inf):
                if fit.converged and not smooth:
                    warnings.append(
                        "the density has jumps, which reparameterised gradients miss: use "
                        + ("wf.tempered_smc, since it has several modes" if several else "'score'")
                    )
                return _from_gaussians(target, fits, draws, warnings)
        ascent = Ascent(Guide(run), *stepping, particles)
        return _from_guide(ascent, ascent.run(iterations), draws)


def _stepping(optimizer: Any, rate: object, decay: object) -> tuple[Optimizer, float, float]:
    name: Any = "natural" if optimizer is None else optimizer
    check_among("optimizer", name, get_args(Optimizer))
    first = RATES[name] if rate is None else number("rate", rate)
    power = 0.0 if decay is None else number("decay", decay)
    if not (0 < first < np.inf and 0 <= power <= 1):
        raise OptionError(f"rate must be positive, and decay from 0 to 1, not {first} and {power}")
    return name, first, power


def _target(run: Inference) -> Target | None:
    """If the whole model has a gradient."""
    try:
        target = Target(run)
        if target.density.replays:  # a replay shows whether the blocks hold every term
            target.latents(*(target.start({}) for _ in range(8)))
    except (UnsupportedError, ModelError):
        return None
    return target


def _from_gaussians(
    target: Target, fits: list[reparameterised.Fit], draws: int, warnings: list[str]
) -> Posterior:
    fit = fits[0]
    parts = [with_correlations(target, one.gaussian) for one in fits]
    theta, log_q = gaussians.draw(parts, draws, target.rng)
    log_weights, undefined = target.log_weights(theta, target(theta)[0], log_q)
    weighing = Weighing.of(log_weights)
    native = target.posterior(theta, weighing.weights)
    _report(native, weighing, log_weights, fit.elbos, fit.converged, warnings + undefined)
    native.add_stat("modes", len(parts), False)
    post = target.run.deliver(native)
    post.stats.update(gradient="reparameterised", guide={"loc": fit.loc, "scale": fit.scale})
    return post


def _from_guide(ascent: Ascent, converged: bool, draws: int) -> Posterior:
    guide = ascent.guide
    sample = guide.sample(draws, complete=True)
    if sample.log_weights.max() == -np.inf:
        raise impossible(sample.batch, "the guide")
    weighing, warnings = Weighing.of(sample.log_weights), []
    if _exceeds(guide.first.log_weights, sample.log_weights):
        warnings.append(
            "the approximation is poor: runs from the priors found more evidence, so the guide "
            "misses part of the posterior. Use a particle method or wf.mh"
        )
    native = posterior_of(guide.run, sample.batch, weighing.weights)
    _report(native, weighing, sample.log_weights, ascent.elbos, converged, warnings)
    post = guide.run.deliver(native)
    factors = {address: factor.describe() for address, factor in guide.factors.items()}
    post.stats.update(gradient="score", guide=factors)
    return post


def _exceeds(first: Floats, second: Floats) -> bool:
    """Whether the first weights' mean is higher than the second's, beyond chance."""
    both = normalised(np.concatenate([first, second]))[0]
    a, b = both[: len(first)], both[len(first) :]
    return bool(a.mean() - 1.1 * b.mean() > 4 * np.sqrt(a.var() / len(a) + b.var() / len(b)))


def _report(
    native: _core.Posterior,
    weighing: Weighing,
    log_weights: Floats,
    elbos: list[float],
    converged: bool,
    warnings: list[str],
) -> None:
    native.add_stat("elbo", np.array(elbos), False)
    native.add_stat("converged", converged, False)
    native.add_stat("log_weight", log_weights, True)
    if not converged:
        warnings.append(f"the ELBO had not settled after {len(elbos):,} steps: raise iterations")
    weighing.report(native, warnings)
