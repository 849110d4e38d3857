"""Train each model on its paper's data, and print the figures beside the published ones.

Data comes from the folder that EDGEFUSE_DATA names, or else is downloaded. Each cell, one seed or fold, is saved when
it ends and not run again. Once all are there, the table and the chart of docs/reproduction.md are rewritten.
Exits with 1 on failure.
"""

import argparse
import os
import sys
from fnmatch import fnmatchcase
from pathlib import Path

from reproduce import gin, molecules, planetoid, qm9, texts
from reproduce.cells import run_missing, saved
from reproduce.curves import draw_curves
from reproduce.experiment import Row, Workspace
from reproduce.table import replace_table, table

CHECKOUT = Path(__file__).parents[1]
ROWS = [*planetoid.ROWS, *gin.ROWS, *molecules.ROWS, *texts.ROWS, *qm9.ROWS]


def parse_arguments(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m reproduce", description=__doc__)
    examples = "such as gin, gcn/cora, gcn/cora/3 or '*/esol' (default: all)"
    parser.add_argument("cells", nargs="*", type=matching_cells, help=f"MODEL[/DATA[/CELL]], {examples}")
    parser.add_argument("--device", default="cpu", help="default: cpu")
    parser.add_argument(
        "--jobs", type=int, default=os.cpu_count(), help="cells at once, on one thread each (default: one a core)"
    )
    parser.add_argument(
        "--store", type=Path, default=CHECKOUT / ".reproduce", help="for the cells and caches (default: .reproduce)"
    )
    options = parser.parse_args(arguments)
    if options.jobs < 1:
        parser.error(f"--jobs must be at least 1, got {options.jobs}")
    return options


def matching_cells(pattern: str) -> list[tuple[Row, int]]:
    every = [(row, cell) for row in ROWS for cell in range(row.cells)]
    chosen = [
        (row, cell) for row, cell in every if fnmatchcase(f"{row.name}/{cell}/", f"{pattern.lower().rstrip('/')}/*")
    ]
    if not chosen:
        raise argparse.ArgumentTypeError(
            f"no cell matches {pattern!r}; the rows are {', '.join(row.name for row in ROWS)}"
        )
    return chosen


def main(arguments: list[str] | None = None) -> int:
    options, data = parse_arguments(arguments), os.environ.get("EDGEFUSE_DATA")
    workspace = Workspace(Path(data) if data else None, options.store.resolve(), options.device)
    chosen = {(row.name, cell): (row, cell) for cells in options.cells or [matching_cells("*")] for row, cell in cells}
    all_ended = run_missing(chosen.values(), workspace, options.jobs)

    results = {row.name: list(saved(row, workspace).values()) for row in ROWS}
    text = table(ROWS, results)
    print(text, end="")
    if all(len(results[row.name]) == row.cells for row in ROWS):
        replace_table(CHECKOUT / "docs" / "reproduction.md", text)
        draw_curves(results, CHECKOUT / "docs" / "qm9.svg")
    return 0 if all_ended else 1


if __name__ == "__main__":
    sys.exit(main())
