"""Reverse-mode differentiation. A gradient is an expression like any other, so it can be differentiated again."""

from collections import defaultdict
from collections.abc import Sequence

from edgefuse.engine.compiler import ir
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.compiler.operations import OPERATIONS, among_zeros, sum_to_shape
from edgefuse.engine.topology import SHARED


def differentiate(
    outputs: Sequence[Node], cotangents: Sequence[Node | None], variables: Sequence[Node]
) -> list[Node | None]:
    """The gradient for each variable, or None if none reaches it. Gradients stop at a variable."""
    stops = set(variables)
    order = ir.walk(outputs, stop=stops)
    active = differentiable(order, stops)
    gradients: dict[Node, Node] = {}

    def accumulate(node: Node, gradient: Node | None) -> None:
        if gradient is not None and node in active:
            gradient = _fit(gradient, node)
            gradients[node] = gradients[node] + gradient if node in gradients else gradient

    for output, cotangent in zip(outputs, cotangents, strict=True):
        accumulate(output, cotangent)
    slices: dict[Node, list[Node]] = defaultdict(list)  # those of each node that have a gradient
    for node in reversed(order):
        for group in _side_by_side(slices.pop(node, [])):
            axis = group[0].params[0]
            accumulate(node, among_zeros({part.params[1]: gradients[part] for part in group}, axis, node.shape[axis]))
        derivative = OPERATIONS[node.op].derivative
        if not derivative or node not in gradients or node in stops:
            continue
        if node.op == "narrow":
            slices[node.args[0]].append(node)
        else:
            for arg, gradient in zip(node.args, derivative(gradients[node], node, *node.args), strict=True):
                accumulate(arg, gradient)
    return [gradients.get(variable) for variable in variables]


def _side_by_side(slices: Sequence[Node]) -> list[list[Node]]:
    """Groups that don't overlap. Their gradients are joined, which is cheaper than padding each and adding them up."""
    groups: list[list[Node]] = []
    for part in sorted(slices, key=lambda part: part.params):
        axis, start = part.params
        fitting = (own for own in groups if own[-1].params[0] == axis and _end_of(own[-1]) <= start)
        if group := next(fitting, None):
            group.append(part)
        else:
            groups.append([part])
    return groups


def _end_of(part: Node) -> int:
    axis, start = part.params
    return start + part.shape[axis]


def differentiable(order: Sequence[Node], variables: set[Node]) -> set[Node]:
    """The nodes, given in walking order, whose gradient reaches a variable."""
    active = set(variables)
    for node in order:
        if node.dtype.is_floating_point and OPERATIONS[node.op].derivative and not active.isdisjoint(node.args):
            active.add(node)
    return active


def _fit(gradient: Node, node: Node) -> Node:
    """Give a gradient its node's shape and place."""
    if node.place is SHARED and gradient.place is not SHARED:
        return ir.reduce("sum", sum_to_shape(gradient, node.shape), SHARED)
    return ir.spread(sum_to_shape(gradient, node.shape), node.place)
