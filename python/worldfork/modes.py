"""The posterior mode, and the Gaussian with the curvature there (Tierney and Kadane 1986)."""

from collections.abc import Callable, Mapping
from typing import Any, Unpack

import numpy as np

from worldfork import _core
from worldfork._approximate.climb import Climb, climb
from worldfork._approximate.factors import normal_log_density
from worldfork._approximate.target import Floats, Init, Target, each_start
from worldfork._approximate.weights import effective_size, normalised
from worldfork._inference import Inference, Options
from worldfork._nesting import algorithm
from worldfork._options import count
from worldfork.errors import NumericalError
from worldfork.posterior import Posterior

_STARTS, _ITERATIONS = 4, 2000
_TOLERANCE = 1e-12  # nats
_LARGEST_GAIN = 1e-3  # nats, that a Newton step in one coordinate may still promise
_RELATIVE_STEP = 1e-5
_SUSPECTS = 100
_LEAST_SHARE = 0.1  # of a Laplace approximation's draws that would be effective if weighted


class ModeOptions(Options, total=False):
    """The options that `find_map` and `laplace` share."""

    init: Init
    starts: int
    iterations: int


@algorithm
def find_map(
    model: Callable[..., Any], /, *args: Any, jacobian: bool = False, **options: Unpack[ModeOptions]
) -> Posterior:
    """Finds the most probable values of the latents of `model(*args)`, by L-BFGS.

    The result holds one draw, so `post.mean(name)` is the value. `post.stats` has its `lp`, the
    `iterations`, and whether it `converged`. The model needs a gradient, as for `nuts`.

    Args:
        model: A function, or the result of `compile`.
        *args: Its arguments, which it must not change.
        jacobian: Find the mode of the unconstrained coordinates, and not of the latents.

    Keyword Args:
        init: Starting values by name, a list of them, or a `Posterior` to draw them from.
        starts: How many climbs, of which the highest counts; one for each `init`, or else 4.
        iterations: The most in one climb; 2,000 by default.
        seed: This and the other common options are as for every algorithm.
    """
    with Inference("find_map", model, args, options, ModeOptions) as run:
        run.enter_context(run.prepare().guard())
        target = Target(run, jacobian=bool(jacobian))
        mode, trouble = _highest(target)
        native = target.posterior(mode.point[None])
        _report(native, mode, trouble)
        return run.deliver(native)


@algorithm
def laplace(
    model: Callable[..., Any], /, *args: Any, draws: int = 1000, **options: Unpack[ModeOptions]
) -> Posterior:
    """Draws from the Gaussian at the mode of the unconstrained coordinates of `model(*args)`.

    `post.log_evidence` is Laplace's estimate. `post.stats` has the `mode` by address, the
    `covariance` of the coordinates, and the figures of `find_map`, whose keyword options it takes.
    """
    with Inference("laplace", model, args, options, ModeOptions) as run:
        draws = count("draws", draws)
        run.enter_context(run.prepare().guard())
        target = Target(run)
        target.reserve(2 * target.dimension + draws, f"a Hessian and {draws:,} draws")
        mode, trouble = _highest(target)
        root, log_scales = _covariance_root(target, mode.point, trouble)

        noise = target.rng.standard_normal((draws, target.dimension))
        theta = mode.point + noise @ root.T
        log_q = normal_log_density(noise, log_scales)
        log_weights, warnings = target.log_weights(theta, target(theta)[0], log_q)
        if (share := effective_size(normalised(log_weights)[0]) / draws) < _LEAST_SHARE:
            warnings.append(
                f"the posterior is far from Gaussian: if weighted, {share:.1%} of the draws would "
                "be effective. Use wf.nuts, or reparameterise"
            )
        native = target.posterior(theta, (log_weights > -np.inf).astype(float))
        native.evidence_estimate = mode.value - float(normal_log_density(0 * noise[0], log_scales))
        native.warnings = warnings
        native.add_stat("covariance", root @ root.T, False)
        _report(native, mode, trouble)
        post = run.deliver(native)
        post.stats["mode"] = target.latents(mode.point)[0]
        return post


def _highest(target: Target) -> tuple[Climb, str | None]:
    """The best climb that converged, or else the best, with what went wrong."""
    options = target.run.options
    init = options.get("init")
    given = 1 if isinstance(init, Mapping) else len(init) if isinstance(init, list | tuple) else 0
    starts = count("starts", options.get("starts", given or _STARTS))
    iterations = count("iterations", options.get("iterations", _ITERATIONS))
    results = []
    for values in each_start(init, starts, target.rng):
        found = climb(target, target.start(values), iterations, _TOLERANCE, target.run.tick)
        results.append((found, _trouble(target, found, iterations)))
    return max(results, key=lambda result: (result[1] is None, result[0].value))


def _trouble(target: Target, found: Climb, iterations: int) -> str | None:
    history = found.history
    if len(history) >= iterations and not (
        len(history) > 20 and history[-1] - history[-len(history) // 10] < _LARGEST_GAIN
    ):
        return (
            f"no mode was reached in {iterations:,} iterations: raise iterations, or rescale the "
            "latents. The density may also be unbounded"
        )
    steepest = np.argsort(-np.abs(found.gradient))[:_SUSPECTS]
    suspects = steepest[np.abs(found.gradient[steepest]) > _LARGEST_GAIN]
    if not len(suspects):
        return None
    steps = _RELATIVE_STEP * np.maximum(1, np.abs(found.point[suspects]))
    curvature = _curvature(target, found.point, suspects, steps)[np.arange(len(suspects)), suspects]
    with np.errstate(all="ignore"):
        rising = ~(found.gradient[suspects] ** 2 < 2 * _LARGEST_GAIN * curvature)
    if not rising.any():
        return None
    return (
        f"no mode was reached: the density still rises along "
        f"{target.owner(found.point, suspects[rising][-1])}. It is unbounded, as a centred "
        "hierarchical model's is, or the climb met a jump or a hard condition"
    )


def _curvature(target: Target, theta: Floats, rows: Any, steps: Floats) -> Floats:
    """Rows of the negative Hessian, by central differences of the gradient."""
    moves = np.zeros((len(rows), len(theta)))
    moves[np.arange(len(rows)), rows] = steps
    with np.errstate(all="ignore"):
        return np.asarray(
            (target(theta - moves)[1] - target(theta + moves)[1]) / (2 * steps[:, None])
        )


def _covariance_root(target: Target, mode: Floats, trouble: str | None) -> tuple[Floats, Floats]:
    """R with R Rᵀ the inverse of the negative Hessian, and logarithms that sum to log det R."""

    def refusal(coordinate: Any) -> NumericalError:
        return NumericalError(
            "laplace needs a negative definite Hessian, but the density does not curve down along "
            f"{target.owner(mode, int(coordinate))}: "
            + (trouble or "give it a proper prior, or remove a redundant latent")
        )

    rows, steps = np.arange(len(mode)), _RELATIVE_STEP * np.maximum(1, np.abs(mode))
    for _ in range(2):  # the second time, with steps that suit each coordinate's scale
        precision = _curvature(target, mode, rows, steps)
        if not (sound := (precision.diagonal() > 0) & np.isfinite(precision).all(1)).all():
            raise refusal(sound.argmin())
        scales = precision.diagonal() ** -0.5
        steps = np.maximum(1e-4 * scales, 1e-10 * np.abs(mode))
    scaled = scales[:, None] * precision * scales
    values, vectors = np.linalg.eigh((scaled + scaled.T) / 2)
    if values[0] < 1e-10:
        raise refusal(np.abs(vectors[:, 0]).argmax())
    return scales[:, None] * vectors / np.sqrt(values), np.log(scales / np.sqrt(values))


def _report(native: _core.Posterior, mode: Climb, trouble: str | None) -> None:
    native.add_stat("lp", mode.value, False)
    native.add_stat("iterations", len(mode.history), False)
    native.add_stat("converged", trouble is None, False)
    if trouble:
        native.warnings = [trouble, *native.warnings]
