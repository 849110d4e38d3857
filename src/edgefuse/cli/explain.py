"""`edgefuse explain`."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import edgefuse as ef
from edgefuse.cli.options import Device, Json, unwrapped
from edgefuse.cli.predict import Column, Columns, KeepSalts, OtherEdges, RunFolder, exit_on_sigterm, given
from edgefuse.cli.terminal import print_json, printable

if TYPE_CHECKING:
    from edgefuse.runs.report import ExplainedNode, ExplainedRow

MOST_PRINTED = 20  # if a file has them all
STRONGEST = 5


def explain(
    run: RunFolder,
    file: Annotated[Path, typer.Argument(help="Molecules, texts, nodes or edges, as training takes them.")],
    rows: Annotated[list[str] | None, typer.Option(metavar="ID...", help="The rows with these ids.")] = None,
    lines: Annotated[list[int] | None, typer.Option(metavar="N...", help="The rows on these lines.")] = None,
    target: Annotated[list[str] | None, typer.Option(metavar="NAME...", help="Only these targets.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="An .html page, or a table of every effect.")] = None,
    smiles: Columns = None,
    text: Column = None,
    id: Column = None,
    edges: OtherEdges = None,
    keep_salts: KeepSalts = None,
    device: Device = None,
    json: Json = False,
) -> None:
    """Show which atoms, words, features or edges raise or lower a run's predictions."""
    options = given(smiles=smiles, text=text, id=id, edges=unwrapped(edges), keep_salts=keep_salts)
    with exit_on_sigterm():
        explained = ef.runs.explain(
            run,
            file,
            out,
            rows=rows or (),
            lines=lines or (),
            target=target or (),
            device=device,
            progress=not json,
            **options,
        )
    if json:
        print_json({"rows": list(map(_as_json, explained))})
        return
    printed: Sequence[ExplainedRow | ExplainedNode] = explained[:MOST_PRINTED] if out else explained
    for title, of_row in groupby(printed, _title):
        print(printable(title))
        for row in of_row:
            print(printable(f"  {row.target} is predicted as {row.predicted}"))
            for line in _effects(row):
                print(printable(f"    {line}"))
    if out:
        print(f"Wrote {len(explained):,} explanation{'s' * (len(explained) > 1)} to {out}.")


def _title(row: "ExplainedRow | ExplainedNode") -> str:
    smiles = None if isinstance(row, ef.runs.report.ExplainedNode) else row.shading.smiles
    return f"{row.name}, with atoms numbered as written in {smiles}" if smiles else row.name


def _effects(row: "ExplainedRow | ExplainedNode") -> Iterator[str]:
    if isinstance(row, ef.runs.report.ExplainedNode):
        for what in filter(row.effects.get, row.effects):
            yield f"Effects of {what} on {row.measure}:"
            yield from (f"{effect:+8.3g}  {part}" for part, effect in row.effects[what][:STRONGEST])
    else:
        effects = ", ".join(f"{part} {effect:+.3g}" for part, effect in row.strongest(STRONGEST))
        yield f"Effects on {row.measure}: {effects or 'unknown, as there is only one word'}"


def _as_json(row: "ExplainedRow | ExplainedNode") -> dict[str, object]:
    found: dict[str, object] = {"row": row.name, "target": row.target, "effect_on": row.measure}
    if isinstance(row, ef.runs.report.ExplainedNode):
        return found | {"effects": row.effects}
    effects = {part: None if math.isnan(effect) else effect for part, effect in row.effects.items()}
    return found | ({"smiles": row.shading.smiles} if row.shading.smiles else {}) | {"effects": effects}
