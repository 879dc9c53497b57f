"""The result of every algorithm serves the rest of the workflow."""

import pickle
import warnings
from functools import partial

import numpy as np
import pytest

import worldfork as wf
from worldfork import dist
from worldfork._nesting import ALGORITHMS

with warnings.catch_warnings(action="ignore"):  # its notice of the next version
    import arviz as az

YS = [0.5, None, 1.5]
CHAINS = {"draws": 40, "warmup": 40, "chains": 2}
FILTERS = {**CHAINS, "particles": 8}
OPTIONS = {
    **dict.fromkeys(("nuts", "hmc", "mh", "parallel_tempering"), CHAINS),
    **dict.fromkeys(("pimh", "particle_gibbs", "pgas", "ipmcmc"), FILTERS),
    **{
        name: {"particles": 50}
        for name in ("smc", "importance", "particle_cascade", "tempered_smc")
    },
    **{name: {} for name in ("find_map", "laplace", "pathfinder", "bbvi", "exact", "program")},
    "mcmc": {**CHAINS, "kernel": wf.kernels.prior()},
    "pmmh": {**FILTERS, "parameters": "m"},
    "smc2": {"particles": 8, "parameters": "m"},
    "counterfactual": {"interventions": {"m": 0}, "particles": 50},
}
# These take no model, or give no single fit.
OTHERS = {"predict", "log_likelihood", "steer", "coreset_smc", "replicate", "online"}


def model(ys, law):
    m = wf.sample("m", law)
    for t, y in enumerate(ys):
        wf.observe(("y", t), dist.Normal(m + wf.sample(("e", t), law), 1.0), y)


def weighted(context, *call):
    return context.initialise(wf.program.Tempered(*call, beta=1), particles=50).finish()


def test_the_table_is_whole():
    assert ALGORITHMS.keys() - OTHERS == OPTIONS.keys()


@pytest.mark.filterwarnings("ignore::worldfork.InferenceWarning")
@pytest.mark.parametrize("name", OPTIONS)
def test_a_fit_predicts_scores_and_exports(name, tmp_path):
    args = YS, dist.Bernoulli(0.5) if name == "exact" else dist.Normal(0.0, 1.0)
    fit = partial(wf.program.run, weighted) if name == "program" else getattr(wf, name)
    post = pickle.loads(pickle.dumps(fit(model, *args, seed=1, **OPTIONS[name])))
    ahead = wf.predict(model, *args, posterior=post)
    terms = wf.log_likelihood(model, *args, posterior=post)
    post.to_arviz(log_likelihood=terms, posterior_predictive=ahead).to_netcdf(
        tmp_path / "fit.nc", engine="h5netcdf"
    )
    tree = az.from_netcdf(tmp_path / "fit.nc")
    means = tree.posterior["m"].values[..., None] + tree.posterior["e"].values[..., [0, 2]]
    expected = dist.Normal(means, 1.0).log_prob(np.array([0.5, 1.5]))
    np.testing.assert_allclose(tree.log_likelihood["y"], expected)
    assert tree.posterior_predictive["y"].shape == tree.posterior["e"].shape
    assert np.array_equal(post.to_pandas()["m"], tree.posterior["m"].values.ravel())
    assert name in post._repr_html_()
