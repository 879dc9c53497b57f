"""Steering distilgpt2 against best-of-N at equal tokens, and the library's share of the time."""

import argparse
import runpy
import statistics
import time
from pathlib import Path

import numpy as np

import worldfork as wf

EXAMPLE = runpy.run_path(f"{Path(__file__).parents[1]}/docs/examples/steer_language_model.py")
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


def rates(writer, allowed, given):
    print("| tokens in a text | budget | steering | best-of-N |\n|---|---|---|---|")
    for length in given.lengths:
        tokens = length * given.particles
        counts = (
            sum(method(writer, allowed, length, tokens, seed) for seed in range(given.runs))
            for method in (steered, best_of_n)
        )
        print(f"| {length} | {tokens} |", *(f"{n} of {given.runs} |" for n in counts), flush=True)


def overhead(writer, allowed, given):
    inside = [0.0]

    @wf.batched
    def timed(texts, uniforms):
        start = time.perf_counter()
        extended = extend(writer, texts, uniforms)
        inside[0] += time.perf_counter() - start
        return extended

    writer.extend = timed
    shares, length = [], given.lengths[0]
    for seed in range(given.runs):
        inside[0], start = 0.0, time.perf_counter()
        steered(writer, allowed, length, length * given.particles, seed)
        shares.append((time.perf_counter() - start) / inside[0] - 1)
        print(f"model {inside[0] * 1000:.0f} ms, all else {shares[-1]:.2%} of that")
    print(f"median {statistics.median(shares):.2%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["rates", "overhead"])
    parser.add_argument("--lengths", type=int, nargs="+", default=[8, 16])
    parser.add_argument("--particles", type=int, default=8)
    parser.add_argument("--runs", type=int, default=20)
    given = parser.parse_args()
    writer = EXAMPLE["load"]("My day was")
    measure = rates if given.what == "rates" else overhead
    measure(writer, EXAMPLE["without"](writer, "e"), given)


if __name__ == "__main__":
    main()
