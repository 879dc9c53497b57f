"""BlackJAX's adaptive tempered SMC, compiled whole, with an ESS target of one half.

The moves are scaled, at every stage, to the particles' covariance.
"""

from typing import Any

import blackjax
import jax
import jax.numpy as jnp
from blackjax.mcmc import random_walk
from blackjax.smc import resampling
from jax import Array
from jax.scipy.stats import multivariate_normal, norm

from smc_common import PARTICLES, WORKLOADS, measure, parser


def move(kind: str, particles: Array, weights: Array) -> Any:
    """A kernel fitted to the weighted particles."""
    centre, covariance = weights @ particles, jnp.cov(particles.T, aweights=weights)
    root, d = jnp.linalg.cholesky(covariance), len(centre)

    def walk(key: Array, state: Any, logdensity: Any) -> Any:
        noise = random_walk.normal(2.38 / d**0.5 * root)
        return random_walk.build_additive_step()(key, state, logdensity, noise)

    def independent(key: Array, state: Any, logdensity: Any) -> Any:
        return blackjax.irmh.build_kernel()(
            key,
            state,
            logdensity,
            lambda k: centre + root @ jax.random.normal(k, (d,)),
            lambda _, to: multivariate_normal.logpdf(to.position, centre, covariance),
        )

    def hmc(key: Array, state: Any, logdensity: Any) -> Any:
        return blackjax.hmc.build_kernel()(key, state, logdensity, 0.5, covariance, 3)

    return {"walk": walk, "independent": independent, "hmc": hmc}[kind]


def main() -> None:
    cli = parser()
    cli.add_argument("kernel", choices=["walk", "independent", "hmc"])
    cli.add_argument("moves", type=int, help="at each stage")
    args = cli.parse_args()
    jax.config.update("jax_enable_x64", True)
    data = WORKLOADS[args.workload]()
    log_choose = data.log_choose()

    def log_prior(theta: Array) -> Array:
        return norm.logpdf(theta, 0, data.prior_sd).sum()

    def log_likelihood(theta: Array) -> Array:
        logit = data.x @ theta
        return (data.made * logit - data.tries * jax.nn.softplus(logit)).sum() + log_choose

    def stage(carry: Any) -> Any:
        key, state, evidence = carry
        key, use = jax.random.split(key)
        state, info = blackjax.adaptive_tempered_smc(
            log_prior,
            log_likelihood,
            move(args.kernel, state.particles, state.weights),
            blackjax.hmc.init if args.kernel == "hmc" else random_walk.init,
            {},
            resampling.systematic,
            target_ess=0.5,
            num_mcmc_steps=args.moves,
        ).step(use, state)
        return key, state, evidence + info.log_likelihood_increment

    @jax.jit
    def temper(key: Array) -> Any:
        key, use = jax.random.split(key)
        draws = data.prior_sd * jax.random.normal(use, (PARTICLES, data.x.shape[1]))
        start = (key, blackjax.adaptive_tempered_smc.init(draws), 0.0)
        return jax.lax.while_loop(lambda carry: carry[1].tempering_param < 1, stage, start)[2]

    name = f"blackjax {args.kernel} x{args.moves}"
    measure(name, args, lambda seed: float(temper(jax.random.key(seed))))


if __name__ == "__main__":
    main()
