"""Helpers for models with an unbounded number of parameters."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

from worldfork import _core, dist
from worldfork._state import slot
from worldfork.errors import ModelError
from worldfork.select import Name

T = TypeVar("T")


class Memo(Generic[T]):
    """A random function. `memo` makes one."""

    def __init__(self, function: Callable[..., T], name: Name) -> None:
        self._function = function
        self._name: Any = name
        self._home = _core.naming_here()
        self._results: dict[tuple[Any, ...], T] = {}
        # One that was made outside any run has results of its own in each.
        self._each_run = None if _core.in_run() else slot(dict[tuple[Any, ...], T]())

    def __call__(self, *key: Any) -> T:
        """The result for these arguments, which is drawn at the first call with them."""
        results = self._each_run.get() if self._each_run and _core.in_run() else self._results
        if key not in results:
            caller = _core.visit_naming(self._home)
            try:
                with _core.scope((self._name, *key)):
                    result = self._function(*key)
            finally:
                _core.restore_naming(caller)
            results[key] = result
        return results[key]


def memo(function: Callable[..., T], name: Name | None = None) -> Memo[T]:
    """`function`, called once a run for each list of arguments: integers, strings or their tuples.

    Its site `"x"` has the address `(name, *arguments, "x")`, whichever scope or scan first calls
    it, so Markov moves keep the value. `name` is by default the function's.
    """
    if name is None:
        name = getattr(function, "__name__", "<lambda>")
        if name == "<lambda>":
            raise ModelError("wf.memo needs a name for this function: memo(function, name)")
    return Memo(function, name)


class ChineseRestaurant:
    """A Chinese restaurant process: a random partition of customers into tables.

    Make it inside the model. A table has the number of its first customer, so its number does not
    change when other tables come and go. Customer `i` follows an earlier customer, or itself, by
    the latent `(name, "follows", i)`, and its table is recorded as `(name, i)`. That is the
    sequential distance-dependent process of Blei and Frazier (2011) with no decay.
    """

    def __init__(self, name: Name, concentration: float) -> None:
        if not isinstance(concentration, _core.Expr) and not 0 < concentration < np.inf:
            raise ModelError(
                f"the concentration of {name!r} must be positive and finite, not {concentration}"
            )
        self._name: Any = name
        self._concentration = concentration
        self._home = _core.naming_here()
        self._in_run = _core.in_run()
        self.tables: list[int] = []
        """The table of each customer so far."""

    def seat(self) -> int:
        """Seat the next customer, and return its table."""
        if _core.in_run() and not self._in_run:
            raise ModelError(f"make the restaurant {self._name!r} inside the model: runs share it")
        customer = len(self.tables)
        weights = np.where(np.arange(customer + 1) < customer, 1.0, self._concentration)
        choice = dist.Categorical(weights / (customer + self._concentration))
        caller = _core.visit_naming(self._home)
        try:
            followed = int(_core.sample((self._name, "follows", customer), choice))
            own = customer if followed == customer else self.tables[followed]
            table: int = _core.deterministic((self._name, customer), own)
        finally:
            _core.restore_naming(caller)
        self.tables.append(table)
        return table
