import functools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import worldfork as wf
from fixtures import H_DATA, H_EVIDENCE, H_POSTERIOR, gaussian, hidden_markov, varying
from worldfork import dist

engines = pytest.mark.parametrize("engine", ["graph", "worlds"])


def chain(steps):
    """`hidden_markov`, with samples for its observations."""
    p, seen = 0.5, 0
    for t in range(steps):
        x = wf.sample(("x", t), dist.Bernoulli(p))
        seen = 2 * seen + wf.sample(("y", t), dist.Bernoulli(0.2 + 0.6 * x))
        p = 0.25 + 0.5 * x
    return seen


def scanned_chain(steps):
    def step(carry, _):
        x = wf.sample("x", dist.Bernoulli(carry[0]))
        y = wf.sample("y", dist.Bernoulli(0.2 + 0.6 * x))
        return (0.25 + 0.5 * x, 2 * carry[1] + y), None

    return wf.scan(step, (0.5, 0), range(steps))[0][1]


def vector():
    m = wf.sample("m", dist.Bernoulli(0.5))
    return wf.sample("y", dist.Bernoulli(0.2 + 0.6 * m), shape=3)


@engines
@pytest.mark.parametrize(
    ("change", "log_weight"), [(wf.condition, -2.087877), (wf.fix, -1.043939), (wf.do, -1.043939)]
)
def test_weights(engine, change, log_weight):
    model = change(gaussian, {"mu": 0.5})
    assert model() == 0.5
    for algorithm in (wf.exact, wf.smc):
        post = algorithm(model, engine=engine)
        assert post.log_evidence == pytest.approx(log_weight, abs=1e-6)
        assert post.mean() == pytest.approx(0.5)


@engines
@pytest.mark.parametrize("model", [chain, scanned_chain])
@pytest.mark.parametrize(
    "values",
    [
        {"y": H_DATA},
        {"y": pd.Series(H_DATA, index=[7, 8, 9])},
        pd.DataFrame({"y": H_DATA}),
        {("y", t): y for t, y in enumerate(H_DATA)},
    ],
)
def test_a_family_takes_an_array(engine, model, values):
    post = wf.exact(wf.condition(model, values), 3, engine=engine)
    np.testing.assert_allclose(post.weights, H_POSTERIOR)
    assert np.exp(post.log_evidence) == pytest.approx(H_EVIDENCE)
    assert set(post.returns) == {0b101}


@pytest.mark.parametrize("model", [chain, scanned_chain])
def test_forks_copy_frames_and_keep_the_given_values(model):
    changed = wf.condition(wf.fix(model, {("x", 0): 1}), {"y": H_DATA})
    post = wf.smc(changed, 3, engine="worlds", resample_threshold=1, seed=1)
    assert post.stats["replayed_sites"] == 0
    assert post.stats["resampled"].tolist() == [True] * 3
    assert set(post.returns) == {0b101}


@engines
@pytest.mark.parametrize(
    "data",
    [
        [1, None, 1],
        [1, np.nan, 1],
        np.ma.array([1, 0, 1], mask=[0, 1, 0]),
        pd.Series([1, None, 1], dtype="Int64"),
    ],
)
def test_missing_entries_stay_latent(engine, data):
    post = wf.exact(wf.condition(chain, {"y": data}), 3, engine=engine)
    expected = wf.exact(hidden_markov, data)
    assert post.log_evidence == pytest.approx(expected.log_evidence)
    np.testing.assert_allclose(post.mean("x"), expected.mean("x"))
    assert post.stats["missing"] == 1

    post = wf.exact(wf.condition(vector, {"y": data}), engine=engine)
    assert np.exp(post.log_evidence) == pytest.approx(0.34)
    np.testing.assert_allclose(post.mean("y"), [1, 0.2 + 0.6 * 32 / 34, 1])
    np.testing.assert_allclose(post.mean(), post.mean("y"))
    assert post.stats["missing"] == 1
    fixed = wf.exact(wf.fix(vector, {"y": data}), engine=engine)
    np.testing.assert_allclose(fixed.mean(), [1, 0.5, 1])


@engines
def test_changes_compose(engine):
    def evidence(model, *args):
        return np.exp(wf.exact(model, *args, engine=engine).log_evidence)

    first = wf.condition(chain, {"y": [0, 0, None]})
    assert evidence(wf.condition(first, {"y": [1, None, 1]}), 3) == pytest.approx(H_EVIDENCE)
    halves = wf.condition(wf.condition(vector, {"y": [1, None, 0]}), {"y": [None, 1, 1]})
    assert evidence(halves) == pytest.approx(0.26)
    assert evidence(wf.do(wf.condition(vector, {"y": [1, 1, 1]}), {"y": 0})) == pytest.approx(1)
    assert evidence(wf.condition(hidden_markov, {"y": H_DATA}), [None] * 3) == pytest.approx(
        H_EVIDENCE
    )
    assert evidence(wf.do(hidden_markov, {"y": H_DATA}), H_DATA) == pytest.approx(1)
    compiled = wf.compile(chain, 3)
    assert evidence(wf.condition(compiled, {"y": H_DATA})) == pytest.approx(H_EVIDENCE)
    with pytest.raises(wf.OptionError, match="'mu'"):
        wf.condition(wf.do(gaussian, {"mu": 1.0}), {"mu": 2.0})()


@engines
def test_an_intervention_says_nothing_of_causes(engine):
    def model():
        cause = wf.sample("cause", dist.Bernoulli(0.3))
        middle = wf.deterministic("middle", 2 * cause)
        return middle + wf.sample("effect", dist.Bernoulli(0.1 + 0.8 * cause))

    seen, done = (wf.exact(f(model, {"effect": 1}), engine=engine) for f in (wf.condition, wf.do))
    assert (seen.mean("cause"), done.mean("cause")) == pytest.approx((27 / 34, 0.3))
    assert wf.exact(wf.do(model, {"middle": 5}), engine=engine).mean() == pytest.approx(5.34)


@engines
def test_a_changed_model_inside_another_uses_its_own_names(engine):
    def step(carry, y):
        with wf.scope("inner"):
            return carry + wf.condition(scanned_chain, {"y": [y, 0, 1]})(3), None

    post = wf.exact(lambda: wf.scan(step, 0, [1, 1])[0], engine=engine)
    assert np.exp(post.log_evidence) == pytest.approx(H_EVIDENCE**2)
    assert post.mean() == pytest.approx(10)


def test_nuts_sees_fewer_latents():
    def model():
        k = wf.sample("k", dist.Poisson(2.0))
        m = wf.sample("m", dist.Normal(k, 1.0))
        wf.sample("y", dist.Normal(m, 1.0), shape=2)

    changed = wf.condition(wf.fix(model, {"k": 3}), {"y": [0.0, 1.0]})
    post = wf.nuts(changed, seed=1, keep="m")
    assert abs(post.mean("m") - 4 / 3) < 4 * post.summary()["m"]["mcse_mean"]
    likelihood = stats.multivariate_normal([3, 3], [[2, 1], [1, 2]]).pdf([0, 1])
    post = wf.importance(changed, particles=20_000, seed=1)
    assert post.engine == "graph"
    assert abs(np.exp(post.log_evidence) / likelihood - 1) < 4 / np.sqrt(post.stats["ess"])


@engines
@pytest.mark.parametrize("change", [wf.condition, wf.fix, wf.do])
@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"Y": H_DATA}, "'Y'"),
        ({"Y": None}, "'Y'"),
        ({"y": [1, 0, 1, 1]}, "entry 3 of 'y'"),
        ({"y": 1}, "'y'.*an axis for each integer"),
    ],
)
def test_a_value_that_no_site_takes_is_named(engine, change, values, message):
    with pytest.raises(wf.OptionError, match=message):
        wf.smc(change(chain, values), 3, engine=engine)
    with pytest.raises(wf.OptionError, match=message):
        change(chain, values)(3)
    assert change(chain, values, allow_unreached=True)(3) in range(8)


def test_a_site_that_only_some_runs_reach():
    def rare():
        if wf.sample("b", dist.Bernoulli(1e-9)):
            wf.sample("z", dist.Normal(0.0, 1.0))
        return 1

    assert wf.condition(rare, {"z": 0.0})() == 1
    assert np.exp(wf.exact(wf.condition(varying, {"z": 1})).log_evidence) == pytest.approx(1.5)


def test_bad_values():
    for data, message in (
        (np.ones((3, 1)), r"\(3,\).*\(3, 1\)"),
        ([1, 0.5, 1], "whole numbers"),
        (1, "scored 3 times"),
    ):
        with pytest.raises(wf.DataError, match=f"'y'.*{message}"):
            wf.condition(vector, {"y": data})()
    with pytest.raises(wf.DataError, match=r"'y'.*expected numbers"):
        wf.condition(vector, {"y": ["a"]})
    with pytest.raises(wf.OptionError, match="mapping"):
        wf.condition(vector, [1, 0, 1])
    assert vector().shape == (3,)


def test_values_are_copied_and_arguments_stay_guarded():
    data = np.array([1.0, 0.0, 1.0])
    model = wf.condition(vector, {"y": data})
    data[:] = 0
    assert model().tolist() == [1, 0, 1]

    def greedy(items):
        items.append(gaussian())

    with pytest.raises(wf.ModelError, match="'items'"):
        wf.smc(wf.fix(functools.partial(greedy, []), {"mu": 0.0}))


@engines
def test_under_mh(engine):
    changed = wf.condition(wf.fix(chain, {("x", 0): 1}), {"y": H_DATA})
    post = wf.mh(changed, 3, engine=engine, seed=1)
    row = post.summary()["x[1]"]
    assert abs(row["mean"] - 156 / 268) < 4 * row["mcse_mean"]
    assert set(post.returns) == {0b101}
