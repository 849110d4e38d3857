"""Transformer layers for padded graphs [graphs, n, d], in which the structure biases the attention between nodes."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from edgefuse.common.errors import InvalidValueError
from edgefuse.nn.dense import Dropout, Linear
from edgefuse.nn.inputs import check_option


class BiasedMHA(nn.Module):
    """The attention of Graphormer (arXiv 2106.05234), from [graphs, n, feat_size] to the same shape. In each head

        α = softmax(Q Kᵀ / √d ∘ B)

    where ∘ is the `attn_bias_type`, "add" or "mul". `bias` is that of the projections, and `attn_drop` acts on α.
    """

    def __init__(
        self, feat_size: int, num_heads: int, bias: bool = True, attn_bias_type: str = "add", attn_drop: float = 0.1
    ) -> None:
        super().__init__()
        self.feat_size, self.num_heads, self.head_dim = feat_size, num_heads, _head_width(feat_size, num_heads)
        self.attn_bias_type = check_option(("add", "mul"), attn_bias_type, "attn_bias_type")
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (Linear(feat_size, feat_size, bias) for _ in "qkvo")
        self.dropout = Dropout(attn_drop)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for projection in self.q_proj, self.k_proj, self.v_proj:
            nn.init.xavier_uniform_(projection.weight, gain=2**-0.5)
        nn.init.xavier_uniform_(self.out_proj.weight)
        if self.out_proj.bias is not None:
            nn.init.zeros_(self.out_proj.bias)

    def forward(self, ndata: Tensor, attn_bias: Tensor | None = None, attn_mask: Tensor | None = None) -> Tensor:
        """`attn_bias` is B, [graphs, n, n, num_heads]. `attn_mask` [graphs, n, n] is True where a row must not look."""
        q, k, v = (
            projection(ndata).unflatten(2, (self.num_heads, -1)).transpose(1, 2)
            for projection in (self.q_proj, self.k_proj, self.v_proj)
        )
        scores = (q / math.sqrt(self.head_dim)) @ k.mT
        if attn_bias is not None:
            scores = getattr(torch, self.attn_bias_type)(scores, attn_bias.permute(0, 3, 1, 2))
        if attn_mask is not None:
            scores = scores.masked_fill(attn_mask.bool().unsqueeze(1), -math.inf)
        return self.out_proj((self.dropout(scores.softmax(3)) @ v).transpose(1, 2).flatten(2))


class GraphormerLayer(nn.Module):
    """A `BiasedMHA` and then a network with a hidden layer of `hidden_size`, each with a residual and a LayerNorm.

    The norm comes after the sum, or with `norm_first` before the branch. `dropout` acts on the branches and the hidden
    layer, and `attn_dropout` on the attention. The `activation` is by default a ReLU.
    """

    def __init__(
        self,
        feat_size: int,
        hidden_size: int,
        num_heads: int,
        attn_bias_type: str = "add",
        norm_first: bool = False,
        dropout: float = 0.1,
        attn_dropout: float = 0.1,
        activation: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.norm_first, self.dropout = norm_first, Dropout(dropout)
        self.attn = BiasedMHA(feat_size, num_heads, attn_bias_type=attn_bias_type, attn_drop=attn_dropout)
        hidden = Linear(feat_size, hidden_size), activation or nn.ReLU(), Dropout(dropout)
        self.ffn = nn.Sequential(*hidden, Linear(hidden_size, feat_size), Dropout(dropout))
        self.attn_layer_norm, self.ffn_layer_norm = nn.LayerNorm(feat_size), nn.LayerNorm(feat_size)

    def forward(self, nfeat: Tensor, attn_bias: Tensor | None = None, attn_mask: Tensor | None = None) -> Tensor:
        """The arguments and the result are as for `BiasedMHA`."""
        if self.norm_first:
            nfeat = nfeat + self.dropout(self.attn(self.attn_layer_norm(nfeat), attn_bias, attn_mask))
            return nfeat + self.ffn(self.ffn_layer_norm(nfeat))
        nfeat = self.attn_layer_norm(nfeat + self.dropout(self.attn(nfeat, attn_bias, attn_mask)))
        return self.ffn_layer_norm(nfeat + self.ffn(nfeat))


class EGTLayer(nn.Module):
    """The layer of Hussain et al. (arXiv 2108.03348), which updates nodes [graphs, n, feat_size] and pairs of nodes
    [graphs, n, n, edge_feat_size]. With h and e after a LayerNorm, in each head

        s_ij = clip(q_i·k_j, ±5) + E e_ij,  g_ij = sigmoid(G e_ij)
        m_i = log(1 + Σ_j g_ij) Σ_j softmax(s_i)_j g_ij v_j

    A Linear of m is added to the nodes, and with `edge_update` one of s to the pairs. Each then adds a network of
    itself, whose `activation` is by default an ELU. The first `num_virtual_nodes` have 1 in place of the logarithm.
    """

    def __init__(
        self,
        feat_size: int,
        edge_feat_size: int,
        num_heads: int,
        num_virtual_nodes: int,
        dropout: float = 0,
        attn_dropout: float = 0,
        activation: nn.Module | None = None,
        edge_update: bool = True,
    ) -> None:
        super().__init__()

        def network(width: int) -> nn.Module:
            hidden = nn.LayerNorm(width), Linear(width, width), activation or nn.ELU()
            return nn.Sequential(*hidden, Linear(width, width), Dropout(dropout))

        self.num_heads, self.dot_dim = num_heads, _head_width(feat_size, num_heads)
        self.num_virtual_nodes, self.edge_update = num_virtual_nodes, edge_update
        self.mha_ln_h, self.mha_ln_e = nn.LayerNorm(feat_size), nn.LayerNorm(edge_feat_size)
        self.edge_input, self.gate = Linear(edge_feat_size, num_heads), Linear(edge_feat_size, num_heads)
        self.qkv_proj, self.attn_dropout = Linear(feat_size, 3 * feat_size), Dropout(attn_dropout)
        self.node_output, self.node_ffn = Linear(feat_size, feat_size), network(feat_size)
        self.dropout = Dropout(dropout)
        if edge_update:
            self.edge_output, self.edge_ffn = Linear(num_heads, edge_feat_size), network(edge_feat_size)

    def forward(self, nfeat: Tensor, efeat: Tensor, mask: Tensor | None = None) -> Any:
        """`mask` [graphs, n, n] is −∞ where a row must not look, else 0. With `edge_update`, returns (nodes, pairs)."""
        q, k, v = self.qkv_proj(self.mha_ln_h(nfeat)).unflatten(2, (3, self.dot_dim, self.num_heads)).unbind(2)
        pairs, masking = self.mha_ln_e(efeat), 0 if mask is None else mask.unsqueeze(3)
        scores = torch.einsum("bidh,bjdh->bijh", q, k).clamp(-5, 5) + self.edge_input(pairs)
        gates = torch.sigmoid(self.gate(pairs) + masking)
        attention = self.attn_dropout((scores + masking).softmax(2) * gates)
        is_virtual = torch.arange(nfeat.shape[1], device=nfeat.device).view(-1, 1, 1) < self.num_virtual_nodes
        scales = gates.sum(2, keepdim=True).log1p().masked_fill(is_virtual, 1)
        messages = torch.einsum("bijh,bjdh->bidh", attention, v) * scales
        nfeat = nfeat + self.dropout(self.node_output(messages.flatten(2)))
        nfeat = nfeat + self.node_ffn(nfeat)
        if not self.edge_update:
            return nfeat
        efeat = efeat + self.dropout(self.edge_output(scores))
        return nfeat, efeat + self.edge_ffn(efeat)


def _head_width(feat_size: int, num_heads: int) -> int:
    if feat_size % num_heads:
        raise InvalidValueError(f"num_heads={num_heads} must divide feat_size={feat_size}")
    return feat_size // num_heads
