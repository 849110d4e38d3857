"""Launch a kernel: cut its rows into chunks, lay out its arguments, and run it."""

import ctypes
import functools
import math
import weakref
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from edgefuse.backends.cpu.header import Header
from edgefuse.backends.cpu.threads import run_on_threads
from edgefuse.backends.pieces import PartialRows, Piece
from edgefuse.compiler.plan import Kernel
from edgefuse.topology import SHARED, Rows, Topology

KERNEL_PRODUCT_LIMIT = 256 * 256  # elements of a weight that is faster to apply in the kernel than through BLAS
TILE_BYTES = 16 << 20
LOADED_KERNELS = 1024
MOST_CHUNKS = 256
CHUNK_WORK = 1024  # edges and rows
PARALLEL_WORK = 60_000  # elements computed; less is over before another thread has started
PARTIAL_SUM_ELEMENTS = 4 << 20  # one copy of a shared sum is kept per chunk


def tile_edges(row_bytes: int) -> int:
    """A power of four, so that layers of similar width share the tiles cached on a topology."""
    return 4 ** int(math.log(max(TILE_BYTES // max(row_bytes, 256), 64) + 0.5, 4))


def launch(
    kernel: Kernel, topology: Topology, piece: Piece | None, inputs: Sequence[Any], outputs: Sequence[Tensor]
) -> None:
    """Fill `outputs`. With a piece, the kernel is partial and sees only its edges."""
    loaded = _loaded(kernel, topology.sources.dtype)
    work = _work(kernel, topology, piece, loaded.most_chunks)
    words = list(work.header)
    alive = []
    for node, value, size in zip(kernel.inputs, inputs, loaded.input_sizes, strict=True):
        if node.op == "number":
            words.append(value)
            continue
        # The last line of defence: assigning to `.data` can change a saved tensor behind autograd's back.
        rows = piece.num_edges if piece and node in kernel.tiled else topology.count(node.place)
        if value.numel() != rows * size or value.dtype != node.dtype or not value.is_cpu:
            raise RuntimeError(
                f"a tensor changed to {value.dtype} {tuple(value.shape)} on {value.device} after it was used; "
                f"expected {rows} rows of {node.dtype} {node.shape} on the CPU"
            )
        alive.append(value.contiguous().resolve_neg())
        words.append(alive[-1].data_ptr())
    partial_sums = []
    for node, output in zip(kernel.outputs, outputs, strict=True):
        if node.place is SHARED:
            partial_sums.append((output, output.new_empty((work.header.chunks, *node.shape))))
            output = partial_sums[-1][1]
        words.append(output.data_ptr())
    block = loaded.block(*words)
    run_on_threads(
        loaded.code.entry,
        ctypes.addressof(block),
        work.header.chunks if work.amount * loaded.cost > PARALLEL_WORK else 1,
    )
    for output, per_chunk in partial_sums:
        per_chunk.numpy().sum(0, out=output.numpy())  # NumPy's order doesn't depend on the number of threads


class _Loaded:
    """A kernel's code, and what a launch needs to know about it."""

    def __init__(self, kernel: Kernel, id_dtype: torch.dtype) -> None:
        from edgefuse.backends.cpu.jit import NativeCode  # LLVM is slow to import

        self.code = NativeCode(kernel, id_dtype)
        self.input_sizes = [node.size for node in kernel.inputs]
        self.cost = sum(max(node.size, 8) for node in kernel.nodes if node.args)
        shared = sum(node.size for node in kernel.outputs if node.place is SHARED)
        self.most_chunks = min(MOST_CHUNKS, max(PARTIAL_SUM_ELEMENTS // (shared or 1), 8))
        floats = [node.op == "number" and node.dtype.is_floating_point for node in (*kernel.inputs, *kernel.outputs)]
        types = [ctypes.c_double if is_float else ctypes.c_int64 for is_float in [False] * len(Header._fields) + floats]
        self.block = type(
            "Block", (ctypes.Structure,), {"_fields_": [(f"word{i}", word) for i, word in enumerate(types)]}
        )


_by_structure: weakref.WeakValueDictionary[Hashable, _Loaded] = weakref.WeakValueDictionary()


@functools.lru_cache(LOADED_KERNELS)
def _loaded(kernel: Kernel, id_dtype: torch.dtype) -> _Loaded:
    """Kernels of different programs share their code when they have the same structure."""
    key = kernel.key, id_dtype
    return _by_structure.get(key) or _by_structure.setdefault(key, _Loaded(kernel, id_dtype))


class _Work(NamedTuple):
    header: Header
    amount: int
    bounds: np.ndarray  # kept alive for the header


def _work(kernel: Kernel, topology: Topology, piece: Piece | None, most_chunks: int) -> _Work:
    side = kernel.side
    if piece is not None:
        partial = piece.rows(side)
        cache = partial.launch_cache
        return cache.get(most_chunks) or cache.setdefault(most_chunks, _edge_work(partial.rows, partial, most_chunks))
    if not kernel.has_edges:
        return _node_work(topology.count(side), most_chunks)
    return topology.derived(("cpu work", side, most_chunks), lambda: _edge_work(topology.rows(side), None, most_chunks))


@functools.lru_cache(256)
def _node_work(count: int, most_chunks: int) -> _Work:
    chunks = min(8 * count // CHUNK_WORK + 1, most_chunks)
    bounds = np.arange(chunks + 1, dtype=np.int64) * count // chunks
    return _Work(Header(0, chunks, bounds.ctypes.data), count, bounds)


def _edge_work(rows: Rows, partial: PartialRows | None, most_chunks: int) -> _Work:
    """Chunks of equal work. They depend on the graph alone, so shared sums don't depend on who computes which."""
    before = rows.offsets.numpy() + np.arange(len(rows.offsets))
    amount = int(before[-1])
    chunks = min(amount // CHUNK_WORK + 1, most_chunks)
    bounds = before.searchsorted(np.arange(chunks + 1) * amount // chunks).astype(np.int64)
    pieces = (partial.owners, partial.slots, partial.positions) if partial else ()
    addresses = [tensor.data_ptr() for tensor in (*rows, *pieces)]
    header = Header(0, chunks, bounds.ctypes.data, *addresses[:3], int(np.diff(before).max(initial=0)), *addresses[3:])  # type: ignore[call-arg]
    return _Work(header, amount, bounds)
