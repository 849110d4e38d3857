from . import data, dataloading, function, geometry, init, models, nn, ops, runs, sampling, sparse, training, udf, utils
from .acceleration.accelerating import accelerate
from .common.errors import DGLError
from .compat.graph_files import load_graphs
from .compat.installation import install_as_dgl
from .data.converters import from_pandas, from_pyg, to_pandas, to_pyg, to_scipy
from .dataloading.blocks import to_block
from .engine.caches import release_memory
from .engine.contraction import Contraction
from .engine.core import aggregate, edge_softmax, on_edges, source, target
from .engine.modes import eager
from .engine.regions.fused import fused
from .engine.report import explain
from .formats.saved_graphs import save_graphs
from .graphs.access.copies import to_bfloat16, to_double, to_float, to_half
from .graphs.batches.batching import batch, slice_batch, unbatch
from .graphs.batches.ranking import topk_edges, topk_nodes
from .graphs.building.construction import block_to_graph, create_block, graph, heterograph
from .graphs.building.dense import from_dense
from .graphs.building.generators import rand_bipartite, rand_graph
from .graphs.building.importing import bipartite_from_networkx, bipartite_from_scipy, from_networkx, from_scipy
from .graphs.building.points import knn_graph, radius_graph, segmented_knn_graph
from .graphs.parts.ids import ALL
from .graphs.passing.edgewise import copy_u, copy_v, u_add_v, u_div_v, u_dot_v, u_mul_v, u_sub_v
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
from .graphs.transforms.directions import add_reverse_edges, reverse, to_bidirected, to_simple
from .graphs.transforms.distances import double_radius_node_labeling, shortest_dist
from .graphs.transforms.edits import add_edges, add_nodes, add_self_loop, merge, remove_self_loop
from .graphs.transforms.exporting import to_networkx
from .graphs.transforms.homogeneous import to_heterogeneous, to_homogeneous
from .graphs.transforms.homophily import (
    adjusted_homophily,
    edge_homophily,
    edge_label_informativeness,
    linkx_homophily,
    node_homophily,
    node_label_informativeness,
)
from .graphs.transforms.neighbourhoods import (
    compact_graphs,
    in_subgraph,
    khop_in_subgraph,
    khop_out_subgraph,
    out_subgraph,
)
from .graphs.transforms.ordering import reorder_graph
from .graphs.transforms.paths import khop_adj, khop_graph, line_graph, metapath_reachable_graph
from .graphs.transforms.spectra import lap_pe, laplacian_lambda_max, norm_by_dst, random_walk_pe, svd_pe
from .graphs.transforms.subgraphs import edge_subgraph, node_subgraph, remove_edges, remove_nodes
from .graphs.transforms.type_subgraphs import edge_type_subgraph, node_type_subgraph
from .pyg.message_passing import MessagePassing

__all__ = [
    "ALL",
    "EID",
    "ETYPE",
    "NID",
    "NTYPE",
    "Contraction",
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
    "adjusted_homophily",
    "aggregate",
    "batch",
    "bipartite_from_networkx",
    "bipartite_from_scipy",
    "block_to_graph",
    "broadcast_edges",
    "broadcast_nodes",
    "compact_graphs",
    "copy_u",
    "copy_v",
    "create_block",
    "data",
    "dataloading",
    "double_radius_node_labeling",
    "eager",
    "edge_homophily",
    "edge_label_informativeness",
    "edge_softmax",
    "edge_subgraph",
    "edge_type_subgraph",
    "explain",
    "from_dense",
    "from_networkx",
    "from_pandas",
    "from_pyg",
    "from_scipy",
    "function",
    "fused",
    "geometry",
    "graph",
    "heterograph",
    "in_subgraph",
    "init",
    "install_as_dgl",
    "khop_adj",
    "khop_graph",
    "khop_in_subgraph",
    "khop_out_subgraph",
    "knn_graph",
    "lap_pe",
    "laplacian_lambda_max",
    "line_graph",
    "linkx_homophily",
    "load_graphs",
    "max_edges",
    "max_nodes",
    "mean_edges",
    "mean_nodes",
    "merge",
    "metapath_reachable_graph",
    "models",
    "nn",
    "node_homophily",
    "node_label_informativeness",
    "node_subgraph",
    "node_type_subgraph",
    "norm_by_dst",
    "on_edges",
    "ops",
    "out_subgraph",
    "radius_graph",
    "rand_bipartite",
    "rand_graph",
    "random_walk_pe",
    "readout_edges",
    "readout_nodes",
    "release_memory",
    "remove_edges",
    "remove_nodes",
    "remove_self_loop",
    "reorder_graph",
    "reverse",
    "runs",
    "sampling",
    "save_graphs",
    "segmented_knn_graph",
    "shortest_dist",
    "slice_batch",
    "softmax_edges",
    "softmax_nodes",
    "source",
    "sparse",
    "sum_edges",
    "sum_nodes",
    "svd_pe",
    "target",
    "to_bfloat16",
    "to_bidirected",
    "to_block",
    "to_double",
    "to_float",
    "to_half",
    "to_heterogeneous",
    "to_homogeneous",
    "to_networkx",
    "to_pandas",
    "to_pyg",
    "to_scipy",
    "to_simple",
    "topk_edges",
    "topk_nodes",
    "training",
    "u_add_v",
    "u_div_v",
    "u_dot_v",
    "u_mul_v",
    "u_sub_v",
    "udf",
    "unbatch",
    "utils",
]
