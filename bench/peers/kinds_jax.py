"""The log densities of `kinds_models.py` in JAX, over the same unconstrained coordinates.

Usage: kinds_jax.py KIND SIZE SECONDS DIMENSION
"""

import math
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.ode import odeint
from jax.scipy.special import gammaln
from jax.scipy.stats import multivariate_normal, norm, t

import kinds_data as k
from timing import emit, repeat

jax.config.update("jax_enable_x64", True)


class Latents:
    """Hands out the parts of θ in order, and adds up their log priors and Jacobians."""

    def __init__(self, theta):
        self.rest, self.log_prior = theta, 0.0

    def take(self, *shape):
        part, self.rest = jnp.split(self.rest, [math.prod(shape)])
        return part.reshape(shape)

    def normal(self, *shape, loc=0.0):
        x = self.take(*shape)
        self.log_prior += norm.logpdf(x, loc).sum()
        return x

    def log_normal(self, *shape):
        return jnp.exp(self.normal(*shape))

    def dirichlet(self, rows, size, alpha):
        i = np.arange(1, size)
        steps = jnp.pad(self.take(rows, size - 1) / np.sqrt(i * (i + 1)), [(0, 0), (1, 0)])
        logs = jax.nn.log_softmax(-(steps.cumsum(axis=1) + np.arange(size) * steps))
        constant = math.lgamma(size * alpha) - size * math.lgamma(alpha) + math.log(size) / 2
        self.log_prior += alpha * logs.sum() + rows * constant
        return jnp.exp(logs)


def forward(p, ys):
    rows, levels = p.dirichlet(k.STATES, k.STATES, 1.0), p.normal(k.STATES, loc=k.LEVELS)

    def step(belief, likelihood):
        belief = (belief @ rows) * likelihood
        return belief / belief.sum(), belief.sum()

    start = jnp.full(k.STATES, 1 / k.STATES)
    return jnp.log(jax.lax.scan(step, start, norm.pdf(ys[:, None], levels, 2))[1]).sum()


def robust(p, x, y):
    b, df, scale = p.normal(x.shape[1]), p.log_normal(), p.log_normal()
    return t.logpdf(y, df, x @ b, scale).sum()


def counts(p, x, exposure, y):
    a, b, phi = p.normal(), p.normal(x.shape[1]), p.log_normal()
    log_mean = np.log(exposure) + a + x @ b
    values, repeats = np.unique(y, return_counts=True)
    ways = repeats @ (gammaln(values + phi) - gammaln(phi) - gammaln(values + 1.0))
    return (
        ways
        + (y * log_mean + phi * jnp.log(phi) - (y + phi) * jnp.log(phi + jnp.exp(log_mean))).sum()
    )


def items(p, person, item, correct):
    ability, difficulty = p.normal(person.max() + 1), p.normal(item.max() + 1)
    logits = p.log_normal(item.max() + 1)[item] * (ability[person] - difficulty[item])
    return (correct * logits - jax.nn.softplus(logits)).sum()


def gp(p, x, y):
    height, length, noise = p.log_normal(3)
    cov = height**2 * jnp.exp(-0.5 * ((x[:, None] - x) / length) ** 2) + noise**2 * np.eye(len(x))
    return multivariate_normal.logpdf(y, np.zeros(len(x)), cov)


def ode(p, times, y):
    n = y.shape[1]
    growth, harm, start = p.log_normal(n), p.log_normal(n, n), p.log_normal(n)
    path = odeint(lambda z, _: z * (growth - harm @ z / n), start, times, rtol=1e-6, atol=1e-8)
    return (norm.logpdf(np.log(y), jnp.log(path[1:]), 0.3) - np.log(y)).sum()


def topics(p, count, words, document, word):
    phi, theta = p.dirichlet(count, words, 0.5), p.dirichlet(document.max() + 1, count, 0.5)
    return jnp.log((theta[document] * phi.T[word]).sum(axis=1)).sum()


def hierarchy(p, group, x, y):
    mean, spread, noise = p.normal(2), p.log_normal(2), p.log_normal()
    effects = mean + spread * p.normal(group.max() + 1, 2)
    return norm.logpdf(y, effects[group, 0] + effects[group, 1] * x, noise).sum()


def network(p, width, x, y):
    first, second, last = p.normal(x.shape[1], width), p.normal(width, width), p.normal(width)
    return norm.logpdf(y, jnp.tanh(jnp.tanh(x @ first) @ second) @ last, 0.3).sum()


def measure(kind, size, dimension, seconds):
    arguments = k.data(kind, size)

    @jax.value_and_grad
    def density(theta):
        latents = Latents(theta)
        return globals()[kind](latents, *arguments) + latents.log_prior

    # Several points in one call, so that Python's dispatch does not count.
    run = jax.jit(lambda thetas: jax.lax.map(density, thetas))
    thetas = jnp.tile(k.point(dimension), (2 if size == "large" else 64, 1))
    time, results = repeat(lambda _: jax.block_until_ready(run(thetas)), seconds)
    value, gradient = results[0]
    emit(peer="JAX", seconds=time / len(thetas), answer=[float(value[0]), *gradient[0].tolist()])


def main():
    measure(sys.argv[1], sys.argv[2], int(sys.argv[4]), float(sys.argv[3]))


if __name__ == "__main__":
    main()
