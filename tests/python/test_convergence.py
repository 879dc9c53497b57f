"""The diagnostics in a chain's summary, and the warnings."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import signal

import worldfork as wf
from worldfork import dist
from worldfork._convergence import diagnose, warnings_of


def autoregression(rho, chains=4, draws=20_000):
    noise = np.random.default_rng(1).normal(size=(chains, draws)) * np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], noise).ravel()


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
@pytest.mark.parametrize("chains", [1, 4])
def test_diagnostics_of_autoregressions(chains, scale):
    rhos = np.array([0.0, 0.6])
    values = np.column_stack([autoregression(rho, chains) for rho in rhos]) * scale
    found = diagnose(values, chains)
    ess = len(values) * (1 - rhos) / (1 + rhos)
    assert found["ess_bulk"] == pytest.approx(ess, rel=0.15)
    assert found["mcse_mean"] / scale == pytest.approx(ess**-0.5, rel=0.1)
    ess_of_squares = len(values) * (1 - rhos**2) / (1 + rhos**2)
    assert found["mcse_sd"] / scale == pytest.approx((2 * ess_of_squares) ** -0.5, rel=0.1)
    assert found["r_hat"] == pytest.approx(1, abs=0.002)
    assert not list(warnings_of([(["a", "b"], found)], chains))


@pytest.mark.parametrize(("chains", "draws"), [(2, 12), (4, 50), (3, 1400)])
def test_diagnostics_agree_with_arviz(chains, draws):
    stats = pytest.importorskip("arviz_stats.base").array_stats
    base = [autoregression(rho, chains, draws) for rho in (-0.7, 0, 0.9, 0.999)]
    apart = np.repeat(np.arange(chains), draws)
    series = [
        *base,
        np.exp(3 * base[2]),
        np.round(2 * base[2]),
        base[1] + apart,
        base[1] * 3**apart,
    ]
    series = np.round(np.multiply(series, 2**20))  # so that distances from the median tie exactly
    found = diagnose(series.T, chains)
    x = np.reshape(series, (-1, chains, draws))
    assert found["mcse_mean"] == pytest.approx(stats.mcse(x, method="mean"))
    assert found["ess_bulk"] == pytest.approx(stats.ess(x, method="bulk"))
    assert found["ess_tail"] == pytest.approx(stats.ess(x, method="tail", prob=(0.05, 0.95)))
    assert found["r_hat"] == pytest.approx(stats.rhat(x))


def test_a_huge_first_draw_does_not_hide_that_the_chains_disagree():
    values = autoregression(0, draws=200) + np.repeat(np.arange(4), 200)
    values[0] = 100
    near = diagnose(values, 4)
    values[0] = 1e30
    far = diagnose(values, 4)
    assert near["r_hat"] > 1.3
    for title in ("r_hat", "ess_bulk", "ess_tail"):
        assert far[title] == near[title]


def test_constant_and_partly_absent_entries_have_no_diagnostics():
    values = np.ma.column_stack([np.ones(400), *[autoregression(0, draws=100)] * 2])
    values[5, 1] = np.ma.masked
    assert np.isnan(diagnose(values, 4)["r_hat"]).tolist() == [True, True, False]


@pytest.mark.parametrize("fault", ["level", "spread", "slow"])
def test_one_bad_entry_is_found_among_very_many(fault):
    values = np.random.default_rng(1).normal(size=(2000, 1100))
    values[:, 5] = 0
    bad = values[:, 777]
    if fault == "level":
        bad[:500] += 1
    elif fault == "spread":
        bad[:500] *= 3
    else:
        bad[:] = autoregression(0.95, draws=500)
    labels = [f"x[{i}]" for i in range(1100)]
    first, *_ = warnings_of([(labels, diagnose(values, 4))], 4)
    assert "for x[777]" in first


def test_a_good_run_has_every_column_and_no_warning(recwarn):
    post = wf.nuts(lambda: wf.sample("x", dist.Normal(3, 2), shape=2), seed=1)
    row = post.summary()["x[1]"]
    assert abs(row["mean"] - 3) < 4 * row["mcse_mean"] < 0.3
    assert abs(row["sd"] - 2) < 4 * row["mcse_sd"] < 0.3
    assert min(row["ess_bulk"], row["ess_tail"]) > 1000
    assert "4 chains, divergences: 0" in repr(post)
    assert not post.warnings
    assert not recwarn
    assert "r_hat" not in post.resample(100).summary().columns


def test_chains_in_different_modes_warn_and_name_the_site():
    def model():
        wf.sample("fine", dist.Normal(0, 1))
        wf.sample("split", dist.Mixture([0.5, 0.5], [dist.Normal(-50, 1), dist.Normal(50, 1)]))

    with pytest.warns(wf.InferenceWarning, match="not converged"):
        post = wf.nuts(model, chains=2, init=[{"split": -50}, {"split": 50}], seed=1)
    assert "for split" in repr(post)
    assert any("R-hat is above" in warning for warning in post.warnings)
    assert any("ESS is below" in warning for warning in post.warnings)


@pytest.mark.filterwarnings("ignore:.*(converged|max_depth)")
def test_a_funnel_warns_of_divergences():
    def funnel():
        wf.sample("x", dist.Normal(0, np.exp(wf.sample("v", dist.Normal(0, 3)))))

    with pytest.warns(wf.InferenceWarning, match="divergence"):
        post = wf.nuts(funnel, seed=1)
    assert post.stats["divergences"] == post.stats["diverging"].sum() > 0


def test_divergences_where_the_model_has_no_density_name_the_site():
    def model():
        wf.factor("logarithm", np.log(wf.sample("x", dist.Normal(0, 1))))

    with pytest.warns(wf.InferenceWarning, match="divergence.*'logarithm'.*NaN"):
        wf.nuts(model, seed=1)


def test_sampling_and_printing_import_nothing_slow():
    code = (
        "import sys, worldfork as wf;"
        "print(wf.nuts(lambda: wf.sample('x', wf.dist.Normal(0, 1))));"
        "assert not {'arviz_stats', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
