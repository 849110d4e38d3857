"""PyTorch's scatters of rows, which are aggregations by another name."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from edgefuse.engine.backends import plain
from edgefuse.engine.compiler import formulas, ir
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.deferred.targets import sorted_by
from edgefuse.engine.indices import Index, OpenEdges, plain_ids
from edgefuse.engine.modes import PLAIN_TYPES, Unsupported, state
from edgefuse.engine.recording.arguments import Arguments, Keywords
from edgefuse.engine.recording.scope import Recorded, Scope
from edgefuse.engine.topology import EDGE, TARGET, Topology
from edgefuse.engine.torch_internals import as_overrides_see_it, with_torch_function

_KINDS = {"sum": "sum", "mean": "mean", "amax": "max", "amin": "min", "prod": "prod"}
_ACCUMULATIONS = {"sum": "add", "prod": "mul"}


class Scatter(NamedTuple):
    """Each row of `messages` is reduced into the row of `start` that its id names."""

    start: Tensor
    ids: Tensor
    messages: Tensor
    kind: str = "sum"
    includes_start: bool = True
    wraps: bool = False  # whether -1 names the last row


def scatter(function: Any, args: Arguments, kwargs: Keywords) -> Tensor:
    return scatter_rows(read_scatter(function, args, kwargs), in_place=function.__name__.endswith("_"))


def read_scatter(function: Any, args: Arguments, kwargs: Keywords) -> Scatter:
    try:
        found = SCATTERS[function](*args, **kwargs)
    except (TypeError, KeyError, AttributeError) as error:
        raise Unsupported(f"these arguments are not supported ({error})") from error
    found = found._replace(ids=plain_ids(found.ids))
    start, ids, messages = found[:3]
    is_alike = start.dim() == messages.dim() > 0 and start.shape[1:] == messages.shape[1:]
    if not (is_alike and start.dtype == messages.dtype and messages.is_floating_point()):
        raise Unsupported("it doesn't reduce whole rows of floating-point numbers")
    if not is_index(ids) or len(ids) != len(messages) or not ids.device == start.device == messages.device:
        raise Unsupported("its index is not one id per row")
    return found


def scatter_rows(call: Scatter, in_place: bool) -> Tensor:
    start, kind = call.start, call.kind
    scope = Scope(_edges_of(call))
    messages = scope.rows(call.messages, EDGE)
    if call.includes_start and kind in _ACCUMULATIONS:
        (total,) = scope.evaluate([ir.reduce(kind, messages, TARGET)])
        return getattr(start, _ACCUMULATIONS[kind] + "_" * in_place)(total)
    if isinstance(start, Recorded):
        start.data_for(None)
    before = scope.rows(start.clone() if in_place else start, TARGET)
    (result,) = scope.evaluate([scattered(call, before, messages)])
    return start.copy_(result) if in_place else result


def scattered(call: Scatter, start: Node, messages: Node) -> Node:
    if call.includes_start and call.kind in _ACCUMULATIONS:
        return ir.apply(_ACCUMULATIONS[call.kind], start, ir.reduce(call.kind, messages, TARGET))
    return ir.where(ir.degree(TARGET) > 0, _reduced(messages, start, call), start)


def _reduced(messages: Node, start: Node, call: Scatter) -> Node:
    """For the rows that get a message."""
    if call.kind == "mean" and call.includes_start:
        return (ir.reduce("sum", messages, TARGET) + start) / ir.nominal_cast(ir.degree(TARGET) + 1, start.dtype)
    if call.kind not in ("max", "min"):
        return formulas.aggregate(messages, call.kind)
    best = ir.reduce(call.kind, messages, TARGET)
    # A start that ties takes its share of the gradient from the messages, even if it is left out.
    share = 1 / (ir.reduce("sum", ir.cast(messages.equals(best), start.dtype), TARGET) + 1)
    rival = start if call.includes_start else ir.detach(start)
    is_tie = (start - best).equals(0)
    winner = ir.apply(f"{call.kind}imum", best, start) if call.includes_start else best
    return ir.where(is_tie, best + share * (rival - best), winner)


def _edges_of(call: Scatter) -> Topology:
    messages, count = call.messages, len(call.start)
    if isinstance(messages, Recorded) and type(messages.topology) is not OpenEdges:
        if topology := sorted_by(messages, call.ids, count):
            return topology
        raise Unsupported("it is not a plain reduction onto the targets")
    return OpenEdges(len(messages), messages.device, checked_index(call.ids, count, call.wraps))


def is_index(ids: Any) -> bool:
    return type(ids) in PLAIN_TYPES and ids.dtype in (torch.int64, torch.int32) and ids.dim() == 1


def checked_index(ids: Tensor, count: int, wraps: bool) -> Index:
    try:
        index = state.capture.indices.find(ids, count) if state.capture else Index(ids, count)
    except IndexError:
        raise Unsupported("its index is out of range") from None
    if index.wraps and not wraps:
        raise Unsupported("its index is negative")
    return index


def one_id_per_row(index: Tensor, features: torch.Size) -> Tensor:
    """Of an index that has been expanded or repeated along the features."""
    if type(index) not in PLAIN_TYPES or not index.numel() or not index.dim() or index.shape[1:] != features:
        raise Unsupported("its index is not one id per row")
    ids = index.as_strided(index.shape[:1], index.stride()[:1])
    may_vary = any(n > 1 and step for n, step in zip(features, index.stride()[1:], strict=True))
    if may_vary and (not index.is_cpu or not torch.equal(index, ids.view(-1, *[1] * len(features)).expand_as(index))):
        raise Unsupported("its index is not one id per row")
    return ids


def check_first_axis(dim: Any, x: Tensor) -> None:
    if type(dim) is not int or dim not in (0, -x.dim()):
        raise Unsupported("it works along another axis than the first")


# How each spelling's arguments are read


def _index_reduce(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Scatter:
    check_first_axis(dim, source)
    if reduce == "sum":
        raise Unsupported("it has no such reduction")
    return Scatter(input, index, source, _KINDS[reduce], include_self)


def _index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Scatter:
    check_first_axis(dim, source)
    with with_torch_function():
        return Scatter(input, index, source if alpha == 1 else source * alpha)


def _scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Scatter:
    check_first_axis(dim, src)
    return Scatter(input, one_id_per_row(index, src.shape[1:]), src, _KINDS[reduce], include_self)


def _scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Scatter:
    return _scatter_reduce(input, dim, index, src, "sum")


def _index_put(input: Tensor, indices: Any, values: Tensor, accumulate: bool = False) -> Scatter:
    if not accumulate or not isinstance(indices, tuple | list) or len(indices) != 1:
        raise Unsupported("it doesn't accumulate whole rows")
    return Scatter(input, indices[0], values, wraps=True)


def _segment_reduce(
    data: Tensor, reduce: str, *, lengths: Any = None, offsets: Any = None, axis: int = 0, unsafe: bool = False
) -> Scatter:
    check_first_axis(axis, data)
    if (lengths is None) == (offsets is None) or not is_index(offsets if lengths is None else lengths):
        raise Unsupported("it needs either lengths or offsets, in one dimension")
    lengths = offsets.diff() if lengths is None else lengths
    if not len(lengths) or lengths.min() < 0 or (offsets is not None and offsets[0]):
        raise Unsupported("its segments don't cover the rows")
    empty = math.nan if reduce == "mean" else plain.identity(_SEGMENT_KINDS[reduce], data.dtype)
    start = torch.full((len(lengths), *data.shape[1:]), empty, dtype=data.dtype, device=data.device)
    return Scatter(start, torch.repeat_interleave(lengths), data, _SEGMENT_KINDS[reduce], reduce == "sum")


_SEGMENT_KINDS = {kind: kind for kind in _KINDS.values()} | _KINDS
SCATTERS: dict[Any, Callable[..., Scatter]] = {
    as_overrides_see_it(namespace, read.__name__[1:] + ending): read
    for read in (_index_add, _index_reduce, _index_put, _scatter_add, _scatter_reduce, _segment_reduce)
    for namespace in (torch, Tensor)
    for ending in ("", "_")
    if hasattr(namespace, read.__name__[1:] + ending)
}
