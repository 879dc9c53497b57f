"""worldfork's NUTS, measured as the peers are. nuts.py runs it, with peers/ on the path."""

import warnings

import posteriors
import worldfork as wf
from nuts_common import DRAWS, POSTERIORS, WARMUP, Fit, load, measure, parser


def main() -> None:
    args = parser().parse_args()
    warnings.simplefilter("ignore", wf.InferenceWarning)  # divergences are counted below
    name, variables = POSTERIORS[args.workload]
    model = posteriors.compiled(name, load(args))

    def run(seed: int) -> Fit:
        post = wf.nuts(
            model, draws=DRAWS, warmup=WARMUP, chains=args.chains, seed=seed, progress=False
        )
        draws = {v: post[v].reshape(args.chains, DRAWS, -1) for v in variables}
        return Fit(draws, post.stats["leapfrogs"], post.stats["divergences"])

    measure("worldfork", args, run)


if __name__ == "__main__":
    main()
