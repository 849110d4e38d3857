"""Principal neighbourhood aggregation, of Corso et al. (arXiv 2004.05718)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from edgefuse.common.errors import InvalidValueError
from edgefuse.engine.core import aggregate, on_edges, source, target
from edgefuse.engine.regions.fused import fused
from edgefuse.engine.topology import TARGET, Topology
from edgefuse.engine.torch_compile import outside_compiler
from edgefuse.graphs.parts.sampled import stands_for
from edgefuse.graphs.structure import Graph
from edgefuse.nn.dense import Dropout, Linear, is_stock_linear, linear
from edgefuse.nn.inputs import Sides, both_sides, check_option, edge_rows
from edgefuse.nn.shortcuts import has_overflowed

MOMENTS = {"var": 2, "std": 2, "moment3": 3, "moment4": 4, "moment5": 5}
AGGREGATORS = ("mean", "max", "min", "sum", *MOMENTS)
SCALERS = {"identity": 0, "amplification": 1, "attenuation": -1}  # the power of log(degree + 1) / δ


class PNAConvTower(nn.Module):
    """One tower of `PNAConv`."""

    known_aggregators: Sequence[str] = AGGREGATORS

    def __init__(
        self,
        in_size: int,
        out_size: int,
        aggregators: Sequence[str],
        scalers: Sequence[str],
        delta: float,
        dropout: float,
        edge_feat_size: int,
    ) -> None:
        super().__init__()
        self.aggregators = [check_option(self.known_aggregators, name, "an aggregator") for name in aggregators]
        self.scalers, self.delta = [check_option(SCALERS, name, "a scaler") for name in scalers], delta
        self.M = Linear(2 * in_size + edge_feat_size, in_size)
        self.U = Linear((len(aggregators) * len(scalers) + 1) * in_size, out_size)
        self.dropout, self.batchnorm = Dropout(dropout), nn.BatchNorm1d(out_size)

    def forward(
        self, g: Topology, h_src: Tensor, h_dst: Tensor, e: Tensor | None, size_norm: Tensor, *more: Tensor
    ) -> Tensor:
        summary = self._summary(g, h_src, h_dst, e, *more)
        # A node without messages has zeros to scale, and must not divide them by log 1.
        ratio = g.degrees(TARGET).clamp(min=1).unsqueeze(1).to(h_dst.dtype).log1p() / self.delta
        out = self._update(h_dst, summary, [ratio ** SCALERS[scaler] for scaler in self.scalers])
        return self.dropout(self.batchnorm(out * size_norm))

    def _summary(self, g: Topology, h_src: Tensor, h_dst: Tensor, e: Tensor | None, *more: Tensor) -> Tensor:
        """The aggregators of the messages, side by side. A subclass's may read `more`."""
        if is_stock_linear(self.M):
            # M of the joined rows is a sum of three products, two of which are on the nodes.
            left, right, middle = self.M.weight.tensor_split([h_src.shape[1], 2 * h_src.shape[1]], 1)
            parts = linear(h_src, left), linear(h_dst, right, self.M.bias), None if e is None else linear(e, middle)
            summary = _statistics_of_sum(g, *parts, self.aggregators)
            if not has_overflowed(summary):
                return summary
        return statistics(g, self._messages(g, h_src, h_dst, e), self.aggregators)

    def _messages(self, g: Topology, h_src: Tensor, h_dst: Tensor, e: Tensor | None) -> Tensor:
        return self.M(torch.cat([source(g, h_src), target(g, h_dst), *([] if e is None else [e])], 1))

    def _update(self, h: Tensor, summary: Tensor, scales: list[Tensor]) -> Tensor:
        if is_stock_linear(self.U):
            # Scaling commutes with U, whose result is much narrower than the summary.
            own, *weights = self.U.weight.split([h.shape[1]] + [summary.shape[1]] * len(scales), 1)
            out = linear(h, own, self.U.bias)
            for term, scale in zip(linear(summary, torch.cat(weights)).chunk(len(weights), 1), scales, strict=True):
                out = torch.addcmul(out, term, scale)
            if not has_overflowed(out):
                return out
        return self.U(torch.cat([h, *(summary * scale for scale in scales)], 1))


class PNAConv(nn.Module):
    """From [N, in_size] to [targets, out_size]. Each tower takes an equal slice of h, and in a graph of n nodes gives

        m_ji = M(h_j ‖ h_i ‖ e_ji)
        t_i = dropout(BatchNorm(U(h_i ‖ each scaler times each aggregator of the m_ji) / √n))

    Then h' = LeakyReLU(W (the t of all towers) + b), plus h if `residual` and the widths are equal.

    `aggregators` are "mean", "max", "min", "sum", "var", "std", and "moment3" to "moment5", the roots of central
    moments. `scalers` are "identity", "amplification", log(degree + 1) / `delta`, and "attenuation", its inverse.

    `delta` is usually the mean of log(degree + 1) over the training graphs. `num_towers` must divide both widths.
    The edge features e are `edge_feat_size` wide, and by default there are none.
    """

    tower_class = PNAConvTower

    def __init__(
        self,
        in_size: int,
        out_size: int,
        aggregators: Sequence[str],
        scalers: Sequence[str],
        delta: float,
        dropout: float = 0.0,
        num_towers: int = 1,
        edge_feat_size: int = 0,
        residual: bool = True,
    ) -> None:
        super().__init__()
        if in_size % num_towers or out_size % num_towers:
            raise InvalidValueError(f"num_towers={num_towers} must divide in_size={in_size} and out_size={out_size}")
        self.in_size, self.out_size, self.edge_feat_size = in_size, out_size, edge_feat_size
        self.aggregators, self.residual = aggregators, residual and in_size == out_size
        widths = in_size // num_towers, out_size // num_towers
        self.towers = nn.ModuleList(
            self.tower_class(*widths, aggregators, scalers, delta, dropout, edge_feat_size) for _ in range(num_towers)
        )
        self.mixing_layer = nn.Sequential(Linear(out_size, out_size), nn.LeakyReLU())

    @outside_compiler
    def forward(self, graph: Graph, node_feat: Sides, edge_feat: Tensor | None = None) -> Tensor:
        """`node_feat` is h, or a pair (sources, targets); `edge_feat` is e, [E, edge_feat_size]."""
        return self._through_towers(graph, node_feat, edge_feat)

    def _through_towers(self, graph: Graph, node_feat: Sides, edge_feat: Tensor | None, *more: Tensor) -> Tensor:
        h_src, h_dst = both_sides(graph, node_feat)
        e = edge_rows(graph, edge_feat, self.edge_feat_size) if self.edge_feat_size else None
        sizes, owners = graph.srcdata.partition.device_counts(), graph.dstdata.partition.owners()
        size_norm = sizes.clamp(min=1).to(h_dst.dtype).rsqrt()[owners].unsqueeze(1)
        if whole := stands_for(graph.topology):
            size_norm = torch.full_like(size_norm, max(whole.num_targets, 1) ** -0.5)
        slices = zip(self.towers, h_src.chunk(len(self.towers), 1), h_dst.chunk(len(self.towers), 1), strict=True)
        parts = [tower(graph.topology, sent, own, e, size_norm, *more) for tower, sent, own in slices]
        out = self.mixing_layer(torch.cat(parts, 1) if len(parts) > 1 else parts[0])
        return out + h_dst if self.residual else out


@fused
def _statistics_of_sum(g: Topology, left: Tensor, right: Tensor, middle: Tensor | None, names: list[str]) -> Tensor:
    m = source(g, left) + target(g, right)
    return statistics(g, m if middle is None else m + on_edges(g, middle), names)


def statistics(g: Topology, m: Tensor, names: list[str]) -> Tensor:
    def statistic(name: str) -> Tensor:
        if name not in MOMENTS:
            return aggregate(g, m, name)
        moment = aggregate(g, (m - target(g, aggregate(g, m, "mean"))) ** MOMENTS[name], "mean")
        return moment if name == "var" else moment.sign() * (moment.abs() + 1e-30) ** (1 / MOMENTS[name])

    return torch.cat([statistic(name) for name in names], 1)
