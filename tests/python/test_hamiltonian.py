"""NUTS and HMC against exact answers, and their options, starts and interruption."""

import math
import os
import signal
import threading

import numpy as np
import pytest
from scipy import stats

import worldfork as wf
from worldfork import dist

pytestmark = pytest.mark.filterwarnings("ignore::worldfork.InferenceWarning")

STATISTICS = ["lp", "acceptance_rate", "step_size", "n_steps", "diverging", "energy"]
TREE_STATISTICS = ["tree_depth", "reached_max_treedepth"]


def assert_mean(values, exact):
    """Within Monte Carlo error, by the means of 40 batches; more columns get more room."""
    values = np.asarray(values, float)
    batches = values.reshape(40, -1, *values.shape[1:]).mean(1)
    limit = stats.t(39).isf(1e-4 / batches[0].size)
    z = (batches.mean(0) - exact) / stats.sem(batches)
    assert np.all(np.abs(z) < limit), z


def gaussian(cov):
    wf.sample("x", dist.MultivariateNormal(np.zeros(len(cov)), cov))


def assert_covariance(x, cov):
    white = np.linalg.solve(np.linalg.cholesky(cov), x.T).T
    assert_mean(white, 0)
    assert_mean(white[:, :, None] * white[:, None, :], np.eye(len(cov)))


def spiked(size, spikes):
    """Scales from 0.01 to 100, and a few strongly correlated directions."""
    rotation = stats.ortho_group.rvs(size, random_state=size)
    variances = np.r_[spikes, np.ones(size - len(spikes))]
    scales = np.geomspace(0.01, 100, size)
    return (rotation * variances) @ rotation.T * np.outer(scales, scales)


def standard(size=2):
    return wf.sample("x", dist.Normal(0, 1), shape=size)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (wf.nuts, {"metric": "unit"}),
        (wf.nuts, {"metric": "unit", "step_size": 1.3}),  # weights differ most near instability
        (wf.nuts, {"metric": "unit", "step_size": 0.9, "max_depth": 2}),
        (wf.nuts, {}),
        (wf.hmc, {"metric": "unit", "step_size": 1.2, "steps": 3}),
        (wf.hmc, {}),
    ],
)
def test_second_moments_of_a_long_run(method, options):
    cov = np.array([[1, 2.1], [2.1, 9]])
    assert_covariance(method(gaussian, cov, draws=100_000, seed=1, **options)["x"], cov)


@pytest.mark.parametrize(
    ("schedule", "metric"),
    [
        ("overlapping", "diagonal"),
        ("overlapping", "low_rank"),
        ("overlapping", "dense"),
        ("stan", "diagonal"),
        ("stan", "dense"),
    ],
)
@pytest.mark.parametrize("size", [3, 11, 37])
def test_each_metric_gives_known_moments(schedule, metric, size):
    cov = spiked(size, [50, 0.05])
    post = wf.nuts(gaussian, cov, metric=metric, schedule=schedule, seed=size)
    assert post.stats["metric"] == [metric] * 4
    assert_covariance(post["x"], cov)
    if metric != "diagonal":
        assert post.stats["n_steps"].mean() < 16


@pytest.mark.parametrize(
    ("size", "spikes", "chosen"),
    [
        (30, [], "diagonal"),
        (12, np.geomspace(1e-4, 1e4, 12), "dense"),
        (120, [1e-3], "low_rank"),
    ],
)
def test_a_short_warmup_chooses_the_metric_that_suits(size, spikes, chosen):
    cov = spiked(size, spikes)
    post = wf.nuts(gaussian, cov, warmup=400, draws=200, seed=1)
    assert post.stats["metric"] == [chosen] * 4
    if chosen != "diagonal":
        diagonal = wf.nuts(gaussian, cov, warmup=400, draws=50, chains=1, metric="diagonal", seed=1)
        assert post.stats["n_steps"].mean() < diagonal.stats["n_steps"].mean() / 2


def test_a_hundred_million_to_one_in_scale_far_from_the_start():
    def model():
        wf.sample("x", dist.Normal(np.array([1e4, 50.0]), np.array([1e4, 1e-4])))

    post = wf.nuts(model, warmup=400, seed=1)
    assert_covariance(post["x"] - [1e4, 50], np.diag([1e8, 1e-8]))


@pytest.mark.parametrize("target", [0.6, 0.95])
def test_the_step_size_is_tuned_to_the_target_and_then_fixed(target):
    post = wf.nuts(standard, 20, target_accept=target, seed=1)
    assert post.stats["acceptance_rate"].mean() == pytest.approx(target, abs=(1 - target) / 3)
    assert np.ptp(post.stats["step_size"].reshape(4, -1), axis=1).max() == 0


def test_divergences_in_warmup_shorten_the_step_unless_a_target_is_given():
    def walled():
        wf.require(wf.sample("x", dist.Normal(0, 1), shape=20)[0] < 2)

    def acceptance(model, **options):
        return wf.nuts(model, seed=1, **options).stats["acceptance_rate"].mean()

    assert acceptance(walled, target_accept=0.8) < 0.9 < acceptance(walled)
    assert acceptance(lambda: standard(20)) < 0.9


def test_a_curved_direction_gets_longer_trajectories_and_the_right_moments():
    def banana():
        x = wf.sample("x", dist.Normal(0, 1))
        wf.sample("y", dist.Normal(x**2, 0.2))
        wf.sample("bulk", dist.Normal(0, 1), shape=10)

    post = wf.nuts(banana, draws=10_000, seed=1)
    times = post.stats["n_steps"] * post.stats["step_size"]
    assert np.median(times) > 2 * np.pi
    assert_mean(post["x"] ** 2, 1)
    assert_mean((post["y"] - post["x"] ** 2) ** 2, 0.04)
    assert_mean(post["bulk"] ** 2, 1)


@pytest.mark.parametrize(
    ("log_mass", "width", "rescued"), [(-40, 0.05, True), (-3, 0.05, False), (0, 1e-5, False)]
)
def test_only_a_mode_of_negligible_mass_loses_its_chains(log_mass, width, rescued):
    def model():
        x = wf.sample("x", dist.Flat())
        left = dist.Normal(-1, 0.05).log_prob(x)
        right = log_mass + dist.Normal(1, width).log_prob(x)
        wf.factor("modes", np.where(x < 0, left, right))
        wf.require(abs(x) > 0.7)
        wf.sample("rest", dist.Normal(0, np.where(x < 0, 0.05, width)), shape=3)

    post = wf.nuts(model, chains=12, warmup=400, draws=20, seed=1)
    assert np.any(post["x"] < 0)
    assert (post.stats["rescued"] > 0) == rescued
    assert np.all(post["x"] < 0) == rescued


@pytest.mark.filterwarnings("ignore::worldfork.InferenceWarning")
@pytest.mark.parametrize("options", [{}, {"metric": "unit"}, {"schedule": "stan"}])
def test_a_wide_mode_keeps_its_chains_beside_a_narrow_one_of_equal_mass(options):
    def model():
        side = wf.sample("side", dist.Mixture([0.5, 0.5], dist.Normal([-1, 1], 0.003)))
        wf.sample("x", dist.Normal(0, np.where(side > 0, 1e-4, 1)), shape=30)

    post = wf.nuts(model, chains=8, draws=10, max_depth=6, seed=1, **options)
    assert post.stats["rescued"] == 0
    assert post["side"].min() < 0 < post["side"].max()


def test_a_support_that_depends_on_a_latent():
    def model():
        wf.sample("b", dist.Uniform(0, wf.sample("a", dist.Exponential(rate=1))))

    post = wf.nuts(model, draws=5000, seed=1)
    assert np.all(post["b"] < post["a"])
    assert_mean(post["a"], 1)
    assert_mean(post["b"], 0.5)
    assert_mean(post["b"] ** 2, 2 / 3)


def test_a_far_tail():
    post = wf.nuts(lambda: wf.sample("x", dist.Truncated(dist.Normal(0, 1), low=40)), seed=1)
    assert_mean(post["x"], 40.02497)
    assert_mean((post["x"] - 40.02497) ** 2, stats.truncnorm(40, np.inf).var())


def test_a_wall_that_the_first_starts_miss():
    def model():
        wf.require(wf.sample("x", dist.Normal(10, 1)) > 10)

    assert_mean(wf.nuts(model, draws=5000, seed=1)["x"], 10 + math.sqrt(2 / math.pi))


def test_missing_data_deterministic_sites_and_returns():
    def model(y):
        m = wf.sample("m", dist.Normal(0, 1))
        wf.observe("y", dist.Normal(m, 1), y)
        return wf.deterministic("twice", 2 * m) + 1

    post = wf.nuts(model, [1, None, 3], seed=1)
    assert_covariance(post["m"][:, None] - 4 / 3, [[1 / 3]])
    assert post.stats["missing"] == 1
    assert np.array_equal(post["twice"], 2 * post["m"])
    assert np.allclose(post.returns, 2 * post["m"] + 1)
    assert wf.nuts(model, [1], keep="twice", draws=10).names == ["twice"]


def test_statistics_describe_each_draw():
    post = wf.nuts(standard, 3, max_depth=2, step_size=0.4, metric="unit", seed=1)
    s = post.stats
    assert all(s[name].shape == (4000,) for name in STATISTICS + TREE_STATISTICS)
    assert np.allclose(s["lp"], stats.norm.logpdf(post["x"]).sum(1))
    assert_mean(s["energy"] + s["lp"], 3 / 2)
    assert np.all((2 ** s["tree_depth"] - 1 <= s["n_steps"]) & (s["n_steps"] <= 3))
    assert s["reached_max_treedepth"].any()
    assert np.all(s["tree_depth"][s["reached_max_treedepth"]] == 2)
    assert s["diverging"].dtype == bool

    plain = wf.hmc(standard, steps=7, draws=50, seed=1).stats
    assert np.all(plain["n_steps"] == 7)
    assert "tree_depth" not in plain

    fewer = post.resample(10, seed=1)
    assert np.allclose(fewer.stats["lp"], stats.norm.logpdf(fewer["x"]).sum(1))


def test_threads_and_other_chains_change_no_bit():
    model = wf.compile(gaussian, spiked(5, [100]))
    one = wf.nuts(model, chains=5, draws=3000, threads=1, seed=7)
    for threads in (2, 3, 64):
        other = wf.nuts(model, chains=5, draws=3000, threads=threads, seed=7)
        assert np.array_equal(other["x"], one["x"])
        assert np.array_equal(other.stats["energy"], one.stats["energy"])
    assert np.array_equal(wf.nuts(model, chains=1, draws=100, seed=7)["x"], one["x"][:100])
    assert len({chain.tobytes() for chain in one["x"].reshape(5, -1)}) == 5
    assert not np.array_equal(wf.nuts(model, chains=5, draws=3000, seed=8)["x"], one["x"])


def test_init_places_each_chain():
    def model():
        scale = wf.sample("scale", dist.HalfNormal(1))
        for t in range(2):
            wf.sample(("x", t), dist.Uniform(0, scale))

    still = {"warmup": 0, "draws": 1, "chains": 2, "step_size": 1e-9, "steps": 1, "seed": 1}
    post = wf.hmc(model, init=[{"scale": 2, "x": [0.5, 1.5]}, {"scale": 9, ("x", 1): 8}], **still)
    assert np.allclose(post["scale"], [2, 9])
    assert np.allclose(post["x"].ravel()[[0, 1, 3]], [0.5, 1.5, 8])
    for init, named in [({"scael": 1}, "scael"), ({"scale": -1}, "scale"), ({"x": [1] * 3}, "x")]:
        with pytest.raises(wf.OptionError, match=named):
            wf.hmc(model, init=init, **still)


def test_a_failed_start_names_the_site_and_its_values():
    def model():
        wf.observe("y", dist.Uniform(0, wf.sample("x", dist.Uniform(0, 1))), 2.5)

    with pytest.raises(wf.NumericalError, match=r"no start.*'y'.*2\.5.*Uniform\(low=0, high=0\."):
        wf.nuts(model)


def test_models_without_a_gradient_say_why():
    def unrecordable():
        x = wf.sample("x", dist.Normal(0, 1))
        wf.factor("f", -len(str(x)))

    line = unrecordable.__code__.co_firstlineno + 2
    with pytest.raises(wf.RecordingError, match=rf"(?s)gradients.*test_hamiltonian.py:{line}"):
        wf.nuts(unrecordable)
    with pytest.raises(wf.UnsupportedError, match="gradient"):
        wf.nuts(standard, engine="worlds")
    with pytest.raises(wf.UnsupportedError, match="no continuous latent"):
        wf.nuts(lambda: wf.observe("y", dist.Normal(0, 1), 0))
    with pytest.raises(wf.NumericalError, match="improper"):
        wf.nuts(lambda: wf.sample("x", dist.Flat()))


@pytest.mark.parametrize(
    "options",
    [
        {"draws": 0},
        {"warmup": -1},
        {"chains": 1.5},
        {"threads": 0},
        {"max_depth": 31},
        {"steps": 3},
        {"target_accept": 1},
        {"target_accept": "high"},
        {"target_accept": 0.9, "step_size": 0.1},
        {"step_size": math.nan},
        {"metric": "full"},
        {"metric": "dense", "warmup": 5},
        {"schedule": "stan", "metric": "low_rank"},
        {"init": [{"x": [0, 0]}]},
        {"init": 0},
        {"keep": "y"},
    ],
    ids=str,
)
def test_a_bad_or_idle_option_is_refused(options):
    with pytest.raises(wf.Error, match="(?i)" + next(iter(options)).replace("schedule", "stan")):
        wf.nuts(standard, **options)


def test_draws_stop_at_the_memory_limit():
    with pytest.raises(wf.LimitError, match="draws"):
        wf.nuts(standard, draws=10**9, limits=wf.Limits(memory=10**6))


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("phase", ["warmup", "draws"])
def test_ctrl_c_keeps_the_draws_so_far(phase, threads):
    reports = []

    def interrupt(done, total):
        reports.append(done)
        assert total > 10**12
        if done > 10_000:
            os.kill(os.getpid(), signal.SIGINT)

    before = len(os.listdir("/proc/self/task"))
    options = {phase: 10**12, "threads": threads, "progress": interrupt, "seed": 1}
    if phase == "warmup":
        with pytest.raises(KeyboardInterrupt):
            wf.nuts(standard, **options)
    else:
        with pytest.warns(wf.InferenceWarning, match="interrupted"):
            post = wf.nuts(standard, **options)
        unbroken = wf.nuts(standard, draws=len(post) // post.chains, seed=1)
        assert post.chains == 4
        assert np.array_equal(post["x"], unbroken["x"])
    assert sum(done > 10_000 for done in reports) == 1
    assert len(os.listdir("/proc/self/task")) == before


def test_other_python_threads_run_meanwhile():
    """The run can end only by a signal that another thread sends."""
    model = wf.compile(standard)
    timer = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        wf.nuts(model, warmup=10**12, progress=False)
