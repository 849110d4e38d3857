"""`edgefuse explain`."""

import math
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import edgefuse as ef
from edgefuse.cli.options import Device, Json
from edgefuse.cli.predict import Column, Columns, KeepSalts, RunFolder, exit_on_sigterm
from edgefuse.cli.terminal import print_json, printable

if TYPE_CHECKING:
    from edgefuse.runs.report import ExplainedRow

MOST_PRINTED = 20  # if a file has them all
STRONGEST = 5


def explain(
    run: RunFolder,
    file: Annotated[Path, typer.Argument(help="Molecules or texts, as training takes them.")],
    rows: Annotated[list[str] | None, typer.Option(metavar="ID...", help="The rows with these ids.")] = None,
    lines: Annotated[list[int] | None, typer.Option(metavar="N...", help="The rows on these lines.")] = None,
    target: Annotated[list[str] | None, typer.Option(metavar="NAME...", help="Only these targets.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="An .html page, or a table of every effect.")] = None,
    smiles: Columns = None,
    text: Column = None,
    id: Column = None,
    keep_salts: KeepSalts = None,
    device: Device = None,
    json: Json = False,
) -> None:
    """Show which atoms or words raise or lower a run's predictions."""
    given = {"smiles": smiles, "text": text, "id": id, "keep_salts": keep_salts}
    options = {name: value for name, value in given.items() if value is not None}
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
    for title, of_row in groupby(explained[:MOST_PRINTED] if out else explained, _title):
        print(printable(title))
        for row in of_row:
            effects = ", ".join(f"{part} {effect:+.3g}" for part, effect in row.strongest(STRONGEST))
            print(printable(f"  {row.target} is predicted as {row.predicted}"))
            print(printable(f"    Effects on {row.measure}: {effects or 'unknown, as there is only one word'}"))
    if out:
        print(f"Wrote {len(explained):,} explanation{'s' * (len(explained) > 1)} to {out}.")


def _title(row: "ExplainedRow") -> str:
    return f"{row.name}, with atoms numbered as written in {row.shading.smiles}" if row.shading.smiles else row.name


def _as_json(row: "ExplainedRow") -> dict[str, object]:
    effects = {part: None if math.isnan(effect) else effect for part, effect in row.effects.items()}
    smiles = {"smiles": row.shading.smiles} if row.shading.smiles else {}
    return {"row": row.name, "target": row.target, "effect_on": row.measure, **smiles, "effects": effects}
