"""Message passing for PyTorch that compiles to fused kernels."""

from edgefuse import function, models, nn, ops, utils
from edgefuse.backends.cpu import release_memory
from edgefuse.deferred import eager, explain
from edgefuse.graphs.construction import create_block, graph, heterograph
from edgefuse.graphs.structure import Graph
from edgefuse.graphs.transforms import add_self_loop, remove_self_loop
from edgefuse.passing.core import aggregate, edge_softmax, source, target
from edgefuse.pyg.acceleration import accelerate
from edgefuse.pyg.message_passing import MessagePassing

__all__ = [
    "Graph",
    "MessagePassing",
    "accelerate",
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
    "release_memory",
    "remove_self_loop",
    "source",
    "target",
    "utils",
]
