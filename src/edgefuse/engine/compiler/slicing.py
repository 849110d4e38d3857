"""Of a value on the edges that is read only in slices, compute only the features that they cover.

A filter network often makes the weights of all layers at once, and each step reads a part.
"""

from collections.abc import Sequence

from edgefuse.engine.compiler import ir
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.compiler.operations import OPERATIONS
from edgefuse.engine.topology import EDGE


def compute_only_what_is_read(outputs: Sequence[Node]) -> list[Node]:
    order = ir.walk(outputs)
    read = {node: _whole(node) for node in outputs}  # along the last axis
    for node in reversed(order):
        if not _can_be_cut(node):
            read[node] = _whole(node)
        for arg in node.args:
            wanted = _wanted_of(arg, node, read[node])
            before = read.get(arg, wanted)
            read[arg] = range(min(before.start, wanted.start), max(before.stop, wanted.stop))
    if all(read[node] == _whole(node) or node.op in ("narrow", "reshape") for node in order):
        return list(outputs)

    built: dict[Node, Node] = {}

    def part(node: Node, wanted: range) -> Node:
        return ir.narrow(built[node], -1, wanted.start - read[node].start, len(wanted)) if node.shape else built[node]

    for node in order:
        own, args = read[node], [part(arg, _wanted_of(arg, node, read[node])) for arg in node.args]
        if _cuts_the_last_axis(node):
            built[node] = args[0]
        elif own == _whole(node):
            built[node] = node.with_args(args)
        elif node.op == "linear":
            built[node] = ir.linear(args[0], ir.narrow(args[1], 0, own.start, len(own)))
        else:
            built[node] = Node(
                node.op, tuple(args), ir.resized(node.shape, -1, len(own)), node.dtype, EDGE, node.params
            )
    return [built[node] for node in outputs]


def _whole(node: Node) -> range:
    return range(node.shape[-1] if node.shape else 1)


def _cuts_the_last_axis(node: Node) -> bool:
    return node.op == "narrow" and node.place is EDGE and node.params[0] == len(node.shape) - 1


def _can_be_cut(node: Node) -> bool:
    keeps_the_last_axis = node.op in ("reshape", "narrow") and node.args[0].shape[-1:] == node.shape[-1:]
    is_by_feature = OPERATIONS[node.op].elementwise or node.op == "linear" or keeps_the_last_axis
    return node.place is EDGE and (is_by_feature or _cuts_the_last_axis(node))


def _wanted_of(arg: Node, node: Node, own: range) -> range:
    if _cuts_the_last_axis(node):
        return range(node.params[1] + own.start, node.params[1] + own.stop)
    return own if _can_be_cut(node) and node.op != "linear" and _whole(arg) == _whole(node) else _whole(arg)
