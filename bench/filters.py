"""The particle filter beside hand-written peers, the cost of paths, and the first result."""

import sys

from harness import HEADLINE_TARGET, HERE, ISAS, TARGET, Ratio, Table, batch, number, pinned
from pf_kinds import KINDS

STEPS = {"rw": 300, "sv": 1000, "branch": 300}
PARTICLES = [100, 1000, 10_000, 100_000]
PEERS = {"NumPy": "pf_numpy", "numba": "pf_numba", "JAX": "pf_jax"}
SECONDS = 0.15


def rate(result):
    """Millions of particle-steps a second."""
    return result["particle_steps_per_s"] / 1e6


def side_by_side(setup, name, script, peers, cases, target):
    """The table of rates, and for each case the unrestricted results, with worldfork's first."""
    runs = [[*case, "--seconds", setup.seconds(SECONDS)] for case in cases]

    def results(isa):
        ours = batch(script, runs, isa=isa)
        theirs = (batch(peer, runs, setup.peers, isa) for peer in peers.values())
        return list(zip(ours, *theirs, strict=True))

    def compared(ours, *theirs):
        return Ratio(rate(ours) / max(map(rate, theirs)), target, number(rate(ours)))

    native, narrow = map(results, ISAS)
    rows = [
        [
            case[0],
            f"{case[-1]:,}",
            compared(*free),
            *(number(rate(peer)) for peer in free[1:]),
            compared(*held),
            number(max(map(rate, held[1:]))),
        ]
        for case, free, held in zip(cases, native, narrow, strict=True)
    ]
    heads = ["model", "N", "worldfork", *peers, "worldfork, AVX2", "best peer, AVX2"]
    return Table(name, heads, rows, keys=2), native


def speed(setup):
    def error(result):
        return f"{result['error_mean']:+.2f} ± {result['error_sd']:.2f} ({result['runs']})"

    cases = [(name, STEPS[name], n) for name in setup.some(STEPS) for n in setup.some(PARTICLES)]
    table, results = side_by_side(
        setup, "filters", "filter_worldfork", PEERS, cases, HEADLINE_TARGET
    )
    yield table
    rows = [[*row[:2], *map(error, each)] for row, each in zip(table.rows, results, strict=True)]
    yield Table("filter-errors", ["model", "N", "worldfork", *PEERS], rows)

    rows = []
    for (name, steps, n), (bare, *_) in zip(cases, results, strict=True):
        # A process for each, for its peak memory.
        run = [name, steps, n, "--paths", "--seconds", setup.seconds(SECONDS)]
        (kept,) = batch("filter_worldfork", [run])
        cost = f"{rate(bare) / rate(kept):.2f}x"
        memory = f"{kept['megabytes']:.0f}", f"{steps * n * 8e-6:.0f}"
        rows.append([name, f"{n:,}", number(rate(kept)), cost, *memory])
    yield Table("filter-paths", ["model", "N", "rate", "cost", "peak MB", "MB unpruned"], rows)


def first_result(setup):
    def wait(python, library):
        command = python, HERE / "filter_first_result.py", library, setup.datasets / "gbp_usd.txt"
        runs = [pinned(*command, 1000)[0] for _ in setup.some(range(2))]
        return min((run["seconds"], run["log_evidence"]) for run in runs)

    ours, evidence = wait(sys.executable, "worldfork")
    rows = [["worldfork", f"{ours:.2f}", "", f"{evidence:.1f}"]]
    for library in setup.some(["numba", "JAX"]):
        seconds, evidence = wait(setup.peers, library.lower())
        rows.append([library, f"{seconds:.2f}", Ratio(seconds / ours), f"{evidence:.1f}"])
    return Table("filter-start", ["library", "seconds", "ratio", "log evidence"], rows)


def other_models(setup):
    cases = [(kind, n) for kind in setup.some(KINDS) for n in setup.some([1000, 10_000])]
    table, results = side_by_side(
        setup, "filter-models", "filter_kinds", {"NumPy": "pf_kinds_numpy"}, cases, TARGET
    )
    table.heads += ["evidence", "NumPy's"]
    for row, each in zip(table.rows, results, strict=True):
        row += [f"{result['log_evidence']:.1f}" for result in each]
    return table


def tables(setup):
    yield from speed(setup)
    yield other_models(setup)
    yield first_result(setup)
