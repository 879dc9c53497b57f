"""Models of many kinds beside hand-written peers, and what surrounds a run of each."""

import numpy as np

import kinds_data as k
from harness import TARGET, Ratio, Table, batch, duration

SECONDS = 0.1


def size_of(kind, size, ours):
    if kind in k.FILTERS:
        return f"N = {k.PARTICLES[size]:,}"
    return f"{size}, d = {len(ours['answer']) - 1:,}"


def difference(kind, ours, theirs):
    ours, theirs = np.array(ours["answer"]), np.array(theirs["answer"])
    if kind in k.FILTERS:
        error = np.sqrt(sum(runs.var(ddof=1) / len(runs) for runs in (ours, theirs)))
        return f"{ours.mean() - theirs.mean():+.2f} ± {error:.2f}"
    gap = np.abs(ours - theirs)
    worst = max(gap[0] / abs(theirs[0]), gap[1:].max() / np.abs(theirs[1:]).max())
    if not worst < 1e-3:
        raise SystemExit(f"the gradient of {kind} differs from the peer's by {worst:.1e}")
    return f"{worst:.0e}"


def each(script, cases, arguments, *where, **options):
    """The result of each case. `arguments` gives what follows the case on the command line."""
    runs = [[*case, *arguments(case)] for case in cases]
    return dict(zip(cases, batch(script, runs, *where, **options), strict=True)) if cases else {}


def measure(setup, cases, isa):
    """By case, the results of worldfork and those of the hand-written peer."""
    seconds = setup.seconds(SECONDS)
    whole = ["whole"] * (isa == "native")
    ours = each("kinds_worldfork", cases, lambda _: [seconds, *whole], isa=isa)
    filters = [case for case in cases if case[0] in k.FILTERS]
    densities = [case for case in cases if case not in filters]
    theirs = each("kinds_filters", filters, lambda _: [seconds], setup.peers, isa)
    theirs |= each(
        "kinds_jax", densities, lambda c: [seconds, len(ours[c]["answer"]) - 1], setup.peers, isa
    )
    return ours, theirs


def compared(ours, theirs, target):
    ratio = Ratio(theirs["seconds"] / ours["seconds"], target, duration(ours["seconds"]))
    return ratio, f"{duration(theirs['seconds'])} ({theirs['peer']})"


def tables(setup):
    kinds, sizes = setup.some(k.FILTERS | k.DENSITIES), setup.some(k.PARTICLES)
    cases = [(kind, size) for kind in kinds for size in sizes]
    (ours, theirs), (narrow, held) = (measure(setup, cases, isa) for isa in ("native", "AVX2"))
    recursive = [case for case in cases if case[0] == "grammar"]
    pyro = each("kinds_pyro", recursive, lambda _: [setup.seconds(SECONDS)], setup.pyro)
    rates, costs = [], []
    for case in cases:
        kind, size, own = case[0], size_of(*case, ours[case]), ours[case]
        peers = [(kind, theirs[case], held[case], TARGET)]
        if case in pyro:
            floor = f"{kind}, floor", theirs[case], held[case], 0
            peers = [(kind, pyro[case], pyro[case], TARGET), floor]
        for label, free, limited, target in peers:
            difference(kind, narrow[case], limited)
            cells = *compared(own, free, target), *compared(narrow[case], limited, target)
            rates.append([label, size, *cells, difference(kind, own, free)])
        times = own["recording"], own["compiling"], own["summary"], own["export"]
        costs.append([kind, size, own["engine"], *map(duration, times)])
    heads = ["model", "size", "worldfork", "peer", "worldfork, AVX2", "peer, AVX2", "difference"]
    yield Table("kinds", heads, rates, keys=2)
    heads = ["model", "size", "engine", "record and check", "compile", "summary", "export"]
    yield Table("kinds-costs", heads, costs)
