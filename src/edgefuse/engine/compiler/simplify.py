"""Tidying after differentiation. No rule changes the bits of a value, so backward recomputes just what forward saw."""

from collections.abc import Hashable, Sequence
from functools import partial

from edgefuse.engine.compiler import ir
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.compiler.operations import OPERATIONS, VIEWS
from edgefuse.engine.topology import EDGE, SHARED, Place

WIDEST_TRANSPOSE = 64  # elements that are rearranged for each edge, and not once for each node


class Simplifier:
    """Applies the rules below and merges equal expressions, also across calls. With `lower`, only primitives remain."""

    def __init__(self, lower: bool = False, dense: bool = False, none_isolated: bool = False) -> None:
        self._rules = [_drop_no_ops, _expand_last, _lower if lower else partial(_gather_first, dense=dense)]
        self._rules += [_drop_mask] if none_isolated else []
        self._known: dict[Node, Node] = {}
        self._interned: dict[Hashable, Node] = {}

    def __call__(self, roots: Sequence[Node]) -> list[Node]:
        return ir.transform(roots, self._simplify, self._known)

    def _simplify(self, node: Node) -> Node:
        if node.op not in ir.BOUND:
            for rule in self._rules:
                if simpler := rule(node):
                    return self([simpler])[0]
            node = self._interned.setdefault(
                (node.op, node.args, node.params, node.shape, node.dtype, node.place), node
            )
        self._known[node] = node
        return node


def _lower(node: Node) -> Node | None:
    lowering = OPERATIONS[node.op].lowering
    return lowering(*node.args) if lowering else None


def _drop_no_ops(node: Node) -> Node | None:
    if node.op in ("alias", "detach"):
        return node.args[0]
    if node.op == "reshape" and node.args[0].op == "reshape":
        return ir.reshape(node.args[0], node.shape)
    if node.op == "permute" and node.args[0].op == "outer":  # a weight's gradient, which nothing recomputes
        return ir.outer(*node.args[0].args[::-1])
    return None


def _drop_mask(node: Node) -> Node | None:
    """Where every node has edges. Each mask that feeds a product would take a pass."""
    return _unmasked(node, node.place)


def _unmasked(node: Node, place: Place) -> Node | None:
    return ir.expand(ir.spread(node.args[1], place), node.shape) if ir.is_masked(node) else None


def _expand_last(node: Node) -> Node | None:
    """Elementwise operations broadcast by themselves, so they can work on a value before it is repeated."""
    if not OPERATIONS[node.op].elementwise or all(arg.op != "expand" for arg in node.args):
        return None
    args = tuple(arg.args[0] if arg.op == "expand" else arg for arg in node.args)
    shape: ir.Shape = ()
    for arg in args:
        shape = ir.broadcast(shape, arg.shape)
    return ir.expand(Node(node.op, args, shape, node.dtype, node.place, node.params), node.shape)


def _gather_first(node: Node, dense: bool) -> Node | None:
    """Work that is nearly free on the edges is done there, which saves a pass over the nodes and its buffer."""
    if node.op != "gather":
        return None
    x = node.args[0]
    if x.op == "spread":
        return ir.spread(x.args[0], EDGE)
    widened = x.op == "cast" and x.args[0].op == "input"
    scaled = x.op == "mul" and _is_input(x.args[0]) and x.args[1].size == 1 < x.size and _holds_no_reduce(x.args[1])
    is_cheap_view = x.op in VIEWS and (x.op != "permute" or x.size <= WIDEST_TRANSPOSE)
    if is_cheap_view or widened or (scaled and not dense):
        args = tuple(arg if arg.place is SHARED else ir.gather(arg) for arg in x.args)
        return Node(x.op, args, x.shape, x.dtype, EDGE, x.params)
    return _unmasked(x, EDGE)  # an edge's endpoint has an edge


def _is_input(node: Node) -> bool:
    return _is_input(node.args[1]) if ir.is_masked(node) else node.op == "input"


def _holds_no_reduce(node: Node) -> bool:
    return all(step.op != "reduce" for step in ir.walk([node]))
