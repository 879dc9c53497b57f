"""Distributions of real numbers."""

import math

from worldfork._core import law_reciprocal, native_law
from worldfork.dist._base import Native, Value, only_one


class Normal(Native):
    """The normal distribution, with standard deviation `scale`."""

    def __init__(self, loc: Value = 0.0, scale: Value = 1.0) -> None:
        self._law = native_law("Normal", loc, scale)


class HalfNormal(Native):
    """The absolute value of `Normal(0, scale)`."""

    def __init__(self, scale: Value = 1.0) -> None:
        self._law = native_law("HalfNormal", scale)


class LogNormal(Native):
    """The exponential of `Normal(loc, scale)`."""

    def __init__(self, loc: Value = 0.0, scale: Value = 1.0) -> None:
        self._law = native_law("LogNormal", loc, scale)


class StudentT(Native):
    """Student's t with `df` degrees of freedom, shifted and scaled."""

    def __init__(self, df: Value, loc: Value = 0.0, scale: Value = 1.0) -> None:
        self._law = native_law("StudentT", df, loc, scale)


class Cauchy(Native):
    """The Cauchy distribution, with median `loc` and quartiles `loc` ± `scale`."""

    def __init__(self, loc: Value = 0.0, scale: Value = 1.0) -> None:
        self._law = native_law("Cauchy", loc, scale)


class HalfCauchy(Native):
    """The absolute value of `Cauchy(0, scale)`."""

    def __init__(self, scale: Value = 1.0) -> None:
        self._law = native_law("HalfCauchy", scale)


class Laplace(Native):
    """Density proportional to exp(-|x - loc| / scale)."""

    def __init__(self, loc: Value = 0.0, scale: Value = 1.0) -> None:
        self._law = native_law("Laplace", loc, scale)


class Logistic(Native):
    """The distribution whose cdf is expit((x - loc) / scale)."""

    def __init__(self, loc: Value = 0.0, scale: Value = 1.0) -> None:
        self._law = native_law("Logistic", loc, scale)


class Gumbel(Native):
    """The distribution of maxima, whose cdf is exp(-exp(-(x - loc) / scale))."""

    def __init__(self, loc: Value = 0.0, scale: Value = 1.0) -> None:
        self._law = native_law("Gumbel", loc, scale)


class VonMises(Native):
    """Angles from -π to π, with density proportional to exp(concentration cos(x - loc)).

    `mean` is the mean direction, and `variance` the circular variance.
    """

    def __init__(self, loc: Value, concentration: Value) -> None:
        self._law = native_law("VonMises", loc, concentration)


class Weibull(Native):
    """P(X > x) = exp(-(x / scale) ** concentration)."""

    def __init__(self, *, concentration: Value, scale: Value) -> None:
        self._law = native_law("Weibull", concentration, scale)


class Pareto(Native):
    """P(X > x) = (scale / x) ** alpha, from `scale` on."""

    def __init__(self, *, scale: Value, alpha: Value) -> None:
        self._law = native_law("Pareto", scale, alpha)


class Uniform(Native):
    """Uniform from `low` to `high`."""

    def __init__(self, low: Value = 0.0, high: Value = 1.0) -> None:
        self._law = native_law("Uniform", low, high)


class Beta(Native):
    """Density proportional to x ** (a - 1) (1 - x) ** (b - 1)."""

    def __init__(self, a: Value, b: Value) -> None:
        self._law = native_law("Beta", a, b)


class Gamma(Native):
    """The gamma distribution, with mean `concentration / rate` or `concentration * scale`."""

    def __init__(self, concentration: Value, *, rate: Value = None, scale: Value = None) -> None:
        if (rate is None) == (scale is None):
            raise only_one(self, "rate", "scale")
        if scale is None:
            self._law = native_law("Gamma", concentration, rate)
        else:
            self._law = native_law("Gamma", concentration, law_reciprocal(scale))


class InverseGamma(Native):
    """`scale` divided by `Gamma(concentration, rate=1)`."""

    def __init__(self, concentration: Value, scale: Value) -> None:
        self._law = native_law("InverseGamma", concentration, scale)


class Exponential(Native):
    """The exponential distribution, with mean `1 / rate` or `scale`."""

    def __init__(self, *, rate: Value = None, scale: Value = None) -> None:
        if (rate is None) == (scale is None):
            raise only_one(self, "rate", "scale")
        if scale is None:
            self._law = native_law("Exponential", rate)
        else:
            self._law = native_law("Exponential", law_reciprocal(scale))


class Flat(Native):
    """Log density 0 between the bounds, never normalised. It cannot be drawn from."""

    def __init__(self, *, low: Value = None, high: Value = None) -> None:
        self._law = native_law(
            "Flat", -math.inf if low is None else low, math.inf if high is None else high
        )
