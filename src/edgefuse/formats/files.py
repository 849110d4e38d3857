"""Opening data files, plain, gzipped or zipped, and saying where one is wrong."""

import gzip
import io
import json
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

import numpy as np

PathLike = str | os.PathLike[str]
File = Path | zipfile.Path
Block = tuple[int, str]  # the number of a line, and whole lines from there on

BLOCK = 2**22  # characters that are read at a time; with a quarter of that, wide tables take 1.5 times as long
LONGEST_LINE = 2**24
PARQUET, EXCEL = (".parquet", ".pq"), (".xlsx", ".xlsm")

_UNDECODED = re.compile("[\udc80-\udcff]")


class DataError(ValueError):
    """A data file is malformed or ambiguous.

    `file` is its path, `cause` says what is wrong, and `line` where: from 1, or None for the file as a whole.
    """

    def __init__(self, file: File | str, line: int | None, cause: str) -> None:
        super().__init__(str(file), line, cause)
        self.file, self.line, self.cause = str(file), None if line is None else int(line), cause

    def __str__(self) -> str:
        unit = "row" if suffix_of(Path(self.file)) in (*PARQUET, *EXCEL) else "line"
        return f"{self.file}: {self.cause}" if self.line is None else f"{self.file}, {unit} {self.line}: {self.cause}"


def as_file(path: PathLike | File) -> File:
    return path if isinstance(path, zipfile.Path) else Path(path).expanduser()


def suffix_of(file: File) -> str:
    """The suffix that names the format: ".sdf" for "A.SDF.gz"."""
    return Path(file.name.lower().removesuffix(".gz")).suffix


def beside(file: File, name: str) -> File:
    """The file with this relative name in the same folder, of the disk or of an archive."""
    return cast(File, file.parent) / name


def files_in(path: Path) -> list[File]:
    """The files of a zip archive, or of a folder and its subfolders, without hidden ones."""
    files: list[File]
    if path.is_dir():
        files = [file for file in sorted(path.rglob("*")) if file.is_file()]
    else:
        try:
            archive = zipfile.ZipFile(path)
        except zipfile.BadZipFile:
            raise DataError(path, None, "expected a folder or an undamaged zip archive") from None
        files = [zipfile.Path(archive, member.filename) for member in archive.infolist() if not member.is_dir()]
    return [file for file in files if not file.name.startswith(".")]


def find(path: Path, name: str) -> File:
    """The one file of this name in a zip archive or below a folder."""
    found = [file for file in files_in(path) if file.name == name]
    if len(found) != 1:
        raise DataError(path, None, f"expected one file named {name}, found {len(found)}")
    return found[0]


@contextmanager
def open_bytes(file: File) -> Iterator[IO[bytes]]:
    """A file's contents, unpacked if its name ends in .gz."""
    try:
        with file.open("rb") as stream:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=stream)) if file.name.lower().endswith(".gz") else stream
    except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, UnicodeDecodeError) as error:
        raise DataError(file, None, f"the file is damaged or cut short ({error})") from None


@contextmanager
def blaming(file: File, kind: str) -> Iterator[None]:
    """Around another library's reader, which may fail on a bad file with any exception."""
    try:
        yield
    except (DataError, ImportError, MemoryError):
        raise
    except Exception as error:
        raise DataError(file, None, f"this is not {kind}, or it is damaged ({error})") from error


def read_blocks(file: File, encoding: str | None = None, errors: str = "strict") -> Iterator[Block]:
    """The text in blocks of whole lines, each with the number of its first line. Every line ends in a line feed.

    `errors` says what becomes of bytes that are not in the encoding, as in `open`.
    """
    number = 1
    with open_bytes(file) as stream:
        encoding = encoding or json.detect_encoding(cast(io.BufferedReader, stream).peek(4))
        # Bad bytes are let through to be found in their line; the decoder would only name a block.
        with io.TextIOWrapper(stream, encoding, "surrogateescape" if errors == "strict" else errors) as text:
            while block := text.read(BLOCK):
                block += (rest := text.readline(LONGEST_LINE))
                if len(rest) == LONGEST_LINE:
                    raise DataError(file, number + block.count("\n"), f"the line has over {LONGEST_LINE:,} characters")
                if errors == "strict" and not block.isascii() and (bad := _UNDECODED.search(block)):
                    line = number + block.count("\n", 0, bad.start())
                    raise DataError(file, line, "the text is not UTF-8; save the file as UTF-8")
                yield number, block if block.endswith("\n") else block + "\n"
                number += _count_lines(block)


def _count_lines(text: str) -> int:
    """Five times as fast as `str.count`, which would take a tenth of the time of reading a table."""
    return int(np.count_nonzero(np.frombuffer(text.encode(errors="replace"), np.uint8) == ord("\n")))


def lines_of(block: str) -> Iterator[str]:
    """Unlike `str.splitlines`, this ends a line at a line feed only."""
    return iter(io.StringIO(block))


def read_lines(file: File, encoding: str | None = None, errors: str = "strict") -> Iterator[tuple[int, str]]:
    """Each line with its number. It ends in a line feed, whichever ending the file has."""
    for number, block in read_blocks(file, encoding, errors):
        yield from enumerate(lines_of(block), number)


def filled_lines(file: File) -> Iterator[tuple[int, str]]:
    """The lines that aren't blank, stripped, with their numbers."""
    return ((number, stripped) for number, line in read_lines(file) if (stripped := line.strip()))


def read_numbers(file: File, dtype: type[np.number], width: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """A matrix with a row to a line, split at commas, semicolons or spaces, and each row's line number."""
    matrices: list[np.ndarray] = []
    numbers, delimiter = [], None
    for first, block in read_blocks(file):
        lines = [line.strip().rstrip(",; ") for line in block.split("\n")]
        if not (rows := list(filter(None, lines))):
            continue
        if not matrices:
            delimiter = next((mark for mark in ";," if mark in rows[0]), None)
        width = width or len(rows[0].split(delimiter))
        numbers.append(first + np.flatnonzero(np.fromiter(map(bool, lines), bool)))
        if (matrix := _parse(rows, delimiter, dtype, width)) is None:
            bad = next(i for i, row in enumerate(rows) if _parse([row], delimiter, dtype, width) is None)
            expected = f"{width} {'whole' if np.issubdtype(dtype, np.integer) else 'finite'} number{'s' * (width != 1)}"
            raise DataError(file, numbers[-1][bad], f"expected {expected}, got {excerpt(rows[bad])}")
        matrices.append(matrix)
    if not matrices:
        raise DataError(file, None, "the file is empty")
    return np.concatenate(matrices), np.concatenate(numbers)


def _parse(rows: list[str], delimiter: str | None, dtype: type[np.number], width: int) -> np.ndarray | None:
    try:
        matrix = np.loadtxt(rows, delimiter=delimiter, comments=None, ndmin=2)
    except ValueError:
        return None
    # Whole numbers are read as floats too, since numpy.savetxt writes them so.
    is_whole = np.issubdtype(dtype, np.integer)
    fits = (abs(matrix) < 2**53) & (matrix == matrix.round()) if is_whole else abs(matrix) <= np.finfo(np.float32).max
    return matrix.astype(dtype) if matrix.shape == (len(rows), width) and fits.all() else None


def read_ids(file: File, valid: range, kind: str, width: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """As `read_numbers`, for ids within `valid`. They come back counted from 0."""
    ids, lines = read_numbers(file, np.int64, width)
    if (is_invalid := (ids < valid.start) | (ids >= valid.stop)).any():
        row, column = np.argwhere(is_invalid)[0]
        cause = f"there is no {kind} {ids[row, column]}: ids run from {valid.start} to {valid.stop - 1}"
        raise DataError(file, lines[row], cause)
    return ids - valid.start, lines


def excerpt(text: str, most: int = 60) -> str:
    """Text in quotes, short enough for a message."""
    return repr(text if len(text) <= most else text[:most] + "…")
