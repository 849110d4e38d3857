"""Data sets of small graphs, and mini-batches of them."""

from edgefuse.dataloading.dataset import GraphDataset
from edgefuse.dataloading.loader import GraphDataLoader
from edgefuse.graphs.packed import PackedGraphs

__all__ = ["GraphDataLoader", "GraphDataset", "PackedGraphs"]
