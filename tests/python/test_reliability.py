"""Models that would give a wrong answer, or none, end in a clear error."""

import gc
import itertools
import signal
import weakref

import numpy as np
import pytest
from scipy import special

import worldfork as wf
from worldfork import dist

CHAIN = {"draws": 200, "warmup": 0, "chains": 1}
pytestmark = pytest.mark.filterwarnings("ignore::worldfork.InferenceWarning")


def chosen(values, masked=False):
    value = np.asarray(values)[wf.sample("k", dist.Bernoulli(0.5))]
    wf.observe(None, dist.Normal(0.0, 1.0), value, mask=~np.isnan(value) if masked else None)


@pytest.mark.parametrize("values", [[1.0, np.nan], [np.nan, 1.0], [[1.0, 1.0], [1.0, np.nan]]])
@pytest.mark.parametrize(("method", "options"), [(wf.exact, {}), (wf.smc, {}), (wf.mh, CHAIN)])
def test_a_nan_that_a_latent_made_is_not_missing(method, options, values):
    with pytest.raises(wf.DataError, match=r"test_reliability.py:\d+.*NaN in some runs only"):
        method(chosen, values, engine="worlds", seed=1, **options)


def transformed(change, ys):
    m = wf.sample("m", dist.Normal(0.0, 1.0))
    wf.observe("y", dist.Normal(m, 1.0), change(ys, m))


def stepped(change, ys):
    wf.scan(lambda _, y: (transformed(change, y), None), None, ys)


GAPPY = np.array([1.0, np.nan, 2.0])
with np.errstate(invalid="ignore"):
    RATIOS = np.array([1.0, 0.0, 2.0]) / np.array([1.0, 0.0, 1.0])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("engine", ["auto", "worlds"])
@pytest.mark.parametrize("model", [transformed, stepped])
@pytest.mark.parametrize(
    ("change", "ys"),
    [
        (lambda y, m: np.log(y), np.array([1.0, -1.0])),
        (lambda y, m: np.log(y), np.array([1.0, np.nan, -1.0])),
        (lambda y, m: -np.log(y), np.array([1.0, -1.0])),
        (lambda y, m: special.ndtri(y), np.array([0.5, 2.0])),
        (lambda y, m: np.sqrt(-1 - m * m), [1.0]),
        (lambda y, m: m * 1e308 * 1e308 - m * 1e308 * 1e308, [1.0]),
    ],
)
def test_nor_is_one_that_every_run_computes(change, ys, model, engine):
    with pytest.raises(wf.DataError, match=r"site .*'y'.*test_reliability.py:\d+.*model computed"):
        wf.smc(model, change, ys, particles=3, engine=engine)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("engine", ["graph", "worlds"])
@pytest.mark.parametrize("model", [transformed, stepped])
@pytest.mark.parametrize(
    ("change", "ys"),
    [
        (lambda y, m: y, RATIOS),
        (lambda y, m: -y, -RATIOS),
        (lambda y, m: -np.array(y, float), [-1, None, -2]),
        (lambda y, m: -y, np.array([-1.0, np.nan, -2.0])),
        (lambda y, m: np.where(y > 0, y + 0 * np.log(y), np.nan), np.array([1.0, -1.0, 2.0])),
        (lambda y, m: y + np.nan_to_num(np.log(-1.0)), GAPPY),
    ],
)
def test_a_gap_stays_one_through_arithmetic(change, ys, model, engine):
    post = wf.smc(model, change, ys, particles=3, engine=engine, seed=1)
    plain = wf.smc(model, lambda y, m: y, GAPPY, particles=3, engine=engine, seed=1)
    assert (post.log_evidence, post.stats["missing"]) == (pytest.approx(plain.log_evidence), 1)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("engine", ["graph", "worlds"])
def test_a_pushed_value_that_becomes_nan_is_refused(engine):
    def logged(ys):
        for t, y in enumerate(ys):
            wf.observe(("y", t), dist.Normal(0.0, 1.0), np.log(y))
            wf.observe(("z", t), dist.Normal(-1.0, 1.0), -y)

    cursor = wf.online(logged, wf.feed(), particles=2, engine=engine).push(1.0).push(RATIOS[1])
    with pytest.raises(wf.DataError, match="model computed"):
        cursor.push(-1.0)
    assert cursor.push(1.0).log_evidence == pytest.approx(-2 * np.log(2 * np.pi))


def test_a_mask_says_that_it_is():
    post = wf.exact(chosen, [1.0, np.nan], True, engine="worlds")
    assert post.mean("k") == pytest.approx(1 / (1 + np.exp(dist.Normal(0, 1).log_prob(1.0))))


def test_a_structural_address_may_stand_for_a_gap_in_some_runs_only():
    def switching(ys):
        for y in ys:
            if wf.sample(None, dist.Bernoulli(0.5)):
                wf.observe(None, dist.Normal(0.0, 1.0), y)
            else:
                wf.observe(None, dist.Normal(0.0, 1.0), y)

    post = wf.exact(switching, [0.0, np.nan, 0.0, np.nan], engine="worlds")
    assert post.log_evidence == pytest.approx(-np.log(2 * np.pi))


def endless(barrier, made):
    for t in itertools.count():
        made[0] += 1
        wf.factor(("w", t), 0.0, barrier=barrier)


def test_an_endless_model_is_not_run_to_the_limit_for_each_particle():
    made = wf.shared([0])
    with pytest.raises(wf.LimitError, match=r"\('w', 2000\).*`sites`"):
        wf.smc(endless, True, made, particles=400, engine="worlds", limits=wf.Limits(sites=2000))
    assert made[0] < 400 * 510


@pytest.mark.parametrize("engine", ["auto", "worlds"])
def test_nor_is_it_kept_up_to_the_limit(engine):
    limits = wf.Limits(sites=250_000, graph_nodes=5 * 210_000, memory=60 * 2**20)
    with pytest.raises(wf.LimitError, match="a run has more than 250000 sites"):
        wf.smc(endless, False, wf.shared([0]), engine=engine, limits=limits)


@pytest.mark.parametrize("engine", ["auto", "worlds"])
@pytest.mark.parametrize(
    ("method", "options"), [(wf.smc, {"particles": 5}), (wf.mh, {**CHAIN, "draws": 5})]
)
def test_failed_and_interrupted_inferences_leave_nothing(method, options, engine):
    alive, fibers = wf.shared(weakref.WeakValueDictionary()), wf._core.live_fibers()

    def model(ys, ending):
        state = np.zeros(2)
        alive[id(state)], alive[id(ys)] = state, ys
        wf.observe("y", dist.Normal(wf.sample("x", dist.Normal(0.0, 1.0)) + state, 1.0), ys)
        ending()

    with pytest.raises(KeyboardInterrupt):
        method(
            model, np.ones(2), lambda: signal.raise_signal(signal.SIGINT), engine=engine, **options
        )
    with pytest.raises(KeyError):
        method(model, np.ones(2), lambda: {}[0], engine=engine, **options)
    gc.collect()
    assert not alive
    assert wf._core.live_fibers() == fibers
