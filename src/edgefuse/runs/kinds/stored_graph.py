"""A graph on disk whose nodes have ids and features, built from a user's files in bounded memory."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from edgefuse.common.atomic import DRAFT, replacing
from edgefuse.common.cache import cache_folder
from edgefuse.data import DataError
from edgefuse.dataloading import open_disk_graph, write_disk_graph
from edgefuse.formats.disk_graphs.paging import zeros_on_disk
from edgefuse.formats.disk_graphs.writing import temporary_disk_graph
from edgefuse.formats.files import PathLike
from edgefuse.formats.tables import Table, stream_table
from edgefuse.formats.tables.reading import joined, rows_of
from edgefuse.graphs.structure import Graph
from edgefuse.runs.kind import usable_rows
from edgefuse.runs.kinds.edge_file import LinkStream
from edgefuse.runs.kinds.node_features import NodeFeaturiser
from edgefuse.runs.kinds.node_numbers import NodeNumbers
from edgefuse.runs.kinds.node_table import check_overlap, check_spelling, reasons_against_ids

IDS, FEATURES = "ids.json", "feat"
BLANK_ROWS = 4096  # at a time


@dataclass(frozen=True, eq=False)
class StreamedTable:
    """A table of nodes, of which only the ids are in memory."""

    path: PathLike
    named: Sequence[str]  # columns by which its header is found. The first holds the ids
    ids: list[str]  # of its distinct nodes
    rows: np.ndarray  # of each of those
    reasons: dict[int, str]  # against the other rows

    @classmethod
    def of(cls, path: PathLike, named: Sequence[str], ids: list[str], compared: Sequence[str]) -> StreamedTable:
        """From the id in each row. Rows with the same id must agree in the `compared` columns."""
        reasons = reasons_against_ids(ids, lambda rows: joined(_chunks(path, named, rows)), compared)
        rows = usable_rows(len(ids), reasons)
        return cls(path, named, [ids[row] for row in rows.tolist()], rows, reasons)

    def take(self, nodes: np.ndarray) -> Table:
        """All columns of these nodes, which ascend."""
        return joined(_chunks(self.path, self.named, self.rows[nodes]))

    def features(self, featuriser: NodeFeaturiser) -> Iterator[np.ndarray]:
        """The nodes' rows, in chunks."""
        return (featuriser(table).toarray() for table in _chunks(self.path, self.named, self.rows))


@dataclass(frozen=True, eq=False)
class GraphSources:
    """What a graph is built from. The table's nodes come first."""

    file: PathLike  # of the links
    links: LinkStream
    table: StreamedTable
    featuriser: NodeFeaturiser
    directed: bool

    @cached_property
    def numbers(self) -> NodeNumbers:
        """Of the table's nodes and, once the links are read, of their others."""
        return NodeNumbers(self.table.ids)

    def kept_at(self, path: Path, lock: Path) -> Graph:
        """Processes that share the disk build it once, and a run that resumes doesn't again."""
        with FileLock(lock):
            if not path.exists():
                path.parent.mkdir(exist_ok=True)
                for draft in path.parent.glob(f"{DRAFT}*"):  # of a process that was killed
                    shutil.rmtree(draft)
                with replacing(path) as draft:  # the graph appears last
                    self._build(partial(write_disk_graph, draft))
                    with replacing(path.with_name(IDS)) as ids:
                        ids.write_text(json.dumps(self.numbers.ids()), encoding="utf-8")
        return open_disk_graph(path, read_only=True)

    def temporary(self) -> Graph:
        return self._build(partial(temporary_disk_graph, scratch_folder()))

    def _build(self, write: partial[Any]) -> Any:
        return write(self._edges(), ndata={FEATURES: self._features()}, undirected=not self.directed, simple=True)

    def _edges(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        ids = self.table.ids
        has_edge = np.zeros(len(ids), bool)
        for ends in self.links.chunks():
            nodes = self.numbers.add(ends.ravel())
            has_edge[nodes[nodes < len(ids)]] = True
            yield nodes[::2], nodes[1::2]
        joined, unlisted = int(has_edge.sum()), self.numbers.ids()[len(ids) :]
        check_spelling(self.file, ids, unlisted)
        check_overlap(self.file, self.table.named[0], ids, joined, joined + len(unlisted))

    def _features(self) -> Iterator[np.ndarray]:
        yield from self.table.features(self.featuriser)
        for start in range(len(self.table.ids), len(self.numbers), BLANK_ROWS):
            yield np.zeros((min(BLANK_ROWS, len(self.numbers) - start), self.featuriser.width), np.float32)


def with_features(
    graph: Graph, numbers: NodeNumbers, table: StreamedTable, featuriser: NodeFeaturiser
) -> tuple[Graph, Tensor]:
    """A kept graph with the table's new nodes, and its features with the table's in place of its own."""
    kept, nodes, start = graph.ndata[FEATURES], torch.from_numpy(numbers.add(np.array(table.ids, object))), 0
    features = zeros_on_disk((len(numbers), kept.shape[1]), kept.dtype, scratch_folder())
    features[: len(kept)] = kept
    for rows in table.features(featuriser):
        features[nodes[start : start + len(rows)]] = torch.from_numpy(rows)
        start += len(rows)
    if len(numbers) > len(kept):
        edges = [(graph.topology.sources, graph.topology.targets)]
        graph = temporary_disk_graph(scratch_folder(), edges, num_nodes=len(numbers))
    return graph, features


def kept_numbers(folder: Path) -> NodeNumbers:
    try:
        return NodeNumbers(json.loads((folder / IDS).read_bytes()))
    except (ValueError, TypeError):
        raise DataError(folder / IDS, None, "the file is damaged") from None


def scratch_folder() -> Path:
    """Unlike the system's temporary folder, this is seldom held in memory."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    return cache_folder()


def _chunks(path: PathLike, named: Sequence[str], rows: np.ndarray) -> Iterator[Table]:
    """These rows of a table, which ascend, with all its columns."""
    return rows_of(stream_table(path, named), rows)
