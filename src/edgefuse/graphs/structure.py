"""`Graph`: the face of a `BareGraph`. Each method is a function of the module for its family of operations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from edgefuse.graphs import pickling
from edgefuse.graphs.access import copies, counts, matrices, queries, schema, scope, tracing, views
from edgefuse.graphs.bare import BareGraph, Frames
from edgefuse.graphs.endpoints import parts_of
from edgefuse.graphs.frames import Frame
from edgefuse.graphs.passing import messages
from edgefuse.graphs.relations import UNTYPED
from edgefuse.graphs.relations import EdgeType as EdgeType
from edgefuse.graphs.relations import Relation as Relation
from edgefuse.graphs.transforms import (
    directions,
    edits,
    exporting,
    neighbourhoods,
    ordering,
    paths,
    subgraphs,
    type_subgraphs,
)


class Graph(BareGraph["Graph"]):
    """A directed multigraph with features. Make one with `graph`, `heterograph` or `create_block`.

    Nodes and edges are numbered from 0. `ndata` and `edata` are dicts of their features, called fields: tensors with a
    row for each node, or each edge. In a graph of several types, a method takes the one to work on as `ntype` or
    `etype`. As `DGLGraph`, the class can also be called with nothing, or with the edges alone.

    >>> g = ef.graph(([0, 1], [2, 2]))
    >>> g.ndata["h"] = torch.tensor([1.0, 2.0, 4.0])
    >>> g.update_all(ef.function.copy_u("h", "m"), ef.function.sum("m", "total"))
    >>> g.ndata["total"].tolist()
    [0.0, 0.0, 3.0]
    """

    def __init__(
        self,
        relations: Any = None,
        frames: Frames | None = None,
        target_frames: Frames | None = None,
        idtype: torch.dtype = torch.int64,
        *,
        multigraph: bool = True,  # these three are from DGL's early releases, and have no effect
        readonly: bool = False,
        sort_csr: bool = False,
    ) -> None:
        if frames is None:
            relations, frames, _, _ = parts_of({UNTYPED: [] if relations is None else relations}, {})
        BareGraph.__init__(self, relations, frames, target_frames, idtype)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        pickling.register(cls)

    def with_parts(self, relations: Sequence[Relation], frames: Frames, target_frames: Frames | None = None) -> Graph:
        """A graph of those parts, with the same type of ids. It is never of a subclass, whose arguments may differ."""
        return Graph(relations, frames, target_frames, self.idtype)

    # Features

    @property
    def ndata(self) -> Frame:
        """The fields of the nodes: a dict of tensors [nodes, ...]. With several types, each is a dict by type."""
        if self._target_frames is None:
            return views.fields_of(self._frames)
        return views.typed_fields({**self._target_frames, **self._frames})

    @property
    def edata(self) -> Frame:
        """The fields of the edges: a dict of tensors [edges, ...]. With several relations, each is a dict by type."""
        if len(self.relations) == 1:
            return self.relations[0].edata
        return views.typed_fields({relation.etype: relation.edata for relation in self.relations})

    @property
    def srcdata(self) -> Frame:
        """The fields of the source nodes. Unless the graph is bipartite, this is `ndata`."""
        return views.fields_of(self.source_frames())

    @property
    def dstdata(self) -> Frame:
        """The fields of the target nodes. Unless the graph is bipartite, this is `ndata`."""
        return views.fields_of(self.target_frames())

    nodes = property(views.NodeView)
    edges = property(views.EdgeView)
    srcnodes = property(views.SourceView)
    dstnodes = property(views.TargetView)
    local_scope = scope.local_scope

    # Types and fields

    etypes = property(schema.etypes)
    srctypes = property(schema.srctypes)
    dsttypes = property(schema.dsttypes)
    is_homogeneous = property(schema.is_homogeneous)
    to_canonical_etype = schema.to_canonical_etype
    get_ntype_id = schema.get_ntype_id
    get_ntype_id_from_src = schema.get_ntype_id_from_src
    get_ntype_id_from_dst = schema.get_ntype_id_from_dst
    metagraph = schema.metagraph
    node_attr_schemes = schema.node_attr_schemes
    edge_attr_schemes = schema.edge_attr_schemes
    set_n_initializer = schema.set_n_initializer
    set_e_initializer = schema.set_e_initializer
    __repr__ = schema.describe

    # Sizes

    num_nodes = number_of_nodes = counts.num_nodes
    num_edges = number_of_edges = counts.num_edges
    num_src_nodes = number_of_src_nodes = counts.num_src_nodes
    num_dst_nodes = number_of_dst_nodes = counts.num_dst_nodes
    batch_size = property(counts.batch_size)
    batch_num_nodes = counts.batch_num_nodes
    batch_num_edges = counts.batch_num_edges
    set_batch_num_nodes = counts.set_batch_num_nodes
    set_batch_num_edges = counts.set_batch_num_edges

    # Nodes and edges

    is_multigraph = property(queries.is_multigraph)
    in_degrees = queries.in_degrees
    out_degrees = queries.out_degrees
    all_edges = queries.all_edges
    in_edges = queries.in_edges
    out_edges = queries.out_edges
    find_edges = queries.find_edges
    edge_ids = queries.edge_ids
    has_nodes = queries.has_nodes
    has_edges_between = queries.has_edges_between
    predecessors = queries.predecessors
    successors = queries.successors

    # Other forms

    adj = adjacency_matrix = matrices.adj
    inc = incidence_matrix = matrices.inc
    adj_external = matrices.adj_external
    adj_tensors = matrices.adj_tensors
    formats = matrices.formats
    create_formats_ = matrices.create_formats_
    to_networkx = exporting.to_networkx

    # Message passing

    update_all = messages.update_all
    multi_update_all = messages.multi_update_all
    apply_edges = messages.apply_edges
    apply_nodes = messages.apply_nodes
    send_and_recv = messages.send_and_recv
    pull = messages.pull
    push = messages.push
    prop_nodes = messages.prop_nodes
    prop_edges = messages.prop_edges
    filter_nodes = messages.filter_nodes
    filter_edges = messages.filter_edges

    # Edits in place

    add_nodes = edits.in_place(edits.add_nodes)
    add_edges = edits.in_place(edits.add_edges)
    remove_nodes = edits.in_place(subgraphs.remove_nodes)
    remove_edges = edits.in_place(subgraphs.remove_edges)

    # New graphs

    __getitem__ = type_subgraphs.relation_slice
    __iter__ = None  # or Python would iterate by calling `__getitem__` with numbers
    node_type_subgraph = type_subgraphs.node_type_subgraph
    edge_type_subgraph = type_subgraphs.edge_type_subgraph
    subgraph = subgraphs.node_subgraph
    edge_subgraph = subgraphs.edge_subgraph
    in_subgraph = neighbourhoods.in_subgraph
    out_subgraph = neighbourhoods.out_subgraph
    khop_in_subgraph = neighbourhoods.khop_in_subgraph
    khop_out_subgraph = neighbourhoods.khop_out_subgraph
    line_graph = paths.line_graph
    reorder_graph = ordering.reorder_graph
    add_self_loop = edits.add_self_loop
    remove_self_loop = edits.remove_self_loop
    reverse = directions.reverse
    to_simple = directions.to_simple
    __reduce__ = pickling.reduced
    kind_for_tracing, stand_in = tracing.kind_for_tracing, tracing.stand_in  # for `ef.fused`
    __copy__ = copies.local_var
    to = copies.to
    cpu = copies.cpu
    pin_memory = copies.pin_memory
    local_var = clone = copies.local_var
    astype = copies.astype
    int = copies.as_int32
    long = copies.as_int64


DGLGraph = DGLHeteroGraph = Graph
pickling.register(Graph)
