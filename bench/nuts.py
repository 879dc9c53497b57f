"""NUTS beside NumPyro, nutpie and CmdStan: least bulk ESS a second, and the first result."""

from harness import HEADLINE_TARGET, Ratio, Table, batch, number
from nuts_common import POSTERIORS

# The peers of one script share a process, and so a compiled model.
SCRIPTS = {
    "nuts_numpyro": {"NumPyro": []},
    "nuts_nutpie": {"nutpie": [], "nutpie, low-rank": ["--low-rank"]},
    "nuts_cmdstan": {"CmdStan": []},
}
PEERS = [peer for variants in SCRIPTS.values() for peer in variants]
# A diagonal metric takes minutes on diamonds, for under ten effective draws a second.
ONLY = {"diamonds": ["nutpie, low-rank"]}
# Peers slower than this share of the fastest are not run again under AVX2.
CONTENDER = 0.5
REPEATS = 9


def score(result):
    return result["min_bulk_ess_per_s"]


def measure(setup, workload, peers, isa):
    """worldfork's result, and those of these peers by name."""
    common = [workload, "--data", setup.posteriordb, "--repeats", 1 if setup.trial else REPEATS]
    (ours,) = batch("nuts_worldfork", [common], isa=isa)
    theirs = {}
    for script, variants in SCRIPTS.items():
        stan = ["--stan", setup.cmdstan, "--build", setup.build] * (script == "nuts_cmdstan")
        if runs := {peer: common + stan + more for peer, more in variants.items() if peer in peers}:
            theirs.update(zip(runs, batch(script, runs.values(), setup.peers, isa), strict=True))
    return ours, theirs


def compared(ours, theirs):
    best = max(map(score, theirs.values()))
    return Ratio(score(ours) / best, HEADLINE_TARGET, number(score(ours)))


def tables(setup):
    rates, waits = [], []
    for workload in setup.some(POSTERIORS):
        ours, theirs = measure(setup, workload, ONLY.get(workload, PEERS), "native")
        least = CONTENDER * max(map(score, theirs.values()))
        contenders = [peer for peer, result in theirs.items() if score(result) >= least]
        narrow, held = measure(setup, workload, contenders, "AVX2")
        fastest = max(held, key=lambda peer: score(held[peer]))
        rates.append(
            [
                workload,
                compared(ours, theirs),
                *(number(score(theirs[peer])) if peer in theirs else "" for peer in PEERS),
                compared(narrow, held),
                f"{number(score(held[fastest]))} ({fastest})",
            ]
        )
        if workload not in ONLY:
            wait, *others = (r["cold_wall_s"] for r in (ours, theirs["NumPyro"], theirs["nutpie"]))
            waits.append(
                [workload, *(f"{s:.2f}" for s in (wait, *others)), Ratio(min(others) / wait)]
            )
    heads = ["posterior", "worldfork", *PEERS, "worldfork, AVX2", "best peer, AVX2"]
    yield Table("nuts", heads, rates)
    if waits:
        yield Table("nuts-start", ["posterior", "worldfork", "NumPyro", "nutpie", "ratio"], waits)
