"""What every kernel has around its work: arguments, scratch memory, and the loop in which a thread claims chunks."""

import contextlib
from collections.abc import Iterator

import torch

from edgefuse.engine.backends.cpu.arguments import Arguments
from edgefuse.engine.backends.cpu.values import Values
from edgefuse.engine.backends.cpu.vectors import I1, I8, I32, I64, POINTER, VOID, Address, Value, Vectors
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.compiler.plan import Kernel
from edgefuse.engine.topology import EDGE, SHARED, TARGET

THREAD_NUMBER = "edgefuse_thread_number"  # the name under which kernels call it
CACHE_LINE = 64
MOST_PREFETCHED_LINES = 16  # of one row; the hardware follows the rest


def prefetched_lines(node: Node) -> int:
    return min(-(-node.size * node.dtype.itemsize // CACHE_LINE), MOST_PREFETCHED_LINES)


@contextlib.contextmanager
def claimed_chunks(b: Vectors, chunks: Value) -> Iterator[Value]:
    """A loop over the chunks that this thread claims.

    Even threads take them from the front and odd ones from the back, so that in one kernel after another a thread
    works on the same rows, which are still in its cache. The halves of the first word count the two kinds of claim.
    """
    from_back = b.trunc(b.external(THREAD_NUMBER, I32), I1) if b.target.numbers_threads else I1(0)
    step = b.select(from_back, I64(1 << 32), I64(1))
    claim, work, done = (b.append_basic_block(name) for name in ("claim", "work", "done"))
    b.branch(claim)
    b.position_at_end(claim)
    front, back = _halves(b, b.atomic_rmw("add", b.function.args[0], step, "acq_rel"))
    b.cbranch(b.icmp_signed("<", b.add(front, back), chunks), work, done)
    b.position_at_end(work)
    yield b.select(from_back, b.sub(b.sub(chunks, I64(1)), back), front)
    b.branch(claim)
    b.position_at_end(done)


def has_unclaimed(b: Vectors, claims: Value, chunks: Value) -> Value:
    """Given the first word."""
    return b.icmp_signed("<", b.add(*_halves(b, claims)), chunks)


def _halves(b: Vectors, claims: Value) -> tuple[Value, Value]:
    return b.and_(claims, I64((1 << 32) - 1)), b.lshr(claims, I64(32))


class Frame:
    narrow_vectors = 16  # a value of up to this many lives in registers

    def __init__(self, kernel: Kernel, id_dtype: torch.dtype, b: Vectors) -> None:
        self.kernel, self.b = kernel, b
        self.arguments = Arguments(b, kernel, id_dtype)
        self._allocations: list[Value] = []
        self._scratch_size = b.add(I64(0), I64(0))  # filled in at the end
        # One width for every dtype and kernel: it fixes the order of sums over features, and so how they round.
        self.values = Values(b, b.target.vector_bytes // 4, self.narrow_vectors, self.allocate(self._scratch_size))

    def chunk(self, chunk: Value) -> None:
        """Emit the work for one chunk of rows."""
        raise NotImplementedError

    def render(self) -> None:
        b = self.b
        self._bind_shared_values()
        with claimed_chunks(b, self.arguments.chunks) as chunk:
            self.chunk(chunk)
        for allocation in self._allocations:
            b.external("free", VOID, allocation)
        b.ret_void()
        self._scratch_size.operands = (I64(self.values.scratch_bytes), I64(0))

    def row(self, node: Node, buffer: Address, row: Value) -> Address:
        return self.b.advance(buffer, self.b.mul(row, I64(node.size)))

    def row_for_edge(self, node: Node, position: Value) -> Value:
        """Which row of a per-edge input or output belongs to the edge at a position."""
        if node.place is EDGE:
            return self.arguments.at("positions" if node in self.kernel.tiled else "edge_ids", position)
        # Only a block's edges each have a target of their own.
        is_owner = self.kernel.side is EDGE and node.place is TARGET
        return self.arguments.at("owners" if is_owner else "neighbours", position)

    def prefetch(self, node: Node, buffer: Address, row: Value) -> None:
        start = self.row(node, buffer, row).pointer
        for line in range(prefetched_lines(node)):
            self.b.prefetch(self.b.gep(start, [I64(line * CACHE_LINE)], source_etype=I8), writing=bool(node.args))

    def allocate(self, size: Value) -> Value:
        """Memory of this thread's own, on a cache line."""
        b = self.b
        self._allocations.append(b.external("malloc", POINTER, b.add(size, I64(CACHE_LINE))))
        return b.aligned(self._allocations[-1], CACHE_LINE)

    def _bind_shared_values(self) -> None:
        for node, number in self.arguments.numbers.items():
            self.values.bind_registers(node, [number])
        for node, buffer in self.arguments.inputs.items():
            if node.place is SHARED:
                self.values.bind_address(node, buffer)
        for node in self.kernel.nodes:
            for arg in node.args:
                if arg.place is SHARED and node.place is not SHARED:
                    self.values.hold(arg)
