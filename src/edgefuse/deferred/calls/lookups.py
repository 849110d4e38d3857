"""Rows of a shared table that an index on the edges picks, such as one weight matrix per edge type."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from edgefuse.compiler import ir
from edgefuse.compiler.ir import Node
from edgefuse.deferred.calls.registry import records
from edgefuse.deferred.modes import Unsupported
from edgefuse.deferred.recording import Recorded, Recording
from edgefuse.topology import EDGE

LARGEST_TABLE = 1 << 21  # elements; a table's gradient is summed in one copy per chunk of edges


def _checked_index(r: Recording, index: Any, entries: int) -> Node:
    """Kernels trust an index, so they get a copy that nobody can change after it has been checked."""
    if not isinstance(index, Recorded) or index.dim() != 1 or index.dtype not in (torch.int32, torch.int64):
        raise Unsupported("its index is not one integer per edge")
    held = position = r.own(index)
    while held.op in ("alias", "detach", "gather", "reshape"):
        held = held.args[0]
    if held.op != "input" or position.place is not EDGE or r.bindings[held] is None:
        raise Unsupported("its index is computed, and can't be checked beforehand")
    ids = r.bindings[held].clone()
    if ids.numel() and not 0 <= int(ids.min()) <= int(ids.max()) < entries:
        raise Unsupported("its index is negative or out of range")
    checked = ir.input_like(held)
    r.bindings[checked] = ids
    return ir.transform([position], known={held: checked})[0]


@records("__getitem__", among=(Tensor,))
def _look_up(r: Recording, table: Tensor, index: Any) -> Node:
    if isinstance(table, Recorded):
        raise Unsupported("it indexes by a tensor or a list")
    if table.numel() > LARGEST_TABLE:
        raise Unsupported("its table is too large")
    return ir.pick(r.shared(table), _checked_index(r, index, len(table)))


@records("index_select")
def _index_select(r: Recording, input: Tensor, dim: int, index: Tensor) -> Node:
    if dim != 0:
        raise Unsupported("it indexes features by a tensor")
    return _look_up(r, input, index)


@records("embedding", among=(F,))
def _embedding(
    r: Recording, input: Tensor, weight: Tensor, padding_idx: int | None = None, norm_type: float = 2, **options: Any
) -> Node:
    if weight.dim() != 2 or options["max_norm"] is not None or options["scale_grad_by_freq"] or options["sparse"]:
        raise Unsupported("it takes options")
    rows = _look_up(r, weight, input)
    if padding_idx is None:
        return rows
    index = rows.args[1]
    return ir.where(index.equals(r.number(range(len(weight))[padding_idx], index.dtype)), ir.detach(rows), rows)


@records("one_hot", among=(F,))
def _one_hot(r: Recording, input: Tensor, num_classes: int = -1) -> Node:
    if num_classes < 1 or input.dtype != torch.int64:
        raise Unsupported("it needs int64 labels and the number of classes")
    return ir.cast(_checked_index(r, input, num_classes).equals(ir.iota((num_classes,))), torch.int64)
