"""Utilities for writing layers: those of `torch_geometric.utils`, and DGL's `expand_as_pair`."""

from edgefuse.nn.inputs import expand_as_pair
from edgefuse.pyg.groups import degree, scatter, softmax
from edgefuse.pyg.loops import add_remaining_self_loops, add_self_loops, remove_self_loops

__all__ = [
    "add_remaining_self_loops",
    "add_self_loops",
    "degree",
    "expand_as_pair",
    "remove_self_loops",
    "scatter",
    "softmax",
]
