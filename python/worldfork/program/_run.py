"""One call of an inference program: what its populations share, and their end."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, Unpack, overload

import numpy as np

from worldfork import _core, _tree
from worldfork._handle import _Lease
from worldfork._inference import Inference, Options
from worldfork._nesting import algorithm
from worldfork._options import check_function, count
from worldfork.compiler import Prepared, _check_request, prepare
from worldfork.errors import OptionError, StateError
from worldfork.posterior import Posterior
from worldfork.program._population import Population
from worldfork.program._targets import Source, Target, Tempered
from worldfork.program._traces import Traces
from worldfork.program._values import Copy, Proposal, Values

T = TypeVar("T")


class Context:
    """What `run` gives a program. It and its populations last until the program returns."""

    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        self._rng = np.random.default_rng(inference.seed)
        self._thread, self._busy, self._open = threading.get_ident(), False, True
        self._models = weakref.WeakKeyDictionary[Source, Prepared]()
        self._leases = weakref.WeakSet[_Lease[_core.Runs | None]]()
        self._results = weakref.WeakSet[Posterior]()
        self._has_traces = False

    @property
    def rng(self) -> np.random.Generator:
        """A generator from the seed, for the program's own choices."""
        return self._rng

    @overload
    def initialise(self, target: Tempered, *, particles: int = 1000) -> Traces: ...
    @overload
    def initialise(
        self, target: Target, proposal: Proposal, *, particles: int = 1000, copy: Copy | None = None
    ) -> Values: ...
    def initialise(
        self,
        target: Target | Tempered,
        proposal: Proposal | None = None,
        *,
        particles: int = 1000,
        copy: Copy | None = None,
    ) -> Traces | Values:
        """Draws a population with weights w = γ / q. Its mass is their mean.

        Args:
            target: A `Target` for values, or a `Tempered` model for traces, which are drawn from
                the prior or from the sites' proposals.
            proposal: For values, q: a distribution, or `proposal(rng)` that returns a value and
                its log density.
            particles: How many.
            copy: For values that can change, such as lists and arrays, a function that copies one.
                Your functions then get copies, which they may change.
        """
        self._check_open()
        size, rng = count("particles", particles), self._rng.spawn(1)[0]
        if isinstance(target, Target):
            return Values(self, rng, copy)._initialised(target, proposal, size)
        if not isinstance(target, Tempered):
            raise OptionError(
                "initialise takes a wf.program.Target(log_density) or a "
                f"wf.program.Tempered(model, *args), not {target!r}"
            )
        if proposal is not None or copy is not None:
            raise OptionError(
                "proposal and copy would be ignored, since traces come from the model"
            )
        self._has_traces = True
        return Traces(self, rng)._initialised(target, size)

    def _prepared(self, source: Source) -> Prepared:
        if source not in self._models:
            engine, limits = self._inference.engine, self._inference.limits
            self._models[source] = prepare(source.model, source.args, engine, limits, moves=True)
        return self._models[source]

    def _check_open(self) -> None:
        if not self._open:
            raise StateError("the program has ended, and its populations with it")

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        """Forks share an engine, which serves one call of one thread at a time."""
        if threading.get_ident() != self._thread:
            raise StateError("traces can be used only on the thread that runs their program")
        if self._busy:
            raise StateError("this program's traces are in use by another call")
        self._busy = True
        try:
            yield
        finally:
            self._busy = False

    def _end(self) -> None:
        self._open = False
        for lease in list(self._leases):
            lease.closed = True
            lease.discard(wait=True)
        self._models.clear()


def _holds_population(result: object) -> bool:
    leaves, _ = _tree.flatten(result, lambda part: isinstance(part, Posterior))
    return any(
        _holds_population(list(leaf))
        if isinstance(leaf, set | frozenset)
        else isinstance(leaf, Population)
        for leaf in leaves
    )


def run(program: Callable[..., T], /, *args: Any, **options: Unpack[Options]) -> T:
    """Calls `program(context, *args)`, frees every population, and then returns its result.

    That is usually the `Posterior` from a `finish`, but may be anything without a population in it.

    Args:
        program: A function whose first argument is a `Context`.
        *args: Its other arguments.

    Keyword Args:
        keep: The sites of traces that results hold, as names or a selector; all by default.
        seed: Whatever `numpy.random.default_rng` takes.
        threads: An upper limit, by default the processors available. It never changes the result.
        progress: True or False for a bar on stderr, by default shown on long runs; or a function
            of the operations done.
        engine: For traces: "graph", "worlds", or by default the graph if the model can be recorded.
        limits: Bounds on sites, memory and more.
        world: A `wf.worlds.World`, of which each trace gets its own copy.
        budget: What `wf.spend` may charge: amounts by name, or a `wf.worlds.Budget`.
    """
    check_function("program", program)
    with Inference("program", program, args, options, unit="operation") as inference:
        _check_request(program, (), inference.engine)
        context = Context(inference)
        inference.callback(context._end)
        result = program(context, *args)
        if _holds_population(result):
            raise StateError("the program returned an unfinished population: return its finish()")
        if not context._has_traces and (inference.keep is not None or inference.engine != "auto"):
            raise OptionError("keep and engine would be ignored, since the program has no traces")
    for post in context._results:
        post.stats.update(inference.canon.spent())
    return result


run = algorithm(run, "program")
