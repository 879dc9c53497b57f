"""What the methods that run Markov chains share."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from worldfork import _core
from worldfork._inference import Inference, Options
from worldfork._options import Seed, count
from worldfork.errors import OptionError
from worldfork.posterior import Posterior

Start: TypeAlias = Mapping[Any, ArrayLike]


class LengthOptions(Options, total=False):
    """The options of every such method."""

    draws: int
    warmup: int
    chains: int
    resume: Posterior | None
    executor: Executor | None


class CommonOptions(LengthOptions, total=False):
    """Those of the methods that move every latent."""

    init: Start | Sequence[Start] | Posterior | None


def configure_lengths(
    native: _core.HamiltonianOptions | _core.McmcOptions | _core.ParticleChains, run: Inference
) -> None:
    run.configure(native)
    options = run.options
    native.draws = count("draws", options.get("draws", native.draws))
    native.warmup = count("warmup", options.get("warmup", native.warmup), least=0)
    native.chains = count("chains", options.get("chains", native.chains))
    if (earlier := options.get("resume")) is not None:
        native.resume = earlier._chain_states


def configure(native: _core.HamiltonianOptions | _core.McmcOptions, run: Inference) -> None:
    configure_lengths(native, run)
    if (init := run.options.get("init")) is not None:
        for start in starts(init, native.chains, run.seed):
            native.add_start(dict(start))


def starts(init: object, chains: int, seed: Seed) -> Sequence[Start]:
    if isinstance(init, Posterior):
        rng, weights = np.random.default_rng(seed), init.weights
        repeat = chains > int(np.count_nonzero(weights))
        return [init._draws.latents(k) for k in rng.choice(len(init), chains, repeat, weights)]
    if isinstance(init, Mapping):
        return [init]
    if not (isinstance(init, Sequence) and all(isinstance(start, Mapping) for start in init)):
        raise OptionError(
            f"init must map site names to values, or be a list of such or a Posterior, not {init!r}"
        )
    if len(init) != chains:
        raise OptionError(f"init has {len(init)} starts for {chains} chains")
    return init
