"""Validated edges and their sorted forms."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

T = TypeVar("T")
INT32_LIMIT = 2**31 - 1
SLACK = 96


class Place(enum.IntEnum):
    """What a value has one row for."""

    SHARED = 0
    SOURCE = 1
    TARGET = 2
    EDGE = 3

    @property
    def opposite(self) -> Place:
        return Place.SOURCE if self is Place.TARGET else Place.TARGET


SHARED, SOURCE, TARGET, EDGE = Place


class Rows(NamedTuple):
    """Edges grouped by one endpoint: row r holds positions offsets[r] to offsets[r + 1], in edge-id order.

    Kernels read ahead, so the memory of each array of edges goes on for `SLACK` more valid ids.
    """

    offsets: Tensor  # int64 [nodes + 1]
    neighbours: Tensor  # the other endpoint at each position
    edge_ids: Tensor  # the edge at each position


class HasTopology(Protocol):
    """A graph, as far as message passing is concerned."""

    @property
    def topology(self) -> Topology: ...


class Topology:
    """The edges of a directed multigraph from `num_sources` nodes to `num_targets` nodes.

    It is immutable and keeps its own copy of the ids, checked once: kernels index memory with them unchecked.
    Never hand one of its tensors to a user.
    """

    def __init__(self, sources: Tensor, targets: Tensor, num_sources: int, num_targets: int) -> None:
        _check_pair(sources, targets)
        self.num_edges = sources.shape[0]
        self.device = sources.device
        self.num_sources, self.num_targets = num_sources, num_targets
        self._derived: dict[Hashable, Any] = {}
        self.sources, self.targets = sources, targets
        self.checked = False
        if not self.check():
            self.sources, self.targets = sources.clone(), targets.clone()

    def check(self) -> bool:
        """Check the ids, once, as soon as they have values. Until then only PyTorch's own operators may read them."""
        if not self.checked and not is_tracing() and self.device.type != "meta":
            self.num_sources, self.num_targets = _count(self.num_sources, "source"), _count(self.num_targets, "target")
            _check_range(self.sources, self.num_sources, "source")
            _check_range(self.targets, self.num_targets, "target")
            fits = max(self.num_sources, self.num_targets, self.num_edges) < INT32_LIMIT
            with torch.inference_mode(False):
                self.sources, self.targets = (
                    ids.to(torch.int32 if fits else torch.int64, copy=True, memory_format=torch.contiguous_format)
                    for ids in (self.sources, self.targets)
                )
            self.checked = True
        return self.checked

    @property
    def topology(self) -> Topology:
        return self

    def count(self, place: Place) -> int:
        """The number of rows of a value that lives at `place`."""
        return (1, self.num_sources, self.num_targets, self.num_edges)[place._value_]  # torch.compile needs an int

    def ids(self, side: Place) -> Tensor:
        """One endpoint of every edge, as the int64 that PyTorch's scatters want."""
        return self.derived(("ids", side), lambda: self._endpoints(side).long())

    def degrees(self, side: Place) -> Tensor:
        """How many edges have each node as that endpoint, int64."""

        def count() -> Tensor:
            ids = self._endpoints(side)
            if self.checked and not is_tracing():
                return torch.bincount(ids, minlength=self.count(side))
            ids = ids.long()
            return ids.new_zeros(self.count(side)).scatter_add(0, ids, torch.ones_like(ids))

        return self.derived(("degrees", side), count)

    def rows(self, side: Place) -> Rows:
        """The edges sorted by one endpoint."""
        return self.derived(
            ("rows", side), lambda: sort_edges(self._endpoints(side), self._endpoints(side.opposite), self.count(side))
        )

    def reversed(self) -> Topology:
        """The same edges, in the same order, pointing the other way."""
        return self.derived(
            "reversed", lambda: Topology(self.targets, self.sources, self.num_targets, self.num_sources)
        )

    def has_edges_of(self, other: Topology) -> bool:
        """Whether both have the same nodes, and the same edges in the same order."""
        return self is other or (
            (self.num_sources, self.num_targets, self.device) == (other.num_sources, other.num_targets, other.device)
            and torch.equal(self.sources, other.sources)
            and torch.equal(self.targets, other.targets)
        )

    def to(self, device: torch.device | str) -> Topology:
        sources = self.sources.to(device)
        if sources is self.sources:
            return self
        return Topology(sources, self.targets.to(device), self.num_sources, self.num_targets)

    def derived(self, key: Hashable, build: Callable[[], T]) -> T:
        """Something that depends on the edges alone, built on first use and kept."""
        if not torch.compiler.is_dynamo_compiling() and key in self._derived:
            return self._derived[key]
        if is_tracing():
            if not self.checked or torch.compiler.is_dynamo_compiling():
                return build()
            with _disable_current_modes(), torch._C.DisableTorchFunction():  # to the trace, these edges are constants
                return build()
        with torch.inference_mode(False):  # inference tensors could not be used in training later
            return self._derived.setdefault(key, build())

    def _endpoints(self, side: Place) -> Tensor:
        return self.sources if side is SOURCE else self.targets

    def __reduce__(self) -> tuple[Any, ...]:
        # Loading goes through the constructor, so ids from a file are checked like any others.
        return Topology, (self.sources, self.targets, self.num_sources, self.num_targets)

    def __deepcopy__(self, memo: dict[int, Any]) -> Topology:
        return self


def is_tracing() -> bool:
    """Whether PyTorch is tracing or transforming the running code, so that tensors may hold no plain values."""
    return (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state() is not None
    )


def sort_edges(keys: Tensor, neighbours: Tensor, count: int) -> Rows:
    """Group edges by `keys`, which lie in [0, count), keeping their order within a group."""
    if keys.device.type != "cpu":
        order = torch.argsort(keys, stable=True)
        offsets = torch.searchsorted(keys[order], torch.arange(count + 1, device=keys.device))
        return Rows(offsets, with_slack(neighbours[order]), with_slack(order.to(keys.dtype)))

    from scipy.sparse import csr_array  # slow to import

    # Transposing the edges-by-nodes incidence matrix is a counting sort.
    columns = keys.numpy()
    starts = np.arange(len(columns) + 1, dtype=columns.dtype)
    by_node = csr_array((neighbours.numpy(), columns, starts), shape=(len(columns), count)).tocsc()
    return Rows(
        torch.from_numpy(by_node.indptr).long(),
        with_slack(torch.from_numpy(by_node.data)),
        with_slack(torch.from_numpy(by_node.indices).to(keys.dtype)),
    )


def with_slack(ids: Tensor) -> Tensor:
    return torch.cat([ids, ids.new_zeros(SLACK)])[:-SLACK]


def _check_pair(sources: Tensor, targets: Tensor) -> None:
    for name, ids in (("source", sources), ("target", targets)):
        if ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool:
            raise TypeError(f"{name} ids must be integers, but they are {ids.dtype}")
        if ids.dim() != 1:
            raise ValueError(f"{name} ids must have one dimension, but their shape is {tuple(ids.shape)}")
    if sources.shape[0] != targets.shape[0]:
        raise ValueError(f"expected one target id per source id, got {len(sources)} sources and {len(targets)} targets")
    if sources.device != targets.device:
        raise ValueError(
            f"source ids are on {sources.device} but target ids are on {targets.device}; expected one device"
        )


def _count(count: int, name: str) -> int:
    if not hasattr(count, "__index__"):
        raise TypeError(f"the number of {name} nodes must be an integer, got {count!r}")
    if operator.index(count) < 0:
        raise ValueError(f"the number of {name} nodes must be at least 0, got {count}")
    return operator.index(count)


def _check_range(ids: Tensor, count: int, name: str) -> None:
    if len(ids) == 0:
        return
    ids = ids if ids.dtype.is_signed else ids.long()
    low, high = map(int, torch.aminmax(ids))
    if low < 0 or high >= count:
        bad = low if low < 0 else high
        edge = int((ids == bad).nonzero()[0])
        raise ValueError(f"edge {edge} has {name} id {bad}, but with {count} {name} nodes ids must be in [0, {count})")
