"""Message passing for PyTorch that compiles to fused kernels."""

from edgefuse import function, models, nn, ops
from edgefuse.deferred import eager, explain
from edgefuse.graphs.construction import create_block, graph, heterograph
from edgefuse.graphs.structure import Graph
from edgefuse.graphs.transforms import add_self_loop, remove_self_loop
from edgefuse.passing.core import aggregate, edge_softmax, source, target

__all__ = [
    "Graph",
    "add_self_loop",
    "aggregate",
    "create_block",
    "eager",
    "edge_softmax",
    "explain",
    "function",
    "graph",
    "heterograph",
    "models",
    "nn",
    "ops",
    "remove_self_loop",
    "source",
    "target",
]
