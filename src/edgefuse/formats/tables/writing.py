"""Writing a table in chunks, so that the file is whole or absent, and so that text stays text in a spreadsheet."""

import csv
import gzip
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from edgefuse.common.atomic import replacing
from edgefuse.formats.files import PARQUET, DataError, PathLike, suffix_of
from edgefuse.formats.tables.excel import excel_writer
from edgefuse.formats.tables.formulas import escaped
from edgefuse.formats.tables.names import distinct
from edgefuse.formats.tables.parquet import parquet_writer
from edgefuse.formats.tables.table import Column, Table, as_strings

Write = Callable[[Mapping[str, Column]], None]

_BINARY_WRITERS = dict.fromkeys(PARQUET, parquet_writer) | {".xlsx": excel_writer}
_DELIMITERS = {".csv": ",", ".txt": ",", "": ",", ".tsv": "\t", ".tab": "\t"}  # /dev/stdout has no suffix


class TableWriter:
    """An open file, as `write_table` gives it."""

    def __init__(self, write: Write) -> None:
        self._write = write
        self.names: list[str] | None = None

    def write(self, columns: Mapping[str, np.ndarray | Sequence[Any]], beside: Table | None = None) -> None:
        """Add rows: those of `beside`, if given, with `columns` to their right. NaN and None are left empty."""
        given = {} if beside is None else {name: beside.column(name) for name in beside.names}
        names = distinct([*given, *columns])
        values = [*given.values(), *map(_as_column, columns.values())]
        if self.names not in (None, names):
            raise ValueError(f"expected the columns {self.names} as before, got {names}")
        if len(lengths := {len(column) for column in values}) > 1:
            raise ValueError(f"expected columns of one length, got lengths {sorted(lengths)}")
        self.names = names
        self._write(dict(zip(names, values, strict=True)))


@contextmanager
def write_table(path: PathLike) -> Iterator[TableWriter]:
    """Open a .csv, .tsv, .parquet or .xlsx file for `write(columns, beside=None)`, which adds rows.

    Text is gzipped if the name ends in .gz. The file appears when the block ends, unless it ends by an error.

    >>> with ef.data.write_table("out.csv") as out:
    ...     out.write({"id": ["@ann", "007"], "score": [0.5, None]})
    >>> ef.data.read_table("out.csv", ["id"]).cells
    {'id': ['@ann', '007'], 'score': ['0.5', '']}
    """
    file = Path(path).expanduser()
    opener = _BINARY_WRITERS.get(file.suffix.lower())
    if opener is None and suffix_of(file) not in _DELIMITERS:
        raise DataError(file, None, "unknown suffix; name a .csv, .tsv, .csv.gz, .parquet or .xlsx file")
    check_place(file)
    with replacing(file) as draft, (opener or _text_writer)(draft, file) as write:
        yield (writer := TableWriter(write))
        if writer.names is None:
            writer.write({})


def check_place(file: Path) -> None:
    """Refuse a name at which no file can be written."""
    if file.is_dir() or not file.parent.is_dir():
        raise DataError(file, None, "this is a folder" if file.is_dir() else f"there is no folder {file.parent}")


def open_text(draft: Path, file: Path) -> TextIO:
    """The `draft` of a text `file`, open for writing, and gzipped if the file's name says so."""
    opener: Any = gzip.open if file.suffix.lower() == ".gz" else open
    return opener(draft, "wt", encoding="utf-8", newline="")


def as_cells(column: Column) -> list[str]:
    """As text, with "" for a gap."""
    if isinstance(column, np.ndarray):
        return np.where(np.isnan(column), "", column.astype(str)).tolist()
    return as_strings(column)


def _as_column(values: np.ndarray | Sequence[Any]) -> Column:
    """An array of numbers, or else text."""
    if isinstance(values, np.ndarray):
        if values.ndim != 1:
            raise ValueError(f"expected a column with one axis, got shape {values.shape}")
        if values.dtype.kind in "iuf":
            return values
    return ["" if value is None or value != value else str(value) for value in values]


@contextmanager
def _text_writer(draft: Path, file: Path) -> Iterator[Write]:
    with open_text(draft, file) as stream:
        writer = csv.writer(stream, delimiter=_DELIMITERS[suffix_of(file)])
        is_new = True

        def write(columns: Mapping[str, Column]) -> None:
            nonlocal is_new
            if is_new:
                writer.writerow(escaped(list(columns)))
            is_new = False
            writer.writerows(zip(*map(_escaped_cells, columns.values()), strict=True))

        yield write


def _escaped_cells(column: Column) -> list[str]:
    return as_cells(column) if isinstance(column, np.ndarray) else escaped(as_cells(column))
