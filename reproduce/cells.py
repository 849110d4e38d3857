"""Running cells, each one seed or fold of a row, and saving each as it ends."""

import json
import multiprocessing
import os
import signal
import sys
from collections.abc import Iterable
from concurrent.futures import Future, ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from reproduce.experiment import Result, Row, Workspace


def saved(row: Row, workspace: Workspace) -> dict[int, Result]:
    """The row's cells that have ended with its present settings."""
    files = {cell: _file(row, cell, workspace) for cell in range(row.cells)}
    results = {cell: json.loads(file.read_text()) for cell, file in files.items() if file.exists()}
    return {cell: result for cell, result in results.items() if result["settings"] == repr(row.experiment)}


def run_missing(cells: Iterable[tuple[Row, int]], workspace: Workspace, jobs: int) -> bool:
    """Run the cells that aren't saved, in `jobs` processes. One that fails stops no other. Tells whether all ended."""
    missing = [(row, cell) for row, cell in cells if cell not in saved(row, workspace)]
    os.environ["OMP_NUM_THREADS"] = "1"  # for the processes started from here
    # Ctrl-C ends the workers, which would otherwise go on to their next cell.
    pool = ProcessPoolExecutor(
        jobs, multiprocessing.get_context("spawn"), signal.signal, (signal.SIGINT, signal.SIG_DFL)
    )
    try:
        rows = {row.name: row for row, _ in missing}
        # One at a time, since two rows may prepare the same thing.
        ready = {name for name, row in rows.items() if _ended(pool.submit(row.experiment.prepare, workspace), name)}
        running = {
            pool.submit(run_cell, row, cell, workspace): f"{row.name}/{cell}"
            for row, cell in missing
            if row.name in ready
        }
        ended = 0
        for future in as_completed(running):
            if _ended(future, running[future]):
                ended += 1
                print(
                    f"[{ended}/{len(missing)}] {running[future]}: {future.result()['seconds']:.0f} s", file=sys.stderr
                )
        return ended == len(missing)
    finally:
        pool.shutdown(cancel_futures=True)


def run_cell(row: Row, cell: int, workspace: Workspace) -> Result:
    start = _cpu_seconds()
    result = row.experiment.run(cell, workspace)
    result |= {"seconds": _cpu_seconds() - start, "device": workspace.device, "settings": repr(row.experiment)}
    file = _file(row, cell, workspace)
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_suffix(f".{os.getpid()}.partial")
    partial.write_text(json.dumps(result))
    partial.replace(file)
    return result


def _ended(future: Future[Any], name: str) -> bool:
    if error := future.exception():
        print(f"{name} failed: {type(error).__name__}: {error}", file=sys.stderr)
    return error is None


def _cpu_seconds() -> float:
    """Of this process and of the commands that it has run."""
    return sum(os.times()[:4])


def _file(row: Row, cell: int, workspace: Workspace) -> Path:
    return workspace.store / "cells" / row.name / f"{cell}.json"
