"""Steering distilgpt2 against best-of-N at equal tokens, and the library's share of the time."""

import runpy
from pathlib import Path
from statistics import median

import numpy as np

import worldfork as wf
from harness import Table, duration
from timing import clock

EXAMPLE = runpy.run_path(f"{Path(__file__).parents[1]}/docs/examples/steer_language_model.py")
PARTICLES, LENGTHS, SEEDS = 8, [8, 16], 10
extend = EXAMPLE["Writer"].extend.__wrapped__


def best_of_n(writer, allowed, length, tokens, seed):
    """Whether any of the independent texts that `tokens` pay for meets the constraint."""
    rng = np.random.default_rng(seed)
    texts = [EXAMPLE["Text"]()] * (tokens // length)
    good = np.ones(len(texts), bool)
    for _ in range(length):
        texts = extend(writer, texts, rng.random(len(texts)).tolist())
        good &= [allowed(text) for text in texts]
        if not good.any():  # the rest cannot change the answer
            break
    return bool(good.any())


def steered(writer, allowed, length, tokens, seed):
    try:
        EXAMPLE["write"](writer, allowed, length, tokens, seed=seed, progress=False)
    except wf.ZeroWeightError:
        return False
    return True


def row(writer, allowed, length, seeds):
    tokens, inside = length * PARTICLES, []

    @wf.batched
    def timed(texts, uniforms):
        seconds, extended = clock(lambda: extend(writer, texts, uniforms))
        inside.append(seconds)
        return extended

    def run(seed):
        inside.clear()
        seconds, met = clock(lambda: steered(writer, allowed, length, tokens, seed))
        return met, sum(inside), seconds / sum(inside) - 1

    writer.extend = timed
    met, model, rest = zip(*map(run, seeds), strict=True)
    baseline = [best_of_n(writer, allowed, length, tokens, seed) for seed in seeds]
    counts = (f"{sum(successes)} of {len(seeds)}" for successes in (met, baseline))
    return [length, tokens, *counts, duration(median(model)), f"{median(rest):.1%}"]


def tables(setup):
    writer = EXAMPLE["load"]("My day was")
    allowed, seeds = EXAMPLE["without"](writer, "e"), setup.some(range(SEEDS))
    rows = [row(writer, allowed, length, seeds) for length in setup.some(LENGTHS)]
    heads = ["tokens in a text", "budget", "steering", "best-of-N", "in the model", "all else"]
    yield Table("steering", heads, rows)
