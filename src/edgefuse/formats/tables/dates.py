"""Cells as dates, with or without a time of day."""

import re
from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgefuse.formats.files import excerpt
from edgefuse.formats.tables.labels import read_labels
from edgefuse.formats.tables.table import Table, as_text

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_YEAR_LAST = re.compile(r"(\d\d?)(?:[-/]|\.(?=\d\d?\.\d{4}))(\d\d?)[-/.](\d{4}|\d\d)\b")
_MONTH_AND_YEAR = re.compile(rf"({_MONTH})-(\d\d)", re.IGNORECASE)  # as Excel shows a month: Dec-11
_QUARTER = re.compile(r"([12]\d{3})[- ]?[Qq]([1-4])")
# UTC, +02:00, GMT+2, or GMT+0200 (Central European Summer Time) as JavaScript writes it.
_ZONE = r"(?:GMT|UTC|Z|(?:(?:GMT|UTC)[ ]?)?[-+−]\d\d?(?::?\d\d)?(?:[ ]\([^()]+\))?)"
_AROUND_OFFSET = re.compile(r"(?:GMT|UTC) ?(?=[-+])| \(.*\)", re.IGNORECASE)
_TIME = rf"\d\d?:\d\d(?:[-+:.\d ]*[a-z]{{0,4}}|[:.\d]*[ ]?(?:[ap]m[ ]?)?{_ZONE})"
_DATE = re.compile(
    rf"""(?:[12]\d{{3}}[-/.年]\d\d?[-/.月]\d\d?日? | [12]\d{{3}}[-/](?:0[1-9]|1[0-2]) | {_YEAR_LAST.pattern}
    | (?:0?[1-9]|1[0-2])/[12]\d{{3}} | {_QUARTER.pattern} | [12]\d{{7}}T\d{{6}}Z?
    | {_MONTH}-\d{{4}} | {_MONTH_AND_YEAR.pattern}
    | (?:[a-z]{{3,9}},?\ )? (?:{_DAY}[-/ ]?{_MONTH}[-/, ]*(?:\d\d){{1,2}}
    | {_MONTH}(?:\ +{_DAY},?(?:\ {_TIME})?)?\ \d{{4}}))
    (?:(?:T|,?\ ){_TIME})?""",
    re.VERBOSE | re.IGNORECASE,
)


def is_date(cell: str) -> bool:
    return _DATE.fullmatch(cell) is not None


def has_year_last(cells: Collection[str]) -> bool:
    """As 01/01/2024 has, so that the order of the day and the month matters to other dates of its column."""
    return any(map(_YEAR_LAST.match, cells))


def read_days(
    table: Table, name: str, missing: Collection[str] = (), day_first: bool | None = None
) -> tuple[np.ndarray, bool | None]:
    """Days since 1970, with NaN for a gap, and whether 01/02/2024 has the day first.

    The column's other dates tell that, or else `day_first`. Where neither does, such a date is refused.
    """
    if not any(map(is_date, missing)) and (days := _iso_days(table, name)) is not None:
        return days, day_first
    import pandas  # slow to import

    cells, positions = read_labels(table, name, missing)
    matches = [match for cell in cells if (match := _YEAR_LAST.match(cell))]
    if any(int(match[1]) > 12 or "." in match[0] for match in matches):
        day_first = True
    elif any(int(match[2]) > 12 for match in matches):
        day_first = False
    if day_first is None and (unclear := next((x.string for x in matches if int(x[1]) != int(x[2])), None)):
        cause = f"{unclear!r} in column {name!r} may have the day or the month first; write dates as in 2024-12-31"
        raise table.error(table[name].index(unclear), cause)
    spelled = [_year_first(_with_bare_offset(cell), bool(day_first)) if is_date(cell) else "" for cell in cells]
    moments = pandas.to_datetime(spelled, format="mixed", utc=True, errors="coerce")
    days = ((moments - pandas.Timestamp(0, unit="s", tz="UTC")) / pandas.Timedelta(days=1)).to_numpy()
    if (is_bad := (np.isnan(days) & np.array(list(map(bool, cells))))[positions]).any():
        row = int(is_bad.argmax())
        cell = excerpt(cells[positions[row]])
        raise table.error(row, f"expected a date in column {name!r}, got {cell}; if it is a gap, add --missing {cell}")
    return days[positions], day_first


def _iso_days(table: Table, name: str) -> np.ndarray | None:
    """Spares timestamps such as 2024-12-31 23:59:59 a Python string each. None if some cell is unlike that."""
    text = as_text(table.column(name))
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            moments = pc.if_else(pc.equal(text, ""), None, text).cast(pa.timestamp("ns", zone)).cast(pa.int64())
            return moments.cast(pa.float64(), safe=False).to_numpy() / 86_400e9
    return None


def _with_bare_offset(cell: str) -> str:
    """+2 for GMT+2, which pandas would read by POSIX's rule, as two hours behind Greenwich."""
    return _AROUND_OFFSET.sub("", cell.replace("−", "-"))


def _year_first(cell: str, day_first: bool) -> str:
    if quarter := _QUARTER.fullmatch(cell):
        return f"{quarter[1]}-{3 * int(quarter[2]) - 2:02}"
    if _MONTH_AND_YEAR.fullmatch(cell):
        return f"1 {cell[:3]} {_with_century(cell[-2:])}"
    if not (match := _YEAR_LAST.match(cell)):
        return re.sub("[年月]", "-", cell).replace("日", "")
    day, month = (match[1], match[2]) if day_first else (match[2], match[1])
    return f"{_with_century(match[3])}-{month:0>2}-{day:0>2}{cell[match.end() :]}"


def _with_century(year: str) -> str:
    return year if len(year) == 4 else f"20{year}" if year < "69" else f"19{year}"  # as strptime has it
