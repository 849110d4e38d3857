"""Matrix products of rows and weights: in our own kernel or in PyTorch's BLAS, whichever is faster on this machine."""

import contextlib
import ctypes
import functools
import hashlib
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from edgefuse.common.atomic import replacing
from edgefuse.common.cache import cache_folder
from edgefuse.engine.backends import plain
from edgefuse.engine.backends.cpu.header import TILE_ROWS
from edgefuse.engine.backends.cpu.launcher import loaded_utility
from edgefuse.engine.backends.cpu.memory import empty
from edgefuse.engine.backends.cpu.threads import run_on_threads
from edgefuse.engine.backends.failures import CompileError
from edgefuse.engine.torch_internals import no_autocast, no_dispatch_modes, no_torch_function

LARGEST_WEIGHT = 8 << 20  # bytes; it must stay in the cache
FEWEST_ROWS = 128  # fewer don't repay transposing the weight
LEAST_WORK = 1 << 19  # multiplications
CHUNKS = 16
ROWS_IN_CHUNK = 96
TERMS_IN_CHUNK = 2048  # of a weight's gradient
CLEAR_LEAD = 1.1  # the two round differently, so a near tie must not be settled by chance
_Words = ctypes.c_int64 * 8


def has_kernel_for(dtype: torch.dtype, weight_elements: int) -> bool:
    return dtype in (torch.float32, torch.float64) and weight_elements * dtype.itemsize <= LARGEST_WEIGHT


@functools.cache
def beats_blas() -> bool:
    """Measured once for each processor and PyTorch, and kept with the kernels, so that later runs round alike."""
    try:
        from edgefuse.engine.backends.cpu.target import host
    except (ImportError, OSError):
        return False
    identity = repr((host(), torch.__version__, torch.backends.cpu.get_cpu_capability())).encode()
    path = cache_folder() / "products" / hashlib.sha256(identity).hexdigest()
    with contextlib.suppress(OSError):
        return path.read_bytes() == b"ours"
    try:
        is_faster = _speed_over_blas() > CLEAR_LEAD
    except CompileError:
        return False
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write_bytes(b"ours" if is_faster else b"blas")
    return is_faster


def _speed_over_blas() -> float:
    with no_torch_function(), no_dispatch_modes(), no_autocast():
        x, weight = (torch.ones(rows, 128, dtype=torch.float32, device="cpu") for rows in (1536, 128))
        turns = [(_seconds(plain.linear, x, weight), _seconds(_linear, x, weight)) for _ in range(12)]
    blas, ours = map(min, zip(*turns, strict=True))
    return blas / ours


def _seconds(product: Callable[[Tensor, Tensor], Tensor], x: Tensor, weight: Tensor) -> float:
    start = time.perf_counter()
    product(x, weight)
    return time.perf_counter() - start


def linear(x: Tensor, weight: Tensor) -> Tensor:
    columns, terms = weight.shape
    return (_linear if x.shape[-1] == terms and _suits(x, weight, columns, terms) else plain.linear)(x, weight)


def _linear(x: Tensor, weight: Tensor) -> Tensor:
    columns, terms = weight.shape
    out, rows = empty((*x.shape[:-1], columns), x.dtype), x.numel() // terms
    run = min(ROWS_IN_CHUNK, in_whole_tiles(rows, CHUNKS))
    transposed = weight.stride() != (1, columns)
    right = weight.contiguous() if transposed else weight
    _launch((x.dtype, columns, terms, 1, transposed), (rows, run, terms, 1), x.contiguous(), right, out)
    return out


def outer(left: Tensor, right: Tensor) -> Tensor:
    """The terms are cut at places that depend on their number alone, so the bits don't depend on the threads."""
    rows, columns = left.shape[-1], right.shape[-1]
    if left.shape[:-1] != right.shape[:-1] or not _suits(right, left, rows, columns):
        return plain.outer(left, right)
    terms = left.numel() // rows
    parts = min(_count(terms, TERMS_IN_CHUNK), CHUNKS)
    out = empty((parts, rows, columns) if parts > 1 else (rows, columns), left.dtype)
    run = in_whole_tiles(rows, _count(CHUNKS, parts))
    _launch((left.dtype, columns, 1, rows), (rows, run, terms, parts), left.contiguous(), right.contiguous(), out)
    return torch.from_numpy(out.numpy().sum(0)) if parts > 1 else out


def _suits(x: Tensor, other: Tensor, outputs: int, inputs: int) -> bool:
    return (
        x.dtype is other.dtype
        and has_kernel_for(x.dtype, outputs * inputs)
        and x.is_cpu
        and other.is_cpu
        and min(outputs, inputs) > 1
        and x.numel() >= FEWEST_ROWS * inputs
        and x.numel() * outputs >= LEAST_WORK
        and not (x.is_neg() or other.is_neg())
        and beats_blas()
    )


def _launch(product: tuple[Any, ...], sizes: tuple[int, ...], left: Tensor, right: Tensor, out: Tensor) -> None:
    from edgefuse.engine.backends.cpu.product_kernel import Product  # LLVM is slow to import

    rows, rows_in_run, _, runs_of_terms = sizes
    words, code = (
        _Words(0, *sizes, left.data_ptr(), right.data_ptr(), out.data_ptr()),
        loaded_utility(Product(*product)),
    )
    run_on_threads(code.entry, ctypes.addressof(words), _count(rows, rows_in_run) * runs_of_terms)


def in_whole_tiles(rows: int, runs: int) -> int:
    """The length of a run, such that so many cover the rows."""
    return TILE_ROWS * _count(rows, TILE_ROWS * runs)


def _count(total: int, each: int) -> int:
    return -(-total // each)
