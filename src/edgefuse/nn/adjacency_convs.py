"""Layers that take a dense adjacency matrix A in place of a graph: [targets, sources], with a weight for each edge."""

import torch
from torch import Tensor, nn

from edgefuse.nn.activations import Activation, activated
from edgefuse.nn.dense import Dropout, Linear, linear
from edgefuse.nn.inputs import Sides, check_option, expand_as_pair, on_each_side


class DenseGraphConv(nn.Module):
    """`GraphConv` on a dense A [targets, sources], from [sources, in_feats] to [targets, out_feats]:

        h' = activation(Â h W + b)

    With the sums of A's rows and columns as degrees, Â is A over the roots of both for the `norm` "both", over the
    targets' for "right", and A itself for "none". A degree counts as at least 1.
    """

    def __init__(
        self, in_feats: int, out_feats: int, norm: str = "both", bias: bool = True, activation: Activation = None
    ) -> None:
        super().__init__()
        self.norm, self.activation = check_option(("both", "right", "none"), norm, "norm"), activation
        self.weight = nn.Parameter(torch.empty(in_feats, out_feats))
        self.bias = nn.Parameter(torch.empty(out_feats)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, adj: Tensor, feat: Tensor) -> Tensor:
        adj, narrows = adj.to(feat), self.weight.shape[0] > self.weight.shape[1]
        if self.norm == "both":
            feat = feat * _degrees(adj.mT).rsqrt()
        out = adj @ linear(feat, self.weight.T) if narrows else linear(adj @ feat, self.weight.T)
        if self.norm != "none":
            out = out * _degrees(adj).pow(-0.5 if self.norm == "both" else -1)
        return activated(out if self.bias is None else out + self.bias, self.activation)


class DenseSAGEConv(nn.Module):
    """`SAGEConv` with "gcn" on a dense A [targets, sources], from [N, in_feats], or a pair, to [targets, out_feats]:

        h'_i = norm(activation(W (h_i + Σ_j A_ij h_j) / (1 + Σ_j A_ij) + b))

    `feat_drop` acts on h.
    """

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        feat_drop: float = 0.0,
        bias: bool = True,
        norm: Activation = None,
        activation: Activation = None,
    ) -> None:
        super().__init__()
        self.feat_drop, self.fc = Dropout(feat_drop), Linear(in_feats, out_feats, bias=bias)
        self.norm, self.activation = norm, activation
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.fc.weight, gain=nn.init.calculate_gain("relu"))

    def forward(self, adj: Tensor, feat: Sides) -> Tensor:
        h_src, h_dst = expand_as_pair(on_each_side(self.feat_drop, feat))
        adj = adj.to(h_src)
        out = self.fc((h_dst + adj @ h_src) / (1 + adj.sum(-1, keepdim=True)))
        return activated(activated(out, self.activation), self.norm)


class DenseChebConv(nn.Module):
    """`ChebConv` on a dense A [N, N], from [N, in_feats] to [N, out_feats], without an activation:

        h' = Σ_{n<k} T_n(2 L / λ − I) h W_n + b,  L = I − D^-½ A D^-½

    T_n are Chebyshev's polynomials. λ is `forward`'s `lambda_max`, by default the largest eigenvalue of L.
    """

    def __init__(self, in_feats: int, out_feats: int, k: int, bias: bool = True) -> None:
        super().__init__()
        self.W = nn.Parameter(torch.empty(k, in_feats, out_feats))
        self.bias = nn.Parameter(torch.empty(out_feats)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for weight in self.W:
            nn.init.xavier_normal_(weight, nn.init.calculate_gain("relu"))
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, adj: Tensor, feat: Tensor, lambda_max: float | Tensor | None = None) -> Tensor:
        adj, identity = adj.to(feat), torch.eye(len(adj), dtype=feat.dtype, device=feat.device)
        scale = _degrees(adj).rsqrt()
        laplacian = identity - scale * adj * scale.T
        if lambda_max is None:
            lambda_max = torch.linalg.eigvals(laplacian).real.max()
        step, terms = 2 * laplacian / torch.as_tensor(lambda_max).to(feat) - identity, [feat]
        for order in range(1, len(self.W)):
            terms.append(step @ feat if order == 1 else 2 * (step @ terms[-1]) - terms[-2])
        return linear(torch.cat(terms, -1), self.W.flatten(0, 1).T, self.bias)


def _degrees(adj: Tensor) -> Tensor:
    return adj.sum(-1, keepdim=True).clamp(min=1)
