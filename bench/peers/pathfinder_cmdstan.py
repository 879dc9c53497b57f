"""CmdStan's Pathfinder with its defaults. Only the executable's own CPU time counts."""

from typing import Any

from nuts_cmdstan import prepare
from pathfinder_common import DRAWS, PATHS, measure
from timing import children_cpu


def main() -> None:
    args, model, data = prepare()

    def run(seed: int) -> tuple[float, Any]:
        before = children_cpu()
        fit = model.pathfinder(data, num_paths=PATHS, draws=DRAWS, seed=seed)
        return children_cpu() - before, fit.stan_variables()

    measure("cmdstan", args, run)


if __name__ == "__main__":
    main()
