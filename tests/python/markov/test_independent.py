"""Keyed regions: a move runs one key, and gives what running everything would give."""

import numpy as np
import pytest

import worldfork as wf
from transitions import assert_mean
from worldfork import dist, kernels

OPTIONS = {"engine": "worlds", "chains": 1, "warmup": 0, "seed": 1}


def label(y):
    z = wf.sample("z", dist.Bernoulli(0.3))
    wf.observe("y", dist.Normal(2 * z - 1, 1.0), y)
    return z


def labels(ys):
    return sum(wf.independent("unit", label, ys))


def plain_loop(name, child, items):
    results = []
    for key, item in enumerate(items):
        with wf.scope((name, key)):
            results.append(child(item))
    return results


@pytest.mark.parametrize("engine", ["graph", "worlds"])
@pytest.mark.parametrize("kernel", [kernels.gibbs(), kernels.automatic()])
def test_the_posterior_of_one_key(kernel, engine):
    post = wf.mcmc(labels, [0.5] * 4, kernel=kernel, draws=1000, **OPTIONS | {"engine": engine})
    assert_mean(post, post["unit", "z"], 0.538102)
    np.testing.assert_array_equal(post.returns, post["unit", "z"].sum(axis=1))


def test_a_move_runs_one_key_however_many_there_are():
    def sites_run(keys, sweeps):
        kernel = kernels.repeat(kernels.gibbs(), sweeps)
        return wf.mcmc(labels, [0.5] * keys, kernel=kernel, draws=1, **OPTIONS).stats["sites_run"]

    for keys in (10, 300):
        assert sites_run(keys, 3) - sites_run(keys, 2) == 2 * keys


@pytest.mark.parametrize("tail", [False, True])
def test_it_equals_a_plain_loop(tail):
    def model(loop):
        mu = wf.sample("mu", dist.Normal(0.0, 1.0))

        def child(y):
            x = wf.sample(None, dist.Normal(mu, 1.0))
            inner = loop("inner", lambda _: wf.sample("e", dist.Normal(0, 0.1)), range(2))
            wf.observe("y", dist.Laplace(x + sum(inner), 1.0), y)
            return x

        total = wf.deterministic("total", sum(loop("unit", child, [0.3, -1.0, 2.0])))
        if tail:
            wf.observe("sum", dist.Normal(total, 1.0), 0.0)

    keyed, plain = (
        wf.mcmc(model, loop, kernel=kernels.slice(), draws=15, **OPTIONS)
        for loop in (wf.independent, plain_loop)
    )
    np.testing.assert_allclose(keyed["total"], plain["total"])
    np.testing.assert_allclose(keyed.stats["lp"], plain.stats["lp"])
    assert (keyed.stats["sites_run"] < 0.8 * plain.stats["sites_run"]) != tail


def hidden_dependence():
    last = [0]

    def child(y):
        z = wf.sample("z", dist.Bernoulli(0.5))
        wf.observe("y", dist.Normal(z + last[0], 1.0), y)
        last[0] = z

    wf.independent("unit", child, [0.1, 0.9, 0.4])


def hidden_tail():
    if labels([0.5] * 3) == 3:
        wf.factor("late", -1.0)


@pytest.mark.parametrize(("model", "site"), [(hidden_dependence, "'y'"), (hidden_tail, "'late'")])
def test_a_broken_promise_is_an_error(model, site):
    with pytest.raises(wf.ModelError, match=f"{site}.*independent region"):
        wf.mh(model, init={("unit", "z"): 0}, **OPTIONS)


def test_keys_that_write_a_slot_are_not_run_alone():
    total = wf.slot(0)

    def model():
        def child(_):
            z = wf.sample("z", dist.Bernoulli(0.5))
            wf.factor("w", np.log(3) * z * total.get())
            total.set(z)

        wf.independent("unit", child, range(2))

    assert "only its key" not in wf.explain(model)
    post = wf.mh(model, draws=2000, **OPTIONS)
    assert_mean(post, post["unit", "z"].prod(axis=1), 0.5)


def test_impossible_proposals_in_a_key():
    def model():
        def child(low):
            wf.require(wf.sample("x", dist.Uniform(0.0, 1.0)) > low)
            wf.observe("y", dist.Bernoulli(0.5), 1)

        wf.independent("unit", child, [0.2, 0.6])

    post = wf.mcmc(model, kernel=kernels.prior(), draws=2000, **OPTIONS)
    assert_mean(post, post["unit", "x"][:, 1], 0.8)


@pytest.mark.parametrize("engine", ["graph", "worlds"])
def test_mappings_iterators_and_no_items(engine):
    def model():
        by_name = wf.independent("named", label, {"north": 0.5, "south": 9.0})
        others = wf.independent("none", label, []) + wf.independent("unit", label, iter([0.5]))
        return by_name["south"] + len(others)

    post = wf.smc(model, particles=200, seed=1, engine=engine)
    assert post.mean() == pytest.approx(2)
    assert post["named", "north", "z"].shape == (200,)


def test_explain_names_the_keys():
    assert "unit.z: incremental: only its key" in wf.explain(
        wf.compile(labels, [0.5, 0.1], engine="worlds")
    )
