"""The factors of a mean-field guide. Each covers one site, whose elements are independent."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from worldfork import _core
from worldfork._weights import Floats

_SMALL_TABLE, _LARGE_TABLE = 32, 256  # values of a whole number
_LEAST_LOGIT = -12.0  # below the largest: no value dies out for good
_WIDEST_START = 2.0  # of a bounded latent, whose coordinate is a logarithm


def normal_log_density(noise: Floats, log_scale: Floats) -> Floats:
    """Of each row of loc + scale × noise."""
    return np.asarray(-0.5 * (noise**2 + np.log(2 * np.pi)).sum(-1) - log_scale.sum())


class Factor(ABC):
    """`parameters` has a column for each element."""

    parameters: Floats
    unconstrained = False

    @abstractmethod
    def draw(self, rng: "np.random.Generator", size: int) -> tuple[Floats, Floats, Floats]:
        """Values, their log q, and its gradient in the parameters, each with runs first."""

    @abstractmethod
    def natural_step(self, gradient: Floats, rate: float) -> Floats:
        """The change of parameters for a bounded step along the natural gradient."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """The parameters, by name."""


class Gaussian(Factor):
    """Normal on the unconstrained coordinates. The parameters are loc and log scale."""

    unconstrained = True
    information = (1.0, 2.0)  # Fisher's, at unit scale

    def __init__(self, loc: Floats, scale: Floats) -> None:
        self.parameters = np.stack([loc, np.log(scale)])

    def draw(self, rng: "np.random.Generator", size: int) -> tuple[Floats, Floats, Floats]:
        loc, log_scale = self.parameters
        noise, scale = rng.standard_normal((size, len(loc))), np.exp(log_scale)
        score = np.stack([noise / scale, noise**2 - 1], axis=1)
        return loc + scale * noise, normal_log_density(noise, log_scale), score

    def natural_step(self, gradient: Floats, rate: float) -> Floats:
        # As in natural parameters, the mean moves by the variance after its update.
        widening = rate * gradient[1] / self.information[1]
        variance = np.exp(2 * self.parameters[1]) / (1 + 2 * np.maximum(-widening, 0))
        shift = rate * variance * gradient[0] / self.information[0]
        return np.stack([shift, np.clip(widening, -0.5, 0.5)])

    def describe(self) -> dict[str, Any]:
        return {"loc": self.parameters[0], "scale": np.exp(self.parameters[1])}


class Rounded(Gaussian):
    """A logistic variable, rounded to the nearest whole number within the bounds."""

    unconstrained = False
    information = (1 / 3, 1.43)

    def __init__(self, loc: Floats, scale: Floats, low: Floats, high: Floats) -> None:
        super().__init__(loc, scale)
        self._low, self._high = low, high

    def draw(self, rng: "np.random.Generator", size: int) -> tuple[Floats, Floats, Floats]:
        loc, scale = self.parameters[0], np.exp(self.parameters[1])
        values = np.clip(np.rint(rng.logistic(loc, scale, (size, len(loc)))), self._low, self._high)
        first, last = values == self._low, values == self._high
        a, b = (values - 0.5 - loc) / scale, (values + 0.5 - loc) / scale
        # σ(b) - σ(a) = σ(-a) σ(b) (1 - exp(a - b)), and an end bin has only one of these.
        log_above = np.where(first, 0, -np.logaddexp(0, a))
        log_below = np.where(last, 0, -np.logaddexp(0, -b))
        inner, share = ~(first | last), -np.expm1(-1 / scale)
        log_q = log_above + log_below + inner * np.log(share)
        by_a, by_b = np.expm1(log_above), -np.expm1(log_below)
        by_scale = -a * by_a - b * by_b - inner * (1 - share) / (share * scale)
        return values, log_q.sum(1), np.stack([-(by_a + by_b) / scale, by_scale], axis=1)


class Table(Factor):
    """A probability for each whole number from `low` up. The parameters are logits."""

    def __init__(self, counts: Floats, low: float) -> None:
        self.parameters, self._low = np.log(counts), low

    def _probabilities(self) -> Floats:
        odds = np.exp(self.parameters - self.parameters.max(0))
        return np.asarray(odds / odds.sum(0))

    def draw(self, rng: "np.random.Generator", size: int) -> tuple[Floats, Floats, Floats]:
        p = self._probabilities()
        chosen = (rng.random((size, 1, p.shape[1])) > p.cumsum(0)[:-1]).sum(1)
        hits = chosen[:, None] == np.arange(len(p))[:, None]
        return self._low + chosen, np.log(np.take_along_axis(p, chosen, 0)).sum(1), hits - p

    def natural_step(self, gradient: Floats, rate: float) -> Floats:
        logits = self.parameters + np.clip(rate * gradient / self._probabilities(), -1, 1)
        return np.asarray(np.maximum(logits, logits.max(0) + _LEAST_LOGIT) - self.parameters)

    def describe(self) -> dict[str, Any]:
        return {"low": self._low, "probs": self._probabilities().T}


def has_factor(form: _core.Form) -> bool:
    """Whether some factor reaches every value that the site can have, in any run."""
    return not form.irregular and (form.coordinates > 0 or (form.whole and not form.moving))


def first_factor(form: _core.Form, seen: Any) -> Factor:
    """A factor that resembles the values `seen` from the site's own distribution, if any."""
    if form.whole:
        return _whole(form, seen)
    if form.moving or seen is None:
        return Gaussian(np.zeros(form.coordinates), np.ones(form.coordinates))
    loc, scale = _centre_and_spread(np.array([form.unconstrain(value) for value in seen[:64]]))
    if np.isfinite(form.low).any() or np.isfinite(form.high).any():
        wild = scale > _WIDEST_START
        loc, scale = np.where(wild, 0, loc), np.minimum(scale, _WIDEST_START)
    return Gaussian(loc, np.where(scale > 0, scale, 1))


def _centre_and_spread(values: Floats) -> tuple[Floats, Floats]:
    low, middle, high = np.quantile(
        np.nan_to_num(values, posinf=700, neginf=-700), [0.16, 0.5, 0.84], 0
    )
    return middle, (high - low) / 2


def _whole(form: _core.Form, seen: Any) -> Factor:
    low, high = (
        np.broadcast_to(x, form.shape).ravel().astype(float) for x in (form.low, form.high)
    )
    seen = (
        np.clip(0, low, high)[None] if seen is None else seen.reshape(len(seen), -1).astype(float)
    )
    values = high.max() - low.min() + 1
    alike = (low == low[0]).all() and (high == high[0]).all()
    spread_out = values <= min(_LARGE_TABLE, 2 * np.ptp(seen))
    if alike and (values <= _SMALL_TABLE or spread_out):
        hits = seen[:, None] == low[0] + np.arange(values)[:, None]
        return Table(hits.sum(0) + 0.5, low[0])
    loc, scale = _centre_and_spread(seen)
    return Rounded(loc, np.maximum(0.6 * scale, 0.5), low, high)
