import random
import threading

import numpy as np
import pytest
from scipy import stats

import worldfork as wf
from live_models import (
    DATA,
    ENGINES,
    TABLE,
    coin,
    drifting,
    kalman,
    pushed,
    size,
    two_steps,
    walk,
    without_source,
)
from worldfork import dist
from worldfork._live.graph import Steps
from worldfork._live.held import Holder
from worldfork._live.script import Held, State


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("model", [two_steps, without_source(two_steps)])
def test_two_pushes_give_the_kalman_posterior(model, engine):
    n = size(engine)
    cursor = wf.online(model, particles=n, resample_threshold=1, engine=engine, seed=1).push(1)
    assert not cursor.done
    cursor = cursor.push(2)
    post, error = cursor.posterior, 4 * np.sqrt(2 / n)
    assert cursor.done
    assert post.engine == engine
    assert post.mean(("x", 2)) == pytest.approx(1.4, abs=error)
    assert post.sd(("x", 2)) ** 2 == pytest.approx(0.6, abs=error)
    assert post.mean() == pytest.approx(post.mean(("x", 2)))
    assert post.log_evidence == cursor.log_evidence == pytest.approx(-3.342596, abs=error)
    with pytest.raises(wf.StateError, match="ended"):
        cursor.push(3)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_stream_is_not_off_by_one(engine):
    n = size(engine)
    cursor = wf.online(coin, particles=n, engine=engine, seed=2)
    assert cursor.log_evidence == 0
    for flip, mean, evidence in [(1, 2 / 3, 1 / 2), (1, 3 / 4, 1 / 3), (0, 3 / 5, 1 / 12)]:
        cursor = cursor.push(flip)
        assert cursor.posterior.mean("p") == pytest.approx(mean, abs=4 * 0.3 / np.sqrt(n))
        assert np.exp(cursor.log_evidence) == pytest.approx(evidence, rel=4 / np.sqrt(n))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_batch_model_filters_live_with_missing_values(engine):
    n, ys = size(engine), [0.4, np.nan, 1.1, None, np.float32(2), 1]
    cursor = wf.online(walk, wf.feed(), particles=n, filtered="x", engine=engine, seed=3)
    post = pushed(cursor, ys).posterior
    means, variance, log_evidence = kalman(ys)
    assert post.filtered.mean("x") == pytest.approx(means, abs=4 * 2 / np.sqrt(n))
    assert post.filtered.sd("x")[-1] == pytest.approx(np.sqrt(variance), abs=4 / np.sqrt(n))
    assert post.log_evidence == pytest.approx(log_evidence, abs=4 * 2 / np.sqrt(n))
    assert post["x"].shape == (n, 6)
    assert post.stats["missing"] == 2


@pytest.mark.parametrize("engine", ENGINES)
def test_the_evidence_is_unbiased_at_two_particles(engine):
    start = wf.online(walk, wf.feed(), particles=2, resample_threshold=1, engine=engine, seed=4)
    estimates = [pushed(start.fork(), DATA[:3]).log_evidence for _ in range(80)]
    ratios = np.exp(np.array(estimates) - kalman(DATA[:3])[2])
    assert abs(ratios.mean() - 1) < 4 * stats.sem(ratios)


def test_a_repeating_step_is_not_recorded_again():
    calls = wf.shared([])

    def model(ys):
        x = 0.0
        for t, y in enumerate(ys):
            calls.append(1)
            x = wf.sample(("x", t), dist.Normal(x if t % 2 else TABLE[t % 40], 1.0))
            wf.observe(("y", t), dist.Normal(x, 1.0), y)

    cursor = pushed(wf.online(model, wf.feed(), particles=10, engine="graph"), DATA)
    before = len(calls)
    pushed(cursor, DATA * 10)
    assert len(calls) == before


def test_a_changed_argument_is_seen_at_the_next_push():
    def model(ys, settings):
        for t, y in enumerate(ys):
            wf.observe(("y", t), dist.Normal(settings["mean"], 1.0), y)

    settings = {"mean": 0.0}
    cursor = pushed(wf.online(model, wf.feed(), settings, engine="graph"), [0.0] * 3)
    settings["mean"] = 2.0
    assert cursor.push(0.0).log_evidence == pytest.approx(stats.norm.logpdf([0, 0, 0, 2]).sum())


def test_the_engine_changes_at_the_first_push_that_does_not_record():
    def model(ys):
        x = 0.0
        for t, y in enumerate(ys):
            x = wf.sample(("x", t), dist.Normal(x, 1.0))
            wf.observe(("y", t), dist.Normal(x + (0 * wf.rng().random() if t == 2 else 0), 1.0), y)

    cursor = pushed(wf.online(model, wf.feed(), particles=1500, seed=6), DATA[:2])
    assert cursor.engine == "graph"
    cursor = pushed(cursor, DATA[2:4])
    assert cursor.engine == "worlds"
    assert cursor.posterior.mean(("x", 3)) == pytest.approx(kalman(DATA[:4])[0][3], abs=0.13)
    with pytest.raises(wf.RecordingError, match=r"wf.rng"):
        pushed(wf.online(model, wf.feed(), engine="graph"), DATA[:3])


def test_slots_generators_and_effects_go_on_across_pushes():
    total, calls = wf.slot(0.0), wf.shared([])

    def model(ys):
        generator = wf.rng()
        for t, y in enumerate(ys):
            wf.effect(calls.append, t)
            wf.observe(("y", t), dist.Normal(wf.sample(("x", t), dist.Normal(0, 1)), 0.1), y)
            wf.deterministic(("total", t), total.update(lambda s: s + y))  # noqa: B023
            wf.deterministic(("z", t), generator.normal())

    cursor = wf.online(model, wf.feed(), particles=50, resample_threshold=1, seed=7)
    post = pushed(cursor, [0.5, 0.25]).posterior
    assert post.mean("total") == pytest.approx([0.5, 0.75])
    assert len(set(post[("x", 1)])) < len(set(post[("z", 1)])) == 50
    assert len(calls) == 100


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_seeded_generator_goes_on_until_its_run_is_copied(make, tmp_path):
    def model(ys):
        generator = make(5)
        for t, y in enumerate(ys):
            wf.deterministic(("z", t), generator.random())
            wf.observe(("y", t), dist.Normal(wf.sample(("x", t), dist.Normal(0, 1)), 0.1), y)

    batch = wf.smc(model, DATA[:3], particles=3, resample_threshold=0)
    cursor = wf.online(model, wf.feed(), particles=3, resample_threshold=0).push(DATA[0])
    assert not np.any(cursor.fork().push(0.0).posterior[("z", 1)] == batch[("z", 1)])
    if make is np.random.default_rng:
        cursor.save(tmp_path / "run")
        cursor = wf.load(tmp_path / "run", model, wf.feed())
    assert np.array_equal(pushed(cursor, DATA[1:3]).posterior["z"], batch["z"])

    cursor = wf.online(model, wf.feed(), particles=20, resample_threshold=1, seed=1).push(0.0)
    parents = len(set(cursor.posterior[("x", 0)]))
    drawn = cursor.forecast(1)[("z", 1)]
    assert len(set(drawn)) == 20
    states = cursor._lease.resource.each_state()
    assert sum(state.form == state.forked().form for state in states) == 20 - parents > 0


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("bad", "error"),
    [
        ("one", wf.DataError),
        (0.5, wf.DataError),
        pytest.param(10**400, wf.DataError, id="huge"),
        (2, wf.ZeroWeightError),
        (np.inf, wf.ZeroWeightError),
    ],
)
def test_a_bad_value_is_refused_and_changes_nothing(bad, error, engine):
    def start():
        return pushed(wf.online(coin, particles=50, engine=engine, seed=8), [1, 0, 1])

    cursor = start()
    with pytest.raises(error, match=r"\('flip', 3\) at .*live_models.py"):
        cursor.push(bad)
    post, clean = cursor.push(1).posterior, start().push(1).posterior
    assert post.log_evidence == clean.log_evidence
    assert np.array_equal(post["p"], clean["p"])


@pytest.mark.parametrize("engine", ENGINES)
def test_a_refusal_after_resampling_changes_nothing(engine):
    def model(rows):
        x = wf.sample("x", dist.Normal(0, 1))
        for t, (a, b) in enumerate(rows):
            wf.observe(("a", t), dist.Normal(x, 1.0), a)
            wf.observe(("b", t), dist.Poisson(np.exp(x)), b)

    def start():
        return wf.online(
            model, wf.feed(), particles=40, resample_threshold=1, engine=engine, seed=9
        )

    cursor = start()
    for bad, error in [((3.0, -1), wf.ZeroWeightError), (1.0, TypeError), ((1, 2, 3), ValueError)]:
        with pytest.raises(error):
            cursor.push(bad)
    assert np.array_equal(
        cursor.push((1.0, 2)).posterior["x"], start().push((1.0, 2)).posterior["x"]
    )


def test_held_runs_go_on_as_those_rebuilt_from_their_forms(monkeypatch):
    class Tally:
        def __init__(self):
            self.seen, self.sums = [], np.zeros(2)

    def model(ys):
        tally = Tally()
        alias = {"seen": tally.seen}
        for t, y in enumerate(ys):
            with wf.scope(t):
                tally.seen.append(wf.sample("x", dist.Normal(tally.sums[0] / 9, 1)))
                tally.sums += len(alias["seen"]) * tally.seen[-1] / 9
                wf.observe("y", dist.Poisson(np.exp(tally.sums[1])), y)

    def evidence(kind):
        cursor = wf.online(model, wf.feed(), particles=20, engine="worlds", seed=2)
        for y in (1, 3, 0, 2):
            with pytest.raises(wf.DataError):
                cursor.push(0.5)
            cursor = cursor.push(y)
        assert {type(state) for state in cursor._lease.resource.states} == {kind}
        return cursor.log_evidence

    held = evidence(Held)
    monkeypatch.setattr(Holder, "hold", lambda *_: None)
    assert evidence(State) == held


def test_an_error_of_the_model_disables_the_cursor():
    def model(ys):
        for y in ys:
            if y > 5:
                raise OSError("no")

    cursor = wf.online(model, wf.feed(), particles=3).push(1.0)
    with pytest.raises(OSError, match="no"):
        cursor.push(6.0)
    with pytest.raises(wf.StateError, match=r"disabled.*OSError"):
        cursor.push(1.0)
    assert cursor.pushes == 1


@pytest.mark.parametrize("engine", ENGINES)
def test_versions_forks_and_closing(engine):
    def start():
        return wf.online(walk, wf.feed(), particles=20, engine=engine, seed=10)

    with start() as first:
        second = first.push(1.0)
        for use in (lambda: first.push(1.0), first.fork, lambda: first.posterior):
            with pytest.raises(wf.StateError, match="stale"):
                use()
        forks = [second.fork(), second.fork()]
        assert np.array_equal(forks[0].posterior["x"], second.posterior["x"])
        last = [cursor.push(2.0) for cursor in (second, forks[0])]
        assert last[0].log_evidence == pushed(start(), [1.0, 2.0]).log_evidence
        evidence = {cursor.log_evidence for cursor in last}
    second.close()
    with pytest.raises(wf.StateError, match="closed"):
        last[0].push(1.0)
    assert len(evidence | {forks[1].push(2.0).log_evidence}) == 3


def test_overlapping_calls_fail_and_close_need_not_wait():
    entered, release = threading.Event(), threading.Event()

    def pause():
        entered.set()
        release.wait(30)

    def model(ys):
        for _ in ys:
            wf.effect(pause)

    cursor = wf.online(model, wf.feed(), particles=1, engine="worlds")
    pusher = threading.Thread(target=cursor.push, args=(1.0,))
    pusher.start()
    assert entered.wait(30)
    with pytest.raises(wf.StateError, match="in use"):
        cursor.push(2.0)
    cursor.close(wait=False)
    assert cursor.closed
    assert pusher.is_alive()
    release.set()
    cursor.close()
    assert cursor._lease.resource is None
    pusher.join()


@pytest.mark.parametrize("engine", ENGINES)
def test_a_lag_keeps_the_last_pushes_and_the_parameters(engine):
    def run(**options):
        cursor = wf.online(drifting, wf.feed(), particles=30, engine=engine, seed=14, **options)
        return pushed(cursor, DATA).posterior

    whole, lagged = run(), run(lag=3)
    assert np.array_equal(lagged["x"], whole["x"][:, -3:])
    assert np.array_equal(lagged["drift"], whole["drift"])
    assert np.array_equal(lagged["scale"], whole["scale"])
    assert run(keep=()).log_evidence == whole.log_evidence


@pytest.mark.parametrize("engine", ENGINES)
def test_the_state_does_not_grow(engine, tmp_path):
    def model(ys):
        path = []
        x = wf.sample("x0", dist.Normal(0, 1))
        for t, y in enumerate(ys):
            x = wf.sample(("x", t), dist.Normal(x, 1.0))
            path.append(x)
            wf.observe(("y", t), dist.Normal(x, 1.0), y)
        return path

    cursor = wf.online(model, wf.feed(), particles=4, lag=2, resample_threshold=1, engine=engine)
    sizes = []
    for _ in range(2):
        cursor = pushed(cursor, [0.0] * 100)
        cursor.save(tmp_path / "run")
        sizes.append((tmp_path / "run").stat().st_size)
    assert sizes[1] < sizes[0] + 100


def test_a_model_that_runs_from_the_top_says_so():
    cursor = wf.online(without_source(walk), wf.feed(), particles=1, engine="worlds")
    with pytest.warns(wf.InferenceWarning, match=r"from the top.*source is not available"):
        pushed(cursor, [0.0] * 100)


def test_misuse_is_named():
    def same_name(ys):
        for y in ys:
            wf.observe("y", dist.Normal(wf.sample("x", dist.Normal(0, 1)), 1), y)

    def by_index(ys):
        for t in range(len(ys)):
            wf.observe(("y", t), dist.Normal(0, 1), ys[t])

    with pytest.raises(wf.ModelError, match="already used"):
        pushed(wf.online(same_name, wf.feed()), [1.0, 2.0])
    with pytest.raises(wf.ModelError, match="no length"):
        wf.online(by_index, wf.feed())
    with pytest.raises(wf.UnsupportedError, match="still waits for data: name a site"):
        wf.online(two_steps).push(1.0).posterior.mean()
    for run in (lambda: wf.smc(coin), lambda: wf.smc(walk, wf.feed())):
        with pytest.raises(wf.UnsupportedError, match=r"wf.online"):
            run()
    with pytest.raises(wf.OptionError, match="lag"):
        wf.online(coin, lag=0)
    assert isinstance(two_steps(), float)


def test_ctrl_c_leaves_a_push_whole_or_not_begun(monkeypatch):
    def interrupted(self, *args):
        push(self, *args)
        raise KeyboardInterrupt

    def start():
        return wf.online(two_steps, particles=9, engine="graph", seed=15)

    push, cursor = Steps.push, start()
    with monkeypatch.context() as patch:
        patch.setattr(Steps, "push", interrupted)
        with pytest.raises(KeyboardInterrupt):
            cursor.push(1.0)
    assert cursor.pushes == 1
    assert cursor.push(2.0).log_evidence == pushed(start(), [1.0, 2.0]).log_evidence


def test_a_shared_integer_stays_exact_when_it_grows_huge():
    def model(ys):
        k = 1
        for t, y in enumerate(ys):
            k = k * 1001
            wf.observe(("y", t), dist.Normal(k % 3, 1.0), y)

    ys = [0.5] * 12
    cursor = pushed(wf.online(model, wf.feed(), particles=2, seed=1), ys)
    assert cursor.log_evidence == pytest.approx(wf.smc(model, ys, particles=2).log_evidence)
