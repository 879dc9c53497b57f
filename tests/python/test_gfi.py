import gc
import itertools
import threading
import weakref

import numpy as np
import pytest
from scipy import stats

import worldfork as wf
from fixtures import H_DATA, H_EVIDENCE, H_POSTERIOR, gaussian, hidden_markov, varying
from worldfork import _core, dist, gfi


def normals(n):
    return sum(wf.sample(("x", i), dist.Normal(0.0, 1.0)) for i in range(n))


def shifting():
    """Its sites, their supports and their guides all change."""
    b = wf.sample("b", dist.Bernoulli(0.3), proposal=dist.Bernoulli(0.6))
    k = wf.sample("k", dist.DiscreteUniform(0, 2 if b else 1))
    z = wf.sample("z", dist.Bernoulli(0.2 + 0.3 * k), proposal=dist.Bernoulli(0.5)) if k else 0
    wf.observe("y", dist.Normal(b + k + z, 1.0), 2.0)


def shifting_states():
    """The values of each run of `shifting`, and their probabilities."""
    post = wf.exact(shifting)
    rows = zip(*(post[name].tolist() for name in "bkz"), strict=True)
    named = (zip("bkz", row, strict=True) for row in rows)
    return [{n: v for n, v in pairs if v is not None} for pairs in named], post.weights


def at(model, values, *args):
    """A trace whose latents have these values."""
    return gfi.update(gfi.simulate(model, *args, seed=0), values)[0]


def test_weights_on_a_gaussian():
    trace, weight = gfi.generate(gaussian, constraints={"mu": 0.5})
    assert (weight, trace.score) == pytest.approx((-2.087877, -2.087877), abs=1e-6)
    assert gfi.assess(gaussian, values=trace.choices) == trace.score

    start = at(gaussian, {"mu": 0.0})
    new, weight, discard = gfi.update(start, {"mu": 0.5})
    assert (weight, discard, new.value) == (pytest.approx(0.25), {"mu": 0.0}, 0.5)
    assert new.entry("mu").latent
    assert start["mu"] == start.value == 0.0

    new, weight = gfi.regenerate(start, "mu", seed=1)
    assert new["mu"] != 0.0
    assert weight == pytest.approx(0.5 - (1 - new["mu"]) ** 2 / 2)  # 3/8 at one half


def test_assess_and_generate_on_a_hidden_markov_model():
    paths = itertools.product([0, 1], repeat=3)
    compiled = wf.compile(hidden_markov, H_DATA)
    scores = [gfi.assess(compiled, values={"x": path}) for path in paths]
    np.testing.assert_allclose(np.exp(scores), H_POSTERIOR * H_EVIDENCE)
    trace, weight = gfi.generate(hidden_markov, H_DATA, constraints={"x": [None, 1, None]}, seed=2)
    assert [e.constrained for e in trace.entries("x")] == [False, True, False]
    assert weight == pytest.approx(
        trace.entry(("x", 1)).log_density + sum(e.log_density for e in trace.entries("y"))
    )


def test_generate_uses_guides_and_simulate_does_not():
    def model():
        return wf.sample("x", dist.Normal(0.0, 1.0), proposal=dist.Normal(50.0, 1.0))

    assert abs(gfi.simulate(model, seed=1).value) < 10
    trace, weight = gfi.generate(model, seed=1)
    assert trace.value > 40
    assert weight == pytest.approx(np.subtract(*stats.norm.logpdf(trace.value, [0, 50])))
    assert gfi.generate(model, seed=1)[0].value == trace.value


def test_a_trace_shrinks_and_grows():
    trace = at(normals, {"x": [0.0, 0.0, 1.0]}, 3)
    short, weight, discard = gfi.update(trace, args=(2,))
    assert (weight, discard) == (pytest.approx(1.4189, abs=1e-4), {("x", 2): 1.0})
    assert (len(short), short.args, len(trace)) == (2, (2,), 3)
    long, weight, discard = gfi.update(short, {("x", 2): 1.0}, args=(4,), seed=1)
    assert (weight, discard) == (pytest.approx(-1.4189, abs=1e-4), {})
    assert [e.kept for e in long.entries()] == [True, True, False, False]
    assert long.entry(("x", 3)).log_proposal == pytest.approx(stats.norm.logpdf(long["x", 3]))


def test_update_is_undone_by_its_discard():
    for a, b in itertools.permutations(shifting_states()[0], 2):
        old = at(shifting, a)
        new, weight, discard = gfi.update(old, {n: v for n, v in b.items() if a.get(n) != v})
        assert new.choices == b
        assert weight == pytest.approx(new.score - old.score)
        back, reverse, _ = gfi.update(new, discard)
        assert (back.choices, reverse) == (a, pytest.approx(-weight))


def test_update_keeps_a_value_outside_its_support():
    new, weight, discard = gfi.update(at(shifting, {"b": 1, "k": 2, "z": 1}), {"b": 0})
    assert (weight, new["k"], new.possible, new.value, discard) == (
        -np.inf,
        2,
        False,
        None,
        {"b": 1},
    )
    with pytest.raises(wf.StateError, match="impossible"):
        gfi.update(new, {"k": 0})
    assert gfi.assess(shifting, values={"b": 0, "k": 2}) == -np.inf


@pytest.mark.parametrize("selection", [["b"], ["k"], ["z"], ["k", "z"], ["b", "z"]])
def test_regenerate_is_in_detailed_balance(selection):
    """Each distinct move is found by trying seeds, and its probability is that of its draws."""
    states, posterior = shifting_states()
    flow = np.zeros((len(states),) * 2)
    for i, state in enumerate(states):
        old, moves = at(shifting, state), {}
        for seed in range(2000):
            new, weight = gfi.regenerate(old, selection, seed=seed, allow_unreached=True)
            log_q = sum(e.log_proposal or 0.0 for e in new.entries())
            moves[tuple(new.choices.items())] = np.exp(log_q), weight
            if np.isclose(sum(q for q, _ in moves.values()), 1):
                break
        assert sum(q for q, _ in moves.values()) == pytest.approx(1)
        for choices, (q, weight) in moves.items():
            if weight > -np.inf:
                flow[i, states.index(dict(choices))] += posterior[i] * q * np.exp(min(weight, 0))
    assert flow.sum() > flow.trace()
    np.testing.assert_allclose(flow, flow.T, atol=1e-14)


def test_constraints_stay_in_force():
    trace, _ = gfi.generate(varying, constraints={"z": 1}, seed=0, allow_unreached=True)
    values = set()
    for seed in range(20):
        trace, _ = gfi.regenerate(trace, wf.select.all(), seed=seed)
        values.add(trace.value)
    assert values == {0, 2}
    trace, _ = gfi.generate(hidden_markov, H_DATA, constraints={"x": [1, 1]}, seed=1)
    trace, _, _ = gfi.update(trace, {("x", 0): 0})
    assert {gfi.regenerate(trace, "x", seed=seed)[0].value for seed in range(20)} == {2, 3}
    with pytest.raises(wf.OptionError, match=r"\('x', 0\).*is constrained"):
        gfi.regenerate(trace, ("x", 0))


def test_mistakes_are_named():
    trace = gfi.simulate(gaussian)
    for misspelt in (
        lambda: gfi.generate(gaussian, constraints={"Y": 1.0}),
        lambda: gfi.assess(gaussian, values={"mu": 0.0, "Y": 1.0}),
        lambda: gfi.update(trace, {"Y": 1.0}),
        lambda: gfi.regenerate(trace, ["mu", "Y"]),
        lambda: gfi.simulate(gaussian, Y=1),
    ):
        with pytest.raises(wf.OptionError, match="'Y'"):
            misspelt()
    with pytest.raises(wf.OptionError, match="no latent"):
        gfi.regenerate(trace, wf.select.none())
    with pytest.raises(wf.OptionError, match=r"\('x', 1\).*every sample"):
        gfi.assess(normals, 2, values={"x": [0.0]})
    with pytest.raises(wf.DataError, match=r"'b'.*whole numbers"):
        gfi.generate(varying, constraints={"b": 0.5})
    with pytest.raises(wf.UnknownSiteError, match="'Y'"):
        trace["Y"]
    assert _core.live_fibers() == 0


def test_traces_release_themselves(request):
    idle = threading.Event()  # a library's daemon thread, as a progress bar leaves
    threading.Thread(target=idle.wait, daemon=True).start()
    request.addfinalizer(idle.set)

    class Token:
        pass

    def model(_):
        gaussian()
        return Token()

    argument = Token()
    gc.disable()
    try:
        first = gfi.simulate(model, argument)
        second, _ = gfi.regenerate(first, "mu")
        alive = [weakref.ref(x) for x in (first.value, second.value, argument)]
        del first, argument
        assert [ref() is None for ref in alive] == [True, False, False]
        del second
        assert [ref() for ref in alive] == [None] * 3
    finally:
        gc.enable()
