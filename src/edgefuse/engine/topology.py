"""Validated edges and their sorted forms."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from edgefuse.common.errors import InvalidTypeError, InvalidValueError
from edgefuse.engine.torch_internals import is_tracing, no_dispatch_modes, no_torch_function

T = TypeVar("T")
INT32_LIMIT = 2**31 - 1
SLACK = 96
RADIX_SORT_EDGES = 16_384  # up to here NumPy is done before SciPy has set up
STAGED_BYTES = 16 << 20  # PyTorch never frees pinned memory, so only this much is pinned for one copy
_AS_IT_IS = nullcontext()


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

    @classmethod
    def trusted(
        cls,
        sources: Tensor,
        targets: Tensor,
        num_sources: int,
        num_targets: int,
        rows: Mapping[Place, Rows] | None = None,
        degree_bounds: Mapping[Place, int] | None = None,
    ) -> Self:
        """Edges that the library made from checked ones, with what is known of them. Nothing is checked or copied."""
        if is_tracing():
            return cls(sources, targets, num_sources, num_targets)
        self = cls.__new__(cls)
        self.num_edges, self.device = sources.shape[0], sources.device
        self.num_sources, self.num_targets = num_sources, num_targets
        dtype = id_dtype(num_sources, num_targets, self.num_edges)
        if sources.dtype is not dtype or targets.dtype is not dtype:
            sources, targets, rows = sources.to(dtype), targets.to(dtype), None
        self.sources, self.targets = sources, targets
        self.checked = not sources.is_meta
        self._derived = {}
        for what, known in (("rows", rows or {}), ("degree bound", degree_bounds or {})):
            for side in known:
                self._derived[what, side] = known[side]
        return self

    def check(self) -> bool:
        """Check the ids, once, as soon as they have values. Until then only PyTorch's own operators may read them."""
        if not self.checked and not is_tracing() and self.device.type != "meta":
            self.num_sources, self.num_targets = _count(self.num_sources, "source"), _count(self.num_targets, "target")
            _check_ranges(self.sources, self.targets, self.num_sources, self.num_targets)
            dtype = id_dtype(self.num_sources, self.num_targets, self.num_edges)
            with outside_inference_mode():
                self.sources, self.targets = (
                    ids.to(dtype, copy=True, memory_format=torch.contiguous_format)
                    for ids in (self.sources, self.targets)
                )
            self.checked = True
        return self.checked

    @property
    def topology(self) -> Topology:
        return self

    def kind_for_tracing(self) -> Hashable:
        return Topology, self.device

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
                if rows := self._derived.get(("rows", side)):
                    return rows.offsets.diff()
                if ids.is_cpu:  # elsewhere bincount waits for the device, to learn the size of its result
                    return torch.bincount(ids, minlength=self.count(side))
            ids = ids.long()
            return ids.new_zeros(self.count(side)).scatter_add(0, ids, torch.ones_like(ids))

        return self.derived(("degrees", side), count)

    def degree_bound(self, side: Place) -> int:
        """A number that no degree exceeds. Unless it came with the edges, the first call waits for the device."""

        def largest() -> int:
            return int(self.degrees(side).max()) if self.checked and self.num_edges else self.num_edges

        return self.derived(("degree bound", side), largest)

    def known_degree_bounds(self) -> dict[Place, int]:
        """The bounds that are at hand without any work."""
        return self._known("degree bound")

    def rows(self, side: Place, sort: Callable[[Tensor, Tensor, int], Rows] | None = None) -> Rows:
        """The edges sorted by one endpoint. A back end may have a quicker way to `sort` them than `sort_edges`."""
        ends = self._endpoints(side), self._endpoints(side.opposite)
        return self.derived(("rows", side), lambda: (sort or sort_edges)(*ends, self.count(side)))

    def reversed(self) -> Topology:
        """The same edges, in the same order, pointing the other way."""

        def build() -> Topology:
            self.check()
            rows = {side.opposite: known for side, known in self._known("rows").items()}
            bounds = {side.opposite: known for side, known in self.known_degree_bounds().items()}
            return Topology.trusted(self.targets, self.sources, self.num_targets, self.num_sources, rows, bounds)

        return self.derived("reversed", build)

    def has_edges_of(self, other: Topology) -> bool:
        """Whether both have the same nodes, and the same edges in the same order."""
        return self is other or (
            (self.num_sources, self.num_targets, self.device) == (other.num_sources, other.num_targets, other.device)
            and torch.equal(self.sources, other.sources)
            and torch.equal(self.targets, other.targets)
        )

    def to(self, device: torch.device | str) -> Topology:
        """The same edges on `device`. Those from the host are sent without waiting for it."""
        device = self.sources.new_empty(0, device=device).device  # "cuda" becomes "cuda:0"
        if device == self.device:
            return self
        if is_tracing() or not self.check():
            return type(self)(self.sources.to(device), self.targets.to(device), self.num_sources, self.num_targets)
        with torch.inference_mode(False):
            return self._sent(device)

    def _sent(self, device: torch.device) -> Topology:
        # The bounds cost little while the ids are on the host, and a wait afterwards.
        on_host = self.sources.is_cpu
        bounds = {side: self.degree_bound(side) for side in (SOURCE, TARGET)} if on_host else self.known_degree_bounds()
        # A device sorts many edges faster than it receives them sorted.
        rows = self._known("rows") if 8 * self.sources.nbytes < STAGED_BYTES else {}
        arrays = [self.sources, self.targets, *(array for known in rows.values() for array in known)]
        sources, targets, *rest = _send_together(arrays, device)
        rows = {side: Rows(*rest[3 * i : 3 * i + 3]) for i, side in enumerate(rows)}
        return self.trusted(sources, targets, self.num_sources, self.num_targets, rows, bounds)

    def derived(self, key: Hashable, build: Callable[[], T]) -> T:
        """Something that depends on the edges alone, built on first use and kept."""
        if not torch.compiler.is_dynamo_compiling() and key in self._derived:
            return self._derived[key]
        if is_tracing():
            if not self.checked or torch.compiler.is_dynamo_compiling():
                return build()
            with no_dispatch_modes(), no_torch_function():  # to the trace, these edges are constants
                return build()
        if is_capturing(self.device):  # then nothing is computed until the CUDA graph is replayed
            return build()
        with outside_inference_mode():
            return self._derived.setdefault(key, build())

    def _known(self, what: str) -> dict[Place, Any]:
        if torch.compiler.is_dynamo_compiling():
            return {}
        return {side: self._derived[what, side] for side in (SOURCE, TARGET) if (what, side) in self._derived}

    def _endpoints(self, side: Place) -> Tensor:
        return self.sources if side is SOURCE else self.targets

    def __reduce__(self) -> tuple[Any, ...]:
        # Loading goes through the constructor, so ids from a file are checked like any others.
        return type(self), (self.sources, self.targets, self.num_sources, self.num_targets)

    def __deepcopy__(self, memo: dict[int, Any]) -> Topology:
        return self


def outside_inference_mode() -> AbstractContextManager[Any]:
    """For tensors that are kept, since those made in inference mode could not be used in training later."""
    return torch.inference_mode(False) if torch.is_inference_mode_enabled() else _AS_IT_IS


def is_capturing(device: torch.device) -> bool:
    """Whether work on that device goes into a CUDA graph, so that the host can't wait for any result."""
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def id_dtype(*counts: int) -> torch.dtype:
    """The narrowest type for the ids among that many nodes and edges."""
    return torch.int32 if max(counts) < INT32_LIMIT else torch.int64


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor` on `device`. The host doesn't wait for a copy to a CUDA device, so nothing may write to `tensor`."""
    if not (tensor.is_cpu and device.type == "cuda"):
        return tensor.to(device)
    return (tensor.pin_memory() if tensor.nbytes <= STAGED_BYTES else tensor).to(device, non_blocking=True)


def _send_together(vectors: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """Vectors of ids on `device` by one copy. Each is aligned, and followed by `SLACK` zeros."""
    zeros = vectors[0].new_zeros(8 * SLACK + 8, dtype=torch.uint8)
    parts = []
    for vector in vectors:
        parts += [vector.view(torch.uint8) if len(vector) else zeros[:0], zeros[vector.nbytes % 8 :]]
    arrived = send(torch.cat(parts), device).split([len(part) for part in parts])
    return [part.view(vector.dtype) for part, vector in zip(arrived[::2], vectors, strict=True)]


def sort_edges(keys: Tensor, neighbours: Tensor, count: int) -> Rows:
    """Group edges by `keys`, which lie in [0, count), keeping their order within a group."""
    if not keys.is_cpu:
        return _sort_on_device(keys, neighbours, count)
    if keys.shape[0] <= RADIX_SORT_EDGES and count <= 2**16:
        return _radix_sort(keys, neighbours, count)
    return _counting_sort(keys, neighbours, count)


def _sort_on_device(keys: Tensor, neighbours: Tensor, count: int) -> Rows:
    keys, order = keys.sort(stable=True)
    offsets = torch.searchsorted(keys, torch.arange(count + 1, dtype=keys.dtype, device=keys.device))
    return Rows(offsets, with_slack(neighbours.index_select(0, order)), with_slack(order.to(keys.dtype)))


def _radix_sort(keys: Tensor, neighbours: Tensor, count: int) -> Rows:
    ids = keys.numpy()
    order = ids.astype(np.uint16).argsort(kind="stable")  # NumPy sorts 16-bit integers by radix
    offsets = np.zeros(count + 1, np.int64)
    np.bincount(ids, minlength=count).cumsum(out=offsets[1:])
    by_edge = np.zeros((2, len(ids) + SLACK), ids.dtype)
    by_edge[0, :-SLACK], by_edge[1, :-SLACK] = neighbours.numpy().take(order), order
    return Rows(torch.from_numpy(offsets), *(torch.from_numpy(padded)[:-SLACK] for padded in by_edge))


def _counting_sort(keys: Tensor, neighbours: Tensor, count: int) -> Rows:
    from scipy.sparse import csr_array  # slow to import

    # Transposing the edges-by-nodes incidence matrix is a counting sort.
    columns = keys.numpy()
    starts = np.arange(len(columns) + 1, dtype=columns.dtype)
    by_node = csr_array((neighbours.numpy(), columns, starts), shape=(len(columns), count)).tocsc()
    # NumPy asks for huge pages, on which the sampler's random reads are faster.
    padded = (np.pad(ids.astype(columns.dtype, copy=False), (0, SLACK)) for ids in (by_node.data, by_node.indices))
    return Rows(torch.from_numpy(by_node.indptr).long(), *(torch.from_numpy(ids)[:-SLACK] for ids in padded))


def with_slack(ids: Tensor) -> Tensor:
    return torch.cat([ids, ids.new_zeros(SLACK)])[:-SLACK]


def _check_pair(sources: Tensor, targets: Tensor) -> None:
    for name, ids in (("source", sources), ("target", targets)):
        if ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool:
            raise InvalidTypeError(f"{name} ids must be integers, but they are {ids.dtype}")
        if ids.dim() != 1:
            raise InvalidValueError(f"{name} ids must have one dimension, but their shape is {tuple(ids.shape)}")
    if sources.shape[0] != targets.shape[0]:
        raise InvalidValueError(
            f"expected one target id per source id, got {len(sources)} sources and {len(targets)} targets"
        )
    if sources.device != targets.device:
        raise InvalidValueError(
            f"source ids are on {sources.device} but target ids are on {targets.device}; expected one device"
        )


def _count(count: int, name: str) -> int:
    if not hasattr(count, "__index__"):
        raise InvalidTypeError(f"the number of {name} nodes must be an integer, got {count!r}")
    if operator.index(count) < 0:
        raise InvalidValueError(f"the number of {name} nodes must be at least 0, got {count}")
    return operator.index(count)


def _check_ranges(sources: Tensor, targets: Tensor, num_sources: int, num_targets: int) -> None:
    if sources.shape[0] == 0:
        return
    sources, targets = (ids if ids.dtype.is_signed else ids.long() for ids in (sources, targets))
    found = *torch.aminmax(sources), *torch.aminmax(targets)
    extremes = [*map(int, found)] if sources.is_cpu else torch.stack(found).tolist()  # one wait for a device
    _check_range(sources, extremes[0], extremes[1], num_sources, "source")
    _check_range(targets, extremes[2], extremes[3], num_targets, "target")


def _check_range(ids: Tensor, low: int, high: int, count: int, name: str) -> None:
    if low < 0 or high >= count:
        bad = low if low < 0 else high
        edge = int((ids == bad).nonzero()[0])
        raise InvalidValueError(
            f"edge {edge} has {name} id {bad}, but with {count} {name} nodes ids must be in [0, {count})"
        )
