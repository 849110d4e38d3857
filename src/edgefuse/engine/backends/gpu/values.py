"""The term for any element of any node."""

import functools
import math
from typing import Protocol

from edgefuse.engine.backends.gpu.indexing import Index, Indexing
from edgefuse.engine.backends.gpu.primitives import Primitives
from edgefuse.engine.backends.gpu.terms import Loop, Term, lanes_of
from edgefuse.engine.compiler import ir, polynomials
from edgefuse.engine.compiler.ir import Node, power_of_two
from edgefuse.engine.compiler.operations import VIEWS
from edgefuse.engine.compiler.recursion import deeply_recursive

WIDEST = 4096  # lanes for one row


class Sources(Protocol):
    """Where the values that aren't a function of one row come from."""

    def given(self, node: Node, index: Index, slot: int) -> Term | None: ...

    def total(self, node: Node, index: Index) -> Term: ...

    def lookup(self, node: Node, index: Index, slot: int) -> Term: ...


def fold_lanes(node: Node) -> int:
    """How much of a fold's axis a block holds. This fixes the order of the sum, so it depends on the shape alone."""
    return min(power_of_two(node.args[0].shape[node.params[2]]), max(WIDEST // power_of_two(node.size), 1))


def folds_in_a_loop(node: Node) -> bool:
    return node.op == "fold" and fold_lanes(node) < node.args[0].shape[node.params[2]]


def _unrolled(contraction: Node) -> Node:
    operands, channels = contraction.args, contraction.shape[-1]
    component = functools.cache(lambda factor: ir.narrow(operands[factor[0]], 0, factor[1], 1))
    scalars = frozenset(i for i, x in enumerate(operands) if x.shape[-1] < channels)
    sums = [polynomials.evaluate(nested, component) for nested in contraction.params[0].nested(scalars)]
    nodes = [total if isinstance(total, Node) else ir.constant(total, contraction.dtype) for total in sums]
    return ir.cat([ir.expand(node, (1, channels)) for node in nodes], 0)


class Values:
    def __init__(self, t: Primitives, indexing: Indexing, sources: Sources, exact: bool) -> None:
        self._t, self._indexing, self._sources, self._exact = t, indexing, sources, exact
        self._known: dict[tuple[Node, Index, int], Term] = {}
        self._unrolled: dict[Node, Node] = {}
        self.folded_at: list[Index] = []

    def read(self, node: Node, index: Index, slot: int) -> Term:
        """`slot` says which of an iteration's edges."""
        key = node, index, slot
        if key not in self._known:
            self._known[key] = self._sources.given(*key) or self._compute(*key)
        return self._known[key]

    @deeply_recursive
    def _compute(self, node: Node, index: Index, slot: int) -> Term:
        t = self._t
        match node.op:
            case "constant":
                return t.constant(node.params[0], node.dtype)
            case "iota":
                return t.cast(self._indexing.term(index), node.dtype)
            case "lookup":
                return self._sources.lookup(node, index, slot)
            case "cat":
                return self._joined(node, index, slot)
            case "fold":
                self.folded_at.append(index)
                return self._folded_once(node, index, slot) or self._fold(node, index, slot)
            case "contract":
                return self._contracted(node, index, slot)
            case "reduce":
                return self._sources.total(node, index)
        args = [self.read(arg, self._indexing.operand(node, arg, index), slot) for arg in node.args]
        if node.op in ("gather", "spread", "clone", *VIEWS):
            return args[0]
        if node.op == "cast":
            return t.cast(args[0], node.dtype)
        if node.op == "div" and node.args[0].op == "constant":
            return t("{} / {}", *args)  # a sigmoid's, mostly: good to two units in the last place, and far quicker
        return t.apply(node.op, node.args[-1].dtype, *args)

    def _joined(self, node: Node, index: Index, slot: int) -> Term:
        *others, (last, position, _) = self._indexing.parts(node, index)
        joined = self.read(last, position, slot)
        for part, position, is_before_its_end in reversed(others):
            joined = self._t.where((is_before_its_end,), self.read(part, position, slot), joined)
        return joined

    def _contracted(self, node: Node, index: Index, slot: int) -> Term:
        """Where the lanes span several components, as they don't in a strand, each computes all and selects one."""
        if node not in self._unrolled:
            self._unrolled[node] = _unrolled(node)
        return self.read(self._unrolled[node], index, slot)

    def _fold(self, node: Node, index: Index, slot: int) -> Term:
        t, indexing, (x,), (kind, _, along) = self._t, self._indexing, node.args, node.params
        length, inner = x.shape[along], math.prod(x.shape[along + 1 :])
        axis = indexing.axis(length, fold_lanes(node), index)
        loop = Loop(t("0"), t(str(length)), t(str(axis.lanes))) if folds_in_a_loop(node) else None
        step = indexing.variable(axis, length, loop.counter if loop else None)
        outer, rest = indexing.divide(index, inner)
        neutral = t.identity(kind, node.dtype)
        terms = t.where(step.valid, self.read(x, (outer * length + Index.of(step)) * inner + rest, slot), neutral)
        if loop:
            before = loop.variable(terms.axes | {axis})
            terms = loop.carry(
                t.broadcast(neutral, before.axes), before, t.combine(kind, x.dtype, before, terms)
            ).result
        in_pairs = self._exact and node.dtype.is_floating_point and kind in ("sum", "prod")
        total = t.reduce_in_pairs(kind, terms, axis) if in_pairs else t.reduce(kind, node.dtype, terms, axis)
        # PyTorch's sums start from +0, so they never give the −0 that would turn an angle or a reciprocal around.
        return t.combine(kind, node.dtype, total, neutral) if kind == "sum" else total

    def _folded_once(self, node: Node, index: Index, slot: int) -> Term | None:
        """If many lanes want the same few elements of a fold, each is folded once and the lanes then select theirs."""
        t, indexing = self._t, self._indexing
        lengths = indexing.factors(node.size)
        if not index.derived or math.prod(map(power_of_two, lengths)) >= min(fold_lanes(node), lanes_of(index.axes)):
            return None
        own = indexing.cover(node.size, WIDEST, beside=index).index
        value = self.read(node, own, slot)
        for (_, variable), digit in zip(own.parts, indexing.digits(index, lengths), strict=True):
            (axis,), is_wanted = variable.term.axes, t("{} == {}", variable.term, indexing.term(digit))
            value = t.reduce("max", node.dtype, t.where((is_wanted,), value, t.identity("max", node.dtype)), axis)
        return value
