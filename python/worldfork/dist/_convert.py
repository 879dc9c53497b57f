"""From whatever a site accepts as a distribution to the native law."""

from worldfork import _core
from worldfork.dist._base import Distribution, Native
from worldfork.dist._custom import Recipe


def to_law(d: object) -> _core.Law:
    """The law of a distribution or of a SciPy one."""
    if isinstance(d, Native):
        return d._law
    if isinstance(d, Distribution):
        recipe = Recipe(d)
        return _core.custom_law(recipe, *recipe.parameters, *map(to_law, recipe.parts))
    if isinstance(d, type) and issubclass(d, Distribution):
        raise TypeError(f"{d.__name__} needs its parameters: write {d.__name__}(...)")
    if any(base.__module__.startswith("scipy.stats") for base in type(d).__mro__):
        from worldfork.dist._scipy import from_scipy

        return to_law(from_scipy(d))
    raise TypeError(
        "expected a distribution from worldfork.dist or scipy.stats, or a subclass of "
        f"dist.Distribution, but found the type {type(d).__name__}"
    )
