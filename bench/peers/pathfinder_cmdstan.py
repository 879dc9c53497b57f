"""CmdStan's Pathfinder with its defaults. Only the executable's own CPU time counts."""

import logging
import tempfile
from pathlib import Path
from typing import Any

import cmdstanpy

from nuts_common import load, parser
from pathfinder_common import DRAWS, PATHS, measure
from timing import children_cpu


def main() -> None:
    options = parser()
    options.add_argument("--build", type=Path, help="a folder that keeps the executables")
    args = options.parse_args()
    logging.getLogger("cmdstanpy").disabled = True
    with tempfile.TemporaryDirectory() as folder:
        source = Path(args.build or folder, f"{args.workload}.stan")
        if not source.exists():
            source.write_text((Path(__file__).parent / "stan" / source.name).read_text())
        model = cmdstanpy.CmdStanModel(stan_file=source, stanc_options={"O1": True})
        data = str(Path(folder, "data.json"))
        cmdstanpy.write_stan_json(data, load(args))

        def run(seed: int) -> tuple[float, Any]:
            before = children_cpu()
            fit = model.pathfinder(data, num_paths=PATHS, draws=DRAWS, seed=seed)
            return children_cpu() - before, fit.stan_variables()

        measure("cmdstan", args, run)


if __name__ == "__main__":
    main()
