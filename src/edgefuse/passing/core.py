"""The four functions that all message passing is made of."""

from collections.abc import Callable

from torch import Tensor

from edgefuse.backends import plain
from edgefuse.compiler import formulas, ir
from edgefuse.compiler.ir import Node
from edgefuse.deferred import report
from edgefuse.deferred.compiling import outside_compiler
from edgefuse.deferred.edge_data import EdgeData
from edgefuse.deferred.modes import Unsupported, no_overrides, state, why_eager, why_no_kernel_reads
from edgefuse.deferred.recording import Recorded, Recording
from edgefuse.deferred.symbol import Abandon, Symbol
from edgefuse.deferred.tensor import Deferred
from edgefuse.topology import EDGE, SOURCE, TARGET, HasTopology, Place, Topology

REDUCERS = ("sum", "mean", "max", "min", "prod")
_ROWS = {SOURCE: "source node", TARGET: "target node", EDGE: "edge"}


@outside_compiler
def source(graph: HasTopology, features: Tensor) -> Tensor:
    """Give each edge the row of its source: [source nodes, ...] to [edges, ...], deferred."""
    topology = _topology_of(graph)
    return _step(topology, features, SOURCE, ir.gather, lambda: plain.gather(topology, SOURCE, features))


@outside_compiler
def target(graph: HasTopology, features: Tensor) -> Tensor:
    """Give each edge the row of its target: [target nodes, ...] to [edges, ...], deferred."""
    topology = _topology_of(graph)
    return _step(topology, features, TARGET, ir.gather, lambda: plain.gather(topology, TARGET, features))


@outside_compiler
def edge_softmax(graph: HasTopology, scores: Tensor) -> Tensor:
    """Softmax over the edges into each node, for each feature apart: [edges, ...] to the same, deferred."""
    topology = _topology_of(graph)
    if isinstance(scores, Tensor) and not scores.is_floating_point():
        raise TypeError(f"edge_softmax expects floating-point scores, got {scores.dtype}")
    return _step(topology, scores, EDGE, formulas.edge_softmax, lambda: plain.edge_softmax(topology, scores))


@outside_compiler
def aggregate(graph: HasTopology, messages: Tensor, reduce: str = "sum") -> Tensor:
    """Reduce the messages into each node: [edges, ...] to [target nodes, ...]. This is where a kernel runs.

    `reduce` is "sum", "mean", "max", "min" or "prod". A node without messages gets zeros. Tied maxima and minima share
    the gradient evenly.
    """
    topology = _topology_of(graph)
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
    topology = _topology_of(graph)
    reason = why_eager(topology)
    if not reason and state.recording:
        return _step(topology, features, EDGE, lambda node: node, lambda: features)
    _check(topology, features, EDGE)
    if reason or isinstance(features, Recorded) or why_no_kernel_reads(features):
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
        with no_overrides():
            _check(topology, tensor, place)
            try:
                return _record(topology, tensor, place, build)
            except Unsupported as why:
                reason = str(why)
    report.note("eager", reason)
    return run()


def _record(topology: Topology, tensor: Tensor, place: Place, build: Callable[[Node], Node]) -> Tensor:
    recording = state.recording or Recording(topology)
    if recording.topology is not topology:
        raise Abandon("it works on several graphs")
    node = recording.finished(build(recording.rows(tensor, place)))
    if state.recording:
        return Symbol.of(node, recording)
    return Deferred.of(node, recording) if node.place is EDGE else recording.evaluate([node])[0]


def _topology_of(graph: HasTopology) -> Topology:
    try:
        return graph.topology
    except AttributeError:
        raise TypeError(f"expected a graph as the first argument, got {type(graph).__name__}") from None


def _check(topology: Topology, tensor: Tensor, place: Place) -> None:
    what = _ROWS[place]
    if not isinstance(tensor, Tensor):
        raise TypeError(f"expected a tensor with one row per {what}, got {type(tensor).__name__}")
    if tensor.dim() == 0 or tensor.shape[0] != topology.count(place):
        raise ValueError(f"expected {topology.count(place)} rows, one per {what}, got shape {tuple(tensor.shape)}")
    if tensor.device != topology.device:
        raise ValueError(
            f"the graph is on {topology.device} but the {what} features are on {tensor.device}; expected one device"
        )
