"""The four functions that all message passing is made of."""

from torch import Tensor

from edgefuse.backends import plain
from edgefuse.topology import SOURCE, TARGET, HasTopology


def source(graph: HasTopology, features: Tensor) -> Tensor:
    return plain.gather(graph.topology, SOURCE, features)


def target(graph: HasTopology, features: Tensor) -> Tensor:
    return plain.gather(graph.topology, TARGET, features)


def on_edges(graph: HasTopology, features: Tensor) -> Tensor:
    return features


def edge_softmax(graph: HasTopology, scores: Tensor) -> Tensor:
    return plain.edge_softmax(graph.topology, scores)


def aggregate(graph: HasTopology, messages: Tensor, reduce: str = "sum") -> Tensor:
    return plain.aggregate(graph.topology, messages, reduce)
