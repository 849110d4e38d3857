"""Render a kernel's loops: over chunks claimed from a counter, over their rows, and over each row's edges.

A reduction that reads another one back needs that one finished, so a row has one loop over its edges per level.
"""

from collections import defaultdict
from collections.abc import Sequence

import torch
from llvmlite import ir as ll

from edgefuse.backends.cpu.abi import Header
from edgefuse.backends.cpu.lanes import Lanes
from edgefuse.backends.cpu.target import Target
from edgefuse.backends.cpu.values import Values
from edgefuse.backends.cpu.vectors import F64, I8, I64, POINTER, VOID, Address, Value, Vectors
from edgefuse.backends.plain import identity
from edgefuse.compiler import ir
from edgefuse.compiler.ir import Node
from edgefuse.compiler.plan import Kernel
from edgefuse.topology import EDGE, SHARED, Place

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


class _Total:
    """A running reduction: in registers when it is narrow, otherwise in memory."""

    def __init__(self, values: Values, node: Node, address: Address | None = None) -> None:
        self.values, self.node, self.source = values, node, node.args[0]
        self.kind = node.params[0] if node.op == "reduce" else "sum"
        self.slots: dict[int, Value] = {}
        in_registers = values.is_narrow(node) and node.op == "reduce"
        self.address = None if in_registers else address or values.new_buffer(node)
        self._destination = self.address
        for block in values.cover(node):
            for lanes in block:
                start = values.b.constant([identity(self.kind, node.dtype)] * lanes.count, node.dtype)
                if self.address is None:
                    self.slots[lanes.index[0]] = values.b.variable(start)
                else:
                    values.walker.store(start, self.address, lanes)

    def aim(self) -> None:
        """A deposit goes to the entry that this row names."""
        if self.node.op == "deposit" and self.address:
            self._destination = self.values.entry(self.address, self.node.args[1], self.source.size)

    def take(self, lanes: Lanes) -> None:
        b, walker = self.values.b, self.values.walker
        if self._destination is None:
            slot = self.slots[lanes.index[0]]
            b.store(self.values.combine(self.kind, b.load(slot), self.source, lanes), slot)
        else:
            total = self.values.combine(self.kind, walker.load(self._destination, lanes), self.source, lanes)
            walker.store(total, self._destination, lanes)

    def finish(self) -> None:
        if self.address is None:
            self.values.bind_registers(self.node, [self.values.b.load(slot) for slot in self.slots.values()])
        else:
            self.values.bind_address(self.node, self.address)


class _Store:
    """Write a value to memory or, given a kind of reduction, merge it with what is there."""

    def __init__(self, values: Values, source: Node, address: Address, kind: str | None = None) -> None:
        self.values, self.source, self.address, self.kind = values, source, address, kind

    def aim(self) -> None:
        pass

    def take(self, lanes: Lanes) -> None:
        walker = self.values.walker
        before = walker.load(self.address, lanes) if self.kind else None
        walker.store(self.values.combine(self.kind or "", before, self.source, lanes), self.address, lanes)


class _Renderer:
    def __init__(self, kernel: Kernel, id_dtype: torch.dtype, b: Vectors) -> None:
        self.kernel, self.b = kernel, b
        self.block = b.function.args[0]
        self.scratch_size = b.add(I64(0), I64(CACHE_LINE))  # its first operand is filled in at the end
        self.allocation = b.external("malloc", POINTER, self.scratch_size)
        misalignment = b.and_(b.neg(b.ptrtoint(self.allocation, I64)), I64(CACHE_LINE - 1))
        widest = max([4, *(node.dtype.itemsize for node in kernel.nodes if node.dtype.is_floating_point)])
        self.values = Values(
            b, b.target.vector_bytes // widest, b.gep(self.allocation, [misalignment], source_etype=I8)
        )

        self.chunks, self.last_edge = (self._word(Header._fields.index(name), I64) for name in ("chunks", "last_edge"))
        self.arrays = {
            name: Address(self._word(Header._fields.index(name), POINTER), dtype)
            for names, dtype in (
                ("bounds offsets owners slots", torch.int64),
                ("neighbours edge_ids positions", id_dtype),
            )
            for name in names.split()
        }
        self.inputs: dict[Node, Address] = {}
        for position, node in enumerate(kernel.inputs, len(Header._fields)):
            if node.op == "number":
                self._bind_number(node, position)
            else:
                self.inputs[node] = Address(self._word(position, POINTER), node.dtype)
        first_output = len(Header._fields) + len(kernel.inputs)
        self.outputs = [
            (node, Address(self._word(position, POINTER), node.dtype))
            for position, node in enumerate(kernel.outputs, first_output)
        ]

        self.per_edge = {node for node in kernel.inputs if node.place in (EDGE, kernel.side.opposite)}
        self.levels: dict[Node, int] = {}  # how many loops over the edges a value waits for
        for node in kernel.nodes:
            self.levels[node] = max((self.levels[arg] for arg in node.args), default=0) + _reduces_edges(node)
            if node.place is EDGE and (node.op == "row_id" or not self.per_edge.isdisjoint(node.args)):
                self.per_edge.add(node)

    def render(self) -> None:
        b, values = self.b, self.values
        self._bind_rows([node for node in self.inputs if node.place is SHARED], I64(0))
        for node in self.kernel.nodes:
            if node.place is not SHARED or node.op in ("reduce", "deposit"):
                for arg in node.args:
                    if arg.place is SHARED:
                        values.hold(arg)
        claim, work, done = (b.append_basic_block(name) for name in ("claim", "work", "done"))
        b.branch(claim)
        b.position_at_end(claim)
        chunk = b.atomic_rmw("add", self.block, I64(1), "monotonic")
        b.cbranch(b.icmp_signed("<", chunk, self.chunks), work, done)
        b.position_at_end(work)
        self._chunk(chunk)
        b.branch(claim)
        b.position_at_end(done)
        b.external("free", VOID, self.allocation)
        b.ret_void()
        self.scratch_size.operands = (I64(values.scratch_bytes), I64(CACHE_LINE))

    def _chunk(self, chunk: Value) -> None:
        places = [(node, self._row(node, address, chunk)) for node, address in self.outputs if node.place is SHARED]
        sums = [_Total(self.values, node, address) for node, address in places]
        with self.b.loop(*self._range("bounds", chunk)) as row, self.values.scope():
            self._one_row(row, sums)
        for total, (node, address) in zip(sums, places, strict=True):
            if total.address is None:
                total.finish()
                self._emit([_Store(self.values, node, address)])

    def _one_row(self, row: Value, sums: list[_Total]) -> None:
        kernel, values = self.kernel, self.values
        owner, slot = (self._at(name, row) if kernel.partial else row for name in ("owners", "slots"))
        self._bind_rows([node for node in self.inputs if node.place is kernel.side], owner)
        self._bind_row_id(kernel.side, owner)
        reductions = [node for node in kernel.nodes if _reduces_edges(node)]
        edge_sums = [total for total in sums if total.source.place is EDGE]
        last = [
            *(node for node, _ in self.outputs if node.place is EDGE),
            *(arg for total in edge_sums for arg in total.node.args),
        ]
        loops = max([0, *(self.levels[node] for node in reductions), *(self.levels[node] + 1 for node in last)])
        for level in range(1, loops + 1):
            totals = [_Total(values, node) for node in reductions if self.levels[node] == level]
            if level == loops:
                self._edge_loop(row, [*totals, *edge_sums], [pair for pair in self.outputs if pair[0].place is EDGE])
            else:
                self._edge_loop(row, totals, [])
            for total in totals:
                total.finish()
        stores = [
            _Store(values, node, self._row(node, address, slot), node.params[0] if kernel.partial else None)
            for node, address in self.outputs
            if node.place is kernel.side
        ]
        self._emit([*stores, *(total for total in sums if total not in edge_sums)])

    def _edge_loop(self, row: Value, totals: list[_Total], outputs: list[tuple[Node, Address]]) -> None:
        b, values = self.b, self.values
        roots = [*(arg for total in totals for arg in total.node.args), *(node for node, _ in outputs)]
        nodes = ir.walk(roots, stop={node for node in self.kernel.nodes if node not in self.per_edge})
        for node in nodes:
            if node not in self.per_edge:
                values.hold(node)
        inputs = [node for node in nodes if node in self.per_edge and node.op == "input"]
        with b.loop(*self._range("offsets", row)) as position, values.scope():
            self._prefetch(inputs, position)
            for node in inputs:
                self._bind_rows([node], self._at(self._index_of(node), position))
            self._bind_row_id(EDGE, self._at("edge_ids", position))
            stores = [
                _Store(values, node, self._row(node, address, self._at(self._index_of(node), position)))
                for node, address in outputs
            ]
            self._emit([*totals, *stores])

    def _emit(self, sinks: Sequence[_Total | _Store]) -> None:
        """Sinks of one shape take each vector in turn, so that what they share is computed once and used at once."""
        self.values.prepare(
            [arg for sink in sinks for arg in (sink.node.args if isinstance(sink, _Total) else [sink.source])]
        )
        by_shape = defaultdict(list)
        for sink in sinks:
            sink.aim()
            by_shape[sink.source.size if self.values.is_narrow(sink.source) else sink.source.shape].append(sink)
        for group in by_shape.values():
            for block in self.values.cover(group[0].source):
                for lanes in block:
                    for sink in group:
                        sink.take(lanes)

    def _prefetch(self, inputs: list[Node], position: Value) -> None:
        """Ask for the rows that a later edge will read. Narrow ones are left to out-of-order execution."""
        b = self.b
        sizes = {node: node.size * node.dtype.itemsize for node in inputs}
        lines = {
            node: min(-(-size // CACHE_LINE), MOST_PREFETCHED_LINES)
            for node, size in sizes.items()
            if size >= CACHE_LINE
        }
        if not lines:
            return
        distance = min(max(PREFETCH_LINES // sum(lines.values()), 2), 16)
        ahead = b.intrinsic("smin", b.add(position, I64(distance)), self.last_edge)
        for node, count in lines.items():
            start = self._row(node, self.inputs[node], self._at(self._index_of(node), ahead)).pointer
            for line in range(count):
                b.prefetch(b.gep(start, [I64(line * CACHE_LINE)], source_etype=I8))

    def _index_of(self, node: Node) -> str:
        """The array that says which row of a per-edge input or output belongs to an edge."""
        return "neighbours" if node.place is not EDGE else "positions" if node in self.kernel.tiled else "edge_ids"

    def _bind_rows(self, inputs: list[Node], row: Value) -> None:
        for node in inputs:
            self.values.bind_address(node, self._row(node, self.inputs[node], row))

    def _bind_row_id(self, place: Place, row: Value) -> None:
        for node in self.kernel.nodes:
            if node.op == "row_id" and node.place is place:
                self.values.bind_registers(node, [self._as_vector(row)])

    def _bind_number(self, node: Node, position: int) -> None:
        word, dtype = (F64, torch.float64) if node.dtype.is_floating_point else (I64, torch.int64)
        self.values.bind_registers(
            node, [self.b.convert(self._as_vector(self._word(position, word)), dtype, node.dtype)]
        )

    def _as_vector(self, scalar: Value) -> Value:
        return self.b.insert_element(ll.Constant(ll.VectorType(scalar.type, 1), None), scalar, I64(0))

    def _row(self, node: Node, buffer: Address, row: Value) -> Address:
        return self.b.advance(buffer, self.b.mul(row, I64(node.size)))

    def _at(self, array: str, position: Value) -> Value:
        return self.b.index_at(self.arrays[array], position)

    def _range(self, array: str, position: Value) -> tuple[Value, Value]:
        return self._at(array, position), self._at(array, self.b.add(position, I64(1)))

    def _word(self, position: int, kind: ll.Type) -> Value:
        return self.b.load(self.b.gep(self.block, [I64(position)], source_etype=I64), typ=kind)


def _reduces_edges(node: Node) -> bool:
    return node.op == "reduce" and node.place is not SHARED
