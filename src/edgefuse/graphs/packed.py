"""Many small graphs stored as a few long tensors, with their edges already sorted."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from typing import Any, overload

import numpy as np
import torch
from torch import Tensor

from edgefuse.graphs.batching import batch
from edgefuse.graphs.boundaries import check_boundaries
from edgefuse.graphs.construction import graph
from edgefuse.graphs.frames import Frame
from edgefuse.graphs.partition import Partition, Selection
from edgefuse.graphs.structure import Graph, Relation
from edgefuse.passing.fields import Fields
from edgefuse.passing.subsets import Ids, as_ids
from edgefuse.topology import ALIGNMENT, SLACK, SOURCE, TARGET, Rows, Topology, id_dtype

Index = Ids | slice


class PackedGraphs:
    """A sequence of graphs whose structure never changes. A batch of them takes a few vector operations.

    Graph i has `num_nodes[i]` nodes and `num_edges[i]` edges. `sources` and `targets` list the edges of one graph after
    another, with ids that start from 0 in each graph. The fields have their rows in the same order.
    """

    def __init__(
        self,
        num_nodes: Ids,
        num_edges: Ids,
        sources: Ids,
        targets: Ids,
        ndata: Fields | None = None,
        edata: Fields | None = None,
    ) -> None:
        whole = _from_local_ids(num_nodes, num_edges, as_ids(sources, "source"), as_ids(targets, "target"))
        whole.ndata.write(ndata or {})
        whole.edata.write(edata or {})
        self._pack(whole)

    @classmethod
    def of(cls, graphs: Iterable[Graph]) -> PackedGraphs:
        """Pack graphs that have one type of node. A batch among them counts as the graphs in it."""
        if isinstance(graphs, PackedGraphs):
            return graphs[:]
        graphs = list(graphs)
        if not graphs:
            return cls([], [], [], [])
        whole = batch(graphs)
        if not whole.is_homogeneous:
            raise ValueError(f"only graphs with one type of node can be packed, but these have {whole.ntypes}")
        check_boundaries(whole)
        packed = cls.__new__(cls)
        packed._pack(whole)
        return packed

    def _pack(self, whole: Graph, degree_bounds: np.ndarray | None = None) -> None:
        self._etype, topology, self._edata = whole.relation()
        self._ndata, self.idtype = whole.ndata, whole.idtype
        outgoing, incoming = topology.rows(SOURCE), topology.rows(TARGET)
        node_ids = [topology.sources, topology.targets, outgoing.neighbours, incoming.neighbours]
        self._by_edge = torch.stack([*node_ids, outgoing.edge_ids, incoming.edge_ids])
        self._by_node = torch.stack([outgoing.offsets[:-1], incoming.offsets[:-1]])
        self._degree_bounds = _largest_degrees(whole) if degree_bounds is None else degree_bounds
        self._positions = np.arange(whole.batch_size)

    @property
    def ndata(self) -> Frame:
        """The node fields of all the graphs. A field stored here is in every later batch."""
        return self._ndata

    @property
    def edata(self) -> Frame:
        return self._edata

    @property
    def device(self) -> torch.device:
        return self._ndata.device

    def batch_num_nodes(self) -> Tensor:
        return self._ndata.rows_per_graph()

    def batch_num_edges(self) -> Tensor:
        return self._edata.rows_per_graph()

    def __len__(self) -> int:
        return len(self._positions)

    def __iter__(self) -> Iterator[Graph]:
        return map(self.batch, range(len(self)))

    @overload
    def __getitem__(self, index: int) -> Graph: ...
    @overload
    def __getitem__(self, index: Index) -> Any: ...
    def __getitem__(self, index: Index) -> Graph | PackedGraphs:
        """One graph for an integer; for ids, a mask or a slice, those graphs packed. Features are copied."""
        ids = self.positions(index)
        if ids.ndim == 0:
            return self.batch(ids)
        subset = copy.copy(self)
        subset._pack(self.batch(ids), self._degree_bounds[:, ids])
        return subset

    def positions(self, index: Index) -> np.ndarray:
        """The ids, from 0, of the graphs that an index picks."""
        if isinstance(index, slice):
            return self._positions[index].copy()
        ids = index.cpu().numpy() if isinstance(index, Tensor) else np.asarray(index)
        if ids.ndim > 1 or (ids.size and ids.dtype.kind not in ("iub" if ids.ndim else "iu")):
            raise TypeError(f"expected an integer, a vector of them, a mask or a slice, got {ids.dtype} {ids.shape}")
        return np.asarray(self._positions[ids if ids.size else slice(0)])

    def batch(self, ids: Index = slice(None)) -> Graph:
        """Those graphs, by default all, as one batch. Nothing is checked or sorted again."""
        graphs = self.positions(ids).reshape(-1)
        nodes, edges = self._ndata.partition.select(graphs), self._edata.partition.select(graphs)
        edata = self._edata.take(edges.rows, edges.partition)
        return Graph(
            [Relation(self._etype, self._topology(graphs, nodes, edges), edata)],
            {self._etype[0]: self._ndata.take(nodes.rows, nodes.partition)},
            idtype=self.idtype,
        )

    def _topology(self, graphs: np.ndarray, nodes: Selection, edges: Selection) -> Topology:
        """No edge leaves its graph, so the sorted forms of a batch are those of its graphs, moved along with them."""
        num_nodes, num_edges = nodes.partition.num_rows, edges.partition.num_rows
        dtype, owners = id_dtype(num_nodes, num_edges), edges.partition.owners()
        moves = [side.moves.to(torch.promote_types(dtype, self._by_edge.dtype)) for side in (nodes, edges)]

        by_edge = self._by_edge.new_zeros((6, _aligned(num_edges + SLACK)), dtype=dtype)[:, :num_edges]
        taken = self._by_edge.gather(1, edges.rows.expand(6, -1))
        torch.add(taken[:4], moves[0].index_select(0, owners), out=by_edge[:4])
        torch.add(taken[4:], moves[1].index_select(0, owners), out=by_edge[4:])
        sources, targets, out_neighbours, in_neighbours, out_edges, in_edges = by_edge.unbind()

        offsets = self._by_node.new_full((2, _aligned(num_nodes + 1)), num_edges)
        taken = self._by_node.gather(1, nodes.rows.expand(2, -1))
        torch.add(taken, edges.moves.index_select(0, nodes.partition.owners()), out=offsets[:, :num_nodes])
        out_offsets, in_offsets = offsets[:, : num_nodes + 1].unbind()

        rows = {SOURCE: Rows(out_offsets, out_neighbours, out_edges), TARGET: Rows(in_offsets, in_neighbours, in_edges)}
        most_out, most_in = self._degree_bounds.take(graphs, 1).max(1, initial=0).tolist()
        return Topology.trusted(sources, targets, num_nodes, num_nodes, rows, {SOURCE: most_out, TARGET: most_in})

    def to(self, device: torch.device | str, **options: Any) -> PackedGraphs:
        """These graphs on `device`, where their batches are then made. `options` go to `Tensor.to` for the fields."""
        by_edge = self._by_edge.to(device)
        if by_edge is self._by_edge:
            return self
        moved = copy.copy(self)
        moved._by_edge, moved._by_node = by_edge, self._by_node.to(device)
        moved._ndata, moved._edata = (frame.to(by_edge.device, **options) for frame in (self._ndata, self._edata))
        return moved

    def __copy__(self) -> PackedGraphs:
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        # Loading packs again, so ids from a file are checked like any others.
        return PackedGraphs.of, ([self.batch()],)

    def __repr__(self) -> str:
        sizes = f"num_graphs={len(self)}, num_nodes={self._ndata.num_rows}, num_edges={self._edata.num_rows}"
        return f"PackedGraphs({sizes}, ndata={self._ndata.feature_shapes()}, edata={self._edata.feature_shapes()})"


def _from_local_ids(num_nodes: Ids, num_edges: Ids, sources: Tensor, targets: Tensor) -> Graph:
    """The batch of graphs that each number their nodes from 0."""
    nodes, edges = Partition.of(num_nodes, "node", sources.device), Partition.of(num_edges, "edge", sources.device)
    if len(nodes) != len(edges):
        raise ValueError(f"expected a node count and an edge count for each graph, got {len(nodes)} and {len(edges)}")
    if not len(sources) == len(targets) == edges.num_rows:
        raise ValueError(
            f"the edge counts add up to {edges.num_rows}, but got {len(sources)} sources and {len(targets)} targets"
        )
    sizes, starts = edges.spread(nodes.counts), edges.spread(nodes.offsets)
    sources, targets = sources.long(), targets.long()
    for side, ids in (("source", sources), ("target", targets)):
        for edge in ((ids < 0) | (ids >= sizes)).nonzero()[:1, 0].tolist():
            raise ValueError(
                f"edge {edge} has {side} id {int(ids[edge])}, but ids in its graph, "
                f"number {int(edges.owners()[edge])}, must be in [0, {int(sizes[edge])})"
            )
    whole = graph((sources + starts, targets + starts), num_nodes=nodes.num_rows)
    whole.set_batch_num_nodes(nodes.counts)
    whole.set_batch_num_edges(edges.counts)
    return whole


def _largest_degrees(whole: Graph) -> np.ndarray:
    """The largest out-degree and in-degree in each graph: [2, graphs]."""
    degrees = torch.stack([whole.topology.degrees(side) for side in (SOURCE, TARGET)])
    owners = whole.ndata.partition.owners().expand(2, -1)
    return degrees.new_zeros(2, whole.batch_size).scatter_reduce_(1, owners, degrees, "amax").cpu().numpy()


def _aligned(count: int) -> int:
    """A length of at least `count` ids, such that rows of that length all start at aligned addresses."""
    return count + -count % (ALIGNMENT // 4)
