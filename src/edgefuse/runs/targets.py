"""Telling from a column's cells what is to be predicted."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from edgefuse.data.files import DataError, excerpt
from edgefuse.data.labelled import class_indices
from edgefuse.data.tables import MISSING, Table
from edgefuse.runs.notes import log
from edgefuse.training import Target

TASKS = ("classification", "multi-label", "regression")
MAX_CLASSES = 10_000

_NUMBER = re.compile(r"[+−-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?")
_CODE = re.compile(r"0\d+")  # 007 is a name
_WHOLE = re.compile(r"([+-]?\d+)[.,]0{1,2}")  # as a table with gaps saves 1; but 1.000 may be a thousand
_SEPARATOR = re.compile(r"\s*[;|,]\s*")
_YES_OR_NO = {"true", "false", "yes", "no"}

Column = tuple[Target, np.ndarray]  # with each row's number, or the index of its class; NaN for a gap


def read_targets(table: Table, names: Sequence[str], task: str | None, most_numbered_classes: int) -> list[Column]:
    """A target for each column or, if its cells list labels, for each label. `task` overrides what they suggest."""
    spelled = list(dict.fromkeys(map(table.name_of, names)))
    if not spelled:
        raise ValueError("name at least one column to predict")
    columns = [column for name in spelled for column in _read(table, name, task, most_numbered_classes)]
    if not any(np.nanmin(values) < np.nanmax(values) for _, values in columns):
        raise DataError(table.file, None, f"every row has the same value in column {spelled[0]!r}")
    return columns


def holds_numbers(cells: Sequence[str]) -> bool:
    """Whether a column is meant to, so that a stray word in it is a mistake and not a class."""
    counts = Counter(cell for cell in cells if cell.lower() not in MISSING)
    numbers = {cell: count for cell, count in counts.items() if _NUMBER.fullmatch(cell) and not _CODE.fullmatch(cell)}
    mostly = len(numbers) > 10 and 2 * len(numbers) > len(counts)
    return not any(map(_CODE.fullmatch, counts)) and (mostly or sum(numbers.values()) >= 0.95 * counts.total())


def _read(table: Table, name: str, task: str | None, most_numbered_classes: int) -> list[Column]:
    cells = table[name]
    if all(cell.lower() in MISSING for cell in cells):
        raise DataError(table.file, None, f"column {name!r} is empty")
    if task == "regression" or (task is None and holds_numbers(cells)):
        numbers = _numbers(table, name, task)
        if task or not _are_class_numbers(numbers[~np.isnan(numbers)], most_numbered_classes):
            return [(Target(name), numbers)]
    cells = _without_gaps(cells, name)
    if _lists_labels(cells, task):
        return _labels(table, name, cells)
    return [_classes(table, name, cells)]


def _numbers(table: Table, name: str, task: str | None) -> np.ndarray:
    try:
        return table.numbers(name)
    except DataError as error:
        advice = "" if task else "; if the column holds classes or labels, set the task"
        raise DataError(error.file, error.line, error.cause + advice) from None


def _are_class_numbers(numbers: np.ndarray, most: int) -> bool:
    """Two whole numbers, or a few that recur and leave no wide gaps."""
    distinct = np.unique(numbers)
    few = len(distinct) <= min(most, len(numbers) / 3) and np.ptp(distinct) < 2 * len(distinct)
    return bool((distinct == distinct.round()).all() and (len(distinct) <= 2 or few))


def _without_gaps(cells: list[str], name: str) -> list[str]:
    """With "" for each gap. Among names, NA may be one more; among numbers or yes and no, it can't."""
    distinct = set(cells) - {""}
    doubtful = {cell for cell in distinct if cell.lower() in MISSING}
    if all(_NUMBER.fullmatch(cell) or cell.lower() in _YES_OR_NO for cell in distinct - doubtful):
        spelling = {cell: whole[1] for cell in distinct if (whole := _WHOLE.fullmatch(cell))}
        spelling |= dict.fromkeys(doubtful, "")
        return [spelling.get(cell, cell) for cell in cells]
    for cell in sorted(doubtful):
        log.warning(f"{cell!r} in column {name!r} counts as a class. For a gap, leave the cell empty.")
    return cells


def _lists_labels(cells: list[str], task: str | None) -> bool:
    """Cells such as "a;b" do if their parts also stand alone or in other company, unlike those of "Paris, France"."""
    distinct = set(cells) - {""}
    lists = [_SEPARATOR.split(cell) for cell in distinct]
    if task is not None:
        return task == "multi-label" and (len(distinct) > 2 or any(len(labels) > 1 for labels in lists))
    return len({label for labels in lists for label in labels}) < len(distinct)


def _labels(table: Table, name: str, cells: list[str]) -> list[Column]:
    lists = [set(_SEPARATOR.split(cell)) - {""} for cell in cells]
    labels = sorted(set().union(*lists))
    _check_count(table, name, labels)
    column_of, values = {label: column for column, label in enumerate(labels)}, np.zeros((len(labels), len(cells)))
    for row, present in enumerate(lists):
        values[[column_of[label] for label in present] or slice(None), row] = 1 if present else np.nan
    return [(Target(f"{name}_{label}", ["0", "1"]), column) for label, column in zip(labels, values, strict=True)]


def _classes(table: Table, name: str, cells: list[str]) -> Column:
    indices, classes = class_indices([cell for cell in cells if cell])
    if classes in (["0"], ["1"]):  # among several labels, one may never be on
        indices, classes = indices + int(classes[0]), ["0", "1"]
    _check_count(table, name, classes)
    if len(classes) > 20 and 2 * len(classes) > len(indices):
        cause = f"column {name!r} has {len(classes):,} classes in {len(indices):,} rows; is it the right column?"
        raise DataError(table.file, None, cause)
    if len({label.casefold() for label in classes}) < len(classes):
        log.warning(f"Some classes in column {name!r} differ only in letter case, and count as different ones.")
    values = np.full(len(cells), np.nan)
    values[[bool(cell) for cell in cells]] = indices.numpy()
    return Target(name, classes), values


def _check_count(table: Table, name: str, classes: list[str]) -> None:
    if len(classes) < 2:
        raise DataError(table.file, None, f"column {name!r} has only one class, {excerpt(''.join(classes))}")
    if len(classes) > MAX_CLASSES:
        cause = f"column {name!r} has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}"
        raise DataError(table.file, None, cause)
