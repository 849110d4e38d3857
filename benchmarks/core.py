"""Built-in message passing. edgefuse and DGL run the very same functions."""

from functools import cache, partial
from types import ModuleType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.utils import scatter, softmax, spmm

from benchmarks import sparse
from benchmarks.contenders import IndexStyle, with_all
from benchmarks.graphs import Graph
from benchmarks.measure import Step
from benchmarks.suite import Workload

SLOPE = 0.2


def head_shape(width: int) -> tuple[int, int]:
    """Up to eight heads, of at least eight features each."""
    heads = next((count for count in (8, 4, 2) if width % count == 0 and width // count >= 8), 1)
    return heads, width // heads


def reduce_neighbours(reduce: str, graph: Graph, width: int) -> dict[str, Step]:
    def on_graph(lib: ModuleType, g: Any, h: Tensor) -> Tensor:
        g.ndata["h"] = h
        g.update_all(lib.function.copy_u("h", "m"), getattr(lib.function, reduce)("m", "out"))
        return g.ndata["out"]

    h = graph.node_features(width)
    steps = with_all(on_graph, on_graph, _reduce_on_ids(reduce), graph, h)
    if not graph.on_gpu:
        steps["pyg-sparse"] = Step(lambda: spmm(graph.adjacency, h, reduce), [h])
    elif reduce != "max":  # which cuSPARSE doesn't offer through PyTorch
        counts = torch.bincount(graph.targets)[graph.targets]
        summed = sparse.constant_sum(graph, (1 / counts if reduce == "mean" else torch.ones_like(counts)).to(h.dtype))
        steps["cusparse"] = Step(lambda: summed(h), [h])
    if reduce != "max":  # for which the cached index has no sparse kernel
        steps["pyg-cached"] = Step(lambda: graph.cached_index.matmul(h, reduce=reduce, transpose=True), [h])
    return steps


@cache
def _reduce_on_ids(reduce: str) -> IndexStyle:
    return lambda u, v, h: scatter(h.index_select(0, u), v, 0, h.size(0), reduce)


def weighted(graph: Graph, width: int) -> dict[str, Step]:
    h, weights = graph.node_features(width), graph.edge_features(1)
    steps = with_all(weighted_on_graph, weighted_on_graph, weighted_on_ids, graph, h, weights)
    if graph.on_gpu:
        return steps | {"cusparse": Step(lambda: sparse.weighted_sum(graph, weights, h), [h, weights])}
    matrix = graph.weighted_adjacency(weights.detach().flatten()).requires_grad_()
    # Naming the reduction picks the kernel whose gradient for the matrix stays sparse.
    return steps | {"pyg-sparse": Step(lambda: torch.sparse.mm(matrix, h, "sum"), [h, matrix])}


def weighted_on_graph(lib: ModuleType, g: Any, h: Tensor, weights: Tensor) -> Tensor:
    g.ndata["h"], g.edata["w"] = h, weights
    g.update_all(lib.function.u_mul_e("h", "w", "m"), lib.function.sum("m", "out"))
    return g.ndata["out"]


def weighted_on_ids(u: Tensor, v: Tensor, h: Tensor, weights: Tensor) -> Tensor:
    return scatter(weights * h.index_select(0, u), v, 0, h.size(0))


def endpoint_sum_on_graph(lib: ModuleType, g: Any, left: Tensor, right: Tensor) -> Tensor:
    g.ndata["left"], g.ndata["right"] = left, right
    g.apply_edges(lib.function.u_add_v("left", "right", "sum"))
    return g.edata.pop("sum")


def endpoint_sum_on_ids(u: Tensor, v: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return left.index_select(0, u) + right.index_select(0, v)


def gat_inputs(graph: Graph, width: int) -> tuple[Tensor, Tensor, Tensor]:
    heads, size = head_shape(width)
    return graph.node_features(heads, size), graph.node_features(heads, 1), graph.node_features(heads, 1)


def gat(graph: Graph, width: int) -> dict[str, Step]:
    h, left, right = inputs = gat_inputs(graph, width)
    steps = with_all(gat_on_graph, gat_on_graph, gat_on_ids, graph, *inputs)
    if graph.on_gpu:
        ends = graph.sources, graph.targets
        steps["cusparse"] = Step(lambda: sparse.weighted_sum(graph, _gat_weights(*ends, left, right), h), inputs)
    return steps


def gat_on_graph(lib: ModuleType, g: Any, h: Tensor, left: Tensor, right: Tensor) -> Tensor:
    scores = F.leaky_relu(endpoint_sum_on_graph(lib, g, left, right), SLOPE)
    return weighted_on_graph(lib, g, h, lib.ops.edge_softmax(g, scores))


def gat_on_ids(u: Tensor, v: Tensor, h: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return weighted_on_ids(u, v, h, _gat_weights(u, v, left, right))


def _gat_weights(u: Tensor, v: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return softmax(F.leaky_relu(endpoint_sum_on_ids(u, v, left, right), SLOPE), v, num_nodes=left.size(0))


def gatv2(graph: Graph, width: int) -> dict[str, Step]:
    shape = head_shape(width)
    query = graph.weights(*shape, fan_in=shape[1])
    left, right = graph.node_features(*shape), graph.node_features(*shape)
    return with_all(gatv2_on_graph, gatv2_on_graph, gatv2_on_ids, graph, left, right, query)


def gatv2_on_graph(lib: ModuleType, g: Any, left: Tensor, right: Tensor, query: Tensor) -> Tensor:
    scores = (F.leaky_relu(endpoint_sum_on_graph(lib, g, left, right), SLOPE) * query).sum(-1, keepdim=True)
    return weighted_on_graph(lib, g, left, lib.ops.edge_softmax(g, scores))


def gatv2_on_ids(u: Tensor, v: Tensor, left: Tensor, right: Tensor, query: Tensor) -> Tensor:
    sent = left.index_select(0, u)
    scores = (F.leaky_relu(sent + right.index_select(0, v), SLOPE) * query).sum(-1, keepdim=True)
    return scatter(softmax(scores, v, num_nodes=left.size(0)) * sent, v, 0, left.size(0))


def gate(graph: Graph, width: int) -> dict[str, Step]:
    return with_all(gate_on_graph, gate_on_graph, gate_on_ids, graph, *(graph.node_features(width) for _ in range(3)))


def gate_on_graph(lib: ModuleType, g: Any, h: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return weighted_on_graph(lib, g, h, endpoint_sum_on_graph(lib, g, left, right).sigmoid())


def gate_on_ids(u: Tensor, v: Tensor, h: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return weighted_on_ids(u, v, h, endpoint_sum_on_ids(u, v, left, right).sigmoid())


WORKLOADS: dict[str, Workload] = {
    **{reduce: partial(reduce_neighbours, reduce) for reduce in ("sum", "mean", "max")},
    "weighted": weighted,
    "gat": gat,
    "gatv2": gatv2,
    "gate": gate,
}
