"""Sampling a graph's edges and walks, as in `dgl.sampling`."""

from edgefuse.dataloading.negative_sampler import global_uniform_negative_sampling
from edgefuse.dataloading.neighbours import sample_neighbors, select_topk
from edgefuse.dataloading.visits import PinSAGESampler, RandomWalkNeighborSampler
from edgefuse.graphs.walks.sampling import node2vec_random_walk, pack_traces, random_walk

__all__ = [
    "PinSAGESampler",
    "RandomWalkNeighborSampler",
    "global_uniform_negative_sampling",
    "node2vec_random_walk",
    "pack_traces",
    "random_walk",
    "sample_neighbors",
    "select_topk",
]
