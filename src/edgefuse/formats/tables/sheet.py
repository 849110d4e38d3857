"""What the formats have in common: named columns, then rows in chunks."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgefuse.formats.files import DataError, File
from edgefuse.formats.tables.headers import Row
from edgefuse.formats.tables.names import distinct
from edgefuse.formats.tables.table import Style, Table

CELLS_PER_CHUNK = 2**18
MOST_COLUMNS = 100_000


class Sheet(ABC):
    """An open table, whose rows can be read once."""

    def __init__(self, file: File, header: list[str], style: Style, near_header: Sequence[Row] = ()) -> None:
        if len(header) > MOST_COLUMNS:
            raise DataError(file, style.first_line, f"there are {len(header):,} columns; the limit is {MOST_COLUMNS:,}")
        self.file, self.style, self.near_header = file, style, list(near_header)
        self.rename(header)

    def rename(self, header: list[str]) -> None:
        self.header, self.names = header, distinct(header)

    @abstractmethod
    def chunks(self) -> Iterator[Table]: ...

    @property
    def rows_per_chunk(self) -> int:
        return max(CELLS_PER_CHUNK // len(self.names), 1)

    def from_columns(self, lines: np.ndarray, cells: pa.Table) -> Table:
        """A chunk of text, without blank rows and those that repeat the header, as where files were joined."""
        first = pc.utf8_trim_whitespace(cells.column(0))
        blank = [""] * len(self.names)
        unwanted = [blank, self.header] if self.style.has_header and len(self.names) > 1 else [blank]
        dropped = np.concatenate([_rows_equal_to(row, first, cells) for row in unwanted])
        table = Table(self.file, lines, cells, self.style)
        return table.take(np.delete(np.arange(len(table)), dropped)) if len(dropped) else table

    def from_rows(self, rows: Iterable[tuple[int, list[str]]]) -> Iterator[Table]:
        """Chunks of rows that come with their lines."""
        width, rows = len(self.names), iter(rows)
        while True:
            lines, cells = [], []
            for line, row in islice(rows, self.rows_per_chunk):
                lines.append(line)
                cells += row if len(row) == width else self._fit(Row(line, row))
            if not lines:
                return
            columns = [pa.array(cells[column::width], pa.string()) for column in range(width)]
            yield self.from_columns(np.array(lines), pa.table(columns, self.names))

    def _fit(self, row: Row) -> list[str]:
        """Empty cells at a row's end may be left out, or be too many. Between spaces, no one can tell which are."""
        width, delimiter = len(self.names), self.style.delimiter
        if row.extent > width or (delimiter == " " and 0 < row.extent < width):
            others = "the header" if self.style.has_header else "the other rows"
            hint = f"; quote cells that hold {delimiter!r}" if delimiter and row.extent > width else ""
            count = f"{row.extent} cell{'s' * (row.extent > 1)}"
            raise DataError(self.file, row.line, f"the row has {count} and {others} {width}{hint}")
        return row.cells[:width] + [""] * (width - len(row.cells))


def _rows_equal_to(row: list[str], first: pa.ChunkedArray, cells: pa.Table) -> np.ndarray:
    """`first` is the first column, stripped."""
    found = pc.indices_nonzero(pc.equal(first, row[0]))
    for position in range(1, len(row)):
        if not len(found):
            break
        found = found.filter(pc.equal(pc.utf8_trim_whitespace(cells.column(position).take(found)), row[position]))
    return found.to_numpy().astype(np.int64)
