"""The saved cells as a Markdown table."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean, stdev

from reproduce.experiment import Result, Row

HEADER = ("Model / data", "Result", "Runs", "Protocol", "CPU s a run", "Published")
TABLE = re.compile(rf"^\| {HEADER[0]} \|.*\n(?:\|.*\n)*", re.MULTILINE)


def table(rows: Sequence[Row], results: Mapping[str, list[Result]]) -> str:
    """A line for each row that has results."""
    lines = [HEADER, ("---",) * len(HEADER), *(_line(row, results[row.name]) for row in rows if results[row.name])]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def replace_table(page: Path, new: str) -> None:
    text, found = TABLE.subn(lambda _: new, page.read_text(encoding="utf-8"), count=1)
    if not found:
        raise ValueError(f"{page} has no table that starts with the column {HEADER[0]!r}")
    page.write_text(text, encoding="utf-8")


def _line(row: Row, results: list[Result]) -> tuple[str, ...]:
    scores = row.experiment.scores(results)
    spread = f" ± {stdev(scores):.{row.digits}f}" if len(scores) > 1 else ""
    runs = str(row.cells) if len(scores) == row.cells else f"{len(scores)} of {row.cells}"
    devices = sorted({result["device"] for result in results} - {"cpu"})
    seconds = f"{mean(result['seconds'] for result in results):.0f}" + "".join(f", with {name}" for name in devices)
    figure = f"{mean(scores):.{row.digits}f}{spread}"
    return row.name, figure, runs, row.experiment.protocol, seconds, row.published
