"""Reductions over the rows that share an index. They fuse when the rows are messages and the index their targets."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from edgefuse.common.options import choose
from edgefuse.engine import core
from edgefuse.engine.backends import plain
from edgefuse.engine.deferred.targets import sorted_by
from edgefuse.engine.indices import plain_ids
from edgefuse.engine.recording.scope import Recorded
from edgefuse.engine.topology import TARGET, Topology
from edgefuse.engine.torch_internals import is_tracing
from edgefuse.graphs.parts.fields import column
from edgefuse.pyg.ids import UncheckedTopology, check_index, count_nodes, ids_from_offsets
from edgefuse.pyg.other_axis import EdgesOnAxis, rows_along

MIN_VARIANCE = 1e-5  # PyG's "std" is 0 up to here, which keeps its gradient finite


@dataclass(frozen=True)
class Groups:
    """The slices of a tensor along `dim`, grouped by the targets of a topology."""

    topology: Topology
    dim: int
    fuse: bool = True  # kernels need sorted edges, which isn't worth it for a topology that is used once

    def reduce(self, rows: Tensor, name: str) -> Tensor:
        return self._along_dim(choose(REDUCTIONS, name, "reduce"), rows)

    def softmax(self, rows: Tensor) -> Tensor:
        return self._along_dim(_softmax, rows)

    def _along_dim(self, function: Callable[["Groups", Tensor], Tensor], rows: Tensor) -> Tensor:
        if rows.size(self.dim) != self.topology.num_edges:
            raise ValueError(
                f"expected {self.topology.num_edges} entries along dimension {self.dim}, one for each edge or index, "
                f"but the shape is {list(rows.shape)}"
            )
        if is_first(self.dim, rows):
            return function(self, rows)
        deferred = rows_along(self.dim, rows) if self.fuse else None
        if deferred is not None:
            return EdgesOnAxis.of(function(Groups(self.topology, 0), deferred), self.dim)
        return EdgesOnAxis.of(function(Groups(self.topology, 0, fuse=False), rows.movedim(self.dim, 0)), self.dim)


def is_first(dim: int, tensor: Tensor) -> bool:
    return dim in (0, -tensor.dim())


def fusing_groups(rows: Tensor, index: Tensor | None, count: int | None, dim: int) -> Groups | None:
    """The groups that `index` makes of `rows`, if these are deferred messages and it holds their targets."""
    if (
        index is None
        or not isinstance(rows, Recorded)
        or not (is_first(dim, rows) or rows_along(dim, rows) is not None)
    ):
        return None
    index = plain_ids(index)
    topology = sorted_by(rows, index, count_nodes(index, count))
    return None if topology is None else Groups(topology, dim)


def groups_of(rows: Tensor, index: Tensor, count: int | None, dim: int) -> Groups:
    check_index(index)
    count = count_nodes(index, count)
    if groups := fusing_groups(rows, index, count, dim):
        return groups
    return Groups(
        (Topology if index.is_cpu else UncheckedTopology)(torch.zeros_like(index), index, 1, count), dim, False
    )


def scatter(src: Tensor, index: Tensor, dim: int = 0, dim_size: int | None = None, reduce: str = "sum") -> Tensor:
    """Reduce the slices of `src` along `dim` that share an `index` [src.size(dim)], into `dim_size` slices.

    `reduce` is "sum" (or "add"), "mean", "min", "max", "mul", "var", "std" or "softmax" (the sum weighted by the
    values' own softmax). An empty group gives 0, or 1 for "mul". `dim_size` is by default the largest index plus 1.

    >>> ef.utils.scatter(torch.tensor([1.0, 3.0, 5.0]), torch.tensor([0, 0, 2]), reduce="mean")
    tensor([2., 0., 5.])
    """
    return groups_of(src, index, dim_size, dim).reduce(src, reduce)


def softmax(
    src: Tensor, index: Tensor | None = None, ptr: Tensor | None = None, num_nodes: int | None = None, dim: int = 0
) -> Tensor:
    """A softmax within each group of the slices of `src` along `dim`. The result has the shape of `src`.

    The groups are given by `index` [src.size(dim)], whose values are below `num_nodes`, or else by `ptr` [groups + 1],
    the offsets at which they start. With messages and their targets, it fuses into the aggregation that follows.

    >>> ef.utils.softmax(torch.zeros(3), torch.tensor([0, 0, 1]))
    tensor([0.5000, 0.5000, 1.0000])
    """
    if index is None:
        if ptr is None:
            raise ValueError("softmax needs index or ptr to form groups, but both are None")
        index, num_nodes = ids_from_offsets(ptr), len(ptr) - 1
    return groups_of(src, index, num_nodes, dim).softmax(src)


def degree(index: Tensor, num_nodes: int | None = None, dtype: torch.dtype | None = None) -> Tensor:
    """How often each node occurs in `index` [edges], as a tensor [num_nodes] of `dtype`, by default floats.

    >>> ef.utils.degree(torch.tensor([0, 0, 2]), num_nodes=4)
    tensor([2., 0., 1., 0.])
    """
    check_index(index)
    num_nodes = count_nodes(index, num_nodes)
    if index.is_cpu and not is_tracing() and len(index):  # a GPU checks them in the scatter, and the host needn't wait
        for extreme in map(int, index.aminmax()):
            if not 0 <= extreme < num_nodes:
                raise ValueError(f"index holds {extreme}, but with {num_nodes} nodes ids must be in [0, {num_nodes})")
    index = index.long()
    counts = index.new_zeros(num_nodes).scatter_add(0, index, index.new_ones(()).expand_as(index))
    return counts.to(dtype or torch.get_default_dtype())


def _aggregate(groups: Groups, rows: Tensor, kind: str) -> Tensor:
    return (core.aggregate if groups.fuse else plain.aggregate)(groups.topology, rows, kind)


def _softmax(groups: Groups, rows: Tensor) -> Tensor:
    return (core.edge_softmax if groups.fuse else plain.edge_softmax)(groups.topology, rows)


def _product(groups: Groups, rows: Tensor) -> Tensor:
    empty = groups.topology.degrees(TARGET) == 0
    return _aggregate(groups, rows, "prod").masked_fill(column(empty, rows), 1)


def _variance(groups: Groups, rows: Tensor) -> Tensor:
    return _aggregate(groups, rows * rows, "mean") - _aggregate(groups, rows, "mean").square()


def _deviation(groups: Groups, rows: Tensor) -> Tensor:
    variance = _variance(groups, rows)
    return variance.clamp(min=MIN_VARIANCE).sqrt().masked_fill(variance <= MIN_VARIANCE, 0)


REDUCTIONS: dict[str, Callable[[Groups, Tensor], Tensor]] = {
    **{kind: partial(_aggregate, kind=kind) for kind in ("sum", "mean", "min", "max")},
    "add": partial(_aggregate, kind="sum"),
    "amin": partial(_aggregate, kind="min"),
    "amax": partial(_aggregate, kind="max"),
    "mul": _product,
    "var": _variance,
    "std": _deviation,
    "softmax": lambda groups, rows: _aggregate(groups, _softmax(groups, rows) * rows, "sum"),
}
