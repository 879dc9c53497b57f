"""Puts tables into the pages of docs/benchmarks, each between `<!-- table NAME -->` and the next
`<!-- end -->`, and keeps the lists of ratios and of misses in docs/benchmarks.md in step.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness import Ratio, Table

INDEX = "benchmarks.md"
PATH = re.compile(r"(?<![\w)])/[\w.-]+/")
Rows = Iterable[Sequence[object]]


def lines(rows: Rows) -> list[str]:
    return ["| " + " | ".join(map(str, row)) + " |" for row in rows]


def markdown(heads: Sequence[str], rows: Rows) -> str:
    return "\n".join(lines([heads, ["---"] * len(heads), *rows]))


def block(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<=<!-- table {re.escape(name)} -->\n)((?!<!--).)*(?=<!-- end -->)", re.S)


def replaced(text: str, name: str, content: str) -> str:
    return block(name).sub(lambda _: f"\n{content}\n\n", text)


def relisted(text: str, name: str, heads: list[str], link: str, rows: Rows) -> str:
    """With the rows that start with `link` in the list of that name exchanged for `rows`."""
    old = [line for line in block(name).search(text)[0].splitlines() if line.startswith("| [")]
    kept = [line for line in old if not line.startswith(f"| {link} |")]
    entries = sorted(kept + lines([link, *row] for row in rows), key=lambda e: e.split("]")[0])
    return replaced(text, name, "\n".join([markdown(["table", *heads], []), *entries]))


def with_table(docs: Path, table: Table, caption: str) -> dict[Path, str]:
    """The new text of each page that changes. Nothing is written."""
    if not table.rows or any(len(row) != len(table.heads) for row in table.rows):
        raise ValueError(f"the table {table.name} is empty, or its rows do not fit its heads")
    content = f"{markdown(table.heads, table.rows)}\n\n*{caption}*"
    if path := PATH.search(content):
        raise ValueError(f"the table {table.name} holds a path of this machine: {path[0]}")
    index = docs / INDEX
    texts = {page: page.read_text() for page in (index, *docs.glob("benchmarks/*.md"))}
    holders = [page for page, text in texts.items() if block(table.name).search(text)]
    if len(holders) != 1:
        raise ValueError(f"{len(holders)} pages have markers for the table {table.name}")
    (page,) = holders
    texts[page] = replaced(texts[page], table.name, content)

    ranges, misses = [], []
    for k, head in enumerate(table.heads):
        cells = [(row, row[k]) for row in table.rows if isinstance(row[k], Ratio) and row[k].target]
        for row, ratio in cells:
            if ratio.missed:
                label = ", ".join(map(str, row[: table.keys]))
                misses.append([label, head, ratio.shown, f"{ratio.target}x"])
        if ratios := sorted((ratio for _, ratio in cells), key=lambda ratio: ratio.value):
            missed = f"{sum(ratio.missed for ratio in ratios)} of {len(ratios)}"
            ranges.append([head, ratios[0].shown, ratios[-1].shown, missed])
    link = f"[{table.name}]({page.relative_to(docs)})"
    text = relisted(texts[index], "ratios", ["column", "least", "most", "missed"], link, ranges)
    texts[index] = relisted(text, "misses", ["row", "column", "ratio", "target"], link, misses)
    return {page: texts[page], index: texts[index]}
