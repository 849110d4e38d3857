"""Pairs of neighbours to merge, for coarsening a graph as in Graclus (Dhillon, Guan and Kulis, 2007)."""

import torch
from torch import Tensor

from edgefuse.common.errors import InvalidValueError
from edgefuse.engine.topology import SOURCE
from edgefuse.engine.torch_compile import outside_compiler
from edgefuse.graphs.access.schema import plain_relation
from edgefuse.graphs.bare import BareGraph
from edgefuse.graphs.parts.host import as_weights, draw_key, on_host


@outside_compiler
def neighbor_matching(graph: BareGraph, e_weights: Tensor | None = None, relabel_idx: bool = True) -> Tensor:
    """Each node's cluster, which is itself and at most one neighbour: [nodes]. Every edge should have its reverse.

    In a random order, each node that is still free takes the free neighbour with the heaviest edge in `e_weights`
    [edges], or a random one. Clusters are numbered from 0, or without `relabel_idx`, by their lowest node.

    >>> ef.geometry.neighbor_matching(ef.graph(([0, 2, 1, 3], [2, 0, 3, 1]))).tolist()
    [0, 1, 0, 1]
    """
    from edgefuse.graphs.parts import compiled

    topology = on_host(plain_relation(graph, "neighbor_matching").topology)
    if e_weights is not None and len(e_weights) != topology.num_edges:
        raise InvalidValueError(f"expected a weight for each of {topology.num_edges} edges, got {len(e_weights)}")
    weights = as_weights(torch.empty(0) if e_weights is None else e_weights)
    order = torch.randperm(topology.num_sources, device="cpu")
    clusters = torch.full_like(order, -1)
    rows = (ids.numpy() for ids in topology.rows(SOURCE))
    compiled.match_neighbours(*rows, weights, order.numpy(), draw_key(), clusters.numpy())
    if relabel_idx:
        is_lowest = clusters == torch.arange(len(clusters), device="cpu")
        return (is_lowest.cumsum(0) - 1)[clusters].to(graph.device)
    return clusters.to(graph.device, graph.idtype)
