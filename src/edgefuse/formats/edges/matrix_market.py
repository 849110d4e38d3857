"""Matrix Market files, as graphs with an edge from row to column for each entry.

SciPy reads the entries. It would allocate whatever the size line promises, and read 0,5 as 0, so we check first.
"""

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from edgefuse.formats.edges.comments import without_comments
from edgefuse.formats.edges.fields import numeric_field
from edgefuse.formats.edges.ids import whole_number
from edgefuse.formats.edges.listing import MOST_ISOLATED, ROWS_AND_COLUMNS, Listing
from edgefuse.formats.files import Block, DataError, File, excerpt, read_blocks

_BANNER = re.compile(
    r"%+ ?matrixmarket matrix (coordinate|array) (real|double|(?:unsigned-)?integer|pattern)"
    r" (general|symmetric|skew-symmetric)"
)
_NUMBER = r"(?:-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|-?inf(?:inity)?)"


class _Header(NamedTuple):
    is_dense: bool
    has_values: bool
    symmetry: str
    line: int  # that gives the size
    rows: int
    columns: int
    entries: int


def read_matrix_market(file: File) -> Listing:
    header, blocks = _read_header(file)
    matrix = _read_entries(file, header, blocks)
    if header.is_dense:  # the values run down the columns, of the lower triangle if there is a symmetry
        filled = np.flatnonzero(matrix)  # a zero is no edge
        if header.symmetry == "general":
            columns, rows = np.divmod(filled, header.rows)
        else:
            columns, rows = (x[filled] for x in np.triu_indices(header.rows, int(header.symmetry != "symmetric")))
        values = matrix.ravel()[filled]
    else:
        rows, columns, values = matrix.row, matrix.col, matrix.data
    ids, ends = np.arange(1, max(header.rows, header.columns) + 1), np.array([rows, columns], np.int64).T
    listing = Listing(ids, ends, edata={"weight": numeric_field(values)} if header.has_values else {})
    if header.rows != header.columns:
        return listing.bipartite(ROWS_AND_COLUMNS, np.array([ids <= header.rows, ids <= header.columns]))
    return replace(listing, undirected=header.symmetry != "general", antisymmetric=header.symmetry == "skew-symmetric")


def _read_header(file: File) -> tuple[_Header, Iterator[Block]]:
    comments, blocks = without_comments(file, read_blocks(file))
    banner = "".join(comments[:1])
    if not (kind := _BANNER.fullmatch(" ".join(banner.lower().split()))):
        expected = "a line such as '%%MatrixMarket matrix coordinate real general', for a matrix that isn't complex"
        raise DataError(file, 1, f"expected {expected}, got {excerpt(banner)}")
    is_dense, symmetry = kind[1] == "array", kind[3]
    number, text = next((block for block in blocks if block[1].strip()), (1, ""))
    number += text[: len(text) - len(text.lstrip())].count("\n")
    line, _, rest = text.lstrip().partition("\n")
    if len(fields := line.split()) != 3 - is_dense or not all(re.fullmatch(r"\d{1,18}", x) for x in fields):
        expected = "rows and columns" if is_dense else "rows, columns and entries"
        raise DataError(file, number, f"expected the numbers of {expected}, got {excerpt(line)}")
    rows, columns, *listed = map(int, fields)
    if symmetry != "general" and rows != columns:
        raise DataError(file, number, f"a {symmetry} matrix must be square, but this one is {rows} by {columns}")
    triangle = rows * (rows + (1 if symmetry == "symmetric" else -1)) // 2
    entries = listed[0] if listed else rows * columns if symmetry == "general" else triangle
    if max(rows, columns) > 2 * entries + MOST_ISOLATED:
        cause = f"the matrix is {rows:,} by {columns:,} with {entries:,} entries"
        raise DataError(file, number, f"{cause}; at most {MOST_ISOLATED:,} nodes may be without an edge")
    header = _Header(is_dense, kind[2] != "pattern", symmetry, number, rows, columns, entries)
    return header, chain([(number + 1, rest)], blocks)


def _read_entries(file: File, header: _Header, blocks: Iterator[Block]) -> Any:
    """As they are listed, with no symmetry applied: a sparse matrix, or the dense values as one column."""
    from scipy.io import mmread  # slow to import

    names = ["value"] if header.is_dense else ["row", "column", "value"][: 2 + header.has_values]
    layout, field = "array" if header.is_dense else "coordinate", "real" if header.has_values else "pattern"
    size = f"{header.entries} 1" if header.is_dense else f"{header.rows} {header.columns} {header.entries}"
    stream, found = io.BytesIO(), 0
    stream.write(f"%%MatrixMarket matrix {layout} {field} general\n".encode() + b"%\n" * (header.line - 2))
    stream.write(f"{size}\n".encode())
    for block in blocks:
        raw, count = _checked_entries(file, block, names)
        stream.write(raw)
        found += count
    if found != header.entries:
        raise DataError(file, header.line, f"the line promises {header.entries:,} entries, but the file has {found:,}")
    stream.seek(0)
    try:
        return mmread(stream, spmatrix=False) if found or not header.is_dense else np.empty(0)
    except (ValueError, OverflowError) as error:
        line = re.match(r"Line (\d+): ", str(error))
        cause = str(error)[line.end() if line else 0 :]
        if "out of bounds" in cause:
            cause = f"the entry is outside a matrix of {header.rows} by {header.columns}, counted from 1"
        raise DataError(file, int(line[1]) if line else None, cause) from None


def _checked_entries(file: File, block: Block, names: list[str]) -> tuple[bytes, int]:
    """The block's lines as SciPy reads them rightly, and the number of entries, each with a number for every name."""
    if count := _count_plain_entries(raw := block[1].encode(), names):
        return raw, count
    lines = [" ".join(line.split()) for line in block[1].split("\n")[:-1]]
    if count := _count_plain_entries("\n".join([*filter(None, lines), ""]).encode(), names):
        return "\n".join([*lines, ""]).encode(), count
    entry = re.compile(" ".join(rf"\+?({_NUMBER})" if x == "value" else r"(\S+)" for x in names), re.IGNORECASE)
    for row, line in enumerate(lines):
        cells = list(match.groups()) if (match := entry.fullmatch(line)) else []
        cells = [cell if name == "value" else whole_number(cell) for name, cell in zip(names, cells, strict=False)]
        if line and (not cells or None in cells):
            cause = f"expected {len(names)} numbers ({', '.join(names)}), got {excerpt(line)}"
            raise DataError(file, block[0] + row, cause)
        lines[row] = " ".join(map(str, cells))
    return "\n".join([*lines, ""]).encode(), sum(map(bool, lines))


def _count_plain_entries(raw: bytes, names: list[str]) -> int:
    """0 unless, without digits and the marks of a value, every line is just the spaces between its numbers."""
    marks, usual = raw.translate(None, b"0123456789"), b" " * (len(names) - 1) + b"\n"
    if names[-1] == "value" and not any(odd in b"\n" + marks for odd in (b". ", b"..", b" +", b"\n+")):
        marks = marks.translate(None, b".eE+-")
    has_blank_line = len(names) == 1 and b"\n\n" in b"\n" + raw
    return len(marks) // len(usual) if marks == usual * (len(marks) // len(usual)) and not has_blank_line else 0
