"""Launch a kernel: cut its rows into chunks, lay out its arguments, and run it."""

import ctypes
import functools
import struct
import weakref
from array import array
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from edgefuse.engine.backends.cpu.header import Header
from edgefuse.engine.backends.cpu.memory import empty
from edgefuse.engine.backends.cpu.threads import run_on_threads
from edgefuse.engine.backends.inputs import Inputs
from edgefuse.engine.backends.pieces import Piece
from edgefuse.engine.compiler.plan import Kernel
from edgefuse.engine.topology import SHARED, SLACK, Place, Rows, Topology, sort_edges

LOADED_KERNELS = 1024
MOST_CHUNKS = 256
CHUNK_WORK = 1024  # edges and rows
BALANCED_WORK = 16 * CHUNK_WORK  # a smaller graph is often a batch, used once, and is cut by its rows alone
SORTED_IN_A_KERNEL = 1 << 18  # edges; more get huge pages from NumPy, which the sampler's random reads need
PARALLEL_WORK = 60_000  # elements computed; less is over before another thread has started
PARTIAL_SUM_ELEMENTS = 4 << 20  # one copy of a shared sum is kept per chunk


def launch(
    kernel: Kernel, topology: Topology, piece: Piece | None, inputs: Sequence[Any], outputs: Sequence[Tensor]
) -> None:
    loaded = loaded_kernel(kernel, topology.sources.dtype)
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
        from edgefuse.engine.backends.cpu.jit import NativeCode  # LLVM is slow to import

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
def loaded_kernel(kernel: Kernel, id_dtype: torch.dtype) -> _Loaded:
    """Kernels of different programs share their code when they have the same structure."""
    key = kernel.key, id_dtype
    return _by_structure.get(key) or _by_structure.setdefault(key, _Loaded(kernel, id_dtype))


@functools.lru_cache(LOADED_KERNELS // 4)
def loaded_utility(kernel: Any) -> Any:
    """The `NativeCode` of a `render.Utility`."""
    from edgefuse.engine.backends.cpu.jit import NativeCode

    return NativeCode(kernel, torch.int64)


class _Work(NamedTuple):
    header: Header
    amount: int
    bounds: array  # kept alive for the header


def _work(kernel: Kernel, topology: Topology, piece: Piece | None, most_chunks: int) -> _Work:
    side = kernel.side
    if piece is not None:
        partial = piece.rows(side)
        if most_chunks not in partial.launch_cache:
            longest = int(np.diff(partial.rows.offsets.numpy()).max(initial=0))
            tensors = partial.owners, partial.slots, partial.positions
            partial.launch_cache.setdefault(most_chunks, _edge_work(partial.rows, longest, tensors, most_chunks))
        return partial.launch_cache[most_chunks]
    return work_on(topology, side, kernel.has_edges, most_chunks)


def work_on(topology: Topology, side: Place, has_edges: bool, most_chunks: int) -> _Work:
    """The chunks for a pass over all the nodes of one side."""
    if not has_edges:
        return _node_work(topology.count(side), most_chunks)
    return topology.derived(
        ("cpu work", side, most_chunks),
        lambda: _edge_work(topology.rows(side, _sort_in_a_kernel), _longest_row(topology, side), (), most_chunks),
    )


def _sort_in_a_kernel(keys: Tensor, neighbours: Tensor, count: int) -> Rows:
    from edgefuse.engine.backends.cpu.sorting import CountingSort, Words  # LLVM is slow to import

    if keys.dtype is not torch.int32 or not 0 < (edges := keys.shape[0]) <= SORTED_IN_A_KERNEL:
        return sort_edges(keys, neighbours, count)
    ids = keys.contiguous(), neighbours.contiguous()
    by_edge = (torch.empty(edges + SLACK, dtype=torch.int32, device=keys.device).resize_(edges) for _ in ids)
    rows = Rows(torch.empty(count + 1, dtype=torch.int64, device=keys.device), *by_edge)
    words = Words(edges, count, *map(Tensor.data_ptr, (*ids, *rows)))
    loaded_utility(CountingSort()).entry(ctypes.addressof(words))
    return rows


def _longest_row(topology: Topology, side: Place) -> int:
    """A bound, which only sizes a buffer. On a small graph, finding a close one would take longer than the kernel."""
    return topology.num_edges if topology.num_edges < BALANCED_WORK else topology.degree_bound(side)


@functools.lru_cache(256)
def _node_work(count: int, most_chunks: int) -> _Work:
    bounds = _evenly(count, min(8 * count // CHUNK_WORK + 1, most_chunks))
    return _Work(Header(0, len(bounds) - 1, bounds.buffer_info()[0]), count, bounds)


def _edge_work(rows: Rows, longest_row: int, of_piece: Sequence[Tensor], most_chunks: int) -> _Work:
    """Chunks of equal work. They depend on the graph alone, so shared sums don't depend on who computes which."""
    count = rows.offsets.shape[0] - 1
    amount = count + rows.neighbours.shape[0]
    chunks = min(amount // CHUNK_WORK + 1, most_chunks)
    if amount < BALANCED_WORK:
        bounds = _evenly(count, chunks)
    else:
        before = rows.offsets.numpy() + np.arange(count + 1)
        bounds = array("q", before.searchsorted(_evenly(amount, chunks)).tolist())
    addresses = map(Tensor.data_ptr, (*rows, *of_piece))
    return _Work(Header(0, chunks, bounds.buffer_info()[0], longest_row + 1, *addresses), amount, bounds)


def _evenly(count: int, chunks: int) -> array:
    return array("q", [chunk * count // chunks for chunk in range(chunks + 1)])
