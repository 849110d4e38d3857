"""Rewrites before differentiation, which move work from the edges to the nodes."""

from collections.abc import Sequence
from functools import partial

import torch

from edgefuse.engine.compiler import ir
from edgefuse.engine.compiler.formulas import masked_on_isolated_nodes
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.compiler.linearity import is_sum_onto_nodes, move_products_after_sums, rearranged_from
from edgefuse.engine.compiler.operations import OPERATIONS, VIEWS
from edgefuse.engine.topology import EDGE, SHARED, SOURCE, TARGET, Place


def move_work_to_endpoints(outputs: Sequence[Node], dense: bool) -> list[Node]:
    """Work that reads one endpoint is done before the gather. Its gradient is then summed first and scaled after."""
    return ir.transform(ir.transform(outputs, split_linear_of_cat), partial(hoist_onto_nodes, dense=dense))


def move_work_after_sums(outputs: Sequence[Node]) -> list[Node]:
    """A factor that a node's messages share is applied once, to their sum."""
    return move_products_after_sums(ir.transform(outputs, normalise_after_sum))


def apply_small_weights_in_kernels(outputs: Sequence[Node], limit: int) -> list[Node]:
    """Products on the edges by weights of up to `limit` elements don't go to BLAS."""

    def in_kernel(node: Node) -> Node:
        if node.op != "linear" or node.place is not EDGE or node.args[1].size > limit:
            return node
        x, weight = node.args
        rows = ir.reshape(x, (x.size // x.shape[-1], x.shape[-1]))
        return ir.reshape(ir.matmul(rows, ir.transpose(weight)), node.shape)

    return ir.transform(outputs, in_kernel)


def compute_in_float32(outputs: Sequence[Node]) -> list[Node]:
    """Half precision is for storage: only inputs, outputs and explicit casts round to it."""

    def widen(node: Node) -> Node:
        if node.op == "cast" and (node.params or node.dtype == node.args[0].dtype):
            return node.args[0]  # it is nominal, or its argument has been widened
        if node.dtype not in ir.HALVES:
            return node
        if node.op in (*ir.BOUND, "cast"):
            return ir.cast(node, torch.float32)
        return Node(node.op, node.args, node.shape, torch.float32, node.place, node.params)

    return [ir.cast(wide, output.dtype) for wide, output in zip(ir.transform(outputs, widen), outputs, strict=True)]


def split_linear_of_cat(node: Node) -> Node:
    """W(a ‖ b) = W₁a + W₂b, which lets a part that reads one endpoint be hoisted.

    W(a − b) is left alone: Wa − Wb loses the digits that a and b share.
    """
    if node.op != "linear" or node.place is not EDGE:
        return node
    joined, weight = node.args
    casts, leading = [], joined.shape[:-1]
    while joined.op == "cast" or (joined.op == "reshape" and joined.args[0].shape[-1:] == joined.shape[-1:]):
        casts += [joined.dtype] * (joined.op == "cast")  # as autocast leaves them
        joined = joined.args[0]
    if joined.op != "cat" or joined.params[0] != len(joined.shape) - 1 or not any(map(_only_endpoint, joined.args)):
        return node
    products = []
    for part, columns in zip(joined.args, ir.split_like(weight, joined.args, -1), strict=True):
        part = ir.reshape(part, (*leading, part.shape[-1]))
        for dtype in reversed(casts):
            part = ir.cast(part, dtype)
        products.append(split_linear_of_cat(ir.linear(ir.spread(part, EDGE), columns)))
    return sum(products[1:], products[0])


def hoist_onto_nodes(node: Node, dense: bool) -> Node:
    """Costly work that reads one endpoint is done once per node. If the graph is `dense`, so is merging two rows.

    Nodes that no edge reads were never part of the computation, and may hold anything. Masking whatever enters the
    hoisted work keeps their NaNs out of every gradient.
    """
    if node.op == "contract" and node.place is EDGE:  # its operands are often transposed first
        node = node.with_args([_hoisted(arg) if rearranged_from(arg) else arg for arg in node.args])
    worthwhile = node.op in ("linear", "contract") or OPERATIONS[node.op].costly or (dense and _merges_rows(node))
    return _hoisted(node) if worthwhile else node


def _hoisted(node: Node) -> Node:
    side = _only_endpoint(node) if node.place is EDGE else None
    if side is None:
        return node
    lifted: dict[Node, Node] = {}
    for step in _edge_work(node):
        if step.op == "gather":
            lifted[step] = ir.zero_if_isolated(step.args[0])
        elif step.op == "lookup":
            return node
        elif step.place is EDGE:
            args = tuple(lifted.get(arg, arg) for arg in step.args)
            lifted[step] = masked_on_isolated_nodes(Node(step.op, args, step.shape, step.dtype, side, step.params))
    return ir.gather(lifted[node])


def _merges_rows(node: Node) -> bool:
    """Whether the edges could gather this one row in place of several, none of them wider."""
    gathered = [step for step in _edge_work(node) if step.op == "gather"] if OPERATIONS[node.op].elementwise else []
    return len(gathered) > 1 and node.dtype.is_floating_point and node.size <= max(step.size for step in gathered)


def normalise_after_sum(node: Node) -> Node:
    """Σ (p / Σp) x = (Σ p x) / Σp for softmax weights, so that both sums share one loop over the edges.

    Σp is at least 1 wherever there is an edge, so this can't hide or make a division by zero. Its derivative needs no
    extra loop either: the softmax's correction term becomes a product of two rows on the node.
    """
    found = _pull_out_softmax_total(node.args[0], node.place) if is_sum_onto_nodes(node) else None
    if found is None:
        return node
    rest, total = found
    return ir.reduce("sum", rest, node.place) / total


def _pull_out_softmax_total(node: Node, side: Place, depth: int = 8) -> tuple[Node, Node] | None:
    """The depth is bounded because repeated squaring has exponentially many paths."""
    if node.op == "div" and node.args[1].op == "gather":
        weights, total = node.args[0], node.args[1].args[0]
        if total.op == "reduce" and total.place is side and total.args[0] is weights and _is_shifted_exp(weights):
            return weights, total + ir.cast(ir.degree(side).equals(0), total.dtype)
    if node.op == "mul" or node.op in VIEWS:
        for position, arg in enumerate(node.args):
            if depth and (found := _pull_out_softmax_total(arg, side, depth - 1)):
                rest, total = found
                if node.op != "mul":
                    total = Node(node.op, (ir.expand(total, arg.shape),), node.shape, node.dtype, side, node.params)
                return node.with_args([*node.args[:position], rest, *node.args[position + 1 :]]), total
    return None


def _is_shifted_exp(node: Node) -> bool:
    """Whether this is exp(s − max s) over each node's edges."""
    if node.op != "exp" or node.args[0].op != "sub":
        return False
    scores, peak = node.args[0].args
    while peak.op in ("gather", "detach"):
        peak = peak.args[0]
    return peak.op == "reduce" and peak.params[0] == "max" and peak.args[0] is scores


def _edge_work(node: Node) -> list[Node]:
    """The nodes on the way to this one, back to where rows are gathered or shared values come in."""
    return ir.walk([node], stop={step for step in ir.walk([node]) if step.op == "gather" or step.place is not EDGE})


def _only_endpoint(node: Node) -> Place | None:
    """The one endpoint that a value on the edges is a function of, if there is one."""
    reads = {
        step.args[0].place if step.op == "gather" else step.place
        for step in _edge_work(node)
        if step.op == "gather" or not step.args
    } - {SHARED}
    return reads.pop() if reads in ({SOURCE}, {TARGET}) else None
