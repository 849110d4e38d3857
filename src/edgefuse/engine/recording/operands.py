"""Turn the arguments of PyTorch calls into nodes, by PyTorch's rules for broadcasting, axes and types."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from edgefuse.engine.compiler import ir
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.modes import KERNEL_DTYPES, Unsupported
from edgefuse.engine.recording.scope import Recorded, check_readable
from edgefuse.engine.topology import EDGE, SHARED, TARGET, Place, Topology

# The parameters of inputs that no user holds, and that therefore need no copy.
SEEDS, DERIVED = ("seeds",), ("derived",)


class Derived(NamedTuple):
    """An input that each call makes anew from one of its tensors."""

    tensor: Tensor
    derive: Callable[[Tensor], Tensor]


class Recording:
    """One call, worked out for the kind of its arguments. Use it with tensor subclasses' overrides off.

    Each operand becomes a leaf, whatever it may stand for, and nothing here may depend on a tensor's values.

    In a `mailbox` a value on the edges stands for [nodes, degree, ...]. Its node has a first feature axis of length 1
    in the degree's stead, so it broadcasts against a target's [nodes, 1, ...] by the usual rule.
    """

    def __init__(self, topology: Topology, mailbox: bool = False) -> None:
        self.topology, self.mailbox = topology, mailbox
        self.sources: dict[Node, Any] = {}  # of each leaf's value

    # Operands

    def rows(self, value: Tensor, place: Place) -> Node:
        """A tensor that is known to have one row for each node or edge of a place."""
        return self._bind(value, tuple(value.shape[1:]), place)

    def derived(self, value: Tensor, derive: Callable[[Tensor], Tensor]) -> Node:
        """A new tensor like that one on the edges, which `derive` makes from it on every call."""
        like = self.own(value)
        leaf = Node("input", (), like.shape, like.dtype, like.place, DERIVED)
        self.sources[leaf] = Derived(value, derive)
        return leaf

    def own(self, value: Any) -> Node:
        """An operand that has to be a recorded tensor."""
        if not isinstance(value, Recorded):
            raise Unsupported("its main argument is not a value on this graph")
        return self.aligned([value])[0]

    def shared(self, value: Any) -> Node:
        """An operand that is the same for every row, such as a weight."""
        if not isinstance(value, Tensor) or isinstance(value, Recorded):
            raise Unsupported("its weight is not an ordinary tensor")
        return self._bind(value, tuple(value.shape), SHARED)

    def shape_of(self, value: Tensor) -> ir.Shape:
        """With its number of rows, so that the call is worked out again when that changes."""
        self.sources[ir.input_(tuple(value.shape), value.dtype, SHARED)] = value
        return tuple(value.shape)

    def number(self, value: Any, dtype: torch.dtype) -> Node:
        """Python's numbers are arguments of a kernel, so that changing one compiles nothing."""
        if not isinstance(value, numbers.Real):
            raise Unsupported(f"it takes a {type(value).__name__}")
        if dtype in ir.HALVES:
            return ir.nominal_cast(self.number(value, torch.float32), dtype)
        if not dtype.is_floating_point:
            _check_fits(value, dtype)
        node = ir.number(dtype)
        kind: type = float if dtype.is_floating_point else bool if dtype == torch.bool else int
        self.sources[node] = kind(value)
        return node

    def element(self, value: Any, dtype: torch.dtype) -> Node:
        """A number as a tensor of that dtype would hold it, to be compared with elements or to replace them."""
        if dtype.is_floating_point and isinstance(value, numbers.Real) and math.isfinite(value):
            _check_fits(value, dtype)
        return ir.cast(self.number(value, torch.float32), dtype) if dtype in ir.HALVES else self.number(value, dtype)

    def seeds(self) -> Node:
        """Two int32 from PyTorch's generator."""
        leaf = Node("input", (), (2,), torch.int32, SHARED, SEEDS)
        self.sources[leaf] = None
        return leaf

    def aligned(self, tensors: Sequence[Tensor]) -> list[Node]:
        """Operands that broadcast together. Those with rows must all have them on the first axis of the result."""
        places = {tensor.place for tensor in tensors if isinstance(tensor, Recorded) and tensor.place is not None}
        if len(places) > 1 and not self.mailbox:
            raise Unsupported("it mixes rows of edges with rows of nodes")
        place = TARGET if self.mailbox else places.pop() if places else EDGE
        rank = max(tensor.dim() for tensor in tensors)
        nodes = []
        for tensor in tensors:
            if isinstance(tensor, Recorded) and tensor.dim() != rank:
                raise Unsupported("it broadcasts the rows along another axis")
            if isinstance(tensor, Recorded) and tensor.place is not None:
                has_degree = self.mailbox and tensor.place is EDGE
                shape = (1, *tensor.shape[2:]) if has_degree else tuple(tensor.shape[1:])
                nodes.append(self._bind(tensor, shape, tensor.place))
            elif tensor.dim() < rank:
                nodes.append(self.shared(tensor))
            elif tensor.shape[0] == self.topology.count(place) and not self.mailbox:
                nodes.append(self.rows(tensor, place))
            elif tensor.shape[0] == 1:
                nodes.append(ir.reshape(self.shared(tensor), tuple(tensor.shape[1:])))
            else:
                raise Unsupported(f"an operand of shape {tuple(tensor.shape)} doesn't line up with the rows")
        return nodes

    def promoted(
        self, operands: Sequence[Any], floating: bool = False, conditions: int = 0, arithmetic: bool = False
    ) -> list[Node]:
        """Aligned operands, numbers too, in their common dtype. The first `conditions` are masks, and stay so.

        `arithmetic` doesn't round scalars to half precision first.
        """
        tensors = iter(self.aligned([operand for operand in operands if isinstance(operand, Tensor)]))
        dtype = _common_dtype(operands[conditions:])
        dtype = torch.get_default_dtype() if floating and not dtype.is_floating_point else dtype
        scalar, cast = (self.number, ir.nominal_cast) if arithmetic else (self.element, ir.cast)
        nodes = [next(tensors) if isinstance(operand, Tensor) else scalar(operand, dtype) for operand in operands]
        if any(node.dtype != torch.bool for node in nodes[:conditions]):
            raise Unsupported("its condition is not a mask")
        return [*nodes[:conditions], *(cast(node, dtype) for node in nodes[conditions:])]

    def _bind(self, tensor: Tensor, shape: ir.Shape, place: Place) -> Node:
        if not (isinstance(tensor, Recorded) and tensor.place is not None):
            check_readable(tensor, self.topology)
        if 0 in shape:
            raise Unsupported("an operand is empty")
        node = ir.input_(shape, tensor.dtype, place)
        self.sources[node] = tensor
        return node

    # Axes

    def axis(self, x: Node, dim: int, degree: bool = False) -> int:
        """The feature axis behind one of PyTorch's dimensions. With `degree`, a mailbox's degree axis is allowed."""
        rank = len(x.shape) + 1
        if not -rank <= dim < rank or dim % rank == 0:
            raise Unsupported("it works across edges or nodes")
        if not degree and self.is_degree(x, dim % rank - 1):
            raise Unsupported("it works by position in the mailbox")
        return dim % rank - 1

    def axes(self, x: Node, dims: int | Iterable[int] | None) -> list[int]:
        """The axes of a reduction."""
        axes = [self.axis(x, dim, degree=True) for dim in ([dims] if isinstance(dims, int) else dims or [0])]
        if len(set(axes)) != len(axes):
            raise Unsupported("it names an axis twice")
        return sorted(axes, reverse=True)

    def is_degree(self, x: Node, axis: int) -> bool:
        return self.mailbox and x.place is EDGE and axis == 0

    def collapse(self, kind: str, x: Node, axes: Sequence[int], ties: str = "share") -> Node:
        """Reduce some axes, given in descending order, to length 1."""
        for axis in axes:
            x = ir.reduce(kind, x, TARGET, ties) if self.is_degree(x, axis) else ir.fold(kind, x, axis, ties)
        return x

    def length(self, x: Node, axes: Sequence[int]) -> Node:
        """How many elements `collapse` takes together."""
        length = ir.constant(math.prod(x.shape[axis] for axis in axes), x.dtype)
        has_degree = any(self.is_degree(x, axis) for axis in axes)
        return ir.nominal_cast(ir.degree(TARGET), x.dtype) * length if has_degree else length

    def finished(self, node: Node) -> Node:
        """Check the result of one call, and give it the effect of `no_grad`."""
        if node.place is SHARED or node.dtype not in KERNEL_DTYPES or 0 in node.shape:
            raise Unsupported("its result is not one that a kernel writes")
        if self.mailbox and node.place is EDGE and node.shape[:1] != (1,):
            raise Unsupported("it depends on the number of messages")
        return ir.under_grad_mode(node)


def _check_fits(value: Any, dtype: torch.dtype) -> None:
    if dtype != torch.bool:
        limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
        if not limits.min <= value <= limits.max:
            raise Unsupported(f"{value} overflows {dtype}")


def _common_dtype(operands: Sequence[Any]) -> torch.dtype:
    """Tensors without axes, and after them numbers, only count when they are of a higher kind."""
    tiers: list[list[torch.dtype]] = [[], [], []]
    for operand in operands:
        if isinstance(operand, Tensor):
            tiers[operand.dim() == 0].append(operand.dtype)
        elif isinstance(operand, numbers.Integral):
            tiers[2].append(torch.bool if isinstance(operand, bool) else torch.int64)
        else:
            tiers[2].append(torch.get_default_dtype())
    dtypes = [functools.reduce(torch.promote_types, tier) for tier in tiers if tier]
    return max(dtypes, key=lambda dtype: 2 if dtype.is_floating_point else dtype != torch.bool)
