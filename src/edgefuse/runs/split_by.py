"""Splits that test a model as it will be used: on later dates, or on groups of rows that it has never seen."""

from collections.abc import Collection

import numpy as np

from edgefuse.formats.files import DataError, excerpt
from edgefuse.formats.tables import Table
from edgefuse.formats.tables.contents import SAMPLE, Contents, contents_of, read_quantities
from edgefuse.formats.tables.dates import read_days
from edgefuse.formats.tables.labels import as_whole, read_labels
from edgefuse.runs.splits import HELD_OUT, PARTS


def read_times(table: Table, name: str, missing: Collection[str]) -> np.ndarray:
    """A number for each row that grows with time, from dates or from numbers such as years. NaN for a gap."""
    name = table.name_of(name)
    contents = contents_of(table.take(slice(None, None, len(table) // SAMPLE + 1)), name, missing)  # times seldom recur
    contents = contents_of(table, name, missing) if contents is Contents.EMPTY else contents
    if contents is Contents.DATES:
        return read_days(table, name, missing)[0]
    if contents is Contents.NUMBERS:
        return read_quantities(table, name, missing)
    got = excerpt(next(filter(None, table[name]), ""))
    raise DataError(table.file, None, f"expected dates such as 2024-12-31, or years, in column {name!r}, got {got}")


def read_groups(table: Table, name: str, missing: Collection[str]) -> np.ndarray:
    """A number for each row's group, and NaN for a gap. Letter case is ignored, so that no group is on two sides."""
    cells, positions = read_labels(table, table.name_of(name), missing)
    numbers: dict[str, int] = {}
    groups = [numbers.setdefault(as_whole(cell).casefold(), len(numbers)) if cell else np.nan for cell in cells]
    return np.array(groups, float)[positions]


def parts_by_time(times: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Marks about the latest tenth of `rows` "test", the tenth before "validation" and the earlier ones "train".

    Rows of one time stay together. With only two distinct times, nothing is marked "validation".
    """
    if len(np.unique(used := times[rows])) < 2:
        raise ValueError("to split by date, the usable rows need at least two different dates")
    test_start = _start_of_latest(used, HELD_OUT * len(rows))
    earlier = used[used < test_start]
    validation_start = _start_of_latest(earlier, HELD_OUT * len(rows)) if np.ptp(earlier) else test_start
    return np.array(PARTS, object)[np.searchsorted([validation_start, test_start], times, side="right")]


def _start_of_latest(times: np.ndarray, count: float) -> float:
    """The time, other than the first, from which on there are most nearly `count` rows, going by their ratio."""
    distinct, sizes = np.unique(times, return_counts=True)
    from_then_on = sizes[::-1].cumsum()[::-1]
    return distinct[1 + np.abs(np.log(from_then_on[1:] / count)).argmin()]
