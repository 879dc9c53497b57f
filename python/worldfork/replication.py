"""Independent runs of an algorithm: as a list, or as the islands of one filter."""

import functools
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, ParamSpec, TypeVar

import numpy as np

from worldfork._inference import NATIVE, PART, Inference
from worldfork._nesting import ALGORITHMS, algorithm
from worldfork._options import count
from worldfork._spread.jobs import Call, Outcome, Remote, reissue, run_here, supervised
from worldfork._spread.joining import join_islands
from worldfork.errors import OptionError, ZeroWeightError
from worldfork.posterior import Posterior

_P = ParamSpec("_P")
_T = TypeVar("_T")


@algorithm
def replicate(
    method: Callable[..., _T],
    model: Callable[..., Any],
    /,
    *args: Any,
    replicates: int,
    executor: Executor | None = None,
    **options: Any,
) -> list[_T]:
    """Independent results of `method(model, *args, **options)`, whose spread is its error.

    Args:
        method: An algorithm, such as `wf.smc`.
        model: A function, or the result of `compile`.
        *args: Its arguments, which it must not change.
        replicates: How many results. Each has a seed of its own, derived from `seed`.
        executor: A `concurrent.futures` executor to run them on. It never changes the results.
        **options: Those of `method`. `progress` counts the replicates.
    """
    if not callable(method):
        raise OptionError(f"replicate takes an algorithm such as wf.smc first, not {method!r}")
    call = Call(method, model, args, options)
    with supervised("replicate", call, "replicate") as run:
        outcomes = _repeat(call, count("replicates", replicates), executor, run)
    reissue(outcomes, "replicate")
    return [outcome.value for outcome in outcomes]


def _repeat(call: Call, times: int, executor: object, run: Inference) -> list[Outcome]:
    seeds = np.random.SeedSequence(run.seed).generate_state(times, np.uint64)
    jobs = [{"seed": int(seed)} for seed in seeds]
    if executor is None:
        return run_here(call, jobs, run)
    return Remote(executor, call).run(jobs, run.progress)


def spreads_islands(method: Callable[_P, Posterior]) -> Callable[_P, Posterior]:
    """Gives a filter the options `islands` and `executor`."""

    @functools.wraps(method)
    def run(*args: _P.args, **options: _P.kwargs) -> Posterior:
        given: Any = options.pop("islands", 1)
        islands, executor = count("islands", given), options.pop("executor", None)
        if not args or (islands == 1 and executor is None):
            return method(*args, **options)
        model: Any = args[0]
        call = Call(ALGORITHMS[method.__name__], model, args[1:], options)
        with supervised(method.__name__, call, "island") as inference:
            return _run_islands(call, islands, executor, inference)

    return run


def _run_islands(call: Call, islands: int, executor: object, run: Inference) -> Posterior:
    if islands == 1:
        outcomes = Remote(executor, call).run([{"seed": run.seed}], run.progress)
        reissue(outcomes, "island")
        only: Posterior = outcomes[0].value
        return only
    if call.options.get("filtered") not in (None, False):
        raise OptionError(
            "islands are weighted by all of the data, so they give no filtering summaries: "
            "use one island, or wf.replicate"
        )
    part = replace(
        call, options={**call.options, NATIVE: {PART: True}}, tolerated=(ZeroWeightError,)
    )
    outcomes = _repeat(part, islands, executor, run)
    if all(outcome.error for outcome in outcomes):
        raise ZeroWeightError(f"on each of the {islands} islands, {outcomes[0].error}")
    posterior = run.check_kept(join_islands([outcome.value for outcome in outcomes]))
    return replace(posterior, _warnings=reissue(outcomes, "island"))
