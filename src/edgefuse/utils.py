"""Utilities for layers in PyG's style, with the arguments of `torch_geometric.utils`."""

from edgefuse.pyg.groups import degree, scatter, softmax
from edgefuse.pyg.loops import add_remaining_self_loops, add_self_loops, remove_self_loops

__all__ = ["add_remaining_self_loops", "add_self_loops", "degree", "remove_self_loops", "scatter", "softmax"]
