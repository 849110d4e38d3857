"""The rows of a file with the highest predictions, in memory that grows only with how many are wanted."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from edgefuse.formats.tables import Table
from edgefuse.formats.tables.reading import joined
from edgefuse.runs.columns import Columns
from edgefuse.training import Objective
from edgefuse.training.scores import log_odds


@dataclass(frozen=True, eq=False)
class Chunk:
    """Some rows of a file, with the columns that predicting adds."""

    table: Table
    columns: Columns
    rows: np.ndarray  # those that have a prediction
    predicted: np.ndarray  # for each of those, as `Objective.predict` gives it


def highest(chunks: Iterable[Chunk], count: int, objective: Objective) -> Chunk:
    """By the first target, in order. Of equal rows, the earlier comes first."""
    if (target := objective.targets[0]).width > 2:
        raise ValueError(f"--top ranks by a number or by one of two classes, and {target.name!r} has {target.width}")
    best = None
    for chunk in chunks:
        both = chunk if best is None else _joined(best, chunk)
        scores = log_odds(both.predicted[:, :2], target.positive) if target.classes else both.predicted[:, 0]
        rows = both.rows[order := np.argsort(-scores, kind="stable")[:count]]
        columns = {name: [x[i] for i in rows] if isinstance(x, list) else x[rows] for name, x in both.columns.items()}
        best = Chunk(both.table.take(rows), columns, np.arange(len(rows)), both.predicted[order])
    assert best is not None
    return best


def _joined(first: Chunk, second: Chunk) -> Chunk:
    columns: Columns = {
        name: [*cells, *second.columns[name]] if isinstance(cells, list) else np.append(cells, second.columns[name])
        for name, cells in first.columns.items()
    }
    rows = np.append(first.rows, second.rows + len(first.table))
    return Chunk(joined([first.table, second.table]), columns, rows, np.vstack([first.predicted, second.predicted]))
