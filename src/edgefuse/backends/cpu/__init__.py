"""The CPU back end: kernels rendered to LLVM with explicit vectors, and run on PyTorch's threads."""

from edgefuse.backends.cpu.launcher import KERNEL_PRODUCT_LIMIT, launch, tile_edges
from edgefuse.backends.cpu.memory import LARGE, allocate, empty, release_memory

__all__ = ["KERNEL_PRODUCT_LIMIT", "LARGE", "allocate", "empty", "launch", "release_memory", "tile_edges"]
