"""A kernel's terms, for one layout of its blocks: where its inputs come from and where its outputs go."""

from typing import NamedTuple

from edgefuse.engine.backends.gpu.frame import Frame
from edgefuse.engine.backends.gpu.indexing import Cover, Index, Indexing
from edgefuse.engine.backends.gpu.primitives import Primitives, held_type
from edgefuse.engine.backends.gpu.strands import strands
from edgefuse.engine.backends.gpu.terms import Term
from edgefuse.engine.backends.gpu.totals import RECORD, Totals
from edgefuse.engine.backends.gpu.values import Values
from edgefuse.engine.backends.gpu.writer import Writer
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.compiler.plan import Kernel
from edgefuse.engine.compiler.reductions import Levels
from edgefuse.engine.topology import EDGE, SHARED


class Layout(NamedTuple):
    tile: int  # the most lanes of an output's row that one program takes
    cuts: dict[int, int]
    rank: int = 0
    rows: int = 1
    slots: int = 1


class Body:
    def __init__(self, kernel: Kernel, layout: Layout) -> None:
        self.kernel, self.layout = kernel, layout
        self.terms = t = Primitives(layout.rank)
        self.frame = frame = Frame(t, kernel, layout.rows, layout.slots)
        self.indexing = Indexing(t, layout.cuts)
        self.values = Values(t, self.indexing, self, kernel.exact)
        self.totals = Totals(t, frame, self.indexing, self.values, Levels(kernel.nodes, online=True).online)
        self.loads: dict[Term, Node] = {}
        self._buffers = {node: t(f"in{i}") for i, node in enumerate(kernel.inputs)}
        self._statements = [frame.loop.statement()]
        rows = [node.args[0] if node.op == "table_sum" else node for node in kernel.outputs]
        of_rows = strands(kernel.nodes, rows)
        sizes = sorted({strand.length for own in of_rows for strand in own}, reverse=True)  # the widest chooses first
        covers = {size: self.indexing.cover(size, layout.tile) for size in sizes}
        self.tiles = max(cover.tiles for cover in covers.values())
        if kernel.has_edges:
            frame.loop.effects += [frame.edges.loop.statement(), frame.if_saving.statement()]
        for i, (node, own) in enumerate(zip(kernel.outputs, of_rows, strict=True)):
            write = self._table_sum if node.op == "table_sum" else self._sum if node.place is SHARED else self._store
            for first, step, length in own:
                write(node, t(f"out{i}"), covers[length]._replace(index=covers[length].index * step + first))

    def lines(self) -> list[str]:
        writer = Writer()
        for statement in self._statements:
            writer.statement(statement)
        return [f"    {RECORD} = {self.totals.scratch_bytes}", *writer.lines]

    # Inputs

    def given(self, node: Node, index: Index, slot: int) -> Term | None:
        t = self.terms
        if node.op == "number":
            return t(f"{{}}.to({held_type(node.dtype)})", self._buffers[node])
        if node.op == "row_id":
            return self.frame.row(node, slot)[0]
        if node.op != "input":
            return self.totals.weight(node, index, slot)
        row, live = self.frame.row(node, slot)
        loaded = t.load(self._address(self._buffers[node], row, node.size, index), node.dtype, live + index.valid)
        self.loads[loaded] = node
        return loaded

    def total(self, node: Node, index: Index) -> Term:
        return self.totals.final(node, index)

    def lookup(self, node: Node, index: Index, slot: int) -> Term:
        table, choice = node.args
        address = self._address(self._buffers[table], self._entry(choice, slot), node.size, index)
        loaded = self.terms.load(address, node.dtype, self.frame.row(choice, slot)[1] + index.valid)
        self.loads[loaded] = node
        return loaded

    # Outputs

    def _store(self, node: Node, buffer: Term, cover: Cover) -> None:
        merging = node.params[0] if self.kernel.partial and node.place is not EDGE else None
        loop, slots = self.frame.visit(node.place)
        for slot, live in enumerate(slots):
            address = self._address(buffer, self.frame.row(node, slot)[0], node.size, cover.index)
            loop.effects.append(self._write(address, node, cover, slot, live, merging))

    def _table_sum(self, node: Node, buffer: Term, cover: Cover) -> None:
        """Each program has its own table, and takes one row at a time so that no two lanes meet in an entry."""
        t, (x, choice) = self.terms, node.args
        loop, (live,) = self.frame.visit(x.place)
        entry = t(f"{{}} * {node.shape[0]} + {{}}", self.frame.program, self._entry(choice, 0))
        address = self._address(buffer, entry, x.size, cover.index)
        loop.effects += [self._write(address, x, cover, 0, live, "sum"), t("tl.debug_barrier()")]

    def _sum(self, node: Node, buffer: Term, cover: Cover) -> None:
        """Each program sums its own tasks into its own row of the buffer."""
        t, frame, (x,) = self.terms, self.frame, node.args
        zero = t.constant(0, node.dtype)
        if x.place is EDGE:
            terms = self.totals.over_edges(node, cover.index).result
        else:
            terms = t.where((frame.finishes,), self.values.read(x, cover.index, 0), zero)
        before = frame.loop.variable(terms.axes)
        sums = frame.loop.carry(t.broadcast(zero, terms.axes), before, t.combine("sum", node.dtype, before, terms))
        address = self._address(buffer, frame.program, node.size, cover.index)
        self._statements.append(t.store(address, t.reduce("sum", node.dtype, sums.result, frame.row_axis), cover.valid))

    def _write(self, address: Term, node: Node, cover: Cover, slot: int, live: Term, merging: str | None) -> Term:
        """Store a value or, given a kind of reduction, merge it with what is there."""
        t, masks, value = self.terms, (live, *cover.valid), self.values.read(node, cover.index, slot)
        if merging:
            value = t.combine(merging, node.dtype, t.load(address, node.dtype, masks), value)
        return t.store(address, value, masks)

    def _entry(self, choice: Node, slot: int) -> Term:
        return self.terms("{}.to(tl.int64)", self.values.read(choice, Index(), slot))

    def _address(self, buffer: Term, row: Term, size: int, index: Index) -> Term:
        start = self.terms(f"{{}} + {{}} * {size}", buffer, row)
        return self.terms("{} + {}", start, self.indexing.term(index)) if index != Index() else start
