"""The four functions that all message passing is made of, and `on_edges`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor

from edgefuse.common.errors import InvalidTypeError, InvalidValueError
from edgefuse.common.options import choose
from edgefuse.engine import report
from edgefuse.engine.backends import plain
from edgefuse.engine.compiler import formulas, ir
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.deferred.edge_data import EdgeData
from edgefuse.engine.execution import planner
from edgefuse.engine.fusing import results_of
from edgefuse.engine.modes import PLAIN_TYPES, Unsupported, state, why_eager, why_no_kernel_reads
from edgefuse.engine.recording.arguments import Arguments, Keywords
from edgefuse.engine.recording.operands import Recording
from edgefuse.engine.recording.scope import Recorded
from edgefuse.engine.recording.symbol import AbortTrace, Symbol
from edgefuse.engine.recording.templates import template_for
from edgefuse.engine.topology import EDGE, SOURCE, TARGET, HasTopology, Place, Topology
from edgefuse.engine.torch_compile import outside_compiler
from edgefuse.engine.torch_internals import is_tracing, no_overrides

REDUCERS = ("sum", "mean", "max", "min", "prod", "std")
_QUICK_IN_PYTORCH = ("sum", "mean")  # the others take its general scatter, or several passes
_ROWS = {SOURCE: "source node", TARGET: "target node", EDGE: "edge"}


class _Step(NamedTuple):
    """A function of the rows of one place and of options: how it is recorded, and how PyTorch runs it."""

    place: Place
    build: Callable[..., Node]
    run: Callable[..., Tensor]
    floating: bool = False


_SOURCE = _Step(SOURCE, ir.gather, lambda topology, rows: plain.gather(topology, SOURCE, rows))
_TARGET = _Step(TARGET, ir.gather, lambda topology, rows: plain.gather(topology, TARGET, rows))
_SOFTMAX = {
    name: _Step(EDGE, partial(formulas.edge_softmax, side=side), partial(plain.edge_softmax, side=side), floating=True)
    for name, side in (("dst", TARGET), ("src", SOURCE))
}
_AGGREGATE = _Step(EDGE, formulas.aggregate, plain.aggregate)
_AS_IT_IS = _Step(EDGE, lambda node: node, lambda topology, rows: rows)


@outside_compiler
def source(graph: HasTopology, features: Tensor) -> Tensor:
    """Give each edge the features of its source node, as `features[source ids]` would.

    `features` is [source nodes, ...] and the result is [edges, ...], in the order of the edge ids. The result is
    deferred: use it like any tensor, and it takes no memory unless something other than `aggregate` needs its values.

    >>> g = ef.graph(([0, 0, 1], [1, 2, 2]))
    >>> ef.source(g, torch.tensor([10, 20, 30])).tolist()
    [10, 10, 20]
    """
    return _apply(_SOURCE, graph, features)


@outside_compiler
def target(graph: HasTopology, features: Tensor) -> Tensor:
    """Give each edge the features of its target node, as `features[target ids]` would.

    `features` is [target nodes, ...] and the result is [edges, ...], deferred like that of `source`.

    >>> g = ef.graph(([0, 0, 1], [1, 2, 2]))
    >>> ef.target(g, torch.tensor([10, 20, 30])).tolist()
    [20, 30, 30]
    """
    return _apply(_TARGET, graph, features)


@outside_compiler
def edge_softmax(graph: HasTopology, scores: Tensor, norm_by: str = "dst") -> Tensor:
    """Turn scores into attention weights, which add up to 1 over the edges into each node.

    `scores` is [edges, ...], and each of its features, such as a head, is normalised apart. The result has the same
    shape, and is deferred like that of `source`. With `norm_by="src"` they add up over the edges out of each node.

    >>> g = ef.graph(([0, 0, 1], [1, 2, 2]))
    >>> ef.edge_softmax(g, torch.zeros(3)).tolist()
    [1.0, 0.5, 0.5]
    >>> ef.edge_softmax(g, torch.zeros(3), norm_by="src").tolist()
    [0.5, 0.5, 1.0]
    """
    return _apply(choose(_SOFTMAX, norm_by, "norm_by"), graph, scores)


@outside_compiler
def aggregate(graph: HasTopology, messages: Tensor, reduce: str = "sum") -> Tensor:
    """Combine the messages on the edges into each node. This is where the recorded work is compiled and run.

    `messages` is [edges, ...] and the result is an ordinary tensor [target nodes, ...]. `reduce` is "sum", "mean",
    "max", "min", "prod" or "std". A node without messages gets zeros. Tied maxima and minima share the gradient evenly.
    "std" is the population's standard deviation; where it is 0, as for a single message, so is its gradient.

    >>> g, x = ef.graph(([0, 0, 1], [1, 2, 2])), torch.tensor([1.0, 2.0, 4.0])
    >>> ef.aggregate(g, ef.target(g, x) - ef.source(g, x), "mean").tolist()
    [0.0, 1.0, 2.5]
    """
    if reduce not in REDUCERS:
        raise InvalidValueError(f"unknown reducer {reduce!r}; expected one of {', '.join(REDUCERS)}")
    return _apply(_AGGREGATE, graph, messages, reduce)


@outside_compiler
def on_edges(graph: HasTopology, features: Tensor) -> Tensor:
    """The same tensor [edges, ...], such that work on it is deferred like work on gathered rows.

    Use it for a network on the edges' own features, whose results would otherwise be stored before they meet a message.

    >>> g, lengths = ef.graph(([0, 0, 1], [1, 2, 2])), torch.tensor([1.0, 2.0, 3.0])
    >>> ef.aggregate(g, ef.on_edges(g, lengths).square()).tolist()
    [0.0, 1.0, 13.0]
    """
    topology = _topology_of(graph)
    if not is_tracing() and state.tracer:
        return state.tracer.on_graph(topology, EDGE, features, None)
    reason = why_eager(topology)
    if not reason and state.recording:
        return _apply(_AS_IT_IS, graph, features)
    _check(_AS_IT_IS, topology, features)
    if reason or isinstance(features, Recorded) or why_no_kernel_reads(features) or _is_trifle(topology, features):
        return features
    return EdgeData.of(features, topology)


def _apply(step: _Step, graph: HasTopology, *args: Any) -> Tensor:
    """Record a step if that is possible and repays, and otherwise run it in PyTorch."""
    topology, (rows, *options) = _topology_of(graph), args
    if not is_tracing():
        if state.tracer:
            if step.floating and not rows.is_floating_point():
                raise AbortTrace("its scores are not floating-point numbers")
            return state.tracer.on_graph(topology, step.place, rows, lambda leaf: step.build(leaf, *options))
        if _is_trifle(topology, rows) and (not options or options[0] in _QUICK_IN_PYTORCH):
            _check(step, topology, rows)
            return step.run(topology, *args)
    reason = why_eager(topology)
    if not reason:
        try:
            with no_overrides():
                return _record(step, topology, args)
        except Unsupported as why:
            reason = str(why)
    _check(step, topology, rows)
    report.note("eager", reason)
    return step.run(topology, *args)


def _is_trifle(topology: Topology, rows: Tensor) -> bool:
    """Whether PyTorch is done with a step on these rows before it could be recorded. `ef.explain()` sees it fused."""
    if type(rows) not in PLAIN_TYPES or not topology.checked or state.recording:
        return False
    is_small = planner.is_too_small_to_record(topology.num_edges, rows)
    if is_small and state.reports:
        report.note_fused_for_show()
        return False
    return is_small


def _record(step: _Step, topology: Topology, args: Arguments) -> Tensor:
    template, tensors = template_for(_work_out, step, topology, args, {})
    if (trace := state.recording) is None:
        return results_of(topology, template, tensors)
    if trace.topology is not topology:
        raise AbortTrace("it works on several graphs")
    symbol = Symbol.of(template.nodes(trace, template.values(tensors))[0], trace)
    symbol.is_aliased = step is _AS_IT_IS  # it is the caller's own tensor
    return symbol


def _work_out(step: _Step, topology: Topology, args: Arguments, kwargs: Keywords) -> tuple[Node, dict[Node, Any]]:
    rows, *options = args
    _check(step, topology, rows)
    r = Recording(topology)
    return r.finished(step.build(r.rows(rows, step.place), *options)), r.sources


def _topology_of(graph: HasTopology) -> Topology:
    try:
        return graph.topology
    except AttributeError:
        raise InvalidTypeError(f"expected a graph as the first argument, got {type(graph).__name__}") from None


def _check(step: _Step, topology: Topology, tensor: Tensor) -> None:
    place, what = step.place, _ROWS[step.place]
    if not isinstance(tensor, Tensor):
        raise InvalidTypeError(f"expected a tensor with one row per {what}, got {type(tensor).__name__}")
    if step.floating and not tensor.is_floating_point():
        raise InvalidTypeError(f"edge_softmax expects floating-point scores, got {tensor.dtype}")
    if tensor.dim() == 0 or tensor.shape[0] != topology.count(place):
        raise InvalidValueError(
            f"expected {topology.count(place)} rows, one per {what}, got shape {tuple(tensor.shape)}"
        )
    if tensor.device != topology.device:
        raise InvalidValueError(
            f"the graph is on {topology.device} but the {what} features are on {tensor.device}; expected one device"
        )
