"""CmdStan NUTS (-O3, stanc --O1), from a conda environment."""

import argparse
import logging
import os
from pathlib import Path

import cmdstanpy

from nuts_common import DRAWS, POSTERIORS, WARMUP, Fit, load, measure, parser


def prepare() -> tuple[argparse.Namespace, cmdstanpy.CmdStanModel, str]:
    """The options, the model and its data file. The build folder keeps the executable."""
    cli = parser()
    cli.add_argument("--stan", type=Path, required=True, help="the conda environment")
    cli.add_argument("--build", type=Path, required=True)
    args = cli.parse_args()
    logging.getLogger("cmdstanpy").disabled = True
    tools = args.stan.resolve() / "bin"
    os.environ["PATH"] = f"{tools}{os.pathsep}{os.environ['PATH']}"
    os.environ |= {"CMDSTAN": str(tools / "cmdstan"), "CXX": "x86_64-conda-linux-gnu-c++"}
    source = args.build / "stan" / f"{args.workload}.stan"
    text = (Path(__file__).parent / "stan" / source.name).read_text()
    if not source.exists() or source.read_text() != text:
        source.parent.mkdir(parents=True, exist_ok=True)
        source.write_text(text)
    data = str(source.with_suffix(".json"))
    cmdstanpy.write_stan_json(data, load(args))
    return args, cmdstanpy.CmdStanModel(stan_file=source, stanc_options={"O1": True}), data


def main() -> None:
    args, model, data = prepare()
    _, variables = POSTERIORS[args.workload]

    def run(seed: int) -> Fit:
        fit = model.sample(
            data,
            chains=args.chains,
            parallel_chains=1,
            iter_warmup=WARMUP,
            iter_sampling=DRAWS,
            save_warmup=True,  # the only way to count warm-up leapfrogs
            seed=seed,
            show_progress=False,
        )
        table = fit.draws(inc_warmup=True)
        steps = table[..., fit.column_names.index("n_leapfrog__")]
        divergent = table[WARMUP:, :, fit.column_names.index("divergent__")]
        draws = {v: fit.stan_variable(v).reshape(args.chains, DRAWS, -1) for v in variables}
        return Fit(draws, int(steps.sum()), int(divergent.sum()))

    measure("cmdstan", args, run)


if __name__ == "__main__":
    main()
