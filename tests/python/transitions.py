"""A kernel's exact transition matrix, from a sum over all its random decisions."""

import contextlib
from collections import defaultdict
from types import FunctionType, SimpleNamespace

import numpy as np

import worldfork as wf
from worldfork import _core
from worldfork.compiler import prepare


def outcomes(run):
    """Each result of `run(choose)` with its probability, where `choose(p)` gives an index."""
    pending = [[]]
    while pending:
        given, made, chances = pending.pop(), [], []

        def choose(probabilities, given=given, made=made, chances=chances):
            if len(made) < len(given):
                made.append(given[len(made)])
            else:
                first, *others = np.flatnonzero(probabilities)
                pending.extend([*made, other] for other in others)
                made.append(first)
            chances.append(probabilities[made[-1]])
            return int(made[-1])

        yield run(choose), np.prod(chances)


def frozen(values):
    return frozenset((name, tuple(np.ravel(value).astype(int))) for name, value in values.items())


def posterior(model, *args, temperature=1.0, barriers=None):
    """The states of a model of small whole numbers, with their probabilities. No engine runs."""

    def run(choose):
        values, terms, prefix = {}, [], []

        def sample(name, law, shape=None):
            grid = np.arange(6)
            draws = [choose(np.exp(law.log_prob(grid))) for _ in range(shape or 1)]
            address = (*prefix, name) if prefix else name
            values[address] = np.array(draws) if shape else draws[0]
            return values[address]

        def factor(_, log_weight, barrier=True):
            terms.append(np.sum(log_weight))
            if len(terms) == barriers:
                raise StopIteration

        def independent(name, child, items):
            for key, item in enumerate(items):
                prefix[:] = name, key
                child(item)

        sites = SimpleNamespace(
            sample=sample,
            factor=factor,
            observe=lambda name, law, value: factor(name, law.log_prob(value)),
            independent=independent,
            math=wf.math,
        )
        with contextlib.suppress(StopIteration):
            FunctionType(model.__code__, model.__globals__ | {"wf": sites})(*args)
        return values, np.exp(temperature * sum(terms))

    states = [(values, prior * weight) for (values, weight), prior in outcomes(run) if weight > 0]
    weights = np.array([weight for _, weight in states])
    return [values for values, _ in states], weights / weights.sum()


def transition_matrix(kernel, states, model, *args, engine="worlds", **target):
    stepper = _core.Stepper(prepare(model, args, engine).native, kernel, **target)
    rows = []
    for start in states:
        row = defaultdict(float)
        for end, probability in outcomes(lambda choose, start=start: stepper.step(start, choose)):
            row[frozen(end)] += probability
        rows.append([row[frozen(state)] for state in states])
    return np.array(rows)


def assert_invariant(kernel, model, *args, engine="worlds", irreducible=True, **target):
    states, pi = posterior(model, *args, **target)
    matrix = transition_matrix(kernel, states, model, *args, engine=engine, **target)
    np.testing.assert_allclose(matrix.sum(axis=1), 1, rtol=0, atol=1e-12)
    np.testing.assert_allclose(pi @ matrix, pi, rtol=0, atol=1e-12)
    assert not np.allclose(np.diag(matrix), 1)
    if irreducible:
        assert np.all(np.linalg.matrix_power(matrix, 2 * len(states)) > 0)


def assert_mean(post, values, expected):
    """Within five standard errors, estimated from the means of 40 batches."""
    means = np.asarray(values, float).reshape(post.chains * (40 // post.chains), -1).mean(axis=1)
    error = means.std(ddof=1) / np.sqrt(len(means))
    assert abs(means.mean() - expected) < 5 * error
    assert error < 0.1 * np.std(values)
