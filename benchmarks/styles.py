"""One layer written in different ways: what does the convenient way cost?"""

from types import ModuleType
from typing import Any

import torch
import torch_geometric
from torch import Tensor

import edgefuse as ef
from benchmarks.contenders import with_dgl, with_edgefuse
from benchmarks.core import head_shape
from benchmarks.graphs import Graph
from benchmarks.measure import OURS, Step
from benchmarks.suite import Workload


def gcn_functions(graph: Graph, width: int) -> dict[str, Step]:
    scale = torch.bincount(graph.targets).rsqrt().unsqueeze(1)

    def from_functions(lib: ModuleType, g: Any, h: Tensor) -> Tensor:
        g.ndata["h"], g.ndata["scale"] = h, scale
        g.update_all(
            lambda edges: {"m": edges.src["h"] * edges.src["scale"]},
            lambda nodes: {"out": nodes.mailbox["m"].sum(1) * nodes.data["scale"]},
        )
        return g.ndata["out"]

    def from_builtins(lib: ModuleType, g: Any, h: Tensor) -> Tensor:
        g.ndata["h"] = h * scale
        g.update_all(lib.function.copy_u("h", "m"), lib.function.sum("m", "out"))
        return g.ndata["out"] * scale

    h = graph.node_features(width)
    builtin = {"ours-builtin": with_edgefuse(from_builtins, graph, h)[OURS]}
    return with_edgefuse(from_functions, graph, h) | builtin | with_dgl(from_builtins, graph, h)


def gcn_class(graph: Graph, width: int) -> dict[str, Step]:
    x, weight = graph.node_features(width), torch.randn(width, width, requires_grad=True)

    def step(base: Any, utils: ModuleType) -> Step:
        class GCN(base):
            def forward(self, x: Tensor, edge_index: Tensor, weight: Tensor) -> Tensor:
                edge_index, _ = utils.add_self_loops(edge_index, num_nodes=len(x))
                senders, receivers = edge_index
                scale = utils.degree(receivers, len(x), dtype=x.dtype).rsqrt()
                return self.propagate(edge_index, x=x @ weight, norm=scale[senders] * scale[receivers])

            def message(self, x_j: Tensor, norm: Tensor) -> Tensor:
                return norm.view(-1, 1) * x_j

        layer = GCN(aggr="add")
        return Step(lambda: layer(x, graph.edge_index, weight), [x, weight])

    return {
        OURS: step(ef.MessagePassing, ef.utils),
        "pyg": step(torch_geometric.nn.MessagePassing, torch_geometric.utils),
    }


def gat_compiled(graph: Graph, width: int) -> dict[str, Step]:
    heads, size = head_shape(width)
    layer, x = ef.nn.GATConv(width, size, heads), graph.node_features(width)
    compiled_layer, inputs = torch.compile(layer, dynamic=False), [x, *layer.parameters()]
    return {
        OURS: Step(lambda: compiled_layer(graph.ours, x), inputs),
        "ours-uncompiled": Step(lambda: layer(graph.ours, x), inputs),
    }


WORKLOADS: dict[str, Workload] = {"gcn-functions": gcn_functions, "gcn-class": gcn_class, "gat-compiled": gat_compiled}
