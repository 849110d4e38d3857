"""Where an edge list starts, and whether it has a header."""

import re
from collections.abc import Sequence
from itertools import combinations

from edgefuse.formats.edges.names import are_opposites, are_twins, letters_of, named_ends, words_of
from edgefuse.formats.tables.headers import (
    FindStart,
    Row,
    Start,
    below_title,
    looks_like_header,
    lower_half,
    row_naming,
    usual_width,
)
from edgefuse.formats.tables.numbers import is_number

# Words that make a first row a header even above names. Others could as well be the ids of the first edge.
_HEADING = re.compile(
    "(node|vertex|neighbou?r|parent|child|user|item|person|friend|author|paper|gene|protein|drug|disease|customer|product)"
    "(id|name|s)?"
)


def edges_start(names: Sequence[str], header: bool | None) -> FindStart:
    """As `table_start`, where names such as source and target mark a header too."""

    def find(sample: list[Row]) -> Start:
        if header is not False and (named := row_naming(sample, names)):
            return named
        first = below_title(sample)
        for row in range(0 if header is False else min(len(sample), first + 5)):
            if (row <= first or _may_be_title(sample[row - 1 :])) and _names_ends(sample[row:]):
                return Start(row, True, 2)
        while first + 1 < len(sample) and _is_long_title(sample[first:]):
            first += 1
        return Start(first, _is_header(sample[first:]) if header is None else header)

    return find


def _may_be_title(rows: list[Row]) -> bool:
    return rows[1].line > rows[0].line + 1 or rows[1].extent != rows[0].extent or not _recurs(rows)


def _recurs(rows: list[Row], columns: Sequence[int] = (0, 1)) -> bool:
    """Whether an id of the first row is in another, unless that repeats the row whole."""
    first, *others = ({row.cells[i] for i in columns if i < len(row.cells)} for row in rows)
    return any(first & ids and row.cells != rows[0].cells for ids, row in zip(others, rows[1:], strict=True))


def _names_ends(rows: list[Row]) -> bool:
    if _has_column_names(rows[0]) and not _is_widest(rows) and not _recurs(rows):
        return not any(_has_column_names(row) for row in rows[1:20] if row.cells != rows[0].cells)
    ends = named_ends(rows[0].cells)
    is_sentence = rows[0].extent > usual_width(rows) and any(named_ends(row.cells) for row in rows[1:5])
    return ends is not None and not is_sentence and not _recurs(rows, ends)


def _is_long_title(rows: list[Row]) -> bool:
    """A title that is split at its spaces has more cells than any row."""
    return _is_widest(rows) and not is_number(rows[0].cells[0]) and not _recurs(rows)


def _is_widest(rows: list[Row]) -> bool:
    return rows[0].extent > max(len(row.cells) for row in lower_half(rows))


def _is_header(rows: list[Row]) -> bool:
    ids = rows[0].cells[:2]
    if len(rows) > 1 and not ids[0]:  # above pandas' index, unless it is an edge that lacks its source
        return rows[0].cells[1:3] == ["0", "1"] or not is_number(ids[-1])
    if len(rows) < 2 or any(map(is_number, ids)) or _recurs(rows):
        return False
    if looks_like_header(rows) or ids == ["u", "v"] or all(_HEADING.fullmatch(letters_of(x)) for x in ids):
        return True
    if len(ids) < 2 or not (twins := are_twins(*ids)):
        return False
    alike = re.compile(twins["stem"] + r"(\d+|[a-z])")  # node1 and node2 may be ids, above node3
    return not any(alike.fullmatch(letters_of(cell)) for row in rows[1:] for cell in row.cells[:2])


def _has_column_names(row: Row) -> bool:
    """Two cells such as user_id and movie_id, or from_account and to_account."""
    names = [cell for cell in row.cells[:6] if len(words := words_of(cell)) > 1 and not words[-1].isdigit()]
    ids = [name for name in names if words_of(name)[-1] == "id"]
    return len(ids) > 1 or any(are_opposites(*pair) and not are_twins(*pair) for pair in combinations(names, 2))
