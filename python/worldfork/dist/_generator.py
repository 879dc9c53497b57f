"""Stands in for a NumPy generator while a user's sampler is recorded."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from worldfork import _core

Value: TypeAlias = Any
Size: TypeAlias = int | Sequence[int] | None


class RecordedGenerator:
    """The common methods of `numpy.random.Generator`, giving symbolic draws."""

    def __init__(self, noise: _core.Noise) -> None:
        self.noise = noise

    def _draw(self, size: Size, family: str, *parameters: Value) -> Value:
        return self.noise.draw(_core.native_law(family, *parameters), size)

    def random(self, size: Size = None) -> Value:
        return self.uniform(size=size)

    def uniform(self, low: Value = 0.0, high: Value = 1.0, size: Size = None) -> Value:
        return self._draw(size, "Uniform", low, high)

    def standard_normal(self, size: Size = None) -> Value:
        return self.normal(size=size)

    def normal(self, loc: Value = 0.0, scale: Value = 1.0, size: Size = None) -> Value:
        return self._draw(size, "Normal", loc, scale)

    def lognormal(self, mean: Value = 0.0, sigma: Value = 1.0, size: Size = None) -> Value:
        return self._draw(size, "LogNormal", mean, sigma)

    def laplace(self, loc: Value = 0.0, scale: Value = 1.0, size: Size = None) -> Value:
        return self._draw(size, "Laplace", loc, scale)

    def logistic(self, loc: Value = 0.0, scale: Value = 1.0, size: Size = None) -> Value:
        return self._draw(size, "Logistic", loc, scale)

    def gumbel(self, loc: Value = 0.0, scale: Value = 1.0, size: Size = None) -> Value:
        return self._draw(size, "Gumbel", loc, scale)

    def standard_t(self, df: Value, size: Size = None) -> Value:
        return self._draw(size, "StudentT", df, 0.0, 1.0)

    def standard_cauchy(self, size: Size = None) -> Value:
        return self._draw(size, "Cauchy", 0.0, 1.0)

    def standard_exponential(self, size: Size = None) -> Value:
        return self.exponential(size=size)

    def exponential(self, scale: Value = 1.0, size: Size = None) -> Value:
        return self._draw(size, "Exponential", _core.law_reciprocal(scale))

    def standard_gamma(self, shape: Value, size: Size = None) -> Value:
        return self.gamma(shape, size=size)

    def gamma(self, shape: Value, scale: Value = 1.0, size: Size = None) -> Value:
        return self._draw(size, "Gamma", shape, _core.law_reciprocal(scale))

    def chisquare(self, df: Value, size: Size = None) -> Value:
        return self.gamma(df / 2, 2.0, size)

    def beta(self, a: Value, b: Value, size: Size = None) -> Value:
        return self._draw(size, "Beta", a, b)

    def poisson(self, lam: Value = 1.0, size: Size = None) -> Value:
        return self._draw(size, "Poisson", lam)

    def binomial(self, n: Value, p: Value, size: Size = None) -> Value:
        return self._draw(size, "Binomial", n, p)
