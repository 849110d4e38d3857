"""Launch a kernel: cut its rows into chunks, lay out its arguments, and run it."""

import ctypes
import functools
import struct
import weakref
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from edgefuse.backends.cpu.header import Header
from edgefuse.backends.cpu.memory import empty
from edgefuse.backends.cpu.threads import run_on_threads
from edgefuse.backends.inputs import Inputs
from edgefuse.backends.pieces import PartialRows, Piece
from edgefuse.compiler.plan import Kernel
from edgefuse.topology import SHARED, Rows, Topology

LOADED_KERNELS = 1024
MOST_CHUNKS = 256
CHUNK_WORK = 1024  # edges and rows
PARALLEL_WORK = 60_000  # elements computed; less is over before another thread has started
PARTIAL_SUM_ELEMENTS = 4 << 20  # one copy of a shared sum is kept per chunk


def launch(
    kernel: Kernel, topology: Topology, piece: Piece | None, inputs: Sequence[Any], outputs: Sequence[Tensor]
) -> None:
    loaded = _loaded(kernel, topology.sources.dtype)
    work = _work(kernel, topology, piece, loaded.most_chunks)
    words, _copies = loaded.inputs.words(inputs, topology, piece)
    per_chunk = {i: outputs[i].new_empty((work.header.chunks, *outputs[i].shape)) for i in loaded.shared_outputs}
    words += [per_chunk.get(i, output).data_ptr() for i, output in enumerate(outputs)]
    block = loaded.block()
    loaded.layout.pack_into(block, 0, *work.header, *words)
    threads = work.header.chunks if work.amount * loaded.cost > PARALLEL_WORK else 1
    run_on_threads(loaded.code.entry, ctypes.addressof(block), threads)
    for i, sums in per_chunk.items():
        # NumPy's order doesn't depend on the number of threads.
        sums.numpy().sum(0, out=outputs[i].numpy())


class _Loaded:
    """A kernel's code, and what a launch needs to know about it."""

    def __init__(self, kernel: Kernel, id_dtype: torch.dtype) -> None:
        from edgefuse.backends.cpu.jit import NativeCode  # LLVM is slow to import

        self.code = NativeCode(kernel, id_dtype)
        self.inputs = Inputs(kernel, 1, lambda like: empty(like.shape, like.dtype))
        self.shared_outputs = [i for i, node in enumerate(kernel.outputs) if node.place is SHARED]
        self.cost = sum(max(node.size, 8) for node in kernel.nodes if node.args)
        shared = sum(node.size for node in kernel.outputs if node.place is SHARED)
        self.most_chunks = min(MOST_CHUNKS, max(PARTIAL_SUM_ELEMENTS // (shared or 1), 8))
        words = ["d" if node.op == "number" and node.dtype.is_floating_point else "q" for node in kernel.inputs]
        self.layout = struct.Struct("q" * len(Header._fields) + "".join(words) + "q" * len(kernel.outputs))
        self.block = ctypes.c_int64 * (self.layout.size // 8)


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
    longest_row = int(np.diff(before).max(initial=0))
    header = Header(0, chunks, bounds.ctypes.data, longest_row, *addresses)
    return _Work(header, amount, bounds)
