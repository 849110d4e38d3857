"""`edgefuse inspect`."""

from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from edgefuse.cli.graph_options import Bipartite, Source, Target
from edgefuse.cli.options import Json
from edgefuse.cli.terminal import print_blocks, print_json, printable

MOST_ROWS = 30  # of a list of columns or of problems; --json has them all

_DELIMITERS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar", " ": "spaces"}
_LISTS = ("columns", "node_data", "edge_data")


class Kind(StrEnum):
    table = "table"
    edges = "edges"
    graphs = "graphs"


def inspect(
    file: Annotated[Path, typer.Argument(help="A table, molecules, a graph's file, or a TU or GIN set.")],
    kind: Annotated[Kind | None, typer.Option("--as", help="Read it as this, whatever it looks like.")] = None,
    missing: Annotated[list[str] | None, typer.Option(metavar="TEXT...", help="Also means a gap.")] = None,
    source: Source = None,
    target: Target = None,
    bipartite: Bipartite = None,
    json: Json = False,
) -> None:
    """Show what is understood of a file: its columns, counts, degrees and problems."""
    from edgefuse.data.inspection import describe

    found = describe(file, kind, missing=missing or (), source=source, target=target, bipartite=bipartite)
    if json:
        print_json(found)
    else:
        print_blocks(*_blocks(found))


def _blocks(found: dict[str, Any]) -> Iterator[str | Table]:
    yield f"{printable(found['file'])}: {found['kind']}"
    facts = Table(box=None, show_header=False)
    for name, value in found.items():
        if name not in ("file", "kind", "problems", *_LISTS) and (text := _fact(name, value)):
            facts.add_row(_title(name), text)
    yield facts
    for name in filter(found.get, _LISTS):
        table = Table(f"{_title(name)} ({len(found[name]):,})", "Type", "Missing", "Distinct", "Values", box=None)
        for column in _shortened(found[name]):
            table.add_row(*(_column_row(column) if column else ["…"]))
        yield from ("", table)
    yield f"\nProblems: {len(found['problems']) or 'none'}"
    for problem in _shortened(found["problems"]):
        line = f"line {problem['line']}: " if problem and problem["line"] else ""
        yield f"  {line}{printable(problem['cause']) if problem else '…'}"


def _title(name: str) -> str:
    return name.replace("_", " ").capitalize()


def _fact(name: str, value: Any) -> str:
    if name == "header_line":
        return str(value or "none")
    if name == "as_edges":
        return printable(value)
    return _DELIMITERS.get(value, "") if name == "delimiter" else _spelled(value)


def _column_row(column: dict[str, Any]) -> list[str]:
    if "min" in column:
        values = "{} to {}, mean {}".format(*(_spelled(column[name]) for name in ("min", "max", "mean")))
    elif "earliest" in column:
        values = f"{column['earliest']} to {column['latest']}"
    else:
        often = list(column.get("commonest", {}).items())[:3]
        values = ", ".join(printable(cell, 20) + f" ({count:,})" * (count > 1) for cell, count in often)
    return [printable(column["name"], 60), *(_spelled(column[x]) for x in ("type", "missing", "distinct")), values]


def _spelled(value: Any) -> str:
    match value:
        case dict():
            return ", ".join(f"{_spelled(name)}: {_spelled(item)}" for name, item in list(value.items())[:MOST_ROWS])
        case list():
            return "\n".join(map(_spelled, value[:MOST_ROWS]))
        case int() | float():
            return f"{int(value):,}" if float(value).is_integer() and abs(value) < 1e18 else f"{value:.4g}"
    return printable(str(value), 80)


def _shortened(items: list[Any]) -> list[Any]:
    """With None for those left out. The last ones stay, since a label often comes last."""
    return items if len(items) <= MOST_ROWS else [*items[: MOST_ROWS - 5], None, *items[-4:]]
