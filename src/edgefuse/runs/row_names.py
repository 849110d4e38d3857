"""What to call a row when speaking of it: its id if the table has ids, and otherwise its line."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from edgefuse.formats.tables import Table, column_key

_THING = (
    "(compound|cmpd|cpd|molecule|mol|chembl|moleculechembl|sample|internal|document|doc|text|review|tweet|message)?"
)
_ID_NAMES = [re.compile(f"{_THING}id|cid|identifier"), re.compile(f"{_THING}name|compound|title")]


def id_column(table: Table, named: str | None, taken: Sequence[str] = ()) -> str | None:
    """The column that the user `named`, if `table` has it; or one that is called as ids are, whose cells mostly differ.

    Ids are only shown, so a wrong guess changes no result. Columns that are `taken` for another use aren't guessed.
    """
    if named and named in table:
        return table.name_of(named)
    used = {table.name_of(name) for name in taken if name in table}
    for pattern in _ID_NAMES:
        for name in table.names:
            if name not in used and pattern.fullmatch(column_key(name)) and 2 * len(set(table[name])) > len(table):
                return name
    return None


def row_names(table: Table, column: str | None, rows: Sequence[int] | np.ndarray, unit: str = "line") -> list[str]:
    """The cells of `column` in these rows. Where there is no column or no cell, a name such as "line 7"."""
    chosen = table.select([column] if column else []).take(np.asarray(rows, np.int64))
    ids = chosen[column] if column else [""] * len(chosen)
    return [name or f"{unit} {line}" for name, line in zip(ids, chosen.lines.tolist(), strict=True)]


def row_place(row: Mapping[str, Any]) -> str:
    """From an entry of a result's "left_out": "line 7" or, with an id, "CHEMBL25 (line 7)"."""
    line = "{} {}".format(*next(iter(row.items())))
    return f"{row['id']} ({line})" if "id" in row else line
