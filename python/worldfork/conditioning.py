"""Models with some of their sites given values."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from worldfork import _core
from worldfork._changed import Changed
from worldfork.compiler import Compiled
from worldfork.errors import ModelError

Model = Callable[..., Any]
Values = Mapping[Any, Any]


def condition(model: Model, values: Values, *, allow_unreached: bool = False) -> Model:
    """`model` with these samples observed, so that each is scored; an observation gets a new datum.

    `values` maps addresses to data, or a family such as `"x"` to an array whose entry `t` is for
    `("x", t)`. A sample stays latent where its entry is missing. A value that no run takes is an
    error, unless `allow_unreached` is set.
    """
    return _changed(_core.How.condition, model, values, allow_unreached)


def fix(model: Model, values: Values, *, allow_unreached: bool = False) -> Model:
    """`model` with these latents made constants, which are recorded and not scored.

    The arguments are as for `condition`.
    """
    return _changed(_core.How.fix, model, values, allow_unreached)


def do(model: Model, values: Values, *, allow_unreached: bool = False) -> Model:
    """`model` under an intervention: these sites are cut from their causes, and set.

    Unlike `fix` it also overrides observations, deterministic sites and earlier changes. The
    arguments are as for `condition`.
    """
    return _changed(_core.How.do, model, values, allow_unreached)


def _changed(how: _core.How, model: Model, values: Values, allow_unreached: bool) -> Model:
    if not callable(model):
        raise ModelError(f"wf.{how.name} takes a model function, not a {type(model).__name__}")
    if isinstance(model, Compiled):
        model = functools.partial(model.model, *model.args)
    return Changed(model, how, values, allow_unreached)
