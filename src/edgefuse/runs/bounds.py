"""Targets with cells such as <5 or ≥10, as an assay gives beyond its range."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from edgefuse.formats.tables import Table
from edgefuse.formats.tables.contents import Contents, contents_of
from edgefuse.formats.tables.numbers import is_gap, is_number
from edgefuse.formats.tables.table import has_numeric_type
from edgefuse.runs.notes import log

_BOUND = re.compile(r"(?:(?P<below><[<=]?|[≤＜])|>[>=]?|[≥＞])\s*(?P<number>.+)")
_NAME_OF_SIGNS = re.compile("relation|qualifier|modifier|operator|censor", re.IGNORECASE)
_SIGN = re.compile("'?[<>≤≥]+=?'?")  # ChEMBL quotes them


def read_bounds(
    table: Table, names: Sequence[str], task: str | None, missing: Collection[str]
) -> tuple[Table, dict[str, np.ndarray]]:
    """`table` with 5 for <5 and, for each column that has such cells, each row's side: -1 below, 1 above, or else 0.

    Among classes, such as <50K and ≥50K, these cells stay what they are.
    """
    sides = {}
    for name in dict.fromkeys(map(table.name_of, names if task in (None, "regression") else ())):
        if has_numeric_type(table.column(name)):
            continue
        cells, positions = table.distinct(name)
        numbers, signs = zip(*(_split(cell, missing) for cell in cells), strict=True) if cells else ((), ())
        if any(signs) and (task or contents_of(table, name, missing) is Contents.NUMBERS):
            sides[name] = np.array(signs, np.int8)[positions]
            data = table.data.set_column(table.names.index(name), name, pa.array(numbers).take(positions))
            table = Table(table.file, table.lines, data, table.style)
            log.warning(
                f"Cells of column {name!r} that are bounds, such as {cells[np.flatnonzero(signs)[0]]}: "
                f"{np.count_nonzero(sides[name]):,}. A prediction beyond its bound counts as right."
            )
    if task in (None, "regression") and not sides:
        _note_columns_of_signs(table)
    return table, sides


def _note_columns_of_signs(table: Table) -> None:
    """They aren't applied: the > beside an IC50 would be a < for the pIC50 in the next column."""
    for name in table.names:
        if _NAME_OF_SIGNS.search(name) and any(map(_SIGN.fullmatch, table.distinct(name)[0])):
            log.warning(
                f"Column {name!r} has signs such as < or >, which aren't used: every value counts as exact. "
                "To learn bounds, write them in the target's cells, as in >10000."
            )


def _split(cell: str, missing: Collection[str]) -> tuple[str, int]:
    match = _BOUND.fullmatch(cell)
    if not match or not is_number(match["number"]) or is_gap(cell, missing):
        return cell, 0
    return match["number"], -1 if match["below"] else 1
