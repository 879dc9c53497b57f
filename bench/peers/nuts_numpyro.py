"""NumPyro NUTS. A whole chain is one jitted scan, so warm runs never trace or compile."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import sample
from numpyro.infer import NUTS

from nuts_common import DRAWS, POSTERIORS, WARMUP, Fit, load, measure, parser
from timing import versions

Data = dict[str, Any]


def flat(name: str, *shape: int) -> Any:
    return sample(name, dist.ImproperUniform(dist.constraints.real, (), shape))


def schools(d: Data) -> None:
    raw = sample("theta_trans", dist.Normal().expand([d["J"]]))
    mu = sample("mu", dist.Normal(0, 5))
    tau = sample("tau", dist.HalfCauchy(5))
    sample("y", dist.Normal(mu + tau * raw, d["sigma"]), obs=d["y"])


def radon(d: Data) -> None:
    raw = sample("alpha_raw", dist.Normal().expand([d["J"]]))
    beta = sample("beta", dist.Normal(0, 10))
    mu = sample("mu_alpha", dist.Normal(0, 10))
    level = mu + sample("sigma_alpha", dist.HalfNormal()) * raw
    mean = level[d["county_idx"] - 1] + beta * d["floor_measure"]
    sample("y", dist.Normal(mean, sample("sigma_y", dist.HalfNormal())), obs=d["log_radon"])


def wells(d: Data) -> None:
    x = np.column_stack([d["dist"] / 100, d["arsenic"]])
    sample("y", dist.BernoulliLogits(flat("alpha") + x @ flat("beta", 2)), obs=d["switched"])


def garch(d: Data) -> None:
    mu = flat("mu")
    alpha0 = sample("alpha0", dist.ImproperUniform(dist.constraints.positive, (), ()))
    alpha1 = sample("alpha1", dist.Uniform())
    beta1 = numpyro.deterministic("beta1", (1 - alpha1) * sample("share", dist.Uniform()))
    numpyro.factor("flat_on_triangle", jnp.log1p(-alpha1))
    shocks = alpha0 + alpha1 * (d["y"] - mu) ** 2
    _, variance = jax.lax.scan(lambda v, s: (s + beta1 * v, v), d["sigma1"] ** 2, shocks)
    sample("y", dist.Normal(mu, jnp.sqrt(variance)), obs=d["y"])


def diamonds(d: Data) -> None:
    x = d["X"][:, 1:] - d["X"][:, 1:].mean(axis=0)
    b = sample("b", dist.Normal().expand([x.shape[1]]))
    intercept = sample("Intercept", dist.StudentT(3, 8, 10))
    sigma = sample("sigma", dist.FoldedDistribution(dist.StudentT(3, 0, 10)))
    sample("y", dist.Normal(intercept + x @ b, sigma), obs=d["Y"])


def main() -> None:
    args = parser().parse_args()
    numpyro.enable_x64()
    data = load(args)
    model = {f.__name__: f for f in (schools, radon, wells, garch, diamonds)}[args.workload]

    @jax.jit
    def chain(key: jax.Array) -> Any:
        kernel = NUTS(lambda: model(data))

        def step(state: Any, _: None) -> Any:
            state = kernel.sample(state, (), {})
            return state, (state.z, state.num_steps, state.diverging)

        start = kernel.init(key, WARMUP, model_args=(), model_kwargs={})
        _, (z, steps, diverging) = jax.lax.scan(step, start, length=WARMUP + DRAWS)
        kept = jax.tree.map(lambda a: a[WARMUP:], z)
        return jax.vmap(kernel.postprocess_fn((), {}))(kept), steps.sum(), diverging[WARMUP:].sum()

    def run(seed: int) -> Fit:
        keys = jax.random.split(jax.random.key(seed), args.chains)
        z, steps, diverging = zip(*(jax.device_get(chain(key)) for key in keys), strict=True)
        draws = {v: np.stack([c[v] for c in z]) for v in POSTERIORS[args.workload][1]}
        return Fit(draws, int(sum(steps)), int(sum(diverging)))

    measure("numpyro", args, run, versions=versions("numpyro", "jax"))


if __name__ == "__main__":
    main()
