"""GraphSAGE, of Hamilton et al. (arXiv 1706.02216)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from edgefuse.deferred import fused
from edgefuse.deferred.compiling import outside_compiler
from edgefuse.graphs.structure import Graph
from edgefuse.nn.inputs import Sides, both_sides, check_option, on_each_side, side_widths
from edgefuse.nn.messages import reduce_sources, weighted
from edgefuse.passing.batches import NodeBatch
from edgefuse.passing.buckets import reduce_by_degree
from edgefuse.passing.core import aggregate, source
from edgefuse.passing.fields import Fields
from edgefuse.topology import TARGET, Topology

AGGREGATORS = ("mean", "gcn", "pool", "lstm")


class SAGEConv(nn.Module):
    """h'_i = norm(activation(W_self h_i + W_neigh m_i + b)), from [sources, in_feats] to [targets, out_feats].

    By `aggregator_type`, over the edges j→i:

        mean   m_i = mean of e_ji h_j
        gcn    m_i = (h_i + Σ e_ji h_j) / (1 + in-degree), and there is no W_self
        pool   m_i = max of e_ji ReLU(W_pool h_j + b_pool)
        lstm   m_i = the last state of an LSTM that reads e_ji h_j in the order of the edges

    `feat_drop` acts on h.
    """

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        aggregator_type: str,
        feat_drop: float = 0.0,
        bias: bool = True,
        norm: Callable[[Tensor], Tensor] | None = None,
        activation: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        check_option(AGGREGATORS, aggregator_type, "aggregator_type")
        source_feats, target_feats = side_widths(in_feats)
        if aggregator_type == "gcn" and source_feats != target_feats:
            raise ValueError(f"the gcn aggregator needs sources and targets of one width, got in_feats={in_feats}")
        self.aggregator_type, self.norm, self.activation = aggregator_type, norm, activation
        self.feat_drop = nn.Dropout(feat_drop)
        if aggregator_type == "pool":
            self.fc_pool = nn.Linear(source_feats, source_feats)
        if aggregator_type == "lstm":
            self.lstm = nn.LSTM(source_feats, source_feats, batch_first=True)
        self.fc_neigh = nn.Linear(source_feats, out_feats, bias=False)
        if aggregator_type == "gcn":
            self.bias = nn.Parameter(torch.zeros(out_feats)) if bias else None
        else:
            self.fc_self = nn.Linear(target_feats, out_feats, bias=bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for name in ("fc_pool", "fc_neigh", "fc_self"):
            if hasattr(self, name):
                nn.init.xavier_uniform_(getattr(self, name).weight, gain=nn.init.calculate_gain("relu"))
        if self.aggregator_type == "lstm":
            self.lstm.reset_parameters()

    def forward(self, graph: Graph, feat: Sides, edge_weight: Tensor | None = None) -> Tensor:
        """`feat` is h, or a pair (sources, targets); `edge_weight` is e, [E]."""
        h = on_each_side(self.feat_drop, feat)
        out = self._neighbours(graph, h, edge_weight)
        if self.aggregator_type != "gcn":
            out = out + self.fc_self(both_sides(graph, h)[1])
        elif self.bias is not None:
            out = out + self.bias
        out = out if self.activation is None else self.activation(out)
        return out if self.norm is None else self.norm(out)

    def _neighbours(self, graph: Graph, h: Sides, e: Tensor | None) -> Tensor:
        """W_neigh m."""
        g, h_src = graph.topology, both_sides(graph, h)[0]
        if self.aggregator_type == "pool":
            return self.fc_neigh(_max_of_relu(g, self.fc_pool(h_src), e))
        if self.aggregator_type == "lstm":
            return self.fc_neigh(self._read_in_order(g, h_src, e))
        # W_neigh commutes with these means, so the narrower side crosses the edges.
        narrows = self.fc_neigh.in_features > self.fc_neigh.out_features
        if self.aggregator_type == "mean":
            m = reduce_sources(g, self.fc_neigh(h_src) if narrows else h_src, e, "mean")
        else:
            if narrows:
                h = on_each_side(self.fc_neigh, h)
            h_src, h_dst = both_sides(graph, h)
            m = _mean_with_own(g, h_src, h_dst, e, g.degrees(TARGET).view((-1,) + (1,) * (h_dst.dim() - 1)) + 1)
        return m if narrows else self.fc_neigh(m)

    @outside_compiler
    def _read_in_order(self, g: Topology, h: Tensor, e: Tensor | None) -> Tensor:
        def last_state(nodes: NodeBatch) -> Fields:
            return {"m": self.lstm(nodes.mailbox["m"])[0][:, -1]}

        return reduce_by_degree(g, last_state, {"m": weighted(g, source(g, h), e)}, {})["m"]


@fused
def _mean_with_own(g: Topology, h_src: Tensor, h_dst: Tensor, e: Tensor | None, count: Tensor) -> Tensor:
    return (aggregate(g, weighted(g, source(g, h_src), e)) + h_dst) / count


@fused
def _max_of_relu(g: Topology, z: Tensor, e: Tensor | None) -> Tensor:
    return aggregate(g, weighted(g, source(g, z).relu(), e), "max")
