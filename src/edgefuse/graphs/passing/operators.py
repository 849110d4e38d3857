"""Message passing with a named operation, on tensors: what built-ins and `edgefuse.ops` compute."""

import operator
from collections.abc import Callable

from torch import Tensor

from edgefuse.common.errors import InvalidTypeError, InvalidValueError
from edgefuse.common.options import choose
from edgefuse.engine import core
from edgefuse.engine.fusing import single_step
from edgefuse.engine.topology import HasTopology


def _dot(left: Tensor, right: Tensor) -> Tensor:
    product = left * right
    return product.sum(-1, keepdim=True) if product.dim() > 1 else product


BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "dot": _dot,
}
COPIES = ("copy_lhs", "copy_rhs")
ONTO_EDGES: dict[str, Callable[[HasTopology, Tensor], Tensor]] = {
    "u": core.source,
    "v": core.target,
    "e": core.on_edges,
}


def combine(op: str, left: Tensor, right: Tensor) -> Tensor:
    """A binary operation on two per-edge values. Their feature axes broadcast from the right: [E] suits [E, h, d]."""
    if op not in BINARY:
        raise InvalidValueError(f"op must be one of {[*BINARY, *COPIES]}, got {op!r}")
    if left.shape != right.shape:
        _check_features(op, tuple(left.shape)[1:], tuple(right.shape)[1:])
        for _ in range(right.dim() - left.dim()):
            left = left.unsqueeze(1)
        for _ in range(left.dim() - right.dim()):
            right = right.unsqueeze(1)
    return BINARY[op](left, right)


def _check_features(op: str, left: tuple[int, ...], right: tuple[int, ...]) -> None:
    if op == "dot" and (left or (1,))[-1] != (right or (1,))[-1]:
        raise InvalidValueError(f"dot expects features with the same last axis, got shapes {left} and {right}")
    for a, b in zip(left[::-1], right[::-1], strict=False):
        if a != b and a != 1 and b != 1:
            raise InvalidValueError(f"{op} expects features that broadcast, got shapes {left} and {right}")


def _onto_edges(g: HasTopology, place: str, data: Tensor | None) -> Tensor:
    if data is None:
        raise InvalidTypeError(f"the operand on {place!r} must be a tensor, got None")
    return choose(ONTO_EDGES, place, "an operand's target")(g, data)


def _message(g: HasTopology, op: str, lhs: Tensor | None, rhs: Tensor | None, lhs_on: str, rhs_on: str) -> Tensor:
    if op == "copy_lhs":
        return _onto_edges(g, lhs_on, lhs)
    if op == "copy_rhs":
        return _onto_edges(g, rhs_on, rhs)
    return combine(op, _onto_edges(g, lhs_on, lhs), _onto_edges(g, rhs_on, rhs))


_messages = single_step(_message)


@single_step
def _reduced_messages(
    g: HasTopology, op: str, lhs: Tensor | None, rhs: Tensor | None, lhs_on: str, rhs_on: str, reduce: str
) -> Tensor:
    return core.aggregate(g, _message(g, op, lhs, rhs, lhs_on, rhs_on), reduce)


def gsddmm(
    g: HasTopology,
    op: str,
    lhs_data: Tensor | None,
    rhs_data: Tensor | None,
    lhs_target: str = "u",
    rhs_target: str = "v",
) -> Tensor:
    """op(lhs, rhs) for every edge u→v: [E, ...].

    `op` is add, sub, mul, div, dot, copy_lhs or copy_rhs. An operand has a row for each source ("u"), target ("v")
    or edge ("e").
    """
    return _messages(g.topology, op, lhs_data, rhs_data, lhs_target, rhs_target)


def gspmm(
    g: HasTopology,
    op: str,
    reduce_op: str,
    lhs_data: Tensor | None,
    rhs_data: Tensor | None,
    lhs_target: str = "u",
    rhs_target: str = "e",
) -> Tensor:
    """The sum, mean, max or min of `gsddmm` over each node's incoming edges: [targets, ...]."""
    return _reduced_messages(g.topology, op, lhs_data, rhs_data, lhs_target, rhs_target, reduce_op)
