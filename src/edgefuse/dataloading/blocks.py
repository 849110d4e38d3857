"""Blocks: one layer's edges, between the nodes that it reads and the nodes that it computes."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from edgefuse.common.errors import InvalidValueError
from edgefuse.dataloading.numbering import Numbering
from edgefuse.dataloading.picking import Candidates, Picks, take
from edgefuse.dataloading.taken import LazyDict, LazyTensor, taken, taken_rows
from edgefuse.dataloading.typed import Nodes, TypedIds, node_ids
from edgefuse.engine.topology import SLACK, SOURCE, TARGET, Place, Rows, Topology
from edgefuse.engine.torch_compile import outside_compiler
from edgefuse.graphs.parts.arrays import numpy_ids
from edgefuse.graphs.parts.host import on_host
from edgefuse.graphs.parts.sampled import SampledTopology
from edgefuse.graphs.structure import EdgeType, Graph, Relation


class Sample(NamedTuple):
    """The edges of one relation that were picked for a block's targets."""

    relation: Relation
    candidates: Candidates
    picks: Picks


def sampled_block(g: Graph, samples: list[Sample], targets: Nodes) -> tuple[Graph, Nodes]:
    """The block of those edges, sorted by target, and its sources. They begin with the targets."""
    arrivals = [(sample.relation.etype[0], len(sample.picks.positions)) for sample in samples]
    numberings = numberings_after(g, targets, arrivals)
    neighbours = [_numbered_neighbours(sample, numberings[sample.relation.etype[0]]) for sample in samples]
    sources = {ntype: numbering.nodes for ntype, numbering in numberings.items()}
    relations = [_sampled_relation(g, *parts, sources, targets) for parts in zip(samples, neighbours, strict=True)]
    return _block(g, relations, sources, targets), sources


@outside_compiler
def to_block(
    g: Graph, dst_nodes: TypedIds | None = None, include_dst_in_src: bool = True, src_nodes: TypedIds | None = None
) -> Graph:
    """All of `g`'s edges, in order, as a block: a graph whose sources and targets are numbered apart.

    Its targets are `dst_nodes`, by default the nodes that have an edge to them. Its sources are `src_nodes`, by default
    the targets (if `include_dst_in_src`) and then the other senders as they appear. Where `dst_nodes` has no node of a
    type, the relations into that type are left empty. `NID` and `EID` hold the ids in `g`, whose fields it can read.

    >>> block = ef.to_block(ef.graph(([5, 7], [2, 2])))
    >>> block.srcdata[ef.NID], block.dstdata[ef.NID]
    (tensor([2, 5, 7]), tensor([2]))
    """
    ends = {etype: _endpoints(g.relation(etype).topology) for etype in g.canonical_etypes}
    if dst_nodes is None:
        dst_nodes = {
            ntype: np.unique(np.concatenate([np.zeros(0, int), *(v for e, (_, v) in ends.items() if e[2] == ntype)]))
            for ntype in g.node_frames()
        }
    targets = node_ids(g, dst_nodes)
    ends = {etype: (u, v) if len(targets[etype[2]]) else (u[:0], v[:0]) for etype, (u, v) in ends.items()}
    given_sources = node_ids(g, src_nodes if src_nodes is not None else dst_nodes if include_dst_in_src else {})
    senders = numberings_after(g, given_sources, [(etype[0], len(u)) for etype, (u, _) in ends.items()])
    receivers = numberings_after(g, targets, [(etype[2], len(v)) for etype, (_, v) in ends.items()])
    ends = {etype: (senders[etype[0]].renumber(u), receivers[etype[2]].renumber(v)) for etype, (u, v) in ends.items()}
    _check_none_lacking(receivers, targets, "dst_nodes", "to")
    sources = {ntype: numbering.nodes for ntype, numbering in senders.items()}
    if src_nodes is not None:
        _check_none_lacking(senders, given_sources, "src_nodes", "from")
    relations = [relation_among(g, etype, uv, sources, targets, np.arange(len(uv[0]))) for etype, uv in ends.items()]
    return _block(g, relations, sources, targets)


def numberings_after(g: Graph, first: Nodes, arrivals: list[tuple[str, int]]) -> dict[str, Numbering]:
    """For each type of node, a numbering that starts with `first`, and has room for the ids that will arrive."""
    numberings = {}
    for ntype, ids in first.items():
        capacity, count = len(ids) + sum(size for own, size in arrivals if own == ntype), g.num_nodes(ntype)
        numberings[ntype] = Numbering(count, capacity, numpy_ids(count, capacity))
        numberings[ntype].start_with(ids)
    return numberings


def relation_among(
    g: Graph, etype: EdgeType, ends: tuple[ndarray, ndarray], sources: Nodes, targets: Nodes, ids: ndarray | None = None
) -> Relation:
    """Edges whose `ends` are positions in `sources` and `targets`. If they are `g`'s edges `ids`, with their fields."""
    u, v = map(torch.from_numpy, ends)
    topology = Topology.trusted(u, v, len(sources[etype[0]]), len(targets[etype[2]])).to(g.device)
    if ids is None:
        return Relation.of(etype, topology)
    return Relation(etype, topology, taken_rows(g.relation(etype).edata, "edge", ids, g.idtype))


def _numbered_neighbours(sample: Sample, numbering: Numbering) -> ndarray:
    """Each picked edge's source, numbered within the block, and then `SLACK` zeros for kernels that read ahead."""
    padded = take(sample.candidates.neighbours, sample.picks.positions, SLACK, numbering.dtype)
    numbering.renumber(padded[:-SLACK])
    return padded


def _sampled_relation(g: Graph, sample: Sample, neighbours: ndarray, sources: Nodes, targets: Nodes) -> Relation:
    from edgefuse.dataloading import compiled

    (etype, whole, edata), candidates, (offsets, positions) = sample
    nodes, count = {SOURCE: sources[etype[0]], TARGET: targets[etype[2]]}, len(positions)
    owners, order = np.empty(count, neighbours.dtype), np.arange(count + SLACK, dtype=neighbours.dtype)
    order[-SLACK:] = 0
    compiled.fill_owners(offsets, owners)
    rows = Rows(*map(torch.from_numpy, (offsets, neighbours[:count], order[:count])))
    topology = SampledTopology.trusted(
        rows.neighbours, torch.from_numpy(owners), len(nodes[SOURCE]), len(nodes[TARGET]), {TARGET: rows}
    )
    topology.whole_degrees = _whole_degrees(whole, nodes, is_square=etype[0] == etype[2])
    frame = taken(edata, "edge", count, lambda: take(candidates.edge_ids, positions), g.idtype)
    return Relation(etype, topology.to(g.device), frame)


def _whole_degrees(whole: Topology, nodes: Mapping[Place, ndarray], is_square: bool) -> LazyDict[tuple[Place, Place]]:
    def degrees(side: Place, place: Place) -> Callable[[], Tensor]:
        return lambda: on_host(whole).degrees(side).index_select(0, torch.from_numpy(nodes[place]))

    pairs = [(side, place) for side in nodes for place in nodes if is_square or side is place]
    return LazyDict({pair: LazyTensor(degrees(*pair)) for pair in pairs})


def _block(g: Graph, relations: list[Relation], sources: Nodes, targets: Nodes) -> Graph:
    source_frames, target_frames = (
        {ntype: taken_rows(g.node_frame(ntype), kind, ids, g.idtype) for ntype, ids in nodes.items()}
        for kind, nodes in (("source node", sources), ("target node", targets))
    )
    return Graph(relations, source_frames, target_frames, g.idtype)


def _endpoints(topology: Topology) -> tuple[ndarray, ndarray]:
    host = on_host(topology)
    return host.sources.numpy().copy(), host.targets.numpy().copy()


def _check_none_lacking(numberings: Mapping[str, Numbering], given: Nodes, argument: str, direction: str) -> None:
    for ntype, ids in given.items():
        if len(more := numberings[ntype].nodes[len(ids) :]):
            raise InvalidValueError(
                f"{argument} must hold every node that has an edge {direction} it, but lacks {more[0]}"
            )
