"""From a kind's rows to what is learned: the targets, the usable examples and their splits."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from edgefuse.data.files import DataError
from edgefuse.runs.kind import Examples, Kind, as_list
from edgefuse.runs.notes import log
from edgefuse.runs.settings import Settings
from edgefuse.runs.splits import Split, Splitter, read_parts
from edgefuse.runs.targets import read_targets
from edgefuse.training import Objective


@dataclass(frozen=True, eq=False)
class Problem:
    kind: Kind
    examples: Examples
    objective: Objective  # not yet fitted
    values: Tensor  # [examples, targets]
    split: str  # how the splits came about
    splits: list[Split]  # of the examples, for each fold
    left_out: dict[int, str]  # reasons, by row of the table


def pose(kind: Kind, settings: Settings) -> Problem:
    if settings.split == "scaffold" and not kind.has_scaffolds:
        raise ValueError("only molecules have scaffolds to split by")
    column = settings.split_column or (None if settings.split else kind.published_split())
    examples = kind.read([*kind.target_columns(), *as_list(column or ())])
    table = examples.table
    targets, columns = zip(
        *read_targets(table, kind.target_columns(), settings.task, kind.most_numbered_classes), strict=True
    )
    objective, values = Objective(targets), np.column_stack(columns)[examples.rows]
    parts = None if column is None else read_parts(table, column)[examples.rows]

    unused = dict.fromkeys(np.flatnonzero(parts == "").tolist(), f"it has nothing in column {column!r}")
    unused |= dict.fromkeys(np.flatnonzero(np.isnan(values).all(1)).tolist(), "it has no value to predict")
    usable, left_out = np.delete(np.arange(len(values)), list(unused)), dict(examples.reasons)
    if not kind.uses_unlabelled:
        left_out |= {int(examples.rows[example]): reason for example, reason in unused.items()}
    elif unused:
        log.warning(f"{len(unused):,} {kind.name} have no label or no split. They pass messages, and aren't scored.")
    left_out = dict(sorted(left_out.items()))

    split = settings.split or ("random" if objective.task == "regression" else "stratified")
    splitter = Splitter(partial(kind.groups, examples, split), _strata(objective, values, split), settings.seed)
    try:
        splits = (
            splitter.draw(usable, settings.folds) if parts is None else splitter.follow(usable, parts, settings.folds)
        )
    except ValueError as error:
        lost = next((f" ({len(left_out):,} left out; line {table.lines[r]}: {why})" for r, why in left_out.items()), "")
        raise DataError(table.file, None, f"{error}{lost}") from None
    if not len(splits[0]["test"]):
        log.warning("No row is marked test, so there is no test score.")
    how = split if column is None else f"column {column!r}"
    return Problem(kind, examples, objective, torch.from_numpy(values), how, splits, left_out)


def _strata(objective: Objective, values: np.ndarray, split: str) -> np.ndarray:
    """Rows with the same classes and, for numbers, in the same fifth of their range."""
    if split != "stratified":
        return np.zeros(len(values), np.int64)
    columns = [
        np.nan_to_num(column, nan=-1) if target.classes else column.argsort().argsort() * 5 // len(column)
        for target, column in zip(objective.targets, values.T, strict=True)
    ]
    return np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1].ravel()
