"""Distributions of vectors and matrices."""

from worldfork._core import native_law
from worldfork.dist._base import Native, Value, only_one


class Multinomial(Native):
    """How many of `n` draws from `Categorical(probs)` fall in each category."""

    def __init__(self, n: Value, probs: Value) -> None:
        self._law = native_law("Multinomial", n, probs)


class Dirichlet(Native):
    """Probability vectors, with density proportional to the product of x ** (alpha - 1)."""

    def __init__(self, alpha: Value) -> None:
        self._law = native_law("Dirichlet", alpha)


class MultivariateNormal(Native, variant="MultivariateNormalTril"):
    """Normal vectors, from a covariance matrix or its lower Cholesky factor."""

    def __init__(self, loc: Value, cov: Value = None, *, scale_tril: Value = None) -> None:
        if (cov is None) == (scale_tril is None):
            raise only_one(self, "cov", "scale_tril")
        if scale_tril is None:
            self._law = native_law("MultivariateNormal", loc, cov)
        else:
            self._law = native_law("MultivariateNormalTril", loc, scale_tril)


class LKJCholesky(Native):
    """The lower Cholesky factor of a correlation matrix R.

    The density of R is proportional to det(R) ** (concentration - 1).
    """

    def __init__(self, dimension: int, concentration: Value = 1.0) -> None:
        self._law = native_law("LKJCholesky", dimension, concentration)


class Wishart(Native):
    """Positive-definite matrices with mean `df * scale`."""

    def __init__(self, df: Value, scale: Value) -> None:
        self._law = native_law("Wishart", df, scale)
