"""The posterior mode, and the Gaussian with the curvature there (Tierney and Kadane 1986)."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any, Unpack

import numpy as np

from worldfork import _core
from worldfork._approximate import gaussians
from worldfork._approximate.climb import Climb, climb
from worldfork._approximate.search import is_apart, missed_modes
from worldfork._approximate.target import Init, Target, each_start
from worldfork._inference import Inference, Options
from worldfork._nesting import algorithm
from worldfork._options import count
from worldfork._weights import Floats, effective_size, normalised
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
            Without it, draws from the prior are searched for further modes.
        starts: How many climbs, of which the highest counts; one for each `init`, or else 4.
        iterations: The most in one climb; 2,000 by default.
        seed: This and the other common options are as for every algorithm.
    """
    with Inference("find_map", model, args, options, ModeOptions) as run:
        run.enter_context(run.prepare().guard())
        target = Target(run, jacobian=bool(jacobian))
        modes, trouble = _from_starts(target)
        if _may_search(target, trouble):
            modes = _with_missed(target, modes, modes[0].value, by_height=True)[0]
        mode = modes[0]
        native = target.posterior(mode.point[None])
        _report(native, mode, trouble)
        return run.deliver(native)


@algorithm
def laplace(
    model: Callable[..., Any], /, *args: Any, draws: int = 1000, **options: Unpack[ModeOptions]
) -> Posterior:
    """Draws from a Gaussian at each mode of the unconstrained coordinates of `model(*args)`.

    `post.log_evidence` is Laplace's estimate. `post.stats` has the number of `modes`, and of the
    heaviest the `mode` by address, the `covariance` of the coordinates, and the figures of
    `find_map`, whose keyword options it takes.
    """
    with Inference("laplace", model, args, options, ModeOptions) as run:
        draws = count("draws", draws)
        run.enter_context(run.prepare().guard())
        target = Target(run)
        target.reserve(2 * target.dimension + draws, f"a Hessian and {draws:,} draws")
        modes, trouble = _from_starts(target)
        first, cautions = modes[0], list[str]()
        known = _gaussian_at(target, first, trouble)
        if _may_search(target, trouble):
            modes, cautions = _with_missed(target, modes, known.log_mass)
        fits = []
        for mode in modes:
            with contextlib.suppress(NumericalError):  # it is a saddle or a plateau
                fits.append((mode, known if mode is first else _gaussian_at(target, mode, None)))
        mode, main = max(fits or [(first, known)], key=lambda fit: fit[1].log_mass)
        least = main.log_mass - gaussians.NEGLIGIBLE
        parts = [part for _, part in fits if part.log_mass > least] or [main]

        theta, log_q = gaussians.draw(parts, draws, target.rng)
        log_weights, warnings = target.log_weights(theta, target(theta)[0], log_q)
        if (share := effective_size(normalised(log_weights)[0]) / draws) < _LEAST_SHARE:
            warnings.append(
                f"the posterior is far from Gaussian: if weighted, {share:.1%} of the draws would "
                "be effective. Use wf.nuts, or reparameterise"
            )
        native = target.posterior(theta, (log_weights > -np.inf).astype(float))
        native.evidence_estimate = float(np.logaddexp.reduce([part.log_mass for part in parts]))
        native.warnings = cautions + warnings
        native.add_stat("modes", len(parts), False)
        native.add_stat("covariance", main.root @ main.root.T, False)
        _report(native, mode, trouble)
        post = run.deliver(native)
        post.stats["mode"] = target.latents(mode.point)[0]
        return post


def _from_starts(target: Target) -> tuple[list[Climb], str | None]:
    """A climb to each mode, the highest first; or else the best climb, and what went wrong."""
    options = target.run.options
    init = options.get("init")
    given = 1 if isinstance(init, Mapping) else len(init) if isinstance(init, list | tuple) else 0
    starts = count("starts", options.get("starts", given or _STARTS))
    results = [_ascend(target, target.start(x)) for x in each_start(init, starts, target.rng)]
    if modes := _one_a_mode(target, [found for found, trouble in results if trouble is None]):
        return modes, None
    best, trouble = max(results, key=lambda result: result[0].value)
    return [best], trouble


def _may_search(target: Target, trouble: str | None) -> bool:
    """Whoever gives starts has chosen the modes."""
    return trouble is None and target.run.options.get("init") is None


def _with_missed(
    target: Target, modes: list[Climb], best: float, *, by_height: bool = False
) -> tuple[list[Climb], list[str]]:
    known = np.array([mode.point for mode in modes])
    missed = missed_modes(target, known, best, by_height=by_height)
    results = (_ascend(target, centre) for centre in missed.centres)
    more = [found for found, trouble in results if trouble is None]
    return _one_a_mode(target, modes + more), missed.warnings


def _ascend(target: Target, start: Floats) -> tuple[Climb, str | None]:
    iterations = count("iterations", target.run.options.get("iterations", _ITERATIONS))
    found = climb(target, start, iterations, _TOLERANCE, target.run.tick)
    return found, _trouble(target, found, iterations)


def _one_a_mode(target: Target, climbs: list[Climb]) -> list[Climb]:
    kept: list[Climb] = []
    for found in sorted(climbs, key=lambda found: -found.value):
        if not kept or is_apart(target, found.point, np.array([mode.point for mode in kept])):
            kept.append(found)
    return kept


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


def _gaussian_at(target: Target, found: Climb, trouble: str | None) -> gaussians.Gaussian:
    """Its covariance is the inverse of the negative Hessian, and its mass Laplace's estimate."""
    mode = found.point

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
    log_volume = float(np.log(scales * np.sqrt(2 * np.pi / values)).sum())
    root = scales[:, None] * vectors / np.sqrt(values)
    return gaussians.Gaussian(mode, root, found.value + log_volume)


def _report(native: _core.Posterior, mode: Climb, trouble: str | None) -> None:
    native.add_stat("lp", mode.value, False)
    native.add_stat("iterations", len(mode.history), False)
    native.add_stat("converged", trouble is None, False)
    if trouble:
        native.warnings = [trouble, *native.warnings]
