"""Cells as numbers, with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Collection, Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null"})

_USUAL_GAPS = ["", "NA", "N/A", "null", "NULL"]
_PLAIN = re.compile(r"[+\-−－]?(\d+([.．]\d*|,\d+)?|[.,]\d+)([eE][+\-−]?\d+)?")
# With separators that can only stand for thousands, by the decimal mark that goes with them.
_GROUPED = {
    ".": re.compile(r"[+\-−]?[1-9]\d{0,2}((,\d{3})+\.\d+|(,\d{3}){2,}|(['’\xa0\u202f]\d{3})+(\.\d+)?)"),
    ",": re.compile(r"[+\-−]?[1-9]\d{0,2}((\.\d{3})+,\d+|(['’\xa0\u202f]\d{3})+(,\d+)?)"),
}
_NUMBER = re.compile("|".join(pattern.pattern for pattern in (_PLAIN, *_GROUPED.values())))
_TO_ASCII = str.maketrans("−－．,", "--..", "'’\xa0\u202f")
_CODES = "USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD"
_CODE_OF_SIGN = {"€": "EUR", "£": "GBP", "₹": "INR", "US$": "USD", "A$": "AUD"}  # $, C$ and ¥ each stand for several
_CURRENCY = re.compile(rf"(?:US|[ACR])?\$|[€£¥₹]|(?:{_CODES})(?!\d+(?![\d.,]))")  # CAD1 and INR001 may be names
_DECORATED = re.compile(
    rf"[+\-−(]?({_CURRENCY.pattern})?\s?[+\-−(]?(\d{{1,3}}([.,'’\s]\d{{3}})+|\d+)([.,]\d+)?"
    rf"(\s?%|\)?\s?({_CURRENCY.pattern})|(?<=[.,]\d\d)-)?\)?"
)
_MAYBE_THOUSANDS = re.compile(r"[+\-−]?[1-9]\d{0,2}[.,]\d{3}")


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def resembles_number(cell: str) -> bool:
    """Also with thousands separators or a unit's sign, so that such a column is refused rather than taken for text."""
    return is_number(cell) or _DECORATED.fullmatch(cell) is not None


def is_gap(cell: str, missing: Collection[str] = ()) -> bool:
    """`missing` are further spellings of a gap. Letter case doesn't matter."""
    text = cell.strip().lower()
    return text in MISSING or (bool(missing) and any(text == other.strip().lower() for other in missing))


def is_word(cell: str) -> bool:
    return not is_number(cell) and not is_gap(cell)


def currency_in(column: pa.ChunkedArray) -> str | None:
    """The first sign or code of a currency that stands beside a number near the top."""
    cells = filter(_DECORATED.fullmatch, map(str.strip, column[:1000].to_pylist()))
    return next((match[0] for cell in cells if (match := _CURRENCY.search(cell))), None)


def is_same_currency(first: str, second: str) -> bool:
    return _CODE_OF_SIGN.get(first, first) == _CODE_OF_SIGN.get(second, second)


def without_currency(column: pa.ChunkedArray, currency: str) -> pa.ChunkedArray:
    """With 5 for $5 or 5 $, and -5 for -$5 or, as in accounts, ($5) or (5 $). Another currency stays as it is."""
    unit, number = rf"[\s\pZ]*{re.escape(currency)}[\s\pZ]*", r"([+\-−]?[.,]?\d(?:[\d.,'’\pZ]*\d)?)"
    for pattern, plain in (
        (rf"([+\-−]?){unit}{number}", r"\1\2"),
        (rf"{number}{unit}", r"\1"),
        (rf"(?:\({unit}|{unit}\(){number}\)", r"-\1"),
        (rf"\({number}(?:{unit}\)|\){unit})", r"-\1"),
    ):
        column = pc.replace_substring_regex(column, rf"^\s*{pattern}\s*$", plain)
    return column


def marked_numbers(column: pa.ChunkedArray) -> Iterator[tuple[int, str]]:
    """The numbers that have a point or a comma, with their rows."""
    first = 0
    for chunk in column.chunks:
        if b"." in (raw := _bytes_of(chunk)) or b"," in raw:
            cells = enumerate(map(str.strip, chunk.to_pylist()), first)
            yield from ((row, cell) for row, cell in cells if ("." in cell or "," in cell) and is_number(cell))
        first += len(chunk)


def _bytes_of(chunk: pa.StringArray) -> bytes:
    """The cells run together, with those that a slice leaves out. Arrow's string functions are ten times as slow."""
    return bytes(chunk.buffers()[2] or b"")


def _with_marks_swapped(chunk: pa.StringArray) -> pa.StringArray:
    swapped = pa.py_buffer(_bytes_of(chunk).translate(bytes.maketrans(b".,", b",.")))
    return pa.Array.from_buffers(chunk.type, len(chunk), [*chunk.buffers()[:2], swapped], offset=chunk.offset)


def decimal_mark(column: pa.ChunkedArray) -> str | None:
    """The mark of the first number in which it can't be a thousands separator."""
    for _, cell in marked_numbers(column):
        if not _MAYBE_THOUSANDS.fullmatch(cell):
            return "," if "," in cell and not _GROUPED["."].fullmatch(cell) else "."
    return None


def plain_floats(column: pa.ChunkedArray) -> np.ndarray | None:
    """Text as floats, if every cell is a usual gap or a number as programs write it."""
    with suppress(pa.ArrowInvalid):
        return column.cast(pa.float64()).to_numpy()
    with suppress(pa.ArrowInvalid):
        return pc.if_else(pc.is_in(column, pa.array(_USUAL_GAPS)), None, column).cast(pa.float64()).to_numpy()
    return None


def parse(column: pa.ChunkedArray, mark: str, missing: Collection[str] = ()) -> np.ndarray:
    """Floats, with NaN for a gap and infinity for any other cell that is not a finite number with this mark."""
    pointed = column if mark == "." else pa.chunked_array(map(_with_marks_swapped, column.chunks), column.type)
    values = plain_floats(pointed)
    if values is not None or (values := plain_floats(pc.ascii_trim_whitespace(pointed))) is not None:
        return values
    encoded = column.dictionary_encode().combine_chunks()
    cells = [cell.strip() for cell in encoded.dictionary.to_pylist()]
    has_groups = any(_GROUPED[mark].fullmatch(cell) and _other(mark) in cell for cell in cells)
    known = [math.nan if is_gap(cell, missing) else _parse_one(cell, mark, has_groups) for cell in cells]
    return np.array(known)[encoded.indices.to_numpy()]


def among(values: np.ndarray, texts: Collection[str]) -> np.ndarray:
    """Which values are one of these, however it is spelled: -999.0 is -999."""
    numbers = [text for text in texts if _PLAIN.fullmatch(text) or text.lower() in ("inf", "-inf")]
    return np.isin(values, [float(text.translate(_TO_ASCII)) for text in numbers])


def _other(mark: str) -> str:
    return "," if mark == "." else "."


def _parse_one(cell: str, mark: str, has_groups: bool) -> float:
    """`has_groups` if another cell shows that the other mark separates thousands, which settles 1,234."""
    is_plain = _PLAIN.fullmatch(cell) and _other(mark) not in cell
    if is_plain or _GROUPED[mark].fullmatch(cell) or (has_groups and _MAYBE_THOUSANDS.fullmatch(cell)):
        return float(cell.replace(_other(mark), "").translate(_TO_ASCII))
    return math.inf
