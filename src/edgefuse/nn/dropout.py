"""Dropout on wide rows of a batch's nodes."""

import torch.nn.functional as F
from torch import Tensor, nn

from edgefuse.deferred import fused
from edgefuse.graphs.readouts import membership
from edgefuse.graphs.structure import Graph
from edgefuse.passing.core import aggregate, on_edges
from edgefuse.topology import Topology


class NodeDropout(nn.Dropout):
    """Dropout on [N, ...] in a kernel, which stores no mask and on the CPU draws it far faster than PyTorch."""

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p

    def forward(self, graph: Graph, x: Tensor) -> Tensor:
        if not (self.training and self.p and x.is_cpu):
            return F.dropout(x, self.p, self.training)
        return _dropout(membership(graph).reversed(), x, self.p)


@fused
def _dropout(one_edge_per_node: Topology, x: Tensor, p: float) -> Tensor:
    return aggregate(one_edge_per_node, F.dropout(on_edges(one_edge_per_node, x), p))
