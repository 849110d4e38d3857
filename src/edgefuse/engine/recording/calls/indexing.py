"""Reading features by a list of positions, and assigning to features. Plain slices are views, recorded in `views`."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from edgefuse.engine.compiler import ir
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.modes import Unsupported
from edgefuse.engine.recording import views
from edgefuse.engine.recording.arguments import Arguments, Keywords
from edgefuse.engine.recording.calls.lookups import look_up
from edgefuse.engine.recording.calls.registry import IN_PLACE, PREPARERS, records
from edgefuse.engine.recording.operands import Recording
from edgefuse.engine.recording.scope import Recorded, Scope
from edgefuse.engine.topology import SHARED
from edgefuse.engine.torch_internals import as_overrides_see_it

MOST_RUNS = 32  # of neighbouring positions in one index; each costs a pass over the row in backward
MOST_VARIANTS = 8  # of index tensors of one length. Each is compiled, so one that keeps changing is left to PyTorch
LONGEST_INDEX = 4096

_variants: defaultdict[int, set[tuple[int, ...]]] = defaultdict(set)


class _Slice(NamedTuple):
    """Unlike a slice, it can be part of a template's key."""

    start: int | None
    stop: int | None
    step: int | None


class _Ellipsis(NamedTuple):
    """The same for `...`."""


class _Positions(tuple[int, ...]):
    """What an index tensor held at the time of the call."""


def _read(scope: Scope, index: Any) -> Any:
    """An index tensor's values, if they may be compiled in. A trace is replayed, and would miss a change of them."""
    if type(index) is not Tensor or not scope.builds_value or not index.is_cpu or scope.topology.device != index.device:
        return index
    if index.dtype not in (torch.int32, torch.int64) or index.dim() != 1 or len(index) > LONGEST_INDEX:
        return index
    positions = _Positions(index.tolist())
    known = _variants[len(positions)]
    if len(known) < MOST_VARIANTS:
        known.add(positions)
    if positions not in known:
        raise Unsupported("its index keeps changing")
    return positions


def _prepare_subscript(scope: Scope, args: Arguments, kwargs: Keywords) -> tuple[Arguments, Keywords]:
    def prepared(item: Any) -> Any:
        if isinstance(item, slice):
            return _Slice(item.start, item.stop, item.step)
        return _Ellipsis() if item is ... else _read(scope, item)

    tensor, index, *value = args
    if isinstance(index, Tensor) or not isinstance(tensor, Recorded):  # it picks rows
        return args, kwargs
    return (tensor, tuple(map(prepared, index if type(index) is tuple else [index])), *value), kwargs


def _prepare_along_features(position: int, scope: Scope, args: Arguments, kwargs: Keywords) -> tuple[Any, Any]:
    """For a function that takes its `dim` at that position, and besides it only an index."""
    dim = args[position] if len(args) > position else kwargs.get("dim")
    if not args or not isinstance(args[0], Recorded) or not dim:
        return args, kwargs
    return [_read(scope, arg) for arg in args], {name: _read(scope, arg) for name, arg in kwargs.items()}


PREPARERS.update(dict.fromkeys((Tensor.__getitem__, Tensor.__setitem__), _prepare_subscript))
for _space in (torch, Tensor):
    for _name, _position in (("index_select", 1), ("repeat_interleave", 2)):
        PREPARERS[as_overrides_see_it(_space, _name)] = functools.partial(_prepare_along_features, _position)


def _repeated(x: Node, axis: int, count: int) -> Node:
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    copies = ir.expand(ir.reshape(x, (*before, length, 1, *after)), (*before, length, count, *after))
    return ir.reshape(copies, (*before, length * count, *after))


def _taken(x: Node, axis: int, positions: Sequence[int]) -> Node:
    """Those positions along an axis, joined from runs of neighbours that are each repeated equally often."""
    runs: list[list[int]] = []  # start, length, count
    for position, group in itertools.groupby(positions):
        count = len(list(group))
        if runs and (runs[-1][0] + runs[-1][1], runs[-1][2]) == (position, count):
            runs[-1][1] += 1
        else:
            runs.append([position, 1, count])
    if not 0 < len(runs) <= MOST_RUNS:
        raise Unsupported(f"its index is empty, or has over {MOST_RUNS} runs of neighbouring positions")
    return ir.cat([_repeated(ir.narrow(x, axis, start, length), axis, count) for start, length, count in runs], axis)


def _subscripted(r: Recording, x: Node, index: Sequence[Any]) -> tuple[Node, int, list[int] | None]:
    """The view that the slices and numbers make; then the axis of the view that a list indexes, and its positions."""
    items = list(index)
    dots = [position for position, item in enumerate(items) if type(item) is _Ellipsis]
    unnamed = len(x.shape) + 1 - len(items) + len(dots) + sum(item is None for item in items)
    if dots:
        items[dots[0] : dots[0] + 1] = [_Slice(None, None, None)] * unnamed
    takes_all_rows = items and type(items[0]) is _Slice and all(bound is None for bound in items[0])
    if r.mailbox or len(dots) > 1 or unnamed < 0 or not takes_all_rows:
        raise Unsupported("it picks out rows")
    axis, listed_axis, positions = 0, 0, None
    for item in items[1:]:
        if item is None:
            x = ir.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))
        elif type(item) is int:
            x = ir.narrow(x, axis, range(x.shape[axis])[item], 1)
            x = ir.reshape(x, (*x.shape[:axis], *x.shape[axis + 1 :]))
            continue
        elif type(item) is _Slice and all(bound is None or type(bound) is int for bound in item):
            x = views.sliced(x, axis, range(x.shape[axis])[slice(*item)])
        elif type(item) in (list, tuple, _Positions) and positions is None and all(type(i) is int for i in item):
            listed_axis, positions = axis, [range(x.shape[axis])[i] for i in item]
        else:
            raise Unsupported("its index is not made of slices, numbers and one constant list")
        axis += 1
    return x, listed_axis, positions


@records("__getitem__")
def _get(r: Recording, input: Tensor, index: Any) -> Node:
    if not isinstance(input, Recorded):
        return look_up(r, input, index)
    if isinstance(index, Tensor):
        raise Unsupported("it picks out rows")
    view, axis, positions = _subscripted(r, r.own(input), index)
    if positions is None:
        raise Unsupported("it makes a view")
    return _taken(view, axis, positions)


@records("index_select")
def _index_select(r: Recording, input: Tensor, dim: int, index: Any) -> Node:
    if dim == 0 and not isinstance(input, Recorded):
        return look_up(r, input, index, wraps=False)
    x = r.own(input)
    axis = r.axis(x, dim)
    if type(index) is not _Positions or not all(0 <= position < x.shape[axis] for position in index):
        raise Unsupported("its index is not a constant within range")
    return _taken(x, axis, index)


@records("repeat_interleave")
def _repeat_interleave(r: Recording, input: Tensor, repeats: Any, dim: int = 0, *, output_size: Any = None) -> Node:
    x = r.own(input)
    axis = r.axis(x, dim)
    counts = [repeats] if type(repeats) is int else repeats if type(repeats) is _Positions else []
    counts = [*counts] * x.shape[axis] if len(counts) == 1 else counts
    if len(counts) != x.shape[axis] or min(counts) < 0 or output_size not in (None, sum(counts)):
        raise Unsupported("its counts are not one constant for each position")
    return _taken(x, axis, [position for position, count in enumerate(counts) for _ in range(count)])


@records("__setitem__")
def _set(r: Recording, input: Tensor, index: Any, value: Any) -> Node:
    x = r.own(input)
    if isinstance(index, Tensor):
        return _set_where(r, input, index, value)
    whole = ir.alias(x)
    view, axis, positions = _subscripted(r, whole, index)
    if positions is None:
        return views.written(whole, view, _assigned(r, value, view, view.shape))
    if len(set(positions)) != len(positions) or getattr(value, "dtype", x.dtype) != x.dtype:
        raise Unsupported("it assigns to a position twice, or mixes precisions")
    length = view.shape[axis]
    both = ir.cat([view, _assigned(r, value, view, ir.resized(view.shape, axis, len(positions)))], axis)
    new = {position: length + i for i, position in enumerate(positions)}
    return views.written(whole, view, _taken(both, axis, [new.get(i, i) for i in range(length)]))


IN_PLACE[Tensor.__setitem__] = Tensor.__setitem__


def _assigned(r: Recording, value: Any, like: Node, shape: ir.Shape) -> Node:
    """The right side of an assignment, with that shape and with the rows and dtype of `like`."""
    if not isinstance(value, Tensor):
        node = r.element(value, like.dtype)
    elif value.dim() <= len(shape):
        node = r.shared(value)
    elif value.dim() == len(shape) + 1:
        (node,) = r.aligned([value])
    else:
        raise Unsupported("its value has too many axes")
    if node.place not in (SHARED, like.place):
        raise Unsupported("its value has other rows")
    return ir.spread(ir.expand(ir.cast(node, like.dtype), shape), like.place)


def _set_where(r: Recording, input: Tensor, mask: Tensor, value: Any) -> Node:
    """`input[mask] = value`, where the mask covers the first axes."""
    if r.mailbox or mask.dtype != torch.bool or not mask.dim() or mask.shape != input.shape[: mask.dim()]:
        raise Unsupported("it picks out rows")
    if isinstance(value, Tensor) and (value.dim() or value.dtype != input.dtype):
        raise Unsupported("its value is not a scalar of the same type")
    x = r.own(input)
    chosen = r.own(mask) if isinstance(mask, Recorded) else r.rows(mask, x.place)
    if chosen.place is not x.place:
        raise Unsupported("its mask has other rows")
    chosen = ir.reshape(chosen, (*chosen.shape, *[1] * (input.dim() - mask.dim())))
    return ir.where(chosen, _assigned(r, value, x, ()), x)
