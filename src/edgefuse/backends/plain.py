"""Message passing in plain PyTorch: the meaning that fused kernels must reproduce."""

import math

import torch
from torch import Tensor

from edgefuse.topology import TARGET, Place, Topology


def gather(topology: Topology, side: Place, nodes: Tensor) -> Tensor:
    return nodes.index_select(0, topology.ids(side))


def scatter(topology: Topology, side: Place, edges: Tensor, kind: str) -> Tensor:
    """Sum, prod, max or min over each node's edges; the reduction's identity where it has none."""
    start = edges.new_full((topology.count(side), *edges.shape[1:]), identity(kind, edges.dtype))
    return merge(start, topology.ids(side), edges, kind)


def merge(start: Tensor, ids: Tensor, rows: Tensor, kind: str) -> Tensor:
    """Reduce each of `rows` into the row of `start` that `ids` names."""
    index = _along_rows(ids, rows).expand_as(rows)
    if kind == "sum":
        return start.scatter_add(0, index, rows)
    return start.scatter_reduce(0, index, rows, {"max": "amax", "min": "amin", "prod": "prod"}[kind])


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
    if kind == "sum":
        return scatter(topology, TARGET, messages, "sum")
    degrees = _along_rows(topology.degrees(TARGET), messages)
    if kind == "mean":
        return scatter(topology, TARGET, messages, "sum") / degrees.clamp(min=1)
    return scatter(topology, TARGET, messages, kind).masked_fill(degrees == 0, 0)


def edge_softmax(topology: Topology, scores: Tensor) -> Tensor:
    if scores.dtype in (torch.float16, torch.bfloat16):
        return edge_softmax(topology, scores.float()).to(scores.dtype)
    peak = scatter(topology, TARGET, scores.detach(), "max")
    weights = (scores - gather(topology, TARGET, peak)).exp()
    return weights / gather(topology, TARGET, scatter(topology, TARGET, weights, "sum"))


def _along_rows(vector: Tensor, like: Tensor) -> Tensor:
    return vector.view((-1,) + (1,) * (like.dim() - 1))
