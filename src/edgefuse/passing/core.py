"""The four functions that all message passing is made of."""

from collections.abc import Callable

import torch
from torch import Tensor

from edgefuse.backends import plain
from edgefuse.compiler import formulas, ir
from edgefuse.compiler.ir import Node
from edgefuse.deferred import report
from edgefuse.deferred.compiling import outside_compiler
from edgefuse.deferred.modes import Unsupported, state, why_eager, why_no_kernel_reads
from edgefuse.deferred.recording import Recorded, Recording
from edgefuse.deferred.symbol import Symbol
from edgefuse.deferred.tensor import Deferred, EdgeData
from edgefuse.topology import EDGE, SOURCE, TARGET, HasTopology, Place, Topology

REDUCERS = ("sum", "mean", "max", "min", "prod")


@outside_compiler
def source(graph: HasTopology, features: Tensor) -> Tensor:
    """Give each edge the row of its source: [source nodes, ...] to [edges, ...], deferred."""
    topology = graph.topology
    return _step(topology, features, SOURCE, ir.gather, lambda: plain.gather(topology, SOURCE, features))


@outside_compiler
def target(graph: HasTopology, features: Tensor) -> Tensor:
    """Give each edge the row of its target: [target nodes, ...] to [edges, ...], deferred."""
    topology = graph.topology
    return _step(topology, features, TARGET, ir.gather, lambda: plain.gather(topology, TARGET, features))


@outside_compiler
def edge_softmax(graph: HasTopology, scores: Tensor) -> Tensor:
    """Softmax over the edges into each node, for each feature apart: [edges, ...] to the same, deferred."""
    topology = graph.topology
    if isinstance(scores, Tensor) and not scores.is_floating_point():
        raise TypeError(f"edge_softmax expects floating-point scores, got {scores.dtype}")
    return _step(topology, scores, EDGE, formulas.edge_softmax, lambda: plain.edge_softmax(topology, scores))


@outside_compiler
def aggregate(graph: HasTopology, messages: Tensor, reduce: str = "sum") -> Tensor:
    """Reduce the messages into each node: [edges, ...] to [target nodes, ...]. This is where a kernel runs.

    `reduce` is "sum", "mean", "max", "min" or "prod". A node without messages gets zeros. Tied maxima and minima share
    the gradient evenly.
    """
    topology = graph.topology
    if reduce not in REDUCERS:
        raise ValueError(f"unknown reducer {reduce!r}; expected one of {', '.join(REDUCERS)}")
    return _step(
        topology,
        messages,
        EDGE,
        lambda node: formulas.aggregate(node, reduce),
        lambda: plain.aggregate(topology, messages, reduce),
    )


@outside_compiler
def on_edges(graph: HasTopology, features: Tensor) -> Tensor:
    """The same tensor [edges, ...], such that work on it is deferred like work on gathered rows."""
    topology = graph.topology
    if not torch.compiler.is_compiling() and state.recordings is not None:
        return _step(topology, features, EDGE, lambda node: node, lambda: features)
    _check(topology, features, EDGE)
    if why_eager(topology) or isinstance(features, Recorded) or why_no_kernel_reads(features):
        return features
    return EdgeData.of(features, topology)


def _step(
    topology: Topology, tensor: Tensor, place: Place, build: Callable[[Node], Node], run: Callable[[], Tensor]
) -> Tensor:
    """Record `build` on the rows of a tensor if that is possible, and otherwise `run` it in PyTorch."""
    reason = why_eager(topology)
    if reason:
        _check(topology, tensor, place)
    else:
        with torch._C.DisableTorchFunctionSubclass():
            _check(topology, tensor, place)
            try:
                return _record(topology, tensor, place, build)
            except Unsupported as why:
                reason = str(why)
    report.note("eager", reason)
    return run()


def _record(topology: Topology, tensor: Tensor, place: Place, build: Callable[[Node], Node]) -> Tensor:
    scope = state.recordings
    recording = (
        Recording(topology) if scope is None else scope.get(topology) or scope.setdefault(topology, Recording(topology))
    )
    node = recording.finished(build(recording.rows(tensor, place)))
    if scope is not None:
        return Symbol.of(node, recording)
    return Deferred.of(node, recording) if node.place is EDGE else recording.evaluate([node])[0]


def _check(topology: Topology, tensor: Tensor, place: Place) -> None:
    what = "edge" if place is EDGE else f"{place.name.lower()} node"
    if not isinstance(tensor, Tensor):
        raise TypeError(f"expected a tensor with one row per {what}, got {type(tensor).__name__}")
    if tensor.dim() == 0 or tensor.shape[0] != topology.count(place):
        raise ValueError(f"expected {topology.count(place)} rows, one per {what}, got shape {tuple(tensor.shape)}")
    if tensor.device != topology.device:
        raise ValueError(
            f"the graph is on {topology.device} but the {what} features are on {tensor.device}; expected one device"
        )
