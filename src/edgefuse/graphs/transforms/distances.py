"""How many edges lie between the nodes of a plain graph."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from edgefuse.graphs.access.matrices import adj_external
from edgefuse.graphs.access.schema import plain_relation
from edgefuse.graphs.bare import BareGraph
from edgefuse.graphs.parts.adjacency import first_between
from edgefuse.graphs.parts.ids import checked_ids


def shortest_dist(g: BareGraph, root: int | None = None, return_paths: bool = False) -> Any:
    """The fewest edges that lead from each node to each, [nodes, nodes], or -1 if none do. From one `root`, [nodes].

    With `return_paths` the result is (distances, paths). A path is the ids of its edges, padded with -1 to the longest.

    >>> distances, paths = ef.shortest_dist(ef.graph(([1, 0], [2, 1]), num_nodes=4), 0, return_paths=True)
    >>> distances.tolist(), paths[2].tolist()
    ([0, 1, 2, -1], [1, 0])
    """
    from scipy.sparse.csgraph import shortest_path  # slow to import

    topology = plain_relation(g, "shortest_dist").topology
    roots = None if root is None else _host_ids(g, root)
    found = shortest_path(_adjacency(g), return_predecessors=return_paths, unweighted=True, indices=roots)
    hops = _whole(found[0] if return_paths else found)
    results = [hops]
    if return_paths:
        before = found[1].clip(0)
        ends = np.stack([before, np.broadcast_to(np.arange(hops.shape[1]), hops.shape)]).reshape(2, -1)
        last_edges = first_between(topology, *torch.from_numpy(ends).to(g.device)).cpu().numpy()
        results.append(_paths(hops, before, last_edges.reshape(hops.shape)))
    tensors = [torch.from_numpy(own if root is None else own[0]).to(g.device) for own in results]
    return tuple(tensors) if return_paths else tensors[0]


def double_radius_node_labeling(g: BareGraph, src: int, dst: int) -> Tensor:
    """A number for each node that stands for its distances to the two ends of a link, as in SEAL (arXiv 1802.09691).

    Edges count in both directions, and the way to one end may not pass the other. The ends get 1, and a node that can't
    reach both gets 0. With d the sum of its distances, any other gets 1 + the lesser + ⌊d/2⌋ (⌈d/2⌉ − 1).
    """
    from scipy.sparse.csgraph import dijkstra  # slow to import

    plain_relation(g, "double_radius_node_labeling")
    ends, matrix = _host_ids(g, [int(src), int(dst)]), _adjacency(g)

    def hops_from(start: int, avoided: int) -> np.ndarray:
        others = np.flatnonzero(np.arange(matrix.shape[0]) != avoided) if start != avoided else slice(None)
        hops = np.full(matrix.shape[0], -1)
        root = start - (start > avoided)
        hops[others] = _whole(dijkstra(matrix[others][:, others], directed=False, indices=root, unweighted=True))
        return hops

    first, second = hops_from(*ends), hops_from(*ends[::-1])
    lesser, total = np.minimum(first, second), first + second
    labels = np.where(lesser < 0, 0, 1 + lesser + total // 2 * ((total + 1) // 2 - 1))
    labels[ends] = 1
    return torch.from_numpy(labels).to(g.device)


def _adjacency(g: BareGraph) -> Any:
    matrix = adj_external(g, scipy_fmt="csr")
    matrix.data = np.ones(matrix.nnz)  # SciPy's searches convert any other dtype
    return matrix


def _host_ids(g: BareGraph, nodes: Any) -> np.ndarray:
    return checked_ids(nodes, g.topology.num_targets, "node", torch.device("cpu")).numpy()


def _whole(distances: np.ndarray) -> np.ndarray:
    return np.where(distances == np.inf, -1, distances).astype(np.int64)


def _paths(hops: np.ndarray, before: np.ndarray, last_edges: np.ndarray) -> np.ndarray:
    """A path is the one to the node `before` its end, and then one more edge. All three are [roots, nodes]."""
    paths = np.full((*hops.shape, hops.max(initial=0)), -1)
    for step in range(paths.shape[2]):
        roots, nodes = (hops == step + 1).nonzero()
        paths[roots, nodes, :step] = paths[roots, before[roots, nodes], :step]
        paths[roots, nodes, step] = last_edges[roots, nodes]
    return paths
