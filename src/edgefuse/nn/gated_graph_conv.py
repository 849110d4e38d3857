"""The gated graph network of Li et al. (arXiv 1511.05493)."""

from collections.abc import Callable, Iterable, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from edgefuse.engine.core import aggregate
from edgefuse.engine.topology import SOURCE, TARGET, Topology
from edgefuse.engine.torch_compile import outside_compiler
from edgefuse.graphs.structure import Graph
from edgefuse.nn.dense import Linear, is_stock_linear
from edgefuse.nn.inputs import both_sides, zero_padded
from edgefuse.nn.isolated import AllowsZeroInDegree
from edgefuse.nn.messages import reduce_sources
from edgefuse.nn.typed_sources import AllTypedSources, checked_types

FEW_TYPES = 32  # up to here each node gets a product for every type; beyond, each edge gets its own product


class GatedGraphConv(AllowsZeroInDegree):
    """From [N, in_feats] to [N, out_feats]: h⁰ is the input padded with zeros, and `n_steps` times

        h'_i = GRUCell(Σ_{j→i} (W_t h_j + b_t), h_i), where t is the type of the edge j→i.

    There are `n_etypes` types, each with its own W and b. `bias` is the GRU's.
    """

    def __init__(self, in_feats: int, out_feats: int, n_steps: int, n_etypes: int, bias: bool = True) -> None:
        super().__init__()
        if in_feats > out_feats:
            raise ValueError(f"the input is padded to out_feats={out_feats}, so it can't have in_feats={in_feats}")
        self.out_feats, self.n_steps, self.n_etypes = out_feats, n_steps, n_etypes
        self.linears = nn.ModuleList(Linear(out_feats, out_feats) for _ in range(n_etypes))
        self.gru = nn.GRUCell(out_feats, out_feats, bias=bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.gru.reset_parameters()
        for module in cast(Iterable[nn.Linear], self.linears):
            nn.init.xavier_normal_(module.weight, gain=nn.init.calculate_gain("relu"))
            nn.init.zeros_(module.bias)

    @outside_compiler
    def forward(self, graph: Graph, feat: Tensor, etypes: Tensor | None = None) -> Tensor:
        """`feat` is h. `etypes` is t, [E], as whole numbers of any dtype; it may be left out if there is one type."""
        if graph.is_block and self.n_steps > 1:
            raise ValueError(f"this layer passes messages {self.n_steps} times, so it needs a whole graph, not a block")
        etype, g, _ = graph.relation()
        if etype[0] != etype[2]:
            raise ValueError(f"this layer needs a graph whose sources and targets are the same nodes, got {etype}")
        h = zero_padded(feat, self.out_feats)
        receive = self._receiver(g, etypes)
        for _ in range(self.n_steps):
            h = self.gru(receive(h), both_sides(graph, h)[1])
        return h

    def _receiver(self, g: Topology, etypes: Tensor | None) -> Callable[[Tensor], Tensor]:
        """The sum of the messages as a function of h, with all that the steps share done once."""
        if etypes is None:
            if self.n_etypes > 1:
                raise ValueError(f"this layer has {self.n_etypes} edge types, so it needs etypes, one for each edge")
            return lambda h: reduce_sources(g, self.linears[0](h))
        modules = cast(list[nn.Linear], list(self.linears))
        if self.n_etypes > FEW_TYPES or not all(is_stock_linear(each) and each.bias is not None for each in modules):
            return _call_by_type(g, modules, checked_types(g, etypes, self.n_etypes))
        edges = AllTypedSources(g, etypes, self.n_etypes)
        weight = edges.zero_unused(torch.stack([module.weight for module in modules])).flatten(0, 1)[None]
        bias = torch.cat([module.bias for module in modules])
        return lambda h: edges.sums(h, weight, bias)


def _call_by_type(g: Topology, modules: Sequence[nn.Module], types: Tensor) -> Callable[[Tensor], Tensor]:
    """The plain equation: each type's module is called on the h_j of that type's edges."""
    order, counts = types.argsort(stable=True), types.bincount(minlength=len(modules)).tolist()
    by_type = Topology.trusted(g.ids(SOURCE)[order], g.ids(TARGET)[order], g.num_sources, g.num_targets)

    def messages(module: nn.Module, rows: Tensor) -> Tensor:
        if is_stock_linear(module):
            return module(rows)
        return module(rows.clone()) if len(rows) else rows  # it may write to its rows, or not expect to get none

    def receive(h: Tensor) -> Tensor:
        parts = h.index_select(0, by_type.ids(SOURCE)).split(counts)
        return aggregate(by_type, torch.cat(list(map(messages, modules, parts))))

    return receive
