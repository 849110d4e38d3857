"""Our models as a peer's user would write them, in plain PyTorch. Each takes one of ours for its weights.

They have every saving that such a user could have too: products on the narrow side, degrees counted once, and Gilmer's
edge network as sums of outer products.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.epochs.peer_graphs import SparseInput


def gcn(model: Any, g: Any, x: Any, degrees: Tensor) -> Tensor:
    p, scale = model.dropout.p * model.training, degrees.rsqrt()
    h = _sum_and_product(g, x, model.hidden.weight, p, scale).mul(scale).relu()
    return _sum_and_product(g, h, model.output.weight, p, scale) * scale


def gat(model: Any, g: Any, x: Any, degrees: Tensor) -> Tensor:
    def attend(layer: Any, h: Any) -> Tensor:
        z = _product(h, layer.fc.weight.T, layer.feat_drop.p * layer.training).unflatten(1, (layer.num_heads, -1))
        left, right = ((z * direction).sum(-1, keepdim=True) for direction in (layer.attn_l, layer.attn_r))
        attention = g.softmax(F.leaky_relu(g.both_ends("add", left, right), layer.negative_slope))
        return g.sum(z, plain(layer.attn_drop, attention)) + layer.bias.view(z.shape[1:])

    return attend(model.output, F.elu(attend(model.hidden, x).flatten(1))).mean(1)


def sage(model: Any, g: Any, x: Any, degrees: Tensor) -> Tensor:
    def convolve(layer: Any, h: Any) -> Tensor:
        own = _product(h, layer.fc_self.weight.T, 0) + layer.fc_self.bias
        return torch.addcdiv(own, _sum_and_product(g, h, layer.fc_neigh.weight.T, 0), degrees)

    first, second = model.layers
    return convolve(second, plain(first.dropout, convolve(first.conv, x).relu()))


def gin(model: Any, g: Any, x: Tensor) -> Tensor:
    states = [x]
    for layer in model.messages:
        states.append(plain(layer.apply_func, states[-1] + g.sum(states[-1])))
    outputs = [plain(head, g.pool(h, "sum")) for head, h in zip(model.head.linears, states, strict=True)]
    return plain(model.head.dropout, torch.stack(outputs)).sum(0)


def gilmer(model: Any, g: Any, x: Tensor, e: Tensor) -> Tensor:
    code, weight = plain(model.matrices.code, e).unsqueeze(2), model.matrices.basis.flatten(0, 2)
    h = F.pad(x, (0, model.hidden_feats - x.shape[1]))
    for _ in range(model.rounds):
        h = _gru(model.updates[0], h, torch.addmm(model.matrices.bias, g.sum(h.unsqueeze(1), code).flatten(1), weight))
    s = torch.cat([h, x], 1)
    gated = plain(model.readout.gate_nn, s).sigmoid() * plain(model.readout.feat_nn, s)
    return plain(model.head, g.pool(gated, "sum"))


def texting(model: Any, g: Any, x: Tensor, e: Tensor) -> Tensor:
    (neighbours,), weights = model.messages, e.unsqueeze(1)
    degrees = g.sum_edges(weights)
    scale = degrees.rsqrt().masked_fill(degrees == 0, 0)
    adjacency = g.both_ends("mul", scale, scale) * weights
    h = plain(model.encoder, x)
    for _ in range(model.rounds):
        h = _gru(model.updates[0], h, plain(neighbours.w_a, g.sum(h, plain(neighbours.dropout, adjacency))))
    gated = plain(model.readout.gate, h).sigmoid() * plain(model.readout.value, h).tanh()
    return plain(model.head, g.pool(gated, "mean") + g.pool(gated, "max"))


def mpad(model: Any, g: Any, x: Tensor, e: Tensor) -> Tensor:
    weights, sizes = e.unsqueeze(1), [x.shape[0], g.num_graphs]
    total = g.sum_edges(weights) + 1
    state = F.pad(plain(model.encoder, plain(model.dropout, x)), (0, 0, 0, g.num_graphs))
    words, masters = state.split(sizes)
    pooled, of_masters = [], []
    for update, attention in zip(model.updates, model.readout.attentions, strict=True):
        messages = torch.cat([(g.sum(words, weights) + g.broadcast(masters)) / total, g.pool(words, "mean")])
        state = _gru(update.gru, state, plain(update.mlp, messages))
        words, masters = state.split(sizes)
        pooled.append(g.pool(g.softmax_nodes(plain(attention.gate_nn, words)) * words, "sum"))
        of_masters.append(masters)
    return plain(model.head, plain(model.readout.dense, torch.cat(pooled + of_masters, 1)))


def plain(module: nn.Module, x: Tensor) -> Tensor:
    """Run a module as the class of PyTorch's that it derives from."""
    if isinstance(module, nn.Sequential):
        for layer in module:
            x = plain(layer, x)
        return x
    for kind in (nn.Linear, nn.BatchNorm1d, nn.Dropout):
        if isinstance(module, kind):
            return kind.forward(module, x)
    return module(x)


def _gru(gru: Any, h: Tensor, m: Tensor) -> Tensor:
    z, r = torch.addmm(plain(gru.w_gates, m), h, gru.u_gates.weight.T).sigmoid_().chunk(2, 1)
    return torch.lerp(h, torch.addmm(plain(gru.w, m), r * h, gru.u.weight.T).tanh_(), z)


def _product(x: Any, weight: Tensor, dropout: float) -> Tensor:
    return x.times(weight, dropout) if isinstance(x, SparseInput) else F.dropout(x, dropout, dropout > 0) @ weight


def _sum_and_product(g: Any, x: Any, weight: Tensor, dropout: float, scale: Tensor | None = None) -> Tensor:
    """Σ scale_j dropout(x_j) W."""
    widens = weight.shape[0] < weight.shape[1]
    h = F.dropout(x, dropout, dropout > 0) if widens else _product(x, weight, dropout)
    total = g.sum(h if scale is None else h * scale)
    return total @ weight if widens else total
