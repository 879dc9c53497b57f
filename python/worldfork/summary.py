"""The table of a posterior's summaries."""

import html
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldfork import _core
from worldfork._convergence import Diagnostics
from worldfork.errors import UnknownSiteError
from worldfork.select import Name

Columns = dict[str, NDArray[np.float64]]

_LEVELS = {"5%": 0.05, "50%": 0.5, "95%": 0.95}
_FORMATS = {
    "mcse_mean": ".2g",
    "mcse_sd": ".2g",
    "ess_bulk": ".0f",
    "ess_tail": ".0f",
    "r_hat": ".3f",
}
_MOST_ROWS = 12  # shown for one name
_MOST_NAMES = 40


@dataclass(frozen=True)
class Block:
    """The rows of one name."""

    labels: list[str]
    columns: Columns


def summarise(
    draws: _core.Draws,
    name: Name,
    diagnosis: Diagnostics | None = None,
    labels: list[str] | None = None,
) -> Block:
    """A row for each entry of a name."""
    quantiles: Any = draws.quantiles(name, list(_LEVELS.values()))
    columns = {
        "mean": draws.mean(name),
        "sd": draws.sd(name),
        **dict(zip(_LEVELS, quantiles, strict=True)),
        **(diagnosis or {}),
    }
    labels = labels or draws.labels(name)
    filled = np.array([bool(label) for label in labels], bool)
    return Block(
        [label for label in labels if label],
        {title: np.ravel(np.asarray(values))[filled] for title, values in columns.items()},
    )


class Summary:
    """A row for each scalar: `summary["x[3]"]["mean"]`, or a whole column, `summary["mean"]`.

    Printing shows the ends of a long family; `to_string(full=True)` shows every row.
    """

    def __init__(self, heading: Sequence[str], blocks: Iterable[Block], notes: Sequence[str]):
        self._heading, self._blocks, self._notes = heading, list(blocks), notes

    @property
    def labels(self) -> list[str]:
        """The name of each row."""
        return [label for block in self._blocks for label in block.labels]

    @property
    def columns(self) -> Columns:
        """Each column by its title."""
        parts = [block.columns for block in self._blocks]
        titles = parts[0] if parts else ()
        return {title: np.concatenate([part[title] for part in parts]) for title in titles}

    def __getitem__(self, key: str) -> Any:
        for block in self._blocks:
            if key in block.labels:
                row = block.labels.index(key)
                return {title: float(values[row]) for title, values in block.columns.items()}
        if key not in self.columns:
            raise UnknownSiteError(f"the summary has no row or column {key!r}")
        return self.columns[key]

    def to_pandas(self) -> Any:
        """The whole table as a data frame."""
        import pandas as pd

        return pd.DataFrame(self.columns, self.labels)

    def to_string(self, *, full: bool = False) -> str:
        """The heading, the table and any warnings."""
        table, notes = self._shown(full)
        return "\n".join([*self._heading, *_aligned(table), *notes])

    def _shown(self, full: bool) -> tuple[list[list[str]], list[str]]:
        """The cells of the table, and the lines below it."""
        blocks = self._blocks if full else self._blocks[:_MOST_NAMES]
        table = [["", *blocks[0].columns]] if blocks else []
        for block in blocks:
            table += _rows(block, full)
        hidden = len(self._blocks) - len(blocks)
        notes = [f"... and {hidden} more names"] if hidden else []
        return table, [*notes, *(f"warning: {note}" for note in self._notes)]

    def _repr_html_(self) -> str:
        table, notes = self._shown(full=False)
        rows = [
            _tags("th", row[:1]) + _tags("td" if i else "th", row[1:])
            for i, row in enumerate(table)
        ]
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        # Those classes keep a notebook from reading a name with dollar signs as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{_tags("p", self._heading)}'
            f"<table>{body}</table>{_tags('p', notes)}</div>"
        )

    def __repr__(self) -> str:
        return self.to_string()


def _tags(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)


def _rows(block: Block, full: bool) -> list[list[str]]:
    count = len(block.labels)
    chosen = list(range(count)) if full or count <= _MOST_ROWS else [0, 1, 2, -3, -2, -1]

    def row(i: int) -> list[str]:
        label = block.labels[i]
        shown = label if label.isprintable() else repr(label)
        return [shown, *_numbers({title: values[i] for title, values in block.columns.items()})]

    rows = [row(i) for i in chosen]
    if len(rows) < count:
        rows.insert(3, [f"... {count - len(rows)} more", *[""] * len(block.columns)])
    return rows


def _numbers(row: Mapping[str, float]) -> list[str]:
    """Four significant digits, and more where they are needed to show the spread."""
    digits = 4
    if 0 < row["sd"] < abs(row["mean"]) < np.inf:
        digits = int(np.clip(np.log10(abs(row["mean"]) / row["sd"]) + 3, 4, 12))
    located = ("mean", *_LEVELS)
    formats = dict.fromkeys(located, f".{digits}g") | _FORMATS
    return [format(value, formats.get(title, ".4g")) for title, value in row.items()]


def _aligned(table: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in table
    ]
