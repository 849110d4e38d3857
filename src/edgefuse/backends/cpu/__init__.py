"""The CPU back end: kernels rendered to LLVM with explicit vectors, and run on PyTorch's threads."""

from edgefuse.backends.cpu.launcher import KERNEL_PRODUCT_LIMIT, launch, tile_edges
from edgefuse.backends.cpu.memory import HUGE_PAGE, allocate, empty

__all__ = ["HUGE_PAGE", "KERNEL_PRODUCT_LIMIT", "allocate", "empty", "launch", "tile_edges"]
