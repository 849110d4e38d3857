"""What the formats have in common: named columns, then rows in chunks."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from edgefuse.data.files import DataError, File
from edgefuse.data.tables.headers import Row
from edgefuse.data.tables.names import distinct
from edgefuse.data.tables.table import Style, Table

CELLS_PER_CHUNK = 2**18


class Sheet(ABC):
    """An open table, whose rows can be read once."""

    def __init__(self, file: File, header: list[str], style: Style) -> None:
        self.file, self.style = file, style
        self.rename(header)

    def rename(self, header: list[str]) -> None:
        self.header, self.names = header, distinct(header)

    @abstractmethod
    def chunks(self) -> Iterator[Table]: ...

    @property
    def rows_per_chunk(self) -> int:
        return max(CELLS_PER_CHUNK // len(self.names), 1)

    def from_columns(self, lines: np.ndarray, columns: Iterable[list[str]]) -> Table:
        """A chunk, without blank rows and those that repeat the header, as where files were joined."""
        table = Table(self.file, lines, dict(zip(self.names, columns, strict=True)), self.style)
        unwanted = [[""] * len(self.names)] + [self.header] * (self.style.has_header and len(self.names) > 1)
        dropped = [row for cells in unwanted for row in _rows_equal_to(cells, table)]
        return table.take(np.delete(np.arange(len(table)), dropped)) if dropped else table

    def from_rows(self, rows: Iterable[Row]) -> Table:
        width, kept = len(self.names), list(rows)
        cells = list(chain.from_iterable(row.cells if len(row.cells) == width else self._fit(row) for row in kept))
        return self.from_columns(np.array([row.line for row in kept]), (cells[i::width] for i in range(width)))

    def _fit(self, row: Row) -> list[str]:
        """Empty cells at a row's end may be left out, or be too many. Between spaces, no one can tell which are."""
        width, delimiter = len(self.names), self.style.delimiter
        if row.extent > width or (delimiter == " " and 0 < row.extent < width):
            others = "the header" if self.style.has_header else "the other rows"
            hint = f"; quote cells that hold {delimiter!r}" if delimiter and row.extent > width else ""
            count = f"{row.extent} cell{'s' * (row.extent > 1)}"
            raise DataError(self.file, row.line, f"the row has {count} and {others} {width}{hint}")
        return row.cells[:width] + [""] * (width - len(row.cells))


def _rows_equal_to(wanted: list[str], table: Table) -> list[int]:
    first, *others = table.cells.values()
    first = list(map(str.strip, first))
    rows = [row for row, cell in enumerate(first) if cell == wanted[0]] if wanted[0] in first else []
    for cell, column in zip(wanted[1:], others, strict=True):
        if not (rows := [row for row in rows if column[row].strip() == cell]):
            break
    return rows
