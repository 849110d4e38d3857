"""Samplers that give one subgraph for all layers, in place of a block for each."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from edgefuse.common.options import choose
from edgefuse.dataloading.neighbours import Fanout, NeighborSampler
from edgefuse.dataloading.samplers import FieldNames, Sampler
from edgefuse.dataloading.typed import TypedIds, edge_ids
from edgefuse.engine.topology import SOURCE, TARGET, Place
from edgefuse.graphs.access.schema import plain_relation
from edgefuse.graphs.endpoints import Device
from edgefuse.graphs.parts.adjacency import take, where
from edgefuse.graphs.relations import EID
from edgefuse.graphs.structure import Graph
from edgefuse.graphs.walks.sampling import random_walk


class SAINTSampler(Sampler):
    """The subgraphs of GraphSAINT (arXiv 1907.04931): some random nodes, in order of id, and all edges among them.

    For the `mode` "node", `budget` nodes are drawn in proportion to their out-degrees. For "edge", they are the ends of
    `budget` edges u→v, drawn in proportion to 1 / out-degree(u) + 1 / in-degree(v). For "walk", `budget` is (walks,
    length), and they are those on walks from random nodes. A degree counts as at least 1. The loader's ids only say how
    many batches there are. `cache` and the `prefetch_` arguments have no effect.

    >>> ef.dataloading.SAINTSampler("walk", (1, 2)).sample(ef.graph(([0, 1, 2], [1, 2, 0])), None).num_edges()
    3
    """

    def __init__(
        self,
        mode: str,
        budget: Any,
        cache: bool = True,
        prefetch_ndata: FieldNames = None,
        prefetch_edata: FieldNames = None,
        output_device: Device = "cpu",
    ) -> None:
        self._draw = choose(_MODES, mode, "mode")
        self.budget, self.output_device = budget, output_device

    def sample(self, g: Graph, indices: Any = None) -> Graph:
        plain_relation(g, "SAINTSampler")
        is_drawn = torch.zeros(g.num_nodes(), dtype=torch.bool, device=g.device)
        is_drawn.index_fill_(0, self._draw(g, self.budget).long(), True)
        return g.subgraph(is_drawn, output_device=self.output_device)


def _drawn_nodes(g: Graph, budget: int) -> Tensor:
    return _drawn(g.topology.derived("node chances", lambda: _degrees(g, SOURCE).cumsum(0)), budget)


def _ends_of_drawn_edges(g: Graph, budget: int) -> Tensor:
    sources, targets = g.topology.sources, g.topology.targets

    def chances() -> Tensor:
        return (take(1 / _degrees(g, SOURCE), sources) + take(1 / _degrees(g, TARGET), targets)).cumsum(0)

    edges = _drawn(g.topology.derived("edge chances", chances), budget)
    return torch.cat([take(sources, edges), take(targets, edges)])


def _walked_nodes(g: Graph, budget: tuple[int, int]) -> Tensor:
    nodes = random_walk(g, torch.randint(g.num_nodes(), (budget[0],)), length=budget[1])[0].flatten()
    return take(nodes, where(nodes >= 0))


_MODES: dict[str, Callable[[Graph, Any], Tensor]] = {
    "node": _drawn_nodes,
    "edge": _ends_of_drawn_edges,
    "walk": _walked_nodes,
}


def _degrees(g: Graph, side: Place) -> Tensor:
    return g.topology.degrees(side).clamp(min=1).double()


def _drawn(cumulative: Tensor, count: int) -> Tensor:
    """Positions, with replacement, in proportion to the weights whose running sum that is."""
    points = torch.rand(count * (len(cumulative) > 0), dtype=cumulative.dtype, device=cumulative.device)
    return torch.searchsorted(cumulative, points * cumulative[-1:])


class ShaDowKHopSampler(Sampler):
    """The subgraphs of shaDow-GNN (arXiv 2201.07858): the nodes that a `NeighborSampler` reaches, with all their edges.

    A batch is (input nodes, output nodes, subgraph), and the output nodes come first in the subgraph. `fanouts`,
    `replace` and `prob` are as for `NeighborSampler`. The `prefetch_` arguments have no effect.
    """

    def __init__(
        self,
        fanouts: Sequence[Fanout],
        replace: bool = False,
        prob: str | None = None,
        prefetch_node_feats: FieldNames = None,
        prefetch_edge_feats: FieldNames = None,
        output_device: Device = None,
    ) -> None:
        self._neighbours, self.output_device = NeighborSampler(fanouts, prob=prob, replace=replace), output_device

    def sample(self, g: Graph, seed_nodes: TypedIds, exclude_eids: TypedIds | None = None) -> tuple[Any, Any, Graph]:
        inputs, outputs, _ = self._neighbours.sample_blocks(g, seed_nodes, exclude_eids)
        part = g.subgraph(inputs)
        for etype, ids in ({} if exclude_eids is None else edge_ids(g, exclude_eids)).items():
            part.remove_edges(torch.isin(part.edges[etype].data[EID], torch.from_numpy(ids).to(g.device)), etype)
        return inputs, outputs, part.to(self.output_device)
