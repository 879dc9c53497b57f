"""The option `executor` of the methods that run Markov chains."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ParamSpec

import numpy as np

from worldfork import _core
from worldfork._chains import starts
from worldfork._inference import NATIVE, PART, Inference
from worldfork._nesting import ALGORITHMS
from worldfork._options import count, native_seed
from worldfork._spread.jobs import Call, Outcome, Remote, reissue, supervised
from worldfork._spread.joining import join_chains
from worldfork._warnings import warn
from worldfork.errors import StateError
from worldfork.posterior import Posterior

_P = ParamSpec("_P")


def spreads_chains(method: Callable[_P, Posterior]) -> Callable[_P, Posterior]:
    """With an executor, each chain is a job; a lone chain of `ipmcmc` makes one of each node."""

    @functools.wraps(method)
    def run(*args: _P.args, **options: _P.kwargs) -> Posterior:
        executor = options.pop("executor", None)
        if executor is None or not args:
            return method(*args, **options)
        model: Any = args[0]
        call = Call(ALGORITHMS[method.__name__], model, args[1:], options)
        earlier: Any = options.get("resume")
        given: Any = options.get("chains", _core.McmcOptions().chains)
        chains = count("chains", given) if earlier is None else earlier.chains
        with supervised(method.__name__, call, "chain") as inference:
            if chains > 1 or method.__name__ != "ipmcmc":
                return _run_chains(executor, call, chains, inference)
        options["seed"] = inference.seed
        options[NATIVE] = {"run_nodes": _node_runner(executor, call)}
        return method(*args, **options)

    return run


def _without(call: Call, *names: str) -> Call:
    return replace(call, options={k: v for k, v in call.options.items() if k not in names})


def _node_runner(executor: object, call: Call) -> Callable[..., list[_core.ChainState]]:
    remote = Remote(executor, _without(call, "resume", "seed"), again=True)

    def run_nodes(tasks: Sequence[_core.ChainState], poll: Callable[..., None]) -> list[Any]:
        outcomes = remote.run([{NATIVE: {"node": task}} for task in tasks], lambda *_: poll())
        return [outcome.value._chain_states[0] for outcome in outcomes]

    return run_nodes


def _job(options: Mapping[str, Any], chain: int, chains: int) -> dict[str, Any]:
    native: dict[str, Any] = {"first_chain": chain, "reports_standing": True, PART: True}
    job = {"chains": 1, NATIVE: native}
    if (earlier := options.get("resume")) is not None:
        native["resume"] = [earlier._chain_states[chain]]
    if (init := options.get("init")) is not None:
        each = starts(init, chains, options.get("seed"))
        job["init"] = each[chain % len(each)]
    return job


def _any_stranded(parts: Sequence[Posterior]) -> bool:
    """Whether NUTS would have moved one of these chains to another's mode in warm-up."""
    standings = [part.stats.pop("standing") for part in parts if "standing" in part.stats]
    if not standings:
        return False
    heights, margin = np.array(standings)[:, :2], standings[0][2]
    best = heights[np.argmax(heights[:, 0])]
    return bool((heights < best - margin).all(axis=1).any())


def _run_chains(executor: object, call: Call, chains: int, run: Inference) -> Posterior:
    seed = native_seed(np.random.default_rng()) if run.seed is None else run.seed
    shared = replace(call, options={**call.options, "seed": seed})
    remote = Remote(executor, _without(shared, "resume", "init"))
    outcomes = remote.run([_job(shared.options, k, chains) for k in range(chains)], run.progress)
    parts = [outcome.value for outcome in outcomes]
    if _any_stranded(parts):  # the chains must meet, so they run again as one job
        outcomes = remote.run([{}], run.progress)
        reissue(outcomes, "chain")
        whole: Posterior = outcomes[0].value
        return whole
    if len(set(map(len, parts))) > 1:
        raise StateError("a worker was interrupted, so the chains have different lengths")
    return _with_warnings(run.check_kept(join_chains(parts)), outcomes)


def _with_warnings(posterior: Posterior, outcomes: Sequence[Outcome]) -> Posterior:
    """Each chain's own, but for convergence, which is judged of all together."""
    own = [
        replace(o, warnings=tuple(w for w in o.warnings if not w.startswith(_core.NOT_CONVERGED)))
        for o in outcomes
    ]
    messages = reissue(own, "chain")
    for message in _core.disagreement(posterior._draws, posterior.chains):
        warn(message)
        messages += (message,)
    return replace(posterior, _warnings=messages)
