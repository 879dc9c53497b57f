"""CmdStan NUTS (-O3, stanc --O1), compiled afresh. $CMDSTAN names the installation."""

import logging
import tempfile
from pathlib import Path

import cmdstanpy

from nuts_common import DRAWS, POSTERIORS, WARMUP, Fit, load, measure, parser
from timing import children_cpu, versions


def main() -> None:
    args = parser().parse_args()
    logging.getLogger("cmdstanpy").disabled = True
    _, variables = POSTERIORS[args.workload]
    settings = Path(cmdstanpy.cmdstan_path(), "make", "local")
    native = settings.exists() and "-march=native" in settings.read_text()
    with tempfile.TemporaryDirectory() as folder:
        source, data = Path(folder, "model.stan"), str(Path(folder, "data.json"))
        source.write_text((Path(__file__).parent / "stan" / f"{args.workload}.stan").read_text())
        cmdstanpy.write_stan_json(data, load(args))
        model = cmdstanpy.CmdStanModel(stan_file=source, stanc_options={"O1": True})
        executable_s: list[float] = []  # per run, cold one first; no CSV parsing in Python

        def run(seed: int) -> Fit:
            before = children_cpu()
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
            executable_s.append(children_cpu() - before)
            table = fit.draws(inc_warmup=True)
            steps = table[..., fit.column_names.index("n_leapfrog__")]
            divergent = table[WARMUP:, :, fit.column_names.index("divergent__")]
            draws = {v: fit.stan_variable(v).reshape(args.chains, DRAWS, -1) for v in variables}
            return Fit(draws, int(steps.sum()), int(divergent.sum()))

        measure(
            "cmdstan-native" if native else "cmdstan",
            args,
            run,
            executable_cpu_s=executable_s,
            versions={"cmdstan": cmdstanpy.cmdstan_version(), **versions("cmdstanpy")},
        )


if __name__ == "__main__":
    main()
