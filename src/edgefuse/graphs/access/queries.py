"""Asking a graph for nodes and edges. Ids come back as new tensors of its `idtype`."""

from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from edgefuse.common.errors import InvalidValueError
from edgefuse.common.options import choose
from edgefuse.engine.topology import SOURCE, TARGET, Place, Topology
from edgefuse.engine.torch_compile import outside_compiler
from edgefuse.graphs.bare import BareGraph
from edgefuse.graphs.parts.adjacency import Edges, all_between, by_pair, edges_at, ends_at, first_between, take, where
from edgefuse.graphs.parts.ids import Ids, as_ids, checked_ids, is_all, paired
from edgefuse.graphs.parts.sampled import stands_for, whole_degrees
from edgefuse.graphs.relations import Etype

EdgeChoice = Ids | tuple[Ids, Ids]
_COLUMNS = {"uv": (0, 1), "eid": (2,), "all": (0, 1, 2)}


def in_degrees(g: BareGraph, v: Ids | None = None, etype: Etype = None) -> Any:
    """The number of edges into each node: [nodes]. With ids `v`, into those alone; for an int, as an int."""
    return _degrees(g, etype, TARGET, v)


def out_degrees(g: BareGraph, u: Ids | None = None, etype: Etype = None) -> Any:
    """The number of edges out of each node: [nodes]. With ids `u`, out of those alone; for an int, as an int."""
    return _degrees(g, etype, SOURCE, u)


@outside_compiler
def _degrees(g: BareGraph, etype: Etype, side: Place, nodes: Any) -> Tensor | int:
    topology = g.relation(etype).topology
    whole = whole_degrees(topology, side, side) if stands_for(topology) else None
    degrees = topology.degrees(side) if whole is None else whole
    if is_all(nodes):
        return degrees.to(g.idtype, copy=True)
    degrees = take(degrees, _nodes(topology, side, nodes))
    return int(degrees) if isinstance(nodes, Integral) else degrees.to(g.idtype)


def all_edges(g: BareGraph, form: str = "uv", order: str | None = "eid", etype: Etype = None) -> Any:
    """All edges, as (sources, targets) for "uv", ids for "eid", or (sources, targets, ids) for "all".

    They come in order of id ("eid"), or of source and then target ("srcdst").
    """
    topology = g.relation(etype).topology
    if choose({"eid": False, "srcdst": True}, order or "eid", "order"):
        return _in_form(g, Edges.of(topology, by_pair(topology)[1]), form, copy=True)
    ids = topology.sources if form == "uv" else torch.arange(topology.num_edges, device=topology.device)
    return _in_form(g, Edges(topology.sources, topology.targets, ids), form, copy=True)


def in_edges(g: BareGraph, v: Ids, form: str = "uv", etype: Etype = None) -> Any:
    """The edges into the nodes `v`, node by node, in a form as for `all_edges`."""
    return _edges_at(g, etype, TARGET, v, form)


def out_edges(g: BareGraph, u: Ids, form: str = "uv", etype: Etype = None) -> Any:
    """The edges out of the nodes `u`, node by node, in a form as for `all_edges`."""
    return _edges_at(g, etype, SOURCE, u, form)


def _edges_at(g: BareGraph, etype: Etype, side: Place, nodes: Ids, form: str) -> Any:
    topology = g.relation(etype).topology
    find = ends_at if form == "uv" else edges_at
    return _in_form(g, find(topology, side, _nodes(topology, side, nodes)), form)


def find_edges(g: BareGraph, eid: Ids, etype: Etype = None) -> tuple[Tensor, Tensor]:
    """(sources, targets) of the edges with the ids `eid`."""
    topology = g.relation(etype).topology
    return _in_form(g, Edges.of(topology, checked_ids(eid, topology.num_edges, "edge", topology.device)), "uv")


def edge_ids(g: BareGraph, u: Ids, v: Ids, return_uv: bool = False, etype: Etype = None) -> Any:
    """The first edge from each `u` to its `v`, which must exist; an int for two ints. One id pairs with every other.

    With `return_uv`, all such edges as (sources, targets, ids).
    """
    topology = g.relation(etype).topology
    if return_uv:
        return _in_form(g, all_between(topology, *_pairs(topology, u, v)), "all")
    ids = named_edges(topology, (u, v))
    return int(ids) if isinstance(u, Integral) and isinstance(v, Integral) else ids.to(g.idtype)


def has_edges_between(g: BareGraph, u: Ids, v: Ids, etype: Etype = None) -> Any:
    """Whether an edge runs from each `u` to its `v`; a bool for two ints."""
    topology = g.relation(etype).topology
    found = first_between(topology, *_pairs(topology, u, v)) >= 0
    return bool(found) if isinstance(u, Integral) and isinstance(v, Integral) else found


def has_nodes(g: BareGraph, vid: Ids, ntype: str | None = None) -> Any:
    """Whether each of the ids `vid` is that of a node; a bool for an int."""
    ids = as_ids(vid, "node", g.device).long()
    if (ids < 0).any():
        raise InvalidValueError(f"node ids must be at least 0, got {int(ids.min())}")
    found = ids < g.node_frame(ntype).num_rows
    return bool(found) if isinstance(vid, Integral) else found


def predecessors(g: BareGraph, v: Ids, etype: Etype = None) -> Tensor:
    """The source of every edge into the node `v`."""
    return _neighbours(g, etype, TARGET, v)


def successors(g: BareGraph, v: Ids, etype: Etype = None) -> Tensor:
    """The target of every edge out of the node `v`."""
    return _neighbours(g, etype, SOURCE, v)


def is_multigraph(g: BareGraph) -> bool:
    """Whether any relation has parallel edges."""
    return any(bool((by_pair(topology)[0].diff() == 0).any()) for _, topology, _ in g.relations)


def named_edges(topology: Topology, edges: EdgeChoice) -> Tensor:
    """The edges that a user names by id, or by a tuple (sources, targets), which stands for the first of each pair."""
    if not (isinstance(edges, tuple) and len(edges) == 2):
        return checked_ids(edges, topology.num_edges, "edge", topology.device)
    sources, targets = _pairs(topology, *edges)
    ids = first_between(topology, sources, targets)
    if len(missing := where(ids < 0)):
        raise InvalidValueError(f"there is no edge from node {sources[missing[0]]} to node {targets[missing[0]]}")
    return ids


def _neighbours(g: BareGraph, etype: Etype, side: Place, node: Ids) -> Tensor:
    topology = g.relation(etype).topology
    ids = _nodes(topology, side, node).tolist()
    if len(ids) != 1:
        raise InvalidValueError(f"expected one node, got {len(ids)}; in_edges and out_edges take several")
    offsets, neighbours, _ = topology.rows(side)
    start, end = offsets[ids[0] : ids[0] + 2].tolist()
    return neighbours[start:end].to(g.idtype, copy=True)


def _nodes(topology: Topology, side: Place, nodes: Ids) -> Tensor:
    return checked_ids(nodes, topology.count(side), "node", topology.device)


def _pairs(topology: Topology, u: Ids, v: Ids) -> tuple[Tensor, Tensor]:
    return paired(_nodes(topology, SOURCE, u), _nodes(topology, TARGET, v))


def _in_form(g: BareGraph, edges: tuple[Tensor, ...], form: str, copy: bool = False) -> Any:
    columns = tuple([edges[column].to(g.idtype, copy=copy) for column in choose(_COLUMNS, form, "form")])
    return columns[0] if form == "eid" else columns
