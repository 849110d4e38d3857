"""The graph attention of Veličković et al. (arXiv 1710.10903)."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgefuse.engine.core import aggregate, edge_softmax, source, target
from edgefuse.engine.regions.fused import fused
from edgefuse.engine.topology import Topology
from edgefuse.graphs.structure import Graph
from edgefuse.nn.activations import Activation, activated, inside_and_after
from edgefuse.nn.dense import Dropout, Linear, Step, apply_module, apply_step, as_step
from edgefuse.nn.inputs import expand_as_pair
from edgefuse.nn.isolated import AllowsZeroInDegree
from edgefuse.nn.messages import weighted
from edgefuse.nn.shortcuts import is_stock
from edgefuse.nn.sparse import Features, dense


class GATConv(AllowsZeroInDegree):
    """Attention over incoming edges, from [N, ..., in_feats] to [targets, ..., num_heads, out_feats]. In each head

        z_j = W h_j
        α_ji = softmax over j→i of LeakyReLU(attn_l·z_j + attn_r·z_i)
        h'_i = activation(Σ_{j→i} e_ji α_ji z_j + residual(h_i) + b)

    `feat_drop` acts on h and `attn_drop` on α. A pair of `in_feats` gives sources and targets a W each.
    The sum of a node with no incoming edge is zero, whatever `allow_zero_in_degree` says.

    `negative_slope` is the LeakyReLU's, and `bias` is b. `residual` adds h_i, projected if its width is not
    num_heads * out_feats.

    >>> g, h = ef.rand_graph(10, 40), torch.randn(10, 8)
    >>> out, attention = ef.nn.GATConv(8, 4, num_heads=2)(g, h, get_attention=True)
    >>> out.shape, attention.shape
    (torch.Size([10, 2, 4]), torch.Size([40, 2, 1]))
    """

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        num_heads: int,
        feat_drop: float = 0.0,
        attn_drop: float = 0.0,
        negative_slope: float = 0.2,
        residual: bool = False,
        activation: Activation = None,
        allow_zero_in_degree: bool = False,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_heads, self.out_feats, self.negative_slope = num_heads, out_feats, negative_slope
        width = num_heads * out_feats
        self._shares_fc = not isinstance(in_feats, tuple)
        source_feats, target_feats = expand_as_pair(in_feats)
        if self._shares_fc:
            self.fc = Linear(source_feats, width, bias=False)
        else:
            self.fc_src = Linear(source_feats, width, bias=False)
            self.fc_dst = Linear(target_feats, width, bias=False)
        self.attn_l = nn.Parameter(torch.empty(1, num_heads, out_feats))
        self.attn_r = nn.Parameter(torch.empty(1, num_heads, out_feats))
        self.feat_drop, self.attn_drop = Dropout(feat_drop), Dropout(attn_drop)
        self.message_drop = Dropout(0.0)  # on z once it is scored; no argument, since DGL has none
        self.residual = residual
        # A residual that needs a projection holds the bias too.
        self.res_fc = Linear(target_feats, width, bias=bias) if residual and target_feats != width else None
        self.bias = nn.Parameter(torch.empty(width)) if bias and self.res_fc is None else None
        self.activation = activation
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_by_glorot(self, self.attn_l, self.attn_r)

    @fused
    def forward(
        self,
        graph: Graph,
        feat: Features | tuple[Features, Features],
        edge_weight: Tensor | None = None,
        get_attention: bool = False,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """`feat` is h, or a pair (sources, targets); `edge_weight` is e, [E].

        With `get_attention`, also returns e α after dropout, [E, ..., num_heads, 1].
        """
        fc_src, fc_dst = (self.fc, self.fc) if self._shares_fc else (self.fc_src, self.fc_dst)
        if isinstance(feat, tuple):
            h_src, h_dst = (apply_module(self.feat_drop, side) for side in feat)
        else:
            h_src = h_dst = apply_module(self.feat_drop, feat)

        def for_targets(rows: Tensor) -> Tensor:
            return rows[: graph.num_dst_nodes()] if graph.is_block and not isinstance(feat, tuple) else rows

        z_src = self._heads(apply_module(fc_src, h_src))
        z_dst = for_targets(z_src if h_dst is h_src and self._shares_fc else self._heads(apply_module(fc_dst, h_dst)))
        shift = None if self.bias is None else self._heads(self.bias)
        if self.residual or self.res_fc is not None:
            skip = for_targets(self._heads(dense(h_dst) if self.res_fc is None else apply_module(self.res_fc, h_dst)))
            shift = skip if shift is None else skip + shift

        inside, after = inside_and_after(self.activation)
        out, *attention = _attend(
            graph.topology,
            (z_src, z_dst),
            directions=(self.attn_l, self.attn_r),
            leaky_relu=leaky_relu_of(self),
            attn_drop=as_step(self.attn_drop),
            message_drop=as_step(self.message_drop),
            edge_weight=edge_weight,
            shift=shift,
            activation=inside,
            get_attention=get_attention,
        )
        out = activated(out, after)
        return (out, attention[0]) if get_attention else out

    def _heads(self, rows: Tensor) -> Tensor:
        return rows.unflatten(-1, (self.num_heads, self.out_feats))


def reset_by_glorot(layer: nn.Module, *directions: Tensor) -> None:
    """Glorot's normal weights and zero biases, for a layer, its Linears and any attention vectors."""
    linears = [module for module in layer.children() if isinstance(module, nn.Linear)]
    for weight in (*directions, *(linear.weight for linear in linears)):
        nn.init.xavier_normal_(weight, gain=nn.init.calculate_gain("relu"))
    for module in (layer, *linears):
        if (bias := getattr(module, "bias", None)) is not None:
            nn.init.zeros_(bias)


def leaky_relu_of(layer: nn.Module) -> Step:
    """The layer's LeakyReLU. DGL's layers keep it as a module, `leaky_relu`, so programs and pickles may bring one."""
    module: Any = getattr(layer, "leaky_relu", None)
    if module is None or is_stock(module, nn.LeakyReLU):
        return F.leaky_relu, (module or layer).negative_slope
    return as_step(module)


@fused
def _attend(
    g: Topology,
    z: tuple[Tensor, Tensor],
    *,
    directions: tuple[Tensor, Tensor],
    leaky_relu: Step,
    attn_drop: Step,
    message_drop: Step,
    edge_weight: Tensor | None,
    shift: Tensor | None,
    activation: Activation,
    get_attention: bool,
) -> tuple[Tensor, ...]:
    """The pairs are of sources and targets. `shift` is the residual plus the bias."""
    left, right = ((side * direction).sum(-1, keepdim=True) for side, direction in zip(z, directions, strict=True))
    attention = edge_softmax(g, apply_step(leaky_relu, source(g, left) + target(g, right)))
    attention = weighted(g, apply_step(attn_drop, attention), edge_weight)
    out = aggregate(g, attention * source(g, apply_step(message_drop, z[0])), "sum")
    out = activated(out if shift is None else out + shift, activation)
    return (out, attention) if get_attention else (out,)
