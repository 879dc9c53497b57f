"""Which algorithms suit a model, from the kinds of its sites."""

import math
from collections.abc import Iterator, Sequence

from worldfork._core import FamilySurvey

_MOST_WORLDS_LOG = math.log(1e5)
_LEAST_STEPS = 5  # of a series that is worth filtering
_FEW_PARAMETERS = 20


def advise(families: Sequence[FamilySurvey], recorded: bool) -> str:
    """A line for each suitable method, the first choice first."""
    return "\n  ".join(["Algorithms that suit it:", *_lines(families, recorded)])


def _lines(families: Sequence[FamilySurvey], recorded: bool) -> Iterator[str]:
    if not families:
        yield "wf.smc or wf.importance: they also serve a model that samples no site."
        return
    discrete = [f for f in families if f.discrete]
    improper = [f for f in families if not f.proper]
    states = [f for f in families if f.steps >= _LEAST_STEPS]
    parameters = [f for f in families if f.steps < _LEAST_STEPS]
    smooth = recorded and not discrete
    if sum(f.log_worlds for f in families) <= _MOST_WORLDS_LOG:
        where = "" if recorded else " in a simulated run"
        yield f"wf.exact: every latent{where} has a few values, so the runs can be enumerated."
    if smooth:
        yield "wf.nuts: every latent is continuous, and there are gradients."
    if states and not improper:
        if parameters:
            names = [f.name for f in parameters]
            yield f"wf.pmmh or wf.smc2, with parameters={names}: the others are states of a series."
            yield "wf.pgas: for the states' whole path."
        else:
            yield "wf.smc: its latents are states of a series. wf.online runs it as data arrive."
            yield "wf.pgas: for early states too, of which a filter keeps few."
    if not smooth:
        why = f"{discrete[0].name!r} is discrete" if discrete else "there are no gradients"
        if recorded and len(discrete) < len(families) and not any(f.partial for f in families):
            yield "wf.nuts: it follows gradients for the continuous latents, and moves the rest."
        yield f"wf.mh: {why}, and it chooses a move for each site."
    if improper:
        yield f"no method that draws from the prior, as that of {improper[0].name!r} is improper."
    elif not states:
        yield "wf.tempered_smc: for the evidence, or if there may be several modes."
        if smooth and sum(f.entries for f in families) <= _FEW_PARAMETERS:
            yield "wf.parallel_tempering: likewise, as Markov chains."
    if smooth:
        yield "wf.pathfinder or wf.laplace: for a quick approximation."
