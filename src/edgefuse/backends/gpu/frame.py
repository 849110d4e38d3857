"""What every kernel has around its work: its parameters, and the loops over tasks, edges and a hub's pieces."""

from typing import NamedTuple

import torch

from edgefuse.backends.gpu.primitives import Primitives, stored_type
from edgefuse.backends.gpu.tasks import IDS, TABLES
from edgefuse.backends.gpu.terms import Loop, Term
from edgefuse.compiler.ir import Node
from edgefuse.compiler.plan import Kernel
from edgefuse.topology import EDGE, SHARED, Place

ALIGNMENT = 16  # bytes, of every buffer


class Parameter(NamedTuple):
    name: str
    type: str
    aligned: bool = False


def parameters(kernel: Kernel, id_dtype: torch.dtype) -> list[Parameter]:
    """`phase` is 0 for the launch that visits the edges, and 1 for the one that merges the pieces of hubs."""
    tables = [Parameter(name, "*i64") for name in TABLES]
    tables += [Parameter(name, f"*{stored_type(id_dtype)}") for name in IDS]
    counts = [Parameter(name, "i64") for name in ("tasks", "pieces", "phase", "first_program")]
    inputs = [_parameter(f"in{i}", node) for i, node in enumerate(kernel.inputs)]
    outputs = [_parameter(f"out{i}", node) for i, node in enumerate(kernel.outputs)]
    return [*tables, *counts, Parameter("scratch", "*i8", aligned=True), *inputs, *outputs]


def _parameter(name: str, node: Node) -> Parameter:
    if node.op == "number":
        return Parameter(name, "fp64" if node.dtype.is_floating_point else "i64")
    return Parameter(name, f"*{stored_type(node.dtype)}", aligned=True)


class Walk(NamedTuple):
    """A loop over the edges, or over the pieces, of a block of tasks."""

    loop: Loop
    step: Term
    live: Term


class Frame:
    """A program takes `rows` tasks at once, and `edges` edges of each at a time.

    The edges are the first axis, so that Triton spreads tasks and features over the threads, and each thread adds up
    its edges in its own registers.
    """

    def __init__(self, t: Primitives, kernel: Kernel, edges: int, rows: int) -> None:
        self._t, self._kernel = t, kernel
        self.edge_axis, self.row_axis = t.new_axis(edges), t.new_axis(rows)
        first = t(f"tl.program_id(0).to(tl.int64) * {rows}")
        self.loop = Loop(first, t("tasks"), t(f"tl.num_programs(0).to(tl.int64) * {rows}"))
        self.program = t("first_program + tl.program_id(0)")
        self.task = t("{} + {}", self.loop.counter, t.lane(self.row_axis))
        exists = t("{} < tasks", self.task)
        listed = t("{} & (pieces >= 0)", exists)
        self.owner = t("tl.load(owners + {}, {}, tl.where({}, {}, -1))", self.task, listed, exists, self.task)
        self.live = t("{} >= 0", self.owner) if kernel.has_edges else exists
        if not kernel.has_edges:
            self.owner, self.finishes = self.task, exists
            return
        begin, end = (t(f"tl.load({name} + {{}}, {{}}, 0)", self.task, exists) for name in ("begins", "ends"))
        self.degree = t("tl.where({}, {} - {}, 0).to(tl.int32)", self.live, end, begin)
        self.edges = self._walk(t("tl.where(phase == 0, {}, 0)", self.degree))
        self._position = t("{} + {}", begin, self.edges.step)
        is_piece = t("{} < pieces", self.task)
        merges = t("tl.load(merges + {}, {} & (phase == 1), 0).to(tl.int32)", self.task, is_piece)
        self.pieces = self._walk(merges)
        self.saves = t("{} & {} & (phase == 0)", is_piece, self.live)
        self.finishes = t("{} & (~{} | ({} > 0))", self.live, is_piece, merges)
        self.if_saving = Loop(t("(({} < pieces) & (phase == 0)).to(tl.int32)", self.loop.counter))

    def row(self, node: Node) -> tuple[Term, tuple[Term, ...]]:
        """Which row of its buffer a value has for the current task or edge, and the lanes in which it has one."""
        if node.place is SHARED:
            return self._t("0"), ()
        if node.place is self._kernel.side:
            return self.owner, (self.live,)
        ids = "neighbours" if node.place is not EDGE else "positions" if node in self._kernel.tiled else "edge_ids"
        row = self._t(f"tl.load({ids} + {{}}, {{}}).to(tl.int64)", self._position, self.edges.live)
        return row, (self.edges.live,)

    def visit(self, place: Place) -> tuple[Loop, Term]:
        """The loop that comes by every row of a place, and the lanes in which it does so for the only time."""
        return (self.edges.loop, self.edges.live) if place is EDGE else (self.loop, self.finishes)

    def _walk(self, lengths: Term) -> Walk:
        t = self._t
        loop = Loop(t("0"), t("tl.max({})", lengths, axes=()), t(str(self.edge_axis.lanes)))
        step = t("{} + {}", loop.counter, t.lane(self.edge_axis))
        return Walk(loop, step, t("{} < {}", step, lengths))
