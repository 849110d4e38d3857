"""The columns of a table of nodes, as a matrix."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from typing import TYPE_CHECKING

import numpy as np

from edgefuse.formats.files import DataError, excerpt
from edgefuse.formats.tables import Table, lists
from edgefuse.formats.tables.contents import Contents, contents_of, read_quantities
from edgefuse.formats.tables.dates import read_days
from edgefuse.formats.tables.labels import (
    as_word,
    count_labels,
    label_key,
    label_keys,
    labels_in,
    read_labels,
    without_gaps,
)
from edgefuse.runs.currencies import check_currency, currencies_of
from edgefuse.runs.notes import log

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_CATEGORIES = 1_000  # of one column; the commonest are kept
MOST_LISTED = 5  # in a note


@dataclass(frozen=True)
class NodeFeaturiser:
    """Numbers and dates become (value − mean) / scale, and 0 at a gap.

    A category becomes one-hot and a list multi-hot, with zeros for what is unknown. Runs store these fields.
    """

    numbers: Sequence[str] = ()
    mean: Sequence[float] = ()
    scale: Sequence[float] = ()
    categories: dict[str, list[str]] = field(default_factory=dict)  # by column, as `label_keys` spells them
    dates: dict[str, bool | None] = field(default_factory=dict)  # those of `numbers`, and if the day comes first
    lists: Sequence[str] = ()  # those of `categories` whose cells list several
    missing: Sequence[str] = ()
    version: int = 1  # version 1 rounded numbers before it centred them, and ignored all letter case
    currencies: dict[str, str] = field(default_factory=dict)  # for those of `numbers` that named one, such as $

    @classmethod
    def fit(
        cls,
        table: Table,
        names: Sequence[str],
        train: np.ndarray,
        missing: Sequence[str] = (),
        categorical: Sequence[str] = (),
        most_categories: int = MAX_CATEGORIES,
    ) -> NodeFeaturiser:
        """From the rows `train`. `missing` are further spellings of a gap, and `categorical` columns hold names."""
        scalings, categories, dates, listing = {}, {}, {}, []
        categorical = list(map(table.name_of, categorical))
        for name in names:
            try:
                contents = Contents.TEXT if name in categorical else contents_of(table, name, missing)
                if contents is Contents.DATES:
                    days, dates[name] = read_days(table, name, missing)
                    scalings[name] = _mean_and_scale(days[train])
                elif contents in (Contents.NUMBERS, Contents.EMPTY):
                    scalings[name] = _mean_and_scale(read_quantities(table, name, missing)[train])
            except DataError as error:
                advice = f"; or, if its cells are names, add --categorical {name!r}"
                raise DataError(error.file, error.line, error.cause + advice) from None
            if name not in scalings and (found := _categories(table, name, train, contents is Contents.LISTS, missing)):
                categories[name] = sorted(found[:most_categories])
                listing += [name] * (contents is Contents.LISTS)
        mean, scale = np.reshape(list(scalings.values()), (-1, 2)).T.tolist()
        currencies = currencies_of(table, scalings)
        return cls(list(scalings), mean, scale, categories, dates, listing, missing, version=2, currencies=currencies)

    @property
    def columns(self) -> list[str]:
        return [*self.numbers, *self.categories]

    @property
    def names(self) -> list[str]:
        """Of the matrix's columns."""
        return [*self.numbers, *(f"{name} = {value}" for name, values in self.categories.items() for value in values)]

    @property
    def positions(self) -> dict[str, list[int]]:
        """For each of the table's columns, those of the matrix."""
        widths, numbers = [1] * len(self.numbers) + list(map(len, self.categories.values())), count()
        return {name: list(islice(numbers, width)) for name, width in zip(self.columns, widths, strict=False)}

    @property
    def width(self) -> int:
        return len(self.numbers) + sum(map(len, self.categories.values()))

    def __call__(self, table: Table) -> csr_array:
        """[rows, features], float32."""
        from scipy import sparse  # slow to import

        scaled = np.empty((len(self.numbers), len(table)), np.float32)
        for column, name, mean, scale in zip(scaled, self.numbers, self.mean, self.scale, strict=True):
            column[:] = table.rounded(name, (self._values(table, name) - mean) / scale)
        blocks = [sparse.csr_array(np.nan_to_num(scaled.T, copy=False))]
        return sparse.hstack(blocks + [self._indicators(table, name) for name in self.categories], "csr", np.float32)

    def _values(self, table: Table, name: str) -> np.ndarray:
        if name in self.dates:
            return read_days(table, name, self.missing, self.dates[name])[0]
        values = read_quantities(table, name, self.missing)
        check_currency(table, name, self.currencies.get(name))
        return table.rounded(name, values) if self.version == 1 else values

    def note_unknown(self, tables: Iterable[Table]) -> None:
        """Says which categories in the chunks of a table to predict weren't learned, and so count as gaps."""
        unknown: dict[str, Counter[str]] = defaultdict(Counter)
        for table in tables:
            for name in self.categories:
                found, positions = self._columns_of_labels(table, name)
                unknown[name] += count_labels([[x for x in some if some[x] is None] for some in found], positions)
        for name, counts in unknown.items():
            if listed := [f"{excerpt(label)} in {rows:,}" for label, rows in counts.most_common(MOST_LISTED)]:
                more = f", and {len(counts) - MOST_LISTED:,} more values" * (len(counts) > MOST_LISTED)
                log.warning(
                    f"Column {name!r} has values that training saw too seldom or never, which count as gaps: "
                    f"{', '.join(listed)} of the rows{more}. It knows {excerpt(', '.join(self.categories[name]))}."
                )

    def _indicators(self, table: Table, name: str) -> csr_array:
        from scipy import sparse

        found, positions = self._columns_of_labels(table, name)
        ones = [(row, column) for row, some in enumerate(found) for column in {*some.values()} if column is not None]
        rows, columns = np.array(ones, np.int64).reshape(-1, 2).T
        shape = len(found), len(self.categories[name])
        return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)[positions]

    def _columns_of_labels(self, table: Table, name: str) -> tuple[list[dict[str, int | None]], np.ndarray]:
        """For each distinct cell, its labels with their columns, or None if unknown; and each row's cell."""
        column_of = {category: column for column, category in enumerate(self.categories[name])}
        alike = Counter(_loosely(key).casefold() for key in column_of)
        near = {_loosely(key): column for key, column in column_of.items() if alike[_loosely(key).casefold()] == 1}

        def column(label: str) -> int | None:
            if self.version == 1:
                return column_of.get(_key_of_version_1(label))
            key = label_key(label)
            return column_of.get(key, column_of.get(as_word(key, column_of), near.get(_loosely(key))))

        if self.version > 1:
            read_labels(table, name, self.missing)  # for its check
        cells, positions = table.distinct(name)
        at_spaces, found = not any(" " in category for category in column_of), []
        for cell, filled in zip(cells, without_gaps(cells, self.missing), strict=True):
            columns = {x: column(x) for x in (lists.items(cell, at_spaces) if name in self.lists else [cell])}
            is_known = cell in column_of if self.version > 1 else None not in columns.values()  # as NA may be
            found.append(columns if filled or is_known else {})
        return found, positions


def rows_by_key(matrix: csr_array, keys: Sequence[str], wanted: Sequence[str]) -> csr_array:
    """For each of `wanted`, the last row of `matrix` that has that key, or else zeros."""
    from scipy import sparse

    row_of = {key: row for row, key in enumerate(keys)}
    padded = sparse.vstack([matrix, sparse.csr_array((1, matrix.shape[1]))], "csr", np.float32)
    return padded[np.array([row_of.get(key, len(keys)) for key in wanted], np.int64)]


def _mean_and_scale(values: np.ndarray) -> tuple[float, float]:
    """A column that is mostly zeros isn't centred, so that it stays sparse."""
    values = values[~np.isnan(values)]
    if not len(filled := values[values != 0]):
        return 0, 1
    mean, scale = (0, np.sqrt(np.mean(filled**2))) if 2 * len(filled) < len(values) else (values.mean(), values.std())
    return mean, scale if scale > 1e-14 * abs(mean) else 1  # a constant, but for rounding


def _categories(table: Table, name: str, train: np.ndarray, are_lists: bool, missing: Collection[str]) -> list[str]:
    """The commonest first."""
    cells, positions = read_labels(table, name, missing)
    listed = labels_in(cells, are_lists, missing)
    keys = label_keys(set().union(*listed))
    counts = count_labels([sorted({keys[label] for label in labels}) for labels in listed], positions[train])
    recurring = [category for category, rows in counts.most_common(MAX_CATEGORIES) if rows > 1]
    if not recurring or (len(counts) > 20 and 2 * len(counts) > counts.total()):
        log.warning(f"Column {name!r} is not used as a feature, since its values hardly recur.")
        return []
    return recurring


def _loosely(key: str) -> str:
    """Without spacing or letter case. Symbols such as Co, M and c1ccccc1 keep their case, but US is us."""
    key = re.sub(r"[\s_]+|(?<=[^\W\d])-(?=[^\W\d])", "", key)
    is_symbol = len(key) == 1 or (len(key) == 2 and key.istitle()) or any(map(str.isdigit, key))
    return key if is_symbol else key.casefold()


def _key_of_version_1(label: str) -> str:
    return label if len(label) < 2 else (unicodedata.normalize("NFKC", label).rstrip(".").casefold() or label)
