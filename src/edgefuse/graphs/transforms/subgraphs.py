"""Some of a graph's nodes and edges, as a graph. A batch keeps all its graphs, even those that are left empty."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from edgefuse.common.errors import InvalidValueError
from edgefuse.engine.topology import SOURCE, Topology, id_dtype
from edgefuse.engine.torch_compile import outside_compiler
from edgefuse.graphs import dgl_rules
from edgefuse.graphs.access.copies import to, with_frames
from edgefuse.graphs.access.schema import get_ntype_id
from edgefuse.graphs.bare import BareGraph, G
from edgefuse.graphs.batches.boundaries import check_boundaries
from edgefuse.graphs.endpoints import Device
from edgefuse.graphs.frames import Frame
from edgefuse.graphs.parts.adjacency import Edges, edges_at, take, where
from edgefuse.graphs.parts.ids import Ids, as_tensor, checked_ids
from edgefuse.graphs.relations import NID, EdgeType, Etype, Relation

Choice = Ids | Mapping[Any, Ids]  # ids or a mask; for several types, a dict of them
_FILLED_FOR_ONE = 64  # entries of a table that are filled in the time that it takes to set one at random
_FEW_FOR_A_SET = 256  # Python finds a repeat among this many ids sooner than PyTorch does


@outside_compiler
def node_subgraph(
    graph: BareGraph[G],
    nodes: Choice,
    *,
    relabel_nodes: bool = True,
    store_ids: bool = True,
    output_device: Device = None,
) -> G:
    """The graph of the `nodes` that ids or a mask pick, in that order, and of the edges among them, by source.

    With several node types, `nodes` is a dict by type. The features are copied, and `store_ids` keeps the old ids as
    the fields `NID` and `EID`. Without `relabel_nodes` every node stays. `output_device` moves the result. Of a
    batch it is a batch if the ids come graph by graph, and otherwise one graph.

    >>> part = ef.node_subgraph(ef.graph(([0, 1, 2], [1, 2, 3])), [2, 3])
    >>> part.edges(), part.ndata[ef.NID]
    ((tensor([0]), tensor([1])), tensor([2, 3]))
    """
    kept = picked_nodes(graph, nodes)
    graph = _fit_for(graph, [(graph.node_frame(ntype), ids) for ntype, ids in kept.items()])
    for ntype, ids in kept.items():  # first, as each repeat of a hub would list all its edges again
        once = set(ids.tolist()) if len(ids) <= _FEW_FOR_A_SET else distinct(ids, graph.node_frame(ntype).num_rows)
        if len(once) < len(ids):
            raise InvalidValueError("the nodes of a subgraph must be distinct, but an id is repeated")
    leaving = {etype: edges_at(topology, SOURCE, kept[etype[0]]) for etype, topology, _ in graph.relations}
    numbers = numbering(graph, kept, [(etype[2], own.targets) for etype, own in leaving.items()])
    edges = {}
    for etype, topology, _ in graph.relations:
        sources, targets, ids = leaving[etype]
        targets = take(numbers[etype[2]], targets)
        inside = where(targets >= 0)
        if relabel_nodes:
            edges[etype] = Edges(
                take(numbers[etype[0]], take(sources, inside)), take(targets, inside), take(ids, inside)
            )
        else:
            edges[etype] = Edges.of(topology, take(ids, inside))
    return to(assembled(graph, kept if relabel_nodes else {}, edges, store_ids), output_device)


@outside_compiler
def edge_subgraph(
    graph: BareGraph[G],
    edges: Choice,
    *,
    relabel_nodes: bool = True,
    store_ids: bool = True,
    output_device: Device = None,
) -> G:
    """The graph of the `edges` that ids or a mask pick, in that order, and of their nodes.

    Those are the sources as they appear, and then the targets. With several relations, `edges` is a dict by type. The
    keywords are as for `node_subgraph`.
    """
    given = {graph.relation(etype).etype: ids for etype, ids in _by_type(edges).items()}
    kept = {etype: Edges.of(own, _picked(given.get(etype, ()), edata)) for etype, own, edata in graph.relations}
    graph = _fit_for(graph, [(edata, kept[etype].ids) for etype, _, edata in graph.relations])
    return to(of_edges(graph, kept, relabel_nodes, store_ids), output_device)


@outside_compiler
def remove_nodes(g: BareGraph[G], nids: Ids, ntype: str | None = None, store_ids: bool = False) -> G:
    """A new graph without the nodes `nids` and their edges. The rest keep their order, and are numbered anew.

    `store_ids` keeps the old ids as the fields `NID` and `EID`.
    """
    shrunk = g.node_frame(ntype)
    kept = {
        own: _all_but(nids if frame is shrunk else (), frame)
        for own, frame in g.node_frames().items()
        if frame is shrunk or store_ids
    }
    numbers, edges = numbering(g, kept), {}
    for etype, topology, _ in g.relations:
        if etype[0] in kept or etype[2] in kept:
            topology.check()
            sources, targets = renumbered(etype, topology.sources, topology.targets, numbers)
            ids = where((sources | targets) >= 0)
            edges[etype] = Edges(take(sources, ids), take(targets, ids), ids)
    rest = assembled(g, kept, edges, store_ids)
    frames = {own: frame if own in kept else frame.clone() for own, frame in rest.node_frames().items()}
    return g.with_parts(rest.relations, frames)


@outside_compiler
def remove_edges(g: BareGraph[G], eids: Ids, etype: Etype = None, store_ids: bool = False) -> G:
    """A new graph without the edges `eids`. The rest keep their order, and are numbered anew.

    `store_ids` keeps the old ids as the field `EID`.
    """
    shrunk = g.relation(etype).edata
    edges = {
        own: Edges.of(topology, _all_but(eids if edata is shrunk else (), edata))
        for own, topology, edata in g.relations
        if edata is shrunk or store_ids
    }
    return assembled(g, {}, edges, store_ids)


def picked_nodes(g: BareGraph, nodes: Choice) -> dict[str, Tensor]:
    """The ids that a user's choice picks of every type."""
    given = {g.ntypes[get_ntype_id(g, ntype)]: ids for ntype, ids in _by_type(nodes).items()}
    return {ntype: _picked(given.get(ntype, ()), frame) for ntype, frame in g.node_frames().items()}


def of_edges(g: BareGraph[G], edges: Mapping[EdgeType, Edges], relabel_nodes: bool, store_ids: bool) -> G:
    """Those edges of every relation, between all nodes or between their own."""
    if not relabel_nodes:
        return assembled(g, {}, edges, store_ids)
    nodes = nodes_of(g, [(etype, own.sources, own.targets) for etype, own in edges.items()])
    numbers = numbering(g, nodes, asked=())
    edges = {etype: Edges(*renumbered(etype, u, v, numbers), ids) for etype, (u, v, ids) in edges.items()}
    return assembled(g, nodes, edges, store_ids)


def nodes_of(
    g: BareGraph, edges: Iterable[tuple[EdgeType, Tensor, Tensor]], first: Mapping[str, Tensor] | None = None
) -> dict[str, Tensor]:
    """The nodes `first` and then the endpoints of `edges`, each once; graph by graph, and then as they appear."""
    frames, nothing = g.node_frames(), torch.empty(0, dtype=torch.int64, device=g.device)
    seen = {ntype: [first[ntype] if first else nothing] for ntype in frames}
    for (source_type, _, target_type), sources, targets in edges:
        seen[source_type].append(sources)
        seen[target_type].append(targets)
    nodes = {ntype: distinct(torch.cat(parts), frames[ntype].num_rows) for ntype, parts in seen.items()}
    return {ntype: frames[ntype].graph_by_graph(ids) for ntype, ids in nodes.items()}


def numbering(
    g: BareGraph, nodes: Mapping[str, Tensor], asked: Sequence[tuple[str, Tensor]] | None = None
) -> dict[str, Tensor]:
    """For each of those types, every node's position in `nodes`, or -1 if it is left out.

    If only `nodes` and the ids `asked` will be looked up, the rest may stay unset: then a large graph costs no more.
    """
    numbers = {}
    for ntype, ids in nodes.items():
        count, others = g.node_frame(ntype).num_rows, [own for kind, own in asked or () if kind == ntype]
        table = torch.empty(count, dtype=id_dtype(count), device=g.device)
        if asked is None or sum(map(len, others)) * _FILLED_FOR_ONE > count:
            table.fill_(-1)
        else:
            for own in others:
                table.index_fill_(0, own.long(), -1)
        numbers[ntype] = table.scatter_(0, ids, _arange(len(ids), like=table))
    return numbers


def renumbered(
    etype: EdgeType, sources: Tensor, targets: Tensor, numbers: Mapping[str, Tensor]
) -> tuple[Tensor, Tensor]:
    def new(ntype: str, ids: Tensor) -> Tensor:
        return take(numbers[ntype], ids) if ntype in numbers else ids

    return new(etype[0], sources), new(etype[2], targets)


def assembled(g: BareGraph[G], nodes: Mapping[str, Tensor], edges: Mapping[EdgeType, Edges], store_ids: bool) -> G:
    """The graph of those nodes and edges, whose endpoints are positions in `nodes`. Types not given stay whole."""
    check_boundaries(g)

    def part(frame: Frame, ids: Tensor) -> Frame:
        taken = frame.among(ids)
        if store_ids:
            taken[NID] = ids.to(g.idtype, copy=True)
        return taken

    def relation(etype: EdgeType, topology: Topology, edata: Frame) -> Relation:
        if etype not in edges:
            return Relation(etype, topology, edata.clone())
        sources, targets, ids = edges[etype]
        topology = Topology.trusted(sources, targets, frames[etype[0]].num_rows, frames[etype[2]].num_rows)
        return Relation(etype, topology, part(edata, ids))

    frames = {
        ntype: part(frame, nodes[ntype]) if ntype in nodes else frame.copy() for ntype, frame in g.node_frames().items()
    }
    return g.with_parts([relation(*own) for own in g.relations], frames)


def _fit_for(g: BareGraph[G], picks: list[tuple[Frame, Tensor]]) -> BareGraph[G]:
    """`g`; or, if it is a batch whose picked rows can't stay one, all its graphs as one."""
    if Frame.are_single(g.all_node_frames()):
        return g
    if dgl_rules.apply or any((take(frame.partition.owners(), ids).diff() < 0).any() for frame, ids in picks):
        return with_frames(g, Frame.as_one_graph)
    return g


def _by_type(choice: Choice) -> Mapping[Any, Ids]:
    return choice if isinstance(choice, Mapping) else {None: choice}


def _picked(choice: Ids, frame: Frame) -> Tensor:
    """The ids of the rows that ids or a mask pick."""
    choice = as_tensor(choice, frame.kind, frame.device)
    if dgl_rules.apply and choice.dtype == torch.bool and choice.dim() == 1:
        choice = where(choice)  # whatever its length
    if choice.dtype != torch.bool:
        return checked_ids(choice, frame.num_rows, frame.kind, frame.device)
    if choice.shape != (frame.num_rows,):
        raise InvalidValueError(
            f"expected a mask of shape ({frame.num_rows},), one per {frame.kind}, got {tuple(choice.shape)}"
        )
    return where(choice)


def _all_but(choice: Ids, frame: Frame) -> Tensor:
    kept = torch.ones(frame.num_rows, dtype=torch.bool, device=frame.device)
    return where(kept.index_fill_(0, _picked(choice, frame), False))


def _arange(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=like.dtype, device=like.device)


def distinct(ids: Tensor, count: int) -> Tensor:
    """Each of some ids below `count` once, in order of first appearance."""
    positions = _arange(len(ids), like=ids)
    first = ids.new_empty(count).scatter_reduce_(0, ids, positions, "amin", include_self=False)
    return take(ids, where(take(first, ids) == positions))
