"""Neighbour sampling, as in GraphSAGE (arXiv 1706.02216)."""

import operator
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from edgefuse.common.errors import InvalidValueError
from edgefuse.common.options import choose
from edgefuse.dataloading.blocks import Sample, sampled_block
from edgefuse.dataloading.picking import ALL, NO_IDS, Candidates, Picks, derived_keys, take
from edgefuse.dataloading.samplers import BlockSampler, FieldNames, Job, moved
from edgefuse.dataloading.taken import taken_rows
from edgefuse.dataloading.typed import Nodes, TypedIds, as_given, by_edge_type, edge_ids, node_ids
from edgefuse.engine.topology import Topology
from edgefuse.engine.torch_compile import outside_compiler
from edgefuse.graphs.parts.fields import lookup
from edgefuse.graphs.parts.host import draw_key
from edgefuse.graphs.structure import Graph, Relation

Fanout = int | Mapping[Any, int]
_IS_OUTWARD = {"in": False, "out": True}


class NeighborSampler(BlockSampler):
    """Samples a block for each layer, in which each target has up to `fanouts[layer]` of its edges; all for -1.

    Edges are drawn uniformly, in proportion to the edge field `prob`, or among those that the edge field `mask` lets
    through; with `replace`, one may be drawn twice. With `edge_dir="out"` a node hears from the targets of its edges,
    which point the other way in the block. `BlockSampler` describes a batch, and the other arguments.

    >>> g = ef.graph(([1, 2, 3, 4], [0, 0, 0, 0]))
    >>> input_nodes, output_nodes, [block] = ef.dataloading.NeighborSampler([2]).sample(g, [0])
    >>> block.num_src_nodes(), block.num_dst_nodes(), block.num_edges()
    (3, 1, 2)
    """

    def __init__(
        self,
        fanouts: Sequence[Fanout],
        edge_dir: str = "in",
        prob: str | None = None,
        mask: str | None = None,
        replace: bool = False,
        prefetch_node_feats: FieldNames = None,
        prefetch_labels: FieldNames = None,
        prefetch_edge_feats: FieldNames = None,
        output_device: torch.device | str | None = None,
        fused: bool = True,  # chooses between two implementations in DGL
    ) -> None:
        super().__init__(prefetch_node_feats, prefetch_labels, prefetch_edge_feats, output_device)
        if prob is not None and mask is not None:
            raise InvalidValueError("give prob or mask, not both; to have both, multiply the weights by the mask")
        if not hasattr(fanouts, "__len__") or len(fanouts) == 0:
            raise InvalidValueError(f"expected a list with a fan-out for each layer, such as [10, 10]; got {fanouts!r}")
        choose(_IS_OUTWARD, edge_dir, "edge_dir")
        self.fanouts = [_checked(fanout) for fanout in fanouts]
        self.edge_dir, self.prob, self.replace = edge_dir, mask if prob is None else prob, replace

    @outside_compiler
    def sample_blocks(self, g: Graph, seed_nodes: TypedIds, exclude_eids: TypedIds | None = None) -> Any:
        return self._plan_blocks(g, draw_key(), seed_nodes, exclude_eids)()

    def plan(self, g: Graph, key: int, seed_nodes: TypedIds, exclude_eids: TypedIds | None = None) -> Job:
        sample_blocks = self._plan_blocks(g, key, seed_nodes, exclude_eids)
        return lambda: self._finished(sample_blocks())

    def _plan_blocks(self, g: Graph, key: int, seed_nodes: TypedIds, exclude_eids: TypedIds | None) -> Job:
        # The ids are checked against the graph as it is now, and it may be edited before the job runs.
        g = g.local_var()
        seeds, relations = node_ids(g, seed_nodes), _candidates(g, self.edge_dir, self.prob, exclude_eids)
        return partial(self._sample, g, key, seeds, relations)

    def _sample(self, g: Graph, key: int, seeds: Nodes, relations: list[tuple[Relation, Candidates]]) -> Any:
        keys = iter(derived_keys(len(self.fanouts) * len(relations), key))
        nodes, blocks = seeds, []
        for fanouts in reversed(self.fanouts):
            samples = [
                Sample(relation, edges, edges.pick(nodes[relation.etype[2]], fanout, self.replace, next(keys)))
                for (relation, edges), fanout in zip(relations, _per_relation(g, fanouts), strict=True)
            ]
            block, nodes = sampled_block(g, samples, nodes)
            blocks.append(block)
        return as_given(g, nodes), as_given(g, seeds), blocks[::-1]


class MultiLayerFullNeighborSampler(NeighborSampler):
    """A `NeighborSampler`, with its `options`, that takes every edge in each of `num_layers` layers."""

    def __init__(self, num_layers: int, **options: Any) -> None:
        super().__init__([ALL] * num_layers, **options)


@outside_compiler
def sample_neighbors(
    g: Graph,
    nodes: TypedIds,
    fanout: Fanout,
    edge_dir: str = "in",
    prob: str | None = None,
    replace: bool = False,
    copy_ndata: bool = True,
    copy_edata: bool = True,
    *,
    exclude_edges: TypedIds | None = None,
    output_device: torch.device | str | None = None,
) -> Graph:
    """A graph of all `g`'s nodes, with up to `fanout` of the edges to each of `nodes`; from them for `edge_dir="out"`.

    `prob` and `replace` are as for `NeighborSampler`. No edge among the ids `exclude_edges` is drawn. The result has
    `g`'s fields unless `copy_ndata` or `copy_edata` is off, and the edges' ids in `g` as `edata[EID]`.

    >>> g = ef.graph(([1, 2, 3, 0], [0, 0, 0, 1]))
    >>> ef.sampling.sample_neighbors(g, [0], 2).in_degrees()
    tensor([2, 0, 0, 0])
    """
    seeds, fanouts = node_ids(g, nodes), _per_relation(g, _checked(fanout))
    keys, candidates = derived_keys(len(fanouts), draw_key()), _candidates(g, edge_dir, prob, exclude_edges)
    picks = [
        edges.pick(seeds[inward.etype[2]], count, replace, key, names=np.arange(len(seeds[inward.etype[2]])))
        for (inward, edges), count, key in zip(candidates, fanouts, keys, strict=True)
    ]
    picked = _picked_edges(g, seeds, candidates, picks, edge_dir, copy_ndata=copy_ndata, copy_edata=copy_edata)
    return moved(picked, output_device)


@outside_compiler
def select_topk(
    g: Graph,
    k: Fanout,
    weight: str,
    nodes: TypedIds | None = None,
    edge_dir: str = "in",
    ascending: bool = False,
    copy_ndata: bool = True,
    copy_edata: bool = True,
    output_device: torch.device | str | None = None,
) -> Graph:
    """`sample_neighbors`, but each node, by default all, keeps its `k` edges whose field `weight` is highest.

    With `ascending` those are the lowest. A node's edges come in that order, and ties go by id.

    >>> g = ef.graph(([1, 2, 3], [0, 0, 0]))
    >>> g.edata["w"] = torch.tensor([0.2, 0.1, 0.7])
    >>> ef.sampling.select_topk(g, 2, "w").edges()[0].tolist()
    [3, 1]
    """
    for relation in g.relations:
        relation.edata[weight]  # a missing field is an error
    seeds = node_ids(g, {ntype: np.arange(g.num_nodes(ntype)) for ntype in g.ntypes} if nodes is None else nodes)
    candidates = _candidates(g, edge_dir, weight, None)
    picks = [
        edges.by_rank(seeds[inward.etype[2]], count, ascending)
        for (inward, edges), count in zip(candidates, _per_relation(g, _checked(k)), strict=True)
    ]
    picked = _picked_edges(g, seeds, candidates, picks, edge_dir, copy_ndata=copy_ndata, copy_edata=copy_edata)
    return moved(picked, output_device)


def _picked_edges(
    g: Graph,
    seeds: Nodes,
    candidates: list[tuple[Relation, Candidates]],
    picks: list[Picks],
    edge_dir: str,
    *,
    copy_ndata: bool,
    copy_edata: bool,
) -> Graph:
    """All nodes, and the edges picked in each relation."""
    relations = []
    for (etype, whole, edata), (inward, edges), (offsets, positions) in zip(
        g.relations, candidates, picks, strict=True
    ):
        own = seeds[inward.etype[2]].repeat(np.diff(offsets))
        ends = [torch.from_numpy(ids) for ids in (take(edges.neighbours, positions), own)]
        sources, targets = ends[::-1] if _IS_OUTWARD[edge_dir] else ends
        topology = Topology.trusted(sources, targets, whole.num_sources, whole.num_targets).to(g.device)
        frame = taken_rows(edata.copy(copy_edata), "edge", take(edges.edge_ids, positions), g.idtype)
        relations.append(Relation(etype, topology, frame))
    return g.with_parts(relations, {ntype: frame.copy(copy_ndata) for ntype, frame in g.node_frames().items()})


def _candidates(
    g: Graph, edge_dir: str, prob: str | None, exclude: TypedIds | None
) -> list[tuple[Relation, Candidates]]:
    """Each relation, turned so that its edges point to the nodes that sample them."""
    is_outward, excluded = choose(_IS_OUTWARD, edge_dir, "edge_dir"), {} if exclude is None else edge_ids(g, exclude)
    if prob is not None:  # some relation must have the field; those without it are sampled uniformly
        lookup({name: None for relation in g.relations for name in relation.edata}, prob, "edge")
    found = []
    for etype, topology, edata in g.relations:
        inward = Relation(etype[::-1], topology.reversed(), edata) if is_outward else Relation(etype, topology, edata)
        weights = edata[prob] if prob is not None and prob in edata else None
        found.append((inward, Candidates(inward.topology, weights, excluded.get(etype, NO_IDS))))
    return found


def _checked(fanout: Fanout) -> Fanout:
    if isinstance(fanout, Mapping):
        return {etype: _checked(count) for etype, count in fanout.items()}  # type: ignore[misc]
    if not hasattr(fanout, "__index__") or operator.index(fanout) < ALL:
        raise InvalidValueError(f"a fan-out must be a whole number, at least 0, or -1 for every edge; got {fanout!r}")
    return operator.index(fanout)


def _per_relation(g: Graph, fanout: Fanout) -> list[int]:
    given = by_edge_type(g, fanout) if isinstance(fanout, Mapping) else dict.fromkeys(g.canonical_etypes, fanout)
    if missing := [etype for etype in g.canonical_etypes if etype not in given]:
        raise InvalidValueError(f"expected a fan-out for every type of edge, but there is none for {missing[0]}")
    return [given[etype] for etype in g.canonical_etypes]
