"""Inference through branches: exact answers, gradients, and what goes to the worlds engine."""

import itertools
import linecache
import math
import traceback
from functools import partial

import numpy as np
import pytest
from scipy.stats import laplace, norm

import worldfork as wf
from densities import assert_passes_agree
from worldfork import dist

YS = [4.1, 3.2, 4.4]
COUNT = 0


def normal(name="x", mean=0.0, sd=1.0):
    return wf.sample(name, dist.Normal(mean, sd))


def flip(name="z", p=0.3):
    return wf.sample(name, dist.Bernoulli(p))


def regimes():
    on = False
    for t, y in enumerate(YS):
        on = flip(("on", t), 0.8 if on else 0.3)
        if on:
            wf.observe(("y", t), dist.Laplace(4, 1), y)
            wf.factor(("bonus", t), 0.5, barrier=True)
        elif t != 1:
            wf.observe(("y", t), dist.Normal(3, 1), y)
    return on


def test_barriers_in_arms_leave_the_evidence_unbiased():
    evidence = 0
    for path in itertools.product([0, 1], repeat=3):
        weight = 1
        for t, (before, on) in enumerate(itertools.pairwise((0, *path))):
            p = 0.8 if before else 0.3
            off = (1 - p) * (norm.pdf(YS[t], 3) if t != 1 else 1)
            weight *= p * laplace.pdf(YS[t], 4) * math.exp(0.5) if on else off
        evidence += weight
    model = wf.compile(regimes, engine="graph")
    runs = [wf.smc(model, particles=2, resample_threshold=1, seed=s, keep=()) for s in range(3000)]
    ratios = np.exp([run.log_evidence for run in runs]) / evidence
    assert abs(ratios.mean() - 1) < 4 * ratios.std() / math.sqrt(len(ratios))


def score(name, law):
    for t, y in enumerate(YS):
        wf.observe((name, t), law, y)
        wf.factor((name, "constant", t), -30.0, barrier=True)


def two_arms():
    if z := flip():
        score("a", dist.Laplace(4, 1))
    else:
        score("b", dist.Normal(4, 1))
    return z


def two_statements():
    if z := flip():
        score("a", dist.Laplace(4, 1))
    if not z:
        score("b", dist.Normal(4, 1))
    return z


@pytest.mark.parametrize("model", [two_arms, two_statements])
def test_resampling_does_not_favour_the_arm_that_comes_later(model):
    odds = 0.3 * laplace.pdf(YS, 4).prod() / (0.7 * norm.pdf(YS, 4).prod())
    post = wf.smc(model, particles=4000, resample_threshold=1, seed=1, engine="graph")
    assert post.mean() == pytest.approx(odds / (1 + odds), abs=4 * 0.5 / math.sqrt(2000))


def test_a_site_that_a_run_lacks_is_masked():
    def model():
        for t, y in enumerate(YS):
            level = normal(("jump", t), 4) if flip(("z", t)) else 3.0
            wf.observe(("y", t), dist.Normal(level, 1), y)

    post = wf.smc(model, particles=4000, resample_threshold=1, seed=1, engine="graph")
    np.testing.assert_array_equal(np.ma.getmaskarray(post["jump"]), post["z"] == 0)
    assert post.mean("jump") == pytest.approx((4 + np.array(YS)) / 2, abs=4 / math.sqrt(500))


def test_one_family_in_both_arms_is_one_site():
    def model():
        x = normal("x", 1, 2) if flip() else normal("x", -1, 3)
        wf.observe("y", dist.Normal(x, 1), 0.5)

    assert "x: latent Normal, 1 value\n" in wf.explain(model)


def test_a_policy_acts_only_where_its_site_is_reached():
    def model():
        if flip():
            normal()

    policy = wf.savepoint.Policy(constrain={"x": 1.0})
    post = wf.importance(model, particles=50, policy=policy, seed=1, engine="graph")
    weights = np.where(post["z"], norm.pdf(1), 1)
    np.testing.assert_allclose(post.weights, weights / weights.sum())


def test_conditioning_and_enumeration_go_through_branches():
    def model():
        z = flip()
        return z + flip("w", 0.9) if z else flip("w", 0.2) + flip("extra", 0.5)

    given = wf.condition(model, {"w": 1})
    assert wf.exact(given, engine="graph").log_evidence == pytest.approx(math.log(0.27 + 0.14))


def kinked():
    x, y = normal("x"), normal("y")
    if x > 0:
        wf.observe("a", dist.Normal(math.log(x), math.sqrt(x)), 0.3)
        wf.factor("f", -(x**1.5))
        z = wf.sample("z", dist.Uniform(0, x))
    else:
        wf.observe("a", dist.Exponential(rate=-x), 0.3)
        z = wf.sample("z", dist.Uniform(x, 0))
    for t, datum in enumerate(YS * 8):
        if y > t / 24 - 0.5:
            wf.observe(("b", t), dist.Normal(z, math.sqrt(y - t / 24 + 0.5)), datum)


def looping():
    x, y = normal("x"), normal("y")
    level, total = 0.1 + x * x, y
    while level < 7:
        total = math.sin(total) + level * y
        level *= 1.5 + y * y
    wf.observe("y_seen", dist.Normal(total, level), 1.0)


def filled():
    x, out = normal("x"), np.zeros(30)
    for t in range(1, 30):
        out[t] = max(0.9 * out[t - 1] + x, -1.0)
    wf.observe("y", dist.Normal(out, 1), np.tile(YS, 10))


@pytest.mark.parametrize("model", [kinked, looping, filled])
def test_gradients_pass_through_and_no_nan_leaks(model):
    assert_passes_agree(model)


def test_nuts_samples_through_a_branch():
    def model():
        x = normal()
        if x > 0:
            wf.factor("f", -1.5 * x**2)
            wf.deterministic("root", math.sqrt(x))
        return float(x > 0)

    post = wf.nuts(model, seed=1, progress=False)
    assert post.mean() == pytest.approx(1 / 3, abs=4 * 0.5 / math.sqrt(800))
    np.testing.assert_array_equal(np.ma.getmaskarray(post["root"]), post["x"] <= 0)


@pytest.mark.filterwarnings("ignore::worldfork.InferenceWarning")
def test_nuts_moves_latents_that_only_some_runs_have():
    def model():
        x = wf.sample("x", dist.Normal(0, 1))
        if x > 0:
            wf.sample("below", dist.Uniform(0, x))  # invalid in the other arm
            wf.observe("y", dist.Normal(wf.sample("z", dist.Normal(1, 1)), 1), 0.0)
        else:
            wf.observe("y", dist.Normal(0, 1), 0.0)
        return x > 0

    post = wf.nuts(model, draws=5000, seed=1, progress=False)
    odds = math.exp(-1 / 4) / math.sqrt(2)
    assert post.mean() == pytest.approx(odds / (1 + odds), abs=0.04)
    assert post["z"].mean() == pytest.approx(0.5, abs=0.06)
    assert post["below"].mean() == pytest.approx(1 / math.sqrt(2 * math.pi), abs=0.04)
    np.testing.assert_array_equal(np.ma.getmaskarray(post["z"]), post["x"] <= 0)


def test_nuts_moves_discrete_latents_that_vary():
    def model():
        return wf.sample("a", dist.Bernoulli(0.4)) or wf.sample("b", dist.Bernoulli(0.5))

    assert wf.nuts(model, seed=1, progress=False).mean() == pytest.approx(0.7, abs=0.04)


@pytest.mark.filterwarnings("ignore::worldfork.InferenceWarning")
def test_moves_take_the_worlds_engine_if_an_address_has_two_families():
    def model():
        return normal("extra", 5) if normal() > 0 else wf.sample("extra", dist.Poisson(2))

    assert wf.compile(model).engine == "graph"
    assert wf.mh(model, draws=10, warmup=10, progress=False).engine == "worlds"
    with pytest.raises(wf.UnsupportedError, match=r"extra.*inside a branch"):
        wf.mh(model, engine="graph")


def nested_branches():
    total = n = wf.sample("n", dist.Categorical([0.5, 0.3, 0.2]))
    if n > 0:
        a = wf.sample("a", dist.Binomial(n, 0.8), proposal=dist.DiscreteUniform(0, 2))
        if a > 0:
            b = wf.sample("b", dist.Bernoulli(0.6 / a), shape=2)  # invalid in the other arm
            total = wf.deterministic("total", total + b.sum())
        wf.observe("seen", dist.Bernoulli(0.2 + 0.3 * a), 1)
    wf.observe("y", dist.Normal(total, 1.0), 2.5)
    wf.observe("again", dist.Normal(total, 1.0), 1.5)


MOVERS = {
    "mh": partial(wf.mh, draws=4000, warmup=200),
    "random scan": partial(wf.mcmc, kernel=wf.kernels.prior(scan="random"), draws=6000, thin=4),
    "tempered": partial(wf.tempered_smc, particles=4000, steps=3),
    "anchored": partial(
        wf.smc,
        particles=8000,
        rejuvenate=wf.kernels.prior(),
        anchors="n",
        resample_threshold=1,
    ),
}


@pytest.mark.parametrize("name", MOVERS)
def test_moves_on_a_graph_add_and_drop_the_latents_of_a_branch(name):
    def summary(post):
        sites = (post[site].reshape(len(post.weights), -1) for site in ("n", "a", "b", "total"))
        values = np.ma.concatenate(list(sites), axis=1)
        return post.weights @ np.hstack([values.filled(0), np.ma.getmaskarray(values)])

    post = MOVERS[name](nested_branches, seed=1, progress=False)
    assert post.engine == "graph"
    assert np.ma.all(post["a"] <= post["n"])
    # Four standard errors of `total`, whose deviation is 1.3, at 4,000 effective draws.
    np.testing.assert_allclose(summary(post), summary(wf.exact(nested_branches)), atol=0.08)


def test_a_move_draws_a_latent_of_a_branch_that_has_one_possible_value():
    def model():
        if wf.sample("on", dist.Bernoulli(0.3)):
            wf.sample("only", dist.DiscreteUniform(3, 3))

    post = wf.mh(model, draws=500, warmup=0, chains=1, init={"on": 0}, seed=1, engine="graph")
    np.testing.assert_array_equal(post["only"].filled(0), 3 * post["on"])


def test_moves_on_a_graph_see_masked_and_merged_sites():
    def model():
        x = normal("x", 2) if (z := flip()) else normal("x", 0)
        if z:
            wf.observe("y", dist.Laplace(3, 1), 2.5)
        else:
            wf.observe("y", dist.Normal(x, 1), 2.5)

    odds = 0.3 * laplace.pdf(2.5, 3) / (0.7 * norm.pdf(2.5, 0, math.sqrt(2)))
    post = wf.mh(model, draws=5000, seed=1, engine="graph", progress=False)
    assert post.mean("z") == pytest.approx(odds / (1 + odds), abs=4 * 0.5 / math.sqrt(3000))


def geometric(depth=0):
    return depth if flip(("stop", depth), 0.5) else geometric(depth + 1)


def endless():
    n = 0
    while not flip(("stop", n), 0.5):
        n += 1
    return n


def rarely():
    return normal() > 30


def appending():
    items = []
    if rarely():
        items.append(1)
    return len(items)


def new_key():
    table = {}
    if rarely():
        table["a"] = 1
    return len(table)


def maybe_none():
    found = None
    if rarely():
        found = 1.0
    return found is None


def lost_twice():
    label = "a" if YS else "b"
    if rarely():
        label = "c"
    if flip():
        label = 1.0
    return label == "c"


def counting():
    global COUNT
    if rarely():
        COUNT += 1


def printing():
    if rarely():
        print("rare")


def consuming():
    items = iter(YS)
    if rarely():
        next(items)
    return next(items)


def adding_to_a_set():
    seen = set()
    if rarely():
        seen.add(1)
    return len(seen)


def remembering():
    value = wf.memo(lambda i: normal("v"), "value")
    return (value(0) if rarely() else 0.0) + value(0)


def writing_through_a_choice():
    a, b = np.zeros(2), np.zeros(2)
    chosen = a if rarely() else b
    chosen[0] = 1
    return a


def writing_under_a_choice():
    a, b = np.zeros(2), np.zeros(2)
    chosen = a if rarely() else b
    a[0] = 1
    return chosen


def writing_through_a_row():
    table = np.zeros((2, 2))
    table[int(rarely())][0] = 1
    return table[1]


def catching():
    try:
        return math.log(30 - normal())
    except Exception:
        return 0.0


def crossed():
    if flip():
        return normal("b", normal("a"))
    return normal("a", normal("b"))


def one_address_in_two_statements():
    if z := flip():
        normal()
    if not z:
        normal()


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (geometric, "recurses"),
        (endless, "no small bound"),
        (appending, "length depends"),
        (new_key, "keys depend"),
        (maybe_none, "`found` a number or None"),
        (lost_twice, "`label` 'c' or 'a'"),
        (counting, "assigns a global"),
        (printing, "calls print"),
        (consuming, "holds an iterator"),
        (adding_to_a_set, "calls set.add"),
        (remembering, "in a branch"),
        (writing_through_a_choice, "chose among"),
        (writing_under_a_choice, "chose among"),
        (writing_through_a_row, "chose among"),
        (catching, "catches exceptions"),
        (crossed, "different orders"),
        (one_address_in_two_statements, "used twice"),
    ],
)
def test_what_cannot_be_merged_runs_on_worlds(model, cause):
    """Most of these differ only in an arm that the agreement check never takes."""
    with pytest.raises(wf.RecordingError, match=cause):
        wf.compile(model, engine="graph")
    assert wf.importance(model, particles=5, seed=1).engine == "worlds"


def test_an_oversized_graph_runs_on_worlds():
    def model():
        for t in range(500):
            if flip(("stop", t), 0.5):
                return t
        return -1

    assert wf.compile(model).engine == "graph"
    assert wf.compile(model, limits=wf.Limits(graph_nodes=1000)).engine == "worlds"


def test_a_latent_is_not_written_into_an_argument():
    def model(scratch):
        np.asarray(scratch)[0] = normal()

    scratch = np.zeros(2)
    with pytest.raises(wf.ModelError, match="scratch"):
        wf.importance(model, scratch, particles=5)
    assert not scratch.any()


@pytest.mark.parametrize("lookup", [lambda k: YS[k], lambda k: {0: 1, 1: 2, 2: 3}[k]])
def test_a_lookup_that_fails_in_a_run_names_its_line(lookup):
    def model():
        return lookup(wf.sample("k", dist.Poisson(2)))

    with pytest.raises(wf.NumericalError, match=rf"py:{lookup.__code__.co_firstlineno} is out of"):
        wf.importance(model, particles=100, seed=1, engine="graph")


def test_a_notebook_cell_records_and_shows_its_lines():
    source = "def model(n):\n    if normal() > 0:\n        return YS[n]\n    return 0.0\n"
    linecache.cache["<cell>"] = (len(source), None, source.splitlines(True), "<cell>")
    namespace = {"__name__": "__main__", "normal": normal, "YS": YS}
    exec(compile(source, "<cell>", "exec"), namespace)
    assert wf.compile(namespace["model"], 0).engine == "graph"
    with pytest.raises(wf.RecordingError, match=r"<cell>:3: .*IndexError.*\n +return YS") as caught:
        wf.compile(namespace["model"], 7, engine="graph")
    assert "return YS[n]" in "".join(traceback.format_exception(caught.value.__cause__))
