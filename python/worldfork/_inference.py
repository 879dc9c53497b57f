"""What every algorithm does around its own work: options, the engine, progress and delivery."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self, TypedDict

from worldfork import _core
from worldfork._awaiting import cancellable
from worldfork._options import Engine, Seed, count, native_seed
from worldfork._progress import Callback, Progress, ProgressBar, Ticker
from worldfork.compiler import Prepared, prepare
from worldfork.errors import OptionError
from worldfork.posterior import Posterior, deliver
from worldfork.select import Sites, to_selector
from worldfork.worlds import World
from worldfork.worlds._canon import Canon, Grant

NATIVE = "_native"
"""The option through which a job of an executor gets its part: fields of the native options."""
PART = "part"
"""Among those, it marks an island or a chain: another may reach the sites that it does not."""


class Options(TypedDict, total=False):
    """The options that every algorithm takes."""

    keep: Sites | None
    seed: Seed
    threads: int | None
    progress: Progress
    engine: Engine
    limits: _core.Limits | None
    world: World | None
    budget: Grant | None


class Inference(contextlib.ExitStack):
    """One call of an algorithm. Whatever it enters is closed before the call returns.

    `allowed` is the TypedDict of the method's options, and `unit` what its progress counts.

        with Inference("name", model, args, options, NameOptions) as run:
            run.configure(native)
            return run.deliver(_core.name(run.prepare().native, native, run.progress))
    """

    prepared: Prepared
    progress: Callback | None

    def __init__(
        self,
        method: str,
        model: Callable[..., Any],
        args: tuple[Any, ...],
        options: Mapping[str, Any],
        allowed: Any = Options,
        unit: str = "step",
    ) -> None:
        super().__init__()
        for unknown in options.keys() - allowed.__optional_keys__ - {NATIVE}:
            if unknown == "executor":
                raise OptionError(
                    f"{method} has no option 'executor', since it runs in one process; "
                    "wf.replicate sends independent fits to one"
                )
            raise OptionError(
                f"{method} has no option {unknown!r}; "
                "keywords for the model go through functools.partial"
            )
        self.method, self.model, self.args, self.options = method, model, args, options
        self.engine: Engine = options.get("engine", "auto")
        self.seed = native_seed(options.get("seed"))
        threads, keep, limits = (options.get(name) for name in ("threads", "keep", "limits"))
        self.threads = None if threads is None else count("threads", threads)
        if isinstance(keep, Iterator):
            keep = list(keep)
        self._kept = keep
        self.keep = None if keep is None else to_selector(keep)
        if self.keep is not None and PART in options.get(NATIVE, ()):
            self.keep = _core.unchecked(self.keep)
        if not isinstance(limits, _core.Limits | None):
            raise OptionError(f"limits must be a wf.Limits, not {limits!r}")
        self.limits = limits or _core.Limits()
        self.canon = Canon(options.get("world"), options.get("budget"))
        self._bar = ProgressBar(options.get("progress"), method, unit)

    def __enter__(self) -> Self:
        self.enter_context(self.canon.opened())
        self.progress = cancellable(self.enter_context(self._bar))
        self.tick = Ticker(self.progress)
        return self

    def configure(self, native: object) -> None:
        """Copies the common options into those fields that a native options struct has."""
        for name in ("seed", "threads", "keep", "limits"):
            if (value := getattr(self, name)) is not None and hasattr(native, name):
                setattr(native, name, value)
        for name, value in self.options.get(NATIVE, {}).items():
            if hasattr(native, name):
                setattr(native, name, value)

    def need_concrete_values(self, who: str) -> None:
        """Rules the graph out, since `who` runs Python on the values of each run."""
        if self.engine == "graph":
            raise OptionError(
                f"{who} needs concrete values, which engine='graph' does not have: "
                "use the worlds engine"
            )
        if self.engine == "auto":
            self.engine = "worlds"

    def prepare(self, engine: Engine | None = None, *, moves: bool = False) -> Prepared:
        """The model on its engine, by default the one that the caller asked for."""
        engine = engine or self.engine
        self.prepared = prepare(self.model, self.args, engine, self.limits, moves=moves)
        return self.prepared

    def check_kept(self, joined: Posterior) -> Posterior:
        """`joined`, a result of several parts, of which some must have each site in `keep`."""
        for name in _core.mentioned(self.keep) if self.keep else ():
            if self.keep and self.keep(name) and name not in joined._draws:
                raise OptionError(f"keep names {name!r}, but no run reached a site of that name")
        return joined

    def deliver(self, native: _core.Posterior) -> Posterior:
        """The public form of a native result."""
        posterior = deliver(native, self.prepared.unpack_returns, self._kept, self.prepared.rows)
        posterior.stats.update(self.canon.spent())
        return posterior
