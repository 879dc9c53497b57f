"""Goes on with a run that was saved."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from worldfork import _files
from worldfork._live import snapshot
from worldfork.compiler import Compiled, _check_request
from worldfork.cursors import Cursor
from worldfork.errors import DataError, Error
from worldfork.select import Sites


def load(
    path: str | os.PathLike[str],
    model: Callable[..., Any],
    /,
    *args: Any,
    keep: Sites | None = None,
    filtered: Sites | None = None,
) -> Cursor:
    """The cursor that `Cursor.save` wrote, which goes on exactly as the original would.

    The file holds no code, so `model` and `args` are given as they were to `online`. Another model
    is a `ModelError`, and a damaged file a `DataError`. The options come from the file, except that
    `keep` and `filtered` are given again if they were selectors.
    """
    if isinstance(model, Compiled) and not args:
        args, model = model.args, model.model
    _check_request(model, args, "auto")
    contents = _files.read(path)
    try:
        return Cursor(snapshot.restore(contents, model, args, {"keep": keep, "filtered": filtered}))
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        if isinstance(error, Error) and not isinstance(error, DataError):
            raise
        raise _files.damaged(path, error) from None
