"""Graphs whose edges are the paths of another. A batch stays a batch."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from edgefuse.common.errors import InvalidValueError
from edgefuse.engine.topology import SOURCE, Topology
from edgefuse.engine.torch_compile import outside_compiler
from edgefuse.engine.torch_internals import is_tracing
from edgefuse.graphs.access.matrices import adj_external
from edgefuse.graphs.access.schema import plain_relation, relations_along
from edgefuse.graphs.bare import BareGraph, G
from edgefuse.graphs.batches.boundaries import check_boundaries
from edgefuse.graphs.frames import Frame
from edgefuse.graphs.parts.adjacency import repeat, slots_of, take, where
from edgefuse.graphs.relations import UNTYPED, EdgeType, Etype, Relation


@outside_compiler
def line_graph(g: BareGraph[G], backtracking: bool = True, shared: bool = False) -> G:
    """A node for each edge of `g`, and an edge from each (u, v) to every other (v, w).

    Without `backtracking`, w must not be u. With `shared`, the nodes have the edges' fields.
    """
    _, topology, edata = plain_relation(g, "line_graph")
    check_boundaries(g)
    nodes = edata.copy(shared)
    nodes.kind = "node"
    return _joining(g, UNTYPED, {UNTYPED[0]: nodes}, *_consecutive_edges(topology, backtracking))


@outside_compiler
def khop_graph(g: BareGraph[G], k: int, copy_ndata: bool = True) -> G:
    """An edge for each walk of `k` edges, from its first node to its last: the adjacency matrix is Aᵏ."""
    walks = _walks(g, k).tocoo()
    check_boundaries(g)
    sources, targets = (torch.from_numpy(ids.repeat(walks.data)).to(g.device) for ids in (walks.row, walks.col))
    return _joining(g, UNTYPED, {UNTYPED[0]: g.node_frame().copy(copy_ndata)}, sources, targets)


def khop_adj(g: BareGraph, k: int) -> Tensor:
    """Aᵏ, dense and on the CPU: how many walks of `k` edges lead from each node to each."""
    return torch.from_numpy(_walks(g, k).astype("float32").toarray())


@outside_compiler
def metapath_reachable_graph(g: BareGraph[G], metapath: Sequence[Etype]) -> G:
    """One edge from u to v wherever edges of those types, in that order, lead from u to v. Nodes keep their fields."""
    etypes = [relation.etype for relation in relations_along(g, metapath)]
    if not etypes:
        raise InvalidValueError("a metapath needs at least one relation")
    check_boundaries(g)
    steps = [adj_external(g, scipy_fmt="csr", etype=etype).astype(bool) for etype in etypes]
    reachable = functools.reduce(operator.matmul, steps)
    reachable.sum_duplicates()
    sources, targets = (torch.from_numpy(ids).to(g.device) for ids in reachable.nonzero())
    etype = etypes[0][0], UNTYPED[1], etypes[-1][2]
    return _joining(g, etype, {ntype: g.node_frames()[ntype].copy() for ntype in sorted(etype[::2])}, sources, targets)


def _consecutive_edges(topology: Topology, backtracking: bool) -> tuple[Tensor, Tensor]:
    if topology.checked and topology.sources.is_cpu and not is_tracing():
        from edgefuse.graphs.parts.compiled import consecutive_edges

        pairs = consecutive_edges(
            topology.sources.numpy(), topology.targets.numpy(), topology.num_sources, backtracking
        )
        return torch.from_numpy(pairs[0]), torch.from_numpy(pairs[1])
    slots, counts = slots_of(topology, SOURCE, topology.targets)
    _, neighbours, ids = topology.rows(SOURCE)
    firsts, seconds = repeat(torch.arange(len(ids), dtype=ids.dtype, device=ids.device), counts), take(ids, slots)
    # An edge that would follow itself is a self loop, and so also leads back.
    kept = where(firsts != seconds if backtracking else take(neighbours, slots) != repeat(topology.sources, counts))
    return take(firsts, kept), take(seconds, kept)


def _walks(g: BareGraph, k: int) -> Any:
    plain_relation(g, "counting walks")
    if operator.index(k) < 0:
        raise InvalidValueError(f"the number of hops must be at least 0, got {k}")
    return adj_external(g, scipy_fmt="coo") ** operator.index(k)


def _joining(g: BareGraph[G], etype: EdgeType, frames: dict[str, Frame], sources: Tensor, targets: Tensor) -> G:
    """A graph of those nodes, whose edges come graph by graph."""
    src, dst = frames[etype[0]], frames[etype[2]]
    edata = Frame("edge", len(sources), g.device, None if src.num_graphs == 1 else src.partition.among(sources, "edge"))
    return g.with_parts(
        [Relation(etype, Topology.trusted(sources, targets, src.num_rows, dst.num_rows), edata)], frames
    )
