"""Batches of edges to predict, with the blocks that compute their endpoints."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy import ndarray

from edgefuse.common.errors import InvalidValueError
from edgefuse.common.options import choose
from edgefuse.dataloading.blocks import numberings_after, relation_among
from edgefuse.dataloading.picking import NO_IDS, take
from edgefuse.dataloading.samplers import FieldNames, Job, Sampler, job_of, moved, prefetch
from edgefuse.dataloading.taken import taken_rows
from edgefuse.dataloading.typed import Edges, Nodes, TypedIds, as_given, by_edge_type, edge_ids, host_ids, node_ids
from edgefuse.engine.topology import Topology
from edgefuse.graphs.parts.host import draw_key, on_host
from edgefuse.graphs.parts.ids import as_ids
from edgefuse.graphs.structure import EdgeType, Graph

Pairs = dict[EdgeType, tuple[ndarray, ndarray]]


class EdgePredictionSampler(Sampler):
    """Samples around edges, to predict links. A batch is (input nodes, positive graph, [negative graph,] blocks).

    The positive graph has the batch's edges, and the negative one the pairs that `negative_sampler(g, ids)` draws, if
    that is given. Both have the same nodes, for which `sampler` makes the blocks. `prefetch_labels` names edge fields
    to copy at once. `exclude` keeps edges out of the blocks:

        None             none, so a model can see the edge that it is to predict
        "self"           the batch's
        "reverse_id"     those, and `reverse_eids[id]` for each
        "reverse_types"  those, and the edges with the same ids of the type `reverse_etypes[type]`
        a function       the ids that it returns for the batch's
    """

    def __init__(
        self,
        sampler: Sampler,
        exclude: str | Callable[[Any], TypedIds] | None = None,
        reverse_eids: TypedIds | None = None,
        reverse_etypes: Mapping[Any, Any] | None = None,
        negative_sampler: Callable[[Graph, Any], Any] | None = None,
        prefetch_labels: FieldNames = None,
    ) -> None:
        if exclude is not None and not callable(exclude):
            needs = {"self": (), "reverse_id": reverse_eids, "reverse_types": reverse_etypes}
            if choose(needs, exclude, "exclude") is None:
                argument = "reverse_eids" if exclude == "reverse_id" else "reverse_etypes"
                raise InvalidValueError(f"exclude={exclude!r} needs {argument}")
        self.sampler, self.negative_sampler, self.prefetch_labels = sampler, negative_sampler, prefetch_labels
        self.exclude, self.reverse_eids, self.reverse_etypes = exclude, reverse_eids, reverse_etypes

    def sample(self, g: Graph, seed_edges: TypedIds) -> Any:
        return self.plan(g, draw_key(), seed_edges)()

    def plan(self, g: Graph, key: int, seed_edges: TypedIds) -> Job:
        edges = edge_ids(g, seed_edges)
        graphs, nodes = self._pair_graphs(g, edges)
        prefetch(self.prefetch_labels, graphs[0].edges)
        graphs = moved(graphs, getattr(self.sampler, "output_device", None))
        excluded = [] if self.exclude is None else [self.excluded(g, edges)]
        sample_blocks = job_of(self.sampler, g, key, as_given(g, nodes), *excluded)

        def finish() -> Any:
            input_nodes, _, blocks = sample_blocks()
            return input_nodes, *graphs, blocks

        return finish

    def _pair_graphs(self, g: Graph, edges: Edges) -> tuple[list[Graph], Nodes]:
        pairs = [{etype: _ends(g.relation(etype).topology, ids) for etype, ids in edges.items()}]
        if self.negative_sampler is not None:
            pairs.append(_checked_pairs(g, self.negative_sampler(g, as_given(g, edges))))
        (positive, *negative), nodes = _compacted(g, pairs)
        frames = {ntype: taken_rows(g.node_frame(ntype), "node", ids, g.idtype) for ntype, ids in nodes.items()}
        graphs = [[relation_among(g, etype, ends, nodes, nodes, edges[etype]) for etype, ends in positive.items()]]
        graphs += [[relation_among(g, etype, ends, nodes, nodes) for etype, ends in own.items()] for own in negative]
        return [
            Graph(relations, {ntype: frame.copy() for ntype, frame in frames.items()}, idtype=g.idtype)
            for relations in graphs
        ], nodes

    def excluded(self, g: Graph, edges: Edges) -> TypedIds:
        """The edges that `exclude` keeps out of the blocks for those."""
        if callable(self.exclude):
            return self.exclude(as_given(g, edges))
        reverses: list[tuple[EdgeType, ndarray]] = []
        if self.exclude == "reverse_id":
            tables = by_edge_type(g, self.reverse_eids)
            reverses = [(etype, _reverses(g, etype, table, edges[etype])) for etype, table in tables.items()]
        if self.exclude == "reverse_types":
            opposites = by_edge_type(g, self.reverse_etypes)
            reverses = [(g.relation(opposite).etype, edges[etype]) for etype, opposite in opposites.items()]
        excluded = dict(edges)
        for etype, ids in reverses:
            excluded[etype] = np.concatenate([excluded[etype], ids])
        return as_given(g, excluded)


as_edge_prediction_sampler = EdgePredictionSampler


def _ends(topology: Topology, ids: ndarray) -> tuple[ndarray, ndarray]:
    host = on_host(topology)
    return take(host.sources.numpy(), ids), take(host.targets.numpy(), ids)


def _checked_pairs(g: Graph, pairs: Any) -> Pairs:
    given, checked = by_edge_type(g, pairs), {}
    for etype in g.canonical_etypes:
        u, v = given.get(etype, (NO_IDS, NO_IDS))
        if len(u) != len(v):
            raise InvalidValueError(f"the negative sampler gave {len(u)} sources but {len(v)} targets")
        checked[etype] = host_ids(u, g.num_nodes(etype[0]), "node"), host_ids(v, g.num_nodes(etype[2]), "node")
    return checked


def _compacted(g: Graph, graphs: list[Pairs]) -> tuple[list[Pairs], Nodes]:
    """The same pairs among just their own nodes, and those nodes."""
    arrivals = [(etype[side], len(ends[0])) for pairs in graphs for etype, ends in pairs.items() for side in (0, 2)]
    numbers = numberings_after(g, node_ids(g, {}), arrivals)
    renumbered = [
        {etype: (numbers[etype[0]].renumber(u), numbers[etype[2]].renumber(v)) for etype, (u, v) in pairs.items()}
        for pairs in graphs
    ]
    return renumbered, {ntype: numbering.nodes for ntype, numbering in numbers.items()}


def _reverses(g: Graph, etype: EdgeType, table: Any, ids: ndarray) -> ndarray:
    table = as_ids(table, "reverse edge")
    if len(table) != g.num_edges(etype):
        raise InvalidValueError(
            f"expected reverse_eids to have an id for each of {g.num_edges(etype)} edges, got {len(table)}"
        )
    return host_ids(table[torch.from_numpy(ids)], len(table), "reverse edge")
