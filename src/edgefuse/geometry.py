"""Choosing among points and pairing nodes, as in `dgl.geometry`."""

from edgefuse.dataloading.points import farthest_point_sampler
from edgefuse.graphs.transforms.matching import neighbor_matching

__all__ = ["farthest_point_sampler", "neighbor_matching"]
