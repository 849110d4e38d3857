"""Readouts: from a row for each node, [N, d], to a row for each graph of a batch.

Each is message passing from the nodes to their graphs, so a graph without nodes sums nothing and gets zeros.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from edgefuse.engine.core import aggregate, edge_softmax, on_edges, target
from edgefuse.engine.regions.fused import fused
from edgefuse.engine.topology import Topology
from edgefuse.graphs.parts.fields import check_rows
from edgefuse.graphs.readouts import max_nodes, mean_nodes, membership, sum_nodes
from edgefuse.graphs.structure import Graph
from edgefuse.nn.dense import FusedSequential, Linear


class SumPooling(nn.Module):
    """r = Σ_i h_i over each graph's nodes, from [N, ...] to [graphs, ...].

    >>> batch = ef.batch([ef.rand_graph(4, 6), ef.rand_graph(6, 9)])
    >>> ef.nn.SumPooling()(batch, torch.ones(10, 1))
    tensor([[4.], [6.]])
    """

    def forward(self, graph: Graph, feat: Tensor) -> Tensor:
        return sum_nodes(graph, feat)


class AvgPooling(nn.Module):
    """r = mean_i h_i over each graph's nodes, from [N, ...] to [graphs, ...]."""

    def forward(self, graph: Graph, feat: Tensor) -> Tensor:
        return mean_nodes(graph, feat)


class MaxPooling(nn.Module):
    """r = max_i h_i over each graph's nodes, for each feature, from [N, ...] to [graphs, ...]."""

    def forward(self, graph: Graph, feat: Tensor) -> Tensor:
        return max_nodes(graph, feat)


class WeightAndSum(nn.Module):
    """r = Σ_i σ(w·h_i + b) h_i over each graph's nodes, from [N, in_feats] to [graphs, in_feats]."""

    def __init__(self, in_feats: int) -> None:
        super().__init__()
        self.in_feats = in_feats
        self.atom_weighting = nn.Sequential(Linear(in_feats, 1), nn.Sigmoid())

    def forward(self, g: Graph, feats: Tensor) -> Tensor:
        return sum_nodes(g, feats, self.atom_weighting(feats))


class GatedSumPooling(nn.Module):
    """r = Σ_i σ(gate_nn(h_i)) ⊙ feat_nn(h_i), the readout of Li et al. (arXiv 1511.05493).

    Both networks map [N, d] to [N, m], and the result is [graphs, m].
    """

    def __init__(self, gate_nn: Callable[[Tensor], Tensor], feat_nn: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.gate_nn, self.feat_nn = gate_nn, feat_nn

    def forward(self, graph: Graph, feat: Tensor) -> Tensor:
        return _gated_sum(_members(graph, feat), self.gate_nn(feat), self.feat_nn(feat))


class GatedMeanMaxPooling(nn.Module):
    """r = mean_i g_i + max_i g_i with g_i = σ(w·h_i + b) tanh(W h_i + b'), TextING's readout (arXiv 2004.13826).

    It maps [N, in_feats] to [graphs, in_feats].
    """

    def __init__(self, in_feats: int) -> None:
        super().__init__()
        self.gate, self.value = Linear(in_feats, 1), Linear(in_feats, in_feats)

    def forward(self, graph: Graph, feat: Tensor) -> Tensor:
        return _gated_mean_and_max(_members(graph, feat), self.gate(feat), self.value(feat))


class GlobalAttentionPooling(nn.Module):
    """r = Σ_i α_i feat_nn(h_i) with α = softmax_i(gate_nn(h_i)). `gate_nn` gives one score for each node, [N, 1].

    The result has a row for each graph, as wide as those of `feat_nn`, or without one as those of h.
    """

    def __init__(self, gate_nn: Callable[[Tensor], Tensor], feat_nn: Callable[[Tensor], Tensor] | None = None) -> None:
        super().__init__()
        self.gate_nn, self.feat_nn = gate_nn, feat_nn

    def forward(self, graph: Graph, feat: Tensor, get_attention: bool = False) -> Tensor | tuple[Tensor, Tensor]:
        """With `get_attention`, also returns α, [N, 1]."""
        members, scores = _members(graph, feat), self.gate_nn(feat)
        if scores.dim() < 2 or scores.shape[-1] != 1:
            raise ValueError(f"gate_nn must give one score per node, [N, 1], got shape {tuple(scores.shape)}")
        out = _attention_sum(members, scores, feat if self.feat_nn is None else self.feat_nn(feat))
        return (out, edge_softmax(members, scores)) if get_attention else out


class SelfAttentionPooling(GlobalAttentionPooling):
    """r = Σ_i α_i h_i with α = softmax_i(v·tanh(W h_i)), MPAD's readout (arXiv 1908.06267).

    It maps [N, in_feats] to [graphs, in_feats].
    """

    def __init__(self, in_feats: int) -> None:
        super().__init__(
            FusedSequential(Linear(in_feats, in_feats, bias=False), nn.Tanh(), Linear(in_feats, 1, bias=False))
        )


class Set2Set(nn.Module):
    """The readout of Vinyals et al. (arXiv 1511.06391), from [N, input_dim] to [graphs, 2 * input_dim].

    From r = 0, `n_iters` times: q = LSTM(r), α = softmax_i(q·h_i), r = q ‖ Σ_i α_i h_i. The LSTM has `n_layers`.
    """

    def __init__(self, input_dim: int, n_iters: int, n_layers: int) -> None:
        super().__init__()
        self.input_dim, self.output_dim, self.n_iters, self.n_layers = input_dim, 2 * input_dim, n_iters, n_layers
        self.lstm = nn.LSTM(self.output_dim, input_dim, n_layers)

    def reset_parameters(self) -> None:
        self.lstm.reset_parameters()

    def forward(self, graph: Graph, feat: Tensor) -> Tensor:
        members = _members(graph, feat)
        r, state = feat.new_zeros(members.num_targets, self.output_dim), None
        for _ in range(self.n_iters):
            (q,), state = self.lstm(r.unsqueeze(0), state)
            r = _query(members, feat, q)
        return r


def _members(graph: Graph, feat: Tensor) -> Topology:
    check_rows("feat", feat, graph.num_nodes(), "node")
    return membership(graph)


@fused
def _gated_sum(members: Topology, gates: Tensor, values: Tensor) -> Tensor:
    return aggregate(members, on_edges(members, gates).sigmoid() * values)


@fused
def _gated_mean_and_max(members: Topology, gates: Tensor, values: Tensor) -> Tensor:
    gated = on_edges(members, gates).sigmoid() * on_edges(members, values).tanh()
    return aggregate(members, gated, "mean") + aggregate(members, gated, "max")


@fused
def _attention_sum(members: Topology, scores: Tensor, values: Tensor) -> Tensor:
    return aggregate(members, edge_softmax(members, scores) * values)


@fused
def _query(members: Topology, feat: Tensor, q: Tensor) -> Tensor:
    h = on_edges(members, feat)
    attention = edge_softmax(members, (target(members, q) * h).sum(-1, keepdim=True))
    return torch.cat([q, aggregate(members, attention * h)], -1)
