import math
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import fixtures
import tempering_models as models
import worldfork as wf
from worldfork import dist, kernels
from worldfork.program import Tempered, run
from worldfork.worlds._system import current

engines = pytest.mark.parametrize("engine", ["graph", "worlds"])


@pytest.fixture(scope="module")
def tempered():
    """The manual's program."""
    page = (Path(__file__).parents[3] / "docs" / "programs.md").read_text()
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], names)
    return names["tempered"]


def on(model, function, *args, particles=20, beta=0.0, **options):
    target = Tempered(model, *args, beta=beta)
    return run(lambda c: function(c.initialise(target, particles=particles)), seed=1, **options)


def assert_mean(samples, expected, most):
    bound = stats.t.isf(5e-5, len(samples) - 1)
    assert abs(np.mean(samples) - expected) <= bound * stats.sem(samples) + 1e-9 < most


def blocked():
    return wf.sample("x", models.block())[0]


CASES = {**models.EXACT, fixtures.varying: (1.25, math.log(2)), blocked: (3.0, math.log(7))}


@pytest.mark.parametrize(
    ("model", "engine", "particles"),
    [(model, "auto", 300) for model in models.EXACT if model is not models.mixture]
    + [(model, "worlds", 60) for model in (models.walled, fixtures.varying, blocked)],
)
def test_the_manuals_tempered_smc_is_exact(tempered, model, engine, particles):
    compiled, (mean, log_evidence) = wf.compile(model, engine=engine), CASES[model]
    sampler = partial(tempered, particles=particles, steps=3)
    posts = [run(sampler, compiled, seed=seed) for seed in range(12)]
    assert_mean([post.mean() for post in posts], mean, 0.4 * max(mean, 1))
    assert_mean([math.exp(post.stats["log_mass"] - log_evidence) for post in posts], 1, 0.8)
    assert posts[0].engine == compiled.engine and posts[0].stats["contract"].adaptive


def test_it_agrees_with_the_built_in_method(tempered):
    compiled = wf.compile(models.count)
    mine = [run(tempered, compiled, seed=seed) for seed in range(12)]
    built_in = [wf.tempered_smc(compiled, seed=seed) for seed in range(12)]
    pairs = list(zip(mine, built_in, strict=True))
    assert_mean([a.mean() - b.mean() for a, b in pairs], 0, 0.3)
    assert_mean([a.stats["log_mass"] - b.log_evidence for a, b in pairs], 0, 0.4)
    stages = [sum(step.operation == "advance" for step in a.stats["history"]) for a in mine]
    assert abs(np.mean(stages) - np.mean([len(b.stats["steps"]) for b in built_in])) < 1


@engines
@pytest.mark.parametrize("beta", [0.0, 0.3])
def test_moves_keep_the_tempered_gaussian(engine, beta):
    def sampler(first):
        second = first.resample().move(kernels.random_walk(scale=1.5), 4)
        assert second.log_mass == first.log_mass
        np.testing.assert_allclose(second.log_likelihoods, stats.norm.logpdf(1, second["mu"]))
        return second.finish()

    post = on(fixtures.gaussian, sampler, particles=1500, beta=beta, engine=engine)
    law = stats.norm(beta / (1 + beta), (1 + beta) ** -0.5)
    assert stats.kstest(post["mu"], law.cdf).pvalue > 1e-4
    assert post.stats["beta"] == beta and not post.stats["contract"].adaptive


@engines
def test_a_pilot_gives_a_kernel_that_leaves_the_mass_unbiased(engine):
    def sampler(context):
        half = Tempered(fixtures.gaussian, beta=0.5)
        kernel = context.initialise(half, particles=50).tune(kernels.random_walk())
        starts = (context.initialise(half.at(0), particles=3) for _ in range(300))
        ends = [p.advance(half).resample().move(kernel).advance(1) for p in starts]
        assert not ends[0].contract.adaptive
        return np.exp([end.log_mass - models.G_EVIDENCE for end in ends])

    assert_mean(run(sampler, seed=1, engine=engine), 1, 0.12)


def unit():
    x = wf.sample("x", dist.Uniform(0.0, 1.0))
    wf.factor("tilt", np.log(3 * x**2))


def step(restricted, h=0.6):
    def backward(latents):
        x = latents["x"]
        low, high = (max(-h, -x), min(h, 1 - x)) if restricted else (-h, h)
        wf.sample("u", dist.Uniform(low, high))

    return kernels.smcp3(
        lambda latents: wf.sample("u", dist.Uniform(-h, h)),
        backward,
        lambda latents, drawn: ({"x": latents["x"] + drawn["u"]}, {"u": -drawn["u"]}, 0.0),
    )


@engines
@pytest.mark.parametrize(
    ("restricted", "beta", "mass"), [(False, 0, 0.7), (True, 0, 1), (True, 1, 1)]
)
def test_a_backward_kernel_loses_what_it_leads_outside_the_support(engine, restricted, beta, mass):
    def sampler(first):
        second = first.transport(step(restricted), beta)
        ratios = second.weights * len(second) * math.exp(second.log_mass)
        with pytest.raises(wf.ZeroWeightError, match="resample first"):
            second.transport(step(restricted))
        return ratios, second.finish()

    ratios, post = on(unit, sampler, particles=2000, engine=engine)
    assert_mean(ratios, mass, 0.15)
    assert len(post) == np.count_nonzero(ratios)
    assert post.mean("x") == pytest.approx(0.75 if beta else 0.5, abs=0.04)


def test_a_transport_changes_dimension():
    def model():
        if wf.sample("b", dist.Bernoulli(0.2)):
            wf.sample("x", dist.Normal(0.0, 2.0))

    def auxiliary(latents):
        if not latents["b"]:
            wf.sample("u", dist.Normal(0.0, 1.0))

    def flip(latents, drawn):
        if latents["b"]:
            return {"b": 0, "x": None}, {"u": latents["x"] / 2}, -math.log(2)
        return {"b": 1, "x": 2 * drawn["u"]}, {}, math.log(2)

    def sampler(first):
        before = first["b"].astype(bool)
        second = first.transport(kernels.smcp3(auxiliary, auxiliary, flip))
        np.testing.assert_array_equal(np.ma.getmaskarray(second["x"]), before)
        ratios = second.weights * len(second) * math.exp(second.log_mass)
        np.testing.assert_allclose(ratios, np.where(before, 4, 0.25))

    on(model, sampler, particles=50)


def test_advancing_runs_no_model_code_and_the_graph_none_at_all(tempered):
    calls = wf.shared([])

    def model(calls):
        calls.append(1)
        return fixtures.gaussian()

    def sampler(first):
        before = len(calls)
        first.advance(0.5).advance(1)
        assert len(calls) == before >= 20

    on(model, sampler, calls, engine="worlds")
    compiled = wf.compile(model, calls, engine="graph")
    calls.clear()
    assert run(tempered, compiled).engine == "graph" and not calls


OPERATIONS = [
    lambda p: p.advance(0.5),
    lambda p: p.resample(),
    lambda p: p.move(kernels.prior()),
    lambda p: p.transport(step(True)),
    lambda p: p.finish(),
]


@engines
@pytest.mark.parametrize("operation", OPERATIONS)
def test_every_operation_but_fork_consumes_a_version(engine, operation):
    def sampler(first):
        twin, before = first.fork(), first["x"]
        operation(first)
        for again in [*OPERATIONS, lambda p: p.fork(), lambda p: p.tune(), lambda p: p["x"]]:
            with pytest.raises(wf.StateError, match=r"stale|closed"):
                again(first)
        np.testing.assert_array_equal(twin["x"], before)

    on(unit, sampler, engine=engine)


@engines
def test_forks_have_streams_of_their_own(engine):
    def with_forks(first):
        return [p.move(kernels.prior())["x"] for p in (first.fork(), first.fork(), first)]

    moved = on(unit, with_forks, engine=engine)
    assert len(np.unique(moved)) == 60
    alone = on(unit, lambda first: first.move(kernels.prior())["x"], engine=engine, threads=1)
    np.testing.assert_array_equal(moved[-1], alone)


@engines
def test_concurrent_use_is_refused_and_a_failure_disables(engine):
    def sampler(first):
        twin = first.fork()

        def propose(value, latents):
            for population in (first, twin):
                with pytest.raises(wf.StateError, match="in use"):
                    population.resample()
            raise OSError("injected")

        with ThreadPoolExecutor(1) as pool, pytest.raises(wf.StateError, match="thread"):
            pool.submit(first.resample).result()
        with pytest.raises(OSError, match="injected"):
            first.move(kernels.custom("x", propose))
        with pytest.raises(wf.StateError, match="disabled, since a step failed with OSError"):
            first.finish()
        return twin.move(kernels.prior()).finish()

    assert len(on(unit, sampler, engine=engine)) == 20


def test_traces_are_freed_when_no_live_population_reaches_them():
    held = []

    def sampler(context):
        canon = current.get().native
        stale = context.initialise(Tempered(unit), particles=10)
        newest = stale.advance(1)
        twin = newest.fork()
        assert canon.live == 20
        twin = twin.resample(3)
        assert canon.live == 13
        del newest
        assert canon.live == 3
        post = twin.fork().finish()
        assert canon.live == 3
        held.extend([canon, twin, stale])
        return post

    post = run(sampler, engine="worlds", budget={"tokens": 1})
    assert held[0].live == 0 and post["x"].shape == (3,)
    with pytest.raises(wf.StateError, match="has ended"):
        held[1].finish()


@engines
def test_a_refusal_leaves_the_population_usable(engine):
    def sampler(first):
        early = first.tune()
        second = first.advance(0.5)
        for operation, message in [
            (lambda: second.advance(0.4), "cannot be lowered"),
            (lambda: second.transport(step(True), 0.4), "cannot be lowered"),
            (lambda: second.advance(1.5), "from 0 to 1"),
            (lambda: second.advance(math.nan), "from 0 to 1"),
            (lambda: second.advance(Tempered(fixtures.gaussian, beta=1)), "not derived"),
            (lambda: second.move(early), "another target"),
            (lambda: second.move(kernels.nuts()), "tune"),
            (lambda: second.move(print), "wf.kernels"),
            (lambda: second.move(kernels.prior(), 0), "steps"),
            (lambda: second.next_beta(1), "target_ess"),
        ]:
            with pytest.raises(wf.OptionError, match=message):
                operation()
        with pytest.raises(wf.OptionError, match="transport"):
            second.fork().move(step(True))
        with pytest.raises(wf.OptionError, match="typo"):
            second.fork().move(kernels.prior("typo")).finish()
        return second.finish()

    assert on(unit, sampler, engine=engine).stats["target"] == "unit at β = 0.5"


@engines
def test_zero_mass_names_the_site(engine):
    def impossible():
        wf.observe("y", dist.Uniform(0.0, wf.sample("x", dist.Uniform(1.0, 2.0))), 3.0)

    def sampler(first):
        second = first.advance(1)
        assert second.log_mass == -math.inf and second.ess == 0 and not second.weights.any()
        for operation in [*OPERATIONS[1:], lambda p: p.tune(), lambda p: p.next_beta()]:
            with pytest.raises(wf.ZeroWeightError, match=r"since initialise.*\by\b"):
                operation(second)

    on(impossible, sampler, engine=engine)


@engines
def test_a_weighted_result_holds_the_kept_sites_of_possible_runs(engine):
    post = on(models.walled, lambda p: p.finish(), particles=200, engine=engine, keep="root")
    assert post.names == ["root"] and 10 < len(post) < 60
    np.testing.assert_allclose(post["root"], np.sqrt(post.returns - 1))
    assert post.stats["log_mass"] == pytest.approx(math.log(len(post) / 200))


def test_a_program_nests_in_a_model(tempered):
    def outer():
        return run(partial(tempered, particles=20, steps=1), fixtures.gaussian).mean()

    a, b = (wf.importance(outer, particles=3, seed=1) for _ in range(2))
    assert a.stats["nested"] == "approximate" and len(set(a.returns)) == 3
    np.testing.assert_array_equal(a.returns, b.returns)


def test_finish_warns_of_weights_that_collapsed_before_a_resampling():
    def far():
        wf.observe("y", dist.Normal(wf.sample("mu", dist.Normal(0.0, 1.0)), 0.05), 6.0)

    with pytest.warns(wf.InferenceWarning, match="of 1,000 particles at advance"):
        run(lambda c: c.initialise(Tempered(far)).advance(1).resample().finish(), seed=1)
