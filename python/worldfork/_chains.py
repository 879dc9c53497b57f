"""What the methods that run Markov chains share."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, TypedDict

from numpy.typing import ArrayLike

from worldfork import _core
from worldfork._options import Engine, Seed, count, native_seed
from worldfork._progress import Progress
from worldfork.errors import OptionError
from worldfork.select import Sites, to_selector

Start: TypeAlias = Mapping[Any, ArrayLike]


class CommonOptions(TypedDict, total=False):
    """The options of every such method."""

    draws: int
    warmup: int
    chains: int
    init: Start | Sequence[Start] | None
    keep: Sites
    seed: Seed
    threads: int | None
    progress: Progress
    engine: Engine
    limits: _core.Limits


def refuse_unknown(method: str, options: Mapping[str, object], known: frozenset[str]) -> None:
    for unknown in options.keys() - known:
        raise OptionError(
            f"{method} has no option {unknown!r}; "
            "keywords for the model go through functools.partial"
        )


def configure(native: _core.HamiltonianOptions | _core.McmcOptions, options: CommonOptions) -> None:
    native.draws = count("draws", options.get("draws", native.draws))
    native.warmup = count("warmup", options.get("warmup", native.warmup), least=0)
    native.chains = count("chains", options.get("chains", native.chains))
    native.seed = native_seed(options.get("seed"))
    if (threads := options.get("threads")) is not None:
        native.threads = count("threads", threads)
    if (keep := options.get("keep")) is not None:
        native.keep = to_selector(keep)
    if (limits := options.get("limits")) is not None:
        native.limits = limits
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
