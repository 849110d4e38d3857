"""A node as the trees see it: its own features, and those of its neighbours aggregated."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch

from edgefuse.engine.core import aggregate, source
from edgefuse.graphs.structure import Graph
from edgefuse.runs.members.description import commonest_columns

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_OWN, MOST_AGGREGATED = 1024, 256  # columns; the fullest are kept
FEW_COLUMNS = 64  # of more, only the means are taken


def columns_to_describe(features: csr_array, num_summaries: int) -> list[list[int]]:
    """Those that a node gives the trees, and those that its neighbours do. The last, the summaries, always count."""
    summaries = range(features.shape[1] - num_summaries, features.shape[1])
    own = features[:, : summaries.start]
    return [[*commonest_columns(own, most, least_rows=2).tolist(), *summaries] for most in (MOST_OWN, MOST_AGGREGATED)]


def describe_nodes(graph: Graph, features: csr_array, columns: list[list[int]], nodes: np.ndarray) -> np.ndarray:
    """[nodes, any]. Beside the neighbours' means come their neighbours' means, and for few columns the extremes."""
    own, shared = (np.array(chosen, np.int64) for chosen in columns)
    if not len(shared):
        return np.zeros((len(nodes), 1), np.float32)
    graph, x = graph.remove_self_loop(), torch.from_numpy(features[:, shared].toarray())
    mean = aggregate(graph, source(graph, x), "mean")
    steps = [(mean, "mean")]
    if len(shared) <= FEW_COLUMNS:
        steps += [(x, "max"), (x, "min"), (x, "sum"), (x, "std"), (mean, "max"), (mean, "min")]
    further = [aggregate(graph, source(graph, rows), reduce).numpy()[nodes] for rows, reduce in steps]
    # Rounded, or trees would split equal sums that the order of the edges has made differ in their last bit.
    return np.hstack([features[nodes][:, own].toarray(), mean.numpy()[nodes], *further], dtype=np.float32).round(3)
