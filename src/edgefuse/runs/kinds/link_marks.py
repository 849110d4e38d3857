"""Which rows of an edge list are links. Some files also list pairs that aren't, marked 0, false or no."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from edgefuse.formats.files import DataError
from edgefuse.formats.tables import MISSING, Table, column_key, row_index_columns
from edgefuse.runs.notes import log
from edgefuse.runs.split_columns import possible_split_columns

EVERY_ROW = "none"  # in place of a column's name
SAMPLE = 1000  # rows that tell whether a column is worth reading whole

_YES = re.compile(r"1(\.0)?|t|true|y|yes|pos|positive|\+|link|linked|present|real|wahr|vrai|是")
_NO = re.compile(
    r"0(\.0)?|-1(\.0)?|f|false|n|no|neg|negative|-|absent|fake|decoy|falsch|faux|否"
    r"|(no|not)[ _-].+|non.+|un(linked|connected|related)"
)
# These match a column's name in lower case, without spaces and underscores.
_SAYS_LINKED = re.compile(r"(is|has)?(link|edge)(exists)?|(is)?(linked|connected)|exists|interacts")
_LABEL = re.compile(r"(link|edge|true)?(label|class)|y|(ground)?truth")
_AMOUNT = re.compile(r"weight|count|value|relation|3")  # a third column without a header is a weight


class LinkMarks:
    """Reads the further columns of an edge list, a chunk at a time. `top` is the first chunk.

    The column that marks the links is the `chosen` one, or else one of yeses and noes whose name says so. A `label`
    says so only `for_links`: beside a table of nodes, it may as well describe edges that all exist.
    """

    def __init__(self, top: Table, chosen: str | None, for_links: bool, missing: Sequence[str] = ()) -> None:
        self._file, self._missing = top.file, missing
        self._rows = self._non_links = 0
        self._seen: dict[str, set[float]] = defaultdict(set)
        self.column = None if chosen in (None, EVERY_ROW) else column_named(top, str(chosen))
        self._is_inferred, self._suspects = chosen is None, list[str]()
        if chosen is None:
            sample, others = top.take(slice(SAMPLE)), [*possible_split_columns(top), *row_index_columns(top)]
            names = [name for name in top.names if name not in others]
            binary = [name for name in names if self._distinct_values(sample, name) <= {-1, 0, 1}]
            named = [name for name in binary if _says_linked(name, for_links)]
            if len(named) == 1 and set() < self._distinct_values(top, named[0]) <= {-1, 0, 1}:
                self.column = named[0]
            else:
                # Beside a table of nodes, a column of yeses and noes is a feature, from which the model can tell.
                self._suspects = [name for name in names if (for_links and name in binary) or _has_telling_name(name)]

    def read(self, table: Table) -> np.ndarray:
        """For each row 1 if it is a link, 0 if it is known to be none, and -1 if its mark is missing."""
        for name in self._suspects:
            self._seen[name] |= self._distinct_values(table, name)
        if self.column is None:
            return np.ones(len(table), np.int8)
        values = self._values(table, self.column)
        if self._is_inferred and not self._distinct_values(table, self.column) <= {-1, 0, 1}:
            raise self._doubt([self.column])
        self._rows += len(values)
        self._non_links += len(values) - int((values > 0).sum())
        return np.where(np.isnan(values), -1, values > 0).astype(np.int8)

    def finish(self) -> None:
        """After the last chunk: say which rows were left out, or stop if some column may mean that they should be."""
        if doubtful := [name for name, seen in self._seen.items() if _may_mark_links(name, seen)]:
            raise self._doubt(doubtful)
        if self._non_links or (self.column and not self._is_inferred):
            rows = f"{self._non_links:,} of {self._rows:,} rows"
            log.warning(f"By the edges' column {self.column!r}, {rows} are no links. They pass no messages.")

    def _doubt(self, names: Sequence[str]) -> DataError:
        readings = [
            f"If a row with 0, -1, false or no in column {name!r} is a pair without a link, add --link-column {name!r}."
            for name in names[:10]
        ]
        readings.append(f"If every row is a link, add --link-column {EVERY_ROW}.")
        return DataError(self._file, None, "\n  ".join(["it isn't clear which rows are links.", *readings]))

    def _values(self, table: Table, name: str) -> np.ndarray:
        """Numbers as they are, 1 for a yes, 0 for a no, 2 for any other word, and NaN for a gap."""
        try:
            return table.numbers(name, self._missing)
        except DataError:
            cells, positions = table.distinct(name)
        gaps = dict.fromkeys([*MISSING, *map(str.lower, self._missing)], np.nan)
        words = map(str.lower, cells)
        values = [0 if _NO.fullmatch(word) else 1 if _YES.fullmatch(word) else gaps.get(word, 2) for word in words]
        return np.array(values)[positions]

    def _distinct_values(self, table: Table, name: str) -> set[float]:
        """Which of -1, 0 and 1 occur, and 2 if anything else does."""
        values = self._values(table, name)
        found = {value for value in (-1.0, 0.0, 1.0) if (values == value).any()}
        return found if (np.isin(values, list(found)) | np.isnan(values)).all() else found | {2}


def column_named(columns: Table, name: str) -> str:
    """One of an edge list's further columns. Without a header they go by position, but the third may have a name."""
    if name in columns.names:
        return name
    keys = [column_key(name), *(["weight", "label"] if name == "3" else [])]
    for own in columns.names:
        if column_key(own) in keys:
            return own
    others = ", ".join(map(repr, columns.names)) or "none"
    raise DataError(columns.file, None, f"the edges have no column {name!r}; beside their ends they have {others}")


def _says_linked(name: str, for_links: bool) -> bool:
    return bool(_SAYS_LINKED.fullmatch(column_key(name)) or (for_links and _LABEL.fullmatch(column_key(name))))


def _has_telling_name(name: str) -> bool:
    return _says_linked(name, for_links=True) or bool(_AMOUNT.fullmatch(column_key(name)))


def _may_mark_links(name: str, seen: set[float]) -> bool:
    is_binary = 1 in seen and 2 not in seen and len(seen) > 1
    return is_binary or (0 in seen and _has_telling_name(name))
