"""Tables in text, with commas, semicolons, tabs, bars or spaces between their cells."""

import csv
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from edgefuse.data.files import LONGEST_LINE, Block, DataError, File, lines_of
from edgefuse.data.tables.headers import SAMPLE, FindStart, Row, Start, column_names, lower_half
from edgefuse.data.tables.numbers import is_number
from edgefuse.data.tables.sheet import Sheet
from edgefuse.data.tables.table import Style, Table

DELIMITERS = "\t;,| "  # the first wins a tie; a space stands for any run of spaces and tabs


class _Reading(NamedTuple):
    """The top of a file under one delimiter."""

    delimiter: str
    sample: list[Row]
    start: Start

    def plausibility(self) -> tuple[float, ...]:
        first, body = self.sample[self.start.row], lower_half(self.sample[self.start.row :])
        splits = first.extent > 1 and np.mean([len(row.cells) > 1 for row in body]) > 0.7
        numeric = all(is_number(cell) for row in body[:5] for cell in row.cells if cell)
        regular = np.mean([len(row.cells) == len(first.cells) or row.extent == first.extent for row in body])
        return self.start.matches, bool(splits), numeric, self.delimiter != " ", float(regular)


class TextSheet(Sheet):
    def __init__(
        self, file: File, blocks: Iterator[Block], find_start: FindStart, delimiters: str = DELIMITERS
    ) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
        number, top = _top(file, blocks)
        samples = {delimiter: _sample(number, top, delimiter) for delimiter in delimiters}
        if _has_only_decimal_commas(samples.get(" ", [])):
            samples.pop(",", None)
        readings = [_Reading(delimiter, rows, find_start(rows)) for delimiter, rows in samples.items() if rows]
        self.delimiter, sample, start = max(readings, key=_Reading.plausibility)
        line = sample[start.row].line
        *preamble, rest = top.split("\n", line - number)
        super().__init__(file, column_names(sample, start), Style(start.is_header, self.delimiter, line, preamble))
        if start.is_header:
            reader = _reader(lines_of(rest), self.delimiter)
            next(reader)
            line, rest = line + reader.line_num, rest.split("\n", reader.line_num)[-1]
        self.blocks: Iterator[Block] = chain([(line, rest)], blocks)

    def chunks(self) -> Iterator[Table]:
        return (self.split(block) for block in self.blocks)

    def split(self, block: Block) -> Table:
        """A block's rows. If its last cell is quoted and goes on, the next block is taken too."""
        number, text = block
        count, step = text.count("\n"), len(self.names) + 1
        if "\0" in text:
            raise _not_text(self.file, block)
        if '"' not in text:
            # One split of the whole block, with a marker after each row, is several times as fast as one for each row.
            marked = text.replace("\n", f"{self.delimiter}\0{self.delimiter}")
            cells = _split_at_spaces(marked) if self.delimiter == " " else marked.split(self.delimiter)[:-1]
            if len(cells) == count * step and cells[step - 1 :: step].count("\0") == count:
                return self.from_columns(number + np.arange(count), (cells[i::step] for i in range(step - 1)))
        return self.from_rows(self._rows(number, text))

    def _rows(self, number: int, text: str) -> Iterator[Row]:
        lines = list(lines_of(text))

        def feed() -> Iterator[str]:
            yield from lines
            for _, more in self.blocks:
                lines.extend(added := list(lines_of(more)))
                yield from added

        reader, done = _reader(feed(), self.delimiter, strict=True), 0
        while done < len(lines):
            try:
                cells = next(reader)
            except csv.Error as error:
                raise DataError(self.file, number + done, f"check the row's quotation marks: {error}") from None
            yield Row(number + done, cells)
            done = reader.line_num


def _reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> "csv.Reader":  # type: ignore[name-defined]
    if delimiter == " ":
        lines = (line.replace("\t", " ") for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _has_only_decimal_commas(sample: list[Row]) -> bool:
    """As in `a b 0,5`, when it is split at spaces. In `Route 66,101` the comma comes too early for that."""
    with_comma = [(i, cell) for row in sample for i, cell in enumerate(row.cells) if "," in cell]
    return bool(with_comma) and all(position > 1 and is_number(cell) for position, cell in with_comma)


def _split_at_spaces(text: str) -> list[str]:
    """`str.split` alone would also split at the wide spaces of other scripts."""
    return text.split() if text.isascii() else list(filter(None, text.replace("\t", " ").split(" ")))


def _top(file: File, blocks: Iterator[Block]) -> Block:
    """The first block with anything in it, and as many more as make a sample."""
    number, top = next((block for block in blocks if not block[1].isspace()), (0, ""))
    while top.count("\n") < SAMPLE and len(top) < LONGEST_LINE and (more := next(blocks, None)):
        top += more[1]
    if not top.strip(DELIMITERS + '"\n'):
        raise DataError(file, None, "the file is empty")
    if "\0" in top:
        raise _not_text(file, (number, top))
    return number, top


def _not_text(file: File, block: Block) -> DataError:
    number, text = block
    return DataError(file, number + text.count("\n", 0, text.index("\0")), "this is not text: it holds a zero byte")


def _sample(number: int, text: str, delimiter: str) -> list[Row]:
    """The first rows that aren't blank, stripped."""

    def rows() -> Iterator[Row]:
        reader, done = _reader(lines_of(text[:LONGEST_LINE]), delimiter), 0
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield Row(number + done, cells)
            done = reader.line_num

    return list(islice(rows(), SAMPLE))
