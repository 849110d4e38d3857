"""The gated graph network of Li et al. (arXiv 1511.05493)."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgefuse.deferred import fused
from edgefuse.deferred.compiling import outside_compiler
from edgefuse.graphs.structure import Graph
from edgefuse.nn.inputs import zero_padded
from edgefuse.nn.labels import LabelledEdges, checked_labels
from edgefuse.passing.core import aggregate, on_edges, source
from edgefuse.topology import TARGET, Topology

FEW_TYPES = 32  # up to here, a product on the nodes for every type beats looking each edge's matrix up


class GatedGraphConv(nn.Module):
    """From [N, in_feats] to [N, out_feats]: h⁰ is the input padded with zeros, and `n_steps` times

        h'_i = GRUCell(Σ_{j→i} (W_t h_j + b_t), h_i), where t is the type of the edge j→i.

    `bias` is the GRU's.
    """

    def __init__(self, in_feats: int, out_feats: int, n_steps: int, n_etypes: int, bias: bool = True) -> None:
        super().__init__()
        if in_feats > out_feats:
            raise ValueError(f"the input is padded to out_feats={out_feats}, so it can't have in_feats={in_feats}")
        self.out_feats, self.n_steps, self.n_etypes = out_feats, n_steps, n_etypes
        self.linears = nn.ModuleList(nn.Linear(out_feats, out_feats) for _ in range(n_etypes))
        self.gru = nn.GRUCell(out_feats, out_feats, bias=bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.gru.reset_parameters()
        for weight, bias in self._maps():
            nn.init.xavier_normal_(weight, gain=nn.init.calculate_gain("relu"))
            nn.init.zeros_(bias)

    def set_allow_zero_in_degree(self, set_value: bool) -> None:
        """Nodes without incoming edges are always allowed."""

    @outside_compiler
    def forward(self, graph: Graph, feat: Tensor, etypes: Tensor | None = None) -> Tensor:
        """`etypes` is t, [E]; it may be left out if there is one type."""
        h = zero_padded(feat, self.out_feats)
        receive = self._receiver(graph.topology, etypes)
        for _ in range(self.n_steps):
            h = self.gru(receive(h), h)
        return h

    def _maps(self) -> list[tuple[Tensor, Tensor]]:
        return [(linear.get_parameter("weight"), linear.get_parameter("bias")) for linear in self.linears]

    def _receiver(self, g: Topology, etypes: Tensor | None) -> Callable[[Tensor], Tensor]:
        """The sum of the messages as a function of h, with all that the steps share done once."""
        if etypes is None:
            if self.n_etypes > 1:
                raise ValueError(f"this layer has {self.n_etypes} edge types, so it needs etypes, one for each edge")
            return lambda h: _linear_sum(g, h, *self._maps()[0])
        weights, biases = map(torch.stack, zip(*self._maps(), strict=True))
        if self.n_etypes > FEW_TYPES:
            types = on_edges(g, checked_labels(g, etypes, self.n_etypes))
            return lambda h: aggregate(g, (weights[types] @ source(g, h).unsqueeze(2)).squeeze(2) + biases[types])
        edges, joined = LabelledEdges(g, etypes, self.n_etypes), weights.transpose(1, 2).flatten(0, 1)
        shift = edges.topology.degrees(TARGET).view(edges.shape).to(biases.dtype) @ biases
        return lambda h: torch.addmm(shift, edges.sums(h).flatten(1), joined)


@fused
def _linear_sum(g: Topology, h: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return aggregate(g, F.linear(source(g, h), weight, bias))
