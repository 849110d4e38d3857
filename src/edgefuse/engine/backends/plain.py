"""Message passing in plain PyTorch: the meaning that fused kernels must reproduce."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from edgefuse.engine.compiler.polynomials import Polynomial, evaluate
from edgefuse.engine.topology import TARGET, Place, Topology

COMBINERS = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}


def gather(topology: Topology, side: Place, nodes: Tensor) -> Tensor:
    return nodes.index_select(0, topology.ids(side))


def scatter(topology: Topology, side: Place, edges: Tensor, kind: str, empty: float | None = None) -> Tensor:
    """Sum, prod, max or min over each node's edges. A node with none gets `empty`, by default the identity."""
    shape, ids = (topology.count(side), *edges.shape[1:]), topology.ids(side)
    if kind == "sum":
        return merge(edges.new_zeros(shape), ids, edges, kind)
    # PyTorch gives the start a share of the gradient when it ties, even if it is left out. A NaN ties with nothing.
    start = edges.new_full(shape, math.nan if edges.is_floating_point() and kind != "prod" else 1)
    reduced = merge(start, ids, edges, kind, include_start=False)
    unreached = _along_rows(topology.degrees(side), edges) == 0
    return reduced.masked_fill(unreached, identity(kind, edges.dtype) if empty is None else empty)


def merge(start: Tensor, ids: Tensor, rows: Tensor, kind: str, include_start: bool = True) -> Tensor:
    """Reduce each of `rows` into the row of `start` that `ids` names."""
    if rows.dtype == torch.bool:  # CUDA scatters no booleans
        return merge(start.long(), ids, rows.long(), kind, include_start).bool()
    index = _along_rows(ids, rows).expand_as(rows)
    if kind == "sum":
        return start.scatter_add(0, index, rows)
    return start.scatter_reduce(0, index, rows, kind if kind == "prod" else f"a{kind}", include_self=include_start)


linear = F.linear


def outer(left: Tensor, right: Tensor) -> Tensor:
    """The sum over all rows of left [..., m] times right [..., k]."""
    return left.reshape(-1, left.shape[-1]).T @ right.reshape(-1, right.shape[-1])


def contract(polynomial: Polynomial, *operands: Tensor) -> Tensor:
    """Of operands [rows or 1, components, channels or 1]."""
    zeros = operands[0].new_zeros(torch.broadcast_shapes(*(x[:, 0].shape for x in operands)))
    components = [x.unbind(1) for x in operands]
    scalars = frozenset(i for i, x in enumerate(operands) if x.shape[-1] < zeros.shape[-1])
    sums = (evaluate(nested, lambda at: components[at[0]][at[1]]) for nested in polynomial.nested(scalars))
    return torch.stack([zeros + total for total in sums], 1)


def identity(kind: str, dtype: torch.dtype) -> float:
    if kind in ("sum", "prod"):
        return int(kind == "prod")
    if dtype == torch.bool:
        return kind == "min"
    low, high = (-math.inf, math.inf) if dtype.is_floating_point else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return low if kind == "max" else high


def aggregate(topology: Topology, messages: Tensor, kind: str) -> Tensor:
    if messages.dtype in (torch.float16, torch.bfloat16):
        return aggregate(topology, messages.float(), kind).to(messages.dtype)
    if kind == "mean":
        return scatter(topology, TARGET, messages, "sum") / _along_rows(topology.degrees(TARGET), messages).clamp(min=1)
    if kind == "std":
        messages = messages.to(torch.result_type(messages, 1.0))
        deviation = messages - gather(topology, TARGET, aggregate(topology, messages.detach(), "mean"))
        variance = aggregate(topology, deviation.square(), "mean") - aggregate(topology, deviation, "mean").square()
        flat = variance <= 0
        return variance.masked_fill(flat, 1).sqrt().masked_fill(flat, 0)
    return scatter(topology, TARGET, messages, kind, empty=0)


def edge_softmax(topology: Topology, scores: Tensor, side: Place = TARGET) -> Tensor:
    if scores.dtype in (torch.float16, torch.bfloat16):
        return edge_softmax(topology, scores.float(), side).to(scores.dtype)
    peak = scatter(topology, side, scores.detach(), "max")
    weights = (scores - gather(topology, side, peak)).exp()
    return weights / gather(topology, side, scatter(topology, side, weights, "sum"))


def _along_rows(vector: Tensor, like: Tensor) -> Tensor:
    return vector.view((-1,) + (1,) * (like.dim() - 1))
