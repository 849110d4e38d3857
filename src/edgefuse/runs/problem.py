"""From a kind's rows to what is learned: the targets, the usable examples and their splits."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from edgefuse.formats.files import DataError, excerpt
from edgefuse.formats.tables import Table
from edgefuse.runs.bounds import read_bounds
from edgefuse.runs.copies import Conflict, conflicts_among, seen_test_rows, without_copies
from edgefuse.runs.earlier import Earlier
from edgefuse.runs.kind import Examples, Kind, as_list
from edgefuse.runs.notes import log
from edgefuse.runs.positives import positive_classes
from edgefuse.runs.scales import on_their_scales
from edgefuse.runs.settings import Settings
from edgefuse.runs.split_by import parts_by_time, read_groups, read_times
from edgefuse.runs.split_columns import MarkedSplit, marked_splits, named_split, own_split
from edgefuse.runs.splits import Split, Splitter
from edgefuse.runs.targets import read_targets
from edgefuse.training import Objective

MOST_LISTED = 5  # classes in a note


@dataclass(frozen=True, eq=False)
class Problem:
    kind: Kind
    examples: Examples
    objective: Objective  # not yet fitted
    values: Tensor  # [examples, targets]
    bounds: Tensor  # the same shape: -1 for a value such as <5, 1 for >5, and else 0
    split: str  # how the splits came about
    splits: list[Split]  # of the examples, for each fold
    left_out: dict[int, str]  # reasons, by row of the table
    has_moved_groups: bool  # to give a part a class, which the first release didn't do
    inputs: Sequence[Hashable] | None  # a key for each example, as `Kind.input_keys` gives them
    splitter: Splitter | None  # with the groups that stay together. None if the rows are in order of time
    positives: dict[str, int]  # by the name of each target with two classes, the one that is looked for
    conflicts: list[Conflict]


def read_problem(kind: Kind, settings: Settings, earlier: Earlier | None = None) -> Problem:
    if settings.split == "scaffold" and not kind.has_scaffolds:
        raise ValueError("only molecules have scaffolds to split by")
    column = settings.split_column or (None if settings.makes_split else kind.published_split())
    by = settings.split_date or settings.split_group
    examples = kind.read([*kind.target_columns(), *as_list(column or by or ())])
    table = examples.table
    objective, values, bounds = _read_values(kind, examples, settings.task)
    marked = _split_to_follow(kind, table, column, settings)
    marks = None if marked is None else marked.marks[examples.rows]
    read_places = read_times if settings.split_date else read_groups
    places = read_places(table, by, kind.missing)[examples.rows] if by else None  # each example's date or group
    usable, left_out = _usable(kind, examples, values, marks == "" if places is None else np.isnan(places))
    inputs = kind.input_keys(examples)
    seen = usable[earlier.has_seen(objective, kind.groups(examples, "random"))[usable]] if earlier else usable[:0]
    if len(seen) and places is not None:  # no test row may share a group with such a row, or be as early as one
        is_near = places[usable] <= places[seen].max() if settings.split_date else np.isin(places[usable], places[seen])
        seen = usable[is_near]
    usable = np.setdiff1d(usable, seen)

    method = settings.split or ("random" if objective.task == "regression" else "stratified")
    classes = _classes(objective, values)
    strata = _strata(objective, values) if method == "stratified" else np.zeros(len(values), np.int64)
    keys = places.tolist if settings.split_group and places is not None else partial(kind.groups, examples, method)
    splitter = Splitter(keys, strata, settings.seed, classes)
    try:
        if settings.split_date and places is not None:
            splits = splitter.follow(usable, parts_by_time(places, usable), settings.folds)
        elif marked is None or marks is None:
            splits = splitter.draw(usable, settings.folds)
        elif marked.folds:
            splits = splitter.cross_validate(usable, _marked_folds(marked, usable, marks[usable], settings.folds))
        else:
            splits = splitter.follow(usable, marks, settings.folds)
        splits = [split | {"train": np.union1d(split["train"], seen)} for split in splits] if len(seen) else splits
        if inputs is not None and by:
            left_out = dict(sorted((left_out | _reasons_against_copies(examples, splits, inputs)).items()))
            splits = [without_copies(split, inputs) for split in splits]
    except ValueError as error:
        first = [f" ({len(left_out):,} left out; line {table.lines[r]}: {left_out[r]})" for r in islice(left_out, 1)]
        first += [f", beside {len(seen):,} rows that the earlier run learned from"] * bool(len(seen))
        raise DataError(table.file, None, "".join([str(error), *first])) from None
    objective, values, bounds = on_their_scales(objective, values, bounds, splits[0]["train"], settings.scale)
    _note_absent_classes(objective, classes, splits)
    if inputs is not None and marked is not None:
        _note_copies(splits, inputs)
    return Problem(
        kind,
        examples,
        objective,
        torch.from_numpy(values),
        torch.from_numpy(bounds),
        split=f"by the {'dates' if settings.split_date else 'groups'} in {by!r}" if by else str(marked or method),
        splits=splits,
        left_out=left_out,
        has_moved_groups=splitter.has_moved_groups,
        inputs=inputs,
        splitter=None if settings.split_date else splitter,
        positives=positive_classes(objective, values, settings.positive, settings.threshold),
        conflicts=[] if inputs is None else conflicts_among(inputs, objective.targets, values, bounds),
    )


def _read_values(kind: Kind, examples: Examples, task: str | None) -> tuple[Objective, np.ndarray, np.ndarray]:
    names = kind.target_columns()
    table, sides = read_bounds(examples.table, names, task, kind.missing)
    found = read_targets(table, names, task, kind.most_numbered_classes, kind.missing, numbers_in=sides)
    targets, columns = zip(*found, strict=True)
    bounds = [sides.get(target.name, np.zeros(len(table), np.int8)) for target in targets]
    return Objective(targets), np.column_stack(columns)[examples.rows], np.column_stack(bounds)[examples.rows]


def _split_to_follow(kind: Kind, table: Table, column: str | None, settings: Settings) -> MarkedSplit | None:
    if column:
        return named_split(table, column, settings.folds, kind.missing)
    found = marked_splits(table, kind.target_columns(), kind.missing)
    if not settings.makes_split:
        return own_split(table, found)
    for marked in found:
        if marked.is_certain:
            log.warning(f"The split is drawn from all rows, as asked, and doesn't follow the {marked}.")
    return None


def _marked_folds(marked: MarkedSplit, rows: np.ndarray, marks: np.ndarray, count: int | None) -> list[np.ndarray]:
    folds = [rows[marks == fold] for fold in marked.folds if (marks == fold).any()]
    if count not in (None, len(marked.folds)) or len(folds) < 2:
        cause = f"the {marked} has {len(folds)} folds, not {count or 'two or more'}"
        raise ValueError(f"{cause}; to draw new ones, add --split random")
    return folds


def _usable(
    kind: Kind, examples: Examples, values: np.ndarray, is_unmarked: np.ndarray | bool
) -> tuple[np.ndarray, dict[int, str]]:
    """The examples that can be in a split, and the reason for each row of the table that is left out."""
    unused = dict.fromkeys(np.flatnonzero(is_unmarked).tolist(), "it has nothing in the split column")
    unused |= dict.fromkeys(np.flatnonzero(np.isnan(values).all(1)).tolist(), "it has no value to predict")
    left_out = dict(examples.reasons)
    if not kind.uses_unlabelled:
        left_out |= {int(examples.rows[example]): reason for example, reason in unused.items()}
    elif unused:
        log.warning(f"{len(unused):,} nodes have no label or no split. They pass messages, and aren't scored.")
    return np.delete(np.arange(len(values)), list(unused)), dict(sorted(left_out.items()))


def _reasons_against_copies(examples: Examples, splits: list[Split], inputs: Sequence[Hashable]) -> dict[int, str]:
    seen = np.concatenate([seen_test_rows(split, inputs) for split in splits])
    return dict.fromkeys(examples.rows[seen].tolist(), "it would be a test row, but a training row has the same input")


def _note_copies(splits: list[Split], inputs: Sequence[Hashable]) -> None:
    if count := len(np.unique(np.concatenate([seen_test_rows(split, inputs) for split in splits]))):
        log.warning(f"Test rows with the same input as a training row: {count:,}. They may flatter the scores.")


def _classes(objective: Objective, values: np.ndarray) -> np.ndarray:
    """Each row's class of each target, or -1 for a gap. All the values of a number count as one class."""
    has_classes = np.array([bool(target.classes) for target in objective.targets])
    return np.nan_to_num(values * has_classes, nan=-1).astype(np.int32)


def _strata(objective: Objective, values: np.ndarray) -> np.ndarray:
    """Rows with the same classes and, for numbers, in the same fifth of their range."""
    columns = [
        np.nan_to_num(column, nan=-1) if target.classes else column.argsort().argsort() * 5 // len(column)
        for target, column in zip(objective.targets, values.T, strict=True)
    ]
    return np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1].ravel()


def _note_absent_classes(objective: Objective, classes: np.ndarray, splits: list[Split]) -> None:
    if not len(splits[0]["test"]):
        log.warning("No row with a value to predict is marked test, so there is no test score.")
    for part, name, effect in (
        ("train", "training", "the model can't learn"),
        ("test", "test", "the test scores leave out"),
        ("validation", "validation", "the choice of the epoch leaves out"),
    ):
        by_fold = [_absent(objective, classes[split[part]]) for split in splits if len(split[part])]
        if absent := list(dict.fromkeys(text for fold in by_fold for text in fold)):
            more = f" or {len(absent) - MOST_LISTED:,} more" if absent[MOST_LISTED:] else ""
            folds = f" in {sum(map(bool, by_fold))} of {len(splits)} folds" if len(splits) > 1 else ""
            log.warning(f"No {name} row has {' or '.join(absent[:MOST_LISTED])}{more}{folds}, which {effect}.")


def _absent(objective: Objective, classes: np.ndarray) -> list[str]:
    return [
        f"the class {excerpt(target.classes[index])} of {target.name!r}" if target.classes else f"{target.name!r}"
        for target, column in zip(objective.targets, classes.T, strict=True)
        for index in np.flatnonzero(np.bincount(column + 1, minlength=target.width + 1)[1:] == 0).tolist()
    ]
