import collections
import math

import numpy as np
import pytest

import worldfork as wf
from worldfork import dist
from worldfork.savepoint import simulate

DATA = [1, 1, 0, 1]


def mixture(ys):
    restaurant = wf.ChineseRestaurant("z", 0.7)
    kind = wf.memo(lambda table: wf.sample("bit", dist.Bernoulli(0.3)), "table")
    for i, y in enumerate(ys):
        wf.observe(("y", i), dist.Bernoulli(0.1 + 0.8 * kind(restaurant.seat())), y)
    return len(set(restaurant.tables))


def test_partitions_have_the_ewens_probabilities():
    def model():
        restaurant = wf.ChineseRestaurant("z", 0.7)
        return [restaurant.seat() for _ in range(4)]

    post = wf.exact(model)
    np.testing.assert_array_equal(post["z"], post.returns)
    found = collections.Counter()
    for tables, weight in zip(post.returns.tolist(), post.weights, strict=True):
        found[tuple(tables)] += weight
    assert len(found) == 15
    for tables, probability in found.items():
        sizes = collections.Counter(tables).values()
        ways = math.prod(0.7 * math.factorial(size - 1) for size in sizes)
        assert probability == pytest.approx(ways / math.prod(0.7 + i for i in range(4)))


def test_a_mixture_under_smc():
    expected = wf.exact(mixture, DATA)
    runs = [wf.smc(mixture, DATA, particles=100, resample_threshold=1, seed=s) for s in range(20)]
    assert all(run.stats["replayed_sites"] == 0 for run in runs)
    evidence = np.exp([run.log_evidence - expected.log_evidence for run in runs])
    for estimates in (evidence, evidence * [run.mean() / expected.mean() for run in runs]):
        assert abs(estimates.mean() - 1) < 4 * estimates.std(ddof=1) / np.sqrt(len(runs))


def test_a_memo_has_one_address_wherever_it_is_first_called():
    def model(early):
        height = wf.memo(lambda *_: wf.sample("h", dist.Normal(0.0, 1.0)), "person")
        with wf.scope("inside"):
            first = wf.scan(lambda _, i: (height("ann", i), None), 0.0, range(early))[0]
            wf.deterministic("after", 0.0)
        return first, height("ann", 0), height("ann", 0)

    for early in (0, 1):
        run = simulate(model, early)
        assert set(run.trace) == {("person", "ann", 0, "h"), ("inside", "after")}
        assert set(run.value[1 - early :]) == {run.trace["person", "ann", 0, "h"]}
    assert wf.fix(model, {("person", "ann", 0, "h"): 2.0})(1) == (2.0, 2.0, 2.0)
    post = wf.importance(model, 1, seed=1, engine="graph")
    np.testing.assert_array_equal(post.returns[0], post.returns[2])


@wf.memo
def coin(_):
    return wf.sample("side", dist.Bernoulli(0.5))


def test_a_global_memo_has_results_of_its_own_in_each_run():
    coin(0)
    post = wf.exact(lambda: coin(0) + coin(1) + coin(0))
    assert post.returns.tolist() == [0, 1, 2, 3]


def test_mistakes():
    outside = wf.ChineseRestaurant("z", 1.0)
    with pytest.raises(wf.ModelError, match="inside the model"):
        wf.smc(lambda: outside.seat())
    with pytest.raises(wf.ModelError, match="concentration of 'z'"):
        wf.ChineseRestaurant("z", 0.0)
    with pytest.raises(wf.ModelError, match="needs a name"):
        wf.memo(lambda k: k)


def test_a_mixture_under_mh():
    expected = wf.exact(mixture, DATA).mean()
    row = wf.mh(mixture, DATA, draws=500, warmup=100, seed=1).summary()["return"]
    assert row["mcse_mean"] < 0.05
    assert abs(row["mean"] - expected) < 4 * row["mcse_mean"]
