"""Who owns the tensors that a deferred value will read.

A value must not see what happens to its inputs after it was recorded, and version counters miss writes through
`.data`, NumPy and fused optimisers. So it copies them. Within one library call an input on the edges, which is too
large to copy lightly, is only borrowed.
"""

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from edgefuse.compiler.ir import Node
from edgefuse.deferred.modes import state
from edgefuse.topology import EDGE


class Loans:
    def __init__(self) -> None:
        self.versions: dict[Node, int] = {}
        self.borrowers: list[weakref.ref[Any]] = []  # of expressions


def borrowing() -> contextlib.AbstractContextManager[None]:
    """Surround one library call. Values that outlive it get their copies on the way out."""
    return contextlib.nullcontext() if torch.compiler.is_compiling() or state.loans else _lending()


@contextlib.contextmanager
def _lending() -> Iterator[None]:
    loans = state.loans = Loans()
    try:
        yield
    finally:
        state.loans = None
        copies: dict[Node, Tensor | None] = {}
        for expression in filter(None, (borrower() for borrower in loans.borrowers)):
            for node in loans.versions.keys() & expression.bindings.keys():
                if node not in copies:
                    lent = expression.bindings[node]
                    copies[node] = _copy(lent) if lent._version == loans.versions[node] else None
                expression.bindings[node] = copies[node]


def secure(node: Node, tensor: Tensor) -> Tensor:
    """The tensor that a new deferred value should keep for an input."""
    if state.loans and node.place is EDGE and not tensor.is_inference():
        state.loans.versions[node] = tensor._version
        return tensor
    return _copy(tensor)


def register(expression: Any) -> None:
    if state.loans and state.loans.versions:
        state.loans.borrowers.append(weakref.ref(expression))


def check_unchanged(node: Node, value: Any) -> None:
    version = state.loans.versions.get(node) if state.loans else None
    if value is None or (version is not None and value._version != version):
        raise RuntimeError(
            f"an edge tensor with rows of shape {node.shape} was changed in place after a message was computed from "
            "it, in the same message-passing call; change a clone of it instead"
        )


def _copy(tensor: Tensor) -> Tensor:
    if tensor.requires_grad and not torch.is_grad_enabled() and not torch.is_inference_mode_enabled():
        with torch.enable_grad():
            return _copy(tensor)
    return tensor.clone(memory_format=torch.contiguous_format)
