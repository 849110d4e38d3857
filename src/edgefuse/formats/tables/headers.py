"""Telling a table's title, header and first row apart, from the rows at its top."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from edgefuse.formats.tables.names import column_key, is_position
from edgefuse.formats.tables.numbers import is_number, is_word

SAMPLE = 100  # rows that are looked at
HEADER_WITHIN = 50  # of them, which leaves room for a title
TELLING_COLUMNS = 2_000  # that are compared to tell a header from a row


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def extent(self) -> int:
        """The number of cells up to the last that is filled."""
        return next((end for end in range(len(self.cells), 0, -1) if self.cells[end - 1].strip()), 0)

    @property
    def indent(self) -> int:
        """The number of cells before the first that is filled."""
        return next((position for position, cell in enumerate(self.cells) if cell.strip()), 0)


class Start(NamedTuple):
    """The row of a sample at which the table starts."""

    row: int
    is_header: bool
    matches: int = 0  # the wanted names that it holds


FindStart = Callable[[list[Row]], Start]


def table_start(names: Sequence[str], header: bool | None) -> FindStart:
    """Start at the row with the most of `names` or, if none has any, below the title."""
    are_positions = bool(names) and all(map(is_position, names))

    def find(sample: list[Row]) -> Start:
        if header is not False and (named := row_naming(sample, names)):
            return named
        first = below_title(sample)
        is_header = looks_like_header(sample[first:]) if header is None else header
        # Where the rows don't tell, someone who counts columns has no names for them.
        return Start(first, not are_positions if is_header is None else is_header)

    return find


def row_naming(sample: list[Row], names: Sequence[str]) -> Start | None:
    """The first row with the most of `names`, if any has one. A title may too, but is narrower than the table."""
    if not (keys := {column_key(name) for name in names if not is_position(name)}):
        return None
    width = usual_width(sample)
    scores = [(len(keys & set(map(column_key, row.cells))), row.extent >= width) for row in sample[:HEADER_WITHIN]]
    best = max(scores)
    return Start(scores.index(best), True, best[0]) if best[0] else None


def lower_half(sample: list[Row]) -> list[Row]:
    return sample[len(sample) // 2 :]


def usual_width(sample: list[Row]) -> int:
    return Counter(row.extent for row in lower_half(sample)).most_common(1)[0][0]


def below_title(sample: list[Row]) -> int:
    """The first row that is no title."""
    width = usual_width(sample)
    return next((row for row in range(len(sample[:HEADER_WITHIN])) if not _is_title(sample[row:], width)), 0)


def _is_title(rows: list[Row], width: int) -> bool:
    """A title is narrower than the table and no row of it, or is set apart from a header below."""
    first, below = rows[0], rows[1:]
    if not below:
        return False
    if first.extent < width:
        return first.extent == 1 or any(looks_like_header(rows[row:]) for row in range(min(len(below), 4)))
    apart = (
        below[0].line > first.line + 1
        or first.extent != below[0].extent >= width
        or first.cells[0].startswith(("#", "%"))
    )
    return apart and len(below) > 1 and bool(looks_like_header(below)) and looks_like_header(rows) is not False


def looks_like_header(rows: list[Row]) -> bool | None:
    """True if the first row has words above numbers, False if its cells are like those below, and otherwise None."""
    first, body = rows[0].cells[:TELLING_COLUMNS], lower_half(rows[1:])[:20]
    if not body:
        return False if any(map(is_number, first)) else None
    tops = [top for position, top in enumerate(first) if holds_numbers(body, position)]
    numbers, words = list(filter(is_number, tops)), list(filter(is_word, tops))
    if numbers[:3] in (list("012"), list("123")) and any(map(is_word, first)):  # as pandas names a matrix's columns
        return True
    others = [row.cells for row in rows[1:] if row.cells != rows[0].cells]
    recurring = {i for cells in others for i, top in enumerate(first[: len(cells)]) if top and top == cells[i]}
    if words:  # or a row with a bad cell
        return sum(is_number(first[i]) for i in recurring) <= len(words)
    return False if recurring or numbers else None


def holds_numbers(rows: list[Row], position: int) -> bool:
    """Whether the column has over four numbers for each word."""
    counts = Counter([row.cells[position] for row in rows if position < len(row.cells)])
    return sum(count if is_number(cell) else -4 * count * is_word(cell) for cell, count in counts.items()) > 0


def rows_near_header(sample: list[Row], start: Start) -> list[Row]:
    """Those that may be part of it. Pandas writes columns of two levels in up to three rows."""
    return sample[max(start.row - 2, 0) : start.row + 3] if start.is_header else []


def column_names(sample: list[Row], start: Start) -> list[str]:
    """The header's names or, without one, "1", "2" and so on. Empty columns at the right are dropped."""
    rows = sample[start.row :]
    filled = max(row.extent for row in rows)
    if start.is_header:
        return rows[0].cells[:filled]
    usual = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    return [str(position + 1) for position in range(min(usual, filled))]
