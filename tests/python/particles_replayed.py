"""Compares each particle of a graph with a run of the function at the same latents."""

import numpy as np

import worldfork as wf


def value_in(post, address, particle):
    value = post[address][particle]
    if np.ndim(value) == 1:  # runs may differ in its length
        value = np.ma.compressed(value)
    assert np.size(value) and not np.ma.is_masked(value), (
        f"the graph lacks {address} in a run that has it"
    )
    return np.asarray(value)[()]


def count_values(post, particle):
    return sum(
        np.ma.count(np.ma.asarray(post[name])[particle : particle + 1]) for name in post.names
    )


def log_weights(post):
    return np.log(post.weights * len(post)) + post.log_evidence


def assert_graph_agrees(model, *args, particles=30):
    """On which sites a run has, their values, its weight and what it returns."""
    post = wf.importance(model, *args, particles=particles, seed=1, engine="graph")
    for i in np.flatnonzero(post.weights):

        def kernel(site, trace, rng, i=i):
            return value_in(post, site.address, i), 0.0

        run = wf.savepoint.simulate(model, *args, policy=wf.savepoint.Policy(kernel=kernel))
        kept = [e for e in run.trace.entries() if e.address in post]
        for entry in kept:
            np.testing.assert_allclose(value_in(post, entry.address, i), entry.value)
        assert sum(np.size(entry.value) for entry in kept) == count_values(post, i)
        np.testing.assert_allclose(log_weights(post)[i], run.log_weight, atol=1e-9)
        if run.value is not None:
            np.testing.assert_allclose(post.returns[i], run.value, atol=1e-12)
    return post
