"""The .bin files of DGL's `save_graphs`: version 1, up to DGL 0.4, and version 2."""

from collections.abc import Sequence
from functools import lru_cache
from io import BufferedReader
from itertools import pairwise

import torch
from torch import Tensor

from edgefuse.compat.graph_files.stream import NUMBER, Stream
from edgefuse.engine.topology import Topology
from edgefuse.graphs.building.construction import graph, heterograph
from edgefuse.graphs.frames import Frame
from edgefuse.graphs.relations import Relation
from edgefuse.graphs.structure import Graph

MAGIC = NUMBER.pack(0xDD2E4FF046B4A13F)
MAGIC_OF_TENSORS = NUMBER.pack(0xDD5A9FBE3FA2443F)
HEADER_BYTES = 4096
# Each part starts with its marker.
GRAPH, TYPE_GRAPH, RELATION = 0xDD589FBE35224ABF, 0xDD3C5FFE20046ABF, 0xDD2E60F0F6B4A127
MATRICES = {"coo": 0xDD61FFD305DFF127, "csr": 0xDD6CD31205DFF127, "csc": 0xDD6CD31205DFF127}


class Reader:
    def __init__(self, file: BufferedReader) -> None:
        stream = self._stream = Stream(file)
        _, self._version, _, self.count = stream.numbers(4)
        if self._version not in (1, 2):
            raise ValueError(f"it has version {self._version} of DGL's format; expected 1 or 2")
        stream.seek(HEADER_BYTES)
        self._offsets = self._table_at_start() if self._version == 1 else self._table_at_end()
        # So no two graphs share bytes, and together they take no more memory than the file has.
        is_in_order = all(start < end for start, end in pairwise(self._offsets))
        stream.require(is_in_order and len(self._offsets) == self.count + 1, "the position of each graph")

    def _table_at_start(self) -> list[int]:
        stream = self._stream
        self.count, offsets, _node_counts, _edge_counts = stream.number(), *(stream.numbers() for _ in range(3))
        self._labels_at = stream.position
        return [*offsets, stream.size]

    def _table_at_end(self) -> list[int]:
        stream = self._stream
        self._labels_at = HEADER_BYTES + 8
        stream.seek(stream.size - 8)
        start = stream.size - 8 - stream.number()
        stream.require(start == stream.size - 8 * (self.count + 2), "the table of graphs that ends the file")
        stream.seek(start)
        return [*stream.numbers(), start - 8]  # the table has its size before it too

    def labels(self) -> dict[str, Tensor]:
        self._stream.seek(self._labels_at)
        return self._stream.fields()

    def graph(self, position: int) -> Graph:
        self._stream.seek(self._offsets[position])
        g = _plain_graph(self._stream) if self._version == 1 else _typed_graph(self._stream)
        self._stream.require(self._stream.position == self._offsets[position + 1], "the end of a graph")
        return g


def read_tensors(file: BufferedReader) -> dict[str, Tensor]:
    stream = Stream(file)
    stream.seek(len(MAGIC_OF_TENSORS) + NUMBER.size)  # their number comes twice
    return stream.fields()


def _plain_graph(stream: Stream) -> Graph:
    offsets, sources, edge_ids = (stream.array() for _ in range(3))
    g = graph(("csc", (offsets, sources, edge_ids)), num_nodes=offsets.numel() - 1)
    g.ndata.write(stream.fields())
    g.edata.write(stream.fields())
    return g


def _typed_graph(stream: Stream) -> Graph:
    stream.marker(GRAPH, "a graph")
    stream.marker(TYPE_GRAPH, "a graph of types")
    _, arrays = _matrix(stream, "csr")
    stream.require(all(array.dim() == 1 for array in arrays), "a graph of types")
    type_ends = _type_ends(*(tuple(array.tolist()) for array in arrays))
    edges = stream.items(lambda: _edges(stream))
    counts, ndata, edata = stream.numbers(), stream.items(stream.fields), stream.items(stream.fields)
    ntypes, names = stream.items(stream.text), stream.items(stream.text)
    stream.require(len(set(ntypes)) == len(ntypes) == len(counts) == len(ndata), "nodes for each of their types")
    stream.require(0 < len(names) == len(type_ends) == len(edges) == len(edata), "edges for each of their types")
    stream.require(max(counts, default=0) < 2**63, "a number of nodes")

    frames = [Frame("node", count, torch.device("cpu")) for count in counts]
    relations = []
    for name, (source, target), (topology, _) in zip(names, type_ends, edges, strict=True):
        stream.require(max(source, target) < len(counts), "relations between known types of node")
        sizes = topology.num_sources, topology.num_targets
        stream.require(sizes == (counts[source], counts[target]), "one number of nodes for each type")
        relations.append(Relation.of((ntypes[source], name, ntypes[target]), topology))
    for frame, fields in zip(frames + [relation.edata for relation in relations], ndata + edata, strict=True):
        frame.write(fields)
    return Graph(relations, dict(zip(ntypes, frames, strict=True)), idtype=edges[0][1])


@lru_cache(maxsize=4)  # the graphs in a file tend to have the same types
def _type_ends(*arrays: tuple[int, ...]) -> list[tuple[int, int]]:
    """Each relation's types of source and target."""
    types = graph(("csr", arrays), device="cpu").topology
    return list(zip(types.sources.tolist(), types.targets.tolist(), strict=True))


def _edges(stream: Stream) -> tuple[Topology, torch.dtype]:
    """One relation's edges and the dtype of their ids. The file may hold them in several forms; the first will do."""
    stream.marker(RELATION, "a relation")
    code, _allowed_forms = stream.numbers(2)
    # Since DGL 1.0 the code is a set of bits. Before, it counted the forms from 1.
    forms = [form for i, form in enumerate(MATRICES) if (code >> i & 1 if code >> 32 else code == i + 1)]
    stream.require(forms, "a form of sparse matrix")
    matrices = []
    for form in forms:
        stream.marker(TYPE_GRAPH, "a graph of types")
        _matrix(stream, "csr", skip=True)
        matrices.append(_matrix(stream, form, skip=form != forms[0]))
    (rows, columns), arrays = matrices[0]
    stream.require(arrays[0].dtype in (torch.int32, torch.int64) and max(rows, columns) < 2**63, "a matrix of ids")
    if forms[0] == "coo":
        stream.require(not arrays[2].numel(), "edges in the order of their ids")
        return Topology(arrays[0], arrays[1], rows, columns), arrays[0].dtype
    counts = {"u": rows, "v": columns} if forms[0] == "csr" else {"u": columns, "v": rows}
    return heterograph({("u", "e", "v"): (forms[0], arrays)}, counts).topology, arrays[0].dtype


def _matrix(stream: Stream, form: str, skip: bool = False) -> tuple[tuple[int, int], Sequence[Tensor]]:
    """A sparse matrix's shape and, unless skipped, its rows or their offsets, its columns and its edge ids."""
    stream.marker(MATRICES[form], "a sparse matrix")
    columns, rows = stream.numbers(2)
    arrays = []
    for _ in range(3):
        if skip:
            stream.skip_array()
        else:
            arrays.append(stream.array())
    stream.read(2 if form == "coo" else 1)  # whether they are sorted
    return (rows, columns), arrays
