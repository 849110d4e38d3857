"""Aggregation along the directions of a graph's eigenvectors, of Beaini et al. (arXiv 2010.02863)."""

import torch
from torch import Tensor

from edgefuse.common.errors import InvalidValueError
from edgefuse.engine.core import aggregate, source, target
from edgefuse.engine.topology import Topology
from edgefuse.engine.torch_compile import outside_compiler
from edgefuse.graphs.structure import Graph
from edgefuse.nn.inputs import Sides, both_sides
from edgefuse.nn.pna_conv import AGGREGATORS, PNAConv, PNAConvTower, statistics

DIRECTIONS = {f"dir{column + 1}-{kind}": (column, kind) for column in range(3) for kind in ("av", "dx")}


class DGNConvTower(PNAConvTower):
    """One tower of `DGNConv`."""

    known_aggregators = (*AGGREGATORS, *DIRECTIONS)

    def _summary(self, g: Topology, h_src: Tensor, h_dst: Tensor, e: Tensor | None, *eigenvectors: Tensor) -> Tensor:
        m = self._messages(g, h_src, h_dst, e)

        def summary(name: str) -> Tensor:
            if name not in DIRECTIONS:
                return statistics(g, m, [name])
            column, kind = DIRECTIONS[name]
            start, end = (side[:, column : column + 1] for side in eigenvectors)
            field = source(g, start) - target(g, end)
            total = field.abs() * m if kind == "av" else field * (m - target(g, h_dst))
            mean = aggregate(g, total) / (aggregate(g, field.abs()) + 1e-30)
            return mean if kind == "av" else mean.abs()

        return torch.cat([summary(name) for name in self.aggregators], 1)


class DGNConv(PNAConv):
    """`PNAConv`, with its arguments and six more `aggregators`. For k of 1 to 3, and F_ji = φ_k(j) − φ_k(i):

        "dirk-av" = Σ_{j→i} |F_ji| m_ji / Σ |F_ji|
        "dirk-dx" = |Σ_{j→i} F_ji (m_ji − h_i)| / Σ |F_ji|

    φ_k is column k of `forward`'s `eig_vec`, as `lap_pe` gives it.
    """

    tower_class = DGNConvTower

    @outside_compiler
    def forward(
        self, graph: Graph, node_feat: Sides, edge_feat: Tensor | None = None, eig_vec: Sides | None = None
    ) -> Tensor:
        """`node_feat` is h, `edge_feat` is e, and `eig_vec` is φ, [N, at least k]."""
        needed = max([DIRECTIONS[name][0] + 1 for name in self.aggregators if name in DIRECTIONS], default=0)
        eigenvectors = () if eig_vec is None else both_sides(graph, eig_vec)
        if needed > (eigenvectors[0].shape[1] if eigenvectors else 0):
            raise InvalidValueError(f"these aggregators need an eig_vec of at least {needed} columns")
        return self._through_towers(graph, node_feat, edge_feat, *eigenvectors)
