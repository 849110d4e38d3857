"""Attention among all nodes of each graph, whatever its edges: the Set Transformer of Lee et al. (arXiv 1810.00825).

The blocks work on padded sets [graphs, n, d]. `is_node` [graphs, n] tells their nodes from their padding.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgefuse.common.errors import InvalidValueError
from edgefuse.graphs.parts.fields import check_rows
from edgefuse.graphs.structure import Graph
from edgefuse.nn.dense import Dropout, Linear
from edgefuse.nn.inputs import check_option

Sizes = tuple[int, int, int, int, float, float]  # the arguments of `MultiHeadAttention`


class SetTransformerEncoder(nn.Module):
    """From [N, d_model] to [N, d_model], by `n_layers` blocks in which a graph's nodes X attend to each other.

    With MAB(X, Y) = LayerNorm(H + FFN(H)) and H = LayerNorm(X + Attention(X, Y)), the `block_type` "sab" is MAB(X, X),
    and "isab" is MAB(X, MAB(I, X)) for `m` learned points I. The attention has `n_heads` heads of width `d_head` and
    the dropout `dropouta`. The FFN has a hidden layer of width `d_ff` and the dropout `dropouth`.
    """

    def __init__(
        self,
        d_model: int,
        n_heads: int,
        d_head: int,
        d_ff: int,
        n_layers: int = 1,
        block_type: str = "sab",
        m: int | None = None,
        dropouth: float = 0.0,
        dropouta: float = 0.0,
    ) -> None:
        super().__init__()
        self.n_layers, self.block_type, self.m = n_layers, check_option(("sab", "isab"), block_type, "block_type"), m
        if block_type == "isab" and m is None:
            raise InvalidValueError('the block_type "isab" needs m, its number of learned points')
        sizes = d_model, n_heads, d_head, d_ff, dropouth, dropouta
        self.layers = nn.ModuleList(
            SetAttentionBlock(*sizes) if m is None or block_type == "sab" else InducedSetAttentionBlock(m, *sizes)
            for _ in range(n_layers)
        )

    def forward(self, graph: Graph, feat: Tensor) -> Tensor:
        sets, is_node = _padded(graph, feat)
        for layer in self.layers:
            sets = layer(sets, is_node)
        return sets[is_node]


class SetTransformerDecoder(nn.Module):
    """From [N, d_model] to [graphs, k * d_model]: MAB(S, FFN(X)) for `k` learned points S, then `n_layers` of "sab".

    MAB and the other arguments are as for `SetTransformerEncoder`.
    """

    def __init__(
        self,
        d_model: int,
        num_heads: int,
        d_head: int,
        d_ff: int,
        n_layers: int,
        k: int,
        dropouth: float = 0.0,
        dropouta: float = 0.0,
    ) -> None:
        super().__init__()
        self.n_layers, self.k, self.d_model = n_layers, k, d_model
        sizes = d_model, num_heads, d_head, d_ff, dropouth, dropouta
        self.pma = PMALayer(k, *sizes)
        self.layers = nn.ModuleList(SetAttentionBlock(*sizes) for _ in range(n_layers))

    def forward(self, graph: Graph, feat: Tensor) -> Tensor:
        sets = self.pma(*_padded(graph, feat))
        for layer in self.layers:
            sets = layer(sets, None)
        return sets.flatten(1)


class MultiHeadAttention(nn.Module):
    """MAB(X, Y)."""

    def __init__(self, d_model: int, num_heads: int, d_head: int, d_ff: int, dropouth: float, dropouta: float) -> None:
        super().__init__()
        self.num_heads, self.dropouta = num_heads, dropouta
        self.proj_q, self.proj_k, self.proj_v = (Linear(d_model, num_heads * d_head, bias=False) for _ in "qkv")
        self.proj_o, self.ffn = Linear(num_heads * d_head, d_model, bias=False), _network(d_model, d_ff, dropouth)
        self.norm_in, self.norm_inter = nn.LayerNorm(d_model), nn.LayerNorm(d_model)
        for weight in self.parameters():
            if weight.dim() > 1:
                nn.init.xavier_uniform_(weight)

    def forward(self, x: Tensor, y: Tensor, is_node: Tensor | None) -> Tensor:
        q, k, v = (
            rows.unflatten(2, (self.num_heads, -1)).transpose(1, 2)
            for rows in (self.proj_q(x), self.proj_k(y), self.proj_v(y))
        )
        mask = None if is_node is None else is_node[:, None, None]
        heads = F.scaled_dot_product_attention(q, k, v, mask, self.dropouta if self.training else 0.0)
        x = self.norm_in(x + self.proj_o(heads.transpose(1, 2).flatten(2)))
        return self.norm_inter(x + self.ffn(x))


class SetAttentionBlock(nn.Module):
    """MAB(X, X)."""

    def __init__(self, *sizes: *Sizes) -> None:
        super().__init__()
        self.mha = MultiHeadAttention(*sizes)

    def forward(self, sets: Tensor, is_node: Tensor | None) -> Tensor:
        return self.mha(sets, sets, is_node)


class InducedSetAttentionBlock(nn.Module):
    """MAB(X, MAB(I, X)), whose cost grows with the number of nodes and not with its square."""

    def __init__(self, m: int, *sizes: *Sizes) -> None:
        super().__init__()
        self.inducing_points = _points(m, sizes[0])
        self.mha = nn.ModuleList(MultiHeadAttention(*sizes) for _ in range(2))

    def forward(self, sets: Tensor, is_node: Tensor) -> Tensor:
        return self.mha[1](sets, self.mha[0](self.inducing_points.expand(len(sets), -1, -1), sets, is_node), None)


class PMALayer(nn.Module):
    """MAB(S, FFN(X))."""

    def __init__(self, k: int, *sizes: *Sizes) -> None:
        super().__init__()
        d_model, _, _, d_ff, dropouth, _ = sizes
        self.seed_vectors = _points(k, d_model)
        self.mha, self.ffn = MultiHeadAttention(*sizes), _network(d_model, d_ff, dropouth)

    def forward(self, sets: Tensor, is_node: Tensor) -> Tensor:
        return self.mha(self.seed_vectors.expand(len(sets), -1, -1), self.ffn(sets), is_node)


def _network(width: int, hidden: int, dropout: float) -> nn.Module:
    return nn.Sequential(Linear(width, hidden), nn.ReLU(), Dropout(dropout), Linear(hidden, width))


def _points(count: int, width: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(count, width)))


def _padded(graph: Graph, feat: Tensor) -> tuple[Tensor, Tensor]:
    check_rows("feat", feat, graph.num_nodes(), "node")
    graphs = graph.ndata.partition
    is_node = torch.arange(int(graphs.counts.max(initial=0)), device=feat.device) < graphs.device_counts().unsqueeze(1)
    return feat.new_zeros(*is_node.shape, feat.shape[1]).masked_scatter(is_node.unsqueeze(2), feat), is_node
