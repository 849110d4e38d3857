"""Output buffers."""

import ctypes
import mmap
import sys
from collections.abc import Sequence

import torch
from torch import Tensor

from edgefuse.compiler.ir import Node
from edgefuse.topology import SHARED

HUGE_PAGE = 2 << 20
_CPU = torch.device("cpu")

if sys.platform == "linux":
    _madvise = ctypes.CDLL(None).madvise
    _madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def allocate(node: Node, rows: int) -> Tensor:
    """An uninitialised buffer for `rows` rows of a node's value, or for the whole of a shared one."""
    return empty(node.shape if node.place is SHARED else (rows, *node.shape), node.dtype)


def empty(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    buffer = torch.empty(shape, dtype=dtype, device=_CPU)
    if sys.platform == "linux" and buffer.nbytes >= 2 * HUGE_PAGE:
        # Faulting a large buffer in 4 kB at a time takes longer than a kernel takes to fill it.
        skip = -buffer.data_ptr() % HUGE_PAGE
        _madvise(buffer.data_ptr() + skip, (buffer.nbytes - skip) // HUGE_PAGE * HUGE_PAGE, mmap.MADV_HUGEPAGE)
    return buffer
