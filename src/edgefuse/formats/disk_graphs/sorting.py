"""Edges that wait in temporary files, and their counting sort by target. Memory holds a count for each node."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy import ndarray

from edgefuse.common.jit import compiled
from edgefuse.graphs.parts.arrays import numpy_ids

CHUNK_EDGES = 1 << 21


class Spool:
    """Takes chunks (sources, targets), and gives them back as they came or sorted. Closing it deletes its files."""

    def __init__(self, folder: Path, chunks: Iterable[tuple[ndarray, ndarray]]) -> None:
        self.folder, self.num_edges, self.largest_id = folder, 0, -1
        with ExitStack() as self._files:  # closes them if the chunks fail
            self._ends = self._new_file(), self._new_file()
            for chunk in chunks:
                for file, ids in zip(self._ends, chunk, strict=True):
                    file.write(np.ascontiguousarray(ids, np.int64).data)
                    self.largest_id = max(self.largest_id, int(ids.max(initial=-1)))
                self.num_edges += len(chunk[0])
            self._files = self._files.pop_all()

    def close(self) -> None:
        self._files.close()

    def sources(self) -> Iterator[ndarray]:
        return self._read(self._ends[0], np.int64)

    def targets(self) -> Iterator[ndarray]:
        return self._read(self._ends[1], np.int64)

    def offsets(self, num_nodes: int) -> ndarray:
        """Where each target's edges begin once they are sorted."""
        offsets = np.zeros(num_nodes + 1, np.int64)
        for targets in self.targets():
            np.add.at(offsets[1:], targets, 1)
        return offsets.cumsum(out=offsets)

    def by_target(self, offsets: ndarray) -> tuple[Iterator[ndarray], Iterator[ndarray]]:
        """The sources and the edge ids, sorted. This uses `offsets` up.

        Each edge goes to the part of a file that holds its final chunk, and each chunk is then put in order in memory.
        So no pass jumps about in a file for single edges, and a hub is no special case.
        """
        dtype = numpy_ids(len(offsets) - 1, self.num_edges)
        files = places, neighbours, edge_ids = self._new_file(), self._new_file(), self._new_file()
        filled = np.arange(0, self.num_edges, CHUNK_EDGES)
        for columns in self._placed(offsets):
            chunks = columns[0] // CHUNK_EDGES
            order = chunks.astype(np.min_scalar_type(len(filled))).argsort(kind="stable")
            counts = np.bincount(chunks, minlength=len(filled))
            for file, column in zip(files, columns, strict=True):
                parts = np.split(column.astype(dtype).take(order), counts.cumsum())
                for chunk in counts.nonzero()[0]:
                    file.seek(int(filled[chunk]) * np.dtype(dtype).itemsize)
                    file.write(parts[chunk].data)
            filled += counts
        return self._in_order(places, neighbours, dtype), self._in_order(places, edge_ids, dtype)

    def sorted_ends(self, num_nodes: int) -> Iterator[tuple[ndarray, ndarray]]:
        """Chunks (sources, targets), sorted by target."""
        offsets = self.offsets(num_nodes)
        for chunk, sources in enumerate(self.by_target(offsets.copy())[0]):
            yield sources, offsets.searchsorted(chunk * CHUNK_EDGES + np.arange(len(sources)), "right") - 1

    def _placed(self, cursors: ndarray) -> Iterator[tuple[ndarray, ndarray, ndarray]]:
        """Chunks of (each edge's position once sorted, its source, its id)."""
        for chunk, (sources, targets) in enumerate(zip(self.sources(), self.targets(), strict=True)):
            positions = np.empty_like(targets)
            compiled(_claim_positions)(cursors, targets, positions)
            yield positions, sources, chunk * CHUNK_EDGES + np.arange(len(sources))

    def _in_order(self, places: BinaryIO, values: BinaryIO, dtype: type[np.integer]) -> Iterator[ndarray]:
        for positions, unsorted in zip(self._read(places, dtype), self._read(values, dtype), strict=True):
            ordered = np.empty_like(unsorted)
            ordered[positions % CHUNK_EDGES] = unsorted
            yield ordered

    def _read(self, file: BinaryIO, dtype: type[np.integer]) -> Iterator[ndarray]:
        """The file's number for each edge, in chunks. Without edges there is one empty chunk."""
        for start in range(0, max(self.num_edges, 1), CHUNK_EDGES):
            file.seek(start * np.dtype(dtype).itemsize)
            yield np.fromfile(file, dtype, min(CHUNK_EDGES, self.num_edges - start))

    def _new_file(self) -> BinaryIO:
        return self._files.enter_context(tempfile.TemporaryFile(dir=self.folder))


def _claim_positions(cursors: ndarray, rows: ndarray, positions: ndarray) -> None:
    """Give each item the next free position of its row: one step of a counting sort."""
    for i in range(len(rows)):
        positions[i] = cursors[rows[i]]
        cursors[rows[i]] += 1


def simplified(spool: Spool, num_nodes: int) -> Spool:
    """The edges without loops and repeats, in order of source and then target. `spool` is used up."""
    with closing(spool):
        turned = Spool(spool.folder, (ends[::-1] for ends in spool.sorted_ends(num_nodes)))
    with closing(turned):
        return Spool(spool.folder, _distinct((u, v) for v, u in turned.sorted_ends(num_nodes)))


def _distinct(chunks: Iterable[tuple[ndarray, ndarray]]) -> Iterator[tuple[ndarray, ndarray]]:
    """Drops the loops and repeats from edges that are sorted, so that repeats are next to each other."""
    last_u = last_v = np.array([-1])
    for u, v in chunks:
        kept = (u != v) & ((np.diff(u, prepend=last_u) != 0) | (np.diff(v, prepend=last_v) != 0))
        last_u, last_v = u[-1:], v[-1:]
        yield u[kept], v[kept]
