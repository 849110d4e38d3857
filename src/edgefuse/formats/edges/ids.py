"""Node ids, which are text, and the numbers from 0 that stand for them in a graph."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgefuse.formats.files import DataError, File, excerpt
from edgefuse.formats.tables import MISSING, Table
from edgefuse.formats.tables.labels import ERROR_CELL
from edgefuse.formats.tables.table import as_text as as_text_column
from edgefuse.formats.tables.table import has_numeric_type, tidied

Ids: TypeAlias = np.ndarray | pa.Array  # int64, or text

LONGEST_ID = 10_000  # characters
SPREADSHEET_ERROR = rf"(?:#N/A\b|{ERROR_CELL.pattern})"  # elsewhere #N/A is a gap, but an id can't be one

# Also 7.0 as pandas writes it, 1e+05 as R does, and NumPy's long form. Not Excel's 1.23E+11, which has lost digits.
_WHOLE = re.compile(
    r"(?P<digits>0|-?[1-9][0-9]{0,17})(\.0+)?|[0-9](\.[0-9]+)?[eE]\+(0[0-9]|10)|[0-9]\.[0-9]{15,18}e\+1[1-4]"
)
_SPOILED = rf"^([1-9]([.,][0-9]{{1,5}})?E\+1[1-9]|{SPREADSHEET_ERROR})$"
_LEAST_OF_LENGTH = np.array([0, 0, *(10**power for power in range(1, 18))])


class ClashingIds(ValueError):
    """Ids that may or may not stand for one node."""


@contextmanager
def blaming_ids(file: File) -> Iterator[None]:
    try:
        yield
    except ClashingIds as error:
        raise DataError(file, None, str(error)) from None


def whole_number(text: str) -> int | None:
    if not (match := _WHOLE.fullmatch(unicodedata.normalize("NFKC", text))):
        return None
    if match["digits"]:
        return int(match["digits"])
    return int(number) if (number := float(match[0])).is_integer() else None


def node_id(text: str) -> str:
    """The one spelling of an id: "7" for "7.0", and anything but a whole number, such as "007", as it is."""
    return text if text[:1].isalpha() or (number := whole_number(text)) is None else str(number)


def as_ids(cells: Sequence[str]) -> pa.Array:
    return pa.array(tidied(cells), pa.string())


def as_text(ids: np.ndarray) -> np.ndarray:
    return ids if ids.dtype == object else np.array(list(map(str, ids.ravel().tolist())), object).reshape(ids.shape)


def plain_numbers(column: pa.Array | pa.ChunkedArray) -> np.ndarray | None:
    """As int64, if the column has only whole numbers whose text can be restored from that."""
    if has_numeric_type(column):
        with suppress(pa.ArrowInvalid):
            return None if column.null_count else column.cast(pa.int64()).to_numpy()
    if column.type != pa.string() or column.null_count or not pc.all(pc.ascii_is_decimal(column)).as_py():
        return None
    if (lengths := pc.binary_length(column).to_numpy()).max() >= len(_LEAST_OF_LENGTH):
        return None
    numbers = column.cast(pa.int64()).to_numpy()
    return numbers if (numbers >= _LEAST_OF_LENGTH[lengths]).all() else None


def ids_in(table: Table, name: str) -> Ids:
    """The ids of a column, none of which may be missing or spoiled."""
    if (numbers := plain_numbers(table.column(name))) is not None:
        return numbers
    text = as_text_column(table.column(name)).combine_chunks()
    joined = bytes(text.buffers()[2] or b"")  # far quicker to search than cell by cell
    if not joined.isascii() or any(space in joined for space in b" \t\n\r"):
        text = table.text(name).combine_chunks()
        if (numbers := plain_numbers(text)) is not None:
            return numbers
    lengths = pc.binary_length(text).to_numpy()
    if not lengths.all():
        raise table.error(lengths.argmin(), f"the node id in column {name!r} is missing")
    if lengths.max() > LONGEST_ID and (is_long := pc.utf8_length(text).to_numpy() > LONGEST_ID).any():
        raise table.error(is_long.argmax(), f"the node id in column {name!r} has over {LONGEST_ID:,} characters")
    may_be_spoiled = any(mark in joined for mark in (b"+", b"#", b"Err:"))
    if may_be_spoiled and (is_spoiled := pc.match_substring_regex(text, _SPOILED)).true_count:
        row = pc.index(is_spoiled, True).as_py()
        raise table.error(row, f"a spreadsheet has left {text[row].as_py()!r} in place of a node id")
    if any(map(str.isdigit, text[:100].to_pylist())):
        _check_no_gaps_among_numbers(table, name, text)
    return text


def _check_no_gaps_among_numbers(table: Table, name: str, text: pa.Array) -> None:
    """R writes NA, and BioGRID a dash for a gene without an Entrez id. As one node, those would make a hub."""
    is_gap = pc.is_in(pc.ascii_lower(text), pa.array([*MISSING, "-"]))
    if is_gap.true_count and plain_numbers(text.filter(pc.invert(is_gap))) is not None:
        row = pc.index(is_gap, True).as_py()
        fix = "remove such rows, or choose other columns with --source and --target"
        raise table.error(row, f"the node id in column {name!r} is missing, as {text[row].as_py()!r}; {fix}")


def interleaved(sources: Ids, targets: Ids) -> Ids:
    """The first edge's source, its target, the second edge's source, and so on."""
    if isinstance(sources, np.ndarray) and isinstance(targets, np.ndarray):
        return np.column_stack([sources, targets]).ravel()
    order = np.arange(2 * len(sources)).reshape(2, -1).T.ravel()
    return pa.concat_arrays([_as_arrow_text(sources), _as_arrow_text(targets)]).take(order)


def number_nodes(chunks: Iterable[Ids]) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ids, each in the spelling of `node_id`, and the position among them of every id given.

    If all are whole numbers they are int64 and sorted, so that ids from 0 to n - 1 stand for themselves. Otherwise
    they are strings, in the order in which they first occur.
    """
    chunks = [chunk for chunk in chunks if len(chunk)]
    if all(isinstance(chunk, np.ndarray) for chunk in chunks):
        chunks = [np.concatenate([np.empty(0, np.int64), *chunks])]  # which frees the chunks
        return _sorted_distinct(chunks[0])
    distinct, positions = _distinct(pa.chunked_array(map(_as_arrow_text, chunks)))
    spellings = distinct.to_numpy(zero_copy_only=False)
    names, may_be_numbers = spellings.copy(), np.flatnonzero(pc.match_substring_regex(distinct, r"^\PL"))
    names[may_be_numbers] = list(map(node_id, spellings[may_be_numbers]))
    if (names[may_be_numbers] != spellings[may_be_numbers]).any():
        _check_are_not_decimals(spellings, names)
        distinct, merged = _distinct(pa.chunked_array([names], pa.string()))
        names, positions = distinct.to_numpy(zero_copy_only=False), merged[positions]
    if any(whole_number(name) is None for name in names):
        return names, positions
    numbers, ranks = _sorted_distinct(names.astype(np.int64))
    return numbers, ranks[positions]


def _as_arrow_text(ids: Ids) -> pa.Array:
    return pa.array(ids).cast(pa.string()) if isinstance(ids, np.ndarray) else ids


def _distinct(values: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    chunks = values.dictionary_encode().chunks  # which share one dictionary
    positions = np.concatenate([chunk.indices.to_numpy() for chunk in chunks], dtype=np.int64)
    return chunks[-1].dictionary, positions


def _check_are_not_decimals(spellings: np.ndarray, names: np.ndarray) -> None:
    """Beside 250.1, as among ICD codes or versions, 250 and 250.0 need not be the same."""
    if decimal := next((name for name in names if re.fullmatch(r"\d+\.\d+", name)), None):
        first: dict[str, str] = {}
        for spelling, name in zip(spellings, names, strict=True):
            if first.setdefault(name, spelling) != spelling:
                both = f"{excerpt(first[name])} and {excerpt(spelling)}"
                fix = "spell them alike, or else put a letter before every id"
                raise ClashingIds(f"beside ids such as {excerpt(decimal)}, {both} may be one node or two; {fix}")


def _sorted_distinct(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `numpy.unique` with its inverse, without sorting all the numbers."""
    if numbers.min(initial=0) < 0 or (largest := numbers.max(initial=0)) > 2 * len(numbers):
        unsorted, positions = _distinct(pa.chunked_array([numbers]))
        distinct, ranks = np.unique(unsorted, return_inverse=True)
        return distinct, ranks[positions]
    occurs = np.zeros(largest + 1, bool)
    occurs[numbers] = True
    return np.flatnonzero(occurs), numbers if occurs.all() else (occurs.cumsum() - 1)[numbers]
