"""The model that `condition`, `fix` and `do` return."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from worldfork import _core


class Changed:
    """Calls a model with an assignment in force."""

    def __init__(
        self,
        model: Callable[..., Any],
        how: _core.How,
        values: Mapping[Any, Any],
        allow_unreached: bool,
    ) -> None:
        self.__wrapped__ = model
        self.__name__ = getattr(model, "__name__", "model")
        self._assignment = _core.Assignment(how, values)
        self.how, self.values = how, dict(values)
        self._allow_unreached = allow_unreached

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        _core.enter_alteration(self._assignment)
        try:
            result = self.__wrapped__(*args, **kwargs)
        finally:
            _core.leave_alteration()
        if not (self._allow_unreached or self._assignment.complete):
            self._assignment.check(functools.partial(self, *args, **kwargs))
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return Changed, (self.__wrapped__, self.how, self.values, self._allow_unreached)

    def __repr__(self) -> str:
        return f"<{self.__name__}, with some sites given values>"
