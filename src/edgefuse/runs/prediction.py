"""Predicting a file's rows with a run, a chunk at a time."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edgefuse.formats.files import DataError, PathLike
from edgefuse.formats.molecules.writing import names_sdf, write_sdf
from edgefuse.formats.tables import write_table
from edgefuse.runs.columns import Columns, prediction_columns, spread_out
from edgefuse.runs.kind import Examples, Kind, as_paths
from edgefuse.runs.kinds.edge_file import OnEdges
from edgefuse.runs.kinds.typed.files import InFiles
from edgefuse.runs.progress import progress_bar
from edgefuse.runs.ranking import Chunk, highest
from edgefuse.runs.settings import usable_device
from edgefuse.runs.storage import TESTED
from edgefuse.runs.structures import mol_blocks
from edgefuse.runs.trained import Run, load
from edgefuse.training.feeds import in_batches

SAME_WITHIN = 1e-3  # for a probability, or a number in standard deviations, on any device


@dataclass
class Predicted:
    out: str
    rows: int = 0
    failed: int = 0  # of those, the rows that have a reason and no prediction


def predict(
    run: Run | PathLike,
    path: PathLike,
    out: PathLike,
    *,
    embeddings: bool = False,
    top: int | None = None,
    device: torch.device | str | None = None,
    progress: bool = False,
    **options: Any,
) -> Predicted:
    """Writes the rows of `path` to `out`, a table or for molecules an SDF file, each with the run's prediction.

    `run` is a `Run` or its folder. `embeddings` adds the first model's embedding of each row. `top` writes only so many
    rows, from the likeliest positive or the highest number down. `options` replace those of the run's kind, such as the
    name of the column `smiles`, or the file of `edges`. The result counts the `rows`, and those that `failed`.
    """
    if top is not None and (top < 1 or names_sdf(out)):
        raise ValueError("top must be at least 1, and is for a table, not an SDF file")
    done = Predicted(str(out))
    with ExitStack() as stack:
        # First, so that a name that can't be written is refused before any work.
        table = None if names_sdf(out) else stack.enter_context(write_table(out))
        device = usable_device(device)
        run = ready_to_predict(run, path, out, device, options)
        table = table or stack.enter_context(write_sdf(out, mol_blocks(run.kind, path)))
        with progress_bar("Predicting" if progress else None, None, "rows") as bar:

            def chunks() -> Iterator[Chunk]:
                for examples in run.kind.stream(path, run.folds[0].fitted):
                    yield _predicted(run, examples, embeddings, device)
                    bar.update(len(examples.table))

            for chunk in chunks() if top is None else [highest(chunks(), top, run.folds[0].objective)]:
                table.write(chunk.columns, beside=chunk.table)
                done.rows += len(chunk.table)
                done.failed += sum(map(bool, chunk.columns["reason"]))
    return done


def ready_to_predict(
    run: Run | PathLike, path: PathLike | None, out: PathLike | None, device: torch.device, options: dict[str, Any]
) -> Run:
    """The run on `device`, with a kind that reads `path` by the `options`. `out` must be none of their files."""
    run = run if isinstance(run, Run) else load(run)
    kind = _with_options(run.kind, options).at(run.folder)
    if out is not None:
        _check_out(Path(out).expanduser(), [*as_paths(path), *kind.files(), *run.folder.rglob("*")])
    for model in run.models:
        model.to(device)
    _check_by_test_rows(run, device)
    return replace(run, kind=kind)


def _predicted(run: Run, examples: Examples, embeddings: bool, device: torch.device) -> Chunk:
    forecast = run.forecast(examples, device)
    finite = np.flatnonzero(forecast.mean.isfinite().all(1))
    kept, count = examples.rows[finite], len(examples.table)
    reasons = dict.fromkeys(np.setdiff1d(examples.rows, kept).tolist(), "the model's output isn't finite")
    reasons |= examples.reasons
    columns = spread_out(prediction_columns(run.folds[0].objective, forecast[finite]), kept, count)
    columns["reason"] = [reasons.get(row, "") for row in range(count)]
    if embeddings:
        columns |= spread_out(_embedding_columns(_embeddings(run, examples, device)[finite]), kept, count)
    return Chunk(examples.table, columns, kept, forecast.mean.numpy()[finite])


def _embeddings(run: Run, examples: Examples, device: torch.device) -> Tensor:
    """The first network's. Each has a space of its own, so a mean would mean nothing."""
    if not run.models:
        raise ValueError("embeddings come from a network, and this run has none")
    feed = run.kind.feed(examples, run.folds[0].fitted, device).to(device)
    return in_batches(partial(feed.embeddings, run.models[0]), torch.arange(len(examples.rows)), run.batch_size).cpu()


def _check_by_test_rows(run: Run, device: torch.device) -> None:
    """Where a run has no checksum of a file, the file is the same if the first fold's test predictions are."""
    if not (found := run.kind.rows_to_repeat(run.folder / TESTED, run.folds[0].fitted)):
        return
    (place, examples), has_folds = found, len(run.folds) > 1
    columns, table = _predicted(replace(run, folds=run.folds[:1]), examples, False, device).columns, examples.table
    del columns["reason"]
    stored = dict(zip(columns, table.names[-len(columns) - has_folds :], strict=False))
    rows = np.array(table["-1"]) == "1" if has_folds else slice(None)
    for target in run.folds[0].objective.targets:
        name = f"probability_{target.name}_{target.classes[0]}" if target.classes else f"predicted_{target.name}"
        changes = np.abs(table.numbers(stored[name]) - columns[name])[rows]
        if np.nanquantile(changes, 0.9) > SAME_WITHIN * target.scale:  # the odd text may not read back as it was
            cause = f"the contents are no longer those that the run was trained with: they don't give its {TESTED}"
            raise DataError(place, None, cause)


def _embedding_columns(embeddings: Tensor) -> Columns:
    return {f"embedding_{index}": column for index, column in enumerate(embeddings.flatten(1).float().numpy().T)}


def _with_options(kind: Kind, options: dict[str, Any]) -> Kind:
    if unknown := [name for name in options if name not in kind.predict_options]:
        raise ValueError(f"a run on {kind.name} has no option {unknown[0]!r} for predicting")
    if len(as_paths(options.get("edges"))) > 1 and not isinstance(kind, InFiles):
        raise ValueError("the run has one file of edges, so it takes one")
    has_pairs = not isinstance(kind, OnEdges) or kind.predicts_links  # so that source and target describe the rows
    for name in ("link_column",) if has_pairs else ("link_column", "source", "target"):
        if options.get(name) and not options.get("edges"):
            raise ValueError(f"--{name.replace('_', '-')} says how to read --edges, and none are given")
    unset: dict[str, Any] = dict.fromkeys(kind.paths, "") | dict.fromkeys(kind.file_options)
    return replace(kind, **(unset | options))


def _check_out(out: Path, needed: list[Path]) -> None:
    if out.exists() and any(file.exists() and out.samefile(file) for file in needed):
        raise FileExistsError(f"{out} is an input, or part of the run; write to another file")
