"""One step of message passing, from fields to fields, with any mix of built-in and custom functions."""

import torch
from torch import Tensor

from edgefuse.deferred import borrowing
from edgefuse.deferred.edge_data import EdgeData
from edgefuse.deferred.tensor import Deferred
from edgefuse.passing.batches import EdgeBatch, EdgeFunction, NodeBatch, NodeFunction
from edgefuse.passing.builtins import BuiltinMessage, BuiltinReduce
from edgefuse.passing.core import aggregate
from edgefuse.passing.fields import Fields, LazyFields, checked_result, lookup
from edgefuse.passing.mailbox import reduce_mailboxes
from edgefuse.passing.operators import gsddmm, gspmm
from edgefuse.topology import Topology

Message = BuiltinMessage | EdgeFunction
Reduce = BuiltinReduce | NodeFunction


def update_all(
    topology: Topology,
    src: Fields,
    data: Fields,
    dst: Fields,
    message: Message,
    reduce: Reduce,
    update: NodeFunction | None = None,
) -> Fields:
    """The targets' new fields: those that `update` returns, or without one those that `reduce` does."""
    reduced: Fields
    if isinstance(message, BuiltinMessage) and isinstance(reduce, BuiltinReduce):
        op = lookup({message.out: message.op}, reduce.msg, "message")
        reduced = {reduce.out: gspmm(topology, op, reduce.name, *message.arguments(src, data, dst))}
    else:
        with borrowing():
            # No name holds the messages here: any that outlived this block would have to copy their inputs.
            reduced = _reduce(topology, reduce, _messages(topology, src, data, dst, message), dst)
    if update is None:
        return reduced
    ids = topology.derived("every target", lambda: torch.arange(topology.num_targets, device=topology.device))
    return apply_nodes(ids, {**dst, **reduced}, update)


def apply_edges(
    topology: Topology, src: Fields, data: Fields, dst: Fields, message: Message, ids: Tensor | None = None
) -> Fields:
    """The fields that `message` computes for every edge. `ids` is as for `EdgeBatch`."""
    fields = _messages(topology, src, data, dst, message, ids)
    for rows in fields.values():
        if isinstance(rows, Deferred):
            rows.store_if_cheaper()
    return fields


def _messages(
    topology: Topology, src: Fields, data: Fields, dst: Fields, message: Message, ids: Tensor | None = None
) -> Fields:
    if isinstance(message, BuiltinMessage):
        return {message.out: gsddmm(topology, message.op, *message.arguments(src, data, dst))}
    _check_callable(message, "message")
    fields = checked_result(message(EdgeBatch(topology, src, data, dst, ids)), topology.num_edges, "edge", "message")
    return {name: rows.original if isinstance(rows, EdgeData) else rows for name, rows in fields.items()}


def apply_nodes(ids: Tensor, data: Fields, update: NodeFunction) -> Fields:
    """The fields that `update` computes for the nodes `ids`, whose rows `data` holds."""
    _check_callable(update, "update")
    nodes = NodeBatch(ids, LazyFields("node", data, lambda rows: rows))
    return checked_result(update(nodes), nodes.batch_size(), "node", "update")


def _reduce(topology: Topology, reduce: Reduce, messages: Fields, dst: Fields) -> Fields:
    if isinstance(reduce, BuiltinReduce):
        return {reduce.out: aggregate(topology, lookup(messages, reduce.msg, "message"), reduce.name)}
    _check_callable(reduce, "reduce")
    return reduce_mailboxes(topology, reduce, messages, dst)


def _check_callable(function: object, role: str) -> None:
    if not callable(function):
        raise TypeError(f"expected a function as the {role}, got {function!r}")
