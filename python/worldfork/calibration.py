"""Simulation-based calibration (Talts et al. 2018; Modrák et al. 2023).

If latents and data are drawn from the model and the posterior is right, a latent's true value has
a uniform rank among independent posterior draws. The log likelihood is ranked too, since a method
that ignores the data passes on the latents alone.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldfork import _core
from worldfork._options import Seed, count
from worldfork._progress import Progress, ProgressBar
from worldfork.compiler import compile
from worldfork.conditioning import condition
from worldfork.errors import (
    InferenceWarning,
    NumericalError,
    OptionError,
    UnsupportedError,
    ZeroWeightError,
)
from worldfork.hamiltonian import nuts
from worldfork.posterior import Posterior
from worldfork.prediction import log_likelihood, predict
from worldfork.select import Name, Sites, to_selector
from worldfork.worlds import canonical

LIKELIHOOD = "log likelihood"
_RANKED_AMONG = 63
_LEVEL = 0.01
_ROWS_SHOWN = 10
_ATTEMPTS = 10  # simulations drawn for each that is needed, where the model rules some out


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """Whether an algorithm's posteriors are right, on average over the model's own data."""

    ranks: dict[str, NDArray[np.float64]]
    """For each scalar, the share of the posterior below its true value, in each simulation."""
    failures: tuple[str, ...]
    """The errors of the simulations that could not be fitted."""
    warned: int
    """How many fits gave a warning."""

    @cached_property
    def p_values(self) -> dict[str, float]:
        """For each scalar, of the hypothesis that its ranks are uniform, in place and in spread."""
        from scipy.stats import kstest

        table = np.array(list(self.ranks.values()))
        both = [kstest(x, "uniform", axis=1).pvalue for x in (table, np.abs(2 * table - 1))]
        return dict(zip(self.ranks, np.minimum(2 * np.minimum(*both), 1).tolist(), strict=True))

    @property
    def passed(self) -> bool:
        """Whether every fit ran and no scalar's ranks are off. A right method fails 1% of runs."""
        return not self.failures and min(self.p_values.values()) * len(self.ranks) >= _LEVEL

    def __repr__(self) -> str:
        fits = len(self.ranks[LIKELIHOOD])
        verdict = "no miscalibration found" if self.passed else "FAILED"
        lines = [f"calibration over {fits} simulations and {len(self.ranks)} scalars: {verdict}"]
        worst = sorted(self.ranks, key=self.p_values.__getitem__)[:_ROWS_SHOWN]
        width = max(map(len, worst))
        lines.append(f"{'':{width}}  p-value  in the 90% interval")
        for label in worst:
            ranks, p = self.ranks[label], self.p_values[label]
            row = f"{label:{width}}  {p:7.2g}  {np.mean(np.abs(ranks - 0.5) < 0.45):19.0%}"
            off = p * len(self.ranks) < _LEVEL
            lines.append(f"{row}  {_symptom(ranks)}" if off else row)
        if self.failures:
            lines.append(f"{len(self.failures)} fits failed; the first: {self.failures[0]}")
        if self.warned:
            lines.append(f"{self.warned} fits gave a warning")
        return "\n".join(lines)


def _symptom(ranks: NDArray[np.float64]) -> str:
    place, spread = ranks.mean() - 0.5, np.abs(2 * ranks - 1).mean() - 0.5
    if abs(place) > 0.7 * abs(spread):  # a bias spreads the ranks too
        return "the draws are too low" if place > 0 else "the draws are too high"
    return "the posterior is too narrow" if spread > 0 else "the posterior is too wide"


def calibrate(
    model: Callable[..., Any],
    /,
    *args: Any,
    method: Callable[..., Posterior] = nuts,
    simulations: int = 100,
    sites: Sites = True,
    seed: Seed = None,
    progress: Progress = None,
    **options: Any,
) -> Calibration:
    """Checks an algorithm on `model(*args)`, by fitting data that the model itself simulates.

    Args:
        model: A function with proper priors, whose likelihood is in `observe` sites.
        *args: Its arguments. Observed values only give their shape.
        method: The algorithm.
        simulations: How many data sets to simulate and fit. More find smaller faults.
        sites: The samples and deterministic sites to rank, as names or a selector; all by default.
        seed: Whatever `numpy.random.default_rng` takes.
        progress: As for every algorithm, counting simulations.
        **options: Those of `method`.
    """
    if "world" in options or "budget" in options:  # the simulations need them too
        own: dict[str, Any] = {"method": method, "simulations": simulations, "sites": sites}
        with canonical(options.pop("world", None), options.pop("budget", None)):
            return calibrate(model, *args, seed=seed, progress=progress, **own, **options)
    simulations = count("simulations", simulations, least=2)
    if "keep" in options:
        raise OptionError("calibrate needs every latent: choose those to rank with `sites`")
    rng = np.random.default_rng(seed)
    engine = options.get("engine", "auto")
    shared: dict[str, Any] = {
        name: options[name] for name in ("engine", "limits", "threads") if name in options
    }
    truth = _simulate(model, args, simulations, rng, shared)
    observed = [name for name in truth.names if name in _data_of(truth)]
    chosen = to_selector(sites)
    names = [name for name in truth.names if name not in observed and _takes(chosen, truth, name)]
    if sites is not True and not names:
        raise OptionError(f"sites selects none of the model's latents, which are {truth.names}")
    rows: list[dict[str, float]] = []
    failures, warned = [], 0
    with ProgressBar(progress, "calibrate", "fit") as report:
        for i in range(simulations):
            if report and i:
                report(i, simulations)
            world = truth._select(np.array([i]))
            data = {at: x[0] for name in observed for at, x in _by_address(world, name)}
            given = compile(
                condition(model, data), *args, engine=engine, limits=options.get("limits")
            )
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", InferenceWarning)
                try:
                    fit = method(given, seed=rng.integers(2**63), progress=False, **options)
                except (ZeroWeightError, NumericalError) as error:
                    failures.append(str(error))
                    continue
            warned += bool(caught)
            lanes = rng.choice(
                len(fit),
                _RANKED_AMONG,
                bool(np.ptp(fit.weights)) or len(fit) < _RANKED_AMONG,
                fit.weights,
            )
            drawn, true = (_scalars(p, names, given, rng) for p in (fit._select(lanes), world))
            rows.append(
                {label: _rank(true.get(label), drawn.get(label), rng) for label in true | drawn}
            )
        if report:
            report(simulations, simulations)
    if not rows:
        raise ZeroWeightError(
            f"no simulation could be fitted; the first failed with: {failures[0]}"
        )
    labels = dict.fromkeys(label for row in rows for label in row)
    ranks = {x: np.array([row.get(x, rng.random()) for row in rows]) for x in labels}
    return Calibration(ranks, tuple(failures), warned)


def _data_of(simulated: Posterior) -> _core.Draws:
    assert simulated._data is not None
    return simulated._data


def _simulate(
    model: Callable[..., Any],
    args: tuple[Any, ...],
    size: int,
    rng: np.random.Generator,
    options: dict[str, Any],
) -> Posterior:
    for draws in (size, _ATTEMPTS * size):
        with warnings.catch_warnings(action="ignore", category=InferenceWarning):
            runs = predict(model, *args, draws=draws, seed=rng, progress=False, **options)
        if runs._warnings:
            raise UnsupportedError(f"the model cannot be simulated: {runs._warnings[0]}")
        if len(possible := np.flatnonzero(runs.weights)) >= size:
            break
    else:
        raise UnsupportedError(
            f"the model rules out all but {len(possible)} of {draws} simulations"
        )
    runs = replace(runs._select(possible[:size]), _keep=True)
    if not _data_of(runs).names:
        raise UnsupportedError("the model has no observation, so there are no data to simulate")
    for name in _data_of(runs).names:
        if name not in runs or any(np.ma.is_masked(x) for _, x in _by_address(runs, name)):
            raise UnsupportedError(
                f"only some runs observe {name!r}, and a fit cannot be told that one did not: "
                "observe the same sites in every run"
            )
    return runs


def _by_address(post: Posterior, name: Name) -> Iterator[tuple[Name, Any]]:
    addresses = post._draws.addresses(name)
    values = post[name].reshape(len(post), len(addresses), *post._draws.site_shape(name))
    return ((at, values[:, cell]) for cell, at in enumerate(addresses) if at is not None)


def _takes(chosen: _core.Selector, post: Posterior, name: Name) -> bool:
    return any(at is not None and chosen(at) for at in post._draws.addresses(name))


def _scalars(
    post: Posterior, names: list[Name], model: Callable[..., Any], rng: np.random.Generator
) -> dict[str, NDArray[np.float64]]:
    """The draws of each scalar. One that a run lacks ranks below every value."""
    terms = log_likelihood(model, posterior=post, seed=rng, progress=False)
    total = sum(np.nansum(np.ma.filled(terms[x], 0).reshape(len(post), -1), 1) for x in terms.names)
    scalars = {LIKELIHOOD: np.asarray(total)}
    for name in filter(post.__contains__, names):
        values = np.ma.filled(post[name].astype(float), -np.inf).reshape(len(post), -1)
        scalars |= {
            x: column for x, column in zip(post._draws.labels(name), values.T, strict=True) if x
        }
    return scalars


def _rank(true: Any, drawn: Any, rng: np.random.Generator) -> float:
    """Uniform on (0, 1) for a right posterior: ties, rounding included, are broken at random."""
    value = -np.inf if true is None else true[0]
    draws = np.full(_RANKED_AMONG, -np.inf) if drawn is None else drawn
    tied = np.isclose(draws, value, rtol=1e-12, atol=0)
    below = np.count_nonzero((draws < value) & ~tied)
    return float((below + rng.random() * (tied.sum() + 1)) / (_RANKED_AMONG + 1))
