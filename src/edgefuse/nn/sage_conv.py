"""GraphSAGE, of Hamilton et al. (arXiv 1706.02216)."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from edgefuse.engine.core import aggregate, source
from edgefuse.engine.node_pass import node_pass
from edgefuse.engine.regions.fused import fused
from edgefuse.engine.topology import TARGET, Topology
from edgefuse.engine.torch_compile import outside_compiler
from edgefuse.graphs.parts.fields import Fields, column
from edgefuse.graphs.passing.batches import NodeBatch
from edgefuse.graphs.passing.buckets import reduce_by_degree
from edgefuse.graphs.structure import Graph
from edgefuse.nn.activations import Activation, activated, inside_and_after
from edgefuse.nn.dense import Dropout, Linear, apply_module, is_stock_linear
from edgefuse.nn.inputs import Sides, both_sides, check_option, expand_as_pair, on_each_side
from edgefuse.nn.messages import reduce_sources, weighted
from edgefuse.nn.shortcuts import has_overflowed
from edgefuse.nn.sparse import dense

AGGREGATORS = ("mean", "gcn", "pool", "lstm")
PRODUCTS_PER_READ = 16  # multiplications that take as long as gathering one number


class SAGEConv(nn.Module):
    """h'_i = norm(activation(W_self h_i + W_neigh m_i + b)), from [sources, in_feats] to [targets, out_feats].

    By `aggregator_type`, over the edges j→i:

        mean   m_i = mean of e_ji h_j
        gcn    m_i = (h_i + Σ e_ji h_j) / (1 + in-degree), and there is no W_self
        pool   m_i = max of e_ji ReLU(W_pool h_j + b_pool)
        lstm   m_i = the last state of an LSTM that reads e_ji h_j in the order of the edges

    `feat_drop` acts on h, and `bias` is b. A pair of `in_feats` gives the widths of sources and targets.

    >>> g, h = ef.rand_graph(10, 40), torch.randn(10, 8)
    >>> ef.nn.SAGEConv(8, 4, "mean")(g, h).shape
    torch.Size([10, 4])
    """

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        aggregator_type: str,
        feat_drop: float = 0.0,
        bias: bool = True,
        norm: Callable[[Tensor], Tensor] | None = None,
        activation: Activation = None,
    ) -> None:
        super().__init__()
        check_option(AGGREGATORS, aggregator_type, "aggregator_type")
        source_feats, target_feats = expand_as_pair(in_feats)
        if aggregator_type == "gcn" and source_feats != target_feats:
            raise ValueError(f"the gcn aggregator needs sources and targets of one width, got in_feats={in_feats}")
        self.aggregator_type, self.norm, self.activation = aggregator_type, norm, activation
        self.feat_drop = Dropout(feat_drop)
        if aggregator_type == "pool":
            self.fc_pool = Linear(source_feats, source_feats)
        if aggregator_type == "lstm":
            self.lstm = nn.LSTM(source_feats, source_feats, batch_first=True)
        self.fc_neigh = Linear(source_feats, out_feats, bias=False)
        if aggregator_type == "gcn":
            self.bias = nn.Parameter(torch.zeros(out_feats)) if bias else None
        else:
            self.fc_self = Linear(target_feats, out_feats, bias=bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for name in ("fc_pool", "fc_neigh", "fc_self"):
            if hasattr(self, name):
                nn.init.xavier_uniform_(getattr(self, name).weight, gain=nn.init.calculate_gain("relu"))
        if self.aggregator_type == "lstm":
            self.lstm.reset_parameters()

    @fused
    def forward(self, graph: Graph, feat: Sides, edge_weight: Tensor | None = None) -> Tensor:
        """`feat` is h, or a pair (sources, targets); `edge_weight` is e, [E]."""
        h = on_each_side(partial(apply_module, self.feat_drop), feat)
        if self.aggregator_type == "gcn":
            return activated(activated(self._with_own_row(graph, h, edge_weight), self.activation), self.norm)
        g, (h_src, h_dst) = graph.topology, both_sides(graph, h)
        own, (inside, after) = apply_module(self.fc_self, h_dst), inside_and_after(self.activation)
        received = self._weighted_last(g, lambda: self._received(g, h_src, edge_weight))
        if received is None:
            out = _mean_and_self(g, self.fc_neigh(h_src), edge_weight, own, inside)
        else:
            out = _sum(received, own, activation=inside)
        return activated(activated(out, after), self.norm)

    def _weighted_last(self, g: Topology, receive: Callable[[], Tensor]) -> Tensor | None:
        """W_neigh m, where m is `receive()`; or None if W_neigh should go before the mean, with which it commutes.

        DGL puts it first whenever it narrows the rows. In a block that may cost more products than it saves reads, so
        there it goes first only after an overflow.
        """
        fc = self.fc_neigh
        commutes = self.aggregator_type in ("mean", "gcn") and is_stock_linear(fc) and fc.bias is None
        if not commutes or fc.in_features <= fc.out_features:
            return fc(receive())
        extra_products = (g.num_sources - g.num_targets) * fc.in_features * fc.out_features
        if extra_products <= PRODUCTS_PER_READ * g.num_edges * (fc.in_features - fc.out_features):
            return None
        out = fc(receive())
        return None if has_overflowed(out) else out

    def _received(self, g: Topology, h: Tensor, e: Tensor | None) -> Tensor:
        if self.aggregator_type == "pool":
            return _max_of_relu(g, apply_module(self.fc_pool, h), e)
        if self.aggregator_type == "lstm":
            return self._read_in_order(g, dense(h), e)
        return reduce_sources(g, dense(h), e, "mean")

    def _with_own_row(self, graph: Graph, h: Sides, e: Tensor | None) -> Tensor:
        def mean_of(transform: Callable[[Tensor], Tensor]) -> Tensor:
            h_src, h_dst = both_sides(graph, on_each_side(transform, h))
            return _mean_with_own(graph.topology, h_src, h_dst, e, column(graph.topology.degrees(TARGET), h_dst) + 1)

        out = self._weighted_last(graph.topology, lambda: mean_of(dense))
        out = mean_of(self.fc_neigh) if out is None else out
        return out if self.bias is None else out + self.bias

    @outside_compiler
    def _read_in_order(self, g: Topology, h: Tensor, e: Tensor | None) -> Tensor:
        def last_state(nodes: NodeBatch) -> Fields:
            return {"m": self.lstm(nodes.mailbox["m"])[0][:, -1]}

        return reduce_by_degree(g, last_state, {"m": weighted(g, source(g, h), e)}, {})["m"]


@node_pass
def _sum(received: Tensor, own: Tensor, *, activation: Activation) -> Tensor:
    return activated(received + own, activation)


@fused
def _mean_and_self(g: Topology, z: Tensor, e: Tensor | None, own: Tensor, activation: Activation) -> Tensor:
    return activated(reduce_sources(g, z, e, "mean") + own, activation)


@fused
def _mean_with_own(g: Topology, h_src: Tensor, h_dst: Tensor, e: Tensor | None, count: Tensor) -> Tensor:
    return (aggregate(g, weighted(g, source(g, h_src), e)) + h_dst) / count


@fused
def _max_of_relu(g: Topology, z: Tensor, e: Tensor | None) -> Tensor:
    return aggregate(g, weighted(g, source(g, z).relu(), e), "max")
