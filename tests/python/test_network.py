import itertools

import pytest

import worldfork as wf
from fixtures import H_DATA, hidden_markov, varying
from worldfork import dist, gfi


def declared_markov(ys):
    wf.rng()  # it does not record
    p = 0.5
    for t, y in enumerate(ys):
        x = wf.sample(("x", t), dist.Bernoulli(p), parents=[("x", t - 1)] if t else [])
        wf.observe(("y", t), dist.Bernoulli(0.2 + 0.6 * x), y, parents=[("x", t)])
        p = 0.25 + 0.5 * x


def switching():
    a, b, c = (wf.sample(name, dist.Bernoulli(0.5), parents=[]) for name in "abc")
    wf.sample("d", dist.Bernoulli(0.1 + 0.5 * (b if a else c)), parents=["a", "b" if a else "c"])


def collider():
    a, b, _ = (wf.sample(name, dist.Bernoulli(0.5)) for name in "abc")
    p = wf.deterministic("p", 0.1 + 0.3 * a + 0.5 * b)
    wf.sample("d", dist.Bernoulli(p))


@pytest.mark.parametrize("model", [hidden_markov, declared_markov])
def test_a_chain_with_a_leaf_for_each_observation(model):
    trace = gfi.simulate(model, H_DATA, seed=1)
    network = trace.network()
    assert network.variables == [(name, t) for t in range(3) for name in "xy"]
    assert set(network.edges) == {(("x", t), ("y", t)) for t in range(3)} | {
        (("x", t), ("x", t + 1)) for t in range(2)
    }
    assert network.observed.tolist() == [False, True] * 3
    assert network.values == [trace[name] for name in trace]
    assert network.values[1::2] == H_DATA


@pytest.mark.parametrize(
    "model", [lambda: hidden_markov(H_DATA), varying, switching, collider], ids="HVSC"
)
def test_parents_determine_existence_and_law(model):
    def both_ways(point):
        for value, copy in enumerate(point.copy(2)):
            copy.resume(value)

    handlers = wf.savepoint.Handlers().on(wf.select.kind("sample"), both_ways)
    traces = [
        gfi.generate(model, constraints={e.address: e.value for e in samples})[0]
        for run in wf.savepoint.handle(model, handlers=handlers)
        for samples in [run.trace.entries(wf.select.kind("sample"))]
    ]
    for one, other in itertools.permutations(traces, 2):
        for entry in one.entries():
            if all(p in other and other[p] == one[p] for p in one.parents(entry.address)):
                twin = other.entry(entry.address)
                assert repr(twin.dist) == repr(entry.dist)
                assert entry.kind == "sample" or twin.value == entry.value


def test_where_parents_come_from():
    assert gfi.generate(varying, constraints={"b": 1})[0].parents("z") == ("b",)
    assert gfi.simulate(collider).parents("d") == ("a", "b")
    assert gfi.simulate(wf.do(collider, {"a": 1})).parents("d") == ("b",)
    assert gfi.simulate(lambda: (wf.rng(), collider())).parents("d") == ("a", "b", "c")


def test_declared_parents_are_refreshed():
    old, _ = gfi.generate(switching, constraints={"a": 1})
    new, _, _ = gfi.update(old, {"a": 0})
    assert (old.parents("d"), new.parents("d")) == (("a", "b"), ("a", "c"))


def test_declared_names_are_found_from_the_inside_out():
    def step(carry, _):
        wf.sample("x", dist.Normal(0.0, 1.0), parents=["mu"])
        wf.factor("w", 0.0, parents=["x"])
        return carry, None

    def model():
        wf.sample("mu", dist.Normal(0.0, 1.0))
        with wf.scope("s"):
            wf.scan(step, 0, range(2))
            wf.deterministic("end", 0.0, parents=["x"])

    trace = gfi.simulate(model)
    assert trace.parents(("s", "x", 1)) == ("mu",)
    assert trace.parents(("s", "w", 1)) == (("s", "x", 1),)
    assert trace.parents(("s", "end")) == (("s", "x", 0), ("s", "x", 1))


@pytest.mark.parametrize("parent", ["a", "b", "nothing"])
def test_a_parent_that_is_not_yet_reached_is_refused(parent):
    def model():
        wf.sample("a", dist.Normal(0.0, 1.0), parents=[parent])
        wf.sample("b", dist.Normal(0.0, 1.0))

    with pytest.raises(wf.ModelError, match=f"'a' declares the parent '{parent}'"):
        gfi.simulate(model)
    with pytest.raises(wf.ModelError, match=r"'a'.*a list of names"):
        wf.sample("a", dist.Normal(0.0, 1.0), parents=("x", 1))


def test_names_stay_text_in_graphviz():
    def model():
        x = wf.sample('a"]; evil [label="\\', dist.Normal(0.0, 1.0))
        wf.observe(("<b>&lt;\\N\n\x00", 2), dist.Normal(x, 1.0), 0.0)

    assert gfi.simulate(model).network().to_dot().splitlines() == [
        "digraph trace {",
        r'  n0 [label="a\"]; evil [label=\"\\", shape=ellipse];',
        r'  n1 [label="<b>&amp;lt;\\N\n\\x00[2]", shape=ellipse, style=filled];',
        "  n0 -> n1;",
        "}",
    ]
