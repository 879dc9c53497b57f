import numpy as np
import pytest
import scipy.integrate

import worldfork as wf
from densities import assert_gradient, assert_passes_agree, both_densities, points
from worldfork import dist

TIMES = [0.5, 0.5, 1.0, 2.7, 6.0]


def predation(y, t, rate):
    prey, predators = y
    return np.array([(rate - predators) * prey, (prey - 1 + np.sin(t)) * predators])


@pytest.mark.parametrize("engine", ["graph", "worlds"])
def test_agrees_with_scipy(engine):
    def model():
        rate = wf.sample("rate", dist.Uniform(0.5, 2))
        return wf.odeint(lambda y, t: predation(y, t, 2 * rate), [1, rate], TIMES, rtol=1e-9)

    post = wf.importance(model, particles=3, seed=1, engine=engine)
    for rate, path in zip(post["rate"], post.returns, strict=True):
        expected = scipy.integrate.odeint(
            predation, [1, rate], TIMES, (2 * rate,), rtol=1e-11, atol=1e-11
        )
        np.testing.assert_allclose(path, expected, rtol=1e-5)


def test_it_never_looks_past_the_last_time_or_accepts_nan():
    assert wf.odeint(lambda y, t: y * y, 1.0, [0, 0.99])[1] == pytest.approx(100, rel=1e-3)
    with np.errstate(invalid="ignore"):  # the first step that it tries goes below zero
        draining = wf.odeint(lambda y, t: -1e4 * np.sqrt(y) ** 4, 1.0, [0, 1])
    assert draining[1] == pytest.approx(1 / 10_001, rel=1e-3)


@pytest.mark.parametrize("engine", ["graph", "worlds"])
def test_a_solution_that_blows_up_is_an_error(engine):
    def model():
        start = wf.sample("start", dist.Uniform(1, 2))
        wf.observe("y", dist.Normal(wf.odeint(lambda y, t: y * y, start, [0, 2])[1], 1), 0)

    with pytest.raises(wf.NumericalError):
        wf.smc(model, particles=2, engine=engine)


def test_a_derivative_that_branches_runs_on_the_worlds_engine():
    def model():
        return wf.odeint(lambda y, t: 1.0 if t < 1 else 0.0, 0.0, [0, 2])[1]

    np.testing.assert_allclose(wf.smc(model, particles=2).returns, 1, rtol=1e-4)


def test_bad_problems():
    with pytest.raises(wf.DataError, match="must not decrease"):
        wf.odeint(lambda y, t: y, 1.0, [1, 0])
    with pytest.raises(wf.DataError, match="shape"):
        wf.odeint(lambda y, t: [y, y], 1.0, [0, 1])
    with pytest.raises(wf.OptionError, match="atol"):
        wf.odeint(lambda y, t: y, 1.0, [0, 1], atol=0)
    with pytest.raises(wf.NumericalError, match="max_steps=3"):
        wf.odeint(lambda y, t: y, 1.0, [0, 1], max_steps=3)


@pytest.mark.parametrize("size", [2, 12])
def test_gradients_between_and_at_the_solver_s_steps(size):
    times = np.r_[0.5, 0.5, np.linspace(0.6, 3, 40), 3, 9]
    weights = np.random.default_rng(0).normal(size=(len(times), size))

    def model():
        mixing = wf.sample("mixing", dist.Normal(0, 1), shape=(size, size))
        start = wf.sample("start", dist.Normal(0, 1), shape=size)
        path = wf.odeint(
            lambda y, t: np.tanh(mixing @ y + np.sin(3 * t)) - y,
            start,
            times,
            rtol=1e-9,
            atol=1e-10,
        )
        wf.factor("f", (weights * path).sum())

    density, _ = both_densities(model)
    assert_gradient(density, points(density)[0])


@pytest.mark.parametrize("start", [0.0, 1e-12, 1.0])
def test_the_gradient_at_and_away_from_an_equilibrium(start):
    def model():
        first = wf.sample("first", dist.Flat())
        wf.factor("f", wf.odeint(lambda y, t: -3 * y, first, [0, 1, 2])[1:].sum())

    _, gradient = both_densities(model)[0].gradient([start])
    assert gradient[0] == pytest.approx(np.exp(-3) + np.exp(-6), rel=1e-4)


@pytest.mark.parametrize(("end", "rows"), [(3, 4), (3, 2), (90, 4)])
def test_a_gradient_from_the_steps_of_the_first_solve_or_of_a_second(end, rows):
    """The longest solve has too many steps to keep, and a gradient skips rows that are unused."""

    def model():
        rate = wf.sample("rate", dist.LogNormal(0, 1))

        def slope(y, t):
            return np.array([y[1], np.sin(t) - rate * y[0] - y[1] / 9, rate])

        path = wf.odeint(slope, [1, rate, 0], np.linspace(0, end, 4), rtol=1e-9, atol=1e-10)
        wf.factor("f", np.sin(path[:rows]).sum())

    assert_passes_agree(model)


@pytest.mark.parametrize("day", [7, 23, 41, 58])
def test_a_brief_dose_is_not_stepped_over(day):
    def model():
        dose = wf.sample("dose", dist.LogNormal(0, 0.1))
        given = lambda y, t: dose * ((t > day) & (t < day + 1)) - 0.01 * y  # noqa: E731
        level = wf.odeint(given, 1.0, np.arange(61.0))[-1]
        wf.factor("level", level)
        return level

    share = 100 * (np.exp(-0.01 * (59 - day)) - np.exp(-0.01 * (60 - day)))
    for engine in ["graph", "worlds"]:
        post = wf.importance(model, particles=3, seed=1, engine=engine)
        assert post.returns == pytest.approx(np.exp(-0.6) + share * post["dose"], rel=1e-3)
    _, gradient = both_densities(model)[0].gradient(np.zeros((1, 1)))
    assert gradient[0, 0] == pytest.approx(share, rel=1e-3)
