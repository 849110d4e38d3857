"""Message passing for PyTorch that compiles to fused kernels."""

from edgefuse import dataloading, function, models, nn, ops, utils
from edgefuse.backends.cpu import release_memory
from edgefuse.deferred import eager, explain
from edgefuse.graphs.batching import batch, unbatch
from edgefuse.graphs.construction import create_block, graph, heterograph
from edgefuse.graphs.dense import from_dense
from edgefuse.graphs.readouts import (
    broadcast_edges,
    broadcast_nodes,
    max_edges,
    max_nodes,
    mean_edges,
    mean_nodes,
    readout_edges,
    readout_nodes,
    softmax_edges,
    softmax_nodes,
    sum_edges,
    sum_nodes,
)
from edgefuse.graphs.structure import Graph
from edgefuse.graphs.subgraphs import EID, NID, edge_subgraph, node_subgraph, remove_edges, remove_nodes
from edgefuse.graphs.transforms import add_edges, add_nodes, add_self_loop, remove_self_loop, reverse, to_bidirected
from edgefuse.passing.core import aggregate, edge_softmax, source, target
from edgefuse.pyg.acceleration import accelerate
from edgefuse.pyg.message_passing import MessagePassing

__all__ = [
    "EID",
    "NID",
    "Graph",
    "MessagePassing",
    "accelerate",
    "add_edges",
    "add_nodes",
    "add_self_loop",
    "aggregate",
    "batch",
    "broadcast_edges",
    "broadcast_nodes",
    "create_block",
    "dataloading",
    "eager",
    "edge_softmax",
    "edge_subgraph",
    "explain",
    "from_dense",
    "function",
    "graph",
    "heterograph",
    "max_edges",
    "max_nodes",
    "mean_edges",
    "mean_nodes",
    "models",
    "nn",
    "node_subgraph",
    "ops",
    "readout_edges",
    "readout_nodes",
    "release_memory",
    "remove_edges",
    "remove_nodes",
    "remove_self_loop",
    "reverse",
    "softmax_edges",
    "softmax_nodes",
    "source",
    "sum_edges",
    "sum_nodes",
    "target",
    "to_bidirected",
    "unbatch",
    "utils",
]
