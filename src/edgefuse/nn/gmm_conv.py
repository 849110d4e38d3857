"""The mixture-model convolution of Monti et al. (arXiv 1611.08402)."""

import torch
from torch import Tensor, nn

from edgefuse.engine.core import aggregate, on_edges, source
from edgefuse.engine.regions.fused import fused
from edgefuse.engine.topology import Topology
from edgefuse.graphs.structure import Graph
from edgefuse.nn.dense import Linear
from edgefuse.nn.gat_conv import reset_by_glorot
from edgefuse.nn.gin_conv import AGGREGATORS
from edgefuse.nn.inputs import Sides, both_sides, check_option, expand_as_pair
from edgefuse.nn.isolated import AllowsZeroInDegree


class GMMConv(AllowsZeroInDegree):
    """From nodes [N, in_feats] and pseudo-coordinates u [E, dim] to [targets, out_feats], with a Gaussian per kernel:

        w_k(u) = exp(−½ |(u − μ_k) ⊙ inv_sigma_k|²)
        h'_i = b + residual(h_i) + Σ_k Σ_{j→i} w_k(u_ji) W_k h_j

    `aggregator_type` may put "mean" or "max" in the place of the sum over the edges.

    There are `n_kernels` Gaussians, whose μ and inv_sigma are learned. `residual` adds h_i, projected if its width
    differs, and `bias` is b.
    """

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        dim: int,
        n_kernels: int,
        aggregator_type: str = "sum",
        residual: bool = False,
        bias: bool = True,
        allow_zero_in_degree: bool = False,
    ) -> None:
        super().__init__()
        self.aggregator_type = check_option(AGGREGATORS, aggregator_type, "aggregator_type")
        source_feats, target_feats = expand_as_pair(in_feats)
        self.mu, self.inv_sigma = (nn.Parameter(torch.empty(n_kernels, dim)) for _ in range(2))
        self.fc = Linear(source_feats, n_kernels * out_feats, bias=False)
        self.res_fc: nn.Module | None = None
        if residual:
            self.res_fc = nn.Identity() if target_feats == out_feats else Linear(target_feats, out_feats, bias=False)
        self.bias = nn.Parameter(torch.empty(out_feats)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_by_glorot(self)
        nn.init.normal_(self.mu, std=0.1)
        nn.init.ones_(self.inv_sigma)

    def forward(self, graph: Graph, feat: Sides, pseudo: Tensor) -> Tensor:
        """`feat` is h, or a pair (sources, targets); `pseudo` is u."""
        h_src, h_dst = both_sides(graph, feat)
        z = self.fc(h_src).unflatten(1, (len(self.mu), -1))
        out = _mix(graph.topology, z, pseudo, self.mu, self.inv_sigma, self.aggregator_type)
        out = out if self.res_fc is None else out + self.res_fc(h_dst)
        return out if self.bias is None else out + self.bias


@fused
def _mix(g: Topology, z: Tensor, u: Tensor, mu: Tensor, inv_sigma: Tensor, reduce: str) -> Tensor:
    distance = ((on_edges(g, u).unsqueeze(1) - mu) * inv_sigma).square().sum(-1, keepdim=True)
    terms = (-0.5 * distance).exp() * source(g, z)
    return aggregate(g, terms, "max").sum(1) if reduce == "max" else aggregate(g, terms.sum(1), reduce)
