"""Calibration passes a right method, and names the fault of a wrong one."""

import functools

import numpy as np
import pytest

import worldfork as wf
from worldfork import dist
from worldfork.calibration import Calibration


def location(ys, scale=1.0, shift=0.0):
    m = wf.sample("m", dist.Normal(0.0, 1.0))
    wf.observe("y", dist.Normal(m + shift, scale), ys)


def misled(**wrong):
    """A method that fits another model to the data."""

    def method(given, **options):
        data = given.model.values["y"]
        return wf.importance(functools.partial(location, **wrong), data, **options)

    return method


def test_a_right_method_passes_with_discrete_and_absent_latents():
    def model():
        mean = wf.sample("z", dist.Normal(2.0, 1.0)) if wf.sample("b", dist.Bernoulli(0.3)) else 0.0
        for t in (1, 2):
            wf.observe(("y", t), dist.Normal(mean, 1.0), None)

    result = wf.calibrate(model, method=wf.smc, simulations=60, seed=1)
    assert set(result.ranks) == {"b", "z", "log likelihood"}
    assert result.passed, result


@pytest.mark.parametrize(
    ("wrong", "scalar", "symptom"),
    [
        ({"scale": 0.3}, "m", "too narrow"),
        ({"shift": 1.0}, "m", "too low"),
        ({"scale": 1e3}, "log likelihood", "too low"),  # the prior, whose ranks of m are uniform
    ],
)
def test_a_wrong_method_fails(wrong, scalar, symptom):
    result = wf.calibrate(location, [None] * 3, method=misled(**wrong), simulations=100, seed=1)
    assert not result.passed
    assert any(row.startswith(scalar) and symptom in row for row in repr(result).splitlines())


def test_fits_that_fail_are_reported():
    def model():
        wf.observe("y", dist.Uniform(0.0, wf.sample("x", dist.Uniform(0.0, 1.0))), None)

    result = wf.calibrate(model, method=wf.importance, particles=1, simulations=20, seed=1)
    assert result.failures
    assert not result.passed


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: wf.factor("f", wf.sample("x", dist.Normal(0.0, 1.0))), "factor"),
        (lambda: wf.sample("x", dist.Normal(0.0, 1.0)), "no observation"),
        (lambda: wf.observe("y", dist.Normal(wf.sample("x", dist.Flat()), 1.0), 0), "proper"),
        (
            lambda: (
                (wf.sample("b", dist.Bernoulli(0.5)) and wf.observe("y", dist.Poisson(1.0), 0)) or 0
            ),
            "only some runs",
        ),
    ],
)
def test_a_model_that_cannot_be_simulated_is_refused(model, message):
    with pytest.raises(wf.UnsupportedError, match=message):
        wf.calibrate(model, seed=1)


def test_ranks_that_are_off_only_in_spread_fail():
    even = (np.arange(100) + 0.5) / 100
    assert Calibration({"m": even}, (), 0).passed
    assert not Calibration({"m": 0.5 + 0.75 * (even - 0.5)}, (), 0).passed
