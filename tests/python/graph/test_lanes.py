"""The fast paths of the lane machine, against plain computations on the same draws."""

import numpy as np
import pytest
from scipy import integrate, stats

import worldfork as wf
from worldfork import dist

pytestmark = pytest.mark.filterwarnings("ignore::worldfork.InferenceWarning")


def prior(model, particles, seed=0, engine="graph"):
    return wf.importance(wf.compile(model, engine=engine), particles=particles, seed=seed)


def oscillator(y, t, damping):
    return np.stack([y[1], damping * (1 - y[0] ** 2) * y[1] - y[0] + np.sin(t)])


@pytest.mark.parametrize("particles", [5, 70])
def test_each_particle_solves_its_own_ode(particles):
    def model():
        start = wf.sample("start", dist.Normal(0.0, 1.0), shape=2)
        damping = wf.sample("damping", dist.LogNormal(0.0, 1.0))
        end = wf.sample("end", dist.Uniform(1.0, 6.0))
        times = np.array([0.1, 0.1, 0.4, 0.4, 1.0]) * end
        path = wf.odeint(lambda y, t: oscillator(y, t, damping), start, times)
        wf.deterministic("path", path)

    post = prior(model, particles)
    draws = (post[name] for name in ("start", "damping", "end", "path"))
    for start, damping, end, path in zip(*draws, strict=True):
        times = np.array([0.1, 0.1, 0.4, 0.4, 1.0]) * end
        exact = integrate.odeint(oscillator, start, times, (damping,), rtol=1e-10, atol=1e-10)
        np.testing.assert_allclose(path, exact, atol=1e-4)


@pytest.mark.parametrize("size", [3, 300])
def test_an_ode_takes_arrays_of_parameters(size):
    def model():
        rates = wf.sample("rates", dist.Uniform(0.0, 2.0), shape=size)
        path = wf.odeint(lambda y, t: -rates * y, np.ones(size), np.array([0.0, 1.5]))
        wf.deterministic("end", path[-1])

    post = prior(model, 20)
    np.testing.assert_allclose(post["end"], np.exp(-1.5 * post["rates"]), rtol=1e-5)


def test_particles_whose_ode_blows_up_or_is_stiff_do_not_disturb_the_others():
    def model():
        start = wf.sample("start", dist.Uniform(0.0, 2.0))
        rate = np.where(start < 0.2, 1e4, 1.0)
        times = np.array([0.0, 0.5, 1.0])
        wf.deterministic("square", wf.odeint(lambda y, t: y * y, start, times))
        wf.deterministic("decay", wf.odeint(lambda y, t: rate * (3 - y), start, times)[-1])

    post = prior(model, 60)
    start = post["start"]
    exact = np.where(start < 1, start / (1 - start), np.nan)
    np.testing.assert_allclose(post["square"][:, 2], exact, rtol=1e-3)
    np.testing.assert_allclose(post["square"][:, 1], start / (1 - start / 2), rtol=1e-3)
    decayed = 3 + (start - 3) * np.exp(-np.where(start < 0.2, 1e4, 1.0))
    np.testing.assert_allclose(post["decay"], decayed, rtol=1e-4)


@pytest.mark.parametrize("known_scale", [True, False])
def test_a_long_regression_has_the_weights_of_its_rows(known_scale):
    rng = np.random.default_rng(0)
    design, ys = rng.normal(size=(90, 3)) / 9, rng.normal(size=90)

    def model():
        beta = wf.sample("beta", dist.Normal(0.0, 1.0), shape=3)
        level = wf.sample("level", dist.Normal(0.0, 0.1))
        scale = wf.sample("scale", dist.LogNormal(0.0, 0.1))
        wf.observe("y", dist.Normal(level + design @ beta, 1.3 if known_scale else scale), ys)

    post = prior(model, 50)
    means = post["level"][:, None] + post["beta"] @ design.T
    scales = 1.3 if known_scale else post["scale"][:, None]
    weights = np.exp(stats.norm.logpdf(ys, means, scales).sum(axis=1))
    np.testing.assert_allclose(post.weights, weights / weights.sum(), rtol=1e-9)
    assert post.log_evidence == pytest.approx(np.log(weights.mean()), abs=1e-9)


@pytest.mark.parametrize("levels", [4, 80])
def test_rows_that_read_noise_keep_their_own_draws(levels):
    rng = np.random.default_rng(0)
    group, ys = np.arange(80) % levels, rng.normal(size=80)

    def model():
        effect = wf.sample("effect", dist.Normal(0.0, 0.1), shape=levels)
        size = wf.sample("size", dist.Gamma(np.full(levels, 9.0), rate=90.0))
        wf.observe("y", dist.Normal((np.sin(effect) * size + effect)[group], 2.0), ys)

    post = prior(model, 30)
    means = (np.sin(post["effect"]) * post["size"] + post["effect"])[:, group]
    weights = np.exp(stats.norm.logpdf(ys, means, 2.0).sum(axis=1))
    np.testing.assert_allclose(post.weights, weights / weights.sum(), rtol=1e-9)


def test_a_chain_of_many_states_reads_the_table_of_each_step():
    states, rng = 150, np.random.default_rng(1)
    targets = [rng.permutation(states) for _ in range(2)]
    matrices = [np.eye(states)[target] for target in targets]

    def model():
        z = wf.sample("first", dist.Categorical(np.full(states, 1 / states)))
        for t in range(5):
            wf.observe(("y", t), dist.Normal(z, 60.0), 70.0)
            z = wf.sample(("z", t), dist.Categorical(wf.math.take(matrices[t % 2], z)))

    post = wf.smc(wf.compile(model, engine="graph"), particles=400, seed=0)
    z = post["first"]
    for t in range(5):
        z = targets[t % 2][z]
        np.testing.assert_array_equal(post["z"][:, t], z)


@pytest.mark.parametrize("particles", [3, 203])
def test_a_wide_state_follows_its_ancestors(particles):
    def model():
        x = np.zeros(40)
        for t in range(6):
            x = np.roll(x, 1) + wf.sample(("step", t), dist.Normal(0.0, 1.0), shape=40)
            wf.deterministic(("x", t), x)
            wf.observe(("y", t), dist.Normal(x[0], 1.0), 0.5)

    post = wf.smc(
        wf.compile(model, engine="graph"), particles=particles, seed=0, resample_threshold=1
    )
    moved = np.roll(post["x"][:, :-1], 1, axis=-1) + post["step"][:, 1:]
    np.testing.assert_allclose(post["x"][:, 1:], moved, atol=1e-12)


@pytest.mark.parametrize(
    ("low", "high"),
    [
        (-1, np.inf),
        (-np.inf, -4),
        (-0.5, 2),
        (1, 1.5),
        (-6, -5.9),
        (34.9, np.inf),
        (35.1, np.inf),
        (-300.004, -300),
    ],
)
def test_a_truncated_normal_draw_is_the_quantile_of_a_uniform_one(low, high):
    def model(law):
        return lambda: wf.sample("x", law)

    u = prior(model(dist.Uniform(0.0, 1.0)), 200)["x"]
    law = dist.Truncated(dist.Normal(1.0, 2.0), low=1 + 2 * low, high=1 + 2 * high)
    exact = stats.truncnorm(low, high, 1, 2)
    np.testing.assert_allclose(prior(model(law), 200)["x"], exact.ppf(u), rtol=0, atol=1e-8)


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_a_wide_mean_is_refused_only_if_it_is_not_finite(bad):
    def model(last):
        x = wf.sample("x", dist.Normal(0.0, 1.0), shape=5)
        mean = np.where(x[0] > 2.5, np.array([1e308, 1e308, 0, 0, last]), x)
        wf.sample("y", dist.Normal(mean, 1.0))

    assert prior(lambda: model(1e308), 2000)["y"].max() == 1e308
    with pytest.raises(wf.NumericalError, match="loc must be finite"):
        prior(lambda: model(bad), 2000)
