"""Walkers on the graph, and the plain density to check them against."""

from types import FunctionType, SimpleNamespace

import numpy as np

from worldfork import _core
from worldfork.compiler import prepare


def started(model, *args):
    """A walker on the model's graph, at a run with positive density."""
    walker = _core.Walker(prepare(model, args, "graph").native)
    assert any(walker.start(seed) is None for seed in range(50))
    return walker


def log_joint(model, values, temperature=1):
    """Run a function that calls `wf` itself, with no engine, on these latents."""
    terms = []

    def sample(name, law, shape=None):
        terms.append(np.sum(law.log_prob(values[name])))
        return values[name]

    def observe(_, law, value):
        given = ~np.isnan(value)
        terms.append(
            temperature
            * np.sum(law.log_prob(np.where(given, value, 0)), where=given.all() or given)
        )

    sites = SimpleNamespace(
        sample=sample, observe=observe, factor=lambda _, x: terms.append(temperature * np.sum(x))
    )
    FunctionType(model.__code__, model.__globals__ | {"wf": sites}, closure=model.__closure__)()
    return sum(terms)


def with_units(values, units, events):
    """The latents, with each of these units at its event."""
    values = dict(values)
    for (name, position), event in zip(units, events, strict=True):
        changed = np.array(values[name])
        changed.reshape(-1, *np.shape(event))[position] = event
        values[name] = changed[()]
    return values
