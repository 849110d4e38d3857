"""The Graph: a frame of features for each node type, and a topology and a frame for each relation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral
from typing import Any, NamedTuple

import torch
from torch import Tensor

from edgefuse.deferred.compiling import outside_compiler
from edgefuse.graphs import subgraphs, transforms
from edgefuse.graphs.frames import Frame
from edgefuse.graphs.partition import Partition
from edgefuse.graphs.views import EdgeView, NodeView
from edgefuse.passing import steps
from edgefuse.passing.batches import NodeFunction
from edgefuse.passing.fields import Fields
from edgefuse.passing.options import choose
from edgefuse.passing.subsets import Ids, checked_ids, select_edges
from edgefuse.topology import SOURCE, TARGET, Place, Topology

EdgeType = tuple[str, str, str]  # source type, name, target type


class Relation(NamedTuple):
    """The edges of one type."""

    etype: EdgeType
    topology: Topology
    edata: Frame


class Graph:
    """A directed multigraph with features. Make one with `graph`, `heterograph` or `create_block`.

    `frames` has the features of each node type. Only a block has `target_frames`: it keeps the targets of a type
    apart from its sources.
    """

    def __init__(
        self,
        relations: list[Relation],
        frames: dict[str, Frame],
        target_frames: dict[str, Frame] | None = None,
        idtype: torch.dtype = torch.int64,
    ) -> None:
        self._relations = relations
        self._frames = frames
        self._target_frames = target_frames
        self.idtype = idtype

    # Parts

    def relation(self, etype: str | EdgeType | None = None) -> Relation:
        """The relation of that name or triple. The only one needs no name."""
        found = self._relations if etype is None else [r for r in self._relations if etype in (r.etype, r.etype[1])]
        if len(found) != 1:
            raise ValueError(f"etype must name one of {self.canonical_etypes}, got {etype!r}")
        return found[0]

    def node_frame(self, ntype: str | None = None) -> Frame:
        """The features of that type of node. The only type needs no name."""
        if self.is_block or (ntype is None and len(self._frames) > 1):
            raise ValueError("this graph's sources and targets are different nodes; use srcdata or dstdata")
        return self.srcdata if ntype is None else choose(self._frames, ntype, "ntype")

    def node_frames(self) -> Mapping[str, Frame]:
        """The features of every type of node. A block has none: each of its types has two frames."""
        if self.is_block:
            raise ValueError("a block can't be batched or edited: its targets stand for some of its sources")
        return self._frames

    def _frames_of(self, relation: Relation) -> tuple[Frame, Frame, Frame]:
        source_type, _, target_type = relation.etype
        return self._frames[source_type], relation.edata, (self._target_frames or self._frames)[target_type]

    def _frames_of_nodes(self) -> list[Frame]:
        return [*self._frames.values(), *(self._target_frames or {}).values()]

    @property
    def topology(self) -> Topology:
        return self.relation().topology

    @property
    def ndata(self) -> Frame:
        return self.node_frame()

    @property
    def edata(self) -> Frame:
        return self.relation().edata

    @property
    def srcdata(self) -> Frame:
        return self._frames_of(self.relation())[0]

    @property
    def dstdata(self) -> Frame:
        return self._frames_of(self.relation())[2]

    @property
    def nodes(self) -> NodeView:
        return NodeView(self)

    @property
    def edges(self) -> EdgeView:
        return EdgeView(self)

    all_edges = edges

    # Types and sizes

    @property
    def device(self) -> torch.device:
        return self._relations[0].topology.device

    @property
    def ntypes(self) -> list[str]:
        return [*self._frames, *(self._target_frames or ())]

    @property
    def etypes(self) -> list[str]:
        return [relation.etype[1] for relation in self._relations]

    @property
    def canonical_etypes(self) -> list[EdgeType]:
        return [relation.etype for relation in self._relations]

    @property
    def is_block(self) -> bool:
        return self._target_frames is not None

    @property
    def is_homogeneous(self) -> bool:
        return len(self.ntypes) == len(self._relations) == 1

    def num_nodes(self, ntype: str | None = None) -> int:
        """The number of nodes of one type, or of all."""
        frames = self._frames_of_nodes() if ntype is None else [self.node_frame(ntype)]
        return sum(frame.num_rows for frame in frames)

    def num_edges(self, etype: str | EdgeType | None = None) -> int:
        """The number of edges of one type, or of all."""
        relations = self._relations if etype is None else [self.relation(etype)]
        return sum(relation.topology.num_edges for relation in relations)

    def num_src_nodes(self) -> int:
        return self.topology.num_sources

    def num_dst_nodes(self) -> int:
        return self.topology.num_targets

    number_of_nodes = num_nodes
    number_of_edges = num_edges
    number_of_src_nodes = num_src_nodes
    number_of_dst_nodes = num_dst_nodes

    @property
    def batch_size(self) -> int:
        """The number of graphs in this batch. A graph that was never batched is a batch of one."""
        return self.srcdata.num_graphs

    def batch_num_nodes(self, ntype: str | None = None) -> Tensor:
        return self.node_frame(ntype).rows_per_graph()

    def batch_num_edges(self, etype: str | EdgeType | None = None) -> Tensor:
        return self.relation(etype).edata.rows_per_graph()

    def set_batch_num_nodes(self, val: Ids | Mapping[str, Ids]) -> None:
        """Declare how many nodes each graph of this batch has; as a dict by type if there are several."""
        for ntype, counts in val.items() if isinstance(val, Mapping) else [(None, val)]:
            self.node_frame(ntype).partition = Partition.of(counts, "node", self.device)

    def set_batch_num_edges(self, val: Ids | Mapping[Any, Ids]) -> None:
        """Declare how many edges each graph of this batch has."""
        for etype, counts in val.items() if isinstance(val, Mapping) else [(None, val)]:
            self.relation(etype).edata.partition = Partition.of(counts, "edge", self.device)

    def in_degrees(self, v: Ids | None = None) -> Tensor | int:
        """How many edges arrive at every node, at the nodes `v`, or, as an int, at the one node `v`."""
        return self._degrees(TARGET, v)

    def out_degrees(self, u: Ids | None = None) -> Tensor | int:
        """How many edges leave every node, the nodes `u`, or, as an int, the one node `u`."""
        return self._degrees(SOURCE, u)

    @outside_compiler
    def _degrees(self, side: Place, nodes: Ids | None) -> Tensor | int:
        degrees = self.topology.degrees(side)
        if nodes is not None:
            degrees = degrees[checked_ids(nodes, self.topology.count(side), "node", self.device)]
        return int(degrees) if isinstance(nodes, Integral) else degrees.to(self.idtype, copy=True)

    # Message passing

    @outside_compiler
    def update_all(
        self, message_func: steps.Message, reduce_func: steps.Reduce, apply_node_func: NodeFunction | None = None
    ) -> None:
        """Send a message along every edge, reduce each node's messages, and store the result in `dstdata`.

        With `apply_node_func`, which sees the reduced fields beside the node's own, its result is stored instead.
        """
        relation = self.relation()
        src, data, dst = self._frames_of(relation)
        dst.write(steps.update_all(relation.topology, src, data, dst, message_func, reduce_func, apply_node_func))

    @outside_compiler
    def apply_edges(self, func: steps.Message, edges: Ids | None = None) -> None:
        """Store in `edata` what `func` computes for every edge, or for those with the ids `edges`."""
        relation = self.relation()
        topology, (src, data, dst) = relation.topology, self._frames_of(relation)
        if edges is None:
            data.write(steps.apply_edges(topology, src, data, dst, func))
            return
        if isinstance(edges, tuple):  # in DGL a pair of endpoints, which must not be read as two ids
            raise TypeError(f"expected edge ids as a tensor or a list, got the tuple {edges}")
        ids = checked_ids(edges, topology.num_edges, "edge", topology.device)
        data.write(steps.apply_edges(select_edges(topology, ids), src, data.read(ids), dst, func, ids), ids)

    def apply_nodes(self, func: NodeFunction, v: Ids | None = None, ntype: str | None = None) -> None:
        """Store in `ndata` what `func` computes for every node, or for the nodes `v`."""
        data = self.node_frame(ntype)
        if v is None:
            data.write(steps.apply_nodes(torch.arange(data.num_rows, device=data.device), data, func))
            return
        ids = checked_ids(v, data.num_rows, "node", data.device)
        data.write(steps.apply_nodes(ids, data.read(ids), func), ids)

    @contextmanager
    def local_scope(self) -> Iterator[None]:
        """Undo, on leaving, every field that was set or deleted. Writes into a tensor stay.

        So that the fields still fit, nodes and edges that were added or removed in place are undone too.
        """
        parts = self._relations, self._frames
        frames = self._frames_of_nodes() + [relation.edata for relation in self._relations]
        snapshots = [(frame, frame.snapshot()) for frame in frames]
        try:
            yield
        finally:
            self._relations, self._frames = parts
            for frame, snapshot in snapshots:
                frame.restore(snapshot)

    # New graphs

    @outside_compiler
    def to(self, device: torch.device | str, **options: Any) -> Graph:
        """This graph and its features on `device`; itself if it is there. `options` go to `Tensor.to`."""
        topologies = [relation.topology.to(device) for relation in self._relations]
        if topologies[0].device == self.device:
            return self
        return self._with_frames(topologies, lambda frame: frame.to(topologies[0].device, **options))

    def cpu(self) -> Graph:
        return self.to("cpu")

    def local_var(self) -> Graph:
        """A graph with the same edges and tensors, in dicts of its own."""
        return self._with_frames([relation.topology for relation in self._relations], Frame.copy)

    def pin_memory(self) -> Graph:
        """This graph with its features in pinned memory, as a loader with `pin_memory=True` asks."""
        return self._with_frames([relation.topology for relation in self._relations], Frame.pin_memory)

    def _with_frames(self, topologies: list[Topology], convert: Callable[[Frame], Frame]) -> Graph:
        def converted(frames: dict[str, Frame]) -> dict[str, Frame]:
            return {ntype: convert(frame) for ntype, frame in frames.items()}

        relations = [
            Relation(relation.etype, topology, convert(relation.edata))
            for relation, topology in zip(self._relations, topologies, strict=True)
        ]
        targets = self._target_frames and converted(self._target_frames)
        return Graph(relations, converted(self._frames), targets, self.idtype)

    def with_parts(self, etype: EdgeType, topology: Topology, edata: Frame, frames: dict[str, Frame]) -> Graph:
        """A graph of those parts, with the same type of ids."""
        return Graph([Relation(etype, topology, edata)], frames, idtype=self.idtype)

    add_self_loop = transforms.add_self_loop
    remove_self_loop = transforms.remove_self_loop
    reverse = transforms.reverse
    subgraph = subgraphs.node_subgraph
    edge_subgraph = subgraphs.edge_subgraph

    # Edits in place. Each swaps in new parts, so whatever holds the old ones is not disturbed.

    def add_nodes(self, num: int, data: Fields | None = None, ntype: str | None = None) -> None:
        self._become(transforms.add_nodes(self, num, data, ntype))

    def add_edges(self, u: Ids, v: Ids, data: Fields | None = None, etype: str | EdgeType | None = None) -> None:
        self._become(transforms.add_edges(self, u, v, data, etype))

    def remove_nodes(self, nids: Ids, ntype: str | None = None, store_ids: bool = False) -> None:
        self._become(subgraphs.remove_nodes(self, nids, ntype, store_ids))

    def remove_edges(self, eids: Ids, etype: str | EdgeType | None = None, store_ids: bool = False) -> None:
        self._become(subgraphs.remove_edges(self, eids, etype, store_ids))

    def _become(self, other: Graph) -> None:
        self._relations, self._frames = other._relations, other._frames

    def __repr__(self) -> str:
        if self.is_homogeneous:
            sizes, frames = f"num_nodes={self.num_nodes()}", {"ndata": self.ndata}
        else:
            sizes = f"num_src_nodes={self.num_src_nodes()}, num_dst_nodes={self.num_dst_nodes()}"
            frames = {"srcdata": self.srcdata, "dstdata": self.dstdata}
        shapes = (f"{name}={frame.feature_shapes()}" for name, frame in {**frames, "edata": self.edata}.items())
        return f"Graph({sizes}, num_edges={self.num_edges()}, {', '.join(shapes)})"
