"""Sampling a graph's edges, as in `dgl.sampling`."""

from edgefuse.dataloading.neighbours import sample_neighbors

__all__ = ["sample_neighbors"]
