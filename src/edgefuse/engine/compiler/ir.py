"""The intermediate representation: immutable nodes that know where their rows live.

A node's shape leaves out the row axis, so nothing here depends on the size of a graph. The functions below are the
only way to make nodes, and each is the shape rule of its operation.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from typing import Any

import torch

from edgefuse.engine.compiler.polynomials import Polynomial
from edgefuse.engine.topology import EDGE, SHARED, Place

Shape = tuple[int, ...]

# An input is a tensor and a number is a Python scalar. Both are bound at run time, so neither is part of a kernel.
BOUND = ("input", "number")
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
HALVES = (torch.float16, torch.bfloat16)


class Node:
    """One operation on other nodes. Nodes compare by identity; arithmetic on them builds new ones."""

    __slots__ = ("args", "dtype", "op", "params", "place", "shape")

    def __init__(
        self,
        op: str,
        args: tuple[Node, ...],
        shape: Shape,
        dtype: torch.dtype,
        place: Place,
        params: tuple[Any, ...] = (),
    ) -> None:
        self.op, self.args, self.params = op, args, params
        self.shape, self.dtype, self.place = shape, dtype, place

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def with_args(self, args: Sequence[Node]) -> Node:
        """The same operation on other nodes of the same shapes."""
        args = tuple(args)
        return self if args == self.args else Node(self.op, args, self.shape, self.dtype, self.place, self.params)

    def __repr__(self) -> str:
        return f"{self.op}{list(self.params) or ''}: {self.place.name.lower()} {self.shape} {self.dtype}"

    def __add__(self, other: Operand) -> Node:
        return apply("add", self, other)

    def __sub__(self, other: Operand) -> Node:
        return apply("sub", self, other)

    def __rsub__(self, other: float) -> Node:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Node:
        return apply("mul", self, other)

    def __truediv__(self, other: Operand) -> Node:
        return apply("div", self, other)

    def __rtruediv__(self, other: float) -> Node:
        return apply("div", other, self)

    def __neg__(self) -> Node:
        return apply("neg", self)

    def __lt__(self, other: Operand) -> Node:
        return apply("lt", self, other)

    def __le__(self, other: Operand) -> Node:
        return apply("le", self, other)

    def __gt__(self, other: Operand) -> Node:
        return apply("gt", self, other)

    def __ge__(self, other: Operand) -> Node:
        return apply("ge", self, other)

    def __and__(self, other: Operand) -> Node:
        return apply("bitwise_and", self, other)

    def __or__(self, other: Operand) -> Node:
        return apply("bitwise_or", self, other)

    def __xor__(self, other: Operand) -> Node:
        return apply("bitwise_xor", self, other)

    def equals(self, other: Operand) -> Node:
        return apply("eq", self, other)

    def isnan(self) -> Node:
        return apply("ne", self, self)

    __radd__, __rmul__ = __add__, __mul__


Operand = Node | float


# Leaves


def input_(shape: Shape, dtype: torch.dtype, place: Place) -> Node:
    return Node("input", (), shape, dtype, place)


def input_with_rows(tensor: torch.Tensor, place: Place) -> Node:
    """For a tensor whose first axis holds the rows of that place."""
    return input_(tuple(tensor.shape)[1:], tensor.dtype, place)


def input_like(node: Node) -> Node:
    return input_(node.shape, node.dtype, node.place)


def number(dtype: torch.dtype) -> Node:
    return Node("number", (), (), dtype, SHARED)


def constant(value: float, dtype: torch.dtype) -> Node:
    return Node("constant", (), (), dtype, SHARED, (value,))


def degree(side: Place) -> Node:
    return Node("degree", (), (), torch.int64, side)


def row_id(place: Place) -> Node:
    """The id of each edge or node."""
    return Node("row_id", (), (), torch.int64, place)


def iota(shape: Shape, dtype: torch.dtype = torch.int64) -> Node:
    """Each element's position in the flattened shape."""
    return Node("iota", (), shape, dtype, SHARED)


# Elementwise operations. Shapes broadcast and places meet; dtypes must already agree.


def apply(op: str, *operands: Operand) -> Node:
    dtype = next(operand.dtype for operand in operands if isinstance(operand, Node))
    return _elementwise(op, _nodes(operands, dtype), torch.bool if op in COMPARISONS else dtype)


def where(condition: Node, chosen: Operand, otherwise: Operand) -> Node:
    dtype = next(operand.dtype for operand in (chosen, otherwise) if isinstance(operand, Node))
    return _elementwise("where", (condition, *_nodes((chosen, otherwise), dtype)), dtype)


def cast(x: Node, dtype: torch.dtype) -> Node:
    return x if x.dtype == dtype else Node("cast", (x,), x.shape, dtype, x.place)


def nominal_cast(x: Node, dtype: torch.dtype) -> Node:
    """A cast that doesn't round to half precision, for counts and scalars that PyTorch keeps in float32."""
    if dtype not in HALVES or x.dtype == dtype:
        return cast(x, dtype)
    return Node("cast", (cast(x, torch.float32),), x.shape, dtype, x.place, ("nominal",))


def detach(x: Node) -> Node:
    return apply("detach", x)


def under_grad_mode(x: Node) -> Node:
    """Detached, if gradients are off now."""
    return x if torch.is_grad_enabled() else detach(x)


def alias(x: Node) -> Node:
    """The same value as a node of its own, at which a gradient can be asked for."""
    return Node("alias", (x,), x.shape, x.dtype, x.place)


def zero_if_isolated(x: Node) -> Node:
    """Zero on the nodes that no edge touches. It selects, so that their NaNs reach neither values nor gradients."""
    return x if is_masked(x) else where(degree(x.place) > 0, x, 0)


def is_masked(x: Node) -> bool:
    """Whether `zero_if_isolated` made this."""
    test = x.args[0] if x.op == "where" else x
    return test is not x and test.op == "gt" and test.args[0].op == "degree" and test.args[1].params == (0,)


def _nodes(operands: Iterable[Operand], dtype: torch.dtype) -> tuple[Node, ...]:
    return tuple([operand if isinstance(operand, Node) else constant(operand, dtype) for operand in operands])


def _elementwise(op: str, args: tuple[Node, ...], dtype: torch.dtype) -> Node:
    shape = args[0].shape
    for arg in args[1:]:
        shape = broadcast(shape, arg.shape)
    args, place = _meet(args)
    return Node(op, args, shape, dtype, place)


def _meet(args: tuple[Node, ...]) -> tuple[tuple[Node, ...], Place]:
    """A shared value meets any other where that lives. Rows of different places meet on the edges."""
    places = {arg.place for arg in args if arg.place is not SHARED}
    if len(places) < 2:
        return args, places.pop() if places else SHARED
    return tuple([arg if arg.place in (SHARED, EDGE) else gather(arg) for arg in args]), EDGE


def broadcast(first: Shape, second: Shape) -> Shape:
    if first == second or not second:
        return first
    rank = max(len(first), len(second))
    pairs = list(zip(padded(first, rank), padded(second, rank), strict=True))
    if any(a != b and a != 1 and b != 1 for a, b in pairs):
        raise ValueError(f"shapes {first} and {second} do not broadcast")
    return tuple([a if b == 1 else b for a, b in pairs])


def padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def power_of_two(length: int) -> int:
    """The least that is no smaller than `length`."""
    return 1 << (length - 1).bit_length()


# Moving between places


def placed(node: Node, place: Place) -> Node:
    """The same operation for the rows of another place, to which its arguments have been moved already."""
    return Node(node.op, node.args, node.shape, node.dtype, place, node.params)


def gather(x: Node) -> Node:
    """Each edge reads the row of its source or of its target, whichever x lives on."""
    return Node("gather", (x,), x.shape, x.dtype, EDGE)


def spread(x: Node, place: Place) -> Node:
    """Repeat a shared value for every row of a place, or a node's row for each of its edges."""
    if x.place is place:
        return x
    return Node("spread", (x,), x.shape, x.dtype, place) if x.place is SHARED else gather(x)


def reduce(kind: str, x: Node, onto: Place, ties: str = "share") -> Node:
    """Sum, prod, max or min of edges onto one endpoint, or the sum of any rows onto SHARED.

    A node without edges gets the identity. Tied extremes "share" the gradient, or the "first" takes it.
    """
    return Node("reduce", (x,), x.shape, x.dtype, onto, (kind, ties))


def lookup(table: Node, index: Node) -> Node:
    """For each row, the entry of a shared table that its index, a scalar known to be in range, names."""
    return Node("lookup", (table, index), table.shape[1:], table.dtype, index.place)


def table_sum(x: Node, index: Node, entries: int) -> Node:
    """The shared table whose entries sum the rows that name them: the transpose of `lookup`."""
    return Node("table_sum", (x, index), (entries, *x.shape), x.dtype, SHARED)


# Within a row


def fold(kind: str, x: Node, axis: int, ties: str = "share") -> Node:
    """Reduce one feature axis, which stays with length 1."""
    if x.shape[axis] == 1:
        return x
    return Node("fold", (x,), resized(x.shape, axis, 1), x.dtype, x.place, (kind, ties, axis % len(x.shape)))


def reshape(x: Node, shape: Shape) -> Node:
    if math.prod(shape) != x.size:
        raise ValueError(f"cannot reshape {x.shape} to {shape}")
    if x.op == "reshape":
        x = x.args[0]
    return x if x.shape == shape else Node("reshape", (x,), shape, x.dtype, x.place)


def expand(x: Node, shape: Shape) -> Node:
    if broadcast(x.shape, shape) != shape:
        raise ValueError(f"cannot expand {x.shape} to {shape}")
    return x if x.shape == shape else Node("expand", (x,), shape, x.dtype, x.place)


def permute(x: Node, order: Sequence[int]) -> Node:
    shape = tuple(x.shape[axis] for axis in order)
    moving = [axis for axis in order if x.shape[axis] > 1]
    if moving == sorted(moving):
        return reshape(x, shape)
    if x.op == "permute":
        return permute(x.args[0], [x.params[axis] for axis in order])
    return Node("permute", (x,), shape, x.dtype, x.place, tuple(order))


def transpose(x: Node) -> Node:
    """Swap the last two axes."""
    *batch, rows, columns = range(len(x.shape))
    return permute(x, (*batch, columns, rows))


def narrow(x: Node, axis: int, start: int, length: int) -> Node:
    if length == x.shape[axis]:
        return x
    return Node("narrow", (x,), resized(x.shape, axis, length), x.dtype, x.place, (axis % len(x.shape), start))


def cat(parts: Sequence[Node], axis: int) -> Node:
    if len({resized(part.shape, axis, 0) for part in parts}) != 1:
        raise ValueError(f"cannot join shapes {[part.shape for part in parts]}")
    if len(parts) == 1:
        return parts[0]
    shape = resized(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    args, place = _meet(tuple(parts))
    return Node("cat", args, shape, parts[0].dtype, place, (axis % len(shape),))


def split_like(x: Node, parts: Sequence[Node], axis: int) -> list[Node]:
    """Cut x along an axis at the places where `parts` would be joined."""
    lengths = [part.shape[axis] for part in parts]
    return [narrow(x, axis, sum(lengths[:i]), length) for i, length in enumerate(lengths)]


def chunks(x: Node, axis: int, count: int) -> list[Node]:
    length, rest = divmod(x.shape[axis], count)
    if rest:
        raise ValueError(f"cannot cut {x.shape[axis]} elements into {count} equal parts")
    return [narrow(x, axis, i * length, length) for i in range(count)]


def zeros_along(x: Node, axis: int, length: int) -> Node:
    return expand(constant(0, x.dtype), resized(x.shape, axis, length))


def resized(shape: Shape, axis: int, length: int) -> Shape:
    axis %= len(shape)
    return (*shape[:axis], length, *shape[axis + 1 :])


# Matrix products. `linear` and `outer` go to BLAS; `matmul` runs inside a kernel.


def linear(x: Node, weight: Node) -> Node:
    """x [..., k] times the transpose of a shared weight [m, k]."""
    if len(weight.shape) != 2 or x.shape[-1:] != weight.shape[1:] or weight.place is not SHARED:
        raise ValueError(f"cannot apply a weight {weight.shape} to {x.shape}")
    return Node("linear", (x, weight), (*x.shape[:-1], weight.shape[0]), x.dtype, x.place)


def outer(left: Node, right: Node) -> Node:
    """The sum over all rows of left [..., m] times right [..., k]: a weight's gradient [m, k]."""
    return Node("outer", (left, right), (left.shape[-1], right.shape[-1]), left.dtype, SHARED)


def matmul(left: Node, right: Node) -> Node:
    """A product of two small matrices in every row: [..., n, k] by [..., k, m]."""
    if left.shape[-1] != right.shape[-2]:
        raise ValueError(f"cannot multiply matrices {left.shape} and {right.shape}")
    shape = (*broadcast(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1])
    args, place = _meet((left, right))
    return Node("matmul", args, shape, left.dtype, place)


def contract(polynomial: Polynomial, operands: Sequence[Node]) -> Node:
    """A polynomial of operands [components, channels or 1], for each channel: [its own components, channels]."""
    channels = max(x.shape[-1] for x in operands)
    if any(len(x.shape) != 2 or x.shape[-1] not in (1, channels) for x in operands):
        raise ValueError(f"cannot contract shapes {[x.shape for x in operands]}")
    shape, used = (polynomial.components, channels), list(dict.fromkeys(operands[i] for i in polynomial.operands))
    if not used:
        return spread(expand(constant(0, operands[0].dtype), shape), _meet(tuple(operands))[1])
    polynomial = polynomial.renumbered(tuple([used.index(x) if x in used else -1 for x in operands]))
    args, place = _meet(tuple(used))
    own = polynomial.components, max(x.shape[-1] for x in args)
    return expand(Node("contract", args, own, args[0].dtype, place, (polynomial,)), shape)


# Traversal


def walk(roots: Iterable[Node], stop: Container[Node] = ()) -> list[Node]:
    """Every node once, after its arguments. Nodes in `stop` are listed but not entered."""
    order: list[Node] = []
    seen: set[Node] = set()
    entered: list[Node] = []
    unvisited = [iter(roots)]
    while unvisited:
        for node in unvisited[-1]:
            if node not in seen:
                seen.add(node)
                if node.args and node not in stop:
                    entered.append(node)
                    unvisited.append(iter(node.args))
                    break
                order.append(node)
        else:
            unvisited.pop()
            if entered:
                order.append(entered.pop())
    return order


def transform(
    roots: Sequence[Node], rule: Callable[[Node], Node] = lambda node: node, known: dict[Node, Node] | None = None
) -> list[Node]:
    """Rebuild bottom-up through `rule`. `known` gives replacements that are already settled, and gains the new ones."""
    known = {} if known is None else known
    for node in walk(roots, stop=known):
        if node not in known:
            known[node] = rule(node.with_args([known[arg] for arg in node.args]))
    return [known[root] for root in roots]


def dependents(roots: Sequence[Node], seeds: Iterable[Node]) -> set[Node]:
    """The seeds, and every node under `roots` that is computed from one."""
    found = set(seeds)
    for node in walk(roots):
        if not found.isdisjoint(node.args):
            found.add(node)
    return found


def signature(roots: Sequence[Node]) -> tuple[Hashable, list[Node]]:
    """A key that is equal for expressions of the same structure, and their bound leaves in matching order."""
    order = walk(roots)
    position = {node: i for i, node in enumerate(order)}.__getitem__
    steps = [(node.op, node.shape, node.dtype, node.place, node.params, *map(position, node.args)) for node in order]
    return (*steps, *map(position, roots)), [node for node in order if node.op in BOUND]
