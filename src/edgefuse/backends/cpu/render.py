"""Render a kernel's loops: over chunks claimed from a counter, over their rows, and over each row's edges."""

import torch
from llvmlite import ir as ll

from edgefuse.backends.cpu import sinks
from edgefuse.backends.cpu.arguments import Arguments
from edgefuse.backends.cpu.bundles import Bundle
from edgefuse.backends.cpu.loops import Loop, Loops
from edgefuse.backends.cpu.sinks import Accumulator, Sink, Total
from edgefuse.backends.cpu.target import Target
from edgefuse.backends.cpu.values import Values
from edgefuse.backends.cpu.vectors import I8, I32, I64, POINTER, VOID, Address, Value, Vectors
from edgefuse.compiler.ir import Node
from edgefuse.compiler.plan import Kernel
from edgefuse.topology import EDGE, SHARED

ENTRY = "kernel"
CACHE_LINE = 64
PREFETCH_LINES = 48  # how far ahead of the loop, summed over the gathered rows
MOST_PREFETCHED_LINES = 16  # of one row; the hardware follows the rest


def render(kernel: Kernel, id_dtype: torch.dtype, target: Target) -> ll.Module:
    module = ll.Module()
    module.triple = target.triple
    function = ll.Function(module, ll.FunctionType(VOID, [POINTER]), ENTRY)
    function.attributes.add("nounwind")
    _Renderer(kernel, id_dtype, Vectors(function, target)).render()
    return module


class _Renderer:
    def __init__(self, kernel: Kernel, id_dtype: torch.dtype, b: Vectors) -> None:
        self.kernel, self.b = kernel, b
        self.arguments = Arguments(b, kernel, id_dtype)
        # One width for every dtype and kernel: it fixes the order of sums over features, and so how they round.
        self.width = b.target.vector_bytes // 4
        self.loops = Loops(kernel, self.width)
        self.allocations: list[Value] = []
        self.scratch_size = b.add(I64(0), I64(0))  # filled in at the end
        self.values = Values(b, self.width, self._allocate(self.scratch_size))
        room = b.add(self.arguments.longest_row, I64(self.loops.bundled))
        self.kept = {
            node: Address(self._allocate(b.mul(room, I64(node.size * node.dtype.itemsize))), node.dtype)
            for node in self.loops.kept
        }
        self.sums: dict[Node, Total] = {}  # shared sums run through a chunk
        self.tables: dict[Node, Address] = {}  # as do deposits, in the chunk's own copy of their table

    def render(self) -> None:
        b = self.b
        self._bind_shared_values()
        claim, work, done = (b.append_basic_block(name) for name in ("claim", "work", "done"))
        b.branch(claim)
        b.position_at_end(claim)
        chunk = self.arguments.claim_chunk()
        b.cbranch(b.icmp_signed("<", chunk, self.arguments.chunks), work, done)
        b.position_at_end(work)
        self._chunk(chunk)
        b.branch(claim)
        b.position_at_end(done)
        for allocation in self.allocations:
            b.external("free", VOID, allocation)
        b.ret_void()
        self.scratch_size.operands = (I64(self.values.scratch_bytes), I64(0))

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

    def _chunk(self, chunk: Value) -> None:
        values = self.values
        shared = [
            (node, self._row(node, buffer, chunk)) for node, buffer in self.arguments.outputs if node.place is SHARED
        ]
        for node, address in shared:
            if node.op == "deposit" and node not in self.tables:
                self.tables[node] = address
                Accumulator(values, node, 0, address).final()
            elif node.op == "reduce":
                self.sums[node] = Total(values, node, self._bundle().packing(node) if node.args[0].place is EDGE else 1)
        with self.b.loop(*self.arguments.range("bounds", chunk)) as row, values.scope():
            self._one_row(row)
        for total in self.sums.values():
            total.finish()
        sinks.drain(
            values, [sinks.store(values, node, address) for node, address in shared if self.tables.get(node) != address]
        )

    def _one_row(self, row: Value) -> None:
        kernel, values, arguments = self.kernel, self.values, self.arguments
        owner, slot = (arguments.at(name, row) if kernel.partial else row for name in ("owners", "slots"))
        for node in kernel.nodes:
            if node.place is kernel.side and not node.args:
                self._bind(node, node, owner)
        edges = arguments.range("offsets", row) if self.loops.loops else ()
        for loop in self.loops.loops:
            self._edge_loop(loop, *edges)
        stores = [
            sinks.store(values, node, self._row(node, buffer, slot), node.params[0] if kernel.partial else None)
            for node, buffer in arguments.outputs
            if node.place is kernel.side
        ]
        sums = [total.sink(node.args[0]) for node, total in self.sums.items() if node.args[0].place is kernel.side]
        sinks.drain(values, [*stores, *sums])

    def _edge_loop(self, loop: Loop, begin: Value, end: Value) -> None:
        b, values, bundle = self.b, self.values, self._bundle()
        for node in loop.nodes:
            if node not in self.loops.per_edge:
                values.hold(node)
        counts = {extreme: count for count, extreme in self.loops.tie_counts.items()}
        own = [node for node in loop.totals if node.place is not SHARED and node not in self.loops.tie_counts]
        totals = [Total(values, node, bundle.packing(node), counts.get(node)) for node in own]
        with b.loop(begin, end, bundle.edges) as first, values.scope():
            # A node's last bundle runs on into the next node's edges, which are masked out. Stores can't be masked as
            # cheaply, so a kernel that has any repeats the last edge instead.
            positions = [b.add(first, I64(edge)) for edge in range(bundle.edges)]
            self._prefetch(loop, positions)
            if self.loops.loops[-1].stores:
                positions[1:] = [b.intrinsic("smin", position, b.sub(end, I64(1))) for position in positions[1:]]
            self._bind_edges(loop, bundle, positions, b.sub(first, begin))
            remaining = b.trunc(b.intrinsic("smin", b.sub(end, first), I64(bundle.edges)), I32)
            running = [*totals, *(self.sums[node] for node in loop.totals if node in self.sums)]
            by_edge = [
                (edge, total.sink(group, remaining, edge))
                for total in running
                for edge, group in zip(
                    range(0, bundle.edges, total.packing), bundle.groups(total.node.args[0]), strict=True
                )
            ]
            by_edge += self._edge_stores(loop, bundle, positions, b.sub(first, begin))
            for edge in range(bundle.edges):
                sinks.drain(values, [sink for start, sink in by_edge if start == edge])
        for total in totals:
            total.finish()

    def _bind_edges(self, loop: Loop, bundle: Bundle, positions: list[Value], done: Value) -> None:
        """`done` is how many of the node's edges come before the bundle."""
        for node in loop.nodes:
            if node in loop.reloads:
                for leaf, (_, address) in zip(
                    bundle.leaves(node, bundle.packing(node)), self._kept(node, done), strict=True
                ):
                    self.values.bind_address(leaf, address)
            elif node in self.loops.per_edge and not node.args:
                for leaf, position in zip(bundle.leaves(node, 1), positions, strict=True):
                    self._bind(leaf, node, self._edge_row(node, position))

    def _edge_stores(self, loop: Loop, bundle: Bundle, positions: list[Value], done: Value) -> list[tuple[int, Sink]]:
        values = self.values
        stores = [
            (edge, sinks.store(values, group, address))
            for node in loop.keeps
            for group, (edge, address) in zip(bundle.groups(node), self._kept(node, done), strict=True)
        ]
        for node, buffer in self.arguments.outputs:
            if node in loop.stores:
                for edge, (group, position) in enumerate(zip(bundle.groups(node, 1), positions, strict=True)):
                    stores.append(
                        (edge, sinks.store(values, group, self._row(node, buffer, self._edge_row(node, position))))
                    )
        for node in loop.totals:
            if node.op == "deposit":
                (row,), (index,) = (bundle.groups(arg) for arg in node.args)
                stores.append((0, sinks.store(values, row, values.entry(self.tables[node], index, row.size), "sum")))
        return stores

    def _kept(self, node: Node, done: Value) -> list[tuple[int, Address]]:
        """Where each group of a kept value goes, with its first edge."""
        starts = range(0, self.loops.bundled, self._bundle().packing(node))
        return [(edge, self._row(node, self.kept[node], self.b.add(done, I64(edge)))) for edge in starts]

    def _prefetch(self, loop: Loop, positions: list[Value]) -> None:
        """Ask for the rows that later edges will use. Narrow rows of nodes tend to be in the cache already."""
        b = self.b
        buffers = [
            (node, buffer, min(-(-size // CACHE_LINE), MOST_PREFETCHED_LINES))
            for node, buffer in (*self.arguments.inputs.items(), *self.arguments.outputs)
            if node in loop.nodes and node in self.loops.per_edge
            if (size := node.size * node.dtype.itemsize) >= CACHE_LINE or node.place is EDGE
        ]
        distance = min(max(PREFETCH_LINES // (sum(lines for *_, lines in buffers) or 1), 2), 16)
        for position in positions:
            for node, buffer, lines in buffers:
                start = self._row(node, buffer, self._edge_row(node, b.add(position, I64(distance)))).pointer
                for line in range(lines):
                    b.prefetch(b.gep(start, [I64(line * CACHE_LINE)], source_etype=I8), writing=bool(node.args))

    def _edge_row(self, node: Node, position: Value) -> Value:
        """Which row of a per-edge input or output belongs to the edge at a position."""
        array = "neighbours" if node.place is not EDGE else "positions" if node in self.kernel.tiled else "edge_ids"
        return self.arguments.at(array, position)

    def _bind(self, leaf: Node, node: Node, row: Value) -> None:
        if node.op == "row_id":
            self.values.bind_registers(leaf, [self.b.repeated(row, 1)])
        else:
            self.values.bind_address(leaf, self._row(node, self.arguments.inputs[node], row))

    def _bundle(self) -> Bundle:
        return Bundle(self.loops.bundled, self.width, self.loops.per_edge)

    def _row(self, node: Node, buffer: Address, row: Value) -> Address:
        return self.b.advance(buffer, self.b.mul(row, I64(node.size)))

    def _allocate(self, size: Value) -> Value:
        """Memory of this thread's own, on a cache line."""
        b = self.b
        self.allocations.append(b.external("malloc", POINTER, b.add(size, I64(CACHE_LINE))))
        misalignment = b.and_(b.neg(b.ptrtoint(self.allocations[-1], I64)), I64(CACHE_LINE - 1))
        return b.gep(self.allocations[-1], [misalignment], source_etype=I8)
