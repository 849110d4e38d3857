"""The atomic convolution of Gomes et al. (arXiv 1703.10603)."""

import math

import torch
from torch import Tensor, nn

from edgefuse.engine.core import aggregate, on_edges, source
from edgefuse.engine.regions.fused import fused
from edgefuse.engine.topology import Topology
from edgefuse.graphs.structure import Graph
from edgefuse.nn.inputs import Sides, sources_of
from edgefuse.nn.shortcuts import is_stock


class RadialPooling(nn.Module):
    """The K radial filters of `AtomicConv`, from distances [E, 1] to [K, E, 1]."""

    def __init__(self, interaction_cutoffs: Tensor, rbf_kernel_means: Tensor, rbf_kernel_scaling: Tensor) -> None:
        super().__init__()
        self.interaction_cutoffs = nn.Parameter(interaction_cutoffs.reshape(-1, 1, 1))
        self.rbf_kernel_means = nn.Parameter(rbf_kernel_means.reshape(-1, 1, 1))
        self.rbf_kernel_scaling = nn.Parameter(rbf_kernel_scaling.reshape(-1, 1, 1))

    def forward(self, distances: Tensor) -> Tensor:
        return _filters(distances, self.interaction_cutoffs, self.rbf_kernel_means, self.rbf_kernel_scaling)


class AtomicConv(nn.Module):
    """From atom types z [sources, 1] and distances r [E, 1] to [targets, T * K], for T types and K filters:

        f_k(r) = exp(−γ_k (r − r_k)²) (cos(π r / c_k) + 1) / 2 up to the cutoff c_k, and 0 beyond
        h'_i[t, k] = Σ_{j→i} f_k(r_ji) [z_j = features_to_use[t]]

    c, r and γ, each [K], are learned. Without `features_to_use`, z_j itself takes the place of the comparison.

    `interaction_cutoffs`, `rbf_kernel_means` and `rbf_kernel_scaling` are the first values of c, r and γ, and
    `features_to_use`, [T], lists the atom types.
    """

    def __init__(
        self,
        interaction_cutoffs: Tensor,
        rbf_kernel_means: Tensor,
        rbf_kernel_scaling: Tensor,
        features_to_use: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.radial_pooling = RadialPooling(interaction_cutoffs, rbf_kernel_means, rbf_kernel_scaling)
        self.features_to_use = None if features_to_use is None else nn.Parameter(features_to_use, requires_grad=False)

    def forward(self, graph: Graph, feat: Sides, distances: Tensor) -> Tensor:
        """`feat` is z, or a pair (sources, targets)."""
        z, radial = sources_of(feat), self.radial_pooling
        if self.features_to_use is not None:
            z = (z == self.features_to_use).to(distances.dtype)
        if not is_stock(radial, RadialPooling):
            return _pool(graph.topology, z, radial(distances).squeeze(2).T).flatten(1)
        parameters = radial.interaction_cutoffs, radial.rbf_kernel_means, radial.rbf_kernel_scaling
        return _filter_and_pool(graph.topology, z, distances, [own.flatten() for own in parameters]).flatten(1)


def _filters(r: Tensor, cutoffs: Tensor, means: Tensor, scaling: Tensor) -> Tensor:
    envelope = torch.where(r <= cutoffs, 0.5 * (torch.cos(math.pi * r / cutoffs) + 1), 0)
    return torch.exp(-scaling * (r - means).square()) * envelope


def _pool(g: Topology, z: Tensor, filters: Tensor) -> Tensor:
    return aggregate(g, source(g, z).unsqueeze(2) * filters.unsqueeze(1))


@fused
def _filter_and_pool(g: Topology, z: Tensor, distances: Tensor, parameters: list[Tensor]) -> Tensor:
    return _pool(g, z, _filters(on_edges(g, distances), *parameters))
