"""What the methods that run Markov chains share."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from numpy.typing import ArrayLike

from worldfork import _core
from worldfork._inference import Inference, Options
from worldfork._options import count
from worldfork.errors import OptionError

Start: TypeAlias = Mapping[Any, ArrayLike]


class CommonOptions(Options, total=False):
    """The options of every such method."""

    draws: int
    warmup: int
    chains: int
    init: Start | Sequence[Start] | None


def configure(native: _core.HamiltonianOptions | _core.McmcOptions, run: Inference) -> None:
    run.configure(native)
    options = run.options
    native.draws = count("draws", options.get("draws", native.draws))
    native.warmup = count("warmup", options.get("warmup", native.warmup), least=0)
    native.chains = count("chains", options.get("chains", native.chains))
    if (init := options.get("init")) is not None:
        for start in starts(init, native.chains):
            native.add_start(dict(start))


def starts(init: object, chains: int) -> Sequence[Start]:
    if isinstance(init, Mapping):
        return [init]
    if not (isinstance(init, Sequence) and all(isinstance(start, Mapping) for start in init)):
        raise OptionError(f"init must map site names to values, or be a list of such, not {init!r}")
    if len(init) != chains:
        raise OptionError(f"init has {len(init)} starts for {chains} chains")
    return init
