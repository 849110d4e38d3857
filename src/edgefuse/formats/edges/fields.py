"""Columns as the fields of a graph: numbers as they are, and text as positions in a list of its values."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from edgefuse.formats.edges.ids import plain_numbers
from edgefuse.formats.files import DataError
from edgefuse.formats.tables import Table
from edgefuse.formats.tables.contents import Contents, contents_of

_EXACT_IN_FLOAT32, _EXACT_IN_FLOAT64 = 2**24, 2**53


class Field(NamedTuple):
    values: np.ndarray
    categories: list[str] | None = None  # for text, of which `values` are positions; -1 stands for an empty cell

    def take(self, rows: np.ndarray) -> "Field":
        return Field(self.values[rows], self.categories)

    def spread(self, rows: np.ndarray, count: int) -> "Field":
        """As these rows of `count`. The others are gaps."""
        values = np.empty_like(self.values)
        if len(rows) < count:
            gap = np.nan if self.categories is None else -1
            values = np.full((count, *values.shape[1:]), gap, object if _has_long_integers(self.values) else None)
        values[rows] = self.values
        return numeric_field(values) if self.categories is None else Field(values, self.categories)


Fields = dict[str, Field]


def numeric_field(values: np.ndarray) -> Field:
    """Floats become float32, unless they are so large that it would lose whole units, as of timestamps.

    Python's numbers stand for integers that a float would round. If int64 can't hold them all, they become text.
    """
    if values.dtype == object:
        cells = ["" if x != x else str(int(x) if x % 1 == 0 else x) for x in values.tolist()]
        try:
            return Field(np.array(list(map(int, cells)), np.int64))
        except (ValueError, OverflowError):
            positions = _numbering()
            return Field(np.array([positions[cell] for cell in cells], np.int64), list(positions)[1:])
    fits = values.dtype.kind == "f" and not (np.isfinite(values) & (np.abs(values) > _EXACT_IN_FLOAT32)).any()
    return Field(values.astype(np.float32) if fits else values)


def series_field(column: Any) -> Field:
    """Of a pandas Series: numbers and arrays of them as numbers, and all else as text."""
    import pandas  # slow to import

    is_whole = pandas.api.types.infer_dtype(column) == "integer"
    if is_whole and column.hasnans and column.dropna().abs().max() > _EXACT_IN_FLOAT64:
        return numeric_field(column.to_numpy(object, na_value=np.nan))
    column = column.infer_objects()
    if column.dtype.kind in "biuf":
        values = column.to_numpy(float, na_value=np.nan) if column.hasnans else column.to_numpy()
        return numeric_field(np.array(values))
    if len(column) and isinstance(column.iloc[0], list | np.ndarray | Tensor):
        return numeric_field(np.stack(column.tolist()))
    text = pandas.Categorical(column)
    return Field(text.codes.astype(np.int64), list(map(str, text.categories)))


class FieldReader:
    """One column of a file, chunk after chunk. Unless told, its first values decide whether it holds numbers."""

    def __init__(self, name: str, is_numeric: bool | None = None) -> None:
        self.name, self.is_numeric = name, is_numeric
        self._parts: list[np.ndarray] = []
        self._positions = _numbering()

    def add(self, table: Table) -> None:
        if self.is_numeric is None:
            try:
                contents = contents_of(table, self.name)
            except DataError:  # a vector or a list, which is kept as text
                contents = Contents.TEXT
            if contents is Contents.EMPTY:
                self._parts.append(np.full(len(table), np.nan))
                return
            self.is_numeric = contents is Contents.NUMBERS
            if not self.is_numeric:
                self._parts = [np.full(len(part), -1) for part in self._parts]
        if self.is_numeric:
            self._parts.append(self._numbers(table))
        else:
            cells, rows = table.distinct(self.name)
            self._parts.append(np.array([self._positions[cell] for cell in cells], np.int64)[rows])

    def field(self, as_floats: bool = False) -> Field:
        parts = [np.empty(0, np.int64), *self._parts]
        would_round = any(x.dtype == float for x in parts) and any(map(_has_long_integers, parts))
        values = np.concatenate(parts, dtype=object if would_round else None)
        if self.is_numeric is False:
            return Field(values, list(self._positions)[1:])
        if as_floats:
            return numeric_field(values.astype(float))
        is_whole = values.dtype == float and ((values == np.rint(values)) & (abs(values) <= _EXACT_IN_FLOAT64)).all()
        return numeric_field(values.astype(np.int64) if is_whole else values)

    def _numbers(self, table: Table) -> np.ndarray:
        if (whole := plain_numbers(table.column(self.name))) is not None:
            return whole
        values = table.numbers(self.name)
        if not (np.abs(values) >= _EXACT_IN_FLOAT64).any():
            return values
        cells = zip(table[self.name], values.tolist(), strict=True)
        exact = [int(cell) if re.fullmatch(r"[+-]?\d+", cell) else value for cell, value in cells]
        return np.array(exact, object) if any(isinstance(x, int) for x in exact) else values


def field_names(names: Iterable[str]) -> list[str]:
    """In lower case, unless only their case tells them apart."""
    names = list(names)
    keys = [name.lower() for name in names]
    return keys if len(set(keys)) == len(keys) else names


def _numbering() -> dict[str, int]:
    """Gives each new text the next position."""
    return defaultdict(count().__next__, {"": -1})


def _has_long_integers(values: np.ndarray) -> bool:
    return values.dtype == np.int64 and values.ndim == 1 and bool((np.abs(values) > _EXACT_IN_FLOAT64).any())
