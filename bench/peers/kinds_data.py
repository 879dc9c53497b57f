"""Simulated data for the models of `kinds_models.py`."""

import numpy as np

STEPS = 100
PARTICLES = {"small": 1_000, "large": 10_000}

MOTION = np.kron([[1.0, 1.0], [0.0, 1.0]], np.eye(3))
MOTION_COV = 0.01 * np.kron([[1 / 3, 1 / 2], [1 / 2, 1.0]], np.eye(3))
LAUNCH = np.array([200.0, 100.0, 50.0, 1.0, 0.5, 0.2])
RADAR_SD = np.array([2.0, 0.02, 0.02])
CONTACT, ONSET, RECOVERY, REPORTED, DISPERSION = 0.4, 0.25, 0.15, 0.3, 10.0
FORCING, DT, DRIFT_SD, SENSOR_SD = 8.0, 0.02, 0.05, 2.0
STATES = 50
LEVELS = np.arange(STATES) / 2
TRANSITION = 0.7 * np.eye(STATES) + 0.3 * np.random.default_rng(0).dirichlet(
    np.ones(STATES), STATES
)
DF = 4.0
RULES = np.array([0.3, 0.2, 0.5])  # a sum, a product, a digit


def radar(x):
    """The range, bearing and elevation of a state."""
    ground = np.hypot(x[0], x[1])
    return np.array([np.hypot(ground, x[2]), np.arctan2(x[1], x[0]), np.arctan2(x[2], ground)])


def lorenz_step(x):
    """One Runge-Kutta step of Lorenz-96, along the first axis."""

    def slope(x):
        return (np.roll(x, -1, 0) - np.roll(x, 2, 0)) * np.roll(x, 1, 0) - x + FORCING

    k1 = slope(x)
    k2 = slope(x + DT / 2 * k1)
    k3 = slope(x + DT / 2 * k2)
    return x + DT / 6 * (k1 + 2 * k2 + 2 * k3 + slope(x + DT * k3))


def tracker(rng, large):
    x, ys = LAUNCH, []
    for _ in range(STEPS):
        x = rng.multivariate_normal(MOTION @ x, MOTION_COV, method="cholesky")
        ys.append(rng.normal(radar(x), RADAR_SD))
    return LAUNCH, np.array(ys)


def seir(rng, large):
    start = np.array([1_000_000, 200, 200] if large else [1_000, 10, 10])
    (s, e, i), ys = start, []
    for _ in range(STEPS):
        exposed = rng.binomial(s, 1 - np.exp(-CONTACT * i / start.sum()))
        ill = rng.binomial(e, ONSET)
        s, e, i = s - exposed, e + exposed - ill, i + ill - rng.binomial(i, RECOVERY)
        ys.append(rng.poisson(rng.gamma(DISPERSION, (REPORTED * ill + 0.1) / DISPERSION)))
    return start, np.array(ys)


def lorenz(rng, large):
    x = start = rng.normal(2, 3, 40 if large else 8)
    ys = []
    for _ in range(STEPS):
        x = rng.normal(lorenz_step(x), DRIFT_SD)
        ys.append(rng.normal(x[::2], SENSOR_SD))
    return start, np.array(ys)


def hmm(rng, large, steps=STEPS):
    z, ys = 0, []
    for _ in range(steps):
        z = rng.choice(STATES, p=TRANSITION[z])
        ys.append(rng.normal(LEVELS[z], 2))
    return 0, np.array(ys)


def tails(rng, large):
    x, ys = 0.0, []
    for _ in range(STEPS):
        x = 0.9 * x + 0.2 * rng.standard_t(DF)
        ys.append(np.exp(x / 2) * rng.standard_t(DF))
    return 0.0, np.array(ys)


def grammar(rng, large):
    return (12.0,)


def forward(rng, large):
    return hmm(rng, large, 1000 if large else 50)[1:]


def robust(rng, large):
    x = rng.normal(size=(100_000 if large else 200, 5))
    return x, x @ rng.normal(size=5) + rng.standard_t(DF, len(x))


def counts(rng, large):
    x = rng.normal(size=(1_000_000 if large else 1_000, 8))
    exposure = rng.uniform(0.5, 2, len(x))
    mean = exposure * np.exp(1 + x @ rng.normal(0, 0.2, 8))
    return x, exposure, rng.poisson(rng.gamma(3, mean / 3))


def items(rng, large):
    people, questions = (2000, 100) if large else (50, 10)
    person, item = np.nonzero(rng.random((people, questions)) < 0.8)
    logits = rng.normal(size=people)[person] - rng.normal(size=questions)[item]
    return person, item, (rng.logistic(size=len(item)) < logits).astype(int)


def gp(rng, large):
    x = np.sort(rng.uniform(0, 10, 400 if large else 30))
    return x, rng.normal(np.sin(x), 0.3)


def ode(rng, large):
    times = np.linspace(0, 10, 100 if large else 12)
    return times, rng.lognormal(-1, 0.3, (len(times) - 1, 12 if large else 2))


def topics(rng, large):
    k, words, documents, tokens = (20, 1000, 200, 50_000) if large else (3, 30, 20, 500)
    document = np.sort(rng.integers(documents, size=tokens))
    frequency = 1 / np.arange(1, words + 1)
    return k, words, document, rng.choice(words, tokens, p=frequency / frequency.sum())


def hierarchy(rng, large):
    groups = 5000 if large else 50
    group = rng.permutation(np.arange(10 * groups) % groups)
    x = rng.normal(size=len(group))
    effects = rng.normal(size=(2, groups))
    return group, x, rng.normal(effects[0, group] + effects[1, group] * x)


def network(rng, large):
    x = rng.normal(size=(2000, 20) if large else (100, 3))
    return 50 if large else 8, x, rng.normal(np.sin(x[:, 0]), 0.3)


FILTERS = {f.__name__: f for f in (tracker, seir, lorenz, hmm, tails, grammar)}
DENSITIES = {
    f.__name__: f for f in (forward, robust, counts, items, gp, ode, topics, hierarchy, network)
}


def data(kind, size):
    """The arguments of a model."""
    return (FILTERS | DENSITIES)[kind](np.random.default_rng(1), size == "large")


def point(dimension):
    """Where gradients are timed and compared."""
    return np.random.default_rng(2).uniform(-0.5, 0.5, dimension)
