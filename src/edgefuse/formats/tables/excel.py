"""Excel workbooks."""

import datetime
import io
import math
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from edgefuse.common.extras import require
from edgefuse.formats.files import DataError, File, blaming, open_bytes
from edgefuse.formats.tables.headers import SAMPLE, FindStart, Row, column_names, rows_near_header
from edgefuse.formats.tables.sheet import Sheet
from edgefuse.formats.tables.table import Column, Style, Table, as_strings

MOST_ROWS, MOST_COLUMNS, LONGEST_CELL = 1_048_576, 16_384, 32_767  # Excel's limits

_ESCAPED = re.compile(r"_x(?![Dd][89A-Fa-f])([0-9A-Fa-f]{4})_")  # how a workbook spells what XML can't hold
_TO_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d*[1-9])?")


class _Uncomputed(str):
    """The address of a formula that has no value."""


class ExcelSheet(Sheet):
    """The first visible sheet with the most wanted names in its header."""

    def __init__(self, file: File, find_start: FindStart) -> None:
        sheets = [(list(islice(rows, SAMPLE)), rows) for rows in _visible_sheets(file)]
        found = [(find_start(sample), sample, rest) for sample, rest in sheets if sample]
        if not found:
            raise DataError(file, None, "the workbook is empty")
        start, sample, rest = max(found, key=lambda one: (one[0].matches, len(one[1]) > 1 and one[1][-1].extent > 1))
        self._rows = chain(sample[start.row + start.is_header :], rest)
        self._margin = min(row.indent for row in sample[start.row :]) if start.is_header else 0
        header = [name.strip() for name in column_names(sample, start)][self._margin :]
        preamble = [" ".join(row.cells).strip() for row in sample[: start.row]]
        style = Style(start.is_header, None, sample[start.row].line, preamble)
        super().__init__(file, header, style, rows_near_header(sample, start))

    def chunks(self) -> Iterator[Table]:
        return self.from_rows(map(self._checked, self._rows))

    def _checked(self, row: Row) -> Row:
        """Without the empty columns to the left of the table."""
        if formula := next((cell for cell in row.cells if isinstance(cell, _Uncomputed)), None):
            cause = f"the formula in cell {formula} was never computed; open the file in a spreadsheet and save it"
            raise DataError(self.file, row.line, cause)
        if "".join(row.cells[: self._margin]).strip():
            raise DataError(self.file, row.line, "the row has a cell to the left of the table")
        return Row(row.line, row.cells[self._margin :])


def _visible_sheets(file: File) -> list[Iterator[Row]]:
    openpyxl = require("openpyxl", "tables")
    with open_bytes(file) as stream:
        packed = io.BytesIO(stream.read())
    with blaming(file, "an Excel workbook"):
        book = openpyxl.load_workbook(packed, read_only=True)
        archive = zipfile.ZipFile(packed)
        # XlsxWriter stores 0 for each formula, and asks the spreadsheet to compute them all.
        is_stale = any(b'fullCalcOnLoad="1"' in archive.read(x) for x in archive.namelist() if "workbook" in x)

    def rows(sheet: Any) -> Iterator[Row]:
        """openpyxl gives either formulas or their values, so a sheet is read twice as far as it has formulas."""
        computed = None
        with blaming(file, "an Excel workbook"):
            for line, cells in _numbered_rows(sheet):
                texts = list(map(_as_text, cells))
                if formulas := [position for position, cell in enumerate(cells) if cell.data_type == "f"]:
                    computed = computed or _numbered_rows(
                        openpyxl.load_workbook(packed, read_only=True, data_only=True)[sheet.title]
                    )
                    values = next(found for other, found in computed if other == line)
                    for position in formulas:
                        texts[position] = _result_as_text(values[position], is_stale)
                if (row := Row(line, texts)).extent:
                    yield row

    return [rows(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"]


def _numbered_rows(sheet: Any) -> Iterator[tuple[int, Any]]:
    sheet.reset_dimensions()  # some programs store a false size
    for line, cells in enumerate(sheet.iter_rows(), 1):
        if line > MOST_ROWS:
            raise ValueError(f"a sheet has at most {MOST_ROWS:,} rows")
        yield line, cells


def _result_as_text(cell: Any, is_stale: bool) -> str:
    """A formula whose result is empty text has no value either, but has the type of text."""
    is_uncomputed = cell.data_type == "n" and (cell.value is None or (is_stale and cell.value == 0))
    return _Uncomputed(cell.coordinate) if is_uncomputed else _as_text(cell)


def _as_text(cell: Any) -> str:
    match cell.value:
        case None:
            return ""
        case str(text):
            return _ESCAPED.sub(lambda code: chr(int(code[1], 16)), text) if "_x" in text else text
        case bool(truth):
            return str(truth)
        case int() | float() as number if float(number).is_integer() and abs(number) < 1e18:
            padded = not cell.number_format.strip("0")  # 7 shown as 007
            return f"{int(number):0{len(cell.number_format) if padded else 1}}"
        case float(number) if 1e-15 < abs(number) < 1e-4:  # as it was typed, should it be an id
            return np.format_float_positional(number)
        case datetime.datetime() as moment:
            return str(moment).removesuffix(" 00:00:00")
        case other:
            return str(other)


def _as_values(column: Column) -> list[Any]:
    """A float32 goes by its text, or 0.1 would show as 0.100000001490116."""
    return column.astype(str).astype(float).tolist() if isinstance(column, np.ndarray) else as_strings(column)


@contextmanager
def excel_writer(draft: Path, file: Path) -> Iterator[Any]:
    openpyxl = require("openpyxl", "tables")
    book = openpyxl.Workbook(write_only=True)
    sheet, written = book.create_sheet(), 0

    def as_cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value if math.isfinite(value) else None if math.isnan(value) else str(value)
        if len(value) <= 15 and value != "-0" and _PLAIN_NUMBER.fullmatch(value):  # Excel keeps 15 digits
            return float(value) if "." in value else int(value)
        if len(text := _TO_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", value)) > LONGEST_CELL:
            raise DataError(file, written, f"Excel holds {LONGEST_CELL:,} characters in a cell; write a .csv file")
        cell = openpyxl.cell.WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # or "=1+1" would be stored as a formula
        return cell if text else None

    def write(columns: Mapping[str, Column]) -> None:
        nonlocal written
        values = list(map(_as_values, columns.values()))
        for row in chain([] if written else [list(columns)], zip(*values, strict=True)):
            if (written := written + 1) > MOST_ROWS or len(row) > MOST_COLUMNS:
                cause = f"Excel holds {MOST_ROWS:,} rows of {MOST_COLUMNS:,} columns; write a .csv or .parquet file"
                raise DataError(file, None, cause)
            sheet.append(list(map(as_cell, row)))

    try:
        yield write
    finally:
        book.save(packed := io.BytesIO())  # after an error too, as that removes openpyxl's own temporary file
    draft.write_bytes(packed.getbuffer())  # on a full disk, openpyxl would leave its archive open
