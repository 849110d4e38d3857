"""`edgefuse recommend`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import edgefuse as ef
from edgefuse.cli.options import Device, Json, unwrapped
from edgefuse.cli.predict import OtherEdges, RunFolder, exit_on_sigterm, given
from edgefuse.cli.terminal import print_json


def recommend(
    run: RunFolder,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write: .csv, .tsv, .parquet or .xlsx.")],
    top: Annotated[int, typer.Option(min=1, metavar="K", help="The new links of each node.")] = 10,
    rows: Annotated[list[str] | None, typer.Option(metavar="ID...", help="Only for the nodes with these ids.")] = None,
    edges: OtherEdges = None,
    device: Device = None,
    json: Json = False,
) -> None:
    """List each node's likeliest new links, by a run on links."""
    options = given(edges=unwrapped(edges))
    with exit_on_sigterm():
        done = ef.runs.recommend(run, out, top=top, rows=rows or (), device=device, progress=not json, **options)
    if json:
        print_json(asdict(done))
    else:
        print(f"Wrote {done.links:,} new links for {done.nodes:,} nodes to {done.out}.")
