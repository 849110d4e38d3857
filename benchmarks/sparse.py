"""cuSPARSE through torch.sparse, with the transpose cached so that backward sorts nothing."""

from typing import Any

import torch
from torch import Tensor

from benchmarks.graphs import Graph


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Tensor, transposed: Tensor, h: Tensor) -> Tensor:
        ctx.transposed = transposed
        return matrix @ h

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, Tensor]:
        return None, None, ctx.transposed @ gradient


class _WeightedSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graph: Graph, weights: Tensor, h: Tensor) -> Tensor:
        ctx.graph = graph
        ctx.save_for_backward(weights, h)
        return _with_values(graph.cusparse[0], weights) @ h

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor]:
        (weights, h), (matrix, transposed, order) = ctx.saved_tensors, ctx.graph.cusparse
        gradient = gradient.contiguous()
        by_weights = torch.sparse.sampled_addmm(matrix, gradient, h.T, beta=0).values()
        return None, by_weights, _with_values(transposed, weights.index_select(0, order)) @ gradient


def _with_values(matrix: Tensor, values: Tensor) -> Tensor:
    return torch.sparse_csr_tensor(matrix.crow_indices(), matrix.col_indices(), values, matrix.shape)


def constant_sum(graph: Graph, weights: Tensor) -> Any:
    """The function that sums neighbours' rows, with weights that need no gradient."""
    matrix, transposed, order = graph.cusparse
    pair = _with_values(matrix, weights), _with_values(transposed, weights[order])
    return lambda h: _Sum.apply(*pair, h)


def weighted_sum(graph: Graph, weights: Tensor, h: Tensor) -> Tensor:
    """`weights` [edges, 1] and `h` [nodes, width], or each with an axis of heads in the middle."""
    if h.dim() == 2:
        return _WeightedSum.apply(graph, weights.flatten(), h)
    by_head = (tensor.transpose(0, 1).contiguous().unbind() for tensor in (weights, h))
    return torch.stack([weighted_sum(graph, *head) for head in zip(*by_head, strict=True)], 1)
