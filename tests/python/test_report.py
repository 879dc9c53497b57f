"""`bench/report.py` writes tables between their markers, and lists the misses."""

import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def markers(*names):
    return "".join(f"About {name}.\n\n<!-- table {name} -->\n<!-- end -->\n\n" for name in names)


@pytest.fixture
def docs(tmp_path):
    (tmp_path / "benchmarks").mkdir()
    (tmp_path / "benchmarks.md").write_text(markers("ratios", "misses", "machine"))
    (tmp_path / "benchmarks" / "page.md").write_text(markers("a", "a-b", "programs", "accuracy"))
    return tmp_path


@pytest.fixture
def pages(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    return importlib.import_module("pages")


def write(pages, docs, name, rows):
    table = pages.Table(name, ["model", "N", "speed"], rows, keys=2)
    for page, text in pages.with_table(docs, table, "A processor.").items():
        page.write_text(text)
    return (docs / "benchmarks" / "page.md").read_text(), (docs / "benchmarks.md").read_text()


def test_a_rerun_replaces_its_own_table_and_misses_only(pages, docs):
    ratio = pages.Ratio
    write(pages, docs, "a-b", [["other", 1, ratio(1.5)], ["floor", 1, ratio(0.1, target=0)]])
    rows = [["close", 10, ratio(2.999, 3, "7 ms")], ["fast", 10, ratio(3, 3)]]
    page, index = write(pages, docs, "a", rows)
    assert "| close | 10 | 7 ms (**2.99x**) |\n| fast | 10 | 3.0x |\n\n*A processor.*" in page
    assert "| [a](benchmarks/page.md) | close, 10 | speed | 2.99x | 3x |" in index
    assert "| [a](benchmarks/page.md) | speed | 2.99x | 3.0x | 1 of 2 |" in index
    assert "fast" not in index
    assert "floor" not in index
    assert write(pages, docs, "a", rows) == (page, index)

    page, index = write(pages, docs, "a", [["broken", 10, ratio(float("nan"))]])
    assert "close" not in page + index
    assert "broken, 10" in index
    assert "| other | 1 | **1.50x** |" in page
    assert "| [a-b](benchmarks/page.md) | other, 1 | speed | 1.50x | 2x |" in index
    assert page.count("About") == 4


@pytest.mark.parametrize(
    ("name", "rows", "cause"),
    [
        ("a", [["no file '/home/me/data'", 1, 2]], "path of this machine"),
        ("a", [], "empty"),
        ("a", [["short"]], "do not fit"),
        ("unknown", [["x", 1, 2]], "0 pages"),
    ],
)
def test_a_bad_table_is_refused(pages, docs, name, rows, cause):
    with pytest.raises(ValueError, match=cause):
        write(pages, docs, name, rows)


def test_a_failed_section_keeps_its_table_and_stops_no_other(docs, monkeypatch):
    page = docs / "benchmarks" / "page.md"
    page.write_text(page.read_text().replace("accuracy -->\n", "accuracy -->\n| old |\n"))
    monkeypatch.setenv("BENCH_CORE", str(min(os.sched_getaffinity(0))))
    options = ["--docs", docs, "--only", "accuracy", "programs"]
    run = subprocess.run(
        [sys.executable, ROOT / "bench" / "report.py", *options], capture_output=True, text=True
    )
    assert run.returncode == 1
    assert "needs --data" in run.stderr
    assert "these sections failed: accuracy\n" in run.stderr
    assert "| old |" in page.read_text()
    assert re.search(r"\| logistic \| 1,000 \| [\d.]+ m?s \|", page.read_text())
