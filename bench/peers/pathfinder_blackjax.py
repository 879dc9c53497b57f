"""BlackJAX's Pathfinder on the NumPyro models, jitted whole, so warm runs never compile."""

from functools import partial
from typing import Any

import jax
import numpyro
from blackjax.diagnostics import psis_weights
from blackjax.vi import pathfinder
from numpyro.infer.util import initialize_model

import nuts_numpyro
from nuts_common import load, parser
from pathfinder_common import DRAWS, HISTORY, PATHS, measure
from timing import timed

ELBO_DRAWS = 25  # as in Stan; BlackJAX's default of 200 is slower


def main() -> None:
    options = parser()
    options.add_argument("--iterations", type=int, default=30, help="BlackJAX's default")
    args = options.parse_args()
    numpyro.enable_x64()
    model = partial(getattr(nuts_numpyro, args.workload), load(args))
    start, potential, constrain, _ = initialize_model(jax.random.key(0), model)
    flat, unravel = jax.flatten_util.ravel_pytree(start.z)

    def log_density(theta: jax.Array) -> jax.Array:
        return -potential(unravel(theta))

    def path(key: jax.Array) -> Any:
        keys = jax.random.split(key, 3)
        theta = jax.random.uniform(keys[0], flat.shape, minval=-2, maxval=2)
        best, _ = pathfinder.approximate(
            keys[1], log_density, theta, ELBO_DRAWS, maxiter=args.iterations, maxcor=HISTORY
        )
        draws, log_q = pathfinder.sample(keys[2], best, DRAWS)
        return draws, jax.vmap(log_density)(draws) - log_q

    @jax.jit
    def fit(key: jax.Array) -> Any:
        keys = jax.random.split(key, PATHS + 1)
        draws, ratios = jax.lax.map(path, keys[1:])
        ratios = jax.numpy.nan_to_num(ratios.ravel(), nan=-jax.numpy.inf)
        weights = jax.numpy.exp(psis_weights(ratios)[0])
        chosen = jax.random.choice(keys[0], draws.reshape(len(ratios), -1), (DRAWS,), p=weights)
        return jax.vmap(lambda theta: constrain(unravel(theta)))(chosen)

    run = partial(timed, lambda seed: jax.device_get(fit(jax.random.key(seed))))
    measure(f"blackjax-{args.iterations}", args, run)


if __name__ == "__main__":
    main()
