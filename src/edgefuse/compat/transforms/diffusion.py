"""Transforms that weigh edges by degrees, or spread features or edges over several hops."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

import edgefuse as ef
from edgefuse.common.options import choose
from edgefuse.compat.transforms.base import BaseTransform
from edgefuse.engine.topology import SOURCE, TARGET, Topology
from edgefuse.graphs.access.schema import plain_relation
from edgefuse.graphs.structure import Graph, Relation
from edgefuse.nn.messages import reduce_sources


@dataclass(eq=False)
class GCNNorm(BaseTransform):
    """Divides the field `eweight_name`, or ones, by the root of the weighted in-degree at each end of the edge.

    It skips relations between two types.
    """

    eweight_name: str = "w"

    def __call__(self, g: Graph) -> Graph:
        for relation in g.relations:
            if relation.etype[0] == relation.etype[2]:
                relation.edata[self.eweight_name] = _symmetric(relation.topology, _weights(relation, self.eweight_name))
        return g


@dataclass(eq=False)
class SIGNDiffusion(BaseTransform):
    """Stores T X to Tᵏ X, for X the field `in_feat_name`, as the fields `out_feat_name` + "_1" to "_k".

    The `diffuse_op` T is the adjacency matrix ("raw"), that with rows that sum to 1 ("rw"), or that of `GCNNorm`
    ("gcn"). With "ppr" it is the last, and each step goes back to X with the chance `alpha`.
    """

    k: int
    in_feat_name: str = "feat"
    out_feat_name: str = "out_feat"
    eweight_name: str | None = None
    diffuse_op: str = "raw"
    alpha: float = 0.2

    def __post_init__(self) -> None:
        choose(_NORMS, self.diffuse_op, "diffuse_op")

    def __call__(self, g: Graph) -> Graph:
        relation, first = plain_relation(g, "SIGNDiffusion"), g.ndata[self.in_feat_name]
        weights = _NORMS[self.diffuse_op](relation.topology, _weights(relation, self.eweight_name).to(first.dtype))
        rows = first
        for step in range(1, self.k + 1):
            rows = reduce_sources(relation.topology, rows, weights)
            rows = torch.lerp(rows, first, self.alpha) if self.diffuse_op == "ppr" else rows
            g.ndata[f"{self.out_feat_name}_{step}"] = rows
        return g


class _Rewiring(BaseTransform):
    """A graph on the same nodes whose edges are the large entries of a function of the dense adjacency matrix.

    That matrix holds the field `eweight_name`, or ones, and the result's edges hold theirs in it. An entry is kept if
    it is at least `eps` or, without that, among the `avg_degree` × nodes largest.
    """

    eweight_name: str
    eps: float | None
    avg_degree: int

    def _diffused(self, matrix: Tensor, identity: Tensor) -> Tensor:
        raise NotImplementedError

    def __call__(self, g: Graph) -> Graph:
        relation, count = plain_relation(g, type(self).__name__), g.num_nodes()
        weights, ends = _weights(relation, self.eweight_name).flatten(), map(g.topology.ids, (TARGET, SOURCE))
        matrix = weights.new_zeros(count, count).index_put(tuple(ends), weights)
        matrix, eps = self._diffused(matrix, torch.eye(count).to(matrix)), self.eps
        if eps is None:
            is_all = self.avg_degree > count or not count
            eps = -math.inf if is_all else float(matrix.detach().flatten().topk(self.avg_degree * count).values[-1])
        targets, sources = (matrix >= eps).nonzero(as_tuple=True)
        rewired = ef.heterograph({relation.etype: (sources, targets)}, {g.ntypes[0]: count}, g.idtype)
        rewired.ndata.update(g.ndata)
        rewired.edata[self.eweight_name] = matrix[targets, sources]
        return rewired


@dataclass(eq=False)
class PPR(_Rewiring):
    """Personalised PageRank: α (I − (1 − α) A)⁻¹."""

    alpha: float = 0.15
    eweight_name: str = "w"
    eps: float | None = None
    avg_degree: int = 5

    def _diffused(self, matrix: Tensor, identity: Tensor) -> Tensor:
        return self.alpha * torch.linalg.inv(identity - (1 - self.alpha) * matrix)


@dataclass(eq=False)
class HeatKernel(_Rewiring):
    """exp(t (A − I))."""

    t: float = 2.0
    eweight_name: str = "w"
    eps: float | None = None
    avg_degree: int = 5

    def _diffused(self, matrix: Tensor, identity: Tensor) -> Tensor:
        return torch.linalg.matrix_exp(self.t * (matrix - identity))


@dataclass(eq=False)
class GDC(_Rewiring):
    """Σ coefs[k] Aᵏ."""

    coefs: Sequence[float]
    eweight_name: str = "w"
    eps: float | None = None
    avg_degree: int = 5

    def _diffused(self, matrix: Tensor, identity: Tensor) -> Tensor:
        total, power = self.coefs[0] * identity, identity
        for coefficient in self.coefs[1:]:
            power = power @ matrix
            total = total + coefficient * power
        return total


def _weights(relation: Relation, name: str | None) -> Tensor:
    edata = relation.edata
    return edata[name] if name is not None and name in edata else torch.ones(edata.num_rows, device=edata.device)


def _symmetric(g: Topology, weights: Tensor) -> Tensor:
    scales = ef.aggregate(g, weights).rsqrt().nan_to_num(math.nan, 0)
    return weights * scales[g.ids(SOURCE)] * scales[g.ids(TARGET)]


def _by_target(g: Topology, weights: Tensor) -> Tensor:
    return weights / ef.aggregate(g, weights)[g.ids(TARGET)]


_NORMS = {"raw": lambda g, weights: weights, "rw": _by_target, "gcn": _symmetric, "ppr": _symmetric}
