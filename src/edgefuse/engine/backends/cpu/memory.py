"""Buffers for results.

The system hands out large blocks as untouched pages, and faulting those in takes longer than a kernel takes to fill
them. So blocks of a size that recurs ask for huge pages, and are used again once no tensor refers to them.
"""

import ctypes
import itertools
import math
import mmap
import sys
from collections.abc import Sequence

import torch
from torch import Tensor, UntypedStorage

from edgefuse.engine.caches import on_release
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.topology import SHARED
from edgefuse.engine.torch_internals import count_storage_users, no_dispatch_modes, no_torch_function

LARGE = 256 << 10
HUGE_PAGE = 2 << 20
KEPT_BYTES = 512 << 20
KEPT_SIZES = 16  # so that batches of ever-changing sizes leave little behind
KEPT_OF_A_SIZE = 32
ALWAYS_MAPPED = 32 << 20  # the C library never reuses a block this large
REQUESTS_BEFORE_KEEPING = 16  # a size that occurs in one batch alone is better left to the C library
REQUESTS_BETWEEN_SWEEPS = 2048  # for other sizes, after which one that nothing asked for is given back
_CPU = torch.device("cpu")

# By size, least recently asked for first.
_kept: dict[int, list[UntypedStorage]] = {}
on_release(_kept.clear)
_requests: dict[int, int] = {}
_request_numbers = itertools.count(1)
_used_since_sweep: set[int] = set()

_HUGE_PAGES = getattr(mmap, "MADV_HUGEPAGE", None)
if _HUGE_PAGES:
    _madvise = ctypes.CDLL(None).madvise
    _madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def allocate(node: Node, rows: int, device: torch.device) -> Tensor:
    return empty(node.shape if node.place is SHARED else (rows, *node.shape), node.dtype)


def empty(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Like `torch.empty`. Its storage is exactly as large as the tensor, and is shared with no other."""
    size = math.prod(shape) * dtype.itemsize
    if size < LARGE or _UNUSED is None or not (size in _kept or _is_worth_keeping(size)):
        if size >= ALWAYS_MAPPED:
            return _tensor_on(_new_block(size), shape, dtype)
        return torch.empty(shape, dtype=dtype, device=_CPU)
    # Taking the blocks out of the table, and putting them back, is all the locking that threads need.
    blocks = _kept.pop(size, None) or []
    storage = _take_unused(blocks, size)
    if storage is None:
        _make_room(size * (len(blocks) + 1))
        storage = _new_block(size)
    buffer = _tensor_on(storage, shape, dtype)
    if len(blocks) < KEPT_OF_A_SIZE and (len(blocks) + 1) * size <= KEPT_BYTES:
        blocks.append(storage)
    _kept[size] = blocks
    _used_since_sweep.add(size)
    return buffer


def _is_worth_keeping(size: int) -> bool:
    if next(_request_numbers) % REQUESTS_BETWEEN_SWEEPS == 0:
        _forget_stale_sizes()
    if len(_requests) > 4 * KEPT_SIZES:
        _requests.clear()
    count = _requests[size] = _requests.get(size, 0) + 1
    return count > (1 if size >= ALWAYS_MAPPED else REQUESTS_BEFORE_KEEPING)


def _forget_stale_sizes() -> None:
    for size in set(_kept) - _used_since_sweep:
        _kept.pop(size, None)
    _used_since_sweep.clear()


def _tensor_on(storage: UntypedStorage, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    return torch.empty(0, dtype=dtype, device=_CPU).set_(storage, 0, shape)  # type: ignore[call-overload]


def _take_unused(blocks: list[UntypedStorage], size: int) -> UntypedStorage | None:
    for position in reversed(range(len(blocks))):  # the latest is the likeliest to be in the cache
        if _references(blocks, position) == _UNUSED:
            storage = blocks.pop(position)
            if storage.nbytes() == size and storage.resizable() and not storage.is_shared():
                return storage
    return None


def _references(blocks: Sequence[UntypedStorage], position: int) -> tuple[int, int]:
    """From tensors, and from Python."""
    return count_storage_users(blocks[position]), sys.getrefcount(blocks[position])


def _references_when_unused() -> tuple[int, int] | None:
    """None unless each way to hold a block shows in its counts, on this Python and PyTorch. Then none is reused."""
    blocks = [UntypedStorage(8, device=_CPU)]
    try:
        unused = _references(blocks, 0)
        for hold in (Tensor.detach, Tensor.untyped_storage, torch.utils.dlpack.to_dlpack, Tensor.numpy):
            holder = hold(_tensor_on(blocks[0], (8,), torch.uint8))
            is_seen = _references(blocks, 0) != unused
            del holder
            if not is_seen or _references(blocks, 0) != unused:
                return None
    except (AttributeError, TypeError, RuntimeError):
        return None
    return unused


def _make_room(wanted: int) -> None:
    """Forget the sizes asked for longest ago. Blocks of theirs that are in use live on with their tensors."""
    kept = list(_kept.items())
    total = min(wanted, KEPT_BYTES) + sum(size * len(blocks) for size, blocks in kept)
    for size, blocks in kept:
        if total > KEPT_BYTES or len(_kept) >= KEPT_SIZES:
            _kept.pop(size, None)
            total -= size * len(blocks)


def _new_block(size: int) -> UntypedStorage:
    storage = UntypedStorage(size, device=_CPU)
    if _HUGE_PAGES and size >= 2 * HUGE_PAGE:
        skip = -storage.data_ptr() % HUGE_PAGE
        _madvise(storage.data_ptr() + skip, (size - skip) // HUGE_PAGE * HUGE_PAGE, _HUGE_PAGES)
    return storage


with no_dispatch_modes(), no_torch_function():
    _UNUSED = _references_when_unused()
