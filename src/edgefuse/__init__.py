"""Message passing for PyTorch that compiles to fused kernels."""

from edgefuse.passing.core import aggregate, edge_softmax, source, target

__all__ = ["aggregate", "edge_softmax", "source", "target"]
