"""The saved cells as a Markdown table."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean, stdev

from reproduce.experiment import Result, Row

HEADER = ("Model / data", "Ours", "Runs", "Protocol", "CPU s a run", "Published", "Target", "Met")
TABLE = re.compile(rf"^\| {HEADER[0]} \|.*\n(?:\|.*\n)*", re.MULTILINE)


def table(rows: Sequence[Row], results: Mapping[str, list[Result]]) -> str:
    """A line for each row that has results. Only a row with all its cells meets or misses its target."""
    rows = [row for row in rows if results[row.name]]
    scores = {row.name: row.experiment.scores(results[row.name]) for row in rows}
    means = {row.name: mean(scores[row.name]) for row in rows if len(scores[row.name]) == row.cells}
    lines = [HEADER, ("---",) * len(HEADER), *(_line(row, results[row.name], scores[row.name], means) for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def replace_table(page: Path, new: str) -> None:
    text, found = TABLE.subn(lambda _: new, page.read_text(encoding="utf-8"), count=1)
    if not found:
        raise ValueError(f"{page} has no table that starts with the column {HEADER[0]!r}")
    page.write_text(text, encoding="utf-8")


def _line(row: Row, results: list[Result], scores: list[float], means: Mapping[str, float]) -> tuple[str, ...]:
    spread = f" ± {stdev(scores):.{row.digits}f}" if len(scores) > 1 else ""
    runs = str(row.cells) if len(scores) == row.cells else f"{len(scores)} of {row.cells}"
    devices = sorted({result["device"] for result in results} - {"cpu"})
    seconds = f"{mean(result['seconds'] for result in results):.0f}" + "".join(f", with {name}" for name in devices)
    target, met = _target(row, means)
    verdict = {True: "Yes", False: "**No**", None: ""}[met]
    ours = f"{mean(scores):.{row.digits}f}{spread}"
    return row.name, ours, runs, row.experiment.protocol, seconds, row.published, target, verdict


def _target(row: Row, means: Mapping[str, float]) -> tuple[str, bool | None]:
    ours = means.get(row.name)
    if row.at_least is not None:
        return f"At least {row.at_least}", None if ours is None else ours >= row.at_least
    if row.within is not None:
        published = float(row.published.split()[0])
        return f"Within {row.within}", None if ours is None else round(abs(ours - published), 6) <= row.within
    if row.below is not None:
        return f"Below {row.below}", None if ours is None or row.below not in means else ours < means[row.below]
    return "", None
