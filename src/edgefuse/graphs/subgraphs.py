"""Some of a graph's nodes and edges, as a graph. A batch keeps all its graphs, even those that are left empty."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from edgefuse.deferred.compiling import outside_compiler
from edgefuse.graphs.boundaries import check_boundaries
from edgefuse.graphs.frames import Frame
from edgefuse.passing.subsets import Ids, checked_ids
from edgefuse.topology import SOURCE, TARGET, Topology

if TYPE_CHECKING:
    from edgefuse.graphs.structure import EdgeType, Graph

NID = EID = "_ID"  # the field that holds the ids from before


@outside_compiler
def node_subgraph(
    graph: Graph, nodes: Ids | Mapping[str, Ids], *, relabel_nodes: bool = True, store_ids: bool = True
) -> Graph:
    """The nodes that ids or a mask pick, in that order, and the edges among them, in order of their sources.

    With several node types, `nodes` is a dict by type. Without `relabel_nodes` every node stays.
    """
    frames = graph.node_frames()
    if not isinstance(nodes, Mapping):
        nodes = dict.fromkeys(frames, _picked(nodes, graph.ndata))
    for ntype in nodes:
        graph.node_frame(ntype)
    kept = {ntype: _picked(nodes.get(ntype, []), frame) for ntype, frame in frames.items()}
    if any(len(ids.unique()) < len(ids) for ids in kept.values()):
        raise ValueError("the nodes of a subgraph must be distinct, but an id is repeated")
    sources, targets = _renumbered(graph, kept)
    edges = _among(sources, targets)
    return _subgraph(graph, kept if relabel_nodes else {}, edges[sources[edges].argsort(stable=True)], store_ids)


@outside_compiler
def edge_subgraph(
    graph: Graph, edges: Ids | Mapping[Any, Ids], *, relabel_nodes: bool = True, store_ids: bool = True
) -> Graph:
    """The edges that ids or a mask pick, in that order, and their nodes: the sources as they appear, then the targets.

    Without `relabel_nodes` every node stays.
    """
    if isinstance(edges, Mapping):
        edges = {graph.relation(etype).etype: ids for etype, ids in edges.items()}.get(graph.relation().etype, [])
    ids = _picked(edges, graph.edata)
    (source_type, _, target_type), topology, _ = graph.relation()
    ends = (source_type, topology.ids(SOURCE)[ids]), (target_type, topology.ids(TARGET)[ids])
    kept = {
        ntype: _as_they_appear(torch.cat([ids[:0], *(nodes for own, nodes in ends if own == ntype)]), frame)
        for ntype, frame in graph.node_frames().items()
        if relabel_nodes
    }
    return _subgraph(graph, kept, ids, store_ids)


@outside_compiler
def remove_nodes(g: Graph, nids: Ids, ntype: str | None = None, store_ids: bool = False) -> Graph:
    """`g` without those nodes and their edges. The rest keep their order, and are numbered anew."""
    frame = g.node_frame(ntype)
    kept = {ntype or g.ntypes[0]: _all_but(nids, frame)}
    return _subgraph(g, kept, _among(*_renumbered(g, kept)), store_ids)


@outside_compiler
def remove_edges(g: Graph, eids: Ids, etype: str | EdgeType | None = None, store_ids: bool = False) -> Graph:
    """`g` without those edges. The rest keep their order, and are numbered anew."""
    return _subgraph(g, {}, _all_but(eids, g.relation(etype).edata), store_ids)


def _subgraph(g: Graph, nodes: Mapping[str, Tensor], edges: Tensor, store_ids: bool) -> Graph:
    """`nodes` has the ids to keep of each type that doesn't stay whole."""
    check_boundaries(g)

    def part(frame: Frame, ids: Tensor) -> Frame:
        taken = frame.take(ids, frame.partition.among(ids, frame.kind))
        if store_ids:
            taken[NID] = ids.to(g.idtype, copy=True)
        return taken

    frames = {
        ntype: part(frame, nodes[ntype]) if ntype in nodes else frame.copy() for ntype, frame in g.node_frames().items()
    }
    etype = g.relation().etype
    sources, targets = _renumbered(g, nodes)
    topology = Topology(sources[edges], targets[edges], frames[etype[0]].num_rows, frames[etype[2]].num_rows)
    return g.with_parts(etype, topology, part(g.edata, edges), frames)


def _picked(choice: Ids, frame: Frame) -> Tensor:
    """The ids of the rows that ids or a mask pick."""
    choice = torch.as_tensor(choice, device=frame.device)
    if choice.dtype != torch.bool:
        return checked_ids(choice, frame.num_rows, frame.kind, frame.device)
    if choice.shape != (frame.num_rows,):
        raise ValueError(
            f"expected a mask of shape ({frame.num_rows},), one per {frame.kind}, got {tuple(choice.shape)}"
        )
    return choice.nonzero().squeeze(1)


def _all_but(choice: Ids, frame: Frame) -> Tensor:
    kept = torch.ones(frame.num_rows, dtype=torch.bool, device=frame.device)
    return kept.index_fill_(0, _picked(choice, frame), False).nonzero().squeeze(1)


def _renumbered(g: Graph, nodes: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    """Each edge's endpoints as positions in `nodes`, or -1 for a node that is left out."""
    (source_type, _, target_type), topology, _ = g.relation()
    positions = {}
    for ntype, ids in nodes.items():
        positions[ntype] = ids.new_full((g.num_nodes(ntype),), -1)
        positions[ntype][ids] = torch.arange(len(ids), device=g.device)
    sources, targets = (
        positions[ntype][ids] if ntype in positions else ids
        for ntype, ids in ((source_type, topology.sources), (target_type, topology.targets))
    )
    return sources, targets


def _among(sources: Tensor, targets: Tensor) -> Tensor:
    return ((sources >= 0) & (targets >= 0)).nonzero().squeeze(1)


def _as_they_appear(ids: Tensor, frame: Frame) -> Tensor:
    """The distinct ids, graph by graph, and within a graph in order of first appearance."""
    positions = torch.arange(len(ids), device=ids.device)
    first = ids.new_full((frame.num_rows,), len(ids)).scatter_reduce_(0, ids, positions, "amin")
    distinct = ids[first[ids] == positions]
    return distinct[frame.partition.owners()[distinct].argsort(stable=True)]
