"""Each primitive beside the processor's bound, and each headline kernel beside its parts."""

from typing import NamedTuple

from filters import STEPS, rate
from harness import ISAS, Table, batch, duration, number, pinned

PRIMITIVES = {"uniform": "random bits, as a uniform", "normal": "normal noise"}
PRIMITIVES |= {"exp": "exp", "log": "log"}
PEAKS = {"multiply_add": "multiply-add", "simple": "integer add or xor", "divide": "division"}
PARTICLES = [1000, 10_000, 100_000]
SIZES = [*PARTICLES, 10**6, 10**7]
SECONDS = 0.1

# What one particle needs at each step. Every weight takes an exp.
STEP = {
    "rw": {"normal": 1, "exp": 1},
    "sv": {"normal": 1, "exp": 2},
    "branch": {"normal": 1, "uniform": 1, "exp": 1},
}
COPIES = 2  # a state and a log weight are read and written


class Gradient(NamedTuple):
    """What the direct formula needs for each of `rows`. `read` counts doubles of data."""

    rows: int
    multiply_add: float
    exp: float = 0
    log: float = 0
    divide: float = 0
    read: float = 0


GRADIENTS = {
    "forward": Gradient(1000, 3 * 50 * 50, exp=50, log=1, divide=1, read=1),
    "robust": Gradient(100_000, 2 * 5 + 3, log=1, divide=1, read=6),
    "counts": Gradient(10**6, 2 * 8 + 3, exp=1, log=1, divide=1, read=10),
    "items": Gradient(160_000, 5, exp=1, log=1, divide=1, read=1),
    "gp": Gradient(400, 400**2 / 2, exp=400 / 2, read=1),
    "topics": Gradient(50_000, 3 * 20, log=1, divide=1, read=1),
    "hierarchy": Gradient(50_000, 5, read=2.5),
    "network": Gradient(2000, 2 * 20 * 50 + 3 * 50 * 50 + 3 * 50, exp=100, divide=100, read=21),
}


def named(isa):
    return "widest" if isa == "native" else isa


def beside(time, bound):
    return number(time), number(bound), f"{time / bound:.2f}"


def steps(setup, isa, costs):
    cases = [(name, n) for name in setup.some(STEP) for n in setup.some(PARTICLES)]
    runs = [[name, STEPS[name], n, "--seconds", setup.seconds(SECONDS)] for name, n in cases]
    for (name, n), result in zip(cases, batch("filter_worldfork", runs, isa=isa), strict=True):
        parts = {part: count * costs[part]["time"] for part, count in STEP[name].items()}
        exp, traffic = (
            parts.pop("exp"),
            COPIES * min(costs[str(n)][way] for way in ("copy", "memcpy")),
        )
        parts = sum(parts.values()), exp, traffic
        cells = *map(number, parts), *beside(1e3 / rate(result), sum(parts))
        yield [name, f"{n:,}", named(isa), *cells]


def gradients(setup, isa, costs):
    names = setup.some(GRADIENTS)
    runs = [[name, "large", setup.seconds(SECONDS)] for name in names]
    for name, result in zip(names, batch("kinds_worldfork", runs, isa=isa), strict=True):
        needs = GRADIENTS[name]
        size = next(size for size in SIZES if size >= needs.rows * needs.read)
        each = (
            needs.multiply_add * costs["multiply_add"] + needs.divide * costs["divide"],
            needs.exp * costs["exp"]["time"] + needs.log * costs["log"]["time"],
            needs.read * costs[str(size)]["read"],
        )
        parts = [1e-9 * needs.rows * part for part in each]
        times = *parts, result["seconds"], sum(parts)
        yield [name, named(isa), *map(duration, times), f"{result['seconds'] / sum(parts):.2f}"]


def tables(setup):
    program = setup.build / "bench" / "bench_limits"
    costs = {isa: pinned(program, *SIZES, isa=isa)[0] for isa in ISAS}
    rows = [[named(isa), *(number(1 / c[peak]) for peak in PEAKS)] for isa, c in costs.items()]
    yield Table("peaks", ["vectors", *PEAKS.values()], rows)

    rows = [
        [
            label,
            named(isa),
            number(c[key]["instructions"]),
            *beside(c[key]["time"], c[key]["bound"]),
        ]
        for key, label in PRIMITIVES.items()
        for isa, c in costs.items()
    ]
    heads = ["primitive", "vectors", "instructions", "measured", "bound", "over the bound"]
    yield Table("primitives", heads, rows)

    rows = [
        [f"{size:,}", named(isa), number(at["read"]), *beside(at["copy"], at["memcpy"])]
        for size in SIZES
        for isa, at in ((isa, c[str(size)]) for isa, c in costs.items())
    ]
    yield Table("memory", ["doubles", "vectors", "read", "copy", "memcpy", "over memcpy"], rows)

    totals = ["measured", "sum of parts", "over the sum"]
    rows = [row for isa, c in costs.items() for row in steps(setup, isa, c)]
    yield Table("step-parts", ["model", "N", "vectors", "noise", "exp", "memory", *totals], rows)
    rows = [row for isa, c in costs.items() for row in gradients(setup, isa, c)]
    heads = ["model", "vectors", "arithmetic", "exp and log", "memory", *totals]
    yield Table("gradient-parts", heads, rows)
