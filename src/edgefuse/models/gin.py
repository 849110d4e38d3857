"""The graph isomorphism network of Xu et al. (arXiv 1810.00826)."""

from typing import Any

import torch
from torch import Tensor, nn

from edgefuse.common.options import choose
from edgefuse.engine.core import aggregate
from edgefuse.engine.regions.fused import fused
from edgefuse.engine.topology import Topology
from edgefuse.graphs.readouts import membership
from edgefuse.graphs.structure import Graph
from edgefuse.models.mpnn import MPNN
from edgefuse.nn import AvgPooling, GINConv, JumpingKnowledge, MaxPooling, SumPooling
from edgefuse.nn.dense import Dropout, Linear
from edgefuse.nn.inputs import edge_rows
from edgefuse.nn.shortcuts import is_stock
from edgefuse.nn.updates import BatchNorm, mlp

READOUTS = {"sum": SumPooling, "mean": AvgPooling, "max": MaxPooling}


class GIN(MPNN):
    """From x [N, in_feats] to [graphs, out_feats].

        h⁰ = x,  hᵗ_i = ReLU(BN(MLP_t((1 + ε_t) hᵗ⁻¹_i + Σ_{j→i} hᵗ⁻¹_j)))
        output = Σ_{t ≥ 0} dropout(Linear_t(readout(hᵗ)))

    ε is 0, or with `learn_eps` starts there. The embeddings are those of all rounds side by side,
    in_feats + rounds * hidden_feats wide. If e is given, it is a weight for each edge, [E].

    `readout` is "sum", "mean" or "max".

    >>> batch = ef.batch([ef.rand_graph(4, 6), ef.rand_graph(6, 9)])
    >>> ef.models.GIN(8, 2)(batch, torch.randn(10, 8)).shape
    torch.Size([2, 2])
    """

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        hidden_feats: int = 64,
        rounds: int = 4,
        learn_eps: bool = False,
        readout: str = "sum",
        dropout: float = 0.5,
    ) -> None:
        widths = [in_feats] + [hidden_feats] * rounds
        networks = (
            nn.Sequential(*mlp(width, hidden_feats, hidden_feats, batch_norm=True), BatchNorm(hidden_feats), nn.ReLU())
            for width in widths[:-1]
        )
        super().__init__(
            message=[GINConv(network, learn_eps=learn_eps) for network in networks],
            rounds=rounds,
            join=JumpingKnowledge("cat"),
            readout=choose(READOUTS, readout, "readout")(),
            head=_HeadPerRound(widths, out_feats, dropout),
        )

    def start(self, graph: Graph, x: Tensor, e: Tensor | None) -> tuple[Tensor, Tensor | None]:
        return self.encoder(x), None if e is None else edge_rows(graph, e)

    def read_graphs(self, graph: Graph, x: Tensor, states: list[Tensor]) -> Tensor:
        join: Any = self.join
        if is_stock(join, JumpingKnowledge) and join.mode == "cat":
            for reduce, pooling in READOUTS.items():
                if is_stock(self.readout, pooling):
                    return _pool_side_by_side(membership(graph), states, reduce)
        return super().read_graphs(graph, x, states)


@fused
def _pool_side_by_side(members: Topology, states: list[Tensor], reduce: str) -> Tensor:
    """The readout of the joined states, which are never stored."""
    return torch.cat([aggregate(members, state, reduce) for state in states], -1)


class _HeadPerRound(nn.Module):
    def __init__(self, widths: list[int], out_feats: int, dropout: float) -> None:
        super().__init__()
        self.widths = widths
        self.linears = nn.ModuleList(Linear(width, out_feats) for width in widths)
        self.dropout = Dropout(dropout)

    def forward(self, pooled: Tensor) -> Tensor:
        outputs = [linear(part) for linear, part in zip(self.linears, pooled.split(self.widths, 1), strict=True)]
        return self.dropout(torch.stack(outputs)).sum(0)
