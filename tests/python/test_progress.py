"""The bar in a terminal, in a notebook and in a log."""

import io

import pytest

from worldfork import _progress


def shown(stream, monkeypatch):
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(_progress, "_LOG_INTERVAL", 0)
    with _progress.ProgressBar(True, "smc", "step") as report:
        report(1, 4)
        report(3, 4)
    return stream.getvalue()


def test_a_log_gets_plain_lines(monkeypatch):
    text = shown(io.StringIO(), monkeypatch)
    assert "\r" not in text
    assert [line.partition(" [")[0] for line in text.splitlines()[1:]] == [
        "smc: 1 of 4",
        "smc: 3 of 4",
    ]


@pytest.mark.parametrize(
    "form", [{"isatty": lambda self: True}, {"__module__": "ipykernel.iostream"}]
)
def test_a_terminal_and_a_notebook_get_one_line_that_is_cleared(form, monkeypatch):
    text = shown(type("Stream", (io.StringIO,), form)(), monkeypatch)
    assert "smc" in text
    assert "\n" not in text
    assert not text.split("\r")[-2].strip()
