"""Writing a table as an SDF file: a record for each row, whose cells are its properties."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from edgefuse.common.atomic import replacing
from edgefuse.formats.files import PathLike, suffix_of
from edgefuse.formats.tables.table import Column
from edgefuse.formats.tables.writing import TableWriter, as_cells, check_place, open_text

_MARK = re.compile(r"^(?=\$\$\$\$|>|M  END)", re.MULTILINE)  # what would end a value, or a record


def names_sdf(path: PathLike) -> bool:
    return suffix_of(Path(path)) in (".sdf", ".sd")


@contextmanager
def write_sdf(path: PathLike, structures: Iterator[str]) -> Iterator[TableWriter]:
    """As `write_table`. Each row takes the next of `structures`: a mol block, from its title to its line M  END."""
    check_place(file := Path(path).expanduser())
    with replacing(file) as draft, open_text(draft, file) as stream:

        def write(columns: Mapping[str, Column]) -> None:
            headers = [f">  <{' '.join(name.split())}>" for name in columns]
            for cells in zip(*map(as_cells, columns.values()), strict=True):
                values = zip(headers, map(as_value, cells), strict=True)
                properties = "".join(f"{header}\n{value}\n\n" for header, value in values if value)
                stream.write(f"{next(structures)}{properties}$$$$\n")

        yield TableWriter(write)


def as_value(text: str) -> str:
    """Without blank lines, and with a space before each line that a reader would take for the file's own."""
    return _MARK.sub(" ", "\n".join(filter(str.strip, text.splitlines())))
