"""The graph convolution of Kipf and Welling (arXiv 1609.02907)."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from edgefuse.common.errors import InvalidValueError
from edgefuse.common.options import choose
from edgefuse.engine.core import aggregate, source
from edgefuse.engine.regions.fused import fused
from edgefuse.engine.topology import SOURCE, TARGET, HasTopology, Place, Topology
from edgefuse.engine.torch_compile import outside_compiler
from edgefuse.graphs.parts.fields import column
from edgefuse.graphs.parts.sampled import SampledTopology, stands_for, whole_degrees
from edgefuse.graphs.structure import Graph
from edgefuse.nn.activations import Activation, activated, inside_and_after
from edgefuse.nn.dense import linear
from edgefuse.nn.isolated import AllowsZeroInDegree
from edgefuse.nn.messages import weighted
from edgefuse.nn.shortcuts import has_overflowed
from edgefuse.nn.sparse import Features, SparseFeatures, dense


class DegreePower(NamedTuple):
    """A factor for each node: its out-degree (SOURCE) or in-degree (TARGET) to a power."""

    side: Place
    power: float
    of_whole: bool = False  # in a sampled block, count in the whole graph; DGL counts in the block
    otherwise: float = 0  # the factor for a degree of 0

    def rows(self, topology: Topology, like: Tensor, place: Place | None = None) -> Tensor:
        """The factors of the nodes at `place`, by default `side`, ready to multiply `like` [N, ...].

        With the whole graph's degrees, a target's factor also makes up for its edges that were not drawn.
        """
        dtype = like.dtype if like.is_floating_point() else torch.get_default_dtype()
        exact = torch.promote_types(dtype, torch.float32)  # half precision cannot hold a hub's degree
        place = place or self.side

        def build() -> Tensor:
            whole = whole_degrees(topology, self.side, place) if self.of_whole or stands_for(topology) else None
            degrees = topology.degrees(self.side) if whole is None else whole
            factors = degrees.to(exact).pow(self.power).masked_fill(degrees == 0, self.otherwise)
            if whole is not None and place is TARGET:
                factors = factors * (degrees.to(exact) / topology.degrees(TARGET).clamp(min=1))
            return column(factors.to(dtype), like)

        return topology.derived((self, place, dtype, like.dim()), build)


# The factors for a message's sender and for its receiver.
NORMS = {
    "both": (DegreePower(SOURCE, -0.5), DegreePower(TARGET, -0.5)),
    "in": (DegreePower(TARGET, -0.5, of_whole=True),) * 2,
    "left": (DegreePower(SOURCE, -1), None),
    "right": (None, DegreePower(TARGET, -1)),
    "none": (None, None),
}


class GraphConv(AllowsZeroInDegree):
    """h'_i = activation(b + Σ_{j→i} (e_ji / c_ji) h_j W), from [sources, ..., in_feats] to [targets, ..., out_feats].

    `norm` picks c_ji from the numbers of edges: "both" √(out_j in_i), "in" √(in_j in_i), "left" out_j, "right" in_i,
    "none" 1. The sum of a node with no incoming edge is zero, whatever `allow_zero_in_degree` says. On a sampled
    block, "in" counts the edges of the whole graph, and the others those of the block.

    `weight=False` and `bias=False` leave out the parameters W and b.

    >>> g, h = ef.rand_graph(10, 40), torch.randn(10, 8)
    >>> ef.nn.GraphConv(8, 4, activation=torch.relu)(g.add_self_loop(), h).shape
    torch.Size([10, 4])
    """

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        norm: str = "both",
        weight: bool = True,
        bias: bool = True,
        activation: Activation = None,
        allow_zero_in_degree: bool = False,
    ) -> None:
        super().__init__()
        choose(NORMS, norm, "norm")
        self.in_feats, self.out_feats, self.norm = in_feats, out_feats, norm
        self.weight = nn.Parameter(torch.empty(in_feats, out_feats)) if weight else None
        self.bias = nn.Parameter(torch.empty(out_feats)) if bias else None
        self._activation = activation  # DGL's name, which shows in the state_dict if it has parameters
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.weight is not None:
            nn.init.xavier_uniform_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    @fused
    def forward(
        self,
        graph: HasTopology,
        feat: Features | tuple[Features, Features],
        weight: Tensor | None = None,
        edge_weight: Tensor | None = None,
    ) -> Tensor:
        """`feat` is h, or a pair (sources, targets); `weight` is W for a layer without one; `edge_weight` is e, [E]."""
        if weight is not None and self.weight is not None:
            raise InvalidValueError("this layer has its own weight; create it with weight=False to pass one")
        if self.norm == "in" and isinstance(graph, Graph):
            _check_sources_have_in_degrees(graph)
        weight = self.weight if weight is None else weight
        g, h, norms = graph.topology, feat[0] if isinstance(feat, tuple) else feat, NORMS[self.norm]
        narrows = self.in_feats > self.out_feats
        # W commutes with the sum, so the narrower side crosses the edges.
        if weight is None or self.in_feats >= self.out_feats or isinstance(h, SparseFeatures):
            inside, after = inside_and_after(self._activation)
            sent = dense(h) if weight is None else linear(h, weight.T)
            out = _convolve(g, sent, edge_weight, norms, bias=self.bias, activation=inside)
            # DGL takes W first only if that narrows, and then after it has scaled the senders.
            if weight is None or (narrows and self.norm not in ("both", "left")) or not has_overflowed(out):
                return activated(out, after)
        h, (senders, receivers) = dense(h), norms
        if narrows and senders:
            sent = linear(h * senders.rows(g, h), weight.T)
            return activated(_convolve(g, sent, edge_weight, (None, receivers), bias=self.bias), self._activation)
        return activated(linear(_convolve(g, h, edge_weight, norms), weight.T, self.bias), self._activation)

    def extra_repr(self) -> str:
        return f"in_feats={self.in_feats}, out_feats={self.out_feats}, norm={self.norm!r}"


def _check_sources_have_in_degrees(graph: Graph) -> None:
    (source_type, _, target_type), g, _ = graph.relation()
    if source_type != target_type:
        cause = f"edges from {source_type!r} to {target_type!r} give their sources none"
    elif graph.is_block and not isinstance(g, SampledTopology) and g.num_sources != g.num_targets:
        cause = "a block has them only if a neighbour sampler drew it"
    else:
        return
    raise InvalidValueError(f"norm='in' needs the in-degrees of the sources, and {cause}; use 'both' or 'right'")


@outside_compiler
def _convolve(
    g: Topology, h: Tensor, edge_weight: Tensor | None, norms: tuple[DegreePower | None, ...], **options: Any
) -> Tensor:
    senders, receivers = (norm and norm.rows(g, h, place) for norm, place in zip(norms, (SOURCE, TARGET), strict=True))
    return scaled_sum(g, h, edge_weight, factors=(senders, receivers), **options)


@fused
def scaled_sum(
    g: Topology,
    h: Tensor,
    edge_weight: Tensor | None,
    *,
    factors: tuple[Tensor | None, Tensor | None] = (None, None),
    bias: Tensor | None = None,
    activation: Activation = None,
) -> Tensor:
    """bias + receivers_i Σ_{j→i} e_ji senders_j h_j, without the parts that are None."""
    messages, (senders, receivers) = source(g, h), factors
    if senders is not None:
        messages = messages * source(g, senders)
    out = aggregate(g, weighted(g, messages, edge_weight), "sum")
    if receivers is not None:
        out = out * receivers
    return activated(out if bias is None else out + bias, activation)
