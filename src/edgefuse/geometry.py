"""Choosing among points, as in `dgl.geometry`."""

from edgefuse.dataloading.points import farthest_point_sampler

__all__ = ["farthest_point_sampler"]
