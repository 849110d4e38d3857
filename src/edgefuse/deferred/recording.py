"""Turn the arguments of PyTorch calls into nodes, by PyTorch's rules for broadcasting, axes and types."""

from __future__ import annotations

import functools
import math
import numbers
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from edgefuse.compiler import ir
from edgefuse.compiler.ir import Node
from edgefuse.deferred import autograd, loans
from edgefuse.deferred.modes import KERNEL_DTYPES, Unsupported, why_no_kernel_reads
from edgefuse.deferred.watching import Watch
from edgefuse.topology import EDGE, SHARED, TARGET, Place, Topology


class Recorded(Tensor):
    """A tensor that stands for rows of a graph, and whose operations are recorded where they can be."""

    topology: Topology

    def enter(self, recording: Recording) -> Node | Tensor:
        """Its node in that recording, or else a tensor whose values a kernel can read."""
        raise NotImplementedError


class Recording:
    """The tensors and numbers behind the nodes recorded so far. Use it with tensor subclasses' overrides off.

    In a `mailbox` a value on the edges stands for [nodes, degree, ...]. Its node has a first feature axis of length 1
    in the degree's stead, so it broadcasts against a target's [nodes, 1, ...] by the usual rule.
    """

    def __init__(self, topology: Topology, mailbox: bool = False) -> None:
        self.topology, self.mailbox = topology, mailbox
        self.bindings: dict[Node, Any] = {}
        self.fresh: list[Node] = []  # inputs whose tensors still belong to the user
        self.ancestors: dict[Watch, Any] = {}  # the deferred values that were inlined and need gradients
        self.history: set[Any] = set()  # the expressions of all that were inlined
        self.draws: list[Node] = []  # inputs that hold random seeds
        self.tracks_gradients = False
        self.builds_value = False  # as opposed to reducing one that was built before
        self.symbols: list[weakref.ref[Tensor]] = []
        self.is_over = False

    def secure_inputs(self) -> None:
        """Make what has been recorded immune to later changes of the user's tensors."""
        for leaf in self.fresh:
            self.bindings[leaf] = loans.secure(leaf, self.bindings[leaf])
        self.fresh.clear()

    def evaluate(self, roots: Sequence[Node]) -> Sequence[Tensor]:
        for expression in self.history:
            expression.note_computed()
        return autograd.evaluate(roots, self.bindings, self.topology, self.ancestors)

    # Operands

    def rows(self, value: Tensor, place: Place) -> Node:
        """A tensor that is known to have one row for each node or edge of a place."""
        entered = self._enter(value)
        if isinstance(entered, Node):
            if entered.place is place:
                return entered
            (entered,) = self.evaluate([entered])
        return self._bind(entered, tuple(entered.shape[1:]), place)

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
        self.bindings[node] = kind(value)
        return node

    def element(self, value: Any, dtype: torch.dtype) -> Node:
        """A number as a tensor of that dtype would hold it, to be compared with elements or to replace them."""
        if dtype.is_floating_point and isinstance(value, numbers.Real) and math.isfinite(value):
            _check_fits(value, dtype)
        return ir.cast(self.number(value, torch.float32), dtype) if dtype in ir.HALVES else self.number(value, dtype)

    def seeds(self) -> Node:
        """Two int32 from PyTorch's generator."""
        self.draws.append(self.shared(draw_seeds(self.topology.device)))
        return self.draws[-1]

    def aligned(self, tensors: Sequence[Tensor]) -> list[Node]:
        """Operands that broadcast together. Those with rows must all have them on the first axis of the result."""
        entered = [self._enter(tensor) for tensor in tensors]
        places = {item.place for item in entered if isinstance(item, Node)}
        if len(places) > 1 and not self.mailbox:
            raise Unsupported("it mixes rows of edges with rows of nodes")
        place = TARGET if self.mailbox else places.pop() if places else EDGE
        rank = max(tensor.dim() for tensor in tensors)
        nodes = []
        for tensor, item in zip(tensors, entered, strict=True):
            if isinstance(item, Node) and tensor.dim() == rank:
                nodes.append(item)
            elif isinstance(tensor, Recorded) and tensor.dim() != rank:
                raise Unsupported("it broadcasts the rows along another axis")
            elif tensor.dim() < rank:
                nodes.append(self.shared(tensor))
            elif tensor.shape[0] == self.topology.count(place) and not self.mailbox:
                nodes.append(self._bind(item, tuple(tensor.shape[1:]), place))  # type: ignore[arg-type]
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

    def _enter(self, tensor: Tensor) -> Node | Tensor:
        return tensor.enter(self) if isinstance(tensor, Recorded) else tensor

    def _bind(self, tensor: Tensor, shape: ir.Shape, place: Place) -> Node:
        if reason := why_no_kernel_reads(tensor) or (0 in shape and "an operand is empty"):
            raise Unsupported(reason)
        node = ir.input_(shape, tensor.dtype, place)
        self.bindings[node] = tensor
        self.fresh.append(node)
        self.tracks_gradients |= tensor.requires_grad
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
        if self.mailbox and _inside_custom_function():
            raise Unsupported("it is part of an autograd Function, whose backward a kernel would pass over")
        return node if torch.is_grad_enabled() else ir.detach(node)


def draw_seeds(device: torch.device) -> Tensor:
    """A tensor, not a number, so that the draw can be captured and replayed on a device."""
    return torch.randint(-(2**31), 2**31, (2,), dtype=torch.int32, device=device)


def _inside_custom_function() -> bool:
    """Unlike `no_grad`, its forward turns forward-mode differentiation off as well."""
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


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
