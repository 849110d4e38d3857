"""Writing a graph to disk from chunks, so that it never has to fit in memory."""

import math
import operator
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from edgefuse.common.atomic import replacing
from edgefuse.formats.disk_graphs.container import CHUNK_BYTES, PADDING, Writer
from edgefuse.formats.disk_graphs.opening import graph_in
from edgefuse.formats.disk_graphs.sorting import CHUNK_EDGES, Spool, simplified
from edgefuse.graphs.parts.arrays import numpy_ids
from edgefuse.graphs.parts.ids import Ids, as_ids
from edgefuse.graphs.structure import Graph

Endpoints = tuple[Ids, Ids]
Field = Tensor | ndarray | Iterable[Tensor | ndarray]

# Without `num_nodes`, ids this sparse are taken for labels: each node up to the largest would cost memory and disk.
MOST_NODES_PER_EDGE, FEW_NODES = 16, 1 << 24


def write_disk_graph(
    path: str | os.PathLike[str],
    edges: Graph | Iterable[Endpoints],
    num_nodes: int | None = None,
    ndata: Mapping[str, Field] | None = None,
    edata: Mapping[str, Field] | None = None,
    *,
    undirected: bool = False,
    simple: bool = False,
) -> None:
    """Write a file for `open_disk_graph`, whole or not at all. Memory grows with the nodes, and not with the edges.

    `edges` is a graph with its fields, or chunks `(sources, targets)`, which are read once and first. A field is an
    array, perhaps memory-mapped, or chunks of its rows. `num_nodes` defaults to the rows of `ndata`, or the largest id
    plus one. `undirected` adds each edge's reverse; `simple` drops loops and repeats. Both renumber the edges.

    >>> ef.dataloading.write_disk_graph("path.efg", [([0, 1], [1, 2])], ndata={"x": torch.ones(3, 8)}, undirected=True)
    >>> g = ef.dataloading.open_disk_graph("path.efg")
    >>> g.num_edges(), g.ndata["x"].shape
    (4, torch.Size([3, 8]))
    """
    if os.path.isdir(path):  # which would otherwise show only when all is written
        raise IsADirectoryError(f"{path} is a folder; expected the name of a file")
    with replacing(path) as draft, draft.open("wb") as file:
        _write(file, draft.parent, edges, num_nodes, ndata=ndata, edata=edata, undirected=undirected, simple=simple)


def temporary_disk_graph(folder: Path, edges: Iterable[Endpoints], **options: Any) -> Graph:
    """A disk graph in an anonymous file, which is deleted with the graph, even if the process is killed."""
    with tempfile.TemporaryFile(dir=folder) as file:
        _write(file, folder, edges, **options)
        file.seek(0)
        return graph_in(file, check_features=False)


def _write(
    file: BinaryIO,
    folder: Path,
    edges: Graph | Iterable[Endpoints],
    num_nodes: int | None = None,
    *,
    ndata: Mapping[str, Field] | None = None,
    edata: Mapping[str, Field] | None = None,
    undirected: bool = False,
    simple: bool = False,
) -> None:
    ndata, edata = dict(ndata or {}), dict(edata or {})
    if isinstance(edges, Graph):
        if not edges.is_homogeneous:
            raise ValueError(f"a graph on disk has one type of node and of edge, got {edges.canonical_etypes}")
        ndata, edata = {**edges.ndata, **ndata}, {**edges.edata, **edata}
        num_nodes = edges.num_nodes() if num_nodes is None else num_nodes
        edges = [(edges.topology.sources, edges.topology.targets)]
    if num_nodes is not None and operator.index(num_nodes) < 0:
        raise ValueError(f"num_nodes must be at least 0, got {num_nodes}")
    if edata and (undirected or simple):
        raise ValueError(f"undirected and simple change the edges, so they can't keep the edge fields {list(edata)}")
    chunks = _checked_chunks(edges, num_nodes)
    if undirected:
        chunks = (ends for u, v in chunks for ends in ((u, v), (v, u)))
    with closing(Spool(folder, chunks)) as spool:
        writer = Writer(file)
        num_nodes = _node_count(spool, _add_fields(writer, "ndata", ndata, num_nodes, "node"))
        _add_fields(writer, "edata", edata, spool.num_edges, "edge")
        with closing(simplified(spool, num_nodes) if simple else spool) as final:
            _add_edges(writer, final, num_nodes)
        writer.finish({"num_nodes": num_nodes, "num_edges": final.num_edges})


def _add_edges(writer: Writer, spool: Spool, num_nodes: int) -> None:
    dtype = numpy_ids(num_nodes, spool.num_edges)

    def add(name: str, chunks: Iterable[ndarray]) -> None:
        padded = chain(chunks, [np.zeros(PADDING, dtype)])
        writer.add(name, (torch.from_numpy(ids.astype(dtype, copy=False)) for ids in padded))

    add("sources", spool.sources())
    add("targets", spool.targets())
    offsets = spool.offsets(num_nodes)
    writer.add("offsets", [torch.from_numpy(offsets)])
    for name, chunks in zip(("neighbours", "edge_ids"), spool.by_target(offsets), strict=True):
        add(name, chunks)


def _add_fields(writer: Writer, group: str, fields: Mapping[str, Field], count: int | None, kind: str) -> int | None:
    """Writes the fields and returns their number of rows, which must be `count` if that is given."""
    for name, field in fields.items():
        rows = writer.add(f"{group}/{name}", _chunks_of(field, name))
        if count is not None and rows != count:
            raise ValueError(f"{kind} field {name!r} has {rows} rows, but expected {count}, one per {kind}")
        count = rows
    return count


def _chunks_of(field: Field, name: str) -> Iterator[Tensor]:
    for rows in [field] if isinstance(field, Tensor | ndarray) else field:
        if not isinstance(rows, Tensor | ndarray) or rows.ndim == 0 or getattr(rows.dtype, "kind", "f") not in "biufc":
            raise TypeError(f"field {name!r} must be an array of numbers, or chunks of its rows; got {rows!r:.60}")
        if isinstance(rows, Tensor) and rows.layout is not torch.strided:
            raise TypeError(f"field {name!r} must be dense, but it is {rows.layout}")
        step = CHUNK_BYTES // max(math.prod(rows.shape[1:]) * rows.itemsize, 1) + 1
        for start in range(0, max(len(rows), 1), step):
            yield _as_tensor(rows[start : start + step])


def _as_tensor(values: Any) -> Any:
    """PyTorch takes no array that is read-only, reversed or of the other byte order."""
    if isinstance(values, ndarray):
        return torch.from_numpy(np.array(values, values.dtype.newbyteorder("="), order="C"))
    return values


def _checked_chunks(edges: Iterable[Endpoints], num_nodes: int | None) -> Iterator[tuple[ndarray, ndarray]]:
    """The edges with their ids checked, in chunks of 1 to CHUNK_EDGES."""
    done, limit = 0, 2**63 - 1 if num_nodes is None else num_nodes
    for chunk in edges:
        if not isinstance(chunk, tuple) or len(chunk) != 2 or not all(hasattr(ids, "__len__") for ids in chunk):
            raise TypeError("expected a graph, or chunks of edges as tuples: [(sources, targets), ...]")
        given: tuple[Any, Any] = chunk
        if len(given[0]) != len(given[1]):
            raise ValueError(f"expected one target per source, got {len(given[0])} sources and {len(given[1])} targets")
        for start in range(0, len(given[0]), CHUNK_EDGES):
            u, v = (as_ids(_as_tensor(ids[start : start + CHUNK_EDGES]), "node", "cpu").long().numpy() for ids in given)
            for side, ids in (("source", u), ("target", v)):
                if ids.min() < 0 or ids.max() >= limit:
                    at = int(((ids < 0) | (ids >= limit)).argmax())
                    expected = "at least 0" if num_nodes is None else f"in [0, {num_nodes})"
                    raise ValueError(f"edge {done + at} has {side} id {ids[at]}, but ids must be {expected}")
            done += len(u)
            yield u, v


def _node_count(spool: Spool, given: int | None) -> int:
    largest = spool.largest_id
    if given is not None and largest >= given:
        raise ValueError(f"the largest node id is {largest}, but the node fields have only {given} rows")
    if given is None and largest >= max(FEW_NODES, MOST_NODES_PER_EDGE * spool.num_edges):
        raise ValueError(
            f"the largest node id is {largest}, but there are only {spool.num_edges} edges; "
            "number the nodes from 0, or give num_nodes if there really are that many"
        )
    return largest + 1 if given is None else int(given)
