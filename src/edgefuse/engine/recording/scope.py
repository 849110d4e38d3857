"""The tensors, numbers and deferred values behind an expression."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from edgefuse.engine.compiler import ir
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.execution import autograd, borrowing
from edgefuse.engine.execution.watching import Watch
from edgefuse.engine.modes import Unsupported, why_no_kernel_reads
from edgefuse.engine.topology import SOURCE, TARGET, Place, Topology


class Recorded(Tensor):
    """A tensor that stands for rows of a graph, and whose operations are recorded where they can be."""

    topology: Topology
    place: Place | None = None  # only a symbol has one; to a recorded call, the others are tensors with a row per edge

    def enter(self, scope: Scope) -> Node | Tensor:
        """Its node in that scope, or else a tensor whose values a kernel can read."""
        raise NotImplementedError

    def data_for(self, reason: str | None) -> Tensor:
        """An ordinary tensor that holds its values. `reason` says what failed to fuse, if anything did."""
        raise Unsupported("it needs the values of a symbol")

    def can_be_overwritten(self, scope: Scope) -> bool:
        """Whether a write to all of it can be recorded, as nothing else would have to see that write."""
        return False

    def overwrite(self, node: Node, scope: Scope) -> Tensor:
        """Stand for that node from now on."""
        raise NotImplementedError


class Scope:
    """What the leaves of some nodes are bound to. Use it with tensor subclasses' overrides off."""

    mailbox = False

    def __init__(self, topology: Topology, builds_value: bool = False) -> None:
        self.topology = topology
        self.builds_value = builds_value  # as opposed to reducing one that was built before
        self.bindings: dict[Node, Any] = {}
        self.fresh: list[Node] = []  # inputs whose tensors still belong to the user
        self.ancestors: dict[Watch, Any] = {}  # the deferred values that were inlined and need gradients
        self.history: set[Any] = set()  # the expressions of all that were inlined
        self.tracks_gradients = False

    def enter(self, like: Node, value: Any) -> Node:
        """The node for a tensor or a number, which fits the leaf `like`."""
        if isinstance(value, Recorded):
            if value.place is None and like.place in (SOURCE, TARGET):
                value.data_for(None)  # one graph's edges are the next one's nodes, and any gather reads from memory
            value = value.enter(self)
            if isinstance(value, Node):
                if value.place is like.place:
                    return value
                (value,) = self.evaluate([value])
        return self.bind(Node(like.op, (), like.shape, like.dtype, like.place, like.params), value)

    def bind(self, leaf: Node, value: Any) -> Node:
        self.bindings[leaf] = value
        if leaf.op == "input" and not leaf.params:  # else it was made for this call
            self.fresh.append(leaf)
            self.tracks_gradients |= value.requires_grad
        return leaf

    def rows(self, value: Tensor, place: Place) -> Node:
        """The node for a tensor that is known to have one row for each node or edge of a place."""
        check_readable(value, self.topology)
        return self.enter(ir.input_with_rows(value, place), value)

    def secure_inputs(self) -> None:
        """Make what has been recorded immune to later changes of the user's tensors."""
        for leaf in self.fresh:
            self.bindings[leaf] = borrowing.secure(leaf, self.bindings[leaf])
        self.fresh.clear()

    def evaluate(self, roots: Sequence[Node]) -> Sequence[Tensor]:
        for expression in self.history:
            expression.note_computed()
        return autograd.evaluate(roots, self.bindings, self.topology, self.ancestors)


def check_readable(tensor: Tensor, topology: Topology) -> None:
    """PyTorch is left to refuse a tensor on another device, or to move it if it is a scalar on the CPU."""
    if reason := why_no_kernel_reads(tensor):
        raise Unsupported(reason)
    if tensor.device != topology.device:
        raise Unsupported(f"an operand is on {tensor.device}, and the graph on {topology.device}")
