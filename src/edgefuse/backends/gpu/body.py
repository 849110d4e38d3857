"""A kernel's terms, for one layout of its blocks: where its inputs come from and where its outputs go."""

from typing import NamedTuple

from edgefuse.backends.gpu.frame import Frame
from edgefuse.backends.gpu.indexing import Cover, Index, Indexing
from edgefuse.backends.gpu.primitives import Primitives, held_type
from edgefuse.backends.gpu.terms import Term
from edgefuse.backends.gpu.totals import Totals
from edgefuse.backends.gpu.values import Values
from edgefuse.backends.gpu.writer import Writer
from edgefuse.compiler.ir import Node
from edgefuse.compiler.plan import Kernel
from edgefuse.compiler.reductions import Levels
from edgefuse.topology import EDGE, SHARED


class Layout(NamedTuple):
    tile: int  # the most lanes of an output's row that one program takes
    cuts: dict[int, int]
    rank: int = 0
    edges: int = 1
    rows: int = 1


class Body:
    def __init__(self, kernel: Kernel, layout: Layout) -> None:
        self.kernel, self.layout = kernel, layout
        self.terms = t = Primitives(layout.rank)
        self.frame = frame = Frame(t, kernel, layout.edges, layout.rows)
        self.indexing = Indexing(t, layout.cuts)
        self.values = Values(t, self.indexing, self, frozenset([frame.edge_axis, frame.row_axis]))
        self.totals = Totals(t, frame, self.indexing, self.values, Levels(kernel.nodes, online=True).online)
        self.loads: dict[Term, Node] = {}
        self._buffers = {node: t(f"in{i}") for i, node in enumerate(kernel.inputs)}
        self._statements = [frame.loop.statement()]
        rows = [node.args[0] if node.op == "deposit" else node for node in kernel.outputs]
        covers = [self.indexing.cover(row.size, layout.tile) for row in rows]
        self.tiles = max(cover.tiles for cover in covers)
        if kernel.has_edges:
            frame.loop.effects += [frame.edges.loop.statement(), frame.if_saving.statement()]
        for i, (node, cover) in enumerate(zip(kernel.outputs, covers, strict=True)):
            write = self._deposit if node.op == "deposit" else self._sum if node.place is SHARED else self._store
            write(node, t(f"out{i}"), cover)

    def lines(self) -> list[str]:
        writer = Writer()
        for statement in self._statements:
            writer.statement(statement)
        return writer.lines

    # Inputs

    def given(self, node: Node, index: Index) -> Term | None:
        t = self.terms
        if node.op == "number":
            return t(f"{{}}.to({held_type(node.dtype)})", self._buffers[node])
        if node.op == "row_id":
            return self.frame.row(node)[0]
        if node.op != "input":
            return self.totals.weight(node, index)
        row, live = self.frame.row(node)
        loaded = t.load(self._address(self._buffers[node], row, node.size, index), node.dtype, live + index.valid)
        self.loads[loaded] = node
        return loaded

    def total(self, node: Node, index: Index) -> Term:
        return self.totals.final(node, index)

    def pick(self, node: Node, index: Index) -> Term:
        table, choice = node.args
        address = self._address(self._buffers[table], self._entry(choice), node.size, index)
        return self.terms.load(address, node.dtype, self.frame.row(choice)[1] + index.valid)

    # Outputs

    def _store(self, node: Node, buffer: Term, cover: Cover) -> None:
        t, frame = self.terms, self.frame
        address, value = self._address(buffer, frame.row(node)[0], node.size, cover.index), self._row(node, cover)
        loop, live = frame.visit(node.place)
        if self.kernel.partial and node.place is not EDGE:
            value = t.combine(node.params[0], node.dtype, t.load(address, node.dtype, (live, *cover.valid)), value)
        loop.effects.append(t.store(address, value, (live, *cover.valid)))

    def _sum(self, node: Node, buffer: Term, cover: Cover) -> None:
        """Each program sums its own tasks into its own row of the buffer."""
        t, frame, (x,) = self.terms, self.frame, node.args
        zero, terms = t.constant(0, node.dtype), self._row(x, cover)
        if x.place is EDGE:
            terms = self.totals.accumulate(frame.edges, node, terms).result
        else:
            terms = t.where((frame.finishes,), terms, zero)
        before = frame.loop.variable(terms.axes)
        sums = frame.loop.carry(t.broadcast(zero, terms.axes), before, t.combine("sum", node.dtype, before, terms))
        address = self._address(buffer, frame.program, node.size, cover.index)
        self._statements.append(t.store(address, t.reduce("sum", node.dtype, sums.result, frame.row_axis), cover.valid))

    def _deposit(self, node: Node, buffer: Term, cover: Cover) -> None:
        """Each program has its own table, and takes one row at a time so that no two lanes meet in an entry."""
        t, (x, choice) = self.terms, node.args
        loop, live = self.frame.visit(x.place)
        entry = t(f"{{}} * {node.shape[0]} + {{}}", self.frame.program, self._entry(choice))
        address, masks = self._address(buffer, entry, x.size, cover.index), (live, *cover.valid)
        total = t.combine("sum", node.dtype, t.load(address, node.dtype, masks), self._row(x, cover))
        loop.effects += [t.store(address, total, masks), t("tl.debug_barrier()")]

    def _row(self, node: Node, cover: Cover) -> Term:
        return self.values.read(node, cover.index)

    def _entry(self, choice: Node) -> Term:
        return self.terms("{}.to(tl.int64)", self.values.read(choice, Index()))

    def _address(self, buffer: Term, row: Term, size: int, index: Index) -> Term:
        start = self.terms(f"{{}} + {{}} * {size}", buffer, row)
        return self.terms("{} + {}", start, self.indexing.term(index)) if index != Index() else start
