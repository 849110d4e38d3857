"""Named columns of a CSV or TSV file."""

import csv
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from edgefuse.data.files import DataError, File, excerpt, read_lines

DELIMITERS = ",;\t|"
MISSING = {"", "na", "n/a", "#n/a", "nan", "null"}
HEADER_WITHIN = 20  # lines, which leaves room for a title above it

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class Table:
    file: File
    lines: list[int]  # where each row starts
    columns: dict[str, list[str]]
    decimal_marks: str = "."  # those that a file of this kind may use

    def numbers(self, name: str) -> np.ndarray:
        """A column as floats, with NaN for its gaps."""
        cells = [cell.replace("−", "-") for cell in self.columns[name]]
        mark = self._decimal_mark(name, cells)
        values = np.full(len(cells), np.nan)
        for row, cell in enumerate(cells):
            if cell.lower() in MISSING:
                continue
            readable = _NUMBER.fullmatch(cell) and ("," if mark == "." else ".") not in cell
            if not readable or not math.isfinite(value := float(cell.replace(",", "."))):
                cause = f"expected a number such as 1234{mark}5 in column {name!r}, got {excerpt(cell)}"
                raise DataError(self.file, self.lines[row], cause)
            values[row] = value
        return values

    def _decimal_mark(self, name: str, cells: list[str]) -> str:
        """The mark of the first number in which it can't be a thousands separator."""
        marked = [row for row, cell in enumerate(cells) if _NUMBER.fullmatch(cell) and ("," in cell or "." in cell)]
        for row in marked:
            if not _MAYBE_THOUSANDS.fullmatch(cells[row]):
                return "," if "," in cells[row] else "."
        for row in marked:
            if "," in cells[row] or self.decimal_marks != ".":
                cause = f"{cells[row]!r} in column {name!r} could mean thousands or decimals; for decimals, add a 0"
                raise DataError(self.file, self.lines[row], cause)
        return "."


def read_table(file: File, names: Sequence[str]) -> Table:
    """The columns with these names, in any letter case, stripped. Blank rows are skipped."""
    header_line, delimiter, header = _find_header(file, names)
    positions = {name: header.index(column_key(name)) for name in names}
    table = Table(file, [], {name: [] for name in names}, ".," if delimiter == ";" else ".")
    for line, cells in _rows(file, delimiter, header_line):
        if any(cells[len(header) :]):
            cause = f"the row has {len(cells)} cells and the header {len(header)}; quote cells that hold {delimiter!r}"
            raise DataError(file, line, cause)
        table.lines.append(line)
        for name, position in positions.items():
            table.columns[name].append(cells[position] if position < len(cells) else "")
    if not table.lines:
        raise DataError(file, header_line, "there are no rows below the header")
    return table


def column_key(name: str) -> str:
    return " ".join(name.split()).casefold()


def _find_header(file: File, names: Sequence[str]) -> tuple[int, str, list[str]]:
    """The first line that holds all the names under some delimiter."""
    wanted = [column_key(name) for name in names]
    candidates = [
        (number, delimiter, [column_key(cell) for cell in next(csv.reader([line[:100_000]], delimiter=delimiter))])
        for number, line in islice(read_lines(file), HEADER_WITHIN)
        for delimiter in DELIMITERS
    ]
    if not candidates:
        raise DataError(file, None, "the file is empty")
    number, delimiter, header = max(candidates, key=lambda found: sum(key in found[2] for key in wanted))
    for name, key in zip(names, wanted, strict=True):
        if header.count(key) != 1:
            found = f"{header.count(key)} among {excerpt(', '.join(header), 300)}"
            raise DataError(file, number, f"expected one column named {name!r}, found {found}")
    while not header[-1]:
        header.pop()
    return number, delimiter, header


def _rows(file: File, delimiter: str, header_line: int) -> Iterator[tuple[int, list[str]]]:
    """The rows below the header that aren't blank, each with the line that it starts on."""
    lines = (line for _, line in islice(read_lines(file), header_line, None))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    start = header_line + 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield start, cells
            start = header_line + reader.line_num + 1
    except csv.Error as error:
        raise DataError(file, start, f"check the row's quotation marks: {error}") from None
