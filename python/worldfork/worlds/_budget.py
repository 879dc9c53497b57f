"""The authority that grants budgets."""

from __future__ import annotations

import numbers

from worldfork import _core
from worldfork._options import number
from worldfork._state import Fixed
from worldfork.errors import OptionError


class Budget(Fixed):
    """Amounts that inferences may spend, such as `Budget(tokens=10_000, dollars=2.5)`.

    It lies outside all worlds. Several inferences may draw on it, in turn or at once. The shares of
    an integer grant are whole numbers.
    """

    def __init__(self, **grants: float) -> None:
        if not grants:
            raise OptionError("a budget must grant something, as in {'tokens': 1000}")
        self._grants = grants
        self._native = _core.Budget(
            [
                (
                    currency,
                    number(f"the grant of {currency}", value),
                    isinstance(value, numbers.Integral),
                )
                for currency, value in grants.items()
            ]
        )

    def _column(self, index: int) -> dict[str, float]:
        amounts = {name: self._native.statement(name)[index] for name in self._grants}
        return {name: int(x) if x.is_integer() else x for name, x in amounts.items()}

    @property
    def granted(self) -> dict[str, float]:
        """Always the sum of `spent`, `held` and `reserve`."""
        return dict(self._grants)

    @property
    def spent(self) -> dict[str, float]:
        """What runs have spent, those that were dropped or failed included."""
        return self._column(0)

    @property
    def held(self) -> dict[str, float]:
        """What live runs hold. It is zero between inferences."""
        return self._column(1)

    @property
    def reserve(self) -> dict[str, float]:
        """What no run holds. Between inferences it is all that is left."""
        return self._column(2)

    def __repr__(self) -> str:
        parts = (f"{x} of {self._grants[name]} {name}" for name, x in self.spent.items())
        return f"<Budget, spent {', '.join(parts)}>"
