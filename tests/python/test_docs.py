"""Every Python block of the manual runs, and so does every example."""

import re
import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLES = ROOT / "docs" / "examples"
# These need PyTorch, and have tests of their own.
OPTIONAL = {EXAMPLES / "learned_proposal.py", EXAMPLES / "steer_language_model.py"}
SCRIPTS = sorted(set(EXAMPLES.glob("*.py")) - OPTIONAL)


def run_script(path, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [str(path), *arguments])
    runpy.run_path(str(path), run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs_and_its_links_exist(page, tmp_path, monkeypatch):
    text = page.read_text()
    script = tmp_path / "page.py"
    script.write_text("\n".join(re.findall(r"^```python\n(.*?)^```", text, re.S | re.M)))
    monkeypatch.chdir(tmp_path)
    run_script(script, monkeypatch)
    prose = re.sub(r"```.*?```|`.*?`", "", text, flags=re.S)
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("example", SCRIPTS, ids=lambda path: path.name)
def test_example_prints_a_result(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_script(example, monkeypatch)
    assert re.search(r"\d\.\d", capsys.readouterr().out)


def test_filter_example_reads_a_csv_with_a_gap(tmp_path, monkeypatch, capsys):
    file = tmp_path / "flow.csv"
    file.write_text("year,flow\n1,10.5\n2,\n3,12\n4,11\n")
    run_script(EXAMPLES / "filter_series.py", monkeypatch, str(file), "flow")
    printed = capsys.readouterr().out
    assert "graph engine" in printed
    assert "not scored: 1" in printed
    assert "level[3]" in printed
    with pytest.raises(SystemExit):
        run_script(EXAMPLES / "filter_series.py", monkeypatch, str(file), "Flow")
    assert "no column 'Flow'" in capsys.readouterr().err
    file.write_text(file.read_text() + "Total,33.5\n")
    with pytest.raises(SystemExit):
        run_script(EXAMPLES / "filter_series.py", monkeypatch, str(file), "flow")
    assert "is a total" in capsys.readouterr().err


@pytest.mark.parametrize(
    "text", ["flow\n10.5\n\n12\n11\n", "year,flow\n1,10.5\n,\n2,\n3,12\n4,11\n,\n"]
)
def test_filter_example_tells_a_gap_from_an_empty_row(text, tmp_path, monkeypatch, capsys):
    file = tmp_path / "flow.csv"
    file.write_text(text)
    run_script(EXAMPLES / "filter_series.py", monkeypatch, str(file), "flow")
    printed = capsys.readouterr().out
    assert "not scored: 1" in printed
    assert "level[3]" in printed
    assert "level[4]" not in printed
