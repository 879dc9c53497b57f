"""Kernels on continuous latents, against exact moments; and what kernels refuse."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import worldfork as wf
from fixtures import gaussian, varying
from transitions import assert_mean
from worldfork import _core, dist, kernels
from worldfork.compiler import prepare

engines = pytest.mark.parametrize("engine", ["graph", "worlds"])


def run(kernel, model, engine="worlds", **options):
    defaults = {"draws": 4000, "warmup": 300, "chains": 1, "seed": 1}
    return wf.mcmc(model, kernel=kernel, engine=engine, **defaults | options)


def gamma():
    return wf.sample("x", dist.Gamma(3.0, rate=1.0))


def every_support():
    a = wf.sample("a", dist.Exponential(rate=1.0))
    wf.sample("b", dist.Uniform(0.0, a))
    wf.sample("below", dist.Truncated(dist.Normal(0.0, 1.0), high=0.0))
    w = wf.sample("w", dist.Dirichlet([1.0, 2.0, 3.0]))
    wf.observe("k", dist.Categorical(w), 0)
    p = wf.sample("p", dist.Beta(2.0, 1.0), shape=2)
    wf.observe("heads", dist.Binomial(3, p), np.array([0, 3]))


@pytest.mark.parametrize(
    ("kernel", "engine", "draws"),
    [
        (kernels.automatic(), "worlds", 2400),
        (kernels.automatic(), "graph", 10_000),
        (kernels.random_walk(), "graph", 10_000),
        (kernels.slice(), "graph", 4000),
        (kernels.block_random_walk(), "graph", 10_000),
    ],
)
def test_constrained_supports(kernel, engine, draws):
    post = run(kernel, every_support, engine, draws=draws)
    assert np.all(post["b"] < post["a"])
    assert_mean(post, post["b"], 0.5)
    assert_mean(post, post["below"], -np.sqrt(2 / np.pi))
    assert_mean(post, post["w"][:, 0], 2 / 7)
    assert_mean(post, post["p"][:, 0], 1 / 3)
    assert_mean(post, post["p"][:, 1], 5 / 6)


@engines
@pytest.mark.parametrize(
    "kernel",
    [
        kernels.prior(),
        kernels.random_walk(scale=1.0),
        kernels.slice(width=0.3),
        kernels.block_gibbs("mu", scale=1.0),
        kernels.custom("mu", lambda mu, _: dist.Normal(mu, 1.0), symmetric=True),
        kernels.custom("mu", lambda mu, _: dist.Normal(0.5 * mu + 0.7, 1.0)),
        kernels.delayed_acceptance("mu", lambda v: -0.5 * (v["mu"] - 2) ** 2, scale=1.0, steps=2),
    ],
)
def test_a_gaussian_posterior(kernel, engine):
    post = run(kernel, gaussian, engine)
    assert_mean(post, post["mu"], 0.5)
    assert_mean(post, (post["mu"] - 0.5) ** 2, 0.5)


@engines
def test_a_block_walk_on_a_simplex(engine):
    def model():
        wf.sample("w", dist.Dirichlet([1.5, 2.0, 6.5]))

    post = run(kernels.block_random_walk(), model, engine)
    assert_mean(post, post["w"][:, 0], 0.15)


def test_conjugate_draws_are_independent_and_need_a_graph():
    mu = run(kernels.conjugate(), gaussian, "graph")["mu"]
    assert abs(mu.mean() - 0.5) < 5 * np.sqrt(0.5 / len(mu))
    assert abs(np.corrcoef(mu[1:], mu[:-1])[0, 1]) < 5 / np.sqrt(len(mu))
    with pytest.raises(wf.UnsupportedError, match=r"'mu'.*no conjugate update"):
        run(kernels.conjugate(), gaussian)


def step_size(latents):
    wf.sample("u", dist.Normal(0.1, 0.8))


@engines
@pytest.mark.parametrize(("power", "mean"), [(1, 3), (0, 2)])
def test_an_involution_needs_its_jacobian(power, mean, engine):
    def scale(latents, drawn):
        u = drawn["u"]
        return kernels.Jump({"x": latents["x"] * np.exp(u)}, {"u": -u}, power * u)

    post = run(kernels.involutive(step_size, scale), gamma, engine)
    assert_mean(post, post["x"], mean)


@engines
@pytest.mark.parametrize(
    ("involution", "error", "words"),
    [
        (lambda x, u: ({"mu": x["mu"] + 1}, u, 0), wf.ModelError, "no involution.*'mu'"),
        (lambda x, u: ({}, {"u": u["u"] + 1}, 0), wf.ModelError, "no involution.*'u'"),
        (lambda x, u: ({}, u, 0.5), wf.ModelError, "must cancel"),
        (lambda x, u: ({}, u), wf.OptionError, "log Jacobian"),
        (lambda x, u: ({}, u, None), wf.OptionError, "Jacobian"),
        (lambda x, u: ({"y": 2.0}, u, 0), wf.ModelError, "'y'"),
        (lambda x, u: ({"mu": None}, u, 0), wf.ModelError, "removes 'mu'"),
        (lambda x, u: ({}, {}, 0), wf.ModelError, "draws 'u'"),
        (lambda x, u: ({}, u | {"v": 1}, 0), wf.ModelError, "returns 'v'"),
    ],
)
def test_faulty_involutions(involution, error, words, engine):
    with pytest.raises(error, match=words):
        run(kernels.involutive(step_size, involution), gaussian, engine)


def switched():
    b = wf.sample("b", dist.Bernoulli(0.3))
    x = wf.sample("x", dist.Normal(2.0 * b, 1.0))
    wf.observe("y", dist.Normal(x, 1.0), 2.0)


@pytest.mark.parametrize(
    "gradient", [kernels.nuts(), kernels.hmc("x", steps=3), kernels.hmc(step_size=0.3, steps=3)]
)
def test_gradients_within_gibbs(gradient):
    post = run(kernels.mixture(gradient, kernels.gibbs("b")), switched, "graph", draws=20_000)
    p = 0.3 / (0.3 + 0.7 * np.exp(-1))
    assert_mean(post, post["b"], p)
    assert_mean(post, post["x"], 1 + p)
    tuned = post.stats["step_size"][post.stats["n_steps"] > 0]
    assert "tree_depth" not in post.stats or len(set(tuned)) == 1


def test_an_incomplete_block_is_corrected_by_the_model():
    block = dist.Block(1, value_and_gradient=lambda x: (-0.5 * x @ x, -x))

    def model():
        wf.observe("y", dist.Normal(wf.sample("x", block), 1.0), np.ones(1))

    post = run(kernels.hmc(steps=3), model, draws=1200, warmup=100)
    assert_mean(post, post["x"], 0.5)
    assert_mean(post, (post["x"] - 0.5) ** 2, 0.5)


@engines
def test_a_move_repeats_from_its_key(engine):
    stepper = _core.Stepper(prepare(switched, (), engine).native, kernels.automatic())
    ends = [stepper.step({"b": 1, "x": 0.5}, None, key % 10)["x"] for key in range(20)]
    assert ends[:10] == ends[10:]
    assert len(set(ends)) > 1


class Sampler(dist.Distribution):
    def __init__(self, centre):
        self.centre = centre

    def sample(self, rng, shape):
        return self.centre + rng.uniform(-2, 2, shape)


@engines
def test_a_proposal_needs_a_density_or_symmetry(engine):
    def jitter(mu, latents):
        return Sampler(mu)

    with pytest.raises(wf.OptionError, match=r"jitter has no density"):
        run(kernels.custom("mu", jitter), gaussian, engine)
    with pytest.raises(wf.OptionError, match=r"<lambda> returned .*no density"):
        run(kernels.custom("mu", lambda mu, _: mu + 1), gaussian, engine)
    post = run(kernels.custom("mu", jitter, symmetric=True), gaussian, engine, draws=2000)
    assert_mean(post, post["mu"], 0.5)


def test_latents_last_for_one_call():
    seen = []

    def propose(mu, latents):
        seen.append(latents)
        assert dict(latents) == {"mu": mu}
        assert "y" not in latents
        return dist.Normal(mu, 1.0)

    run(kernels.custom("mu", propose), gaussian, draws=2, warmup=0)
    with pytest.raises(wf.StateError):
        seen[0]["mu"]


def flat():
    wf.observe("y", dist.Normal(wf.sample("m", dist.Flat()), 1.0), 1.0)


def threshold():
    if wf.sample("x", dist.Normal(0.0, 1.0)) > 0:
        wf.sample("more", dist.Normal(0.0, 1.0))


@pytest.mark.parametrize(
    ("kernel", "model", "error", "words"),
    [
        (kernels.gibbs(), varying, wf.UnsupportedError, "'b'.*which other latents"),
        (kernels.slice(), threshold, wf.UnsupportedError, "'x'.*which other latents"),
        (kernels.gibbs(), gaussian, wf.UnsupportedError, "'mu'.*finite support"),
        (kernels.slice(), switched, wf.UnsupportedError, "'b'.*continuous"),
        (kernels.block_gibbs(True, scale=1), switched, wf.UnsupportedError, "'b'.*Gaussian steps"),
        (kernels.prior(), flat, wf.UnsupportedError, "'m'.*cannot be drawn"),
        (kernels.nuts(), gaussian, wf.UnsupportedError, "'mu'.*no gradient"),
        (kernels.prior(["mu", "Mu"]), gaussian, wf.OptionError, "prior names 'Mu'"),
        (kernels.slice("y"), gaussian, wf.OptionError, "slice names 'y'"),
        (kernels.prior(wf.select.none()), gaussian, wf.OptionError, "prior matched no latent"),
        (
            kernels.delayed_acceptance("mu", lambda _: -np.inf),
            gaussian,
            wf.NumericalError,
            "'mu'.*must be finite",
        ),
        (
            kernels.custom("mu", lambda *_: dist.Poisson(1.0)),
            gaussian,
            wf.OptionError,
            "'mu'.*cannot draw it from Poisson",
        ),
    ],
)
def test_refusals_name_the_site(kernel, model, error, words):
    with pytest.raises(error, match=words):
        run(kernel, model, draws=50, warmup=0)


@pytest.mark.parametrize(
    "make",
    [
        lambda: kernels.random_walk(scale=0),
        lambda: kernels.slice(width=np.nan),
        lambda: kernels.prior(scan="all"),
        lambda: kernels.cycle(),
        lambda: kernels.cycle([kernels.prior()]),
        lambda: kernels.mixture(kernels.prior(), weights=[1, 2]),
        lambda: kernels.mixture(kernels.prior(), weights=[-1]),
        lambda: kernels.nuts(step_size=0.1, target_accept=0.9),
        lambda: kernels.custom("mu", dist.Normal(0, 1)),
        lambda: wf.mcmc(gaussian, kernel=kernels.prior),
    ],
)
def test_bad_options(make):
    with pytest.raises(wf.OptionError):
        make()


def test_the_changepoint_example_keeps_its_prior():
    path = Path(__file__).parents[3] / "docs" / "examples" / "coal_changepoints.py"
    example = runpy.run_path(str(path))

    def without_data():
        k = wf.sample("k", dist.Poisson(1.0))
        wf.sample("changes", dist.Uniform(example["START"], example["END"]), shape=k)
        return wf.sample("rates", dist.Gamma(2.0, rate=0.5), shape=k + 1)[0]

    post = run(example["KERNEL"], without_data, keep="k")
    assert_mean(post, post["k"], 1)
    assert_mean(post, post.returns, 4)


def test_an_involution_that_fails_only_rarely_is_refused():
    def model():
        wf.sample("x", dist.Normal(0.0, 1.0))

    def step(latents):
        wf.sample("u", dist.Normal(0.0, 1.0))

    def shift(latents, drawn):
        back = -drawn["u"] if abs(drawn["u"]) < 3 else drawn["u"]
        return {"x": latents["x"] + drawn["u"]}, {"u": back}, 0.0

    with pytest.raises(wf.ModelError, match="no involution"):
        wf.mcmc(model, kernel=kernels.involutive(step, shift), chains=1, seed=1)


def up_to_three_parts():
    for i in range(wf.sample("n", dist.DiscreteUniform(1, 3))):
        wf.sample(("part", i), dist.Gamma(0.2, scale=1e15))


def split_or_not(latents):
    if wf.sample("split", dist.Bernoulli(0.5 if latents["n"] > 1 else 1.0)):
        wf.sample("share", dist.Uniform(0.0, 1.0))


def split_or_merge(latents, drawn):
    n = latents["n"]
    last = latents["part", n - 1]
    if drawn["split"]:
        first = last * drawn["share"]
        values = {"n": n + 1, ("part", n - 1): first, ("part", n): last - first}
        return kernels.Jump(values, {"split": False}, np.log(last))
    whole = latents["part", n - 2] + last
    values = {"n": n - 1, ("part", n - 2): whole, ("part", n - 1): None}
    return kernels.Jump(values, {"split": True, "share": 1 - last / whole}, -np.log(whole))


@pytest.mark.parametrize("engine", ["graph", "worlds"])
def test_a_jump_may_leave_the_prior_and_lose_digits_to_cancellation(engine):
    kernel = kernels.cycle(kernels.involutive(split_or_not, split_or_merge), kernels.prior("part"))
    options = {"chains": 1, "draws": 2000, "warmup": 0, "seed": 1, "engine": engine}
    post = wf.mcmc(up_to_three_parts, kernel=kernel, **options)
    assert post.mean("n") == pytest.approx(2, abs=0.2)

    stray = kernels.involutive(lambda _: None, lambda *_: kernels.Jump({("part", 3): 1.0}, {}, 0))
    with pytest.raises(wf.ModelError, match="has no latent of that name"):
        wf.mcmc(up_to_three_parts, kernel=stray, **options)
