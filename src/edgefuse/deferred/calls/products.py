"""Matrix products: by a shared weight, between two rows of an edge, or by a weight that an index picks."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from edgefuse.compiler import ir
from edgefuse.compiler.ir import Node
from edgefuse.deferred.calls.registry import floating, records
from edgefuse.deferred.modes import Unsupported
from edgefuse.deferred.recording import Recorded, Recording
from edgefuse.topology import EDGE, SHARED

LARGEST_TABLE = 1 << 21  # elements; a table's gradient is summed in one copy per chunk of edges


def _one_precision(r: Recording, nodes: Sequence[Node]) -> list[Node]:
    device = r.topology.device.type
    if torch.is_autocast_enabled(device):
        nodes = [
            x if x.dtype == torch.float64 else ir.cast(floating(x), torch.get_autocast_dtype(device)) for x in nodes
        ]
    if len({floating(x).dtype for x in nodes}) > 1:
        raise Unsupported("it mixes precisions")
    return list(nodes)


def _times_weight(r: Recording, x: Node, weight: Node) -> Node:
    """x times the transpose of a weight [m, k], or times a vector [k]."""
    r.axis(x, -1)
    if len(weight.shape) == 1:
        return ir.reshape(ir.linear(x, ir.reshape(weight, (1, *weight.shape))), x.shape[:-1])
    return ir.linear(x, weight)


@records("linear")
def _linear(r: Recording, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Node:
    x, matrix, *shift = _one_precision(r, [r.own(input), *(r.shared(t) for t in (weight, bias) if t is not None)])
    product = _times_weight(r, x, matrix)
    if shift and shift[0].shape != product.shape[-1:]:
        raise Unsupported("its bias is not a vector")
    return product + shift[0] if shift else product


@records("matmul", "__matmul__")
def _matmul(r: Recording, input: Tensor, other: Tensor) -> Node:
    if not isinstance(other, Recorded) and other.dim() <= 2:
        x, weight = _one_precision(r, [r.own(input), r.shared(other)])
        return _times_weight(r, x, ir.transpose(weight) if other.dim() == 2 else weight)
    left, right = _one_precision(r, r.aligned([input, other]))
    for x in (left, right):
        if x.place is not SHARED:
            r.axis(x, -2)
    return ir.matmul(left, right)


records("__rmatmul__")(lambda r, x, other: _matmul(r, other, x))


def _of_rank(ranks: tuple[int, int], r: Recording, left: Tensor, right: Tensor) -> Node:
    if (left.dim(), right.dim()) != ranks or (ranks[0] == 3 and left.shape[0] != right.shape[0]):
        raise Unsupported("its shapes don't match")
    return _matmul(r, left, right)


for _name, _ranks in (("mm", (2, 2)), ("mv", (2, 1)), ("bmm", (3, 3))):
    records(_name)(functools.partial(_of_rank, _ranks))


@records("einsum")
def _einsum(r: Recording, equation: str, *operands: Any) -> Node:
    tensors = operands[0] if isinstance(operands[0], list | tuple) else operands
    inputs, output = equation.replace(" ", "").split("->")
    terms = inputs.split(",")
    row, output = output[0], output[1:]
    malformed = any(len(set(term)) != len(term) or len(term) != x.dim() for term, x in zip(terms, tensors, strict=True))
    if malformed or "." in equation or len(terms) > 2 or any(row in term[1:] for term in terms) or row not in inputs:
        raise Unsupported("only products of up to two operands, with the rows first, fuse")
    with_rows = [x for term, x in zip(terms, tensors, strict=True) if term[:1] == row]
    place = next((r.own(x).place for x in with_rows if isinstance(x, Recorded)), None)
    if place is None or any(x.shape[0] != with_rows[0].shape[0] for x in with_rows):
        raise Unsupported("its rows are not those of the graph")
    if not all(isinstance(x, Recorded) for x in with_rows) and (r.mailbox or place is not EDGE):
        raise Unsupported("an operand doesn't line up with the rows")
    nodes = [r.aligned([x])[0] if term[:1] == row else r.shared(x) for term, x in zip(terms, tensors, strict=True)]
    nodes, terms = _one_precision(r, nodes) if len(nodes) > 1 else nodes, [term.removeprefix(row) for term in terms]
    degrees = {term[0] for term, x in zip(terms, nodes, strict=True) if r.is_degree(x, 0)}
    if len(degrees) > 1 or not degrees.isdisjoint(output[1:]):
        raise Unsupported("it works by position in the mailbox")
    return _contract(r, list(zip(terms, nodes, strict=True)), output, "".join(degrees))


def _contract(r: Recording, factors: list[tuple[str, Node]], output: str, degree: str) -> Node:
    def arranged(term: str, x: Node, labels: str, shape: ir.Shape | None = None) -> Node:
        lengths = tuple(x.shape[term.index(label)] if label in term else 1 for label in labels)
        return ir.reshape(ir.permute(x, [term.index(label) for label in labels if label in term]), shape or lengths)

    def size(labels: str) -> int:
        return functools.reduce(int.__mul__, (lengths[label] for label in labels), 1)

    lengths = {label: n for term, x in factors for label, n in sorted(zip(term, x.shape, strict=True))}
    summed = "".join(label for label in lengths if label not in output and label not in degree)
    if len(factors) == 2 and summed and not degree and all(label in term for label in summed for term, _ in factors):
        # A true matrix product, which the rewrites know and BLAS may do.
        (left_term, left), (right_term, right) = sorted(factors, key=lambda factor: factor[1].place is SHARED)
        batch = "".join(label for label in output if label in left_term and label in right_term)
        rows, columns = ("".join(c for c in output if c in term and c not in batch) for term in (left_term, right_term))
        stacked = (size(batch),) if batch else ()
        left = arranged(left_term, left, batch + rows + summed, (*stacked, size(rows), size(summed)))
        right = arranged(right_term, right, batch + summed + columns, (*stacked, size(summed), size(columns)))
        product = (
            ir.linear(left, ir.transpose(right)) if right.place is SHARED and not batch else ir.matmul(left, right)
        )
        labels = batch + rows + columns
        return arranged(labels, ir.reshape(product, tuple(lengths[label] for label in labels)), output)
    labels = degree + output.removeprefix(degree) + summed
    product = functools.reduce(Node.__mul__, [arranged(term, x, labels) for term, x in factors])
    if degree and product.shape[0] != 1:
        raise Unsupported("it depends on the number of messages")
    axes = [axis for axis, label in enumerate(labels) if label not in output][::-1]
    return ir.reshape(
        r.collapse("sum", floating(product), axes), tuple(product.shape[labels.index(label)] for label in output)
    )


@records("__getitem__", among=(Tensor,))
def look_up(r: Recording, table: Tensor, index: Any) -> Node:
    """Rows of a small shared table, such as one weight matrix per edge type."""
    if not isinstance(index, Recorded) or index.dim() != 1 or index.dtype not in (torch.int32, torch.int64):
        raise Unsupported("it indexes by a tensor")
    if table.numel() > LARGEST_TABLE or table.dim() == 0:
        raise Unsupported("its table is too large")
    entries, position = r.shared(table), r.own(index)
    held = next(
        node for node in reversed(ir.walk([position])) if node.op not in ("alias", "detach", "gather", "reshape")
    )
    if held.op != "input" or position.place is not EDGE:
        raise Unsupported("its index is computed on the edges")
    # Kernels trust the index, so they get a copy that nobody can change after it has been checked.
    ids = r.bindings[held].clone()
    if ids.numel() and not 0 <= int(ids.min()) <= int(ids.max()) < len(table):
        raise Unsupported("its index is negative or out of range")
    checked = ir.input_like(held)
    r.bindings[checked] = ids
    return ir.pick(entries, ir.transform([position], known={held: checked})[0])


@records("index_select")
def _index_select(r: Recording, input: Tensor, dim: int, index: Tensor) -> Node:
    if dim != 0:
        raise Unsupported("it indexes by a tensor")
    return look_up(r, input, index)


@records("embedding", among=(torch.nn.functional,))
def _embedding(
    r: Recording, input: Tensor, weight: Tensor, padding_idx: Any = None, max_norm: Any = None, **options: Any
) -> Node:
    if padding_idx is not None or max_norm is not None or options.get("scale_grad_by_freq") or options.get("sparse"):
        raise Unsupported("it takes options")
    return look_up(r, weight, input)
