"""The graph engine's moves, against running the whole model again."""

import numpy as np
import pytest

import worldfork as wf
from walkers import log_joint, started, with_units
from worldfork import dist

RNG = np.random.default_rng(0)
Y = RNG.normal(size=12)
X = RNG.normal(size=(12, 3))
GROUP = np.array([0, 1, 2, 0, 1, 2, 0, 0, 1, 3, 3, 0])
WORDS = np.array([0, 3, 1, 1, 2, 4, 0, 0, 3, 2, 1, 4])
GAPS = np.where(np.arange(12) % 5 == 0, np.nan, Y)


def mixture():
    w = wf.sample("w", dist.Dirichlet(np.ones(3)))
    mu = wf.sample("mu", dist.Normal(0, 2), shape=3)
    z = wf.sample("z", dist.Categorical(w), shape=12)
    wf.observe("y", dist.Normal(mu[z], 1), GAPS)


def mixture_loop():
    w = wf.sample("w", dist.Dirichlet(np.ones(3)))
    mu = np.stack([wf.sample(("mu", k), dist.Normal(0, 2)) for k in range(3)])
    for i, y in enumerate(GAPS):
        z = wf.sample(("z", i), dist.Categorical(w))
        wf.observe(("y", i), dist.Normal(mu[z], 1), y)


def hidden_markov():
    rows = wf.sample("rows", dist.Dirichlet(np.ones(3)), shape=3)
    z = 0
    for t, y in enumerate(Y):
        z = wf.sample(("z", t), dist.Categorical(rows[z]))
        wf.observe(("y", t), dist.Normal(z - 1.0, 1), y)


def topics():
    phi = wf.sample("phi", dist.Dirichlet(np.ones(5)), shape=3)
    theta = wf.sample("theta", dist.Dirichlet(np.ones(3)), shape=4)
    z = wf.sample("z", dist.Categorical(theta[GROUP]))
    wf.observe("word", dist.Categorical(phi[z]), WORDS)


def topics_loop():
    phi = wf.sample("phi", dist.Dirichlet(np.ones(5)), shape=3)
    theta = wf.sample("theta", dist.Dirichlet(np.ones(3)), shape=4)
    for i, (document, word) in enumerate(zip(GROUP, WORDS, strict=True)):
        z = wf.sample(("z", i), dist.Categorical(theta[document]))
        wf.observe(("word", i), dist.Categorical(phi[z]), word)


def hierarchy():
    scale = wf.sample("scale", dist.HalfNormal(1))
    effects = wf.sample("effects", dist.Normal(0, scale), shape=4)
    slopes = wf.sample("slopes", dist.StudentT(4, 0, 1), shape=3)
    wf.observe("y", dist.Normal(effects[GROUP] + X @ slopes, 1), Y)


def lattice():
    spins = 2 * wf.sample("s", dist.Bernoulli(0.4), shape=(4, 4)) - 1
    across = wf.sample("across", dist.Normal(0, 1)) * np.sum(spins[:, 1:] * spins[:, :-1])
    wf.factor("bonds", 0.3 * (np.sum(spins[1:] * spins[:-1]) - across))


def matrices():
    u = wf.sample("u", dist.Normal(0, 1), shape=(4, 2))
    v = wf.sample("v", dist.Normal(0, 1), shape=(2, 3))
    wf.observe("y", dist.Normal(u @ v, 1), Y.reshape(4, 3))
    scales = wf.sample("scales", dist.LogNormal(0, 0.3), shape=(4, 3))
    covariance = scales[:, :, None] * np.eye(3) + 0.5
    wf.observe("rows", dist.MultivariateNormal(np.cumsum(u @ v, axis=1), covariance), X[:4])


def lookups():
    table = wf.sample("table", dist.Normal(0, 1), shape=(4, 3))
    left = wf.sample("left", dist.DiscreteUniform(0, 2), shape=4)
    right = wf.sample("right", dist.Binomial(2, 0.5), shape=4)
    rows = np.arange(4)
    wf.observe("y", dist.Normal(table[rows, left] * table[rows, right], 1), Y[:4])
    wf.observe("x", dist.Normal(table[1][left[right]], 1), Y[4:8])


def tracked():
    """Its steps share one triangular solve."""
    noise = wf.sample("noise", dist.LogNormal(0, 0.3))
    x = np.zeros(3)
    for t, y in enumerate(X):
        x = wf.sample(("x", t), dist.MultivariateNormal(0.5 * x[::-1], np.eye(3) + 0.5))
        wf.observe(("y", t), dist.MultivariateNormal(x, noise * np.eye(3) + 0.2), y)


def running_sum():
    """Most terms depend on each latent, so they are scored all at once."""
    level = 0.0
    for t, y in enumerate(np.tile(Y, 4)):
        level = level + wf.sample(("step", t), dist.Normal(0, 1))
        wf.observe(("y", t), dist.StudentT(4, level, 1), y)


MODELS = [
    tracked,
    running_sum,
    mixture,
    mixture_loop,
    hidden_markov,
    topics,
    topics_loop,
    hierarchy,
    lattice,
    matrices,
    lookups,
]


def check_moves(walker, plain, rng):
    """Moves of one latent or a few, some kept, long enough for the large ones to be compiled."""
    names = list(walker.values())
    favourite = names[:2]
    for step in range(400):
        chosen = favourite if step % 2 else [names[i] for i in rng.permutation(len(names))[:2]]
        if step % 40 > 1:
            walker.move(dict.fromkeys(chosen), rng.random() < 0.5, step)
            continue
        before = walker.values()
        change, _ = walker.move(dict.fromkeys(chosen), True, step)
        if change > -np.inf:
            assert change == pytest.approx(plain(walker.values()) - plain(before), abs=1e-8)
    assert walker.log_prior + walker.log_likelihood == pytest.approx(plain(walker.values()))


def check_groups(walker, plain, rng):
    """Each unit's score changes as the joint does when that unit alone moves."""
    for group in walker.groups(walker.values()):
        values, now = walker.values(), group.get()
        other = group.draw_prior(int(rng.integers(1 << 30)))
        for _ in range(120):
            changes = group.score(other) - group.score(now)
        base = plain(values)
        for i, unit in enumerate(group.units):
            expected = plain(with_units(values, [unit], other[i : i + 1])) - base
            assert changes[i] == pytest.approx(expected, abs=1e-8), unit
        if np.isfinite(changes).all():
            group.set(other)
            assert changes.sum() == pytest.approx(plain(walker.values()) - base, abs=1e-8)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("check", [check_moves, check_groups])
def test_moves_agree_with_the_whole_model(model, check):
    check(started(model), lambda values: log_joint(model, values), np.random.default_rng(1))


def test_multivariate_steps_move_in_two_groups():
    walker = started(tracked)
    assert len(walker.groups([("x", t) for t in range(len(X))])) == 2


OPERATIONS = [
    lambda a, b, z, order: a + b / 2,
    lambda a, b, z, order: np.tanh(a * b),
    lambda a, b, z, order: a[order],
    lambda a, b, z, order: a[z],
    lambda a, b, z, order: a[order[0]] * np.ones(6),
    lambda a, b, z, order: a[z[order[0]] + 3] - b,
    lambda a, b, z, order: a.reshape(2, 3)[order % 2, z],
    lambda a, b, z, order: np.stack([a.reshape(3, 2)[z[i]][i % 2] for i in order]),
    lambda a, b, z, order: a.reshape(3, 2)[z].sum(axis=1),
    lambda a, b, z, order: np.where(z == 1, a, b),
    lambda a, b, z, order: np.concatenate([a[1:], b[:1]]),
    lambda a, b, z, order: np.repeat(a.reshape(3, 2).max(axis=1), 2),
    lambda a, b, z, order: np.cumsum(a.reshape(2, 3), axis=1).ravel(),
    lambda a, b, z, order: (a.reshape(3, 2) @ b[:4].reshape(2, 2)).ravel(),
    lambda a, b, z, order: (a.reshape(2, 1, 3) @ np.stack([X[:3], X[3:6]])).ravel(),
    lambda a, b, z, order: np.stack([np.sin(a[i]) - b[i - 1] for i in range(6)]),
]


def random_model(seed):
    rng = np.random.default_rng(seed)
    script = [(rng.integers(1000, size=4).tolist(), rng.permutation(6)) for _ in range(7)]

    def model():
        pool = [wf.sample("x", dist.Normal(0, 1), shape=6)]
        z = wf.sample("z", dist.Categorical([0.2, 0.5, 0.3]), shape=6)
        for step, ((first, second, operation, site), order) in enumerate(script):
            a, b = pool[first % len(pool)], pool[second % len(pool)]
            pool.append(OPERATIONS[operation % len(OPERATIONS)](a, b, z, order))
            match site % 6:
                case 0:
                    pool.append(wf.sample(("array", step), dist.Normal(pool[-1], 1)))
                case 1:
                    laws = enumerate(dist.Normal(x, 2) for x in pool[-1])
                    pool.append(np.stack([wf.sample(("loop", step, i), law) for i, law in laws]))
                case 2:
                    z = wf.sample(("index", step), dist.Binomial(2, 1 / (2 + pool[-1] ** 2)))
                case 3:
                    wf.factor(("factor", step), -np.sum(np.abs(pool[-1])) / 3)
                case _:
                    wf.observe(("y", step), dist.Normal(pool[-1], 1.5), GAPS[:6])

    return model


@pytest.mark.parametrize("seed", range(40))
def test_moves_agree_with_a_random_model(seed):
    model = random_model(seed)
    walker = started(model)
    for check in (check_moves, check_groups):
        check(walker, lambda values: log_joint(model, values), np.random.default_rng(seed))


@pytest.mark.parametrize(
    ("model", "sizes"),
    [
        (mixture, [1, 3, 12]),
        (mixture_loop, [1, 3, 12]),
        (topics, [3, 4, 12]),
        (topics_loop, [3, 4, 12]),
        (hierarchy, [1, 4, 1, 1, 1]),
        (matrices, [4, 4, 1, 1, 1, 1, 1, 1, 4, 4, 4]),
    ],
)
def test_independent_events_share_a_group(model, sizes):
    walker = started(model)
    assert [len(group.units) for group in walker.groups(walker.values())] == sizes


def test_a_chain_takes_two_groups_and_a_lattice_a_few():
    walker = started(hidden_markov)
    assert len(walker.groups(("z", t) for t in range(12))) == 2
    assert len(started(lattice).groups(["s"])) <= 5


def test_a_value_outside_the_support_scores_minus_infinity_and_spares_the_others():
    walker = started(hidden_markov)
    group = walker.groups(("z", t) for t in range(12))[0]
    values = group.get()
    usual = group.score(values)
    values[:4] = [3, -1, 0.5, np.nan]
    np.testing.assert_array_equal(group.score(values), [*[-np.inf] * 4, *usual[4:]])
    (scale,) = started(hierarchy).groups(["scale"])
    assert all(scale.score([-1.0])[0] == -np.inf for _ in range(120))


def test_a_latent_that_bounds_another_is_in_no_group():
    def model():
        a = wf.sample("a", dist.Exponential(rate=1))
        wf.sample("b", dist.Uniform(0, a))

    walker = started(model)
    assert [group.units for group in walker.groups(["a", "b"])] == [[("b", 0)]]
    assert walker.move({"a": walker.values()["b"] / 2}, True)[0] == -np.inf


@pytest.mark.parametrize("temperature", [1, 0.3, 0])
def test_a_conditional_has_the_gradient_of_the_joint(temperature):
    walker = started(hierarchy)
    walker.temperature = temperature
    conditional = walker.conditional(["slopes", "scale"])
    walker.move({"effects": None}, True)

    def plain(theta):
        values = walker.values() | {"slopes": theta[:3], "scale": np.exp(theta[3])}
        return log_joint(hierarchy, values, temperature) + theta[3]

    theta = conditional.get()
    other = theta + np.array([0.3, -0.2, 0.1, 0.5])
    value, slopes = conditional.gradient(other)
    assert value - conditional.gradient(theta)[0] == pytest.approx(plain(other) - plain(theta))
    differences = [(plain(other + h) - plain(other - h)) / 2e-6 for h in 1e-6 * np.eye(4)]
    np.testing.assert_allclose(slopes, differences, atol=1e-5)
    conditional.set(other)
    assert walker.values()["scale"] == pytest.approx(np.exp(other[3]))
    np.testing.assert_allclose(conditional.get(), other)


def test_an_index_that_may_be_out_of_range_stays_independent_and_is_checked():
    def model():
        k = wf.sample("k", dist.Poisson(0.3), shape=5)
        wf.observe("y", dist.Normal(wf.math.take(Y, k), 1), Y[:5])

    (group,) = started(model).groups(["k"])
    np.testing.assert_array_equal(np.isnan(group.score([0, 12, 11, 40, 1])), [0, 1, 0, 1, 0])


def test_a_count_on_a_threshold_is_not_rounded_over_it():
    def model():
        k = wf.sample("k", dist.DiscreteUniform(0, 60))
        wf.factor("whole", np.where(k / 49 == 1, 0.0, -5.0))

    walker = started(model)
    walker.move({"k": 0}, True)
    assert walker.move({"k": 49}, True)[0] == 5
