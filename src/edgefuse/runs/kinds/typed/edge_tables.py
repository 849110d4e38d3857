"""A file of edges that is read a chunk at a time, as often as needed, and its column of times."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest

import numpy as np

from edgefuse.formats.edges.detection import graph_format
from edgefuse.formats.edges.lists import EdgeList
from edgefuse.formats.edges.names import letters_of
from edgefuse.formats.files import DataError, PathLike, as_file
from edgefuse.formats.tables import Table, category_column
from edgefuse.formats.tables.contents import Contents, contents_of, read_quantities
from edgefuse.formats.tables.dates import has_year_last, read_days
from edgefuse.formats.tables.reading import joined, rows_of
from edgefuse.runs.kinds.edge_features import NO_COLUMNS
from edgefuse.runs.kinds.edge_file import graph_and_columns, in_order_of
from edgefuse.runs.split_by import read_times

_TIME_NAME = re.compile(r"(unix|event|transaction|txn?)?(time|timestamp|date|datetime|ts)|step|year|createdat")


@dataclass(frozen=True, eq=False)
class EdgeTable:
    name: str
    ends: tuple[str, str]  # the columns of the sources and of the targets
    top: Table  # the first chunk
    chunks: Callable[[], Iterable[Table]]
    is_bipartite: bool = False  # if the file says so

    @classmethod
    def open(cls, path: PathLike, source: str | None = None, target: str | None = None) -> EdgeTable:
        """A format other than an edge list is read whole."""
        file = as_file(path)
        name = file.name.partition(".")[0]
        if file.exists() and not file.is_file():
            raise DataError(file, None, "this graph is read several times, so it must be a file and not a pipe")
        if graph_format(file):
            graph, further = graph_and_columns(path, as_listed=True)
            sources, targets = (category_column(nodes.numpy(), graph.ids.tolist()) for nodes in graph.edges())
            cells = {name: further.column(name) for name in further.names} | {"source": sources, "target": targets}
            whole = Table(file, further.lines, cells)
            return cls(name, ("source", "target"), whole, lambda: [whole])
        opened = partial(EdgeList, file, source=source, target=target)
        listing = opened()
        return cls(name, (listing.source, listing.target), listing.top, lambda: opened().tables(), listing.is_bipartite)

    @property
    def further(self) -> list[str]:
        """The names of the columns beside the ends."""
        return [name for name in self.top.names if name not in self.ends]

    def large_chunks(self, rows: int) -> Iterator[Table]:
        """Each with at least so many `rows`, but for the last."""
        held: list[Table] = []
        for chunk in self.chunks():
            held.append(chunk)
            if sum(map(len, held)) >= rows:
                yield joined(held)
                held = []
        yield from [joined(held)] if held else []

    def take(self, rows: np.ndarray) -> Table:
        """All columns of these rows, which ascend."""
        return joined(rows_of(self.chunks(), rows)) if len(rows) else self.top.take(slice(0))


def open_edge_tables(paths: Sequence[PathLike], sources: Sequence[str], targets: Sequence[str]) -> list[EdgeTable]:
    """Each file takes the first source and target that it has. Without any, its own columns must tell."""
    named, errors, tables = list(zip_longest(sources, targets)), dict[tuple[str, str], DataError](), []
    for path in paths:
        for ends in named:
            try:
                tables.append((ends, EdgeTable.open(path, *ends)))
                break
            except DataError as error:
                errors.setdefault(ends, error)
        else:
            if named and len(paths) == 1:
                raise errors[named[0]]
            tables.append(((None, None), EdgeTable.open(path)))
    if unused := [error for ends, error in errors.items() if ends not in dict(tables)]:
        raise unused[0]
    return [table for _, table in tables]


def open_like(path: PathLike, ends: Sequence[str], kinds: Sequence[str]) -> EdgeTable:
    """With the columns that training had as `ends`, or else its own, in the order of the `kinds` that they name."""
    with suppress(DataError):
        if not (table := EdgeTable.open(path, *ends)).top.has_header or not any(map(str.isdigit, ends)):
            return table
    table = EdgeTable.open(path)
    is_turned = kinds[0] != kinds[1] and in_order_of(table.ends, kinds) != kinds
    return replace(table, ends=table.ends[::-1]) if is_turned else table


@dataclass(frozen=True)
class TimeColumn:
    """Runs store these fields."""

    name: str
    has_dates: bool  # or else numbers, such as years or seconds
    day_first: bool | None = None

    @classmethod
    def of(cls, name: str, chunks: Iterable[Table], missing: Sequence[str]) -> TimeColumn:
        """The top of a sorted file may leave open whether the day comes first, so this reads on until a date tells."""
        unclear = None
        for table in chunks:
            if contents_of(table.take(slice(10_000)), name := table.name_of(name), missing) is not Contents.DATES:
                read_times(table, name, missing)  # for its check
                return cls(name, has_dates=False)
            try:
                day_first = read_days(table, name, missing)[1]
            except DataError as error:
                unclear = unclear or error
                continue
            if day_first is not None or not (unclear or has_year_last(table.take(slice(1000))[name])):
                return cls(name, True, day_first)
        if unclear:
            raise unclear
        return cls(name, True)

    def read(self, table: Table, missing: Sequence[str]) -> np.ndarray:
        """With NaN for a gap."""
        if self.has_dates:
            return read_days(table, self.name, missing, self.day_first)[0]
        return read_quantities(table, self.name, missing)

    def check_as_trained(self, table: Table, times: np.ndarray, trained: np.ndarray) -> None:
        """For the `times` of a file to predict with. In other units they would hide every edge of the run, or none."""
        if not self.has_dates and are_other_calendars(times, trained):
            own, usual = (f"{np.nanmax(each):.0f}" for each in (times, trained))
            cause = f"the times in column {self.name!r} go up to {own}, and those of training to {usual}"
            raise DataError(table.file, None, f"{cause}; write them in the same units")


def are_other_calendars(*times: np.ndarray) -> bool:
    """Whether each counts from long ago, as years, 20241231 and Unix seconds or milliseconds do, and not all alike."""
    middles = []
    for each in times:
        sample = each[:: len(each) // 1000 + 1]
        if not len(sample := sample[~np.isnan(sample)]):
            return False
        early, middle = np.quantile(sample, [0.05, 0.5])
        if early < max(1000, middle / 2):  # these may count from the start of the data
            return False
        middles.append(middle)
    return bool(max(middles) > 10 * min(middles))


def time_column(table: EdgeTable, named: Sequence[str], missing: Sequence[str]) -> str | None:
    """The first of the `named` columns that the file has, or else the only one that holds dates or is called a time."""
    top = table.top.select(table.further).take(slice(1000))
    if found := [top.name_of(name) for name in named if name in top]:
        return found[0]
    if NO_COLUMNS in named:
        return None
    found = [
        x for x in top.names if _TIME_NAME.fullmatch(letters_of(x)) or contents_of(top, x, missing) is Contents.DATES
    ]
    if len(found) > 1:
        choices = " or ".join(f"--edge-time {name!r}" for name in found)
        raise DataError(top.file, None, f"it isn't clear which column says when an edge came about; add {choices}")
    return next(iter(found), None)
