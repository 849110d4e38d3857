"""How much a node's class says about its neighbours'. `y` is the class of each node, [nodes], counted from 0.

The measures are compared by Platonov et al. (arXiv 2209.06177). Homophily is rounded to float32, as DGL's is.
"""

import numpy as np
import torch
from torch import Tensor

from edgefuse.common.errors import InvalidValueError
from edgefuse.engine.topology import TARGET
from edgefuse.graphs.access.schema import plain_relation
from edgefuse.graphs.bare import BareGraph
from edgefuse.graphs.parts.ids import as_ids
from edgefuse.graphs.transforms.directions import to_bidirected


class _Labelled:
    """A graph's edges and classes, on the host."""

    def __init__(self, g: BareGraph, y: Tensor) -> None:
        topology = plain_relation(g, "a measure of homophily").topology
        self.classes = as_ids(y, "class", torch.device("cpu")).numpy()
        if len(self.classes) != topology.num_targets or self.classes.min(initial=0) < 0:
            raise InvalidValueError(f"expected a class of at least 0 for each of the {topology.num_targets} nodes")
        self.count = int(self.classes.max(initial=0)) + 1
        self.sources, self.targets = topology.sources.cpu().numpy(), topology.targets.cpu().numpy()
        self.degrees = topology.degrees(TARGET).cpu().numpy()

    def classes_at(self, nodes: np.ndarray) -> np.ndarray:
        return self.classes.astype(np.min_scalar_type(self.count**2)).take(nodes)  # narrow, so that they stay cached

    def is_alike(self) -> np.ndarray:
        """Whether each edge joins two nodes of one class."""
        return self.classes_at(self.sources) == self.classes_at(self.targets)

    def alike_neighbours(self) -> np.ndarray:
        return np.bincount(self.targets.compress(self.is_alike()), minlength=len(self.classes))

    def by_class(self, amounts: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(self.classes, amounts, self.count)

    def by_pair_of_classes(self, weights: np.ndarray | None = None) -> np.ndarray:
        pairs = self.classes_at(self.sources) * self.count + self.classes_at(self.targets)
        return np.bincount(pairs, weights, self.count**2).reshape(self.count, self.count)


def edge_homophily(graph: BareGraph, y: Tensor) -> float:
    """The share of the edges that join two nodes of the same class `y`.

    >>> ef.edge_homophily(ef.graph(([0, 1], [1, 2])), torch.tensor([0, 0, 1]))
    0.5
    """
    return float(np.float32(_Labelled(graph, y).is_alike().mean()))


def node_homophily(graph: BareGraph, y: Tensor) -> float:
    """The share of a node's incoming edges that come from its own class `y`, or 0 if it has none, averaged."""
    own = _Labelled(graph, y)
    return float(np.float32((own.alike_neighbours() / own.degrees.clip(1)).mean()))


def linkx_homophily(graph: BareGraph, y: Tensor) -> float:
    """The measure of Lim et al. (arXiv 2110.14446), which large classes don't inflate: Σ max(0, h − p) / (classes − 1).

    For each class of `y`, h is the share of the edges into it that come from it, and p is its share of the nodes.
    """
    own = _Labelled(graph, y)
    within = own.by_class(own.alike_neighbours()) / own.by_class(own.degrees).clip(1)
    excess = np.subtract(within, _shares(own.by_class()), dtype=np.float32)
    return float(excess.clip(0).sum() / (own.count - 1))


def adjusted_homophily(graph: BareGraph, y: Tensor) -> float:
    """`edge_homophily`, rescaled so that 0 is what edges drawn at random with the same degrees would give.

    Edges count once, in both directions.
    """
    own = _Labelled(to_bidirected(graph), y)
    by_chance = np.square(_shares(own.by_class(own.degrees))).sum()
    return float(np.float32((own.is_alike().mean() - by_chance) / (1 - by_chance)))


def edge_label_informativeness(graph: BareGraph, y: Tensor, eps: float = 1e-8) -> float:
    """The share of the entropy of the class `y` at one end of a random edge that the class at the other end explains.

    Edges count once, in both directions. `eps` is added to each probability before its logarithm is taken.
    """
    own = _Labelled(to_bidirected(graph), y)
    pairs, ends = _shares(own.by_pair_of_classes()) + eps, _shares(own.by_class(own.degrees)) + eps
    return float(2 - _entropy(pairs) / _entropy(ends))


def node_label_informativeness(graph: BareGraph, y: Tensor, eps: float = 1e-8) -> float:
    """`edge_label_informativeness` for an edge drawn at a random node, so that hubs count no more than others."""
    own = _Labelled(to_bidirected(graph), y)
    pairs = _shares(own.by_pair_of_classes(1 / own.degrees.take(own.sources))) + eps
    nodes, ends = _shares(own.by_class()) + eps, _shares(own.by_class(own.degrees)) + eps
    return float((pairs * np.log(pairs / np.outer(nodes, ends))).sum() / _entropy(nodes))


def _shares(amounts: np.ndarray) -> np.ndarray:
    return amounts / amounts.sum()


def _entropy(shares: np.ndarray) -> float:
    return -(shares * np.log(shares)).sum()
