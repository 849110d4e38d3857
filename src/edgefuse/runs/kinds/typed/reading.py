"""From tables of nodes and files of edges to numbered nodes, and from those to relations that lie on disk."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from edgefuse.formats.disk_graphs.paging import zeros_on_disk
from edgefuse.formats.edges.ids import blaming_ids, ids_in, number_nodes
from edgefuse.formats.tables import Table
from edgefuse.runs.kinds.edge_features import FITTING_ROWS, EdgeFeaturiser
from edgefuse.runs.kinds.link_marks import LinkMarks
from edgefuse.runs.kinds.node_features import NodeFeaturiser
from edgefuse.runs.kinds.node_numbers import NodeNumbers
from edgefuse.runs.kinds.stored_graph import scratch_folder
from edgefuse.runs.kinds.typed.edge_tables import EdgeTable, TimeColumn
from edgefuse.runs.kinds.typed.relations import Relation, sorted_keys, turned_by_chance
from edgefuse.runs.notes import log

CELLS_AT_ONCE = 1 << 22
LEAST_ON_DISK = 1 << 20  # elements of an array

Numbers = Mapping[str, NodeNumbers]  # by kind


@dataclass(frozen=True, eq=False)
class NodeTable:
    kind: str
    table: Table
    id: str  # its column
    rows: np.ndarray  # that of each node, from the first
    reasons: dict[int, str]  # against the other rows
    columns: list[str]  # that may be features


@dataclass(frozen=True, eq=False)
class NumberedEdges:
    """A file's rows, in its order. Only their ends and times are in memory."""

    table: EdgeTable
    kinds: Sequence[str]
    ends: np.ndarray  # [2, rows]
    marks: np.ndarray  # as `LinkMarks.read` gives them
    times: np.ndarray | None
    time: TimeColumn | None
    link_column: str | None
    columns: Sequence[str] = ()  # that may be features
    has_direction: bool = True

    @classmethod
    def read(
        cls,
        table: EdgeTable,
        kinds: Sequence[str],
        numbers: Numbers,
        *,
        time: TimeColumn | None,
        marks: LinkMarks | None,
        missing: Sequence[str],
    ) -> NumberedEdges:
        """The nodes that are new get the next `numbers`."""
        ends, found, times = [], [], []
        for chunk in table.chunks():
            both = (_numbered(chunk, column, numbers[kind]) for column, kind in zip(table.ends, kinds, strict=True))
            ends.append(np.array(list(both), np.int32))
            found.append(marks.read(chunk) if marks else np.ones(len(chunk), np.int8))
            times += [time.read(chunk, missing)] if time else []
        if marks:
            marks.finish()
        when, marked_by = np.concatenate(times) if time else None, marks.column if marks else None
        edges = cls(table, kinds, np.hstack(ends), np.concatenate(found), when, time, marked_by)
        if edges.times is not None and (gaps := int(np.isnan(edges.times).sum())):
            log.warning(f"{gaps:,} edges of {table.name} have no time, so no row sees them.")
        return edges

    def without_direction(self) -> NumberedEdges:
        return replace(self, ends=turned_by_chance(self.ends), has_direction=False)

    def at_times_of(self, kind: str, node_times: np.ndarray) -> NumberedEdges:
        """Edges without times, as if each came with the later of its nodes of that `kind`."""
        if self.times is not None or kind not in self.kinds:
            return self
        times = np.full(len(self.marks), np.nanmin(node_times))
        for own, nodes in zip(self.kinds, self.ends, strict=True):
            times = np.fmax(times, np.append(node_times, np.nan).take(nodes, mode="clip")) if own == kind else times
        return replace(self, times=times)

    def fit_featuriser(self, until: float, missing: Sequence[str], categorical: Sequence[str]) -> EdgeFeaturiser:
        """On a sample of the edges up to the time `until`, so that not even a scale comes from later ones."""
        rows = np.flatnonzero((self.marks == 1) & (True if self.times is None else self.times <= until))
        if not self.columns or not len(rows):
            return EdgeFeaturiser()
        rows = np.sort(np.random.default_rng(0).choice(rows, min(len(rows), FITTING_ROWS), replace=False))
        return EdgeFeaturiser.of(
            self.table.take(rows), self.columns, missing, categorical, self.time.name if self.time else None
        )

    def relation(self, featuriser: EdgeFeaturiser) -> Relation:
        order = self._order()
        ends, times = on_disk((2, len(order)), torch.int32), None
        ends[:] = self.ends[:, order]
        if self.times is not None:
            times = self.times.take(order, out=on_disk((len(order),), torch.float64))
        places = np.full(len(self.marks), -1, np.int32)
        places[order] = np.arange(len(order), dtype=np.int32)
        values, start = on_disk((len(order), len(featuriser.names)), torch.float16), 0
        for chunk in self.table.chunks() if featuriser.names else ():
            own, start = places[start : start + len(chunk)], start + len(chunk)
            values[own[own >= 0]] = featuriser.matrix(chunk)[own >= 0]
        keys = sorted_keys(ends, on_disk(ends.shape, torch.int64))
        return Relation(self.table.name, self.kinds, featuriser, ends, values, times, keys)

    def _order(self) -> np.ndarray:
        """The rows that are edges: by time, or else shuffled, so that a node's latest ones are a fair sample."""
        if self.times is None:
            return np.random.default_rng(0).permutation(np.flatnonzero(self.marks == 1))
        rows = np.flatnonzero((self.marks == 1) & ~np.isnan(self.times))
        return rows[self.times[rows].argsort(kind="stable")]


def feature_rows(featuriser: NodeFeaturiser, table: Table) -> Iterator[tuple[slice, np.ndarray]]:
    """A table's features as dense blocks of bounded size, each with its rows."""
    size = max(CELLS_AT_ONCE // max(featuriser.width, 1), 1)
    for start in range(0, len(table) if featuriser.width else 0, size):
        rows = slice(start, min(start + size, len(table)))
        yield rows, featuriser(table.take(rows)).toarray()


def on_disk(shape: tuple[int, ...], dtype: torch.dtype) -> np.ndarray:
    """Zeros, which if they are many lie in a nameless file, so that the system needn't keep them in memory."""
    is_small = np.prod(shape) < LEAST_ON_DISK
    return (torch.zeros(shape, dtype=dtype) if is_small else zeros_on_disk(shape, dtype, scratch_folder())).numpy()


def _numbered(chunk: Table, column: str, numbers: NodeNumbers) -> np.ndarray:
    with blaming_ids(chunk.file):
        ids, positions = number_nodes([ids_in(chunk, column)])
    return numbers.add(ids)[positions]
