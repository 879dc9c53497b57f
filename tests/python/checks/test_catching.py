"""A model that catches an arithmetic error means what it means in plain Python."""

import contextlib
import math

import numpy as np
import pytest

import worldfork as wf
from worldfork import dist


def reciprocal(k):
    return 1 / k


def broad(k):
    try:
        return 1 / k
    except Exception:
        return 7.0


def bare_around_a_helper(k):
    try:
        return reciprocal(k)
    except:  # noqa: E722
        return 7.0


def suppressed(k):
    with contextlib.suppress(ValueError):
        return math.log(abs(k))
    return 7.0


def looked_up(k):
    try:
        return wf.math.take(np.ones(2), 5 * (k == 0))
    except IndexError:
        return 7.0


@pytest.mark.parametrize("body", [broad, bare_around_a_helper, suppressed, looked_up])
def test_an_error_too_rare_for_the_agreement_check(body):
    def model():
        return body(wf.sample("k", dist.DiscreteUniform(0, 399)) - 137)

    expected = np.mean([body(k - 137) for k in range(400)])
    assert wf.exact(wf.compile(model)).mean() == pytest.approx(expected)
    with pytest.raises(wf.RecordingError, match="catches"):
        wf.exact(model, engine="graph")


def test_a_handler_around_nothing_that_can_raise_still_records():
    def model():
        x = wf.sample("x", dist.Normal(0, 1)) / 2
        try:
            wf.observe("y", dist.Normal(2 * x, 1), 2.0)
        except Exception:
            return None
        return x

    assert wf.smc(model, seed=1).engine == "graph"
