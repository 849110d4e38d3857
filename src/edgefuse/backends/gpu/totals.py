"""Reductions over a node's edges.

A hub's edges are cut into pieces, each a task. In phase 0 a piece saves its totals to scratch memory. In phase 1 the
hub's first piece merges them in order, and goes on as any other node does.
"""

import math
from typing import NamedTuple

import torch

from edgefuse.backends.gpu.frame import ALIGNMENT, Frame, Walk
from edgefuse.backends.gpu.indexing import Index, Indexing
from edgefuse.backends.gpu.primitives import Primitives, held_type
from edgefuse.backends.gpu.terms import Carried, Term, lanes_of
from edgefuse.backends.gpu.values import Values
from edgefuse.compiler.ir import Node
from edgefuse.compiler.reductions import Online


class _Total(NamedTuple):
    over_edges: Carried
    saved: Term  # by each of a hub's pieces
    over_pieces: Carried


class Totals:
    def __init__(
        self, t: Primitives, frame: Frame, indexing: Indexing, values: Values, online: dict[Node, Online]
    ) -> None:
        self._t, self._frame, self._indexing, self._values, self._online = t, frame, indexing, values, online
        self._weights = {found.path[-1]: found.extreme for found in online.values()}
        self._totals: dict[tuple[Node, Index], _Total] = {}
        self.scratch_bytes = 0  # for each piece and tile

    def final(self, node: Node, index: Index) -> Term:
        t, total = self._t, self._total(node, index).over_pieces.result
        weight, extreme = self._scaled_by(node, index) or (None, None)
        if weight is None or extreme is None or weight.op != "exp":
            return total
        # Scores that are all −∞ have no softmax.
        lowest = t("{} == {}", extreme.over_pieces.result, t.identity("max", node.dtype))
        return t.where((lowest, t("{} > 0", self._frame.degree)), t.constant(math.nan, node.dtype), total)

    def weight(self, node: Node, index: Index) -> Term | None:
        """If the node is a weight: its value against the extreme so far."""
        if node not in self._weights:
            return None
        extreme = self._weights[node]
        return self._weigh(
            node, self._values.read(extreme.args[0], index), self._total(extreme, index).over_edges.after
        )

    def accumulate(
        self, walk: Walk, node: Node, terms: Term, start: Term | None = None, scale: Term | None = None
    ) -> Carried:
        """Reduce the terms of each task. What has been reduced so far is multiplied by `scale` on every step."""
        t, kind = self._t, node.params[0]
        neutral = t.identity(kind, node.dtype)
        step = t.reduce(kind, node.dtype, t.where((walk.live,), terms, neutral), self._frame.edge_axis)
        before = walk.loop.variable(step.axes)
        kept = t.apply("mul", node.dtype, before, scale) if scale else before
        return walk.loop.carry(
            start or t.broadcast(neutral, step.axes), before, t.combine(kind, node.dtype, kept, step)
        )

    def _total(self, node: Node, index: Index) -> _Total:
        if (node, index) not in self._totals:
            frame, terms = self._frame, self._values.read(node.args[0], index)
            scaled = self._scaled_by(node, index)
            over_edges = self.accumulate(
                frame.edges, node, terms, scale=scaled and self._moved(scaled[0], scaled[1][0])
            )
            parts = saved = self._through_scratch(over_edges.result, node.dtype)
            scale = None
            if scaled:
                weight, extreme = scaled
                parts = self._t.apply(
                    "mul", node.dtype, saved, self._weigh(weight, extreme.saved, extreme.over_pieces.after)
                )
                scale = self._moved(weight, extreme.over_pieces)
            over_pieces = self.accumulate(frame.pieces, node, parts, over_edges.result, scale)
            self._totals[node, index] = _Total(over_edges, saved, over_pieces)
        return self._totals[node, index]

    def _scaled_by(self, node: Node, index: Index) -> tuple[Node, _Total] | None:
        """The weight that this element of a sum is proportional to, and its extreme."""
        if node not in self._online:
            return None
        extreme, path = self._online[node]
        for user, arg in zip(path, path[1:], strict=False):
            index = self._indexing.operand(user, arg, index)
        return path[-1], self._total(extreme, index)

    def _moved(self, weight: Node, extreme: Carried) -> Term:
        return self._weigh(weight, extreme.before, extreme.after)

    def _weigh(self, weight: Node, x: Term, extreme: Term) -> Term:
        t, dtype = self._t, weight.dtype
        if weight.op == "cast":
            return t.cast(t("{} == {}", x, extreme), dtype)
        # A finite score may be yet to come, so −∞ must weigh nothing against itself.
        finite = t.where((t("{} == {}", extreme, t.identity("max", dtype)),), t.constant(0, dtype), extreme)
        return t.apply("exp", dtype, t.apply("sub", dtype, x, finite))

    def _through_scratch(self, total: Term, dtype: torch.dtype) -> Term:
        """Have pieces save a total, and return what a hub reads back."""
        t, frame = self._t, self._frame
        axes = sorted(total.axes - {frame.row_axis})
        lanes = [t(f"{{}} * {lanes_of(axes[i + 1 :])}", t.lane(axis)) for i, axis in enumerate(axes)]
        element = "tl.int8" if dtype == torch.bool else held_type(dtype)
        array = t(f"(scratch + pieces * tl.num_programs(1) * {self.scratch_bytes}).to(tl.pointer_type({element}))")
        self.scratch_bytes += max(lanes_of(axes) * max(dtype.itemsize, 4), ALIGNMENT)

        def address(task: Term) -> Term:
            row = t(f"({{}} * tl.num_programs(1) + tl.program_id(1)) * {lanes_of(axes)}", task)
            return t(" + ".join(["{}"] * (2 + len(lanes))), array, row, *lanes)

        frame.if_saving.effects.append(t.store(address(frame.task), total, (frame.saves,)))
        return t.load(address(t("{} + {}", frame.task, frame.pieces.step)), dtype, (frame.pieces.live,))
