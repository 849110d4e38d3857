"""Node ids, which are text, and the numbers from 0 that stand for them in a graph."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count

import numpy as np

from edgefuse.data.tables.table import tidied

LONGEST_ID = 10_000  # characters
SPREADSHEET_ERROR = r"#(?:N/A\b|DIV/0!|REF!|VALUE!|NAME\?|NUM!|NULL!)"

_DIGITS = b"0123456789"
# Also 7.0 as pandas writes it, 1e+05 as R does, and NumPy's long form. Not Excel's 1.23E+11, which has lost digits.
_WHOLE = re.compile(
    r"(?P<digits>0|-?[1-9][0-9]{0,17})(\.0+)?|[0-9](\.[0-9]+)?[eE]\+(0[0-9]|10)|[0-9]\.[0-9]{15,18}e\+1[1-4]"
)
_SPOILED = re.compile(rf"[1-9]([.,][0-9]{{1,5}})?E\+1[1-9]|{SPREADSHEET_ERROR}")


def as_ids(cells: Sequence[str]) -> np.ndarray:
    """int64 if all are plain whole numbers, whose text can be restored, and otherwise stripped strings."""
    if (numbers := _plain_numbers(cells)) is not None:
        return numbers
    stripped = tidied(cells)
    return np.array(stripped, object) if (numbers := _plain_numbers(stripped)) is None else numbers


def _plain_numbers(cells: Sequence[str]) -> np.ndarray | None:
    if not cells:
        return np.empty(0, np.int64)
    if not cells[0].isdigit():
        return None
    text = " ".join(cells).encode(errors="replace")
    if len(text.translate(None, _DIGITS)) != len(cells) - 1:
        return None
    characters = np.frombuffer(text + b" ", np.uint8)
    ends = np.flatnonzero(characters == ord(" "))
    lengths = np.diff(ends, prepend=-1) - 1
    if lengths.min() < 1 or lengths.max() > 18 or ((characters[ends - lengths] == ord("0")) & (lengths > 1)).any():
        return None
    return np.fromstring(text, np.int64, sep=" ")


def as_text(ids: np.ndarray) -> np.ndarray:
    return ids if ids.dtype == object else np.array(list(map(str, ids.ravel().tolist())), object).reshape(ids.shape)


def whole_number(text: str) -> int | None:
    if not (match := _WHOLE.fullmatch(unicodedata.normalize("NFKC", text))):
        return None
    if match["digits"]:
        return int(match["digits"])
    return int(number) if (number := float(match[0])).is_integer() else None


def first_spoiled(ids: np.ndarray) -> int | None:
    """The first of these names that a spreadsheet has rounded, or replaced by an error."""
    if "E+1" not in (text := "".join(ids.tolist())) and "#" not in text:
        return None
    return next((row for row, name in enumerate(ids) if _SPOILED.fullmatch(name)), None)


def number_nodes(chunks: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ids, and the position among them of every id given, flat.

    Whole numbers are sorted, so that ids from 0 to n - 1 stand for themselves. Names keep their first order.
    """
    positions: dict[str, int] = defaultdict(count().__next__)
    seen: list[np.ndarray] = [np.empty(0, np.int64)]  # ids until the first name, and from then on their positions

    def look_up(ids: np.ndarray) -> np.ndarray:
        return np.fromiter(map(positions.__getitem__, as_text(ids).tolist()), np.int64, len(ids))

    for chunk in chunks:
        if chunk.dtype == object and chunk.size and not positions:
            seen = [*map(look_up, seen), look_up(chunk.ravel())]
        elif chunk.size:
            seen.append(look_up(chunk.ravel()) if positions else chunk.ravel())
    flat = np.concatenate(seen)
    seen.clear()
    if not positions:
        return _sorted_distinct(flat)
    if all(whole_number(name) is not None for name in positions):
        ids, merged = _sorted_distinct(np.array(list(map(whole_number, positions))))
        return ids, merged[flat]
    return np.array(list(positions), object), flat


def _sorted_distinct(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `numpy.unique` with its inverse, without sorting all the numbers."""
    if numbers.min(initial=0) < 0 or (largest := numbers.max(initial=0)) > 2 * len(numbers):
        import pandas

        positions, distinct = pandas.factorize(numbers, sort=True)
        return distinct, positions
    occurs = np.zeros(largest + 1, bool)
    occurs[numbers] = True
    return np.flatnonzero(occurs), numbers if occurs.all() else (occurs.cumsum() - 1)[numbers]
