"""The filter workloads as C++ models, and a tracker whose particles each hold a map."""

from harness import Ratio, Table, duration, number, pinned

CASES = [("rw", 300, n) for n in (100, 1000, 10_000)]
CASES += [("rw", 50, 100_000), ("rw", 10_000, 1000), ("sv", 300, 1000), ("branch", 300, 1000)]
WAYS = {
    "compiled": "`wf::compile`",
    "compiled_anew": "with compiling",
    "filter": "`wf::filter`",
    "function": "function",
}


def row(result):
    def rate(way):
        return number(result[way]["particle_steps_per_s"] / 1e6)

    recorded = result["compiled_engine"] == "graph"
    ratios = [
        Ratio(result[way]["ratio"], figure=rate(way)) if recorded or "compiled" not in way else ""
        for way in WAYS
    ]
    pushes = [number(time) for time in result.get("push_us", {}).values()] or ["", ""]
    case = result["workload"], f"{result['steps']:,}", f"{result['particles']:,}"
    return [*case, rate("scalar"), *ratios, *pushes]


def tables(setup):
    programs = setup.build / "bench"
    results = pinned(programs / "bench_filter", *(x for case in setup.some(CASES) for x in case))
    heads = ["model", "T", "N", "hand-written", *WAYS.values(), "push p50", "push p99.9"]
    yield Table("cpp-filters", heads, [row(result) for result in results], keys=3)
    results = pinned(programs / "bench_tracking", 200, 100)
    rows = [[result["way"], duration(result["seconds"]), result["peak_mb"]] for result in results]
    yield Table("tracking", ["the maps are in a", "time", "MB"], rows)
