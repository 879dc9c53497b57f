"""Native objects that remember the call that made them, so that another process can repeat it."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")


def with_recipe(make: Callable[_P, _T]) -> Callable[_P, _T]:
    """Gives each result of a public function a `_recipe`, in the form of `__reduce__`."""

    @functools.wraps(make)
    def made(*args: _P.args, **keywords: _P.kwargs) -> _T:
        result = make(*args, **keywords)
        holder: Any = result
        holder._recipe = functools.partial(made, **keywords), args
        return result

    return made
