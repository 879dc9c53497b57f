"""Distributions of whole numbers."""

from worldfork._core import native_law
from worldfork.dist._base import Native, Value, only_one


class Bernoulli(Native, variant="BernoulliLogits"):
    """1 with probability `p` or expit(`logits`), otherwise 0."""

    def __init__(self, p: Value = None, *, logits: Value = None) -> None:
        if (p is None) == (logits is None):
            raise only_one(self, "p", "logits")
        if logits is None:
            self._law = native_law("Bernoulli", p)
        else:
            self._law = native_law("BernoulliLogits", logits)


class Binomial(Native, variant="BinomialLogits"):
    """The successes in `n` trials, each with probability `p` or expit(`logits`)."""

    def __init__(self, n: Value, p: Value = None, *, logits: Value = None) -> None:
        if (p is None) == (logits is None):
            raise only_one(self, "p", "logits")
        if logits is None:
            self._law = native_law("Binomial", n, p)
        else:
            self._law = native_law("BinomialLogits", n, logits)


class BetaBinomial(Native):
    """`Binomial(n, p)` with `p` drawn from `Beta(a, b)`."""

    def __init__(self, n: Value, a: Value, b: Value) -> None:
        self._law = native_law("BetaBinomial", n, a, b)


class Poisson(Native, variant="PoissonLog"):
    """Counts with mean `rate` or exp(`log_rate`)."""

    def __init__(self, rate: Value = None, *, log_rate: Value = None) -> None:
        if (rate is None) == (log_rate is None):
            raise only_one(self, "rate", "log_rate")
        if log_rate is None:
            self._law = native_law("Poisson", rate)
        else:
            self._law = native_law("PoissonLog", log_rate)


class NegativeBinomial(Native):
    """Counts with variance `mean + mean ** 2 / concentration`."""

    def __init__(self, *, mean: Value, concentration: Value) -> None:
        self._law = native_law("NegativeBinomial", mean, concentration)


class Geometric(Native):
    """The failures before the first success: 0, 1, 2 and so on."""

    def __init__(self, p: Value) -> None:
        self._law = native_law("Geometric", p)


class DiscreteUniform(Native):
    """Uniform on the whole numbers from `low` to `high`, both included."""

    def __init__(self, low: Value, high: Value) -> None:
        self._law = native_law("DiscreteUniform", low, high)


class Categorical(Native, variant="CategoricalLogits"):
    """A category numbered from 0. The last axis of `probs` sums to one; `logits` may be shifted."""

    def __init__(self, probs: Value = None, *, logits: Value = None) -> None:
        if (probs is None) == (logits is None):
            raise only_one(self, "probs", "logits")
        if logits is None:
            self._law = native_law("Categorical", probs)
        else:
            self._law = native_law("CategoricalLogits", logits)


class OrderedLogistic(Native):
    """How many of the increasing `cutpoints` lie below `predictor` plus logistic noise."""

    def __init__(self, predictor: Value, cutpoints: Value) -> None:
        self._law = native_law("OrderedLogistic", predictor, cutpoints)
