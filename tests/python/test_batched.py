"""wf.batched: one call for all particles, with the answers of separate calls."""

import asyncio
import contextlib
import itertools

import numpy as np
import pytest

import worldfork as wf
from worldfork import _core, dist
from worldfork._frames import replay_only

YS = [0.3, 1.2, -0.4]


def counted(log, asynchronous=False, **options):
    def halve(xs):
        log.append(len(xs))
        return np.array(xs) / 2

    async def halve_later(xs):
        await asyncio.sleep(0)
        return halve(xs)

    return wf.batched(halve_later if asynchronous else halve, **options)


def ragged(call):
    """Its particles make different numbers of calls, and so reach their sites out of turn."""

    def model():
        x = 0.0
        for t, y in enumerate(YS):
            x = wf.sample(("x", t), dist.Normal(x, 1.0))
            for _ in range(wf.sample(("n", t), dist.DiscreteUniform(0, 2))):
                x = call(x)
            wf.deterministic(("half", t), x)
            if x > 0:
                wf.deterministic(("positive", t), x)
            wf.observe(("y", t), dist.Normal(x, 1.0), y)
        return x

    return model


CHAINS = {"draws": 4, "warmup": 0, "chains": 1}
METHODS = {
    "smc": (wf.smc, {"particles": 12, "resample_threshold": 1}),
    "moves": (wf.smc, {"particles": 12, "resample_threshold": 1, "rejuvenate": 1}),
    "importance": (wf.importance, {"particles": 12}),
    "cascade": (wf.particle_cascade, {"particles": 12}),
    "pimh": (wf.pimh, {"particles": 6, **CHAINS}),
    "particle_gibbs": (wf.particle_gibbs, {"particles": 6, **CHAINS}),
    "pgas": (wf.pgas, {"particles": 6, **CHAINS}),
    "mh": (wf.mh, CHAINS),
}


@pytest.mark.filterwarnings("ignore::worldfork.InferenceWarning")
@pytest.mark.parametrize("forks", [contextlib.nullcontext, replay_only])
@pytest.mark.parametrize("name", METHODS)
def test_batches_give_the_draws_and_the_calls_of_plain_effects(name, forks):
    method, options = METHODS[name]
    sizes, singles = wf.shared([]), wf.shared([])

    def halve(x):
        singles.append(1)
        return x / 2

    with forks():
        post = method(ragged(counted(sizes)), seed=1, **options)
        plain = method(ragged(lambda x: wf.effect(halve, x)), seed=1, **options)
    for site in ("x", "half", "positive"):
        assert np.array_equal(np.ma.filled(post[site], 0), np.ma.filled(plain[site], 0))
    assert np.allclose(post.weights, plain.weights, rtol=1e-12, atol=0)
    assert sum(sizes) == len(singles)
    assert max(sizes) > 1 or name == "mh"


def walk(call):
    x = 0.0
    for t, y in enumerate(YS):
        x = wf.sample(("x", t), dist.Normal(call(x), 1.0))
        wf.observe(("y", t), dist.Normal(x, 1.0), y)
    return x


@pytest.mark.parametrize("forks", [contextlib.nullcontext, replay_only])
@pytest.mark.parametrize("asynchronous", [False, True])
def test_there_is_one_call_a_step_and_no_replay_repeats_it(asynchronous, forks):
    sizes = []
    with forks():
        wf.smc(walk, counted(sizes, asynchronous), particles=200, resample_threshold=1)
    assert sizes == [200] * 3


def test_max_size_splits_a_batch():
    sizes = []
    wf.smc(walk, counted(sizes, max_size=4), particles=10)
    assert sizes == [4, 4, 2] * 3


def test_enumeration_cursors_and_plain_calls_work():
    sizes = []
    halve = counted(sizes)
    assert halve(3.0) == 1.5
    assert wf.exact(lambda: halve(wf.sample("b", dist.Bernoulli(0.5)))).mean() == 0.25
    sizes.clear()

    def live(ys):
        x = 0.0
        for t, y in enumerate(ys):
            x = wf.sample(("x", t), dist.Normal(halve(x), 1.0))
            wf.observe(("y", t), dist.Normal(x, 1.0), y)

    wf.online(live, wf.feed(), particles=20).push(0.5).push(1.0).close()
    assert sizes == [20, 20]


def test_methods_keywords_and_functions_have_batches_of_their_own():
    class Service:
        def __init__(self, offset):
            self.offset, self.sizes = offset, []

        @wf.batched
        def ask(self, xs, scale):
            self.sizes.append(len(xs))
            return [x * s + self.offset for x, s in zip(xs, scale, strict=True)]

    services, lanes = [Service(0), Service(100)], itertools.count()

    def model():
        lane = wf.effect(next, lanes)
        return services[lane % 2].ask(lane, scale=2)

    assert list(wf.importance(model, particles=5).returns) == [0, 102, 4, 106, 8]
    assert [service.sizes for service in services] == [[3], [2]]


def test_each_particle_gets_its_own_copy():
    same = wf.batched(lambda xs: [[]] * len(xs))

    def model():
        mine = same(None)
        mine.append(1)
        return len(mine)

    assert set(wf.importance(model, particles=4).returns) == {1}


def test_each_particle_gets_the_error_of_its_batch():
    calls = []

    @wf.batched
    def refuse(xs):
        calls.append(len(xs))
        raise KeyError("down")

    def model():
        try:
            return refuse(0)
        except KeyError:
            return 1

    assert (wf.importance(model, particles=5).mean(), calls) == (1, [5])


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_a_failure_unwinds_the_particles_that_wait(error):
    released = []
    release = counted(released)

    @wf.batched
    def refuse(xs):
        raise error

    def model():
        try:
            refuse(0)
        finally:
            release(0)

    with pytest.raises(error):
        wf.smc(model, particles=6)
    assert (sum(released), _core.live_fibers()) == (6, 0)


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda xs: xs[1:], "each of its 3 calls, in order; it gave 2"),
        (lambda xs: None, "a NoneType"),
        (lambda xs: [wf.sample("x", dist.Normal(0, 1)) for _ in xs], "inside wf.effect"),
    ],
)
def test_a_wrong_function_is_named(fn, message):
    with pytest.raises(wf.ModelError, match=message):
        wf.smc(wf.batched(fn), 0, particles=3)


def test_a_data_frame_gives_each_call_a_row():
    pandas = pytest.importorskip("pandas")
    both = wf.batched(lambda xs: pandas.DataFrame({"x": xs, "twice": np.multiply(xs, 2)}))
    post = wf.smc(lambda: both(wf.sample("x", dist.Normal(0.0, 1.0))), particles=2)
    np.testing.assert_array_equal(post.returns, np.outer(post["x"], [1, 2]))
