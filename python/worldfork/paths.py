"""Multi-path Pathfinder. The core follows the paths; here their draws are resampled."""

from collections.abc import Callable
from typing import Any, Unpack

from worldfork import _core
from worldfork._approximate.search import missed_modes
from worldfork._approximate.target import Init, Target, each_start, next_seed
from worldfork._approximate.weights import Weighing
from worldfork._inference import Inference, Options
from worldfork._nesting import algorithm
from worldfork._options import count
from worldfork.posterior import Posterior

_LANDMARKS = 16  # draws that stand for the modes found


@algorithm
def pathfinder(
    model: Callable[..., Any],
    /,
    *args: Any,
    draws: int = 1000,
    paths: int = 4,
    pool: int | None = None,
    history: int | None = None,
    iterations: int = 1000,
    init: Init = None,
    **options: Unpack[Options],
) -> Posterior:
    """Approximates the posterior of `model(*args)` by Gaussians found along L-BFGS paths.

    Their pooled draws are resampled by Pareto-smoothed importance weights. `post.stats` has the
    pool's `pareto_k` and `ess`, and each path's `elbo` and `iterations`. A k above 0.7 gives a
    warning; the result can still start chains, as in `nuts(model, init=post)`. The model needs a
    gradient, as for `nuts`.

    Args:
        model: A function, or the result of `compile`.
        *args: Its arguments, which it must not change.
        draws: How many the result holds.
        paths: How many runs of the optimiser. Without `init`, one is added for each further mode
            that a search among draws from the prior finds.
        pool: How many draws the paths make in all, to resample from; twice `draws` by default.
        history: The pairs of steps and gradients that make each covariance. By default enough for
            a full one in up to 50 dimensions, and otherwise 6.
        iterations: The most on one path.
        init: Starting values by name, a list with one for each path, or a `Posterior` to draw them
            from. Other latents start at random.
        **options: Those of every algorithm, such as `seed`, `keep` and `engine`.
    """
    with Inference("pathfinder", model, args, options, unit="path") as run:
        draws, paths = count("draws", draws), count("paths", paths)
        pool = 2 * draws if pool is None else count("pool", pool)
        iterations = count("iterations", iterations)
        run.enter_context(run.prepare().guard())
        target = Target(run)
        history = _enough_pairs(target.dimension) if history is None else count("history", history)
        target.reserve(pool + paths + draws, f"{pool + draws:,} draws")
        starts, seed = each_start(init, paths, target.rng), next_seed(target.rng)
        each, cautions = -(-pool // paths), list[str]()
        for searches in (init is None, False):
            theta, log_target, log_q, elbos, lengths = _core.explore_paths(
                target.density, starts, each, history, iterations, seed, run.progress
            )
            log_weights, warnings = target.log_weights(theta, log_target, log_q)
            weighing = Weighing.of(log_weights)
            chosen = _core.systematic(weighing.weights, draws, target.rng.random())
            target.rng.shuffle(chosen)
            if not searches:
                break
            known = theta[chosen[:_LANDMARKS]]
            centres, cautions = missed_modes(target, known, weighing.log_evidence)
            if not centres:
                break
            starts += target.latents(*centres)
            target.reserve(each * len(starts), f"{len(starts)} paths")
        native = target.posterior(theta[chosen])
        native.add_stat("lp", log_target[chosen], True)
        native.add_stat("elbo", elbos, False)
        native.add_stat("iterations", lengths, False)
        weighing.report(native, cautions + warnings)
        return run.deliver(native)


def _enough_pairs(dimension: int) -> int:
    return max(6, 2 * dimension) if dimension <= 50 else 6
