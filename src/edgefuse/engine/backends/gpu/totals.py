"""Reductions over a node's edges.

A hub's edges are cut into pieces, each a task. In phase 0 a piece saves its totals to scratch memory. In phase 1 the
hub's first piece merges them in order, and goes on as any other node does.
"""

import itertools
import math
from typing import NamedTuple

import torch

from edgefuse.engine.backends.gpu.frame import ALIGNMENT, Frame, Walk
from edgefuse.engine.backends.gpu.indexing import Index, Indexing
from edgefuse.engine.backends.gpu.primitives import Primitives, held_type
from edgefuse.engine.backends.gpu.terms import Carried, Term, lanes_of
from edgefuse.engine.backends.gpu.values import Values
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.compiler.reductions import Online

RECORD = "record_bytes"  # the kernel's name for `Totals.scratch_bytes`, which is known only at the end


class _Total(NamedTuple):
    over_edges: Carried
    saved: list[Term]  # by the piece in each slot
    over_pieces: Carried


class _Scaled(NamedTuple):
    """The weight that an element of a sum is proportional to, and its extreme."""

    weight: Node
    extreme: _Total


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
        scaled = self._scaled_by(node, index)
        if scaled is None or scaled.weight.op != "exp":
            return total
        # Scores that are all −∞ have no softmax.
        lowest = t("{} == {}", scaled.extreme.over_pieces.result, t.identity("max", node.dtype))
        return t.where((lowest, t("{} > 0", self._frame.degree)), t.constant(math.nan, node.dtype), total)

    def weight(self, node: Node, index: Index, slot: int) -> Term | None:
        """If the node is a weight: its value against the extreme so far."""
        if node not in self._weights:
            return None
        extreme = self._weights[node]
        x = self._values.read(extreme.args[0], index, slot)
        return self._weigh(node, x, self._total(extreme, index).over_edges.after)

    def over_edges(self, node: Node, index: Index, scale: Term | None = None) -> Carried:
        edges = self._frame.edges
        terms = [self._values.read(node.args[0], index, slot) for slot in range(len(edges.live))]
        return self._accumulate(edges, node, terms, None, scale)

    def _accumulate(self, walk: Walk, node: Node, terms: list[Term], start: Term | None, scale: Term | None) -> Carried:
        """What has been reduced so far is multiplied by `scale` in every iteration."""
        t, kind = self._t, node.params[0]
        before = walk.loop.variable(terms[0].axes | {self._frame.row_axis})
        total = t.apply("mul", node.dtype, before, scale) if scale else before
        for term, live in zip(terms, walk.live, strict=True):
            total = t.where((live,), t.accumulate(kind, node.dtype, total, term), total)
        return walk.loop.carry(start or t.broadcast(t.identity(kind, node.dtype), before.axes), before, total)

    def _total(self, node: Node, index: Index) -> _Total:
        if (node, index) in self._totals:
            return self._totals[node, index]
        scaled = self._scaled_by(node, index)
        over_edges = self.over_edges(node, index, scaled and self._moved(scaled.weight, scaled.extreme.over_edges))
        parts = saved = self._through_scratch(over_edges.result, node.dtype)
        if scaled:
            weights = [self._weigh(scaled.weight, x, scaled.extreme.over_pieces.after) for x in scaled.extreme.saved]
            parts = [self._t.apply("mul", node.dtype, *pair) for pair in zip(saved, weights, strict=True)]
        scale = scaled and self._moved(scaled.weight, scaled.extreme.over_pieces)
        over_pieces = self._accumulate(self._frame.pieces, node, parts, over_edges.result, scale)
        return self._totals.setdefault((node, index), _Total(over_edges, saved, over_pieces))

    def _scaled_by(self, node: Node, index: Index) -> _Scaled | None:
        if node not in self._online:
            return None
        extreme, path = self._online[node]
        for user, arg in itertools.pairwise(path):
            index = self._indexing.operand(user, arg, index)
        return _Scaled(path[-1], self._total(extreme, index))

    def _moved(self, weight: Node, extreme: Carried) -> Term:
        return self._weigh(weight, extreme.before, extreme.after)

    def _weigh(self, weight: Node, x: Term, extreme: Term) -> Term:
        t, dtype = self._t, weight.dtype
        if weight.op == "cast":
            return t.cast(t("{} == {}", x, extreme), dtype)
        # A finite score may be yet to come, so −∞ must weigh nothing against itself.
        finite = t.where((t("{} == {}", extreme, t.identity("max", dtype)),), t.constant(0, dtype), extreme)
        return t("tl.exp({} - {})", x, finite)  # this quick one loses digits only where the weight is tiny

    def _through_scratch(self, total: Term, dtype: torch.dtype) -> list[Term]:
        """Have pieces save a total, and return what a hub reads back."""
        t, frame = self._t, self._frame
        axes = sorted(total.axes - {frame.row_axis})
        lanes = [t(f"{{}} * {lanes_of(axes[i + 1 :])}", t.lane(axis)) for i, axis in enumerate(axes)]
        element = "tl.int8" if dtype == torch.bool else held_type(dtype)
        array = t(f"scratch.to(tl.pointer_type({element}))")
        itemsize = max(dtype.itemsize, 4) if dtype.is_floating_point else dtype.itemsize
        offset = self.scratch_bytes // itemsize
        self.scratch_bytes += max(lanes_of(axes) * itemsize, ALIGNMENT)

        def address(task: Term) -> Term:
            """A piece's totals lie together, so that one register addresses them all."""
            record = t(f"({{}} * tl.num_programs(1) + tl.program_id(1)) * ({RECORD} // {itemsize})", task)
            return t(f"{{}} + {offset}", t(" + ".join(["{}"] * (2 + len(lanes))), array, record, *lanes))

        frame.if_saving.effects.append(t.store(address(frame.task), total, (frame.saves,)))
        _, steps, live = frame.pieces
        return [
            t.load(address(t("{} + {}", frame.task, step)), dtype, (own,))
            for step, own in zip(steps, live, strict=True)
        ]
