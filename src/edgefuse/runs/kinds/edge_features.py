"""The columns of an edge list, such as amounts, types and times, as a matrix."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from edgefuse.formats.edges.names import words_of
from edgefuse.formats.files import DataError
from edgefuse.formats.tables import Table, row_index_columns
from edgefuse.runs.kind import as_list
from edgefuse.runs.kinds.node_features import NodeFeaturiser
from edgefuse.runs.notes import log
from edgefuse.runs.split_columns import without_split_columns

NO_COLUMNS = "none"  # in place of their names
MOST_CATEGORIES = 32  # of one column; the commonest are kept
FITTING_ROWS = 100_000
MOST_DEVIATIONS = 100.0  # from the mean, so that a value fits in half precision

_EMPTY_WORDS = {"is", "has", "label", "class", "type", "target"}

Chosen = Sequence[tuple[Table, Sequence[str]]]  # tables, each with those of its columns that are to be features


@dataclass(frozen=True)
class EdgeFeaturiser(NodeFeaturiser):
    """As `NodeFeaturiser`, but a number x first becomes asinh(x / its column's typical size).

    That is nearly linear up to that size and logarithmic beyond it, so amounts that span decades stay apart. A column
    with times of day also gives their place on the clock.
    """

    typical: dict[str, float] = field(default_factory=dict)  # by column of numbers
    clocks: dict[str, bool | None] = field(default_factory=dict)  # as `dates`

    @classmethod
    def of(
        cls,
        table: Table,
        names: Sequence[str],
        missing: Sequence[str],
        categorical: Sequence[str],
        time: str | None = None,
    ) -> EdgeFeaturiser:
        """Fitted on a sample of `table`. The column `time` gives only the time of day, as later dates are all new."""
        if len(table) > FITTING_ROWS:
            table = table.take(np.sort(np.random.default_rng(0).choice(len(table), FITTING_ROWS, replace=False)))
        named = [*(name for name in categorical if name in table), *filter(_is_named_as_ids, names)]
        fields = NodeFeaturiser.fit(table, names, np.arange(len(table)), missing, named, MOST_CATEGORIES)
        plain, typical, clocks, scalings = cls(**vars(fields)), {}, {}, {}
        for name in plain.numbers:
            values = plain._values(table, name)
            values = values[~np.isnan(values)]
            if name in plain.dates and (values % 1).any():
                clocks[name] = plain.dates[name]
            if name == time or not len(values):
                continue
            if name not in plain.dates and values.any():
                typical[name] = float(np.median(np.abs(values[values != 0])))
                values = np.arcsinh(values / typical[name])
            scalings[name] = float(values.mean()), float(values.std()) if np.ptp(values) else 1.0
        if time is None and (dated := next(iter(plain.dates), None)):
            log.warning(f"Every row sees edges of any {dated!r}. To test on the future, add --split-date.")
        mean, scale = np.reshape(list(scalings.values()), (-1, 2)).T.tolist()
        return replace(plain, numbers=list(scalings), mean=mean, scale=scale, typical=typical, clocks=clocks)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*super().columns, *self.clocks]))

    @property
    def names(self) -> list[str]:
        return [*super().names, *(f"{name}'s time of day ({wave})" for name in self.clocks for wave in ("sin", "cos"))]

    @property
    def positions(self) -> dict[str, list[int]]:
        clocks = {f"{name}'s time of day": self.width + 2 * index for index, name in enumerate(self.clocks)}
        return super().positions | {name: [first, first + 1] for name, first in clocks.items()}

    def matrix(self, table: Table) -> np.ndarray:
        """[rows, len(names)] in half precision. The numbers come first."""
        if not self.columns:
            return np.empty((len(table), 0), np.float16)
        if absent := [name for name in self.columns if name not in table]:
            log.warning(f"The edges lack the run's column {absent[0]!r}, so it counts as gaps.")
            cells = {name: [""] * len(table) if name in absent else table.column(name) for name in self.columns}
            table = Table(table.file, table.lines, cells, table.style)
        blocks = [self(table).toarray().clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)]
        for name in self.clocks:
            angles = 2 * np.pi * super()._values(table, name)
            blocks.append(np.nan_to_num(np.column_stack([np.sin(angles), np.cos(angles)])))
        return np.hstack(blocks, dtype=np.float16, casting="unsafe")

    def sizes(self, matrix: np.ndarray) -> np.ndarray:
        """The numbers of a `matrix` as multiples of their typical sizes, in which they can be added up."""
        columns = [index for index, name in enumerate(self.numbers) if name in self.typical]
        return np.sinh(matrix[:, columns] * np.take(self.scale, columns) + np.take(self.mean, columns))

    def cells(self, row: np.ndarray) -> str:
        """One row of a `matrix` in the file's own terms, such as "amount 250, type = refund"."""
        sizes = self.sizes(row[None])[0] * list(self.typical.values())
        found = [f"{name} {float(f'{size:.3g}'):,.12g}" for name, size in zip(self.typical, sizes, strict=True)]
        return ", ".join(found + [self.names[index] for index in range(len(self.numbers), self.width) if row[index]])

    def _values(self, table: Table, name: str) -> np.ndarray:
        values = super()._values(table, name)
        return np.arcsinh(values / self.typical[name]) if name in self.typical else values


def edge_columns(
    table: Table, chosen: Sequence[str] | None, taken: Sequence[str | None], labels: Sequence[str] = ()
) -> list[str]:
    """Those of the `chosen` that `table` has, but for the `taken`.

    By default they are all but the split's, those that number the rows, and those that are named after the `labels`.
    """
    others = {table.name_of(name) for name in taken if name and name in table}
    if chosen is not None:
        return [name for name in (table.name_of(name) for name in chosen if name in table) if name not in others]
    top = table.take(slice(FITTING_ROWS))
    others |= {"", *row_index_columns(top)}
    names = [name for name in table.names if name not in others and not numbers_the_rows(top, name)]
    return without_split_columns(table, without_labels(names, labels, "--edge-features"))


def without_labels(names: Sequence[str], labels: Sequence[str], option: str) -> list[str]:
    """Of another table than the labels'. Whether a user's payments were frauds tells whether the user is one."""
    for name in (suspects := [name for name in names if any(_are_named_alike(name, label) for label in labels)]):
        log.warning(f"Column {name!r} is named like the label, so it is no feature unless {option} names it.")
    return [name for name in names if name not in suspects]


def check_columns_exist(names: Sequence[str], tables: Sequence[Table]) -> None:
    """Each of `names` must be in one of the `tables`."""
    for name in names:
        if name != NO_COLUMNS and not any(name in table for table in tables):
            known = ", ".join(dict.fromkeys(repr(own) for table in tables for own in table.names[:20])) or "none"
            raise DataError(tables[0].file, None, f"there is no column {name!r}; there are {known}")


def check_are_features(option: str, names: str | Sequence[str] | None, chosen: Chosen) -> None:
    """An `option` that describes features has no effect on any other column."""
    for name in listed_columns(names):
        if not any(name in table and table.name_of(name) in columns for table, columns in chosen):
            reasons = "it holds ids, labels, link marks or the split, or the model or another option leaves it out"
            raise ValueError(f"{option} names the column {name!r}, which is no feature of this run: {reasons}")


def listed_columns(names: str | Sequence[str] | None) -> list[str]:
    """The columns that an option names, which it doesn't if it is "none"."""
    return [name for name in as_list(names or ()) if name != NO_COLUMNS]


def _is_named_as_ids(name: str) -> bool:
    return words_of(name)[-1:] == ["id"]


def _are_named_alike(name: str, label: str) -> bool:
    """As is_fraud and fraud are. A column that is just called label is the edges' type."""
    own, others = (set(words_of(text)) - _EMPTY_WORDS for text in (name, label))
    return bool(others) and others <= own


def numbers_the_rows(top: Table, name: str) -> bool:
    """As a transaction's id does. In a sorted file it would give the label away."""
    return _is_named_as_ids(name) and 2 * len(top.distinct(name)[0]) > len(top)
