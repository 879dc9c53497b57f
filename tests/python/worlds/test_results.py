"""No result leads back to the caller's state."""

import collections
import types

import pytest

import worldfork as wf
from worldfork import worlds


class Report:
    def __init__(self, stock):
        self.parts, self.itself = collections.deque([types.SimpleNamespace(stock=stock)]), self


@pytest.mark.parametrize("own", [True, False])
def test_a_system_inside_an_object_is_the_runs_own_state(own):
    app = worlds.World(stock=worlds.Mapping(count=5))
    outer = Report(app.stock)

    def model():
        app.stock["count"] -= 1
        return Report(app.stock) if own else outer

    for report in wf.smc(model, world=app, particles=2).returns:
        stock = report.itself.parts[0].stock
        assert stock == {"count": 4}
        stock["count"] = 0
    assert app.stock["count"] == 5
    assert outer.parts[0].stock is app.stock


def test_so_is_one_that_a_live_model_returns():
    app = worlds.World(stock=worlds.Mapping(count=5))

    def model():
        app.stock["count"] -= wf.stream("sold", wf.dist.Poisson(2))
        return Report(app.stock)

    with worlds.canonical(app):
        report = wf.online(model, particles=2).push(3).posterior.returns[0]
    assert report.parts[0].stock == {"count": 2}


def test_a_system_inside_a_closure_is_refused():
    app = worlds.World(stock=worlds.Mapping(count=5))

    def model():
        stock = app.stock
        return lambda: stock["count"]

    with pytest.raises(wf.ModelError, match="returns 'stock' inside a closure"):
        wf.smc(model, world=app, particles=2)
