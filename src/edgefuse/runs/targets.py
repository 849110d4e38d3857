"""A table's columns as what is to be predicted: numbers, classes or lists of labels."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from edgefuse.data.labelled import class_indices
from edgefuse.formats.files import DataError, excerpt
from edgefuse.formats.tables import Table, column_key
from edgefuse.formats.tables.contents import Contents, check_for_vectors, contents_of, read_quantities
from edgefuse.formats.tables.gap_codes import check_for_gap_codes
from edgefuse.formats.tables.labels import as_whole, count_labels, labels_in, read_labels, usual_spellings
from edgefuse.runs.notes import log
from edgefuse.training import Target

TASKS = ("classification", "multi-label", "regression")
MAX_CLASSES = 10_000

_MAYBE_GAP = re.compile(
    r"[-–—?.]+|unk(nown)?|missing|unlabell?ed|undefined|none|nil|tbd|n\.?[ad]\.?|未知", re.IGNORECASE
)

Column = tuple[Target, np.ndarray]  # with each row's number, or the index of its class; NaN for a gap


def read_targets(
    table: Table,
    names: Sequence[str],
    task: str | None,
    most_numbered_classes: int,
    missing: Collection[str] = (),
    numbers_in: Collection[str] = (),
) -> list[Column]:
    """A target for each column or, if its cells list labels, for each label.

    `task` overrides what the cells suggest, and the columns `numbers_in` hold numbers.
    `missing` are further spellings of a gap.
    """
    spelled = list(dict.fromkeys(map(table.name_of, names)))
    if not spelled:
        raise ValueError("name at least one column to predict")
    columns: list[Column] = []
    for name in spelled:
        own_task = (
            "regression" if name in numbers_in else task or _suggested_task(table, name, most_numbered_classes, missing)
        )
        if own_task != "regression":
            columns += _read_classes(table, name, own_task == "multi-label", missing)
        elif np.isnan(numbers := read_quantities(table, name, missing)).all():
            raise DataError(table.file, None, f"column {name!r} is empty")
        else:
            columns.append((Target(name), numbers))
    if not any(np.nanmin(values) < np.nanmax(values) for _, values in columns):
        raise DataError(table.file, None, f"every row has the same value in column {spelled[0]!r}")
    return columns


def _suggested_task(table: Table, name: str, most_numbered_classes: int, missing: Collection[str]) -> str:
    try:
        contents = contents_of(table, name, missing)
        if contents is Contents.DATES:
            raise DataError(table.file, None, f"column {name!r} holds dates; turn them into numbers, such as days")
        if contents is Contents.NUMBERS:
            numbers = read_quantities(table, name, missing)
            check_for_gap_codes(table, name, numbers)
            return "classification" if _are_class_numbers(numbers, most_numbered_classes) else "regression"
    except DataError as error:
        advice = "; or, to say what the column holds, set the task with --task"
        raise DataError(error.file, error.line, error.cause + advice) from None
    return "multi-label" if contents is Contents.LISTS else "classification"


def _are_class_numbers(numbers: np.ndarray, most: int) -> bool:
    """Two whole numbers, or a few that recur and leave no wide gaps."""
    distinct = np.unique(numbers := numbers[~np.isnan(numbers)])
    few = 2 < len(distinct) <= min(most, len(numbers) / 3) and np.ptp(distinct) < 2 * len(distinct)
    return bool((distinct == distinct.round()).all() and (len(distinct) <= 2 or few))


def _read_classes(table: Table, name: str, are_lists: bool, missing: Collection[str]) -> list[Column]:
    """The work is done on the distinct cells, and only then spread over the rows."""
    cells, positions = read_labels(table, name, missing)
    if not any(cells):
        raise DataError(table.file, None, f"column {name!r} is empty")
    if are_lists:
        check_for_vectors(table, name, cells)
    listed = labels_in(cells, are_lists, missing)
    spelling = usual_spellings(count_labels(listed, positions))
    _note_doubtful_classes(spelling, name)
    found = [{spelling[label] for label in labels} for labels in listed]
    is_binary = len(set(spelling.values())) <= 2 and spelling.keys() == set(cells) - {""}  # as among several columns
    if are_lists and not is_binary:
        columns = _one_for_each_label(table, name, found, list(map(bool, cells)))
    else:
        columns = [_one_of_classes(table, name, [min(labels, default="") for labels in found], positions)]
    return [(target, values[positions]) for target, values in columns]


def _note_doubtful_classes(spellings: dict[str, str], name: str) -> None:
    alike: dict[str, str] = {}
    for label, usual in spellings.items():
        if usual != as_whole(label):
            log.warning(f"In column {name!r}, {excerpt(label)} counts as {excerpt(usual)}.")
        elif (other := alike.setdefault(column_key(usual), usual)) != usual:
            log.warning(f"In column {name!r}, {excerpt(usual)} and {excerpt(other)} are two classes.")
        elif _MAYBE_GAP.fullmatch(label):
            log.warning(f"In column {name!r}, {label!r} is a class. If it is a gap, add --missing {label!r}.")


def _one_for_each_label(table: Table, name: str, cells: list[set[str]], is_filled: list[bool]) -> list[Column]:
    """An empty list, [], has none of the labels. An empty cell is a gap in all."""
    labels = sorted(set().union(*cells))
    _check_count(table, name, labels)
    column_of = {label: column for column, label in enumerate(labels)}
    values = np.tile(np.where(is_filled, 0, np.nan), (len(labels), 1))
    for position, present in enumerate(cells):
        values[[column_of[label] for label in present], position] = 1
    return [(Target(f"{name}_{label}", ["0", "1"]), column) for label, column in zip(labels, values, strict=True)]


def _one_of_classes(table: Table, name: str, cells: list[str], positions: np.ndarray) -> Column:
    is_filled = np.array(list(map(bool, cells)))
    indices, classes = class_indices(list(filter(None, cells)))
    if classes in (["0"], ["1"]):  # among several labels, one may never be on
        indices, classes = indices + int(classes[0]), ["0", "1"]
    _check_count(table, name, classes)
    if len(classes) > 20 and 2 * len(classes) > (rows := is_filled[positions].sum()):
        cause = f"column {name!r} has {len(classes):,} classes in {rows:,} rows; is it the right column?"
        raise DataError(table.file, None, cause)
    values = np.full(len(cells), np.nan)
    values[is_filled] = indices.numpy()
    return Target(name, classes), values


def _check_count(table: Table, name: str, classes: list[str]) -> None:
    if len(classes) < 2:
        raise DataError(table.file, None, f"column {name!r} has only one class, {excerpt(''.join(classes))}")
    if len(classes) > MAX_CLASSES:
        cause = f"column {name!r} has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}"
        raise DataError(table.file, None, cause)
