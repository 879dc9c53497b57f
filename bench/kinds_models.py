"""Models of many kinds, as a user would write them. `peers/kinds_data.py` has their data.

Each filter takes a `scale`, for the methods that need a parameter to learn.
"""

import numpy as np

import kinds_data as k
import worldfork as wf
from worldfork import dist


def tracker(x, ys, scale=1.0):
    """A target in three dimensions, seen by radar."""
    for t, y in enumerate(ys):
        x = wf.sample(("x", t), dist.MultivariateNormal(k.MOTION @ x, k.MOTION_COV))
        wf.observe(("y", t), dist.Normal(k.radar(x), scale * k.RADAR_SD), y)


def seir(start, ys, scale=1.0):
    """An epidemic in whole people, with overdispersed reports."""
    s, e, i = start
    for t, y in enumerate(ys):
        risk = 1 - np.exp(-scale * k.CONTACT * i / start.sum())
        exposed = wf.sample(("exposed", t), dist.Binomial(s, risk))
        ill = wf.sample(("ill", t), dist.Binomial(e, k.ONSET))
        recovered = wf.sample(("recovered", t), dist.Binomial(i, k.RECOVERY))
        s, e, i = s - exposed, e + exposed - ill, i + ill - recovered
        reports = dist.NegativeBinomial(mean=k.REPORTED * ill + 0.1, concentration=k.DISPERSION)
        wf.observe(("y", t), reports, y)


def lorenz(x, ys, scale=1.0):
    """Lorenz-96, with every other coordinate seen."""
    for t, y in enumerate(ys):
        x = wf.sample(("x", t), dist.Normal(k.lorenz_step(x), scale * k.DRIFT_SD))
        wf.observe(("y", t), dist.Normal(x[::2], k.SENSOR_SD), y)


def hmm(z, ys, scale=1.0):
    """A hidden Markov chain with 50 states."""
    for t, y in enumerate(ys):
        z = wf.sample(("z", t), dist.Categorical(k.TRANSITION[z]))
        wf.observe(("y", t), dist.Normal(k.LEVELS[z], 2 * scale), y)


def tails(x, ys, scale=1.0):
    """Stochastic volatility with Student's t in both the steps and the returns."""
    for t, y in enumerate(ys):
        x = wf.sample(("x", t), dist.StudentT(k.DF, 0.9 * x, 0.2 * scale))
        wf.observe(("y", t), dist.StudentT(k.DF, 0, np.exp(x / 2)), y)


def grammar(target, scale=1.0):
    """An arithmetic expression from a recursive grammar, whose value is near a target."""

    def expression(depth):
        rule = wf.sample(None, dist.Categorical(k.RULES)) if depth < 8 else 2
        if rule == 2:
            return wf.sample(None, dist.DiscreteUniform(0, 9))
        left, right = expression(depth + 1), expression(depth + 1)
        return left + right if rule == 0 else min(left * right, 1000)

    wf.observe("value", dist.Normal(expression(0), 2 * scale), target)


def forward(ys):
    """The chain of `hmm` with unknown parameters, and its states summed out."""
    rows = wf.sample("rows", dist.Dirichlet(np.ones(k.STATES)), shape=k.STATES)
    levels = wf.sample("levels", dist.Normal(k.LEVELS, 1))
    belief = np.full(k.STATES, 1 / k.STATES)
    for t, y in enumerate(ys):
        belief = (belief @ rows) * np.exp(dist.Normal(levels, 2).log_prob(y))
        wf.factor(("y", t), np.log(belief.sum()))
        belief = belief / belief.sum()


def robust(x, y):
    """A regression with Student's t errors, of unknown degrees of freedom."""
    b = wf.sample("b", dist.Normal(0, 1), shape=x.shape[1])
    df = wf.sample("df", dist.LogNormal(0, 1))
    scale = wf.sample("scale", dist.LogNormal(0, 1))
    wf.observe("y", dist.StudentT(df, x @ b, scale), y)


def counts(x, exposure, y):
    """A negative binomial regression."""
    a = wf.sample("a", dist.Normal(0, 1))
    b = wf.sample("b", dist.Normal(0, 1), shape=x.shape[1])
    phi = wf.sample("phi", dist.LogNormal(0, 1))
    wf.observe("y", dist.NegativeBinomial(mean=exposure * np.exp(a + x @ b), concentration=phi), y)


def items(person, item, correct):
    """Two-parameter item response, with some answers missing."""
    ability = wf.sample("ability", dist.Normal(0, 1), shape=person.max() + 1)
    difficulty = wf.sample("difficulty", dist.Normal(0, 1), shape=item.max() + 1)
    slope = wf.sample("slope", dist.LogNormal(0, 1), shape=item.max() + 1)
    logits = slope[item] * (ability[person] - difficulty[item])
    wf.observe("correct", dist.Bernoulli(logits=logits), correct)


def gp(x, y):
    """A Gaussian process, with the function summed out."""
    height, length, noise = (
        wf.sample(name, dist.LogNormal(0, 1)) for name in ("height", "length", "noise")
    )
    cov = height**2 * np.exp(-0.5 * ((x[:, None] - x) / length) ** 2) + noise**2 * np.eye(len(x))
    wf.observe("y", dist.MultivariateNormal(np.zeros(len(x)), cov), y)


def ode(times, y):
    """Competing species, by the Lotka-Volterra equations."""
    n = y.shape[1]
    growth = wf.sample("growth", dist.LogNormal(0, 1), shape=n)
    harm = wf.sample("harm", dist.LogNormal(0, 1), shape=(n, n))
    start = wf.sample("start", dist.LogNormal(0, 1), shape=n)
    path = wf.odeint(lambda z, t: z * (growth - harm @ z / n), start, times)
    wf.observe("y", dist.LogNormal(np.log(np.maximum(path[1:], 1e-8)), 0.3), y)


def topics(count, words, document, word):
    """Latent Dirichlet allocation, with each word's topic summed out."""
    phi = wf.sample("phi", dist.Dirichlet(np.full(words, 0.5)), shape=count)
    theta = wf.sample("theta", dist.Dirichlet(np.full(count, 0.5)), shape=document.max() + 1)
    wf.factor("words", np.log((theta[document] * phi.T[word]).sum(axis=1)).sum())


def hierarchy(group, x, y):
    """An intercept and a slope for each group."""
    mean = wf.sample("mean", dist.Normal(0, 1), shape=2)
    spread = wf.sample("spread", dist.LogNormal(0, 1), shape=2)
    noise = wf.sample("noise", dist.LogNormal(0, 1))
    effects = mean + spread * wf.sample("z", dist.Normal(0, 1), shape=(group.max() + 1, 2))
    wf.observe("y", dist.Normal(effects[group, 0] + effects[group, 1] * x, noise), y)


def network(width, x, y):
    """A neural network with two hidden layers."""
    first = wf.sample("first", dist.Normal(0, 1), shape=(x.shape[1], width))
    second = wf.sample("second", dist.Normal(0, 1), shape=(width, width))
    last = wf.sample("last", dist.Normal(0, 1), shape=width)
    wf.observe("y", dist.Normal(np.tanh(np.tanh(x @ first) @ second) @ last, 0.3), y)
