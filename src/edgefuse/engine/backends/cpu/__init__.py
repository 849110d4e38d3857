"""The CPU back end: kernels rendered to LLVM with explicit vectors, and run on PyTorch's threads."""

import torch

from edgefuse.engine.backends.cpu.launcher import launch
from edgefuse.engine.backends.cpu.memory import LARGE, allocate, empty
from edgefuse.engine.backends.cpu.products import linear, outer
from edgefuse.engine.backends.devices import Linked
from edgefuse.engine.backends.pieces import edges_in_tile
from edgefuse.engine.compiler.plan import Procedure

__all__ = ["LARGE", "allocate", "empty", "launch", "linear", "outer"]

KERNEL_PRODUCT_LIMIT = 256 * 256  # a larger weight is faster through BLAS
PLANS_FOR_THE_GRAPH = True
LEAST_DEFERRED_BYTES = 1536 << 10
STORED_BYTES = 16 << 20  # beyond the cache, a product is quicker to repeat than to read
TILE_BYTES = 16 << 20


def tile_edges(row_bytes: int) -> int:
    return edges_in_tile(TILE_BYTES, row_bytes)


def link(procedure: Procedure) -> Linked | None:
    from edgefuse.engine.backends.cpu.linking import NotLinkable  # LLVM is slow to import
    from edgefuse.engine.backends.cpu.routine import routine

    try:
        return routine(procedure)
    except NotLinkable:
        return None


def why_unavailable(device: torch.device) -> str | None:
    try:
        import llvmlite.binding  # noqa: F401
    except (ImportError, OSError) as error:
        return f"LLVM can't be loaded ({error})"
    return None
