"""The part of a graph around some nodes, or around its edges."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from edgefuse.common.errors import InvalidValueError
from edgefuse.engine.topology import SOURCE, TARGET, Place, Topology
from edgefuse.engine.torch_compile import outside_compiler
from edgefuse.graphs import dgl_rules
from edgefuse.graphs.access.copies import to
from edgefuse.graphs.bare import BareGraph, G
from edgefuse.graphs.endpoints import Device
from edgefuse.graphs.parts.adjacency import edges_at, slots_of, take, where
from edgefuse.graphs.relations import NID, Relation
from edgefuse.graphs.transforms import subgraphs
from edgefuse.graphs.transforms.subgraphs import Choice

_END = {SOURCE: 0, TARGET: 2}  # of a canonical edge type


def in_subgraph(
    graph: BareGraph[G],
    nodes: Choice,
    *,
    relabel_nodes: bool = False,
    store_ids: bool = True,
    output_device: Device = None,
) -> G:
    """The `edge_subgraph` of the edges into `nodes`, which are ids or a mask. By default every node stays."""
    return to(_edges_around(graph, nodes, TARGET, relabel_nodes, store_ids), output_device)


def out_subgraph(
    graph: BareGraph[G],
    nodes: Choice,
    *,
    relabel_nodes: bool = False,
    store_ids: bool = True,
    output_device: Device = None,
) -> G:
    """The `edge_subgraph` of the edges out of `nodes`, which are ids or a mask. By default every node stays."""
    return to(_edges_around(graph, nodes, SOURCE, relabel_nodes, store_ids), output_device)


def khop_in_subgraph(
    graph: BareGraph,
    nodes: Choice,
    k: int,
    *,
    relabel_nodes: bool = True,
    store_ids: bool = True,
    output_device: Device = None,
) -> Any:
    """`node_subgraph` of the nodes from which `k` edges or fewer lead to `nodes`, in order of id.

    With `relabel_nodes`, the result is (graph, the new ids of `nodes`).
    """
    return _within_hops(graph, nodes, k, TARGET, relabel_nodes, store_ids=store_ids, output_device=output_device)


def khop_out_subgraph(
    graph: BareGraph,
    nodes: Choice,
    k: int,
    *,
    relabel_nodes: bool = True,
    store_ids: bool = True,
    output_device: Device = None,
) -> Any:
    """`khop_in_subgraph`, for the nodes to which `k` edges or fewer lead from `nodes`."""
    return _within_hops(graph, nodes, k, SOURCE, relabel_nodes, store_ids=store_ids, output_device=output_device)


@outside_compiler
def compact_graphs(
    graphs: BareGraph | Sequence[BareGraph],
    always_preserve: Choice | None = None,
    copy_ndata: bool = True,
    copy_edata: bool = True,
) -> Any:
    """Graphs on the same nodes, without the nodes that have no edge in any of them. `NID` holds the old ids.

    The nodes `always_preserve` stay, and come first. One graph gives one graph, and a list gives a list.
    """
    if not isinstance(graphs, Sequence):
        return compact_graphs([graphs], always_preserve, copy_ndata, copy_edata)[0]
    sizes = [({ntype: own.num_rows for ntype, own in g.node_frames().items()}, g.device) for g in graphs]
    if not graphs:
        return []
    if unlike := [size for size in sizes if size != sizes[0]]:
        raise InvalidValueError(f"expected graphs with the same nodes on one device, got {sizes[0]} and {unlike[0]}")
    first = None if always_preserve is None else subgraphs.picked_nodes(graphs[0], always_preserve)
    ends = [(etype, topology.sources, topology.targets) for g in graphs for etype, topology, _ in g.relations]
    nodes = subgraphs.nodes_of(graphs[0], ends, first)
    numbers = subgraphs.numbering(graphs[0], nodes)

    def compacted(g: BareGraph[G]) -> G:
        frames = {ntype: frame.copy(copy_ndata).among(nodes[ntype]) for ntype, frame in g.node_frames().items()}
        for ntype, frame in frames.items():
            frame[NID] = nodes[ntype].to(g.idtype, copy=True)
        relations = []
        for etype, old, edata in g.relations:
            sources, targets = subgraphs.renumbered(etype, old.sources, old.targets, numbers)
            topology = Topology.trusted(sources, targets, len(nodes[etype[0]]), len(nodes[etype[2]]))
            relations.append(Relation(etype, topology, edata.copy(copy_edata)))
        return g.with_parts(relations, frames)

    return [compacted(g) for g in graphs]


@outside_compiler
def _edges_around(g: BareGraph[G], choice: Choice, side: Place, relabel_nodes: bool, store_ids: bool) -> G:
    nodes = {ntype: g.node_frame(ntype).graph_by_graph(ids) for ntype, ids in subgraphs.picked_nodes(g, choice).items()}
    edges = {etype: edges_at(topology, side, nodes[etype[_END[side]]]) for etype, topology, _ in g.relations}
    return subgraphs.of_edges(g, edges, relabel_nodes, store_ids)


@outside_compiler
def _within_hops(g: BareGraph, choice: Choice, hops: int, side: Place, relabel_nodes: bool, **options: Any) -> Any:
    if operator.index(hops) < 0:
        raise InvalidValueError(f"the number of hops must be at least 0, got {hops}")
    starts = subgraphs.picked_nodes(g, choice)
    nodes = _reached(g, starts, hops, side)
    part = subgraphs.node_subgraph(g, nodes, relabel_nodes=relabel_nodes, **options)
    if not relabel_nodes:
        return part
    dtype = dgl_rules.position_dtype(g.idtype)
    new_ids = {ntype: torch.searchsorted(nodes[ntype], ids).to(part.device, dtype) for ntype, ids in starts.items()}
    return part, {ntype: new_ids[ntype] for ntype in choice} if isinstance(choice, Mapping) else new_ids.popitem()[1]


def _reached(g: BareGraph, frontier: Mapping[str, Tensor], hops: int, side: Place) -> dict[str, Tensor]:
    seen = {
        ntype: ids.new_zeros(g.node_frame(ntype).num_rows, dtype=torch.bool).index_fill_(0, ids, True)
        for ntype, ids in frontier.items()
    }
    for _ in range(hops):
        found = {ntype: [ids[:0]] for ntype, ids in frontier.items()}
        for etype, topology, _ in g.relations:
            slots, _ = slots_of(topology, side, frontier[etype[_END[side]]])
            ntype, neighbours = etype[_END[side.opposite]], take(topology.rows(side).neighbours, slots)
            found[ntype].append(take(neighbours, where(~take(seen[ntype], neighbours))))
        frontier = {ntype: subgraphs.distinct(torch.cat(parts), len(seen[ntype])) for ntype, parts in found.items()}
        if not any(map(len, frontier.values())):
            break
        for ntype, ids in frontier.items():
            seen[ntype].index_fill_(0, ids, True)
    return {ntype: where(mask) for ntype, mask in seen.items()}
