"""SMC on resumable frames, against simulating the same function forward as many times."""

import numpy as np

import worldfork as wf
from harness import Table, number
from timing import clock
from worldfork import dist


def scalar(ys):
    x = 0.0
    for t, y in enumerate(ys):
        x = wf.sample(("x", t), dist.Normal(x, 1.0))
        wf.observe(("y", t), dist.Normal(x, 1.0), y)
    return x


def history(ys):
    path = [0.0]
    for t, y in enumerate(ys):
        path.append(wf.sample(("x", t), dist.Normal(path[-1], 1.0)))
        wf.observe(("y", t), dist.Normal(path[-1], 1.0), y)
    return max(path)


def dictionary(ys):
    state = {"level": 0.0, "slope": 0.0, "counts": {"up": 0, "down": 0}}
    for t, y in enumerate(ys):
        step = wf.sample(("x", t), dist.Normal(0.0, 1.0))
        state["slope"] = 0.1 * step
        state["level"] += step + state["slope"]
        state["counts"]["up" if step > 0 else "down"] += 1
        wf.observe(("y", t), dist.Normal(state["level"], 1.0), y)
    return state["level"]


def array(ys):
    state = np.zeros(4)
    position = state[:2]
    for t, y in enumerate(ys):
        state += wf.sample(("x", t), dist.Normal(0.0, 1.0), shape=4)
        wf.observe(("y", t), dist.Normal(position[0], 1.0), y)
    return state[0]


def clip(x):
    return max(-1e6, min(1e6, x))


def move(t, x):
    return clip(wf.sample(("x", t), dist.Normal(x, 1.0)))


def look(t, x, y):
    wf.observe(("y", t), dist.Normal(x, 1.0), y)


def advance(t, x, y):
    x = move(t, x)
    look(t, x, y)
    return x


def helpers(ys):
    x = 0.0
    for t, y in enumerate(ys):
        x = advance(t, x, y)
    return x


class Agent:
    def __init__(self):
        self.x, self.age = 0.0, 0

    def step(self, t, y):
        self.age += 1
        self.x = wf.sample(("x", t), dist.Normal(self.x, 1.0))
        wf.observe(("y", t), dist.Normal(self.x, 1.0), y)


def objects(ys):
    agents = [Agent() for _ in range(5)]
    for t, y in enumerate(ys):
        agents[0].step(t, y)
    return agents[0].x


class Tracker:
    def __init__(self):
        self.path = [0.0]

    def step(self, t, y):
        self.path.append(wf.sample(("x", t), dist.Normal(self.path[-1], 1.0)))
        wf.observe(("y", t), dist.Normal(self.path[-1], 1.0), y)


def attribute_history(ys):
    tracker = Tracker()
    for t, y in enumerate(ys):
        tracker.step(t, y)
    return max(tracker.path)


def simulator(ys):
    generator, x = np.random.default_rng(), 0.0
    for t, y in enumerate(ys):
        x += generator.normal()
        wf.observe(("y", t), dist.Normal(x, 1.0), y)
    return x


def scanned(ys):
    def step(x, y):
        x = wf.sample("x", dist.Normal(x, 1.0))
        wf.require(x < 1e9)
        wf.observe("y", dist.Normal(x, 1.0), y)
        return x, x

    return wf.scan(step, 0.0, ys)[0]


MODELS = [
    scalar,
    history,
    dictionary,
    array,
    helpers,
    objects,
    attribute_history,
    simulator,
    scanned,
]


def rate(steps, run):
    """In thousands a second."""
    return steps / clock(run)[0] / 1e3


def measure(model, length, particles):
    """The rates of forward simulation and of SMC."""
    noise = np.random.default_rng(0).normal(size=(2, length))
    ys = (noise[0].cumsum() + noise[1]).tolist()
    options = {"engine": "worlds", "keep": (), "seed": 1, "progress": False}
    wf.smc(model, ys[:3], particles=10, **options)
    runs = max(1, 30_000 // length)
    return (
        rate(runs * length, lambda: [model(ys) for _ in range(runs)]),
        rate(particles * length, lambda: wf.smc(model, ys, particles=particles, **options)),
    )


def tables(setup):
    rows = []
    for model in setup.some(MODELS):
        forward, smc = measure(model, 300, 500)
        growth = ""
        if model in (scalar, history, attribute_history):
            short, long = (measure(model, length, 50)[1] for length in (300, 10_000))
            growth = f"{long / short:.2f}"
        rows.append([model.__name__, number(forward), number(smc), f"{smc / forward:.2f}", growth])
    yield Table("frames", ["model", "forward", "SMC", "SMC / forward", "long / short"], rows)
