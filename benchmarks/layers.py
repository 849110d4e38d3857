"""Published layers. Ours are written as their equations read; the peers' are tuned by hand.

The peers get built-ins in place of mailboxes, and every matrix product that can run on nodes is moved there.
Weights multiply from the right.
"""

from types import ModuleType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.utils import scatter, spmm

from benchmarks import core
from benchmarks.contenders import with_all
from benchmarks.graphs import Graph
from benchmarks.measure import Step
from benchmarks.suite import Workload

EPSILON = 1e-5
BASIS = 16  # radial functions


def _weights(graph: Graph, *shapes: tuple[int, int]) -> list[Tensor]:
    return [graph.weights(*shape, fan_in=shape[0]) for shape in shapes]


def _reduce_edges(lib: ModuleType, g: Any, messages: Tensor, reduce: str) -> Tensor:
    g.edata["m"] = messages
    g.update_all(lib.function.copy_e("m", "m"), getattr(lib.function, reduce)("m", "out"))
    return g.ndata["out"]


# Attention, with the softmax taken over a mailbox.


def mailbox_attention(graph: Graph, width: int) -> dict[str, Step]:
    return with_all(attention_ours, core.gat_on_graph, core.gat_on_ids, graph, *core.gat_inputs(graph, width))


def attention_ours(lib: ModuleType, g: Any, h: Tensor, left: Tensor, right: Tensor) -> Tensor:
    g.ndata.update(h=h, left=left, right=right)
    g.update_all(
        lambda edges: {"h": edges.src["h"], "score": F.leaky_relu(edges.src["left"] + edges.dst["right"], core.SLOPE)},
        lambda nodes: {"out": (nodes.mailbox["score"].softmax(1) * nodes.mailbox["h"]).sum(1)},
    )
    return g.ndata["out"]


# PNA: the mean, maximum, minimum and standard deviation of the neighbours.


def pna(graph: Graph, width: int) -> dict[str, Step]:
    h = graph.node_features(width)
    steps = with_all(pna_ours, pna_dgl, pna_pyg, graph, h)
    if not graph.on_gpu:  # where a sparse product takes no maximum
        steps["pyg-sparse"] = Step(lambda: _statistics(h, lambda x, reduce: spmm(graph.adjacency, x, reduce)), [h])
    return steps


def pna_ours(lib: ModuleType, g: Any, h: Tensor) -> Tensor:
    def statistics(nodes: Any) -> dict[str, Tensor]:
        m = nodes.mailbox["m"]
        deviation = (m.var(1, unbiased=False) + EPSILON).sqrt()
        return {"out": torch.cat([m.mean(1), m.amax(1), m.amin(1), deviation], dim=1)}

    g.ndata["h"] = h
    g.update_all(lib.function.copy_u("h", "m"), statistics)
    return g.ndata["out"]


def pna_dgl(lib: ModuleType, g: Any, h: Tensor) -> Tensor:
    return _statistics(h, lambda x, reduce: lib.ops.gspmm(g, "copy_lhs", reduce, x, None))


def pna_pyg(u: Tensor, v: Tensor, h: Tensor) -> Tensor:
    return _statistics(h.index_select(0, u), lambda m, reduce: scatter(m, v, 0, h.size(0), reduce))


def _statistics(x: Tensor, over_neighbours: Any) -> Tensor:
    mean = over_neighbours(x, "mean")
    deviation = ((over_neighbours(x * x, "mean") - mean * mean).relu() + EPSILON).sqrt()
    return torch.cat([mean, over_neighbours(x, "max"), over_neighbours(x, "min"), deviation], dim=1)


# EdgeConv: the maximum of MLP(h_v, h_u - h_v).


def edge_conv(graph: Graph, width: int) -> dict[str, Step]:
    inputs = graph.node_features(width), *_weights(graph, (2 * width, width), (width, width))
    return with_all(edge_conv_ours, edge_conv_dgl, edge_conv_pyg, graph, *inputs)


def edge_conv_ours(lib: ModuleType, g: Any, h: Tensor, first: Tensor, second: Tensor) -> Tensor:
    def message(edges: Any) -> dict[str, Tensor]:
        pair = torch.cat([edges.dst["h"], edges.src["h"] - edges.dst["h"]], dim=1)
        return {"m": (pair @ first).relu() @ second}

    g.ndata["h"] = h
    g.update_all(message, lib.function.max("m", "out"))
    return g.ndata["out"]


def edge_conv_dgl(lib: ModuleType, g: Any, h: Tensor, first: Tensor, second: Tensor) -> Tensor:
    own, other = first.chunk(2)
    hidden = core.endpoint_sum_on_graph(lib, g, h @ other, h @ (own - other))
    return _reduce_edges(lib, g, hidden.relu() @ second, "max")


def edge_conv_pyg(u: Tensor, v: Tensor, h: Tensor, first: Tensor, second: Tensor) -> Tensor:
    own, other = first.chunk(2)
    hidden = core.endpoint_sum_on_ids(u, v, h @ other, h @ (own - other))
    return scatter(hidden.relu() @ second, v, 0, h.size(0), "max")


# GatedGCN: an edge state e' = h_u A + h_v B + e C gates the mean of h_u D. Both states are returned.


def gated_gcn(graph: Graph, width: int) -> dict[str, Step]:
    inputs = graph.node_features(width), graph.edge_features(width), *_weights(graph, *[(width, width)] * 4)
    return with_all(gated_gcn_ours, gated_gcn_dgl, gated_gcn_pyg, graph, *inputs)


def gated_gcn_ours(lib: ModuleType, g: Any, h: Tensor, e: Tensor, *weights: Tensor) -> tuple[Tensor, Tensor]:
    def gated_mean(nodes: Any) -> dict[str, Tensor]:
        gates = nodes.mailbox["gate"]
        return {"out": (gates * nodes.mailbox["h"]).sum(1) / (gates.sum(1) + EPSILON)}

    a, b, c, d = weights
    g.ndata["h"], g.edata["e"] = h, e
    g.apply_edges(lambda edges: {"e": edges.src["h"] @ a + edges.dst["h"] @ b + edges.data["e"] @ c})
    g.update_all(lambda edges: {"gate": edges.data["e"].sigmoid(), "h": edges.src["h"] @ d}, gated_mean)
    return g.ndata["out"], g.edata["e"]


def gated_gcn_dgl(lib: ModuleType, g: Any, h: Tensor, e: Tensor, *weights: Tensor) -> tuple[Tensor, Tensor]:
    a, b, c, d = weights
    e = core.endpoint_sum_on_graph(lib, g, h @ a, h @ b) + e @ c
    gates = e.sigmoid()
    return core.weighted_on_graph(lib, g, h @ d, gates) / (_reduce_edges(lib, g, gates, "sum") + EPSILON), e


def gated_gcn_pyg(u: Tensor, v: Tensor, h: Tensor, e: Tensor, *weights: Tensor) -> tuple[Tensor, Tensor]:
    a, b, c, d = weights
    e = core.endpoint_sum_on_ids(u, v, h @ a, h @ b) + e @ c
    gates = e.sigmoid()
    return core.weighted_on_ids(u, v, h @ d, gates) / (scatter(gates, v, 0, h.size(0)) + EPSILON), e


# EGNN: m = MLP(h_u, h_v, |x_v - x_u|²). Returns the sum of m, and the mean of (x_v - x_u) scaled by a number from m.


def egnn(graph: Graph, width: int) -> dict[str, Step]:
    weights = _weights(graph, (2 * width + 1, width), (width, width), (width, 1))
    return with_all(egnn_ours, egnn_dgl, egnn_pyg, graph, graph.node_features(width), graph.node_features(3), *weights)


def egnn_ours(lib: ModuleType, g: Any, h: Tensor, x: Tensor, *weights: Tensor) -> tuple[Tensor, Tensor]:
    def message(edges: Any) -> dict[str, Tensor]:
        offset = edges.dst["x"] - edges.src["x"]
        pair = torch.cat([edges.src["h"], edges.dst["h"], offset.square().sum(1, keepdim=True)], dim=1)
        m = F.silu(F.silu(pair @ first) @ second)
        return {"m": m, "move": offset * (m @ pull)}

    first, second, pull = weights
    g.ndata["h"], g.ndata["x"] = h, x
    g.update_all(message, lambda nodes: {"m": nodes.mailbox["m"].sum(1), "move": nodes.mailbox["move"].mean(1)})
    return g.ndata["m"], g.ndata["move"]


def egnn_dgl(lib: ModuleType, g: Any, h: Tensor, x: Tensor, *weights: Tensor) -> tuple[Tensor, Tensor]:
    m, move = _egnn_messages(lambda left, right: core.endpoint_sum_on_graph(lib, g, left, right), h, x, *weights)
    return _reduce_edges(lib, g, m, "sum"), _reduce_edges(lib, g, move, "mean")


def egnn_pyg(u: Tensor, v: Tensor, h: Tensor, x: Tensor, *weights: Tensor) -> tuple[Tensor, Tensor]:
    m, move = _egnn_messages(lambda left, right: core.endpoint_sum_on_ids(u, v, left, right), h, x, *weights)
    return scatter(m, v, 0, h.size(0)), scatter(move, v, 0, h.size(0), "mean")


def _egnn_messages(endpoint_sum: Any, h: Tensor, x: Tensor, *weights: Tensor) -> tuple[Tensor, Tensor]:
    first, second, pull = weights
    of_source, of_target, of_distance = first.split(h.size(1))
    offset = endpoint_sum(-x, x)
    hidden = torch.addmm(endpoint_sum(h @ of_source, h @ of_target), offset.square().sum(1, keepdim=True), of_distance)
    m = F.silu(F.silu(hidden) @ second)
    return m, offset * (m @ pull)


# SchNet's continuous-filter convolution: the sum of h_u times MLP(radial basis of |x_v - x_u|).


def cfconv(graph: Graph, width: int) -> dict[str, Step]:
    inputs = graph.node_features(width), graph.node_features(3), *_weights(graph, (BASIS, width), (width, width))
    return with_all(cfconv_ours, cfconv_dgl, cfconv_pyg, graph, *inputs, torch.linspace(0, 6, BASIS).to(inputs[0]))


def cfconv_ours(lib: ModuleType, g: Any, h: Tensor, x: Tensor, *weights: Tensor) -> Tensor:
    g.ndata["h"], g.ndata["x"] = h, x
    g.update_all(
        lambda edges: {"m": edges.src["h"] * _filters(edges.dst["x"] - edges.src["x"], *weights)},
        lib.function.sum("m", "out"),
    )
    return g.ndata["out"]


def cfconv_dgl(lib: ModuleType, g: Any, h: Tensor, x: Tensor, *weights: Tensor) -> Tensor:
    return core.weighted_on_graph(lib, g, h, _filters(core.endpoint_sum_on_graph(lib, g, -x, x), *weights))


def cfconv_pyg(u: Tensor, v: Tensor, h: Tensor, x: Tensor, *weights: Tensor) -> Tensor:
    return core.weighted_on_ids(u, v, h, _filters(core.endpoint_sum_on_ids(u, v, -x, x), *weights))


def _filters(offset: Tensor, *weights: Tensor) -> Tensor:
    first, second, centres = weights
    basis = torch.exp(-(offset.norm(dim=1, keepdim=True) - centres).square())
    return F.softplus(basis @ first) @ second


WORKLOADS: dict[str, Workload] = {
    "mailbox-attention": mailbox_attention,
    "pna": pna,
    "edgeconv": edge_conv,
    "gatedgcn": gated_gcn,
    "egnn": egnn,
    "cfconv": cfconv,
}
