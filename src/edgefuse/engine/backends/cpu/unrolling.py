"""Unrolling: an iteration takes several edges of a node, so that narrow values such as attention scores share a vector.

Those edges become one more leading feature axis. Each value holds as many of them as fit in one vector, so it is a
list of groups: one group for a score, one per edge for a wide row.
"""

from collections.abc import Container

from edgefuse.engine.compiler import ir
from edgefuse.engine.compiler.ir import Node, power_of_two
from edgefuse.engine.compiler.operations import OPERATIONS
from edgefuse.engine.compiler.recursion import deeply_recursive


class Unrolled:
    def __init__(self, edges: int, per_edge: Container[Node], width: int | None = None) -> None:
        """Without the `width` of a vector to fit into, every value is one group."""
        self.edges, self._width, self._per_edge = edges, width, per_edge
        self._groups: dict[tuple[Node, int], list[Node]] = {}
        self._natural: dict[Node, int] = {}

    def packing(self, node: Node) -> int:
        """How many edges one group of this value holds."""
        return min(self.edges, max(self._width // power_of_two(node.size), 1)) if self._width else self.edges

    def leaves(self, node: Node, packing: int) -> list[Node]:
        """New inputs to stand for a value that the caller will bind, `packing` edges in each."""
        self._natural[node] = packing
        leaves = [ir.input_((packing, *node.shape), node.dtype, node.place) for _ in range(self.edges // packing)]
        return self._groups.setdefault((node, packing), leaves)

    def groups(self, node: Node, packing: int | None = None) -> list[Node]:
        """The value for each `packing` of the iteration's edges in turn, with shape [packing, ...]."""
        packing = packing or self.packing(node)
        if (node, packing) not in self._groups:
            self._groups[node, packing] = self._regrouped(node, packing)
        return self._groups[node, packing]

    @deeply_recursive
    def _regrouped(self, node: Node, packing: int) -> list[Node]:
        if node not in self._per_edge:
            return [ir.expand(ir.reshape(node, (1, *node.shape)), (packing, *node.shape))] * (self.edges // packing)
        if node.op in ("gather", "clone"):
            return self.groups(node.args[0], packing)
        if node.op == "reshape":
            return [ir.reshape(group, (packing, *node.shape)) for group in self.groups(node.args[0], packing)]
        natural = self._natural.get(node) or self.packing(node)
        if packing == natural:
            operands = [self._operand(node, arg, packing) for arg in node.args]
            return [_over_edges(node, args, packing) for args in zip(*operands, strict=True)]
        groups = self.groups(node, natural)
        if packing < natural:
            return [ir.narrow(group, 0, start, packing) for group in groups for start in range(0, natural, packing)]
        step = packing // natural
        return [ir.cat(groups[start : start + step], 0) for start in range(0, len(groups), step)]

    def _operand(self, node: Node, arg: Node, packing: int) -> list[Node]:
        broadcasts = OPERATIONS[node.op].elementwise or node.op == "expand"
        if arg not in self._per_edge and (broadcasts or node.op == "lookup"):
            return [arg] * (self.edges // packing)
        shape = ir.padded(arg.shape, len(node.shape)) if broadcasts else arg.shape
        return [ir.reshape(group, (packing, *shape)) for group in self.groups(arg, packing)]


def _over_edges(node: Node, args: tuple[Node, ...], packing: int) -> Node:
    """The same operation with a new first axis."""
    params = node.params
    if node.op == "permute":
        params = (0, *(axis + 1 for axis in params))
    elif node.op in ("narrow", "cat"):
        params = (params[0] + 1, *params[1:])
    elif node.op == "fold":
        params = (*params[:2], params[2] + 1)
    return Node(node.op, args, (packing, *node.shape), node.dtype, node.place, params)
