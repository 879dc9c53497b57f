"""The grammar of `kinds_models.py` in Pyro, by importance sampling from the prior.

It does less than `pyro.infer.Importance`, which runs the model twice and scores every site: there
is one trace for each particle, and only the observation is scored. Validation and gradients are
off, and the fixed distributions are built once.

Usage: kinds_pyro.py grammar SIZE SECONDS
"""

import itertools
import math
import sys

import pyro
import torch
from pyro import distributions as dist

import kinds_data as k
from timing import emit, repeat

torch.set_default_dtype(torch.float64)
pyro.enable_validation(False)
RULE, DIGIT = dist.Categorical(torch.tensor(k.RULES)), dist.Categorical(torch.ones(10))
SD = torch.tensor(2.0)


def grammar(target):
    names = map(str, itertools.count())

    def expression(depth):
        rule = pyro.sample(next(names), RULE).item() if depth < 8 else 2
        if rule == 2:
            return pyro.sample(next(names), DIGIT).item()
        left, right = expression(depth + 1), expression(depth + 1)
        return left + right if rule == 0 else min(left * right, 1000)

    pyro.sample("value", dist.Normal(torch.tensor(float(expression(0))), SD), obs=target)


@torch.inference_mode()
def log_evidence(target, particles, seed):
    pyro.set_rng_seed(seed)
    traced = pyro.poutine.trace(grammar)
    sites = (traced.get_trace(target).nodes["value"] for _ in range(particles))
    log_weights = torch.stack([site["fn"].log_prob(target) for site in sites])
    return log_weights.logsumexp(0).item() - math.log(particles)


def main():
    kind, size, seconds = sys.argv[1:]
    target, particles = torch.tensor(*k.data(kind, size)), k.PARTICLES[size]
    # Seed 0 is the warm-up, for which a few particles do.
    time, answer = repeat(
        lambda seed: log_evidence(target, particles if seed else 10, seed), float(seconds), least=2
    )
    emit(peer="Pyro", seconds=time, answer=answer)


if __name__ == "__main__":
    main()
