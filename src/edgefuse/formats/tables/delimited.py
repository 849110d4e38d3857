"""Tables in text, with commas, semicolons, tabs, bars or spaces between their cells."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgefuse.formats.files import LONGEST_LINE, Block, DataError, File, suffix_of
from edgefuse.formats.tables.formulas import unescaped
from edgefuse.formats.tables.headers import (
    SAMPLE,
    FindStart,
    Row,
    Start,
    column_names,
    holds_numbers,
    lower_half,
    rows_near_header,
)
from edgefuse.formats.tables.names import distinct
from edgefuse.formats.tables.numbers import is_number
from edgefuse.formats.tables.sheet import Sheet
from edgefuse.formats.tables.splitting import BlockSplitter, RowSplitter
from edgefuse.formats.tables.table import Style, Table

DELIMITERS = "\t;,| "  # the first wins a tie; a space stands for any run of spaces and tabs


class _Reading(NamedTuple):
    """The top of a file under one delimiter."""

    delimiter: str
    sample: list[Row]
    start: Start

    def plausibility(self) -> tuple[float, ...]:
        first, body = self.sample[self.start.row], lower_half(self.sample[self.start.row :])
        body = [row for row in body if row.cells != ["```"]] or body  # the end of a block of code
        splits = first.extent > 1 and np.mean([len(row.cells) > 1 for row in body]) > 0.7
        numeric = all(is_number(cell) for row in body[:5] for cell in row.cells if cell)
        regular = np.mean([len(row.cells) == len(first.cells) or row.extent == first.extent for row in body])
        return self.start.matches, bool(splits), numeric, self.delimiter != " ", float(regular)

    def splits_names(self, file: File) -> bool:
        """Whether it only cuts names or sentences into words: no column has numbers, and the rows are uneven."""
        if self.delimiter != " " or self.start.matches:
            return False
        widths, body = {len(row.cells) for row in self.sample}, lower_half(self.sample)
        names_delimiter = suffix_of(file) in (".csv", ".tsv")  # then they needn't be uneven
        return (len(widths) > 1 or names_delimiter) and not any(
            holds_numbers(body, i) for i in range(min(max(widths), SAMPLE))
        )


class TextSheet(Sheet):
    """The delimiter is the one under which the top rows look most like a table."""

    def __init__(
        self, file: File, blocks: Iterator[Block], find_start: FindStart, may_be_one_column: bool = False
    ) -> None:
        blocks = _checked(file, blocks)
        number, top = _top(file, blocks)
        samples = {delimiter: _sample(number, top, delimiter) for delimiter in DELIMITERS}
        if _has_only_decimal_commas(samples[" "]):
            del samples[","]
        readings = [_Reading(delimiter, rows, find_start(rows)) for delimiter, rows in samples.items() if rows]
        readings = [reading for reading in readings if not (may_be_one_column and reading.splits_names(file))]
        if not readings:
            raise DataError(file, None, "the file is empty")
        self.delimiter, sample, start = max(readings, key=_Reading.plausibility)
        line = sample[start.row].line
        *preamble, rest = top.split("\n", line - number)
        header = unescaped(column_names(sample, start))
        style = Style(start.is_header, self.delimiter, line, preamble)
        super().__init__(file, header, style, rows_near_header(sample, start))
        self._splitter = RowSplitter(self.delimiter)
        if start.is_header:
            _, end, _ = self._splitter.split(rest, 0)
            line, rest = line + rest.count("\n", 0, end), rest[end:]
        self._blocks = chain([(line, rest)], blocks)
        self._unnamed = [] if self.delimiter == " " else [""] * (len(sample[-1].cells) - len(header))  # at the right
        self._unfinished: Block | None = None  # a row whose quoted cell goes on in the next block

    def chunks(self) -> Iterator[Table]:
        splitter = BlockSplitter(self.delimiter, distinct([*self.names, *self._unnamed]))
        for number, text in self._blocks:
            if self._unfinished:
                number, text, self._unfinished = self._unfinished[0], self._unfinished[1] + text, None
            if (found := splitter.split(text)) and (cells := self._named_columns(found[1])) is not None:
                chunks = iter([self.from_columns(number + found[0], cells)])
            else:
                chunks = self.from_rows(self._rows(number, text, may_go_on=True))
            yield from map(_without_escapes, chunks) if "'" in text else chunks
        if self._unfinished:
            yield from map(_without_escapes, self.from_rows(self._rows(*self._unfinished, may_go_on=False)))

    def _named_columns(self, cells: pa.Table) -> pa.Table | None:
        """None if another column is filled."""
        others = range(len(self.names), cells.num_columns)
        if any(pc.max(pc.binary_length(cells.column(position))).as_py() for position in others):
            return None
        return cells.select(range(len(self.names))) if others else cells

    def _rows(self, number: int, text: str, may_go_on: bool) -> Iterator[tuple[int, list[str]]]:
        start = 0
        while start < len(text):
            cells, end, is_open = self._splitter.split(text, start)
            if is_open and may_go_on and len(text) - start < LONGEST_LINE:
                self._unfinished = number, text[start:]
                return
            lines = text[start : end - 1].split("\n")
            if cells is None:
                if not self._is_unquoted_row(lines[0]):
                    fault = "one is never closed" if is_open else "a quoted cell has text after it"
                    raise DataError(self.file, number, f"check the row's quotation marks: {fault}")
                cells = lines[0].split("\t")
            elif len(lines) > 1 and all(map(self._is_unquoted_row, lines)):
                cause = f"a quotation mark joins the rows down to line {number + len(lines) - 1}; close or remove it"
                raise DataError(self.file, number, cause)
            yield number, cells
            number, start = number + len(lines), end

    def _is_unquoted_row(self, line: str) -> bool:
        """Text between tabs is often written with no quoting, so that a quotation mark is a character like any."""
        return self.delimiter == "\t" and line.count("\t") == len(self.names) - 1 > 0


def _without_escapes(table: Table) -> Table:
    def restored(column: pa.ChunkedArray) -> pa.ChunkedArray | list[str]:
        return unescaped(column.to_pylist()) if pc.any(pc.starts_with(column, "'")).as_py() else column

    return Table(table.file, table.lines, {name: restored(table.column(name)) for name in table.names}, table.style)


def _has_only_decimal_commas(sample: list[Row]) -> bool:
    """As in `a b 0,5`, when it is split at spaces. In `Route 66,101` the comma comes too early for that."""
    with_comma = [(i, cell) for row in sample for i, cell in enumerate(row.cells) if "," in cell]
    return bool(with_comma) and all(position > 1 and is_number(cell) for position, cell in with_comma)


def _checked(file: File, blocks: Iterator[Block]) -> Iterator[Block]:
    for number, text in blocks:
        if (position := text.find("\0")) >= 0:
            raise DataError(file, number + text.count("\n", 0, position), "this is not text: it holds a zero byte")
        yield number, text


def _top(file: File, blocks: Iterator[Block]) -> Block:
    """The first block with anything in it, and as many more as make a sample."""
    number, top = next((block for block in blocks if not block[1].isspace()), (0, ""))
    while top.count("\n") < SAMPLE and len(top) < LONGEST_LINE and (more := next(blocks, None)):
        top += more[1]
    if not re.search(rf'[^\s"{DELIMITERS}]', top):
        raise DataError(file, None, "the file is empty")
    return number, top


def _sample(number: int, text: str, delimiter: str) -> list[Row]:
    """The first rows that aren't blank, stripped."""
    rows: list[Row] = []
    splitter, start = RowSplitter(delimiter), 0
    while start < len(text) and len(rows) < SAMPLE:
        cells, end, is_open = splitter.split(text, start)
        if is_open and len(rows) > 1 and delimiter != "\t":
            break
        if any(cells := list(map(str.strip, text[start:end].split("\t") if cells is None else cells))):
            rows.append(Row(number, cells))
        number, start = number + text.count("\n", start, end), end
    if text.startswith('"') and _lacks_name_of_row_names(rows):
        rows[0].cells.insert(0, "")
    return rows


def _lacks_name_of_row_names(rows: list[Row]) -> bool:
    """R's write.table starts each row with its name, and gives that column no cell in the header."""
    names = {row.cells[0] for row in rows[1:] if len(row.cells) == len(rows[0].cells) + 1}
    return len(names) == len(rows) - 1 > 1 and len(rows[0].cells) > 1 and any(row.cells[-1] for row in rows[1:])
