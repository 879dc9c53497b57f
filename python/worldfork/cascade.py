"""The particle cascade."""

from collections.abc import Callable
from typing import Any, Unpack

from worldfork import _core
from worldfork._nesting import algorithm
from worldfork._options import count
from worldfork.particles import RunOptions, run_filters
from worldfork.posterior import Posterior


@algorithm
def particle_cascade(
    model: Callable[..., Any],
    /,
    *args: Any,
    max_particles: int | None = None,
    **options: Unpack[RunOptions],
) -> Posterior:
    """Runs `model(*args)` with particles that never wait for one another.

    At an observation each particle dies, goes on or splits, by its weight against those that came
    before it. So the number of draws is random. `exp(post.log_evidence)` is unbiased.

    Args:
        model: A function, or the result of `compile`.
        *args: Its arguments, which it must not change.
        max_particles: The most that are alive at once; by default four times `particles`, the
            number launched. Past it, one particle stands for several.

    The other options are those of `smc`, without resampling, `filtered` and `kernel`.
    """
    native = _core.CascadeOptions()
    native.max_particles = None if max_particles is None else count("max_particles", max_particles)
    return run_filters(_core.particle_cascade, model, args, options, RunOptions, native)
