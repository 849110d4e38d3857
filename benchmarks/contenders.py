"""Turning one piece of message passing into the steps of the libraries that can run it."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from torch import Tensor

import edgefuse
from benchmarks.graphs import Graph
from benchmarks.measure import OURS, Step
from benchmarks.peers import compiled, dgl

GraphStyle = Callable[..., Any]
"""Takes `edgefuse` or `dgl`, a graph of that library, and the inputs."""

IndexStyle = Callable[..., Any]
"""Takes source ids, target ids and the inputs, and does what PyG's `propagate` would, less its bookkeeping."""


def with_edgefuse(function: GraphStyle, graph: Graph, *inputs: Tensor) -> dict[str, Step]:
    return {OURS: Step(lambda: _in_local_scope(function, edgefuse, graph.ours, inputs), inputs)}


def with_dgl(function: GraphStyle, graph: Graph, *inputs: Tensor) -> dict[str, Step]:
    if graph.on_gpu:  # for which DGL has no build beside a current PyTorch
        return {}
    return {"dgl": Step(lambda: _in_local_scope(function, dgl(), graph.dgl, inputs), inputs)}


def with_pyg(function: IndexStyle, graph: Graph, *inputs: Tensor) -> dict[str, Step]:
    return {
        "pyg": Step(lambda: function(graph.sources, graph.targets, *inputs), inputs),
        "pyg-compiled": Step(lambda: compiled(function)(graph.sources, graph.targets, *inputs), inputs),
    }


def with_all(
    ours: GraphStyle, in_dgl: GraphStyle, in_pyg: IndexStyle, graph: Graph, *inputs: Tensor
) -> dict[str, Step]:
    return with_edgefuse(ours, graph, *inputs) | with_dgl(in_dgl, graph, *inputs) | with_pyg(in_pyg, graph, *inputs)


def _in_local_scope(function: GraphStyle, library: ModuleType, g: Any, inputs: tuple[Tensor, ...]) -> Any:
    with g.local_scope():
        return function(library, g, *inputs)
