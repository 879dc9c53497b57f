"""SciPy's distributions: the native family where there is one, otherwise calls into SciPy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from worldfork import _core
from worldfork.dist import _continuous as real
from worldfork.dist import _discrete as whole
from worldfork.dist import _multivariate as multi
from worldfork.dist._base import Distribution, Support, Value
from worldfork.dist._composite import Truncated
from worldfork.errors import UnsupportedError

_Table = dict[str, Callable[..., Distribution]]

# By SciPy's name, from its parameters in its order.
_SHIFTED: _Table = {
    "norm": real.Normal,
    "t": real.StudentT,
    "cauchy": real.Cauchy,
    "laplace": real.Laplace,
    "logistic": real.Logistic,
    "gumbel_r": real.Gumbel,
    "uniform": lambda loc, scale: real.Uniform(loc, loc + scale),
    "truncnorm": lambda a, b, loc, scale: Truncated(
        real.Normal(loc, scale), low=loc + a * scale, high=loc + b * scale
    ),
    "randint": lambda low, high, loc: whole.DiscreteUniform(low + loc, high + loc - 1),
}
# Where loc is zero.
_UNSHIFTED: _Table = {
    "halfnorm": real.HalfNormal,
    "halfcauchy": real.HalfCauchy,
    "lognorm": lambda s, scale: real.LogNormal(np.log(scale), s),
    "expon": lambda scale: real.Exponential(scale=scale),
    "gamma": lambda a, scale: real.Gamma(a, scale=scale),
    "chi2": lambda df, scale: real.Gamma(df / 2, scale=2 * scale),
    "invgamma": real.InverseGamma,
    "weibull_min": lambda c, scale: real.Weibull(concentration=c, scale=scale),
    "pareto": lambda b, scale: real.Pareto(scale=scale, alpha=b),
    "bernoulli": whole.Bernoulli,
    "binom": whole.Binomial,
    "betabinom": whole.BetaBinomial,
    "poisson": whole.Poisson,
    "nbinom": lambda n, p: whole.NegativeBinomial(mean=n * (1 - p) / p, concentration=n),
}
# By the name of the object's class.
_OBJECTS: _Table = {
    "multivariate_normal_frozen": lambda d: multi.MultivariateNormal(d.mean, d.cov),
    "dirichlet_frozen": lambda d: multi.Dirichlet(d.alpha),
    "multinomial_frozen": lambda d: multi.Multinomial(d.n, d.p),
    "wishart_frozen": lambda d: multi.Wishart(d.df, d.scale),
    "Normal": lambda d: real.Normal(d.mu, d.sigma),
    "StandardNormal": lambda d: real.Normal(),
    "Uniform": lambda d: real.Uniform(d.a, d.b),
}


def from_scipy(d: Any) -> Distribution:
    """The distribution for a SciPy one, such as `scipy.stats.gamma(2, scale=3)`.

    Sites and composite distributions call this by themselves.
    """
    from scipy import stats

    if type(d).__name__ in _OBJECTS:
        return _OBJECTS[type(d).__name__](d)
    if hasattr(d, "icdf"):
        return ScipyVariable(d)
    if isinstance(d, stats.rv_continuous | stats.rv_discrete):
        d = d()
    if not isinstance(d, stats.distributions.rv_frozen):
        raise UnsupportedError(
            f"SciPy's {type(d).__name__} has no counterpart: subclass dist.Distribution"
        )

    family: Any = d.dist
    discrete = isinstance(family, stats.rv_discrete)
    names = [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]
    given = {"loc": 0, "scale": 1.0} | dict(zip(names, d.args, strict=False)) | d.kwds
    values = {name: _core.law_parameter(given[name]) for name in names[: -1 if discrete else None]}

    name = family.name
    if type(getattr(stats, name, None)) is not type(family):  # a subclass that borrows the name
        return ScipyDistribution(family, values, discrete)
    if name in _SHIFTED:
        return _SHIFTED[name](*values.values())
    if _equals(values["loc"], 0):
        if name in _UNSHIFTED:
            return _UNSHIFTED[name](*(x for key, x in values.items() if key != "loc"))
        if name == "beta" and _equals(values["scale"], 1):
            return real.Beta(values["a"], values["b"])
    return ScipyDistribution(family, values, discrete)


def _equals(value: Value, number: float) -> bool:
    return isinstance(value, int | float) and value == number


def _elementwise(function: Callable[..., Value], *arguments: Value) -> Value:
    """`function(*arguments)`. Given latents, it is a call that a graph makes and differences."""
    if not any(isinstance(argument, _core.Expr) for argument in arguments):
        return function(*arguments)

    def quietly(vectors: list[Value]) -> Value:
        with np.errstate(all="ignore"):
            return function(*vectors)

    return _core.call_elementwise(quietly, list(arguments))


class ScipyDistribution(Distribution):
    """A frozen `rv_continuous` or `rv_discrete`."""

    def __init__(self, family: Any, values: dict[str, Value], discrete: bool) -> None:
        self.family = family
        self.discrete = discrete
        self.names = tuple(values)
        vars(self).update(values)
        self.batch_shape = np.broadcast_shapes(*map(np.shape, values.values()))

    def _call(self, method: str, *arguments: Value, **options: Value) -> Value:
        values = {name: getattr(self, name) for name in self.names}
        return getattr(self.family, method)(*arguments, **values, **options)

    def _at(self, method: str, value: Value) -> Value:
        parameters = (getattr(self, name) for name in self.names)
        return _elementwise(getattr(self.family, method), value, *parameters)

    def log_prob(self, value: Value, /) -> Value:
        return self._at("logpmf" if self.discrete else "logpdf", value)

    def sample(self, seed: Any = None, shape: Any = None) -> Value:
        size = self.batch_shape if shape is None else shape
        return self._call("rvs", size=size, random_state=_core.law_generator(seed))

    def cdf(self, value: Value, /) -> Value:
        return self._at("cdf", value)

    def quantile(self, probability: Value, /) -> Value:
        return self._at("ppf", probability)

    @property
    def support(self) -> Support:  # type: ignore[override]
        values = {name: getattr(self, name) for name in self.names}
        if not any(isinstance(value, _core.Expr) for value in values.values()):
            return _support(self.discrete, *self._call("support"))
        loc, scale = values.pop("loc"), values.pop("scale", 1)
        # The public method also checks the shape parameters, which would branch on latents.
        ends = self.family._get_support(*values.values())
        low, high = (end if np.all(np.isinf(end)) else loc + scale * end for end in ends)
        return Support("integer" if self.discrete else "real", low, high)

    @property
    def mean(self) -> Value:
        return self._call("mean")

    @property
    def variance(self) -> Value:
        return self._call("var")


class ScipyVariable(Distribution):
    """One of SciPy's random variables, such as `stats.make_distribution` gives."""

    def __init__(self, variable: Any) -> None:
        self.variable = variable
        self.discrete = any(c.__name__ == "DiscreteDistribution" for c in type(variable).__mro__)
        self.support = _support(self.discrete, *variable.support())
        self.batch_shape = np.shape(variable.support()[0])

    def log_prob(self, value: Value, /) -> Value:
        return _elementwise(self.variable.logpmf if self.discrete else self.variable.logpdf, value)

    def sample(self, seed: Any = None, shape: Any = None) -> Value:
        size = self.batch_shape if shape is None else shape
        return self.variable.icdf(_core.law_generator(seed).random(size))

    def cdf(self, value: Value, /) -> Value:
        return _elementwise(self.variable.cdf, value)

    def quantile(self, probability: Value, /) -> Value:
        return _elementwise(self.variable.icdf, probability)

    @property
    def mean(self) -> Value:
        return self.variable.mean()

    @property
    def variance(self) -> Value:
        return self.variable.variance()


def _support(discrete: bool, low: Value, high: Value) -> Support:
    """SciPy's bounds are NaN for invalid parameters. Open ones let its NaN density be reported."""
    low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
    return Support("integer" if discrete else "real", low[()], high[()])
