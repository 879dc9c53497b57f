"""Ways to fork a model in tests. It is also the other module that some of their helpers are in."""

import random

import worldfork as wf
from worldfork import dist


def bit(name):
    """A fair bit, and a barrier after it."""
    value = wf.sample(name, dist.Bernoulli(0.5))
    wf.factor(("after", *(name if isinstance(name, tuple) else [name])), 0.0, barrier=True)
    return value


def every_path(model, *args):
    """The outcomes of `model` for all values of its bits. Its worlds take turns, oldest first.

    Each barrier forks too: the run is abandoned there, and a copy goes on.
    """
    waiting, outcomes = [], []
    with wf.savepoint.Session(model, *args, seed=1) as session:
        session.start(wf.savepoint.Handlers().on(wf.select.all(), waiting.append))
        while not (outcomes.extend(session.run()) or not waiting):
            point = waiting.pop(0)
            if point.site.kind == "sample":
                for value, fork in enumerate(point.copy(2)):
                    fork.resume(value)
            else:
                point.fork().resume()
                point.abandon()
    return outcomes


def copied_paths(model, *args):
    """The values of `every_path`, checking that no fork ran the model again."""

    def stamped(*args):
        return random.random(), model(*args)

    values = [outcome.value for outcome in every_path(stamped, *args)]
    assert len({stamp for stamp, _ in values}) == 1, wf.explain(model, *args)
    return [value for _, value in values]
