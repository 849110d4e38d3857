"""Interpret the IR with PyTorch's operators. It stores every edge value, and runs wherever PyTorch does."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from edgefuse.engine.backends import plain
from edgefuse.engine.compiler import ir
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.compiler.operations import OPERATIONS
from edgefuse.engine.topology import SHARED, Topology

Bindings = Mapping[Node, Any]  # a tensor for each input and a Python scalar for each number


def evaluate(roots: Sequence[Node], bindings: Bindings, topology: Topology) -> list[Tensor]:
    # Every value here has a row axis. That of a shared value has length 1, so that it broadcasts.
    values: dict[Node, Tensor] = {}
    for node in ir.walk(roots, stop=bindings):
        if node not in bindings:
            values[node] = _run(node, [values[arg] for arg in node.args], topology)
        elif node.op == "number":
            values[node] = _scalar(bindings[node], node, topology)
        else:
            values[node] = bindings[node].unsqueeze(0) if node.place is SHARED else bindings[node]
    return [values[root].squeeze(0) if root.place is SHARED else values[root] for root in roots]


def results(roots: Sequence[Node], bindings: Bindings, topology: Topology) -> list[Tensor]:
    """The same values as kernels give them: each contiguous, in memory of its own, and untouched by autocast."""
    with torch.autocast(topology.device.type, enabled=False):  # the expression has its own casts
        return evaluate([ir.apply("clone", root) for root in roots], bindings, topology)


def _run(node: Node, args: list[Tensor], topology: Topology) -> Tensor:
    if node.op in _STRUCTURAL:
        return _STRUCTURAL[node.op](node, topology, *args)
    assert OPERATIONS[node.op].elementwise
    aligned = [_ranked(value, len(node.shape)) for value in args]
    return (_ELEMENTWISE.get(node.op) or getattr(torch, node.op))(*aligned)


def _scalar(value: float, node: Node, topology: Topology) -> Tensor:
    """Filled in on the device, as a copy from the host would wait for it. What overflows the dtype is infinite."""
    if node.dtype.is_floating_point and abs(value) > torch.finfo(node.dtype).max:
        value *= math.inf
    return torch.full((1,), value, dtype=node.dtype, device=topology.device)


def _ranked(value: Tensor, rank: int) -> Tensor:
    return value.reshape(value.shape[0], *ir.padded(tuple(value.shape[1:]), rank))


def _reduce(node: Node, topology: Topology, x: Tensor) -> Tensor:
    return x.sum(0, keepdim=True) if node.place is SHARED else plain.scatter(topology, node.place, x, node.params[0])


def _fold(node: Node, topology: Topology, x: Tensor) -> Tensor:
    kind, _, axis = node.params
    function = {"sum": torch.sum, "prod": torch.prod, "max": torch.amax, "min": torch.amin}[kind]
    return function(x, axis + 1, keepdim=True).to(node.dtype)  # type: ignore[operator]


def _cat(node: Node, topology: Topology, *parts: Tensor) -> Tensor:
    rows = topology.count(node.place)
    return torch.cat([part.expand(rows, *part.shape[1:]) for part in parts], node.params[0] + 1)


_ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    "silu": F.silu,
    "softplus": lambda x: -F.logsigmoid(-x),
    "alias": lambda x: x,
    "unless_overflow": lambda quick, safe: safe,
    "clone": lambda x: x.clone(memory_format=torch.contiguous_format),
    "leaky_relu": lambda x, slope: torch.where(x > 0, x, x * slope),
}

_STRUCTURAL: dict[str, Callable[..., Tensor]] = {
    "constant": lambda node, t: _scalar(node.params[0], node, t),
    "degree": lambda node, t: t.degrees(node.place),
    "row_id": lambda node, t: torch.arange(t.count(node.place), device=t.device),
    "iota": lambda node, t: torch.arange(node.size, dtype=node.dtype, device=t.device).view(1, *node.shape),
    "cast": lambda node, t, x: x.to(node.dtype),
    "gather": lambda node, t, x: plain.gather(t, node.args[0].place, x),
    "spread": lambda node, t, x: x.expand(t.count(node.place), *node.shape),
    "reduce": _reduce,
    "lookup": lambda node, t, table, index: table[0].index_select(0, index),
    "table_sum": lambda node, t, x, index: x.new_zeros(node.shape).index_add(0, index, x).unsqueeze(0),
    "fold": _fold,
    "reshape": lambda node, t, x: x.reshape(x.shape[0], *node.shape),
    "expand": lambda node, t, x: _ranked(x, len(node.shape)).expand(x.shape[0], *node.shape),
    "permute": lambda node, t, x: x.permute(0, *(axis + 1 for axis in node.params)),
    "narrow": lambda node, t, x: x.narrow(node.params[0] + 1, node.params[1], node.shape[node.params[0]]),
    "cat": _cat,
    "linear": lambda node, t, x, weight: F.linear(x, weight[0]),
    "outer": lambda node, t, a, b: plain.outer(a, b).unsqueeze(0),
    "contract": lambda node, t, *operands: plain.contract(node.params[0], *operands),
    "matmul": lambda node, t, a, b: _ranked(a, len(node.shape)) @ _ranked(b, len(node.shape)),
}
