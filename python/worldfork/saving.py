"""Goes on with a run that was saved."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from worldfork import _chain_files, _core, _files
from worldfork._live import snapshot
from worldfork._options import count
from worldfork._rows import rows_of
from worldfork.compiler import Compiled, _check_request
from worldfork.cursors import Cursor
from worldfork.errors import DataError, Error, ModelError, OptionError
from worldfork.savepoint import Policy
from worldfork.select import Name, Sites

_OF_DAMAGE = (LookupError, TypeError, ValueError, RuntimeError, AttributeError, ArithmeticError)


def load(
    path: str | os.PathLike[str],
    model: Callable[..., Any] | None = None,
    /,
    *args: Any,
    keep: Sites | None = None,
    filtered: Sites | None = None,
    parameters: Sites | None = None,
    policy: Policy | None = None,
    rejuvenate: _core.Kernel | None = None,
    anchors: Sites | Callable[[Name], bool] | None = None,
    threads: int | None = None,
) -> Any:
    """The cursor that `Cursor.save` wrote, which goes on exactly as the original would.

    The file holds no code, so `model` and `args` are given as they were to `online`. Another model
    is a `ModelError`, and a damaged file a `DataError`. The options come from the file, except that
    those which were code, such as a selector, a kernel or a policy, are given again. `threads` is
    as for `online`.

    From a file that `Posterior.save` wrote it gives that result, whose chains go on where it is
    passed as `resume`. The model may then be left out.
    """
    if isinstance(model, Compiled) and not args:
        args, model = model.args, model.model
    contents = _files.read(path)
    of_chains = contents.get("kind") == "chains"
    if model is None and contents.get("kind") in ("cursor", "smc2"):
        raise ModelError(f"{path} holds a cursor: pass its model and arguments after the path")
    if model is not None:
        _check_request(model, args, "auto")
    given: dict[str, Any] = {"keep": keep, "filtered": filtered, "parameters": parameters}
    given |= {"policy": policy, "rejuvenate": rejuvenate, "anchors": anchors}
    for name, value in (given | {"threads": threads}).items():
        if of_chains and value is not None:
            raise OptionError(f"{name} would be ignored, since the file holds Markov chains")
    threads = None if threads is None else count("threads", threads)
    try:
        if of_chains or model is None:
            posterior = _chain_files.restore(contents, model, args)
            return posterior if model is None else replace(posterior, _rows=rows_of(model, args))
        return Cursor(snapshot.restore(contents, model, args, given, threads))
    except _OF_DAMAGE as error:
        if isinstance(error, Error) and not isinstance(error, DataError):
            raise
        raise _files.damaged(path, error) from None
