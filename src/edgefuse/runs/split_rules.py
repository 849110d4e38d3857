"""The ways to split a run's examples: drawn, as the table marks them, by date or by group."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from edgefuse.formats.tables import Table
from edgefuse.runs.copies import seen_test_rows, without_copies
from edgefuse.runs.kind import Examples, Kind
from edgefuse.runs.notes import log
from edgefuse.runs.settings import Settings
from edgefuse.runs.split_by import parts_by_time, read_groups, read_times
from edgefuse.runs.split_columns import MarkedSplit, marked_splits, named_split, own_split
from edgefuse.runs.splits import Split, Splitter

NO_ROWS = np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class SplitRule:
    """A split that is drawn. The other rules change what they must. All arrays of rows hold examples' numbers."""

    name: str

    def unplaced(self) -> np.ndarray:
        """The examples with a gap in the column that the rule reads."""
        return NO_ROWS

    def groups(self, kind: Kind, examples: Examples, method: str) -> Sequence[Hashable]:
        """A key for each example. Equal ones stay together wherever rows are drawn."""
        return kind.groups(examples, method)

    def tied_to(self, trained: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Those of `rows` that can't be held out, if the ones in `trained` aren't."""
        return trained

    def splits(self, splitter: Splitter, rows: np.ndarray, folds: int | None) -> list[Split]:
        return splitter.draw(rows, folds)

    def settle_copies(self, splits: list[Split], inputs: Sequence[Hashable]) -> tuple[list[Split], np.ndarray]:
        """The splits to use where a test row has a copy in training, and the rows that they no longer test."""
        return splits, NO_ROWS


@dataclass(frozen=True, eq=False)
class _AsMarked(SplitRule):
    marks: np.ndarray
    folds: list[str]  # the marks that are folds' numbers

    def unplaced(self) -> np.ndarray:
        return np.flatnonzero(self.marks == "")

    def splits(self, splitter: Splitter, rows: np.ndarray, folds: int | None) -> list[Split]:
        if not self.folds:
            return splitter.follow(rows, self.marks, folds)
        tests = [test for fold in self.folds if len(test := rows[self.marks[rows] == fold])]
        if folds not in (None, len(self.folds)) or len(tests) < 2:
            cause = f"the {self.name} has {len(tests)} folds, not {folds or 'two or more'}"
            raise ValueError(f"{cause}; to draw new ones, add --split random")
        return splitter.cross_validate(rows, tests)

    def settle_copies(self, splits: list[Split], inputs: Sequence[Hashable]) -> tuple[list[Split], np.ndarray]:
        if count := len(seen_test_rows(splits, inputs)):
            log.warning(f"Test rows with the same input as a training row: {count:,}. They may flatter the scores.")
        return splits, NO_ROWS


@dataclass(frozen=True, eq=False)
class _ByColumn(SplitRule):
    values: np.ndarray  # each example's time or group, and NaN for a gap

    def unplaced(self) -> np.ndarray:
        return np.flatnonzero(np.isnan(self.values))

    def settle_copies(self, splits: list[Split], inputs: Sequence[Hashable]) -> tuple[list[Split], np.ndarray]:
        return [without_copies(split, inputs) for split in splits], seen_test_rows(splits, inputs)


class _ByDate(_ByColumn):
    def tied_to(self, trained: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return rows[self.values[rows] <= self.values[trained].max()]

    def splits(self, splitter: Splitter, rows: np.ndarray, folds: int | None) -> list[Split]:
        return splitter.follow(rows, parts_by_time(self.values, rows), folds)


class _ByGroup(_ByColumn):
    def groups(self, kind: Kind, examples: Examples, method: str) -> Sequence[Hashable]:
        return self.values.tolist()

    def tied_to(self, trained: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return rows[np.isin(self.values[rows], self.values[trained])]


def column_to_split_by(kind: Kind, settings: Settings) -> str | None:
    """The column that the table must have for its split, if any."""
    return settings.split_date or settings.split_group or _marking_column(kind, settings)


def split_rule(kind: Kind, examples: Examples, settings: Settings, method: str) -> SplitRule:
    """The one that `settings` ask for; or else the table's own; or else a draw by `method`, such as "random"."""
    table, rows = examples.table, examples.rows
    if marked := _split_to_follow(kind, table, settings):
        return _AsMarked(str(marked), marked.marks[rows], marked.folds)
    if column := settings.split_date:
        return _ByDate(f"by the dates in {column!r}", read_times(table, column, kind.missing)[rows])
    if column := settings.split_group:
        return _ByGroup(f"by the groups in {column!r}", read_groups(table, column, kind.missing)[rows])
    return SplitRule(method)


def _marking_column(kind: Kind, settings: Settings) -> str | None:
    return settings.split_column or (None if settings.makes_split else kind.published_split())


def _split_to_follow(kind: Kind, table: Table, settings: Settings) -> MarkedSplit | None:
    if column := _marking_column(kind, settings):
        return named_split(table, column, settings.folds, kind.missing)
    found = marked_splits(table, kind.target_columns(), kind.missing)
    if not settings.makes_split:
        return own_split(table, found)
    for marked in found:
        if marked.is_certain:
            log.warning(f"The split is drawn from all rows, as asked, and doesn't follow the {marked}.")
    return None
