"""A sparse matrix whose entries are edges: from the node of their column to the node of their row."""

from __future__ import annotations

import operator
from collections.abc import Callable
from numbers import Number
from typing import Any

import torch
from torch import Tensor

from edgefuse.common.errors import InvalidValueError
from edgefuse.common.options import choose
from edgefuse.engine.core import aggregate, edge_softmax, source, target
from edgefuse.engine.topology import SOURCE, TARGET, Place, Topology
from edgefuse.graphs.parts.adjacency import by_pair, first_between, repeat, slots_of, take, where
from edgefuse.graphs.parts.fields import check_rows, column
from edgefuse.graphs.parts.ids import select_edges

_REDUCERS = {"sum": "sum", "smean": "mean", "smax": "max", "smin": "min", "sprod": "prod"}
_OVER_ALL = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax, "min": torch.amin, "prod": torch.prod}


class SparseMatrix:
    """A matrix that stores only some entries, `val`: a number each, [nnz], or a vector each, [nnz, k].

    Make one with `spmatrix` or its relatives. `@` multiplies it by a dense or sparse matrix. `+`, `-`, `*` and `/` take
    another sparse one, and `*`, `/` and `**` a number; they act on the stored entries. The entries are deferred like
    any values on edges, so that `sddmm`, `softmax` and a product run as one kernel.

    >>> A = ef.sparse.from_coo([0, 0, 1], [0, 1, 1], torch.tensor([1.0, 2.0, 3.0]))
    >>> (A @ torch.tensor([10.0, 1.0])).tolist(), A.sum(0).tolist()
    ([12.0, 3.0], [1.0, 5.0])
    """

    def __init__(self, topology: Topology, val: Tensor) -> None:
        check_rows("val", val, topology.num_edges, "entry")
        if val.device != topology.device:
            raise InvalidValueError(
                f"the values are on {val.device}; expected them beside the ids, on {topology.device}"
            )
        self._topology, self._val = topology, val

    topology = property(operator.attrgetter("_topology"), doc="The entries as edges, as the core functions take them.")
    val = property(operator.attrgetter("_val"), doc="The stored entries, [nnz] or [nnz, k].")
    nnz = property(operator.attrgetter("_topology.num_edges"), doc="The number of entries that are stored.")
    dtype = property(operator.attrgetter("_val.dtype"), doc="The dtype of the entries.")
    device = property(operator.attrgetter("_topology.device"), doc="Where the entries and their ids are.")

    @property
    def shape(self) -> tuple[int, int]:
        """(rows, columns)."""
        return self.topology.num_targets, self.topology.num_sources

    @property
    def row(self) -> Tensor:
        """The row of each entry."""
        return self.topology.ids(TARGET).clone()

    @property
    def col(self) -> Tensor:
        """The column of each entry."""
        return self.topology.ids(SOURCE).clone()

    def __repr__(self) -> str:
        return f"SparseMatrix(indices={self.indices()}, values={self.val}, shape={self.shape}, nnz={self.nnz})"

    # Other forms

    def coo(self) -> tuple[Tensor, Tensor]:
        """(rows, columns) of the entries."""
        return self.row, self.col

    def indices(self) -> Tensor:
        """The rows and columns of the entries, [2, nnz]."""
        return torch.stack(self.coo())

    def csr(self) -> tuple[Tensor, ...]:
        """The entries row by row: (offsets, columns, positions in `val`)."""
        return self._compressed(TARGET)

    def csc(self) -> tuple[Tensor, ...]:
        """The entries column by column: (offsets, rows, positions in `val`)."""
        return self._compressed(SOURCE)

    def _compressed(self, side: Place) -> tuple[Tensor, ...]:
        return tuple(ids.to(torch.int64, copy=True) for ids in self.topology.rows(side))

    def to_dense(self) -> Tensor:
        """A tensor with zeros where nothing is stored. Entries at one place add up."""
        return self.val.new_zeros(*self.shape, *self.val.shape[1:]).index_put(self.coo(), self.val, accumulate=True)

    def to(self, device: torch.device | str | None = None, dtype: torch.dtype | None = None) -> SparseMatrix:
        """The same matrix on `device`, with entries of `dtype`."""
        return SparseMatrix(self.topology.to(device or self.device), self.val.to(device=device, dtype=dtype))

    def transpose(self) -> SparseMatrix:
        """The matrix whose rows are this one's columns."""
        return SparseMatrix(self.topology.reversed(), self.val)

    t, T = transpose, property(transpose)

    def has_duplicate(self) -> bool:
        """Whether two entries are stored at one place."""
        return bool((by_pair(self.topology.reversed())[0].diff() == 0).any())

    def is_diag(self) -> bool:
        """Whether the entries are those of the diagonal, in order."""
        diagonal = torch.arange(min(self.shape), device=self.device)
        return all(torch.equal(ids, diagonal) for ids in self.coo())

    def inv(self) -> SparseMatrix:
        """The inverse of a square matrix that `is_diag`."""
        if not self.is_diag() or self.shape[0] != self.shape[1]:
            raise InvalidValueError("only a square, diagonal matrix can be inverted")
        return self.with_values(1 / self.val)

    def coalesce(self) -> SparseMatrix:
        """The same matrix with the entries at each place added up, in order of row and column."""
        keys, order = by_pair(self.topology.reversed())
        is_first = keys.diff(prepend=keys.new_full((1,), -1)) != 0
        firsts = take(order, where(is_first))
        places = torch.empty_like(order).scatter_(0, order, is_first.cumsum(0) - 1)
        sums = self.val.new_zeros(len(firsts), *self.val.shape[1:]).index_add(0, places, self.val)
        return SparseMatrix(select_edges(self.topology, firsts), sums)

    def with_values(self, val: Tensor) -> SparseMatrix:
        """A matrix that has the entries `val` at the same places."""
        return SparseMatrix(self.topology, val)

    # Along rows or columns

    def reduce(self, dim: int | None = None, rtype: str = "sum") -> Tensor:
        """The "sum", "smean", "smax", "smin" or "sprod" of the stored entries, or 0 where there are none.

        That is of each column for `dim=0`, of each row for `dim=1`, and by default of all.
        """
        reducer = choose(_REDUCERS, rtype, "rtype")
        if dim is None:
            return _OVER_ALL[reducer if self.nnz else "sum"](self.val, 0)  # type: ignore[operator]
        return aggregate(self.topology.reversed() if _is_by_column(dim) else self.topology, self.val, reducer)

    def sum(self, dim: int | None = None) -> Tensor:
        """The sum of the stored entries, as for `reduce`."""
        return self.reduce(dim, "sum")

    def smean(self, dim: int | None = None) -> Tensor:
        """The mean of the stored entries, as for `reduce`."""
        return self.reduce(dim, "smean")

    def smax(self, dim: int | None = None) -> Tensor:
        """The largest of the stored entries, as for `reduce`."""
        return self.reduce(dim, "smax")

    def smin(self, dim: int | None = None) -> Tensor:
        """The least of the stored entries, as for `reduce`."""
        return self.reduce(dim, "smin")

    def sprod(self, dim: int | None = None) -> Tensor:
        """The product of the stored entries, as for `reduce`."""
        return self.reduce(dim, "sprod")

    def softmax(self, dim: int = 1) -> SparseMatrix:
        """The softmax of the stored entries of each row, or for `dim=0` of each column."""
        return self.with_values(edge_softmax(self.topology, self.val, "src" if _is_by_column(dim) else "dst"))

    def broadcast(self, v: Tensor, op: Callable[[Tensor, Tensor], Tensor]) -> SparseMatrix:
        """`op` of each entry and its number in `v`: a row's, [rows, 1], or a column's, [columns] or [1, columns]."""
        if v.shape in ((self.shape[1],), (1, self.shape[1])):
            numbers = source(self.topology, v.flatten())
        elif v.shape == (self.shape[0], 1):
            numbers = target(self.topology, v.flatten())
        else:
            raise InvalidValueError(f"a vector of shape {tuple(v.shape)} doesn't broadcast to a matrix of {self.shape}")
        return self.with_values(op(self.val, column(numbers, self.val)))

    # Arithmetic

    def __neg__(self) -> SparseMatrix:
        return self.with_values(-self.val)

    def __add__(self, other: Any) -> SparseMatrix:
        if not isinstance(other, SparseMatrix):
            return NotImplemented
        if self._has_places_of(other):
            return self.with_values(self.val + other.val)
        ends = (torch.cat([own.topology.ids(side) for own in (self, other)]) for side in (SOURCE, TARGET))
        both = Topology.trusted(next(ends), next(ends), *self.shape[::-1])
        return SparseMatrix(both, torch.cat([self.val, other.val])).coalesce()

    def __sub__(self, other: Any) -> SparseMatrix:
        return self + -other if isinstance(other, SparseMatrix) else NotImplemented

    def __mul__(self, other: Any) -> SparseMatrix:
        return self._entry_by_entry(operator.mul, other)

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> SparseMatrix:
        quotient = self._entry_by_entry(operator.truediv, other)
        if isinstance(other, SparseMatrix) and not quotient.nnz == self.nnz == other.nnz:
            raise InvalidValueError("a sparse matrix can only be divided by one with an entry at each of its places")
        return quotient

    def __pow__(self, exponent: Any) -> SparseMatrix:
        return self.with_values(self.val**exponent) if _is_number(exponent) else NotImplemented

    def __matmul__(self, other: Any) -> Any:
        if not isinstance(other, Tensor | SparseMatrix):
            return NotImplemented
        if other.shape[:1] != self.shape[1:]:
            raise InvalidValueError(f"cannot multiply a matrix of shape {self.shape} by one of {tuple(other.shape)}")
        if isinstance(other, SparseMatrix):
            return self._times_sparse(other)
        if self.val.dim() > 1 and (other.dim(), other.shape[-1]) != (3, self.val.shape[1]):
            raise InvalidValueError(f"entries of {self.val.shape[1]} numbers need a dense [n, d, {self.val.shape[1]}]")
        weights = column(self.val, other) if self.val.dim() == 1 else self.val.unsqueeze(1)
        return aggregate(self.topology, source(self.topology, other) * weights)

    def _times_sparse(self, other: SparseMatrix) -> SparseMatrix:
        """Each entry (i, k) meets every entry (k, j) of the other."""
        slots, counts = slots_of(other.topology, TARGET, self.topology.sources)
        columns, seconds = (take(ids, slots) for ids in other.topology.rows(TARGET)[1:])
        firsts = repeat(torch.arange(self.nnz, device=self.device), counts)
        meetings = Topology.trusted(columns, take(self.topology.targets, firsts), other.shape[1], self.shape[0])
        return SparseMatrix(meetings, take(self.val, firsts) * take(other.val, seconds)).coalesce()

    def _entry_by_entry(self, op: Callable[[Tensor, Any], Tensor], other: Any) -> SparseMatrix:
        """With a number, or at the places where both matrices have an entry."""
        if not isinstance(other, SparseMatrix):
            return self.with_values(op(self.val, other)) if _is_number(other) else NotImplemented
        left, right = (own.coalesce() if own.has_duplicate() else own for own in (self, other))
        if left._has_places_of(right):
            return left.with_values(op(left.val, right.val))
        partners = first_between(right.topology, left.topology.sources, left.topology.targets)
        shared = where(partners >= 0)
        values = op(take(left.val, shared), take(right.val, take(partners, shared)))
        return SparseMatrix(select_edges(left.topology, shared), values)

    def _has_places_of(self, other: SparseMatrix) -> bool:
        if self.shape != other.shape:
            raise InvalidValueError(f"expected matrices of one shape, got {self.shape} and {other.shape}")
        return self.topology.has_edges_of(other.topology)

    # Last, because inside the class they hide Python's own names

    def cpu(self) -> SparseMatrix:
        """The same matrix on the CPU."""
        return self.to("cpu")

    def cuda(self) -> SparseMatrix:
        """The same matrix on the GPU."""
        return self.to("cuda")

    def float(self) -> SparseMatrix:
        """The same matrix in float32."""
        return self.to(dtype=torch.float32)

    def double(self) -> SparseMatrix:
        """The same matrix in float64."""
        return self.to(dtype=torch.float64)

    def long(self) -> SparseMatrix:
        """The same matrix in int64."""
        return self.to(dtype=torch.int64)

    def int(self) -> SparseMatrix:
        """The same matrix in int32."""
        return self.to(dtype=torch.int32)


def _is_by_column(dim: Any) -> bool:
    return choose({0: True, 1: False, -2: True, -1: False}, dim, "dim")


def _is_number(value: object) -> bool:
    return isinstance(value, Number) or (isinstance(value, Tensor) and value.dim() == 0)
