"""Choosing some of the edges at each of some nodes, in one relation."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy import ndarray
from torch import Tensor

from edgefuse.common.errors import InvalidValueError
from edgefuse.engine.topology import TARGET, Topology
from edgefuse.formats.disk_graphs.paging import expect_reads
from edgefuse.graphs.parts.host import as_weights, bad_weight, on_host
from edgefuse.graphs.parts.ids import FEW

ALL = -1  # the fan-out that takes every edge
MOST_DRAWS = 1 << 40
NO_IDS = np.zeros(0, np.int64)


class Picks(NamedTuple):
    """Node i got the edges at `positions[offsets[i] : offsets[i + 1]]` of the sorted rows."""

    offsets: ndarray
    positions: ndarray


class _Draws(NamedTuple):
    names: ndarray  # of the nodes. With the key, a name seeds that node's random numbers
    key: np.uint64
    replace: bool


class Candidates:
    """A topology's edges by target, on the host, perhaps with weights and with some left out."""

    def __init__(self, topology: Topology, weights: Tensor | None = None, excluded: ndarray = NO_IDS) -> None:
        host = on_host(topology)
        self.offsets, self.neighbours, self.edge_ids = (array.numpy() for array in host.rows(TARGET))
        self._weights = None if weights is None else as_weights(weights)
        self._excluded = NO_IDS  # positions, in order
        if len(excluded):
            found = self._find(self.edge_ids, True, take(host.targets.numpy(), excluded), excluded)
            self._excluded = np.unique(found[found >= 0])

    def pick(self, nodes: ndarray, fanout: int, replace: bool, key: int, names: ndarray | None = None) -> Picks:
        """Up to `fanout` edges for each node. They depend only on `key` and the node's name, by default its id."""
        starts, ends = take(self.offsets, nodes), self.offsets[1:].take(nodes)
        longest = int((ends - starts).max(initial=0))
        if fanout == ALL or (fanout > longest and not replace):
            fanout, replace = longest, False
        if replace and fanout * len(nodes) > MOST_DRAWS:
            raise InvalidValueError(f"a fan-out of {fanout} with replacement, at {len(nodes)} nodes, fits in no memory")
        draws = _Draws((nodes if names is None else names).astype(np.int64), np.uint64(key), bool(replace))
        pick = self._uniformly if self._weights is None else self._by_weight
        return pick(starts, ends, draws, fanout, longest)

    def by_rank(self, nodes: ndarray, count: int, ascending: bool) -> Picks:
        """Each node's `count` edges of the highest weights, or the lowest, in that order. Ties go by edge id."""
        from edgefuse.graphs.parts.compiled import pick_ranked

        starts, ends = self.offsets.take(nodes), self.offsets[1:].take(nodes)
        picks = _room_for(ends - starts if count == ALL else _counts(ends - starts, count, replace=False))
        pick_ranked(starts, ends, self.edge_ids, self._weights, 1 if ascending else -1, *picks)
        return picks

    def has_edges(self, sources: ndarray, targets: ndarray) -> ndarray:
        return self._find(self.neighbours, False, targets, sources) >= 0

    def _uniformly(self, starts: ndarray, ends: ndarray, draws: _Draws, fanout: int, longest: int) -> Picks:
        from edgefuse.dataloading import compiled

        degrees = ends - starts
        if len(self._excluded):
            before = self._excluded.searchsorted(starts)
            within = self._excluded.searchsorted(ends) - before
            degrees -= within
        counts = _counts(degrees, fanout, draws.replace)
        picks = _room_for(counts)
        compiled.pick_uniformly(starts, degrees, *draws, np.zeros(longest, bool), *picks)
        if len(self._excluded):
            # Those rows were drawn from as if the excluded edges had closed up. Open the gaps again.
            affected = within > 0
            moved = affected.repeat(counts)
            closed_up = picks.positions[moved] - before[affected].repeat(counts[affected])
            gaps = self._excluded - np.arange(len(self._excluded))
            picks.positions[moved] = closed_up + gaps.searchsorted(closed_up, "right")
        return picks

    def _by_weight(self, starts: ndarray, ends: ndarray, draws: _Draws, fanout: int, longest: int) -> Picks:
        from edgefuse.dataloading import compiled

        assert self._weights is not None
        offsets, positions = _room_for(_counts(ends - starts, fanout, draws.replace))
        bad = compiled.pick_by_weight(
            starts,
            ends,
            *draws,
            fanout=fanout,
            edge_ids=self.edge_ids,
            weights=self._weights,
            excluded=self._excluded,
            first_excluded=self._excluded.searchsorted(starts),
            tree=np.empty(2 * longest),
            offsets=offsets,
            positions=positions,
        )
        if bad >= 0:
            raise bad_weight(self._weights, bad)
        return Picks(offsets, positions[: offsets[-1]])

    def _find(self, values: ndarray, is_sorted: bool, nodes: ndarray, wanted: ndarray) -> ndarray:
        from edgefuse.dataloading import compiled

        found = np.empty(len(nodes), np.int64)
        compiled.find_in_rows(self.offsets, values, is_sorted, nodes.astype(np.int64), wanted.astype(np.int64), found)
        return found


def take(values: ndarray, positions: ndarray, slack: int = 0, dtype: np.dtype | None = None) -> ndarray:
    """`values[positions]` and then `slack` zeros, for checked positions all over an array that may be on disk."""
    if len(positions) <= FEW and not slack and dtype is None:
        return values.take(positions)
    from edgefuse.dataloading import compiled

    expect_reads(values.ctypes.data, values.itemsize, positions)
    taken = np.empty(len(positions) + slack, dtype or values.dtype)
    taken[len(positions) :] = 0
    compiled.take(values, positions.astype(np.int64, copy=False), taken)
    return taken


def _counts(degrees: ndarray, fanout: int, replace: bool) -> ndarray:
    return fanout * (degrees > 0) if replace else np.minimum(degrees, fanout)


def _room_for(counts: ndarray) -> Picks:
    offsets = np.zeros(len(counts) + 1, np.int64)
    counts.cumsum(out=offsets[1:])
    return Picks(offsets, np.empty(offsets[-1], np.int64))


def derived_keys(count: int, *parts: int) -> list[int]:
    """Independent keys that follow from `parts`."""
    return np.random.SeedSequence([part % 2**64 for part in parts]).generate_state(count, np.uint64).tolist()
