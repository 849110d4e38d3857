"""The part of a plain graph around one node, to explain its prediction by."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import torch

from edgefuse.runs.kind import Examples, Fitted
from edgefuse.runs.kinds.kept_graph import KeptGraph
from edgefuse.runs.kinds.node_features import NodeFeaturiser
from edgefuse.runs.surroundings import Surroundings, cells_by_column, hops_from, without_cells

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def node_surroundings(
    graph: KeptGraph,
    features: csr_array,
    featuriser: NodeFeaturiser,
    node: int,
    *,
    hops: int,
    directed: bool,
    as_examples: Callable[[KeptGraph, csr_array], tuple[Examples, Fitted]],
) -> Surroundings:
    """With the edges of every node within `hops`, since a model also sees how many those have."""
    listed = graph.listed and graph.listed.distinct()
    ends = listed.ends if listed else graph.edges.T.numpy()
    ends = ends if listed or directed else ends[ends[:, 0] < ends[:, 1]]
    edges = np.flatnonzero(hops_from([node], ends, len(graph.ids))[0][ends].min(1) <= hops)
    nodes = np.union1d(ends[edges], [node])
    ends, root, ids = nodes.searchsorted(ends[edges]), int(nodes.searchsorted(node)), [graph.ids[x] for x in nodes]
    matrices = [features[nodes], listed.values[edges] if listed else np.empty((len(edges), 0))]
    cells = cells_by_column("", featuriser.positions, matrices, 0, np.array([root]))
    cells += cells_by_column(" of nearby nodes", featuriser.positions, matrices, 0, np.flatnonzero(nodes != node))
    if listed:
        cells += cells_by_column(" of nearby edges", listed.featuriser.positions, matrices, 1, np.arange(len(edges)))

    def variant(kept_edges: np.ndarray, kept_features: np.ndarray) -> tuple[Examples, Fitted]:
        x, values = without_cells(matrices, [own for own, kept in zip(cells, kept_features, strict=True) if not kept])
        links = torch.from_numpy(ends[kept_edges].T)
        links = links if directed else torch.cat([links, links.flip(0)], 1)
        part = listed and listed.with_edges(ends[kept_edges], values[kept_edges])
        return as_examples(KeptGraph(ids, links, part), x)

    def edge_cells(edge: int) -> str:
        return listed.featuriser.cells(matrices[1][edge]) if listed else ""

    return Surroundings([root], ends, ids.__getitem__, edge_cells, [own.name for own in cells], variant)
