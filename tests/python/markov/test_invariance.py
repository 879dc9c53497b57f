"""Every discrete kernel leaves the exact posterior invariant."""

import itertools

import numpy as np
import pytest

import worldfork as wf
from fixtures import H_DATA, H_POSTERIOR, hidden_markov, varying
from transitions import assert_invariant, posterior, transition_matrix
from worldfork import dist, kernels

ENGINES = ["graph", "worlds"]


def nested_supports():
    b = wf.sample("b", dist.Bernoulli(0.3))
    k = wf.sample("k", dist.DiscreteUniform(0, 1 + 2 * b))
    wf.observe("y", dist.Normal(k, 1.0), 2.2)


def shifted_supports():
    b = wf.sample("b", dist.Bernoulli(0.6))
    k = wf.sample("k", dist.DiscreteUniform(2 * b, 1 + 3 * b))
    wf.observe("y", dist.Normal(k, 2.0), 0.4)


def growing():
    n = wf.sample("n", dist.Categorical([0.2, 0.5, 0.3]))
    total = 0
    for i in range(n):
        total += wf.sample(("x", i), dist.Bernoulli(0.3 + 0.2 * n))
    wf.observe("y", dist.Normal(total, 0.8), 1.3)


def reshaped():
    n = wf.sample("n", dist.Bernoulli(0.4))
    x = wf.sample("x", dist.Bernoulli(0.3), shape=1 + n)
    wf.observe("y", dist.Normal(x.sum(), 0.8), 1.3)


def labels():
    b = wf.sample("b", dist.Bernoulli(0.3))
    z = wf.sample("z", dist.Bernoulli(0.2 + 0.5 * b), shape=2)
    wf.observe("y", dist.Normal(z, 1.0), np.array([0.9, -0.3]))


def keyed():
    rate = 0.2 + 0.4 * wf.sample("b", dist.Bernoulli(0.3))

    def child(y):
        z = wf.sample("z", dist.Bernoulli(rate))
        if z and y > 0:
            z += wf.sample("more", dist.Bernoulli(0.3))
        wf.observe("y", dist.Normal(z, 1.0), y)

    wf.independent("unit", child, [1.4, -0.5])


def lopsided(value, latents):
    return dist.Bernoulli(0.35 if value else 0.9)


GENERAL = {
    "prior": kernels.prior(),
    "random prior": kernels.prior(scan="random"),
    "random_walk": kernels.random_walk(scale=0.1, scan="random"),
    "automatic": kernels.automatic(),
    "nested": kernels.mixture(
        kernels.repeat(kernels.prior(scan="random"), 2),
        kernels.cycle(kernels.prior(scan="random"), kernels.block_gibbs(True)),
        weights=[1, 3],
    ),
}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("kernel", GENERAL)
@pytest.mark.parametrize("model", [nested_supports, shifted_supports, labels])
def test_fixed_sites(model, kernel, engine):
    assert_invariant(GENERAL[kernel], model, engine=engine)


@pytest.mark.parametrize("kernel", GENERAL)
@pytest.mark.parametrize(
    ("model", "engine"), [*itertools.product([varying, growing], ENGINES), (reshaped, "worlds")]
)
def test_changing_structure(model, kernel, engine):
    assert_invariant(GENERAL[kernel], model, engine=engine)


@pytest.mark.parametrize("kernel", ["prior", "random prior"])
@pytest.mark.parametrize("engine", ENGINES)
def test_keys_whose_sites_come_and_go(kernel, engine):
    assert_invariant(GENERAL[kernel], keyed, engine=engine)


def test_the_reference_posteriors():
    np.testing.assert_allclose(posterior(varying)[1], [0.25, 0.25, 0.5])
    states, pi = posterior(hidden_markov, H_DATA)
    codes = [int("".join(map(str, state.values())), 2) for state in states]
    np.testing.assert_allclose(pi, H_POSTERIOR[codes])


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("target", [{}, {"temperature": 0.3}, {"barriers": 2}], ids=str)
@pytest.mark.parametrize(
    "kernel",
    [
        kernels.gibbs(),
        kernels.gibbs(scan="random"),
        kernels.prior(),
        kernels.custom("x", lopsided),
        kernels.block_gibbs([("x", 0), ("x", 1)], [("x", 1), ("x", 2)]),
        kernels.block_gibbs(("x", 0), [("x", 1), ("x", 2)], scan="random"),
    ],
)
def test_temperatures_and_prefixes(kernel, target, engine):
    assert_invariant(kernel, hidden_markov, H_DATA, engine=engine, **target)


@pytest.mark.parametrize("engine", ENGINES)
def test_gibbs_draws_from_the_full_conditional(engine):
    states = [{("x", 0): 1, ("x", 1): x, ("x", 2): 1} for x in (0, 1)]
    kernel = kernels.gibbs(("x", 1))
    matrix = transition_matrix(kernel, states, hidden_markov, H_DATA, engine=engine)
    np.testing.assert_allclose(matrix[:, 1], 9 / 13)
    assert_invariant(kernels.gibbs(), labels, engine=engine)


@pytest.mark.parametrize("scan", ["sweep", "random"])
@pytest.mark.parametrize("engine", ENGINES)
def test_custom_proposals_where_sites_come_and_go(scan, engine):
    assert_invariant(kernels.custom(True, lopsided, scan=scan), varying, engine=engine)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_block_keeps_its_members(engine):
    assert_invariant(kernels.block_gibbs(["b", "z"]), varying, irreducible=False, engine=engine)
    assert_invariant(kernels.block_gibbs("n", "x"), growing, engine=engine)


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("engine", ENGINES)
def test_a_birth_and_death_involution(declared, engine):
    def auxiliary(latents):
        n = latents["n"]
        if wf.sample("birth", dist.Bernoulli([1.0, 0.7, 0.0][n])) and declared:
            wf.sample("new", dist.Bernoulli(0.8))

    def involution(latents, drawn):
        n = latents["n"]
        values, back = {"n": n + 1 if drawn["birth"] else n - 1}, {"birth": not drawn["birth"]}
        if declared and drawn["birth"]:
            values["x", n] = drawn["new"]
        elif declared:
            values["x", n - 1], back["new"] = None, latents["x", n - 1]
        return values, back, 0.0

    assert_invariant(kernels.involutive(auxiliary, involution), growing, engine=engine)
