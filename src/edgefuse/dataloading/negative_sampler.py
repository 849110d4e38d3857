"""Pairs of nodes to score beside a batch of edges. A sampler is called with a graph and the ids of those edges."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from edgefuse.common.errors import InvalidValueError
from edgefuse.dataloading.picking import Candidates
from edgefuse.dataloading.typed import TypedIds, by_edge_type, host_ids
from edgefuse.graphs.parts.host import draw_key, on_host
from edgefuse.graphs.relations import Etype
from edgefuse.graphs.structure import Graph, Relation

__all__ = ["GlobalUniform", "PerSourceUniform", "Uniform"]

ROUNDS = 10  # of drawing again for the pairs that were refused, each time twice as many


def draw_pairs(
    sizes: tuple[int, int],
    count: int,
    is_refused: Callable[[Tensor], Tensor],
    generator: torch.Generator | None = None,
    replace: bool = True,
) -> Tensor:
    """[count, 2] numbers below `sizes`, with equal chance among those not refused. If nearly all are, maybe fewer."""
    pairs = torch.zeros(0, 2, dtype=torch.int64, device="cpu")
    for attempt in range(ROUNDS):
        if len(pairs) >= count:
            break
        shape = [(count - len(pairs) + 16) << attempt]
        drawn = torch.stack([torch.randint(size, shape, generator=generator, device="cpu") for size in sizes], 1)
        pairs = torch.cat([pairs, drawn[~is_refused(drawn)]])
        if not replace:
            pairs = pairs[np.sort(np.unique(pairs.numpy(), axis=0, return_index=True)[1])]
    return pairs[:count]


class _NegativeSampler:
    def __init__(self, k: int) -> None:
        if operator.index(k) < 0:
            raise InvalidValueError(f"k, the number of negative pairs for each edge, must be at least 0; got {k}")
        self.k = k

    def __call__(self, g: Graph, eids: TypedIds) -> tuple[Tensor, ...] | dict[Any, tuple[Tensor, ...]]:
        """(sources, targets); for a dict of ids, a dict of those by edge type."""
        pairs = {}
        for etype, ids in by_edge_type(g, eids).items():
            ends = self._pairs(g.relation(etype), host_ids(ids, g.num_edges(etype), "edge"), draw_key())
            pairs[etype] = tuple(torch.from_numpy(nodes).to(g.device, g.idtype) for nodes in ends)
        return pairs if isinstance(eids, Mapping) else next(iter(pairs.values()))

    def _pairs(self, relation: Relation, ids: ndarray, key: int) -> tuple[ndarray, ndarray]:
        raise NotImplementedError


class PerSourceUniform(_NegativeSampler):
    """For each edge, `k` pairs in a row: its source, and any target with equal chance. A pair may be an edge.

    >>> g = ef.graph(([0, 1], [1, 2]))
    >>> sources, targets = ef.dataloading.negative_sampler.Uniform(2)(g, [1, 0])
    >>> sources
    tensor([1, 1, 0, 0])
    """

    def _pairs(self, relation: Relation, ids: ndarray, key: int) -> tuple[ndarray, ndarray]:
        sources = on_host(relation.topology).sources.numpy().take(ids).repeat(self.k)
        return sources, np.random.default_rng(key).integers(relation.topology.num_targets, size=len(sources))


class GlobalUniform(_NegativeSampler):
    """For each edge, `k` pairs drawn from all those that are not edges. A nearly complete graph may give fewer.

    With `exclude_self_loops` no pair is a node with itself, and only with `replace` may a pair come twice in a call.
    """

    def __init__(self, k: int, exclude_self_loops: bool = True, replace: bool = False) -> None:
        super().__init__(k)
        self.exclude_self_loops, self.replace = exclude_self_loops, replace

    def _pairs(self, relation: Relation, ids: ndarray, key: int) -> tuple[ndarray, ndarray]:
        return _non_edges(relation, self.k * len(ids), self.exclude_self_loops, self.replace, key)


def global_uniform_negative_sampling(
    g: Graph,
    num_samples: int,
    exclude_self_loops: bool = True,
    replace: bool = False,
    etype: Etype = None,
    redundancy: float | None = None,  # tunes DGL's draws
) -> tuple[Tensor, ...]:
    """(sources, targets) of `num_samples` pairs, drawn from all that are not edges, as `GlobalUniform` draws them."""
    ends = _non_edges(g.relation(etype), num_samples, exclude_self_loops, replace, draw_key())
    return tuple(torch.from_numpy(nodes).to(g.device, g.idtype) for nodes in ends)


def _non_edges(relation: Relation, count: int, without_loops: bool, replace: bool, key: int) -> tuple[ndarray, ndarray]:
    (source_type, _, target_type), topology, _ = relation
    edges, refuses_loops = Candidates(topology), without_loops and source_type == target_type

    def is_refused(pairs: Tensor) -> Tensor:
        u, v = pairs.numpy().T
        return torch.from_numpy(edges.has_edges(u, v) | (refuses_loops & (u == v)))

    sizes, generator = (topology.num_sources, topology.num_targets), torch.Generator().manual_seed(key)
    sources, targets = draw_pairs(sizes, count, is_refused, generator, replace).numpy().T
    return sources.copy(), targets.copy()


Uniform = PerSourceUniform
