"""worldfork's tempered SMC, measured as the peer is. tempering.py runs it."""

import worldfork as wf
from smc_common import PARTICLES, WORKLOADS, measure, parser
from worldfork import dist


def regression(x, tries, made, prior_sd):
    w = wf.sample("w", dist.Normal(0.0, prior_sd), shape=x.shape[1])
    wf.observe("made", dist.Binomial(tries, logits=x @ w), made)


def main():
    args = parser().parse_args()
    model = wf.compile(regression, *WORKLOADS[args.workload]())

    def run(seed):
        return wf.tempered_smc(model, particles=PARTICLES, seed=seed, progress=False).log_evidence

    measure("worldfork", args, run)


if __name__ == "__main__":
    main()
