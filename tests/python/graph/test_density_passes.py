"""Each pass against the density without it. `cost`, a count of work, shows that it applied."""

import numpy as np
import pytest

import worldfork as wf
from densities import assert_passes_agree, both_densities
from worldfork import dist

RNG = np.random.default_rng(0)
N = 600
X = RNG.normal(size=(N, 3))
Y = X @ [1.0, -0.5, 0.2] + RNG.normal(size=N)
GROUP = RNG.integers(0, 7, N)
FLAG = RNG.integers(0, 2, N)
COUNT = RNG.poisson(2.0, N)
GAPS = np.where(RNG.random(N) < 0.2, np.nan, Y)

PREDICTORS = {
    "product": lambda b, a, i: X[i] @ b,
    "product from the left": lambda b, a, i: b @ X[i].T + a[0],
    "terms": lambda b, a, i: a[0] + b[0] * X[i, 0] - X[i, 1] * b[1] + FLAG[i] / np.exp(b[2]),
    "row sums": lambda b, a, i: (X[i] * b).sum(axis=-1),
    "groups": lambda b, a, i: b[0] + np.exp(b[1]) * a[GROUP[i]] + b[2] * X[i, 0],
    "slopes": lambda b, a, i: a[GROUP[i]] * X[i, 1] + a[6 - GROUP[i]],
    "duplicates": lambda b, a, i: np.tanh(a[GROUP[i]] * b[0] + FLAG[i]) + b[1] * FLAG[i],
}
LIKELIHOODS = {
    "normal": lambda eta, s, i: (dist.Normal(eta, s), Y[i]),
    "weighted": lambda eta, s, i: (dist.Normal(eta, s * (1.0 + COUNT[i])), Y[i]),
    "missing": lambda eta, s, i: (dist.Normal(eta, s), GAPS[i]),
    "student": lambda eta, s, i: (dist.StudentT(2 + s, eta, s), Y[i]),
    "logistic": lambda eta, s, i: (dist.Bernoulli(logits=eta), FLAG[i]),
    "poisson": lambda eta, s, i: (dist.Poisson(np.exp(eta) * (1.0 + FLAG[i])), COUNT[i]),
}


def regression(predictor, likelihood, rows):
    b = wf.sample("b", dist.Normal(0, 2), shape=3)
    a = wf.sample("a", dist.Normal(0, 1), shape=7)
    s = wf.sample("s", dist.HalfNormal(1))
    for number, i in enumerate(rows):
        wf.observe(("y", number), *LIKELIHOODS[likelihood](PREDICTORS[predictor](b, a, i), s, i))


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
@pytest.mark.parametrize("predictor", PREDICTORS)
def test_a_regression_by_rows_is_its_array_form(predictor, likelihood):
    arrays = assert_passes_agree(regression, predictor, likelihood, [slice(None)])
    rows = wf.compiler.prepare(
        regression, (predictor, likelihood, range(N)), "graph"
    ).native.density()
    theta = np.linspace(-0.5, 0.6, 11)
    for by_rows, by_arrays in zip(rows.gradient(theta), arrays.gradient(theta), strict=True):
        np.testing.assert_allclose(by_rows, by_arrays, rtol=1e-9, atol=1e-9)
    assert rows.cost < 2 * arrays.cost


@pytest.mark.parametrize("predictor", ["product", "terms", "row sums", "groups", "duplicates"])
def test_a_gaussian_likelihood_costs_the_same_for_more_rows(predictor):
    few, many = (
        both_densities(regression, predictor, "normal", [np.arange(n) % N])[0] for n in (N, 9 * N)
    )
    assert many.cost == few.cost


def test_sufficient_statistics_keep_their_digits():
    x = np.column_stack([np.ones(N), 1e6 + X[:, 0], 1e6 + X[:, 0] + 1e-4 * X[:, 1]])
    truth = np.array([3.0, 2.0, -1.0])
    y = x @ truth + 1e-2 * Y

    def model():
        wf.observe("y", dist.Normal(x @ wf.sample("b", dist.Flat(), shape=3), 1e-2), y)

    expected = dist.Normal(0, 1e-2).log_prob(1e-2 * Y).sum()
    assert both_densities(model)[0].gradient(truth)[0] == pytest.approx(expected, abs=1e-3)


def garch_by_variance(p, t, h, out):
    h = np.exp(p[0]) + p[1] ** 2 * (Y[t - 1] - p[2]) ** 2 + wf.math.expit(p[3]) * h
    return h, dist.Normal(p[2], np.sqrt(h))


def garch_by_scale(p, t, s, out):
    s = np.sqrt(np.exp(p[0]) + p[1] ** 2 * (Y[t - 1] - p[2]) ** 2 + wf.math.expit(p[3]) * s**2)
    return s, dist.Normal(p[2], s)


def moving_average(p, t, last, out):
    mean = p[0] + p[1] * Y[t - 1] + p[2] / 2 * out[-1] - out[-2] / (3 + p[3])
    return Y[t] - mean, dist.Normal(mean, 1)


def smoothing(p, t, level, out):
    level = level + wf.math.expit(p[0]) * (Y[t - 1] - level)
    return level, dist.Laplace(level + p[1], np.exp(p[2]))


def autoregression(p, t, last, out):
    return 0.0, dist.Normal(sum(p[k] * Y[t - 1 - k] for k in range(3)), np.exp(p[3]))


def latent_path(p, t, x, out):
    x = p[0] + np.tanh(p[1]) * (x - p[0]) + np.exp(p[2]) * wf.sample(("z", t), dist.Normal(0, 1))
    return x, dist.Normal(0, np.exp(x / 2))


def centred_path(p, t, x, out):
    x = wf.sample(("x", t), dist.Normal(p[0] + p[1] * x, np.exp(p[2])))
    return x, dist.Normal(x, np.exp(p[3]))


def nonlinear(p, t, x, out):
    x = p[0] * np.sin(x) + p[1] * Y[t - 1]
    return x, dist.Normal(np.tanh(x) * p[2], np.exp(p[3]))


def series(step, length, as_total):
    p = wf.sample("p", dist.Normal(0, 1), shape=4)
    states, total = [0.5, 0.5], 0.0
    for t in range(3, length):
        state, law = step(p, t, states[-1], states)
        states.append(state)
        if as_total:
            total += law.log_prob(Y[t])
        else:
            wf.observe(("y", t), law, Y[t])
    wf.factor("total", total)


LINEAR = [
    garch_by_variance,
    garch_by_scale,
    moving_average,
    smoothing,
    autoregression,
    latent_path,
    centred_path,
]


@pytest.mark.parametrize("as_total", [False, True])
@pytest.mark.parametrize("step", LINEAR)
def test_a_linear_loop_leaves_no_scalar_work(step, as_total):
    assert_passes_agree(series, step, 30, as_total)
    density = assert_passes_agree(series, step, 400, as_total)
    assert density.cost * density.preferred_batch < 400 * 30


@pytest.mark.parametrize("as_total", [False, True])
def test_a_nonlinear_loop_keeps_only_its_chain_scalar(as_total):
    density = assert_passes_agree(series, nonlinear, 200, as_total)
    assert density.cost * density.preferred_batch < 200 * 60


def test_forward_algorithm():
    def model():
        transition = np.log(wf.sample("transition", dist.Dirichlet(np.ones(3)), shape=3))
        means = wf.sample("means", dist.Ordered(dist.Normal(0, 2)), shape=3)
        forward = np.zeros(3)
        for y in Y[:50]:
            forward = wf.math.logsumexp(forward[:, None] + transition, axis=0)
            forward = forward + dist.Normal(means, 1).log_prob(y)
        wf.factor("y", wf.math.logsumexp(forward))

    assert_passes_agree(model)


@pytest.mark.parametrize("by_rows", [False, True])
def test_mixture(by_rows):
    def model():
        weights = wf.sample("weights", dist.Dirichlet(np.ones(3)))
        parts = dist.Normal(wf.sample("means", dist.Normal(0, 2), shape=3), [1, 2, 3])
        wf.observe("y", dist.Mixture(weights, parts), GAPS)
        wf.observe("far", dist.Mixture(weights, parts), 300 * Y)
        for i, y in enumerate(Y[:200] if by_rows else [Y[:200, None]]):
            wf.factor(("again", i), wf.math.logsumexp(np.log(weights) + parts.log_prob(y), axis=-1))

    assert assert_passes_agree(model).cost < 10 * N


@pytest.mark.parametrize("bias", [0.0, [0.5, 0.0, 1.0, -np.inf]])
def test_categorical_regression(bias):
    def model():
        b = wf.sample("b", dist.Normal(0, 1), shape=(3, 4))
        scale = wf.sample("scale", dist.HalfNormal(1))
        wf.observe("y", dist.Categorical(logits=X @ (scale * b) + np.array(bias)), COUNT % 3)

    assert_passes_agree(model)


def test_ragged_groups_and_sites_of_vectors():
    def model():
        scale = wf.sample("scale", dist.Exponential(rate=1), shape=2)
        for g in range(7):
            b = wf.sample(("b", g), dist.Normal(0, scale))
            weights = wf.sample(("w", g), dist.Dirichlet(np.ones(3) + g))
            wf.observe(("k", g), dist.Categorical(weights), g % 3)
            wf.observe(("v", g), dist.MultivariateNormal(X[:2, :2] @ b, np.diag(scale)), X[g, :2])
            wf.observe(("y", g), dist.Normal(X[g == GROUP, :2] @ b, scale[0]), GAPS[g == GROUP])

    assert_passes_agree(model)


@pytest.mark.parametrize("seed", range(40))
def test_random_loops(seed):
    """Loops of random statements, which read earlier steps, parameters and data."""
    operations = [
        lambda a, b: (a + b) / 2,
        lambda a, b: a / 2 - b / 3,
        lambda a, b: -a,
        lambda a, b: a * np.tanh(b),
        lambda a, b: np.where(a > b, a, np.sqrt(b - a + 1)),
        lambda a, b: np.sqrt(1 + np.sin(a) ** 2) ** 2,
    ]
    rng = np.random.default_rng(seed)
    kinds = rng.integers(0, 3 if seed % 2 else len(operations), 6)
    reads = [rng.integers(0, 6 + k, 2) for k in range(6)]

    def model():
        p = wf.sample("p", dist.Normal(0, 1), shape=4)
        first, second, total = p[0], p[1], 0.0
        for t in range(80):
            values = [first * p[2], second, first, p[t % 3], p[3] * Y[t], p[FLAG[t]] + Y[t]]
            for kind, (a, b) in zip(kinds, reads, strict=True):
                values.append(operations[kind](values[a], values[b]))
            first, second = values[-1], values[-2]
            total = total - values[-3] ** 2
            if t % (1 + seed % 3) == 0:
                wf.observe(("y", t), dist.Normal(first, np.exp(p[3])), GAPS[t])
        wf.factor("total", total)

    assert_passes_agree(model)


INVALID = {
    "scale": lambda x: wf.observe("y", dist.Normal(0, x), Y),
    "one scale of many": lambda x: wf.observe("y", dist.Normal(0, 1 + 2 * x * FLAG), Y),
    "variance": lambda x: wf.observe("y", dist.Normal(0, np.sqrt(x + X[:, 0] ** 2)), Y),
    "rate at zero counts": lambda x: wf.observe("y", dist.Poisson(x + (COUNT > 0)), COUNT),
    "rate with gaps": lambda x: wf.observe("y", dist.Poisson(x + COUNT), COUNT, mask=FLAG == 1),
    "probability": lambda x: wf.observe("y", dist.Bernoulli(0.9 - x * FLAG / 2), FLAG),
    "support": lambda x: wf.observe("y", dist.Uniform(-9, Y.max() + x), Y),
    "bound": lambda x: wf.factor("f", np.where(x > 0, -x, -np.inf)),
    "requirement": lambda x: wf.require(x > 0),
    "rows": lambda x: [wf.observe(("y", i), dist.Exponential(rate=x + i), 0.0) for i in range(9)],
}


@pytest.mark.parametrize("name", INVALID)
def test_conditions_survive_the_passes(name):
    def model():
        INVALID[name](wf.sample("x", dist.Flat()))

    quick, plain = both_densities(model)
    theta = np.array([[0.7], [-0.7], [0.6]])
    values = quick.gradient(theta)[0]
    assert not values[1] > -np.inf
    np.testing.assert_allclose(values[::2], plain.gradient(theta)[0][::2], rtol=1e-12)
    assert np.isfinite(values[::2]).all()


def test_a_masked_row_may_be_invalid():
    x = np.where(np.isnan(GAPS)[:, None], np.nan, X)

    def model():
        b = wf.sample("b", dist.Normal(0, 1), shape=3)
        wf.observe("y", dist.Normal(x @ b, np.exp(b[0])), GAPS)
        wf.observe("k", dist.Poisson(np.exp(b[1]) * (2 * FLAG - 1)), COUNT, mask=FLAG == 1)

    assert_passes_agree(model)


@pytest.mark.parametrize("scale", [1.0, 1.0 + COUNT])
def test_a_slope_for_each_group_costs_nothing_for_each_row(scale):
    group = np.r_[7, 8, 8, GROUP[3:]]  # some groups have fewer rows than terms

    def model():
        a, b, c = (wf.sample(name, dist.Normal(0, 1), shape=9) for name in "abc")
        mean = a[group] + b[group] * X[:, 0] + c[8 - group] * X[:, 1] * FLAG + c[0] * X[:, 2]
        wf.observe("y", dist.Normal(mean, np.exp(c[1]) * scale), GAPS)

    assert assert_passes_agree(model).cost < both_densities(model)[1].cost / 3


@pytest.mark.parametrize("exposure", [1.0, 1.0 + FLAG, np.sign(COUNT)])
def test_a_negative_binomial_regression(exposure):
    def model():
        b = wf.sample("b", dist.Normal(0, 1), shape=3)
        law = dist.NegativeBinomial(mean=exposure * np.exp(X @ b), concentration=np.exp(b[0]))
        wf.observe("y", law, COUNT)

    assert_passes_agree(model)


@pytest.mark.parametrize("width", [11, 12, 16, 21])
def test_wide_rows(width):
    closed = np.where(np.arange(width) == width - 2, -np.inf, 0)

    def model():
        logits = X @ wf.sample("w", dist.Normal(0, 1), shape=(3, width))
        wf.observe("y", dist.Categorical(logits=300 * logits + closed), GROUP)
        wf.factor("f", np.sin(np.tanh(logits).sum(axis=1)).sum())

    assert_passes_agree(model)


ITEM = RNG.integers(0, 11, N)
PAIRED = {
    "sums": lambda u, v, data: (u[GROUP] * v.T[ITEM]).sum(axis=1),
    "einsum": lambda u, v, data: np.einsum("ij,ji->i", u[GROUP], v[:, ITEM]),
    "one table": lambda u, v, data: (u[GROUP] * u[6 - ITEM % 7]).sum(axis=1),
    "slopes": lambda u, v, data: (data * u[GROUP]).sum(axis=1),
    "loop": lambda u, v, data: np.stack([u[GROUP[i]] @ v[:, ITEM[i]] for i in range(N)]),
}


@pytest.mark.parametrize("width", [4, 8, 21])
@pytest.mark.parametrize("name", PAIRED)
def test_dot_products_of_picked_rows(name, width):
    data = np.random.default_rng(1).normal(size=(N, width))

    def model():
        u = wf.sample("u", dist.Normal(0, 1), shape=(7, width))
        v = wf.sample("v", dist.Normal(0, 1), shape=(width, 11))
        wf.observe("y", dist.Cauchy(PAIRED[name](u, v, data), 1), Y)

    assert_passes_agree(model)


def test_a_picked_row_that_is_not_selected_may_be_nan():
    def model():
        u = wf.sample("u", dist.Normal(0, 1), shape=(7, 5))
        v = wf.sample("v", dist.Normal(0, 1), shape=(11, 5)) + np.r_[np.nan, np.zeros(10)][:, None]
        dots = (u[GROUP] * v[ITEM]).sum(axis=1)
        wf.factor("f", np.sin(np.where(dots > -9, dots, 0)).sum())

    assert_passes_agree(model)


@pytest.mark.parametrize("size", [2, 5, 19, 37, 45, 50, 70])
def test_a_matrix_that_each_step_multiplies_by(size):
    def model():
        there = wf.sample("there", dist.Normal(0, 1), shape=(size, 6)) / size
        square = wf.sample("square", dist.Normal(0, 1), shape=(size, size)) / size
        state = np.ones(size)
        for t in range(9):
            state = np.tanh(square @ state + state @ square + there @ np.sin(state @ there) + Y[t])
            wf.factor(("f", t), np.where(state[0] > 0, (state @ square)[1], state.sum()))

    assert_passes_agree(model)


def test_a_mixture_in_several_dimensions():
    def model():
        centres = wf.sample("centres", dist.Normal(0, 1), shape=(4, 3))
        scales = wf.sample("scales", dist.LogNormal(0, 1), shape=(4, 3))
        terms = dist.Normal(centres, scales).log_prob(X[:, None, :]).sum(axis=-1)
        wf.factor("x", wf.math.logsumexp(terms, axis=1).sum())

    assert assert_passes_agree(model).cost < 0.7 * both_densities(model)[1].cost


def test_many_rows_that_each_have_one_twin_are_merged():
    def model(x):
        wf.factor("f", np.tanh(np.sin(wf.sample("b", dist.Normal(0, 1)) * x)).sum())

    distinct = np.linspace(0, 1, 20_000)
    twins = assert_passes_agree(model, np.tile(distinct[::2], 2))
    assert twins.cost < 0.6 * both_densities(model, distinct)[0].cost
