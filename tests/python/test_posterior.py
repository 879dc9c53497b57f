"""Reading a posterior."""

import math
import pickle

import numpy as np
import pytest

import worldfork as wf
from worldfork import dist

N = 4000


def tilted():
    x = wf.sample("x", dist.Uniform(0, 1))
    wf.factor("tilt", np.log1p(x), barrier=True)
    return x


@pytest.fixture(params=["graph", "worlds"])
def engine(request):
    return request.param


def test_every_summary_uses_the_weights(engine):
    post = wf.smc(tilted, particles=N, seed=1, engine=engine)
    x, w = post["x"], post.weights
    error = 4 * 0.29 / math.sqrt(N)
    assert w.sum() == pytest.approx(1)
    assert post.mean("x") == pytest.approx(5 / 9, abs=error)
    assert post.log_evidence == pytest.approx(math.log(1.5), abs=error / 1.5)
    assert post.mean() == pytest.approx(w @ x) == post.summary()["x"]["mean"]
    assert post.sd() == pytest.approx(math.sqrt(np.cov(x, aweights=w, ddof=0))) == post.sd("x")
    levels = [0, 0.05, 0.5, 1]
    expected = np.quantile(x, levels, weights=w, method="inverted_cdf")
    assert np.array_equal(post.quantile("x", levels), expected)
    assert post.quantile(0.5) == post.quantile(q=0.5) == post.summary()["x"]["50%"] == expected[2]

    equal = post.resample(N // 2, seed=1)
    assert np.array_equal(equal["x"], equal.returns)
    assert equal.weights == pytest.approx(np.full(N // 2, 2 / N))
    assert equal["x"].mean() == pytest.approx(post.mean("x"), abs=error * math.sqrt(2))


def test_families_stack_by_their_integers(engine):
    def grid():
        for unit in (7, 3):
            with wf.scope(("unit", unit)):
                for t in range(1, 4):
                    wf.deterministic(("v", t), np.array([unit, t]))
        return {"count": wf.sample("k", dist.Poisson(3.0)), "pair": (1.0, np.ones(2))}

    post = wf.smc(grid, particles=5, engine=engine)
    assert post.names == [("unit", "v"), "k"]
    assert post["unit", "v"].shape == (5, 2, 3, 2)
    assert post.mean(("unit", "v"))[0, 2] == pytest.approx([3, 3])
    assert post["unit", 7, "v"][0].tolist() == [[7, 1], [7, 2], [7, 3]]
    assert post["k"].dtype == np.int64
    assert post.summary().labels[:2] == ["unit[3].v[1,0]", "unit[3].v[1,1]"]
    assert post.mean()["count"] == pytest.approx(post.mean("k"))
    assert post.resample(3).returns["pair"][1].shape == (3, 2)


def test_absent_sites_are_masked_and_left_out_of_summaries():
    def ragged():
        n = wf.sample("n", dist.DiscreteUniform(1, 3))
        wf.deterministic("vector", np.full(n, n))
        for i in range(n):
            wf.deterministic(("x", i), n)

    post = wf.smc(ragged, particles=200, seed=1)
    for name in ("x", "vector"):
        assert np.array_equal(post[name].count(axis=1), post["n"])
        assert post.mean(name) == pytest.approx(post[name].mean(axis=0).data)
    assert post.mean(("x", 2)) == pytest.approx(3)


def test_the_printout_is_short_and_counts_missing_data(engine):
    def long():
        for t in range(50):
            x = wf.sample(("x", t), dist.Normal(0, 1))
            wf.observe(("y", t), dist.Normal(x, 10), None if t < 2 else 0.0)

    post = wf.smc(long, particles=50, seed=1, engine=engine)
    lines = str(post).splitlines()
    assert f"{engine} engine" in lines[0]
    assert lines[1].startswith(f"log evidence {post.log_evidence:.4f} (standard error 0.0")
    assert lines[2].endswith("not scored: 2")
    assert [line.split()[0] for line in lines[4:]] == [
        "x[0]",
        "x[1]",
        "x[2]",
        "...",
        "x[47]",
        "x[48]",
        "x[49]",
    ]
    assert len(post.summary().to_string(full=True).splitlines()) == 54
    with pytest.raises(wf.UnsupportedError, match="name a site"):
        post.mean()


def test_what_is_not_there_is_explained():
    post = wf.smc(tilted, particles=5)
    with pytest.raises(KeyError, match=r"no site 'X'.*'x'"):
        post.mean("X")
    with pytest.raises(wf.UnsupportedError, match="filtered="):
        post.filtered.mean("x")
    with pytest.raises(wf.OptionError, match="from 0 to 1"):
        post.quantile("x", 95)


@pytest.mark.parametrize("particles", [20, 100, 1000, 4000])
def test_equal_weights_give_order_statistics_and_exact_constants(particles):
    def model():
        wf.deterministic("constant", 0.3)
        return wf.sample("x", dist.Normal(0, 1))

    post = wf.smc(model, particles=particles, seed=1)
    twentieths = np.arange(1, 21)
    expected = np.sort(post["x"])[twentieths * particles // 20 - 1]
    assert np.array_equal(post.quantile("x", twentieths / 20), expected)
    assert np.array_equal(post.quantile(twentieths / 20), expected)
    assert (post.mean("constant"), post.sd("constant")) == (0.3, 0)


@pytest.mark.parametrize("ragged", [False, True])
def test_a_posterior_survives_pickling(ragged):
    def model():
        for t in range(30):
            x = wf.sample(("x", t), dist.Normal(0, 1), shape=2)
            if not ragged or x[0] > 0:
                wf.sample(("k", t), dist.Poisson(2), shape=3)
            wf.observe(("y", t), dist.Normal(x[1], 1), 1.0)
        return {"last": x}

    post = wf.smc(model, particles=200, filtered=True, seed=1)
    twin = pickle.loads(pickle.dumps(post))
    assert repr(twin) == repr(post)
    assert twin["k"].tolist() == post["k"].tolist()
    assert twin["k"].dtype == post["k"].dtype
    assert np.array_equal(twin.filtered.sd("x"), post.filtered.sd("x"))
    assert np.array_equal(twin.resample(seed=1).returns["last"], post.resample(seed=1)["x", 29])
    assert twin.summary(("x", 3)).labels == ["x[3,0]", "x[3,1]"]


def test_a_run_that_returns_none_is_not_a_zero():
    def model():
        return 5 if wf.sample("b", dist.Bernoulli(0.5)) else None

    post = wf.smc(model, particles=50, seed=1)
    assert set(post.returns) == {5, None}
    with pytest.raises(wf.UnsupportedError, match="None"):
        post.mean()


@pytest.mark.parametrize("engine", ["auto", "worlds"])
def test_a_masked_return_value_hides_what_is_under_the_mask(engine):
    post = wf.smc(lambda: np.ma.array([1, 99], mask=[0, 1]), particles=3, engine=engine)
    assert np.array_equal(post.mean(), [1, np.nan], equal_nan=True)


@pytest.mark.parametrize("seed", range(12))
def test_quantiles_of_awkward_values_are_those_of_a_plain_sort(seed):
    rng = np.random.default_rng(seed)
    size = [3, 40, 5000][seed % 3]
    x = [
        rng.standard_cauchy(size),
        rng.poisson(2, size).astype(float),
        np.append(rng.normal(size=size - 2), [np.inf, -np.inf]),
        rng.uniform(-1, 1, size) * 1.7e308,
    ][seed % 4]
    w = rng.exponential(size=size) ** 4 * (rng.random(size) < 0.8)
    w[0] = 1
    levels = [0, *rng.random(30), 1]
    expected = np.quantile(x[w > 0], levels, weights=w[w > 0], method="inverted_cdf")
    assert np.array_equal(wf._core.Draws.of("x", x, w).quantiles("x", levels), expected)


def test_a_name_with_integers_takes_no_other_site(engine):
    def model():
        for i, j in np.ndindex(2, 3):
            wf.deterministic(("x", i, j), 10 * i + j)
        for path in [(0,), (1,), (0, 1), (1, 0)]:
            wf.deterministic(("node", *path, "depth"), len(path))

    post = wf.importance(model, particles=2, seed=0, engine=engine)
    assert post["x", 1][0].tolist() == [10, 11, 12]
    assert post["node", 0, "depth"].tolist() == [1, 1]
    assert post["node", "depth"].shape == (2, 4)
    assert ("x", 2) not in post
    kept = wf.importance(model, particles=2, seed=0, engine=engine, keep=[("x", 0)])
    assert kept["x"].ravel().tolist() == [0, 1, 2] * 2
