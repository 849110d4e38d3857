"""Reading a table, whole or in chunks."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from edgefuse.formats.files import EXCEL, PARQUET, DataError, File, PathLike, as_file, read_blocks, suffix_of
from edgefuse.formats.tables.delimited import TextSheet
from edgefuse.formats.tables.excel import ExcelSheet
from edgefuse.formats.tables.headers import FindStart, row_naming, table_start
from edgefuse.formats.tables.names import is_position, not_one_column, positions_named
from edgefuse.formats.tables.parquet import ParquetSheet
from edgefuse.formats.tables.sheet import Sheet
from edgefuse.formats.tables.table import Table

UNSUPPORTED = (".xls", ".xlsb", ".ods", ".numbers")

_FOOTER = re.compile(r"((grand )?totals?|sum|summe|gesamt|合计|总计):?|```", re.IGNORECASE)


def read_table(
    path: PathLike | File, names: Sequence[str] = (), *, only: bool = False, header: bool | None = None
) -> Table:
    """Read a table of delimited text, a Parquet file or an Excel workbook. Blank rows and a total are skipped.

    `names` are columns that it must have, in any letter case or by position, from "1" or back from "-1". With `only`,
    the others are left out. `header` says whether a row names the columns; by default the rows tell. A bad file raises
    `DataError`.

    >>> from pathlib import Path
    >>> _ = Path("data.csv").write_text("Solubility\\n\\nID;logS\\n007;1,1\\n008;\\n")
    >>> table = ef.data.read_table("data.csv")
    >>> table["id"], table.numbers("logS").tolist()
    (['007', '008'], [1.1, nan])
    """
    return joined(stream_table(path, names, only=only, header=header))


def joined(chunks: Iterable[Table]) -> Table:
    """The rows of one or more chunks of a file."""
    tables = list(chunks)
    lines, data = np.concatenate([x.lines for x in tables]), pa.concat_tables([x.data for x in tables])
    return Table(tables[0].file, lines, data, tables[0].style)


def rows_of(chunks: Iterable[Table], rows: np.ndarray) -> Iterator[Table]:
    """These rows of a file, which ascend."""
    start = 0
    for table in chunks:
        first, last = rows.searchsorted([start, start + len(table)])
        if last > first:
            yield table if last - first == len(table) else table.take(rows[first:last] - start)
        start += len(table)


def stream_table(
    path: PathLike | File,
    names: Sequence[str] = (),
    *,
    only: bool = False,
    header: bool | None = None,
    rows: int = 65536,
) -> Iterator[Table]:
    """Read a table in bounded memory, as `Table`s of at most `rows` rows, none of them empty.

    The other arguments are those of `read_table`. All chunks of a file read their numbers with one decimal mark.
    """
    may_be_one_column = all(name == "1" or not is_position(name) for name in names)
    open_again = partial(open_sheet, as_file(path), table_start(names, header), may_be_one_column)
    sheet = open_again()
    wanted = [sheet.names[position_in(sheet, name)] for name in names]
    is_empty = True
    for chunk in _without_footer(sheet, open_again):
        chunk = chunk.select(wanted) if only else chunk
        for first in range(0, len(chunk), rows):
            is_empty = False
            yield chunk if len(chunk) <= rows else chunk.take(slice(first, first + rows))
    if is_empty:
        raise DataError(sheet.file, sheet.style.first_line, "there are no rows below the header")


def _without_footer(sheet: Sheet, open_again: Callable[[], Sheet]) -> Iterator[Table]:
    """The chunks, less a last row that is a total, or that ends a block of code which the table was copied from."""
    held = None  # a chunk that ends like that, until it is clear whether it is the last
    for chunk in filter(len, sheet.chunks()):
        if held:
            yield held
        held = chunk if _FOOTER.fullmatch(chunk.take(slice(-1, None))[chunk.names[0]][0]) else None
        if not held:
            yield chunk
    if held:
        last = held.take(slice(-1, None))
        filled = {name: cell for name in last.names if (cell := last[name][0])}
        chunks = open_again().chunks() if sheet.file.is_file() else [held]  # a pipe can be read only once
        is_footer = list(filled.values()) == ["```"] or _is_total(last.select([*filled]), chunks)
        yield held.take(slice(-1)) if is_footer else held


def _is_total(last: Table, chunks: Iterable[Table]) -> bool:
    """Whether one of its numbers sums two or more above it. The `chunks` end with that row."""
    sums = {name: np.zeros(2) for name in last.names}  # of the numbers, and of those that aren't 0
    for chunk in chunks:
        for name in list(sums):
            try:
                values = np.nan_to_num(chunk.numbers(name))
                sums[name] += values.sum(), np.count_nonzero(values)
            except DataError:
                del sums[name]
    return any(n > 2 and np.isclose(total, 2 * last.numbers(name)[0], rtol=5e-4) for name, (total, n) in sums.items())


def open_sheet(file: File, find_start: FindStart, may_be_one_column: bool = False) -> Sheet:
    """The table in a file of the format that its suffix names. Any unknown suffix stands for text."""
    if (suffix := suffix_of(file)) in UNSUPPORTED:
        raise DataError(file, None, f"{suffix} files can't be read; save the sheet as .xlsx or .csv")
    if is_text(file):
        return TextSheet(file, read_blocks(file), find_start, may_be_one_column)
    return ParquetSheet(file) if suffix in PARQUET else ExcelSheet(file, find_start)


def is_text(file: File) -> bool:
    return suffix_of(file) not in (*PARQUET, *EXCEL, *UNSUPPORTED)


def position_in(sheet: Sheet, name: str) -> int:
    if len(found := positions_named(sheet.header, name)) == 1:
        return found[0]
    cause = not_one_column(sheet.header, name, sheet.style.has_header)
    if not found and sheet.near_header and row_naming(sheet.near_header, [name]):
        cause += "; it is in a row next to those, so if the header has several rows, join them into one"
    raise DataError(sheet.file, sheet.style.first_line, cause)
