"""Neighbours by how often random walks visit them, as in PinSAGE (arXiv 1806.01973)."""

from collections.abc import Sequence

import torch

from edgefuse.common.errors import InvalidValueError
from edgefuse.dataloading.neighbours import select_topk
from edgefuse.graphs.building.construction import heterograph
from edgefuse.graphs.parts.ids import Ids, as_ids
from edgefuse.graphs.relations import EID, UNTYPED, Etype
from edgefuse.graphs.structure import Graph
from edgefuse.graphs.walks.sampling import random_walk


class RandomWalkNeighborSampler:
    """Called with some nodes, gives a graph with an edge to each from the `num_neighbors` that its walks visit most.

    Each node starts `num_random_walks` walks in `G`. A walk follows `metapath`, which ends at the type that it starts
    from, up to `num_traversals` times, and stops after each with the chance `termination_prob`. A plain graph needs no
    metapath. The edge field `weight_column` counts the visits.
    """

    def __init__(
        self,
        G: Graph,
        num_traversals: int,
        termination_prob: float,
        num_random_walks: int,
        num_neighbors: int,
        metapath: Sequence[Etype] | None = None,
        weight_column: str = "weights",
    ) -> None:
        self.G, self.metapath, self.num_traversals = G, list(metapath or [None]), num_traversals
        self.termination_prob, self.num_random_walks = termination_prob, num_random_walks
        self.num_neighbors, self.weight_column = num_neighbors, weight_column
        self.ntype, last = G.to_canonical_etype(self.metapath[0])[0], G.to_canonical_etype(self.metapath[-1])[2]
        if self.ntype != last:
            raise InvalidValueError(f"the metapath must end at the type that it starts from, {self.ntype}; got {last}")

    def __call__(self, seed_nodes: Ids) -> Graph:
        seeds, hops = as_ids(seed_nodes, "node", self.G.device).unique(), len(self.metapath)
        stops = torch.zeros(hops * self.num_traversals)
        stops[hops::hops] = self.termination_prob
        starts, path = seeds.repeat_interleave(self.num_random_walks), self.metapath * self.num_traversals
        visited = random_walk(self.G, starts, metapath=path, restart_prob=stops)[0][:, hops::hops]
        is_visit = visited >= 0
        ends = visited[is_visit], starts.unsqueeze(1).expand_as(visited)[is_visit]
        counts = {self.ntype: self.G.num_nodes(self.ntype)}
        visits = heterograph({(self.ntype, UNTYPED[1], self.ntype): ends}, counts, self.G.idtype)
        nearest = select_topk(visits.to_simple(self.weight_column), self.num_neighbors, self.weight_column, seeds)
        del nearest.edata[EID]
        return nearest


class PinSAGESampler(RandomWalkNeighborSampler):
    """A `RandomWalkNeighborSampler` whose walks go from nodes of `ntype` to those of `other_type` and back.

    `G` must have one relation each way between those types.
    """

    def __init__(
        self,
        G: Graph,
        ntype: str,
        other_type: str,
        num_traversals: int,
        termination_prob: float,
        num_random_walks: int,
        num_neighbors: int,
        weight_column: str = "weights",
    ) -> None:
        there, back = ([own for own in G.canonical_etypes if own[::2] == (ntype, other_type)[::way]] for way in (1, -1))
        if len(there) != 1 or len(back) != 1:
            raise InvalidValueError(f"expected one relation each way between the two types, got {there + back}")
        super().__init__(
            G, num_traversals, termination_prob, num_random_walks, num_neighbors, there + back, weight_column
        )
