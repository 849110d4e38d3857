"""From a kind's rows to what is learned: the targets, the usable examples and their splits."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from edgefuse.formats.files import DataError, excerpt
from edgefuse.formats.tables import Table
from edgefuse.runs.bounds import read_bounds
from edgefuse.runs.copies import Conflict, conflicts_among
from edgefuse.runs.earlier import Earlier
from edgefuse.runs.kind import Examples, Kind, as_list
from edgefuse.runs.notes import log
from edgefuse.runs.positives import with_positives
from edgefuse.runs.rare_classes import has_rare_positives
from edgefuse.runs.scales import on_their_scales
from edgefuse.runs.settings import Settings
from edgefuse.runs.split_rules import column_to_split_by, split_rule
from edgefuse.runs.splits import Split, Splitter
from edgefuse.runs.targets import read_targets
from edgefuse.runs.thinning import thinned
from edgefuse.training import Objective

MOST_LISTED = 5  # classes in a note
A_COPY = "it would be a test row, but a training row has the same input"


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
    splitter: Splitter | None  # with the groups that stay together, unless the rows have been thinned
    is_by_date: bool
    conflicts: list[Conflict]
    log_rates: list[Tensor | None] | None = None  # for each fold, if `thinned` favoured some classes in training

    @cached_property
    def ranks_positives(self) -> bool:
        """Whether a few rows of a graph are to be found, so that PR-AUC leads and the threshold is chosen."""
        is_ranked = self.kind.is_one_graph and not self.kind.draws_negatives
        return is_ranked and has_rare_positives(self.objective, *self.seen_values)

    @property
    def seen_values(self) -> list[Tensor]:
        """Those of the training and of the validation rows. What all folds must share is chosen on the first's."""
        return [self.values[self.splits[0][part]] for part in ("train", "validation")]


def read_problem(kind: Kind, settings: Settings, earlier: Earlier | None = None) -> Problem:
    if settings.split == "scaffold" and not kind.has_scaffolds:
        raise ValueError("only molecules have scaffolds to split by")
    examples = kind.read([*kind.target_columns(), *as_list(column_to_split_by(kind, settings) or ())])
    objective, values, bounds = _read_values(kind, examples, settings.task)
    method = settings.split or ("random" if objective.task == "regression" else "stratified")
    rule, inputs = split_rule(kind, examples, settings, method), kind.input_keys(examples)
    usable, left_out = _usable(kind, examples, values, rule.unplaced())
    seen = usable[earlier.has_seen(objective, kind.groups(examples, "random"))[usable]] if earlier else usable[:0]
    seen = rule.tied_to(seen, usable) if len(seen) else seen

    classes = _classes(objective, values)
    strata = partial(_strata, objective, values) if method == "stratified" else np.zeros_like
    splitter = Splitter(partial(rule.groups, kind, examples, method), strata, settings.seed, classes)
    try:
        splits = rule.splits(splitter, np.setdiff1d(usable, seen) if len(seen) else usable, settings.folds)
        splits = [split | {"train": np.union1d(split["train"], seen)} for split in splits] if len(seen) else splits
        if inputs is not None:
            splits, untested = rule.settle_copies(splits, inputs)
            left_out = dict(sorted((left_out | dict.fromkeys(examples.rows[untested].tolist(), A_COPY)).items()))
    except ValueError as error:
        raise _with_reasons(error, examples.table, left_out, len(seen)) from None

    train, learned = splits[0]["train"], earlier.fold.objective.targets if earlier else ()
    objective, values, bounds = on_their_scales(objective, values, bounds, train, settings.scale, learned)
    objective = with_positives(objective, values[train], settings.positive, settings.threshold)
    _note_absent_classes(objective, classes, splits)
    problem = Problem(
        kind,
        examples,
        objective,
        torch.from_numpy(values),
        torch.from_numpy(bounds),
        split=rule.name,
        splits=splits,
        left_out=left_out,
        has_moved_groups=splitter.has_moved_groups,
        inputs=inputs,
        splitter=splitter,
        is_by_date=bool(settings.split_date),
        conflicts=[] if inputs is None else conflicts_among(inputs, objective.targets, values, bounds),
    )
    return _with_fewer_rows(problem, settings.seed) if kind.most_rows else problem


def _with_fewer_rows(problem: Problem, seed: int) -> Problem:
    """With no more rows in a split than its kind takes, and no example that is in none."""
    kind, examples = problem.kind, problem.examples
    splits, rates = zip(
        *(thinned(x, kind.most_rows, problem.objective, problem.values, seed) for x in problem.splits), strict=True
    )
    used = np.unique(np.concatenate([rows for split in splits for rows in split.values()]))
    rows = np.union1d(examples.rows[used], np.array(list(problem.left_out), np.int64))
    left_out = dict(zip(rows.searchsorted(list(problem.left_out)).tolist(), problem.left_out.values(), strict=True))
    return replace(
        problem,
        examples=Examples(*kind.only(examples, used, rows), left_out),
        values=problem.values[used],
        bounds=problem.bounds[used],
        splits=[{part: used.searchsorted(own) for part, own in split.items()} for split in splits],
        left_out=left_out,
        splitter=None,
        log_rates=list(rates),
    )


def _with_reasons(error: ValueError, table: Table, left_out: dict[int, str], seen: int) -> DataError:
    """The error of a split that can't be made, with what became of the rows that it lacks."""
    cause = str(error)
    if left_out:
        row, reason = next(iter(left_out.items()))
        cause += f" ({len(left_out):,} left out; line {table.lines[row]}: {reason})"
    if seen:
        cause += f", beside {seen:,} rows that the earlier run learned from"
    return DataError(table.file, None, cause)


def _read_values(kind: Kind, examples: Examples, task: str | None) -> tuple[Objective, np.ndarray, np.ndarray]:
    names = kind.target_columns()
    table, sides = read_bounds(examples.table, names, task, kind.missing)
    found = read_targets(table, names, task, kind.most_numbered_classes, kind.missing, numbers_in=sides)
    targets, columns = zip(*found, strict=True)
    bounds = [sides.get(target.name, np.zeros(len(table), np.int8)) for target in targets]
    return Objective(targets), np.column_stack(columns)[examples.rows], np.column_stack(bounds)[examples.rows]


def _usable(
    kind: Kind, examples: Examples, values: np.ndarray, unplaced: np.ndarray
) -> tuple[np.ndarray, dict[int, str]]:
    """The examples that can be in a split, and the reason for each row of the table that is left out."""
    unlabelled, left_out = np.flatnonzero(np.isnan(values).all(1)), dict(examples.reasons)
    usable = np.delete(np.arange(len(values)), np.append(unplaced, unlabelled))
    if not kind.uses_unlabelled:
        left_out |= dict.fromkeys(examples.rows[unplaced].tolist(), "it has nothing in the split column")
        left_out |= dict.fromkeys(examples.rows[unlabelled].tolist(), "it has no value to predict")
    elif unused := len(values) - len(usable):
        rows = "edges" if kind.name == "edges" else "nodes"
        log.warning(f"{unused:,} {rows} have no label or no split. They pass messages, and aren't scored.")
    return usable, dict(sorted(left_out.items()))


def _classes(objective: Objective, values: np.ndarray) -> np.ndarray:
    """Each row's class of each target, or -1 for a gap. All the values of a number count as one class."""
    has_classes = np.array([bool(target.classes) for target in objective.targets])
    return np.nan_to_num(values * has_classes, nan=-1).astype(np.int32)


def _strata(objective: Objective, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Those of `rows` with the same classes and, for numbers, in the same fifth of these rows' range."""
    columns = [
        np.nan_to_num(column, nan=-1) if target.classes else column.argsort().argsort() * 5 // len(column)
        for target, column in zip(objective.targets, values[rows].T, strict=True)
    ]
    if len(columns) == 1:  # which sorts many times faster
        return np.unique(columns[0], return_inverse=True)[1]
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
        f"the class {excerpt(target.classes[index])} of {target.name!r}" if target.classes else repr(target.name)
        for target, column in zip(objective.targets, classes.T, strict=True)
        for index in np.flatnonzero(np.bincount(column + 1, minlength=target.width + 1)[1:] == 0).tolist()
    ]
