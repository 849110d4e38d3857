from . import data, dataloading, function, models, nn, ops, training, utils
from .backends.cpu import release_memory
from .deferred import eager, explain
from .graphs.batching import batch, unbatch
from .graphs.construction import create_block, graph, heterograph
from .graphs.dense import from_dense
from .graphs.readouts import (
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
from .graphs.structure import Graph
from .graphs.subgraphs import EID, NID, edge_subgraph, node_subgraph, remove_edges, remove_nodes
from .graphs.transforms import add_edges, add_nodes, add_self_loop, remove_self_loop, reverse, to_bidirected
from .passing.core import aggregate, edge_softmax, source, target
from .pyg.acceleration import accelerate
from .pyg.message_passing import MessagePassing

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
    "data",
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
    "training",
    "unbatch",
    "utils",
]
