"""Each construct gives the same evidence live as in a batch run."""

import collections
import dataclasses
import math

import numpy as np
import pytest

import worldfork as wf
from live_models import (
    ENGINES,
    TABLE,
    pushed,
    without_source,
)
from worldfork import dist

# Their latents are certain, so the evidence of a live run must equal that of a batch run.

LISTED = list(TABLE)
Row = collections.namedtuple("Row", "u y")


def late_change(ys):
    x = wf.sample("x0", dist.Delta(1.0))
    for t, y in enumerate(ys):
        x = wf.sample(("x", t), dist.Delta(0.0 if t == 0 else 0.5 * x + 0.1 * t))
        wf.observe(("y", t), dist.Normal(x, 3.0 if t >= 25 else 1.0 + t % 3), y)


def tables_and_math(ys):
    for t, y in enumerate(ys, 1):
        mean = TABLE[t] + LISTED[t - 1] + math.sin(t) + np.cos(t)
        wf.observe(f"y{t}", dist.Normal(wf.deterministic(f"m{t}", mean), 1.0), y)


def with_views(ys):
    state = np.zeros((2, 3), order="F")
    row, backwards = state[0], state[:, ::-1]
    for t, y in enumerate(ys):
        row[t % 3] = wf.sample(("x", t), dist.Delta(y + 0.5 * backwards[1, 0]))
        state[1] = 0.5 * state[0]
        wf.observe(("y", t), dist.Normal(backwards[0, 0] + state.sum(), 3.0), y)


def with_views_of_a_latent(ys):
    state = wf.sample("start", dist.Delta(np.arange(4.0))) * 1.0
    position, velocity = state[:2], state[2:]
    for t, y in enumerate(ys):
        position += 0.1 * velocity
        state[3] = y
        wf.observe(("y", t), dist.Normal(state[1], 3.0), y)


def branch_on_data(ys):
    previous, window = 0.0, collections.deque([0.0], maxlen=3)
    for y in ys:
        mean = wf.sample(None, dist.Delta(sum(window)))
        wf.observe(None, dist.Normal(mean, 2.0 if previous > 0 else 1.0), y)
        if y > -1:
            window.append(y)
        previous = y


def history(ys):
    xs, unread = [0.0, 1.0], []
    for t, y in enumerate(ys):
        xs.append(wf.sample(("x", t), dist.Delta(0.3 * xs[-1] + xs[t // 2] + y)))
        unread.append(y)
        wf.observe(("y", t), dist.Normal(xs[-1], 5.0), y)
    return unread


def history_by_type(ys):
    seen = [0.0]
    for t, y in enumerate(ys):
        seen.append(y if isinstance(y, float) else 0.0)
        wf.observe(("y", t), dist.Normal(seen[t // 2], 5.0), y)


def scanned(ys):
    a = wf.sample("a", dist.Delta(0.5))

    def step(x, row):
        x = wf.sample("x", dist.Delta(a * x + row[0]))
        wf.observe("y", dist.Normal(x, 1.0), row[1])
        return x, x

    return wf.scan(step, 0.0, (TABLE[:30], ys))


@dataclasses.dataclass
class Tracker:
    level: object
    noise: object

    def see(self, t, y):
        with wf.scope(("day", t)):
            self.level[0] += wf.sample("shift", dist.Delta(y))
            wf.observe("a", self.noise, y - self.level[0], barrier=True)
            wf.observe("b", dist.Normal(self.level[1], 2.0), y)


def with_objects(ys):
    scale = wf.sample("scale", dist.Delta(4.0))
    tracker = Tracker(np.zeros(2) * scale, dist.Truncated(dist.Normal(0.0, scale), low=-99.0))
    alias = tracker.level
    with wf.scope("outer"):
        for t, y in zip(range(100), ys, strict=False):
            tracker.see(t, y)
            alias[1] = 0.5 * alias[0]


def with_covariates(rows):
    beta = wf.sample("beta", dist.Delta(np.array([1.0, -2.0])))
    for t, row in enumerate(rows):
        u, y = row
        wf.observe(("y", t), dist.Normal(u @ beta + np.zeros(2), 1.0), y)


def clipped(x):
    return 1.0 if x > 1 else x


def branch_on_latents(ys):
    x, means, counts = 0.0, [-1.0, 2.0], np.zeros(2)
    for t, y in enumerate(ys):
        x = wf.sample(("x", t), dist.Delta(0.5 * x + y))
        if x > 0 and t != 3:
            k, scale = 1, math.exp(clipped(x))
        else:
            k, scale = 0, max(x + 2, 0.5)
        counts[k] += 1
        wf.observe(("y", t), dist.Normal(means[k] + counts[0], scale), y)


def narrow_scalars(ys):
    ticks, level = np.uint8(250), np.float32(0.1)
    for t, y in enumerate(ys):
        ticks, level = np.add(ticks, ticks), level * np.float32(1.1)
        wf.observe(("y", t), dist.Normal(int(ticks) / 256 + float(level), 1.0), y)


def in_expressions(ys):
    """It waits with operands, a comprehension and a closure under way."""
    items, total = iter(ys), 0.0

    def score(t, k):
        nonlocal total
        total += (y := next(items))
        wf.observe(("y", t, k), dist.Normal(total, 9.0), y)
        return y

    for t in range(10):
        parts = [0.5 * total - score(t, k) for k in range(2)]
        parts[0] += max(total, score(t, 2))
        total = {"sum": sum(parts)}["sum"] / 4


def through_a_generator(ys):
    x = 0.0
    for t, y in enumerate(2 * y for y in ys):
        x = wf.sample(("x", t), dist.Delta(x + y))
        wf.observe(("y", t), dist.Normal(x, 9.0), y)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "model",
    [
        late_change,
        tables_and_math,
        branch_on_data,
        history,
        history_by_type,
        scanned,
        with_objects,
        with_views,
        with_views_of_a_latent,
        with_covariates,
        branch_on_latents,
        narrow_scalars,
        in_expressions,
        through_a_generator,
        without_source(late_change),
    ],
)
def test_a_step_may_depend_on_the_time_and_the_data(model, engine, tmp_path):
    rng = np.random.default_rng(5)
    data = rng.normal(size=30)
    if model is with_covariates:
        data = [Row(*rng.normal(size=(2, 2))) for _ in range(30)]
        data[7].y[1] = np.nan
    batch = wf.smc(model, data, particles=2, engine="worlds")
    cursor = pushed(wf.online(model, wf.feed(), particles=2, engine=engine), data[:12])
    cursor.save(tmp_path / "run")
    post = pushed(wf.load(tmp_path / "run", model, wf.feed()), data[12:]).posterior
    assert post.log_evidence == pytest.approx(batch.log_evidence, rel=1e-11)
    assert post.engine == engine
    for name, live_name in zip(batch.names, post.names, strict=True):
        assert post[live_name].ravel() == pytest.approx(batch[name].ravel())
