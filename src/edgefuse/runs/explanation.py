"""Explaining chosen rows of a file by their atoms or words."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from edgefuse.common.options import choose
from edgefuse.formats.files import DataError, PathLike, excerpt
from edgefuse.formats.tables import TableWriter, write_table
from edgefuse.formats.tables.writing import check_place
from edgefuse.runs.graph_explanation import explain_in_graph, write_graph_effects
from edgefuse.runs.kind import Examples, as_list
from edgefuse.runs.notes import collected_notes, log
from edgefuse.runs.occlusion import Explainer, Explanation
from edgefuse.runs.parts import Parts
from edgefuse.runs.prediction import ready_to_predict
from edgefuse.runs.progress import progress_bar
from edgefuse.runs.report import ExplainedNode, ExplainedRow, write_explanations, write_graph_explanations
from edgefuse.runs.row_names import row_names
from edgefuse.runs.settings import usable_device
from edgefuse.runs.trained import Run

MOST_ROWS = 1000
MOST_WORK = 1_000_000  # for a row, as `Parts.work` counts it


@dataclass(frozen=True)
class _Chosen:
    examples: Examples
    row: int  # of their table
    name: str


def explain(
    run: Run | PathLike,
    path: PathLike,
    out: PathLike | None = None,
    *,
    rows: str | Sequence[str] = (),
    lines: Collection[int] = (),
    target: str | Sequence[str] = (),
    device: torch.device | str | None = None,
    progress: bool = False,
    **options: Any,
) -> list[ExplainedRow] | list[ExplainedNode]:
    """The effect of each atom or word on what `run` predicts for rows of `path`: one result for each row and target.

    `rows` chooses them by their ids, and `lines` by their lines; by default all are explained, for every `target`.
    `out` is an .html page or a table to write. The other arguments are as for `predict`.

    An effect is how much higher the prediction is than with that atom replaced, or that word left out. For classes it
    is in the log odds of the positive class, or of the predicted one if there are more than two. A node or an
    edge is explained by the features, neighbours and edges around it instead.
    """
    is_page = out is not None and Path(out).suffix.lower() in (".html", ".htm")
    with ExitStack() as stack:
        table = stack.enter_context(write_table(out)) if out is not None and not is_page else None
        if out is not None and is_page:
            check_place(Path(out).expanduser())
        notes, device = stack.enter_context(collected_notes()), usable_device(device)
        run = ready_to_predict(run, path, out, device, options)
        if run.kind.name not in ("molecules", "texts") and not run.kind.is_one_graph:
            raise ValueError(f"a run on {run.kind.name} can't be explained")
        positions = {each.name: index for index, each in enumerate(run.folds[0].objective.targets)}
        targets = [choose(positions, name, "target") for name in as_list(target) or positions]
        if run.kind.is_one_graph:
            nodes = explain_in_graph(run, path, as_list(rows), lines, targets, device=device, progress=progress)
            if table:
                write_graph_effects(table, nodes)
            elif out is not None:
                write_graph_explanations(f"Predictions for {Path(path).name}", nodes, notes, Path(out).expanduser())
            return nodes
        chosen = _chosen(run, path, options.get("id"), as_list(rows), lines)
        explained: list[ExplainedRow] = []
        with progress_bar("Explaining" if progress else None, len(chosen), "rows") as bar:
            for row in chosen:
                explained += _explained(run, row, targets, device)
                bar.update()
        if not explained:
            raise DataError(Path(path), None, "none of the rows can be explained")
        if table:
            _write_effects(table, explained)
        elif out is not None:
            write_explanations(f"Predictions for {Path(path).name}", explained, notes, Path(out).expanduser())
    return explained


def _chosen(run: Run, path: PathLike, id_column: str | None, ids: list[str], lines: Collection[int]) -> list[_Chosen]:
    chosen: list[_Chosen] = []
    column = None
    for number, examples in enumerate(run.kind.stream(path, run.folds[0].fitted)):
        table = examples.table
        if number == 0:
            column = table.name_of(id_column) if id_column else run.kind.id_column(table)
        if ids and not column:
            raise DataError(
                table.file, None, "there is no column of ids; name it with --id, or choose rows with --lines"
            )
        is_chosen = np.isin(table.lines, list(lines)) | (np.isin(table[column], ids) if column and ids else False)
        found = np.flatnonzero(is_chosen) if ids or lines else np.arange(len(table))
        chosen += map(partial(_Chosen, examples), found.tolist(), row_names(table, column, found))
        if len(chosen) > MOST_ROWS:
            raise DataError(
                table.file, None, f"at most {MOST_ROWS:,} rows are explained; choose with --rows or --lines"
            )
    names, starts = {row.name for row in chosen}, {row.examples.table.lines[row.row] for row in chosen}
    if absent := [name for name in ids if name not in names]:
        raise DataError(Path(path), None, f"no row has the id {excerpt(absent[0])} in column {column!r}")
    if unused := [line for line in lines if line not in starts]:
        raise DataError(Path(path), None, f"no row starts on line {unused[0]}")
    return chosen


def _explained(run: Run, row: _Chosen, targets: list[int], device: torch.device) -> Iterator[ExplainedRow]:
    """A row that can't be explained gets a note."""
    fold, examples = run.folds[0], row.examples
    if reason := examples.reasons.get(row.row):
        log.warning(f"{excerpt(row.name)} isn't explained: {reason}.")
        return
    explainer = Explainer(run.kind, examples, fold.fitted, fold.objective, partial(run.forecast, device=device))
    parts = explainer.parts(example := int(np.searchsorted(examples.rows, row.row)))
    if parts.work > MOST_WORK:
        limit = f"that would mean predicting {parts.work:,} atoms or words, and the limit is {MOST_WORK:,}"
        log.warning(f"{excerpt(row.name)} isn't explained: {limit}.")
        return
    explanations = explainer.explain(example, parts)
    yield from (_described(row.name, parts, explanations[target]) for target in targets)


def _described(name: str, parts: Parts, explanation: Explanation) -> ExplainedRow:
    target, (label, predicted, measure) = explanation.target, explanation.in_words()
    effects = explanation.effects(label)
    by_part = dict(zip(parts.names, effects.tolist(), strict=True))
    return ExplainedRow(name, target.name, predicted, measure, by_part, parts.shading(effects))


def _write_effects(table: TableWriter, explained: list[ExplainedRow]) -> None:
    for row in explained:
        same = {"row": row.name, "target": row.target, "effect_on": row.measure}
        same |= {"smiles": row.shading.smiles} if row.shading.smiles else {}
        columns = {name: [cell] * len(row.effects) for name, cell in same.items()}
        effects = np.array(list(row.effects.values()), np.float32)
        table.write({**columns, "atom" if row.shading.smiles else "word": list(row.effects), "effect": effects})
