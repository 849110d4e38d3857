"""Cells as numbers, with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Iterable, Sequence

import numpy as np

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null"})

_NUMBER = re.compile(r"[+\-−]?(\d+(\.\d*|,\d+)?|[.,]\d+)([eE][+\-−]?\d+)?")
_DECORATED = re.compile(r"[+\-−(]?[$€£¥]? ?[+\-−]?(\d{1,3}([.,'’\s]\d{3})+|\d+)([.,]\d+)?\s?[%$€£¥)]?")
_MAYBE_THOUSANDS = re.compile(r"[+\-−]?[1-9]\d{0,2}[.,]\d{3}")


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def resembles_number(cell: str) -> bool:
    """Also with thousands separators or a unit's sign, so that such a column is refused rather than taken for text."""
    return is_number(cell) or _DECORATED.fullmatch(cell) is not None


def is_gap(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def is_word(cell: str) -> bool:
    return not is_number(cell) and not is_gap(cell)


def marked_rows(cells: Sequence[str]) -> Iterable[int]:
    """The rows of the numbers that have a point or a comma."""
    return (row for row, cell in enumerate(cells) if ("." in cell or "," in cell) and is_number(cell.strip()))


def decimal_mark(cells: Sequence[str]) -> str | None:
    """The mark of the first number in which it can't be a thousands separator."""
    for row in marked_rows(cells):
        if not _MAYBE_THOUSANDS.fullmatch(cells[row].strip()):
            return "," if "," in cells[row] else "."
    return None


def parse(cells: Sequence[str], mark: str) -> np.ndarray:
    """Floats, with NaN for a gap and infinity for any other cell that is not a finite number with this mark."""
    text = "\0".join(cells)
    if "_" not in text and ("," if mark == "." else ".") not in text:  # `float` would take these
        try:
            values = np.fromiter(map(float, text.replace(",", ".").split("\0") if "," in text else cells), float)
            if len(values) == len(cells):
                return values
        except ValueError:
            pass
    known = {cell: _parse_one(cell.strip(), mark) for cell in set(cells)}
    return np.fromiter(map(known.__getitem__, cells), float, len(cells))


def _parse_one(cell: str, mark: str) -> float:
    if is_number(cell) and ("," if mark == "." else ".") not in cell:
        return float(cell.replace(",", ".").replace("−", "-"))
    return math.nan if is_gap(cell) else math.inf
