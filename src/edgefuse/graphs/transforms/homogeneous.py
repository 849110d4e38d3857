"""A typed graph as a plain one whose fields hold the types, and back."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from edgefuse.common.errors import InvalidValueError
from edgefuse.engine.topology import Topology, id_dtype
from edgefuse.engine.torch_compile import outside_compiler
from edgefuse.graphs import dgl_rules
from edgefuse.graphs.access.schema import plain_relation, schemes
from edgefuse.graphs.bare import BareGraph, G
from edgefuse.graphs.frames import Frame, joined_field
from edgefuse.graphs.parts.adjacency import sort_stably, take
from edgefuse.graphs.parts.ids import checked_ids
from edgefuse.graphs.relations import ETYPE, NID, NTYPE, UNTYPED, EdgeType, Relation

NumberedFrames = Mapping[int, Frame]  # by the position of their type


@outside_compiler
def to_homogeneous(
    G: BareGraph,
    ndata: Collection[str] | None = None,
    edata: Collection[str] | None = None,
    store_type: bool = True,
    return_count: bool = False,
) -> Any:
    """A plain graph of all nodes and edges, type after type, with the fields `ndata` and `edata`. It is not a batch.

    `NID` and `EID` hold their ids within their types, and with `store_type`, `NTYPE` and `ETYPE` hold the positions
    of those types. With `return_count`, the result is (graph, nodes of each type, edges of each type).
    """
    nodes, edges = dict(enumerate(G.all_node_frames())), dict(enumerate(relation.edata for relation in G.relations))
    topology = _merged_topology(G, G.relations, nodes, nodes)
    relation = Relation(UNTYPED, topology, _merged_frame(G, edges, edata or (), store_type))
    plain = G.with_parts([relation], {UNTYPED[0]: _merged_frame(G, nodes, ndata or (), store_type)})
    return (plain, _sizes(nodes), _sizes(edges)) if return_count else plain


def flattened(g: BareGraph[G], relations: Sequence[Relation]) -> G:
    """One relation with the edges of several, and the fields that they share. Types' names are joined by "+"."""

    def merged(frames: NumberedFrames) -> Frame:
        first, *others = (schemes(frame).items() for frame in frames.values())
        return _merged_frame(g, frames, [field[0] for field in first if all(field in own for own in others)], True)

    def name(types: Iterable[int], names: list[str]) -> str:
        return "+".join(sorted(names[position] for position in types))

    frames, ends = g.all_node_frames(), [g.frames_of(relation) for relation in relations]
    sources, targets = (
        {i: frame for i, frame in enumerate(frames) if any(own[end] is frame for own in ends)} for end in (0, 2)
    )
    edges = {g.get_etype_id(relation.etype): relation.edata for relation in relations}
    etype = name(sources, g.ntypes), name(edges, [own.etype[1] for own in g.relations]), name(targets, g.ntypes)
    relation = Relation(etype, _merged_topology(g, relations, sources, targets), merged(edges))
    if g.is_block:
        return g.with_parts([relation], {etype[0]: merged(sources)}, {etype[2]: merged(targets)})
    return g.with_parts([relation], {n: merged(own) for n, own in {etype[0]: sources, etype[2]: targets}.items()})


def _sizes(frames: NumberedFrames) -> list[int]:
    return [frame.num_rows for frame in frames.values()]


def _merged_topology(
    g: BareGraph, relations: Sequence[Relation], sources: NumberedFrames, targets: NumberedFrames
) -> Topology:
    sizes = [topology.num_edges for _, topology, _ in relations]
    counts = sum(_sizes(sources)), sum(_sizes(targets))
    ids = torch.empty(2, sum(sizes), dtype=id_dtype(*counts, sum(sizes)), device=g.device)
    source_starts, target_starts = (
        dict(zip(map(id, side.values()), accumulate(_sizes(side), initial=0), strict=False))
        for side in (sources, targets)
    )
    for relation, (own_sources, own_targets) in zip(relations, ids.split(sizes, 1), strict=True):
        (src, _, dst), topology = g.frames_of(relation), relation.topology
        topology.check()
        torch.add(topology.sources.to(ids.dtype), source_starts[id(src)], out=own_sources)
        torch.add(topology.targets.to(ids.dtype), target_starts[id(dst)], out=own_targets)
    return Topology.trusted(ids[0], ids[1], *counts)


def _merged_frame(g: BareGraph, frames: NumberedFrames, names: Collection[str], store_type: bool) -> Frame:
    sizes, kind = _sizes(frames), next(iter(frames.values())).kind
    filled = {position: frame for position, frame in frames.items() if frame.num_rows} or frames
    merged = Frame(kind, sum(sizes), g.device)
    merged.write({name: joined_field(filled, name, kind, "type") for name in names})
    merged[NID] = torch.empty(merged.num_rows, dtype=g.idtype, device=g.device)
    for size, ids in zip(sizes, merged[NID].split(sizes), strict=True):
        torch.arange(size, out=ids)
    if store_type:
        merged[NTYPE] = torch.empty_like(merged[NID], dtype=dgl_rules.position_dtype(g.idtype))
        for position, types in zip(frames, merged[NTYPE].split(sizes), strict=True):
            types.fill_(position)
    return merged


@outside_compiler
def to_heterogeneous(
    G: BareGraph[G],
    ntypes: Sequence[str],
    etypes: Sequence[str],
    ntype_field: str = NTYPE,
    etype_field: str = ETYPE,
    metagraph: Any = None,
) -> G:
    """The typed graph of a plain one whose `ntype_field` and `etype_field` hold positions in `ntypes` and `etypes`.

    It has a relation for each (source type, name, target type) that occurs, or for each edge of `metagraph`. Its
    nodes and edges keep their order and their other fields, and `NID` and `EID` hold their ids in `G`.
    """
    (_, topology, edata), ndata = plain_relation(G, "to_heterogeneous"), G.node_frame()
    if len(set(ntypes)) < len(ntypes):
        raise InvalidValueError(f"node types must have distinct names, got {list(ntypes)}")
    node_types = checked_ids(ndata[ntype_field], len(ntypes), "node type", G.device)
    groups = {ntypes[position]: ids for position, ids in _groups(node_types, len(ntypes)).items()}
    new_ids, nothing = topology.sources.new_empty(ndata.num_rows), node_types[:0]
    for ids in groups.values():
        new_ids[ids] = torch.arange(len(ids), dtype=new_ids.dtype, device=G.device)
    frames = {ntype: _part(G, ndata, groups.get(ntype, nothing), ntype_field) for ntype in sorted(ntypes)}

    def relation(etype: EdgeType, ids: Tensor) -> Relation:
        ends = (take(new_ids, take(end, ids)) for end in (topology.sources, topology.targets))
        edges = Topology.trusted(next(ends), next(ends), frames[etype[0]].num_rows, frames[etype[2]].num_rows)
        return Relation(etype, edges, _part(G, edata, ids, etype_field))

    found = _edges_by_type(topology, node_types, edata[etype_field], ntypes, etypes)
    wanted = found if metagraph is None else [(u, name, v) for u, v, name in metagraph.edges(keys=True)]
    if strays := found.keys() - wanted:
        raise InvalidValueError(f"the graph has edges of the types {sorted(strays)}, which the metagraph lacks")
    if unknown := {ntype for etype in wanted for ntype in etype[::2]} - frames.keys():
        raise InvalidValueError(f"the metagraph has the node types {sorted(unknown)}, which ntypes lacks")
    if not wanted:
        raise InvalidValueError("a graph without edges doesn't show its relations; give them as metagraph")
    return G.with_parts([relation(etype, found.get(etype, nothing)) for etype in sorted(wanted)], frames)


def _edges_by_type(
    topology: Topology, node_types: Tensor, edge_types: Tensor, ntypes: Sequence[str], etypes: Sequence[str]
) -> dict[EdgeType, Tensor]:
    # Relations may share a name, so `etypes` may repeat one.
    first = node_types.new_tensor([etypes.index(name) for name in etypes])
    names, count = take(first, checked_ids(edge_types, len(etypes), "edge type", topology.device)), len(ntypes)
    keys = (
        names.mul_(count).add_(take(node_types, topology.sources)).mul_(count).add_(take(node_types, topology.targets))
    )
    return {
        (ntypes[key // count % count], etypes[key // count**2], ntypes[key % count]): ids
        for key, ids in _groups(keys, len(etypes) * count**2).items()
    }


def _groups(keys: Tensor, bound: int) -> dict[int, Tensor]:
    """Where each key occurs."""
    keys, order = sort_stably(keys, bound)
    distinct, counts = keys.unique_consecutive(return_counts=True)
    return dict(zip(distinct.tolist(), order.split(counts.tolist()), strict=True))


def _part(g: BareGraph, frame: Frame, ids: Tensor, type_field: str) -> Frame:
    part = Frame(frame.kind, len(ids), g.device)
    part.write({name: take(rows, ids) for name, rows in frame.items() if name not in (type_field, NID)})
    part[NID] = ids.to(dgl_rules.position_dtype(g.idtype), copy=True)
    return part
