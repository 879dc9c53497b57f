"""nutpie on a PyMC model compiled with numba. Run through bench.sh for empty caches."""

from argparse import Namespace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import pytensor
import pytensor.tensor as pt

from nuts_common import DRAWS, POSTERIORS, WARMUP, Fit, load, measure, parser
from timing import versions

Data = dict[str, Any]


def schools(d: Data) -> None:
    raw = pm.Normal("theta_trans", shape=d["J"])
    mean = pm.Normal("mu", 0, 5) + pm.HalfCauchy("tau", 5) * raw
    pm.Normal("y", mean, d["sigma"], observed=d["y"])


def radon(d: Data) -> None:
    raw = pm.Normal("alpha_raw", shape=d["J"])
    level = pm.Normal("mu_alpha", 0, 10) + pm.HalfNormal("sigma_alpha") * raw
    mean = level[d["county_idx"] - 1] + pm.Normal("beta", 0, 10) * d["floor_measure"]
    pm.Normal("y", mean, pm.HalfNormal("sigma_y"), observed=d["log_radon"])


def wells(d: Data) -> None:
    x = np.column_stack([d["dist"] / 100, d["arsenic"]])
    logit = pm.Flat("alpha") + pt.dot(x, pm.Flat("beta", shape=2))
    pm.Bernoulli("y", logit_p=logit, observed=d["switched"])


def garch(d: Data) -> None:
    mu, alpha0, alpha1 = pm.Flat("mu"), pm.HalfFlat("alpha0"), pm.Uniform("alpha1")
    beta1 = pm.Uniform("beta1", 0, 1 - alpha1)
    pm.Potential("flat_on_triangle", pt.log1p(-alpha1))  # cancels the uniform's normaliser
    first = pt.as_tensor(np.float64(d["sigma1"] ** 2))
    rest = pytensor.scan(
        lambda shock, variance, beta: shock + beta * variance,
        sequences=[alpha0 + alpha1 * (d["y"][:-1] - mu) ** 2],
        outputs_info=[first],
        non_sequences=[beta1],
        return_updates=False,
    )
    pm.Normal("y", mu, pt.sqrt(pt.concatenate([first[None], rest])), observed=d["y"])


def diamonds(d: Data) -> None:
    x = d["X"][:, 1:] - d["X"][:, 1:].mean(axis=0)
    b = pm.Normal("b", shape=x.shape[1])
    mean = pm.StudentT("Intercept", nu=3, mu=8, sigma=10) + pt.dot(x, b)
    pm.Normal("y", mean, pm.HalfStudentT("sigma", nu=3, sigma=10), observed=d["Y"])


@cache
def compile_once(workload: str, data: Path) -> Any:
    build = {f.__name__: f for f in (schools, radon, wells, garch, diamonds)}[workload]
    with pm.Model() as model:
        build(load(Namespace(workload=workload, data=data)))
    return nutpie.compile_pymc_model(model, backend="numba")


def main() -> None:
    cli = parser()
    cli.add_argument("--low-rank", action="store_true", help="low-rank mass matrix adaptation")
    args = cli.parse_args()
    compiled = compile_once(args.workload, args.data)
    options = {"adaptation": "low_rank"} if args.low_rank else {}

    def run(seed: int) -> Fit:
        trace = nutpie.sample(
            compiled,
            draws=DRAWS,
            tune=WARMUP,
            chains=args.chains,
            cores=1,
            seed=seed,
            progress_bar=False,
            **options,
        )
        steps = trace.sample_stats["n_steps"].sum() + trace.warmup_sample_stats["n_steps"].sum()
        draws = {v: trace.posterior[v].values for v in POSTERIORS[args.workload][1]}
        return Fit(draws, int(steps), int(trace.sample_stats["diverging"].sum()))

    peer = "nutpie-low-rank" if args.low_rank else "nutpie"
    measure(peer, args, run, versions=versions("nutpie", "pymc", "pytensor", "numba"))


if __name__ == "__main__":
    main()
