from . import data, dataloading, function, init, models, nn, ops, runs, sampling, training, udf, utils
from .backends.cpu import release_memory
from .data.converters import from_pandas, from_pyg, to_pandas, to_pyg, to_scipy
from .dataloading.blocks import to_block
from .deferred import eager, explain
from .errors import DGLError
from .graphs.batching import batch, slice_batch, unbatch
from .graphs.construction import block_to_graph, create_block, graph, heterograph
from .graphs.dense import from_dense
from .graphs.edits import add_edges, add_nodes, add_self_loop, remove_self_loop
from .graphs.homogeneous import to_heterogeneous, to_homogeneous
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
from .graphs.relations import EID, ETYPE, NID, NTYPE
from .graphs.structure import DGLGraph, DGLHeteroGraph, Graph
from .graphs.subgraphs import edge_subgraph, node_subgraph, remove_edges, remove_nodes
from .graphs.transforms import add_reverse_edges, reverse, to_bidirected, to_simple
from .graphs.type_subgraphs import edge_type_subgraph, node_type_subgraph
from .passing.core import aggregate, edge_softmax, source, target
from .passing.subsets import ALL
from .pyg.acceleration import accelerate
from .pyg.message_passing import MessagePassing

__all__ = [
    "ALL",
    "EID",
    "ETYPE",
    "NID",
    "NTYPE",
    "DGLError",
    "DGLGraph",
    "DGLHeteroGraph",
    "Graph",
    "MessagePassing",
    "accelerate",
    "add_edges",
    "add_nodes",
    "add_reverse_edges",
    "add_self_loop",
    "aggregate",
    "batch",
    "block_to_graph",
    "broadcast_edges",
    "broadcast_nodes",
    "create_block",
    "data",
    "dataloading",
    "eager",
    "edge_softmax",
    "edge_subgraph",
    "edge_type_subgraph",
    "explain",
    "from_dense",
    "from_pandas",
    "from_pyg",
    "function",
    "graph",
    "heterograph",
    "init",
    "max_edges",
    "max_nodes",
    "mean_edges",
    "mean_nodes",
    "models",
    "nn",
    "node_subgraph",
    "node_type_subgraph",
    "ops",
    "readout_edges",
    "readout_nodes",
    "release_memory",
    "remove_edges",
    "remove_nodes",
    "remove_self_loop",
    "reverse",
    "runs",
    "sampling",
    "slice_batch",
    "softmax_edges",
    "softmax_nodes",
    "source",
    "sum_edges",
    "sum_nodes",
    "target",
    "to_bidirected",
    "to_block",
    "to_heterogeneous",
    "to_homogeneous",
    "to_pandas",
    "to_pyg",
    "to_scipy",
    "to_simple",
    "training",
    "udf",
    "unbatch",
    "utils",
]
