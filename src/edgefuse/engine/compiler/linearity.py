"""Σ c(Wx + b) = W Σcx + b Σc: a matrix product just before a sum moves after it, from the edges to the nodes."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from edgefuse.engine.compiler import ir
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.topology import EDGE, SHARED, Place


def move_products_after_sums(outputs: Sequence[Node]) -> list[Node]:
    """A product that the edges need anyway stays, which also keeps a lone message exactly equal to its own mean."""
    order = ir.walk(outputs)
    uses = Counter([*outputs, *(arg for node in order if not is_sum_onto_nodes(node) for arg in node.args)])
    rebuilt: dict[Node, Node] = {}
    for node in order:
        is_only_summed = is_sum_onto_nodes(node) and not uses[node.args[0]]
        moved = _Sum(node.place, uses).moved(node.args[0]) if is_only_summed else None
        (rebuilt[node],) = ir.transform([ir.zero_if_isolated(moved) if moved else node], known=rebuilt)
    return [rebuilt[output] for output in outputs]


def is_sum_onto_nodes(node: Node) -> bool:
    return node.op == "reduce" and node.params[0] == "sum" and node.place is not SHARED


def rearranged_from(x: Node) -> Node | None:
    """The one value whose elements x holds in another order, if that takes a transpose."""
    steps, bases = [x], set()
    for step in steps:
        if step.op in ("reshape", "permute", "narrow", "cat", "clone"):
            steps += step.args
        else:
            bases.add(step)
    return bases.pop() if len(bases) == 1 and any(step.op == "permute" for step in steps) else None


class _Sum(NamedTuple):
    """A sum onto one side, in which each edge counts `scale` times."""

    side: Place
    uses: Counter[Node]
    scale: Node | None = None

    def of(self, x: Node) -> Node:
        if x.place is SHARED:
            return x * (
                ir.reduce("sum", self.scale, self.side) if self.scale else ir.cast(ir.degree(self.side), x.dtype)
            )
        return ir.reduce("sum", x * self.scale if self.scale else x, self.side)

    def moved(self, x: Node) -> Node | None:
        """The sum of x with its product done last, or None if it holds no product that can move."""
        if x.place is not EDGE or self.uses[x] > 1:
            return None
        total = None
        if x.op == "linear":
            total = ir.linear(self.of(x.args[0]), x.args[1])
        elif (base := rearranged_from(x)) and base.op == "contract":
            (total,) = ir.transform([x], lambda step: ir.placed(step, self.side), {base: self.of(base)})
        elif x.op == "reshape":
            total = self.moved(x.args[0])
        elif x.op == "permute":
            total = (inner := self.moved(x.args[0])) and ir.permute(inner, x.params)
        elif x.op == "add":
            left, right = map(self.moved, x.args)
            total = (left or right) and (left or self.of(x.args[0])) + (right or self.of(x.args[1]))
        elif x.op == "mul" and x.size > 1 and min(arg.size for arg in x.args) == 1:
            factor, rest = sorted(x.args, key=lambda arg: arg.size)
            factor = ir.spread(ir.reshape(factor, ()), EDGE)
            total = self._replace(scale=self.scale * factor if self.scale else factor).moved(rest)
        elif contraction := _matrix_times_vector(x):
            total = self._edge_network(*contraction)
        elif x.op == "fold" and x.params[0] == "sum":
            total = (inner := self.moved(x.args[0])) and ir.fold("sum", inner, x.params[2])
        elif x.op == "mul":
            total = self._terms_of_edge_network(*sorted(x.args, key=lambda arg: -arg.size))
        return total and ir.reshape(total, x.shape)

    def _edge_network(self, matrix: Node, vector: Node, axis: int) -> Node | None:
        """Σ Linear(z).view(m, d) h = W′ Σ (z ‖ 1) ⊗ h, so that no edge ever holds a matrix."""
        generated = self._generated(matrix)
        if generated is None:
            return None
        code, basis = generated
        pairs = ir.reshape(code, (code.size, 1)) * ir.reshape(vector, (1, vector.size))
        summed = 1 + axis % len(matrix.shape)
        weight = ir.permute(basis, [*(other for other in range(1, len(basis.shape)) if other != summed), 0, summed])
        weight = ir.reshape(weight, (weight.size // pairs.size, pairs.size))
        return ir.linear(ir.reshape(self.of(pairs), (pairs.size,)), weight)

    def _terms_of_edge_network(self, matrix: Node, vector: Node) -> Node | None:
        """Σ Linear(z).view(d, m) ∘ h = Σₖ Wₖ ∘ Σ (z ‖ 1)ₖ h, for when the sum over d comes after the aggregation."""
        is_repeated = 4 * vector.size <= matrix.size and ir.broadcast(matrix.shape, vector.shape) == matrix.shape
        generated = self._generated(matrix) if is_repeated and vector.place is EDGE else None
        if generated is None:
            return None
        code, basis = generated
        pairs = self.of(ir.reshape(code, (code.size, 1)) * ir.reshape(vector, (1, vector.size)))
        return ir.fold("sum", basis * ir.reshape(pairs, (code.size, *ir.padded(vector.shape, len(matrix.shape)))), 0)

    def _generated(self, x: Node) -> tuple[Node, Node] | None:
        """A code [k] on the edges and a shared basis [k, *x.shape] such that x = Σ codeᵢ basisᵢ."""
        if x.place is not EDGE or self.uses[x] > 1:
            return None
        if x.op == "linear" and x.size == x.shape[-1]:
            code, weight = x.args
            return ir.reshape(code, (code.size,)), ir.reshape(ir.transpose(weight), (code.size, *x.shape))
        has_bias = x.op == "add" and x.args[1].place is SHARED and x.args[0].shape == x.shape
        inner = self._generated(x.args[0]) if has_bias or x.op in ("reshape", "permute") else None
        if inner is None:
            return None
        code, basis = inner
        if has_bias:
            one = ir.expand(ir.constant(1, code.dtype), (1,))
            return ir.cat([code, one], 0), ir.cat([basis, ir.expand(x.args[1], (1, *x.shape))], 0)
        if x.op == "permute":
            return code, ir.permute(basis, [0, *(axis + 1 for axis in x.params)])
        return code, ir.reshape(basis, (code.size, *x.shape))


def _matrix_times_vector(x: Node) -> tuple[Node, Node, int] | None:
    """The matrix, the vector and the summed axis, whether spelt as a product or as a multiplication and a sum."""
    if x.op == "matmul":
        left, right = x.args
        readings = [(left, right, -1), (right, left, -2)]
        readings = [(matrix, vector, axis) for matrix, vector, axis in readings if vector.size == left.shape[-1]]
    elif x.op == "fold" and x.params[0] == "sum" and x.args[0].op == "mul":
        terms, axis = x.args[0], x.params[2] - len(x.shape)
        readings = [
            (matrix, vector, axis)
            for matrix, vector in (terms.args, terms.args[::-1])
            if matrix.shape == terms.shape and vector.size == ir.padded(vector.shape, -axis)[axis] == terms.shape[axis]
        ]
    else:
        return None
    return readings[0] if readings and x.size > 1 else None
