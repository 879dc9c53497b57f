"""Forecasts from a cursor."""

import collections

import numpy as np
import pytest

import worldfork as wf
from live_models import (
    DATA,
    ENGINES,
    coin,
    kalman,
    pushed,
    size,
    walk,
)
from worldfork import dist


@pytest.mark.parametrize("engine", ENGINES)
def test_a_forecast_has_the_predictive_moments(engine):
    n = size(engine)
    cursor = pushed(wf.online(walk, wf.feed(), particles=n, engine=engine, seed=11), DATA[:3])
    (*_, mean), variance, _ = kalman(DATA[:3])
    ahead = cursor.forecast(2)
    assert ahead.mean("y") == pytest.approx([mean] * 2, abs=4 * 3 / np.sqrt(n))
    assert ahead.sd("y") == pytest.approx(
        np.sqrt(variance + np.array([2, 3])), abs=4 * 2 / np.sqrt(n)
    )
    assert ("y", 4) in ahead
    assert cursor.push(1.0).pushes == 4
    flips = wf.online(coin, particles=n, engine=engine, seed=12).push(1).forecast(1)
    assert flips.mean("flip") == pytest.approx([2 / 3], abs=4 * 0.6 / np.sqrt(n))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_forecast_fills_containers(engine):
    def model(rows):
        window = collections.deque([0.0], maxlen=2)
        for t, row in enumerate(rows):
            mean = window[-1] + row["u"]
            x = wf.sample(("x", t), dist.Normal(0.0, 0.01))
            window.append(row["y"])
            wf.observe(("y", t), dist.Normal(mean + x, 0.01), row["y"])
            wf.deterministic(("copy", t), row["y"])

    cursor = wf.online(model, wf.feed(), particles=20, engine=engine, seed=1)
    ahead = cursor.push({"u": 5.0, "y": 5.0}).forecast([{"u": u, "y": None} for u in (1.0, 10.0)])
    assert ahead.mean("y") == pytest.approx([6, 16], abs=0.05)
    assert np.array_equal(ahead["copy"], ahead["y"])


@pytest.mark.parametrize("engine", ENGINES)
def test_a_forecast_feeds_its_draws_back(engine):
    def model(rows):
        previous = 0.0
        for t, (u, y) in enumerate(rows):
            wf.observe(("y", t), dist.Normal(previous + u, 1.0), y)
            previous = y

    cursor = wf.online(model, wf.feed(), particles=1000, engine=engine, seed=13).push((0.0, 5.0))
    ahead = cursor.forecast([(1.0, None), (10.0, None)])
    assert ahead.mean("y") == pytest.approx([6, 16], abs=4 * 0.045)
    assert ahead.sd("y") == pytest.approx([1, np.sqrt(2)], abs=4 * 0.032)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_forecast_ignores_a_proposal_that_reads_the_datum(engine):
    def model(ys):
        for t, y in enumerate(ys):
            x = wf.sample(("x", t), dist.Normal(3.0, 0.01), proposal=dist.Normal(y, 0.01))
            wf.observe(("y", t), dist.Normal(x, 0.01), y)

    cursor = wf.online(model, wf.feed(), particles=20, engine=engine, seed=1).push(3.0)
    assert cursor.forecast(2).mean("y") == pytest.approx([3, 3], abs=0.05)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_forecast_feeds_back_a_transformed_datum(engine):
    def model(prices, keeps_price):
        previous = 0.0
        for t, price in enumerate(prices):
            z = np.log(price)
            wf.observe(("z", t), dist.Normal(previous + 1, 0.01), z)
            previous = np.log(price) if keeps_price else z

    def forecast(keeps_price):
        cursor = wf.online(model, wf.feed(), keeps_price, particles=20, engine=engine, seed=1)
        return cursor.push(np.e).forecast(3)

    assert forecast(False).mean("z") == pytest.approx([2, 3, 4], abs=0.05)
    with pytest.raises(wf.NumericalError, match="put it in a variable and observe that"):
        forecast(True)


@pytest.mark.parametrize("engine", ENGINES)
def test_each_of_several_missing_values_takes_its_own_draw(engine):
    def model(rows):
        u = v = 0.0
        for t, (a, b) in enumerate(rows):
            wf.observe(("a", t), dist.Normal(u + 1, 0.01), a)
            wf.observe(("b", t), dist.Normal(v - 1, 0.01), b)
            u, v = a, b

    cursor = wf.online(model, wf.feed(), particles=20, engine=engine, seed=1)
    ahead = cursor.forecast([(None, None)] * 2)
    assert [*ahead.mean("a"), *ahead.mean("b")] == pytest.approx([1, 2, -1, -2], abs=0.05)
