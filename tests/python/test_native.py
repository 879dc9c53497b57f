"""Builds docs/examples/extension against this installation, and runs its models."""

import functools
import importlib
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import worldfork as wf
from worldfork import dist
from worldfork.native import NativeModel

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "extension"
YS = np.array([1.5, 2.0, 4.5])

# `level` is Gaussian: the drift, and then the three levels.
TIMES = np.arange(1, 4)
LEVELS = np.outer(TIMES, TIMES) + np.minimum.outer(TIMES, TIMES)
OBSERVED = LEVELS + np.eye(3)
DRIFT = TIMES @ np.linalg.solve(OBSERVED, YS)
DRIFT_SD = np.sqrt(1 - TIMES @ np.linalg.solve(OBSERVED, TIMES))
LAST = LEVELS[-1] @ np.linalg.solve(OBSERVED, YS)
LOG_EVIDENCE = stats.multivariate_normal(cov=OBSERVED).logpdf(YS)


def build(folder):
    for command in (
        ["-S", EXAMPLE, "-B", folder, f"-DPython_EXECUTABLE={sys.executable}"],
        ["--build", folder, "--parallel", "2"],
    ):
        done = subprocess.run(["cmake", *command], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def python_calls(action):
    calls = []
    sys.setprofile(lambda frame, event, argument: calls.append(event))
    try:
        action()
    finally:
        sys.setprofile(None)
    return len(calls)


def check_step_model(models):
    post = wf.smc(models.level, YS, particles=20_000, seed=1)
    assert post.engine == "steps"
    assert post.log_evidence == pytest.approx(LOG_EVIDENCE, abs=4 * post.stats["log_evidence_se"])
    assert post.mean() == pytest.approx(LAST, abs=0.05)
    assert post["x"].shape == (20_000, 3)
    assert "Engine: steps" in wf.explain(models.level, YS)

    # Each is worth over 400 independent draws.
    chains = {"draws": 2000, "chains": 2, "particles": 30}
    for method, options in (
        (wf.importance, {"particles": 10_000}),
        (wf.smc, {"particles": 2000, "smooth": 500}),
        (wf.smc, {"particles": 2000, "rejuvenate": 1}),
        (wf.particle_cascade, {"particles": 4000}),
        (wf.pimh, chains),
        (wf.pmmh, {"parameters": ["drift"], **chains}),
        (wf.particle_gibbs, chains),
        (wf.pgas, chains),
        (wf.ipmcmc, {"particles": 30, "draws": 1000, "warmup": 20, "chains": 1}),
        (wf.smc2, {"parameters": ["drift"], "parameter_particles": 1000, "particles": 20}),
        (wf.mh, {"draws": 4000, "chains": 2}),
    ):
        post = method(models.level, YS, seed=1, **options)
        assert post.mean("drift") == pytest.approx(DRIFT, abs=4 * DRIFT_SD / 20), method


def check_function_models(models):
    post = wf.nuts(models.mean, YS, seed=1)
    assert post.mean("mu") == pytest.approx(YS.sum() / 4, abs=4 * 0.5 / 30)
    assert np.array_equal(post.returns, post["mu"])

    # After one minute the line is max(0, arrivals - 3).
    rates, arrivals = np.linspace(0.5, 8, 2001), np.arange(60)[:, None]
    likelihood = stats.poisson.pmf(arrivals, rates) * stats.norm.pdf(2, (arrivals - 3).clip(0), 0.5)
    queue = functools.partial(models.queue, noise=0.5)
    post = wf.smc(queue, [2], particles=20_000, seed=1, limits=wf.Limits(replay=False))
    assert post.mean("rate") == pytest.approx(np.average(rates, weights=likelihood.sum(0)), abs=0.1)
    assert "Forks: by copying" in wf.explain(models.queue, [2])
    with pytest.raises(wf.errors.RecordingError, match="auto&"):
        wf.smc(models.queue, [2], engine="graph")
    with pytest.raises(wf.errors.NumericalError, match=r"\('length', 0\) at .*models.cpp"):
        wf.smc(models.queue, [2], -1.0)


def check_no_python_in_the_loop(models):
    for model in (models.level, models.queue, models.mean):
        few, many = (
            python_calls(functools.partial(wf.smc, model, YS, particles=n, progress=False))
            for n in (10, 5000)
        )
        assert many < few + 500


def check_as_a_function(models):
    assert isinstance(models.level(YS), float)
    assert isinstance(models.queue(YS), int)
    assert pickle.loads(pickle.dumps(models.level)) is models.level

    fixed = wf.smc(wf.fix(models.level, {"drift": 1.0}), YS[:1], particles=1000, seed=1)
    assert fixed.mean() == pytest.approx(1.25, abs=0.15)

    lines = wf.smc(wf.fix(models.queue, {"rate": 8.0}), [np.nan], particles=500, seed=1)
    assert lines.mean() == pytest.approx(5.02, abs=4 * 2.8 / 22)  # E max(0, Poisson(8) - 3)

    def outer():
        with wf.scope("inner"):
            mu = models.mean(YS)
        wf.observe("z", dist.Normal(mu, 0.5), 0.0)

    post = wf.smc(outer, particles=50_000, seed=1)
    assert post.engine == "graph"
    assert post.mean(("inner", "mu")) == pytest.approx(1, abs=0.05)


def check_the_workflow(models):
    assert wf.compile(models.level, YS).engine == "steps"
    options = {"chains": 2, "warmup": 10, "particles": 5, "seed": 1}
    first = wf.pgas(models.level, YS, draws=5, **options)
    more = wf.pgas(models.level, YS, draws=5, resume=first)
    whole = wf.pgas(models.level, YS, draws=10, **options)
    assert np.array_equal(more["drift"].reshape(2, 5), whole["drift"].reshape(2, 10)[:, 5:])
    with pytest.raises(wf.errors.ModelError, match="another model"):
        wf.pgas(models.mean, YS, resume=first)

    terms = wf.log_likelihood(models.level, YS, posterior=first)
    np.testing.assert_allclose(terms["y"], stats.norm.logpdf(YS, first["x"]))
    with pytest.raises(wf.errors.ModelError, match="randomness without a site"):
        wf.log_likelihood(models.queue, YS, posterior=wf.smc(models.queue, YS, seed=1), seed=1)
    with pytest.raises(TypeError, match="NaN, not None"):
        wf.smc(models.level, [1.0, None])


def test_the_example_module(tmp_path, monkeypatch):
    """One test, so that the module is built once however tests are spread over processes."""
    build(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    models = importlib.import_module("models")
    check_step_model(models)
    check_function_models(models)
    check_no_python_in_the_loop(models)
    check_as_a_function(models)
    check_the_workflow(models)

    path = os.pathsep.join(map(str, sys.path))
    script = subprocess.run(
        [sys.executable, EXAMPLE / "fit.py"],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert "drift" in script.stdout and script.returncode == 0, script.stderr


def test_a_module_built_for_another_version_is_refused():
    with pytest.raises(ImportError, match="build it again"):
        NativeModel(print, "models", "0.0.1")
