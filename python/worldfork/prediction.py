"""Runs a model again on the draws of a fit: predictions and pointwise likelihoods."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from worldfork import _core
from worldfork._changed import Changed
from worldfork._inference import Inference, Options
from worldfork._nesting import algorithm
from worldfork._options import count
from worldfork._rows import refuse_new_rows
from worldfork.compiler import Compiled, prepare
from worldfork.errors import OptionError, UnsupportedError
from worldfork.posterior import Posterior, values_of
from worldfork.select import Sites, to_selector

Model = Callable[..., Any]


@algorithm
def predict(
    model: Model,
    /,
    *args: Any,
    posterior: Posterior | None = None,
    redraw: Sites | None = None,
    draws: int | None = None,
    **options: Unpack[Options],
) -> Posterior:
    """Simulates `model(*args)` with every observation drawn afresh: `result["y"]` holds the draws.

    With a `posterior`, each run takes its latents from one draw and keeps that draw's weight. What
    the fit did not have comes from its prior: later steps of a series, and the further entries of
    a longer array, such as a new group. Under `wf.do`, so do the latents downstream of the change.

    Args:
        model: A function, or the result of `compile`.
        *args: Its arguments, old or new. Observed values only give their shape, and may be None.
        posterior: A fit of this model. With none, the result is the prior predictive.
        redraw: Latents to draw from their priors even so, such as those of each row of new data.
            If the fit has a latent for each row and the rows have changed, it must be given; `()`
            says that they are the same cases.
        draws: How many runs; by default the posterior's draws, or else 1,000.
        **options: Those of every algorithm.
    """
    with Inference("predict", model, args, options) as run:
        if posterior is not None and draws is not None:
            posterior = _checked(posterior).resample(count("draws", draws), seed=run.seed)
        native = _options(run, posterior, redraw)
        if draws is not None:
            native.draws = count("draws", draws)
        factual = None
        if posterior is not None and (plain := _without_interventions(model, posterior)):
            factual = prepare(plain, args, run.engine, run.limits).native
        result = _rerun(_core.predict, run, native, posterior, factual)
        if posterior is not None and redraw is None:
            _check_rows(run, posterior, result._data)
        return result


@algorithm
def log_likelihood(
    model: Model,
    /,
    *args: Any,
    posterior: Posterior,
    redraw: Sites | None = None,
    **options: Unpack[Options],
) -> Posterior:
    """The log density of each observed value of `model(*args)`, under each draw of `posterior`.

    `result["y"]` has draws first, then an entry for each event; a missing one is NaN. Pass the
    result to `posterior.to_arviz(log_likelihood=...)` for LOO. The arguments are as for `predict`,
    so held-out data are scored in the same way.
    """
    with Inference("log_likelihood", model, args, options) as run:
        native = _options(run, _checked(posterior), redraw)
        result = _rerun(_core.log_likelihood, run, native, posterior, None)
        if redraw is None:
            _check_rows(run, posterior, None)
    if not result.names:
        raise UnsupportedError(
            "there is no observation to score: a factor has no terms for single data, so write "
            "the likelihood with wf.observe"
        )
    return result


def _checked(posterior: object) -> Posterior:
    if not isinstance(posterior, Posterior):
        kind = type(posterior).__name__
        raise OptionError(f"posterior must be the result of an algorithm, not a {kind}")
    return posterior


def _check_rows(run: Inference, posterior: Posterior, unused: _core.Draws | None) -> None:
    """`unused` has the observed values, if they only gave their shapes."""
    observed = [values_of(unused, name)[0] for name in unused.names] if unused else []
    model, args = run.prepared.model, run.prepared.args
    refuse_new_rows(posterior._rows, posterior._draws, model, args, [*filter(np.ndim, observed)])


def _options(
    run: Inference, posterior: Posterior | None, redraw: Sites | None
) -> _core.PredictOptions:
    native = _core.PredictOptions()
    run.configure(native)
    native.redraw = to_selector(() if redraw is None else redraw)
    if posterior is not None:
        native.held = to_selector(_checked(posterior)._keep)
    return native


def _rerun(
    method: Callable[..., _core.Prediction],
    run: Inference,
    native: _core.PredictOptions,
    posterior: Posterior | None,
    factual: _core.Model | None,
) -> Posterior:
    fitted = None if posterior is None else posterior._draws
    found = method(run.prepare().native, native, fitted, factual, run.progress)
    result = replace(run.deliver(found.runs), _data=found.data)
    if posterior is None:
        return result
    aligned = np.array_equal(result.weights > 0, posterior.weights > 0)
    chains = posterior.chains if aligned else 0
    return replace(result._labelled_as(posterior), chains=chains, _source=posterior._fingerprint)


def _without_interventions(model: Any, posterior: Posterior) -> Model | None:
    """`model` less the interventions that the fit did not have, if there are any."""
    if isinstance(model, Compiled):
        return _without_interventions(functools.partial(model.model, *model.args), posterior)
    if isinstance(model, functools.partial):
        inner = _without_interventions(model.func, posterior)
        return inner and functools.partial(inner, *model.args, **model.keywords)
    if not isinstance(model, Changed):
        return None
    inner = _without_interventions(model.__wrapped__, posterior)
    values = model.values
    if model.how != _core.How.condition:
        values = {name: x for name, x in values.items() if _always(posterior, name, x)}
    if inner is None and len(values) == len(model.values):
        return None
    return Changed(inner or model.__wrapped__, model.how, values, allow_unreached=True)


def _always(posterior: Posterior, name: Any, value: Any) -> bool:
    """Whether every draw has this value."""
    if name not in posterior:
        return False
    drawn, given = posterior[name], np.array(value, float)
    return given.shape in ((), drawn.shape[1:]) and bool(np.all((drawn == given) | np.isnan(given)))
