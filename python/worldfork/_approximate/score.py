"""Mean-field VI by score-function gradients (Ranganath, Gerrish and Blei 2014), for any model.

With g = ∂log q, which is zero where a run lacks the site, the gradient is the mean of
g (log w - b), and b = E[g² log w] / E[g²] for each parameter.

Departures. Each run is left out of its own b, so the gradient is unbiased. A continuous factor lies
on the site's unconstrained coordinates, so it follows a support that depends on other latents.
Where some runs are impossible, the objective is the ELBO of q given that a run is possible, with a
little more reward for that probability.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from worldfork import _core
from worldfork._approximate.factors import Factor, Table, first_factor, has_factor
from worldfork._approximate.runs import impossible, run_batch
from worldfork._inference import Inference
from worldfork._weights import Floats
from worldfork.errors import LimitError

Optimizer: TypeAlias = Literal["natural", "adagrad", "rmsprop", "sgd"]
RATES: dict[Optimizer, float] = {"natural": 0.5, "adagrad": 1.0, "rmsprop": 0.1, "sgd": 0.1}

_SURVEY = 256  # runs from the priors
_FIRST_BATCH = 128
_FEWEST_VISITS = 8  # in one batch, for a site to get a factor
_WINDOW = 20  # iterations
_PLATEAUS = 3
_LEAST_GAIN = 0.005  # nats a window
_IMPOSSIBLE_COST = 0.25  # nats below the mean of the possible runs


@dataclass
class Sample:
    """Runs from the guide. Of each factor, the scores of the runs in `visitors`."""

    batch: _core.Batch
    log_weights: Floats
    scores: dict[Any, Floats]
    visitors: dict[Any, Any]


class Guide:
    """A factor for each site that has been seen often enough. Other sites use their priors."""

    def __init__(self, run: Inference) -> None:
        self.run, self.rng = run, np.random.default_rng(run.seed)
        self.factors: dict[Any, Factor] = {}
        self._survey = _core.Survey()
        self._shapes: dict[Any, tuple[int, ...]] = {}
        self.first = self.sample(_SURVEY)
        self.extend(self.first)

    def sample(self, size: int, *, complete: bool = False) -> Sample:
        """Only in a complete sample is an invalid parameter an error.

        A vague prior or an unfitted guide may reach ones that the fitted guide never does.
        """
        if (
            3 * 8 * size * sum(f.parameters.size for f in self.factors.values())
            > self.run.limits.memory
        ):
            raise LimitError(f"{size:,} runs of the guide need more than the limit `memory`")
        while True:
            request = _core.BatchRequest(
                survey=self._survey, pardon=not complete, complete=complete
            )
            drawn = {address: f.draw(self.rng, size) for address, f in self.factors.items()}
            for address, (values, _, _) in drawn.items():
                shape = self._shapes[address]
                padded = np.zeros((size, math.prod(shape)))
                padded[:, : values.shape[1]] = values
                request.give(
                    address, padded.reshape(size, *shape), self.factors[address].unconstrained
                )
            if batch := run_batch(self.run, request, size, self.rng):
                break
            self._revise({})

        log_weights = np.array(batch.log_weight)
        # A run that ended early may have ended at any site. Scores that it never used average zero.
        visited = dict(zip(drawn, np.tile(log_weights == -np.inf, (len(drawn), 1)), strict=True))
        for address, _, lanes, _ in batch.columns:
            if address in visited:
                visited[address][lanes] = True
        for address, (_, log_q, _) in drawn.items():
            log_weights -= np.where(visited[address], log_q, 0)
        scores = {address: drawn[address][2][lanes] for address, lanes in visited.items()}
        return Sample(batch, log_weights, scores, visited)

    def extend(self, sample: Sample) -> None:
        """Adds factors for the new sites of a sample."""
        seen = {
            address: values
            for address, is_sample, lanes, values in sample.batch.columns
            if is_sample and address not in self.factors and len(lanes) >= _FEWEST_VISITS
        }
        if seen:
            self._revise(seen)

    def _revise(self, seen: dict[Any, Any]) -> None:
        for form in self._survey.forms:
            address = form.address
            if not has_factor(form) or 0 in form.shape:
                self.factors.pop(address, None)
            elif address in seen or not (form.drawable or address in self.factors):
                self.factors[address] = first_factor(form, seen.get(address))
                self._shapes[address] = form.shape


def score_gradient(scores: Floats, log_weights: Floats) -> Floats:
    """Of the ELBO, from runs that all have the site. Each is left out of its own baseline."""
    signal = (log_weights - log_weights.mean()).reshape(-1, *[1] * (scores.ndim - 1))
    squares = scores**2
    weighted = squares * signal
    others = squares.sum(0) - squares
    known = others > 1e-12 * squares
    baseline = (weighted.sum(0) - weighted) / np.where(known, others, 1)
    return np.asarray(np.mean(scores * (signal - baseline) * known, axis=0))


class Ascent:
    """Stochastic ascent. At each plateau of the ELBO it doubles its batch and lowers its rate."""

    def __init__(
        self, guide: Guide, optimizer: Optimizer, rate: float, decay: float, particles: int | None
    ) -> None:
        self.guide, self.elbos = guide, list[float]()
        self._optimizer, self._rate, self._decay, self._particles = (
            optimizer,
            rate,
            decay,
            particles,
        )
        self._plateaus = 0
        self._squares: dict[Any, Floats] = {}

    def run(self, iterations: int) -> bool:
        """Whether it converged. The guide ends at the mean of the last window's parameters."""
        level = -np.inf
        while (length := min(_WINDOW, iterations - len(self.elbos))) > 0:
            objectives, sums = [], dict[Factor, list[Floats]]()
            for _ in range(length):
                objectives.append(self._step())
                for factor in self.guide.factors.values():
                    sums.setdefault(factor, []).append(factor.parameters)
                self.guide.run.tick()
            if not (finite := [x for x in objectives if x > -np.inf]):
                raise impossible(self._last.batch, "the guide")
            noise = np.median(np.abs(np.diff(finite))) if len(finite) > 1 else np.inf
            gain, level = np.median(finite) - level, np.median(finite)
            self._plateaus += length == _WINDOW and gain < 2 * noise / length**0.5 + _LEAST_GAIN
            if self._plateaus == _PLATEAUS:
                for factor, history in sums.items():
                    factor.parameters = np.mean(history, axis=0)
                return True
        return False

    def _step(self) -> float:
        sample = self._last = self.guide.sample(self._particles or _FIRST_BATCH << self._plateaus)
        alive = sample.log_weights > -np.inf
        self.elbos.append(float(sample.log_weights.mean()))
        if not alive.any():
            return -np.inf
        level, share = sample.log_weights[alive].mean(), alive.mean()
        signal = np.where(alive, sample.log_weights - level, -_IMPOSSIBLE_COST)
        # A branch would lose to the others before its own factors had been fitted.
        wait = len(self.elbos) <= _WINDOW and not all(v.all() for v in sample.visitors.values())
        for address, scores in sample.scores.items():
            factor, visitors = self.guide.factors[address], sample.visitors[address]
            if len(scores) > 1 and not (wait and isinstance(factor, Table)):
                own = signal[visitors] / share
                change = self._change(factor, score_gradient(scores, own), own, visitors.mean())
                factor.parameters = factor.parameters + change
        self.guide.extend(sample)
        return float(level + np.log(share))

    def _change(self, factor: Factor, gradient: Floats, signal: Floats, visits: float) -> Floats:
        rate = self._rate / len(self.elbos) ** self._decay / 1.5**self._plateaus
        if self._optimizer == "natural":
            error = signal.std() / len(signal) ** 0.5
            return factor.natural_step(gradient, rate / (1 + 2 * error))
        gradient = visits * gradient
        if self._optimizer == "sgd":
            return np.asarray(rate * gradient)
        kept, added = (1, 1) if self._optimizer == "adagrad" else (0.9, 0.1)
        squares = self._squares[factor] = kept * self._squares.get(factor, 0) + added * gradient**2
        return np.asarray(rate * gradient / (np.sqrt(squares) + 1e-8))
