"""Batches of whole runs, with some latents given."""

import numpy as np

from worldfork import _core
from worldfork._approximate.target import next_seed
from worldfork._inference import Inference
from worldfork.errors import ZeroWeightError


def run_batch(
    run: Inference, request: _core.BatchRequest, size: int, rng: "np.random.Generator"
) -> _core.Batch | None:
    """None if the request's survey found it out of date."""
    return _core.run_batch(
        run.prepared.native, request, size, next_seed(rng), run.limits, run.tick.repeat
    )


def impossible(batch: _core.Batch, whose: str) -> ZeroWeightError:
    return ZeroWeightError(
        f"none of {len(batch.log_weight):,} runs from {whose} is possible; "
        f"the last ended at {batch.last_zero_weight}"
    )


def posterior_of(run: Inference, batch: _core.Batch, weights: object) -> _core.Posterior:
    native = batch.posterior(np.asarray(weights).tolist(), run.keep)
    native.method, native.engine = run.method, run.prepared.engine
    return native
