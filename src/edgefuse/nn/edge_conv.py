"""The edge convolution of Wang et al. (arXiv 1801.07829), for point clouds."""

import torch
from torch import Tensor, nn

from edgefuse.common.errors import InvalidValueError
from edgefuse.engine.core import aggregate, source, target
from edgefuse.engine.regions.fused import fused
from edgefuse.engine.topology import SOURCE, TARGET, Place, Topology
from edgefuse.engine.torch_compile import outside_compiler
from edgefuse.graphs.structure import Graph
from edgefuse.nn.dense import Linear, is_stock_linear, linear
from edgefuse.nn.inputs import Sides, both_sides
from edgefuse.nn.isolated import AllowsZeroInDegree
from edgefuse.nn.shortcuts import has_overflowed, is_inspectable, is_stock
from edgefuse.nn.sparse import dense
from edgefuse.nn.updates import update_running_statistics


class EdgeConv(AllowsZeroInDegree):
    """h'_i = max over j→i of Θ(h_i − h_j) + Φ h_i, from [N, in_feat] to [targets, out_feat].

    The paper has h_j − h_i, but weights trained with DGL expect this sign. `batch_norm` normalises the messages
    across all edges, before the maximum.

    >>> points = torch.randn(20, 3)
    >>> ef.nn.EdgeConv(3, 16)(ef.knn_graph(points, 4), points).shape
    torch.Size([20, 16])
    """

    def __init__(
        self, in_feat: int, out_feat: int, batch_norm: bool = False, allow_zero_in_degree: bool = False
    ) -> None:
        super().__init__()
        self.batch_norm = batch_norm
        self.theta, self.phi = Linear(in_feat, out_feat), Linear(in_feat, out_feat)
        if batch_norm:
            self.bn = nn.BatchNorm1d(out_feat)

    @outside_compiler
    def forward(self, g: Graph, feat: Sides) -> Tensor:
        """`feat` is h, or a pair (sources, targets)."""
        h_src, h_dst = both_sides(g, feat)
        parts = self._message_parts(h_src, h_dst)
        if parts is None:
            h_src, h_dst = dense(h_src), dense(h_dst)
            messages = self.theta(target(g, h_dst) - source(g, h_src)) + target(g, self.phi(h_dst))
        elif not self.batch_norm:
            return _largest_sum(g.topology, *parts)
        elif is_stock(self.bn, nn.BatchNorm1d):
            return _largest_sum(g.topology, *_normalised(self.bn, g.topology, *parts))
        else:
            messages = source(g, parts[0]) + target(g, parts[1])
        return aggregate(g, self.bn(messages) if self.batch_norm else messages, "max")

    def _message_parts(self, h_src: Tensor, h_dst: Tensor) -> tuple[Tensor, Tensor] | None:
        """A row for each source and one for each target, whose sum is the message, so no edge takes a product."""
        if not (is_stock_linear(self.theta) and is_stock_linear(self.phi)):
            return None
        sent = linear(h_src, -self.theta.weight, self.theta.bias)
        own = linear(h_dst, self.theta.weight + self.phi.weight, self.phi.bias)
        return None if has_overflowed(sent) or has_overflowed(own) else (sent, own)


def _normalised(bn: nn.BatchNorm1d, g: Topology, sent: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
    """The two parts of bn(sent_j + own_i), without storing that sum."""
    mean, variance = bn.running_mean, bn.running_var
    if bn.training or mean is None or variance is None:
        if g.num_edges < 2:
            raise InvalidValueError(f"batch_norm needs at least 2 edges in training, got {g.num_edges}")
        mean = _mean_over_edges(g, SOURCE, sent) + _mean_over_edges(g, TARGET, own)
        variance = (_squared_sums(g, sent, own - mean) / g.num_edges).sum(0)
        if bn.training and bn.track_running_stats:
            update_running_statistics(bn, mean, variance * (g.num_edges / (g.num_edges - 1)))
    scale = (variance + bn.eps).rsqrt()
    scale = scale if bn.weight is None else bn.weight * scale
    return sent * scale, (own - mean) * scale if bn.bias is None else torch.addcmul(bn.bias, own - mean, scale)


def _mean_over_edges(g: Topology, side: Place, rows: Tensor) -> Tensor:
    degrees = g.degrees(side)
    if not is_inspectable(rows):  # so a node without edges may still hold a NaN
        rows = rows.masked_fill(degrees.unsqueeze(1) == 0, 0)
    return (degrees.double() / g.num_edges).to(rows.dtype) @ rows


@fused
def _squared_sums(g: Topology, sent: Tensor, own: Tensor) -> Tensor:
    return aggregate(g, (source(g, sent) + target(g, own)).square())


@fused
def _largest_sum(g: Topology, sent: Tensor, own: Tensor) -> Tensor:
    return aggregate(g, source(g, sent) + target(g, own), "max")
