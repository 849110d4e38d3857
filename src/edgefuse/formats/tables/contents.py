"""What a column holds. Targets, features and `inspect` all go by this."""

import re
from collections import Counter
from collections.abc import Collection
from enum import StrEnum

import numpy as np
import pyarrow.compute as pc

from edgefuse.formats.files import DataError, excerpt
from edgefuse.formats.tables import lists
from edgefuse.formats.tables.dates import is_date
from edgefuse.formats.tables.labels import ERROR_CELL, as_whole, without_gaps
from edgefuse.formats.tables.numbers import is_number, plain_floats, resembles_number
from edgefuse.formats.tables.table import Table, as_text, has_numeric_type

SAMPLE = 10_000  # distinct cells that tell what a column holds

_CODE = re.compile(r"0\d+(\.\d+)?")  # 007 is a name
_LETTERED_CODE = re.compile(r"[A-Za-z].*\d")
_FRACTION = re.compile(r"[.,]\d*[1-9]|[eE]-")
_NUMBER = r"[-+−]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?"
# A bound, an estimate, infinity, or a number with a unit, a margin or a footnote.
_QUALIFIED = re.compile(
    rf"(?:[<>≤≥＜＞~≈]|[<>]=|[<>]{{2}}) ?{_NUMBER}(?: ?\S+)?|[<>] ?[A-Z]{{2,4}}"
    rf"|[-+]?[Ii]nf|{_NUMBER}(?: \D\S*| ?±.*|\*+| ?[x×] ?10\S+)|-?\d+[.,]\d+(?:[^\W\d_]|[°/])+"
)
_IDS = re.compile(r"\d+(?:[;|, ]+\d+)*[;|,]?")


class Contents(StrEnum):
    EMPTY = "empty"
    NUMBERS = "number"
    DATES = "date"
    LISTS = "list"
    TEXT = "text"


def contents_of(table: Table, name: str, missing: Collection[str] = ()) -> Contents:
    """What a column is meant to hold. A stray cell, such as <5 among numbers, is refused when the column is read."""
    if _is_plainly_numeric(table, name):
        return Contents.NUMBERS
    cells, positions = table.distinct(name)
    cells, step = without_gaps(cells, missing), len(cells) // SAMPLE + 1
    counts = Counter(dict(zip(cells[::step], np.bincount(positions)[::step].tolist(), strict=True)))
    del counts[""]
    if not counts:
        return Contents.TEXT if any(cells) else Contents.EMPTY
    if lists.are_bracketed(counts) or _are_lists_of_ids(table, name, counts):
        check_for_vectors(table, name, counts)
        return Contents.LISTS
    if _are_numbers(counts, first=cells[positions[0]]):
        return Contents.NUMBERS
    if 2 * sum(map(is_date, counts)) > len(counts):
        return Contents.DATES
    check_for_vectors(table, name, counts)
    return Contents.LISTS if lists.are_lists(counts) and not all(map(_IDS.fullmatch, counts)) else Contents.TEXT


def read_quantities(table: Table, name: str, missing: Collection[str] = ()) -> np.ndarray:
    """As `Table.numbers`, with advice on a cell that is no number."""
    try:
        return table.numbers(name, missing)
    except DataError as error:
        row = int(np.argmax(table.lines == error.line))
        if resembles_number(cell := table[name][row]):
            raise
        fix = "write a plain number"
        if row == 0 and not _QUALIFIED.fullmatch(cell) and not ERROR_CELL.fullmatch(cell):
            fix = "if the header has several rows, join them into one, or delete the row if it gives units"
        raise table.error(row, f"{error.cause}; {fix}, or make it a gap with --missing {excerpt(cell)}") from None


def _is_plainly_numeric(table: Table, name: str) -> bool:
    """Spares large columns of clean numbers a Python string for each cell."""
    column = table.column(name)
    if has_numeric_type(column):
        return column.null_count < len(column)
    values = plain_floats(text := as_text(column))
    if values is None or np.isnan(values).all():
        return False
    return not pc.any(pc.match_substring_regex(text.unique(), r"^\s*0\d")).as_py()


def _are_numbers(counts: Counter[str], first: str) -> bool:
    """Whether cells that aren't numbers are strays among numbers, and not classes beside classes such as 1 and 2."""
    numbers = list(filter(resembles_number, counts))
    qualified = {cell for cell in counts if _QUALIFIED.fullmatch(cell) or ERROR_CELL.fullmatch(cell)}
    words = counts.keys() - numbers - qualified
    fractions = list(filter(_FRACTION.search, numbers))
    if any(map(_CODE.fullmatch, fractions or numbers)):
        return False
    if not fractions and len(list(filter(_LETTERED_CODE.match, words))) > 10:
        return False  # a catalogue's numbers, some with letters
    if len(numbers) + len(qualified) > max(10, len(words)):
        return True
    if not numbers:
        return False
    strays = sum(counts[word] for word in words)
    if strays <= 0.05 * counts.total() or (strays == 1 and first in words):  # the latter is a row of units
        return True
    whole = [int(cell) for cell in map(as_whole, numbers) if re.fullmatch(r"-?\d{1,18}", cell)]
    are_far_apart = len(whole) > 2 and max(whole) - min(whole) >= 2 * len(whole)
    return len(numbers) > len(words) and bool(qualified or fractions or are_far_apart)


def _are_lists_of_ids(table: Table, name: str, counts: Counter[str]) -> bool:
    """Cells such as 1;2 or 1,2,5 show that. Where there are only ones like 1,2 it may be a decimal comma."""
    if not all(map(_IDS.fullmatch, counts)) or not lists.are_lists(counts):
        return False
    pairs = {cell: cell.split(",") for cell in counts if "," in cell and is_number(cell)}
    if any(parts[0] == parts[1] or _CODE.fullmatch(parts[1]) for parts in pairs.values()):  # 2,2 or 2,05
        return False
    if clear := [cell for cell in counts if not resembles_number(cell)]:
        return len(clear) > 2 or sum(map(counts.__getitem__, clear)) > 0.05 * counts.total()
    seconds = {parts[1] for parts in pairs.values()}
    if seconds - {"0", "5"} and len(seconds & counts.keys()) >= 0.8 * len(seconds):
        cell = next(iter(pairs))
        readings = (
            f"a number, {cell.replace(',', '.' if cell.count(',') == 1 else '')}, or a list, {cell.replace(',', ';')}"
        )
        raise table.error(table[name].index(cell), f"{cell!r} in column {name!r} may be {readings}; write it so")
    return False


def check_for_vectors(table: Table, name: str, cells: Collection[str]) -> None:
    """Refuse cells such as [0, 1, 0] or [0.5, 1.5]. As labels, their numbers would lose their places."""
    if not all(is_number(item) for cell in cells for item in lists.items(cell, at_spaces=True)):
        return
    found = {cell: lists.items(cell, at_spaces=True) for cell in cells if cell}
    have_one_length = len(set(map(len, found.values()))) == 1
    for cell, items in found.items():
        if (len(items) > 1 and any(map(_FRACTION.search, items))) or (have_one_length and len(set(items)) < len(items)):
            cause = f"column {name!r} holds vectors, such as {excerpt(cell)}; give each number a column of its own"
            raise table.error(table[name].index(cell), cause)
