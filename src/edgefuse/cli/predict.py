"""`edgefuse predict`."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import edgefuse as ef
from edgefuse.cli.options import Device, Json, unwrapped
from edgefuse.cli.terminal import print_json

_column = partial(typer.Option, metavar="COLUMN")
Column = Annotated[str | None, _column(help="If it has another name than in training.")]
Columns = Annotated[list[str] | None, _column(metavar="COLUMN...", help="If they have other names than in training.")]
KeepSalts = Annotated[
    bool | None,
    typer.Option(
        "--keep-salts/--strip-salts", help="Read salts as drawn, or as their parents.", show_default="as in training"
    ),
]
OtherEdges = Annotated[
    list[Path] | None, typer.Option(metavar="FILE", help="Other edges than the run's; repeat it for each of its files.")
]
RunFolder = Annotated[Path, typer.Argument(help="The folder that training made.")]


def predict(
    run: RunFolder,
    file: Annotated[
        Path, typer.Argument(help="Nodes, edges, pairs, graphs, molecules or texts, as training takes them.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write: .csv, .tsv, .parquet, .xlsx or .sdf.")],
    embeddings: Annotated[bool, typer.Option("--embeddings", help="Add each row's embedding.")] = False,
    top: Annotated[
        int | None,
        typer.Option(min=1, metavar="K", help="Only the K likeliest positives, or highest numbers, in order."),
    ] = None,
    smiles: Columns = None,
    text: Column = None,
    id: Column = None,
    edges: OtherEdges = None,
    source: Annotated[str | None, _column(help="The first end of each edge or pair.")] = None,
    target: Annotated[str | None, _column(help="The second end of each edge or pair.")] = None,
    link_column: Annotated[str | None, _column(help="Says which rows of --edges are links; or none.")] = None,
    id_of: Annotated[
        str | None, typer.Option(metavar="KIND", help="With two kinds of node, the one that the table describes.")
    ] = None,
    keep_salts: KeepSalts = None,
    device: Device = None,
    json: Json = False,
) -> None:
    """Add a run's predictions to the rows of a file."""
    options = given(smiles=smiles, text=text, id=id, edges=unwrapped(edges), keep_salts=keep_salts)
    options |= given(source=source, target=target, link_column=link_column, id_of=id_of)
    with exit_on_sigterm():
        done = ef.runs.predict(
            run, file, out, embeddings=embeddings, top=top, device=device, progress=not json, **options
        )
    if json:
        print_json(asdict(done))
    else:
        have = "has" if done.failed == 1 else "have"
        failed = f"; {done.failed:,} of them {have} no prediction, and a reason instead" if done.failed else ""
        print(f"Wrote {done.rows:,} row{'s' * (done.rows != 1)} to {done.out}{failed}.")


def given(**options: Any) -> dict[str, Any]:
    """Those that the user gave. The others stay as in training."""
    return {name: value for name, value in options.items() if value is not None}


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """As on Ctrl-C, so that `kill` or a scheduler's time limit leaves no half-written file."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, before)
        yield
