"""PyTorch's spellings of "for each id, that row of a table"."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from edgefuse.engine.compiler import ir
from edgefuse.engine.deferred.scatters import check_first_axis, checked_index, is_index, one_id_per_row
from edgefuse.engine.deferred.tensor import Deferred
from edgefuse.engine.execution.endpoints import Table
from edgefuse.engine.indices import OpenEdges
from edgefuse.engine.modes import Unsupported
from edgefuse.engine.recording.scope import Recorded, Scope, check_readable
from edgefuse.engine.torch_internals import as_overrides_see_it, with_torch_function


class Gather(NamedTuple):
    table: Tensor
    ids: Tensor
    wraps: bool = False  # whether -1 names the last row


def gather_rows(call: Gather, edges: OpenEdges) -> Tensor:
    """As a deferred value."""
    table, scope = call.table, Scope(edges)
    check_readable(table, edges)
    leaf = Table(tuple(table.shape[1:]), table.dtype, checked_index(call.ids, len(table), call.wraps))
    if isinstance(table, Recorded):  # the edges of one graph are the nodes of the next
        table.data_for(None)
        table = table.enter(scope)  # type: ignore[assignment]
    return Deferred.of(ir.gather(scope.bind(leaf, table)), scope)


# Each gives None for a call that picks no rows, and raises `Unsupported` if it picks them in a way that can't fuse.


def _getitem(table: Tensor, index: Any) -> Gather | None:
    ids, *rest = index if type(index) is tuple and index else [index]
    if not isinstance(ids, Tensor) or ids.dtype not in (torch.int64, torch.int32) or not ids.dim():
        return None
    if not all(item is None or item is ... or type(item) in (slice, int) for item in rest):
        raise Unsupported("it indexes several axes by tensors")
    if rest:
        with with_torch_function():
            table = table[:, *rest]
    return Gather(table, ids, wraps=True)


def _index_select(input: Tensor, dim: int, index: Tensor) -> Gather:
    check_first_axis(dim, input)
    return Gather(input, index)


def _gather(input: Tensor, dim: int, index: Tensor) -> Gather:
    check_first_axis(dim, input)
    return Gather(input, one_id_per_row(index, input.shape[1:]))


def _embedding(input: Tensor, weight: Tensor, norm_type: float, **options: Any) -> Gather:
    if weight.dim() != 2 or any(option is not None and option is not False for option in options.values()):
        raise Unsupported("it takes options")
    return Gather(weight, input)


def _repeat_interleave(input: Tensor, repeats: Any = None, dim: Any = None, *, output_size: Any = None) -> Any:
    if not is_index(repeats) or type(dim) is not int or dim not in (0, -input.dim()) or len(repeats) != len(input):
        return None
    return Gather(input, torch.repeat_interleave(repeats, output_size=output_size))


GATHERS: dict[Any, Callable[..., Gather | None]] = {
    Tensor.__getitem__: _getitem,
    F.embedding: _embedding,
    **{
        as_overrides_see_it(namespace, read.__name__[1:]): read
        for read in (_index_select, _gather, _repeat_interleave)
        for namespace in (torch, Tensor)
    },
}
