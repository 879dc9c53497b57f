"""The C++ sources keep to the layers of docs/architecture.md, and algorithms to the interfaces."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
TABLE = (ROOT / "docs/architecture.md").read_text().split("\n## ")[1]
LAYERS = re.findall(r"^\| `(?:cpp/)?(\w+)` \|", TABLE, re.MULTILINE)

# What the algorithms take from inside an engine. docs/architecture.md gives the reasons.
BORROWED = {
    ("cpp/infer/exact.cpp", "trace/worlds/engine.hpp"),
    ("cpp/infer/exact.cpp", "graph/program.hpp"),
    ("cpp/infer/filter.cpp", "trace/steps/runs.hpp"),
    ("cpp/infer/tempering/moves.cpp", "graph/lanes/kernels.hpp"),
}


def sources(layer):
    """The path and the text, without comments, of each file."""
    for folder in (ROOT / "include/worldfork" / layer, ROOT / "cpp" / layer):
        for path in folder.rglob("*.[ch]pp"):
            yield path.relative_to(ROOT).as_posix(), re.sub("//.*", "", path.read_text())


def includes(layer):
    for path, text in sources(layer):
        for header in re.findall(r'#include ["<](.+)[">]', text):
            yield path, header


def test_every_folder_is_a_layer():
    files = [*ROOT.glob("cpp/*/**/*.[ch]pp"), *ROOT.glob("include/worldfork/*/**/*.hpp")]
    listed = {ROOT / path for layer in LAYERS for path, _ in sources(layer)}
    assert listed == set(files) != set()


def test_no_layer_includes_a_later_one():
    assert not [
        (path, header)
        for rank, layer in enumerate(LAYERS)
        for path, header in includes(layer)
        if header.removeprefix("worldfork/").partition("/")[0] in LAYERS[rank + 1 :]
    ]


def test_only_the_bindings_include_python():
    python = re.compile(r"Python\.h|(worldfork/)?nanobind")
    users = {layer for layer in LAYERS for _, header in includes(layer) if python.match(header)}
    assert users == {"bindings"}


def test_algorithms_reach_inside_an_engine_only_where_it_is_documented():
    inside = ("graph/", "trace/worlds/", "trace/steps/")
    assert {pair for pair in includes("infer") if pair[1].startswith(inside)} == BORROWED


def test_no_algorithm_asks_for_its_engine():
    """It may pass the name on to its result."""
    name = r'(\bengine(\(\)|_)?|"(graph|worlds|steps)")'
    asks = re.compile(rf"{name}\s*[!=]=|[!=]=\s*[\w.>-]*{name}|dynamic_cast<[\w: ]*Model\b")
    algorithms = [*sources("infer"), *sources("bindings/algorithms")]
    assert not [(path, found[0]) for path, text in algorithms if (found := asks.search(text))]
