"""Fusing a custom reducer, by running it once for all nodes on a mailbox whose degree axis is symbolic."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from edgefuse.compiler import formulas, ir
from edgefuse.compiler.ir import Node
from edgefuse.deferred import report
from edgefuse.deferred.interception import writes_in_place
from edgefuse.deferred.modes import Unsupported, no_overrides, why_eager
from edgefuse.deferred.recording import Recording
from edgefuse.deferred.symbol import Abandon, Symbol
from edgefuse.passing.batches import NodeBatch, NodeFunction
from edgefuse.passing.buckets import reduce_by_degree
from edgefuse.passing.fields import Fields, LazyFields
from edgefuse.topology import EDGE, TARGET, Place, Topology


def reduce_mailboxes(topology: Topology, reduce: NodeFunction, messages: Fields, data: Fields) -> Fields:
    """`reduce` over every target's messages: fused if all that it does can be, and otherwise by degree bucket."""
    reason = why_eager(topology)
    if not reason:
        recording = Recording(topology, mailbox=True)
        random_state = torch.get_rng_state()
        try:
            return _fused(recording, _record(recording, reduce, messages, data))
        except Abandon as why:
            reason = str(why)
        finally:
            recording.is_over = True
        torch.set_rng_state(random_state)
    report.note("eager", f"the reducer runs once per degree: {reason}")
    return reduce_by_degree(topology, reduce, messages, data)


class _EveryNode(NodeBatch):
    def nodes(self) -> Tensor:
        raise Abandon("the reducer reads node ids")


class _WithoutWrites(TorchFunctionMode):
    """A write would be repeated by the buckets, as BatchNorm's count of batches, or change what has been recorded."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if writes_in_place(function, kwargs or {}):
            raise Abandon(f"{function.__name__} writes in place")
        return function(*args, **kwargs or {})


def _record(recording: Recording, reduce: NodeFunction, messages: Fields, data: Fields) -> dict[str, Node]:
    def symbols(kind: str, fields: Fields, place: Place) -> Fields:
        def symbol(rows: Tensor) -> Tensor:
            with torch._C.DisableTorchFunction():
                try:
                    node = recording.rows(rows, place)
                except Unsupported as why:
                    raise Abandon(str(why)) from None
            return Symbol.of(ir.reshape(node, (1, *node.shape)) if place is EDGE else node, recording)

        return LazyFields(kind, fields, symbol)

    topology = recording.topology
    nodes = _EveryNode(topology.degrees(TARGET), symbols("node", data, TARGET), symbols("message", messages, EDGE))
    try:
        with _WithoutWrites():
            results = reduce(nodes)
    except Exception as error:  # if it is the reducer's own, the buckets will raise it again, with real shapes
        raise Abandon(f"on a symbolic mailbox it raised {error!r}") from None
    if not isinstance(results, Mapping):
        raise Abandon("it doesn't return a dict")
    return {name: _result(recording, rows) for name, rows in results.items()}


def _result(recording: Recording, rows: Tensor) -> Node:
    if isinstance(rows, Symbol) and rows.recording is recording and rows.node.place is TARGET:
        return rows.node
    raise Abandon("it returns something other than one row per node, computed from its arguments")


def _fused(recording: Recording, results: dict[str, Node]) -> Fields:
    if any(symbol() is not None for symbol in recording.symbols):
        raise Abandon("it keeps a value for later")

    # A reducer never sees a node without messages, so such a node's row must reach no output and no gradient.
    def shield(node: Node) -> Node:
        return formulas.shielded(node) if node.place is TARGET and node.op != "reduce" else node

    messages = {expression.node: expression.node for expression in recording.history}
    roots = [ir.connected(root) for root in ir.transform(list(results.values()), shield, messages)]
    with no_overrides():
        recording.secure_inputs()
        return dict(zip(results, recording.evaluate(roots) if roots else [], strict=True))
