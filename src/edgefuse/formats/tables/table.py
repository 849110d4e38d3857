"""The cells of a table, or of some of its rows."""

from __future__ import annotations

import json
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from edgefuse.formats.files import DataError, File, excerpt
from edgefuse.formats.tables import numbers
from edgefuse.formats.tables.names import not_one_column, positions_named

Column: TypeAlias = list[str] | np.ndarray | pa.Array | pa.ChunkedArray


@dataclass(frozen=True)
class Style:
    """How a file is laid out. All the tables cut from one file share it, and so read their numbers alike."""

    has_header: bool = True
    delimiter: str | None = None  # None unless the file is text
    first_line: int = 1  # of the header or, without one, of the first row
    preamble: Sequence[str] = ()  # the lines above that
    decimal_marks: dict[str, str] = field(default_factory=dict)  # by column, as far as they are known
    currencies: dict[str, str] = field(default_factory=dict)  # likewise


class Table:
    """Named columns, with the `file` and the `lines` that their rows come from.

    `table[name]` is a column as stripped strings; the name may be in any letter case, or a position from "1". `cells`
    has all columns as the file spells them, and `data` as a `pyarrow.Table`, in which Parquet's keep their types.
    """

    def __init__(
        self, file: File, lines: ArrayLike, cells: Mapping[str, Column] | pa.Table, style: Style | None = None
    ) -> None:
        self.file = file
        self.lines = np.asarray(lines, np.int64)  # where each row starts
        self.data = cells if isinstance(cells, pa.Table) else pa.table({x: as_arrow(cells[x]) for x in cells})
        self.style = style or Style()

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return self._has_exactly(name) or bool(positions_named(self.names, name))

    def __getitem__(self, name: str) -> list[str]:
        return tidied(as_strings(self.column(name)))

    def __repr__(self) -> str:
        return f"Table({str(self.file)!r}, {len(self)} rows, columns {excerpt(', '.join(self.names))})"

    @property
    def names(self) -> list[str]:
        return self.data.schema.names

    @property
    def has_header(self) -> bool:
        return self.style.has_header

    @cached_property
    def cells(self) -> dict[str, list[str]]:
        return {name: as_strings(self.column(name)) for name in self.names}

    def name_of(self, name: str) -> str:
        """The file's own spelling of a column's name."""
        if self._has_exactly(name):
            return name
        if len(found := positions_named(self.names, name)) != 1:
            raise DataError(self.file, None, not_one_column(self.names, name, self.has_header))
        return self.names[found[0]]

    def error(self, row: int, cause: str) -> DataError:
        return DataError(self.file, self.lines[row], cause)

    def take(self, rows: slice | ArrayLike) -> Table:
        """The rows of a slice, of a mask or with these ids."""
        if isinstance(rows, slice):
            return Table(self.file, self.lines[rows], self.data[rows], self.style)
        ids = np.arange(len(self))[np.asarray(rows) if np.size(rows) else []]
        # Arrow's `take` joins a column's chunks, which overflows with 2 GB of text. A filter doesn't.
        kept, order = np.unique(ids, return_inverse=True)
        data = self.data.filter(np.isin(np.arange(len(self)), kept)) if self.data.num_columns else self.data
        is_in_order = np.array_equal(kept, ids) or not data.num_columns
        return Table(self.file, self.lines[ids], data if is_in_order else data.take(order), self.style)

    def select(self, names: Sequence[str]) -> Table:
        return Table(self.file, self.lines, self.data.select([*dict.fromkeys(map(self.name_of, names))]), self.style)

    def column(self, name: str) -> pa.ChunkedArray:
        """A column as the file has it, as an Arrow array."""
        return self.data.column(self.name_of(name))

    def text(self, name: str) -> pa.ChunkedArray:
        """As `table[name]`, but an Arrow array."""
        text = as_text(self.column(name))
        if pc.all(pc.string_is_ascii(text), min_count=0).as_py():
            return pc.ascii_trim_whitespace(text)
        return pa.chunked_array([tidied(chunk.to_pylist()) for chunk in text.chunks], pa.string())

    def distinct(self, name: str) -> tuple[list[str], np.ndarray]:
        """The distinct cells of `table[name]`, and each row's position among them."""
        column = self.column(name)
        encoded = (
            column if pa.types.is_dictionary(column.type) else as_text(column).dictionary_encode()
        ).combine_chunks()
        spellings = [*tidied(as_strings(encoded.dictionary)), ""]
        indices = encoded.indices.cast(pa.int64()).fill_null(len(spellings) - 1).to_numpy()
        used, merged = np.flatnonzero(np.bincount(indices)).tolist(), np.zeros(len(spellings), np.int64)
        positions: dict[str, int] = {}
        merged[used] = [positions.setdefault(spellings[index], len(positions)) for index in used]
        return list(positions), merged[indices]

    def numbers(self, name: str, missing: Collection[str] = ()) -> np.ndarray:
        """A column as float64, with NaN for its gaps. `missing` are further spellings of a gap, such as "-999"."""
        values = self._floats(name := self.name_of(name), missing)
        values = np.where(numbers.among(values, missing), np.nan, values) if missing else np.require(values, None, "W")
        if (is_bad := np.isinf(values)).any():
            row, mark = int(is_bad.argmax()), self.style.decimal_marks.get(name, ".")
            got = excerpt(self[name][row])
            raise self.error(row, f"expected a number such as 1234{mark}5 in column {name!r}, got {got}")
        return values

    def matrix(self, names: Sequence[str]) -> np.ndarray:
        """These columns as float32, [rows, columns], with NaN for their gaps."""
        matrix = np.empty((len(self), len(names)), np.float32)
        for first in range(0, len(names), 32):  # columns are transposed a few at a time, which stays in the cache
            columns = [self.rounded(name, self.numbers(name)) for name in names[first : first + 32]]
            matrix[:, first : first + 32] = np.array(columns).T
        return matrix

    def rounded(self, name: str, values: np.ndarray) -> np.ndarray:
        """Values that come from this column as float32, or an error if one is too large."""
        with np.errstate(over="ignore"):
            values = values.astype(np.float32)
        if (is_large := np.isinf(values)).any():
            row = int(is_large.argmax())
            raise self.error(row, f"{excerpt(self[name][row])} in column {name!r} is too large for a 32-bit float")
        return values

    def _has_exactly(self, name: str) -> bool:
        return self.data.schema.get_field_index(name) >= 0

    def _floats(self, name: str, missing: Collection[str]) -> np.ndarray:
        """With infinity for what is no number."""
        column = self.column(name)
        if has_numeric_type(column):
            return column.cast(pa.float64(), safe=False).to_numpy()
        column, known = as_text(column), self.style.decimal_marks
        may_be_comma = known[name] == "," if name in known else self.style.delimiter == ";"
        if may_be_comma or (values := numbers.plain_floats(column)) is None:
            column = self._without_currency(name, column)
            return numbers.parse(column, self._decimal_mark(name, column), missing)
        if name not in known and (values[:1000] > np.floor(values[:1000])).any():
            known[name] = "."
        return values

    def _without_currency(self, name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
        known = self.style.currencies
        currency = known.get(name) or numbers.currency_in(column)
        return numbers.without_currency(column, known.setdefault(name, currency)) if currency else column

    def _decimal_mark(self, name: str, column: pa.ChunkedArray) -> str:
        """The mark that the column's own numbers show or, where all are like 1,234, that the other columns do."""
        known = self.style.decimal_marks
        if name in known or (first := next(numbers.marked_numbers(column), None)) is None:
            return known.get(name, ".")
        if not (mark := numbers.decimal_mark(column)):
            row, cell = first
            mark = "," if "," in cell else "."
            may_be_thousands = mark == "," or self.style.delimiter == ";" or name in self.style.currencies
            if may_be_thousands and self._marks_shown() != {mark}:
                cause = "could mean thousands or decimals; for decimals add a 0, and for thousands drop the separator"
                raise self.error(row, f"{cell!r} in column {name!r} {cause}")
        return known.setdefault(name, mark)

    def _marks_shown(self) -> set[str]:
        known = set(self.style.decimal_marks.values())
        return known or {mark for column in self.data.columns if (mark := numbers.decimal_mark(as_text(column)))}


def category_column(indices: ArrayLike, categories: Sequence[str]) -> pa.Array:
    """A column whose cells are `categories[index]`, with a gap for -1."""
    indices = np.asarray(indices, np.int64)
    return pa.DictionaryArray.from_arrays(indices, pa.array(categories, pa.string()), mask=indices < 0)


def has_numeric_type(column: pa.ChunkedArray) -> bool:
    return pa.types.is_integer(column.type) or pa.types.is_floating(column.type)


def as_arrow(column: Column) -> pa.Array | pa.ChunkedArray:
    if isinstance(column, list):
        return pa.array(column, pa.string())
    return pa.array(column, from_pandas=True) if isinstance(column, np.ndarray) else column


def as_text(column: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    """Values of any type spelled as text, with "" for a null."""
    if pa.types.is_boolean(column.type):
        column = pc.if_else(column, "True", "False")
    with suppress(pa.ArrowNotImplementedError, pa.ArrowInvalid):
        text = column.cast(pa.string())
        return text.fill_null("") if text.null_count else text
    cells = ["" if x is None else json.dumps(x, ensure_ascii=False, default=str) for x in column.to_pylist()]
    return pa.chunked_array([cells], pa.string())  # of lists, structs or bytes


def as_strings(column: Column) -> list[str]:
    return column if isinstance(column, list) else as_text(column).to_pylist()


def tidied(cells: Sequence[str]) -> list[str]:
    """Stripped, and with each accent joined to its letter, so that cells that look the same are."""
    stripped = list(map(str.strip, cells))
    if unicodedata.is_normalized("NFC", " ".join(stripped)):
        return stripped
    return [unicodedata.normalize("NFC", cell) for cell in stripped]
