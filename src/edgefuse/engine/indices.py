"""Edges that are known only by the tensors that index them, as in `x[j]` and `index_add`."""

from __future__ import annotations

import functools
import weakref
from typing import Any

import torch
from torch import Tensor

from edgefuse.engine.caches import on_release
from edgefuse.engine.topology import SOURCE, TARGET, Place, Topology, id_dtype, outside_inference_mode
from edgefuse.engine.torch_internals import version_of

EDGES_IN_A_RUN = 64


class Index:
    """For each edge, one of `count` rows. It is a checked copy, and negative ids have been counted from the end."""

    def __init__(self, given: Tensor, count: int) -> None:
        extremes = given.aminmax()
        low, high = map(int, extremes) if given.is_cpu else torch.stack(extremes).tolist()  # one wait for a device
        if low < -count or high >= count:
            raise IndexError
        self.count, self.wraps = count, low < 0
        with outside_inference_mode():
            self.given = given.clone(memory_format=torch.contiguous_format)
            self.ids = (self.given % count if self.wraps else self.given).to(id_dtype(count, len(given)))
        self._topologies: weakref.WeakKeyDictionary[Index, Topology] = weakref.WeakKeyDictionary()

    def is_made_from(self, given: Tensor, count: int) -> bool:
        own = self.given
        is_alike = (self.count, own.shape, own.dtype, own.device) == (count, given.shape, given.dtype, given.device)
        return is_alike and torch.equal(own, given)

    def topology_from(self, sources: Index) -> Topology:
        """With these ids as its targets."""
        if sources not in self._topologies:
            with outside_inference_mode():
                self._topologies[sources] = Topology.trusted(sources.ids, self.ids, sources.count, self.count)
        return self._topologies[sources]

    def side_in(self, topology: Topology) -> Place | None:
        """The endpoint of its edges that these ids name, if any."""
        for side, ids in ((TARGET, topology.targets), (SOURCE, topology.sources)):
            if topology.count(side) == self.count and (ids is self.ids or torch.equal(ids, self.ids)):
                return side
        return None


class RecentIndices:
    """Those of one call of a model and of the call before, so that each is checked and sorted once.

    Any tensor can change between calls, so then an index is recognised by its contents. Within a call its memory and
    its version are enough.
    """

    def __init__(self, earlier: list[Index]) -> None:
        self.used: list[Index] = []
        self._earlier = earlier
        self._by_memory: dict[tuple[int, ...], tuple[Tensor, Index]] = {}

    def find(self, given: Tensor, count: int) -> Index:
        """It raises IndexError for ids out of range."""
        if given.is_inference():
            return self._by_contents(given, count)
        key = given.data_ptr(), len(given), *given.stride(), given.itemsize, version_of(given), count
        if key not in self._by_memory:
            self._by_memory[key] = given, self._by_contents(given, count)  # holding it keeps its address its own
        return self._by_memory[key][1]

    def distrust_versions(self) -> None:
        self._by_memory.clear()

    def _by_contents(self, given: Tensor, count: int) -> Index:
        known = (index for index in (*self.used, *self._earlier) if index.is_made_from(given, count))
        index = next(known, None) or Index(given, count)
        if index not in self.used:
            self.used.append(index)
        return index


class OpenEdges(Topology):
    """A number of edges whose endpoints are chosen when something is computed. A scatter knows its `target`."""

    checked = True

    def __init__(self, count: int, device: torch.device, target: Index | None = None) -> None:
        self.num_edges, self.device, self.target = count, device, target
        self.num_sources, self.num_targets = -1, target.count if target else -1

    def has_edges_of(self, other: Topology) -> bool:
        return (self.num_edges, self.device) == (other.num_edges, other.device)


def plain_ids(ids: Any) -> Any:
    """The tensor inside PyG's `EdgeIndex` or `Index`."""
    return ids.as_tensor() if hasattr(ids, "as_tensor") else ids


@functools.lru_cache(4)
def runs_of_edges(count: int, device: torch.device) -> Index:
    """Endpoints for work that reads none. They keep the edges in order."""
    return Index(torch.arange(count, device=device) // EDGES_IN_A_RUN, -(-count // EDGES_IN_A_RUN))


on_release(runs_of_edges.cache_clear)
