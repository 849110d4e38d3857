"""A graph with several kinds of node and of edge, whose edges are in order of time, and what a row sees of it.

A row sees the edges before its *stop*: one count for each relation.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from edgefuse.data.hashed_counts import scrambled
from edgefuse.runs.kinds.edge_features import EdgeFeaturiser
from edgefuse.runs.kinds.listed_edges import pair_keys

LOW_BITS = (1 << 32) - 1
AFTER_TRAINING = 1.0  # links without dates get their `chances` as times, and those that are held out get this


@dataclass(frozen=True, eq=False)
class Relation:
    """The edges of one file. Each kind of node is numbered from 0."""

    name: str
    kinds: Sequence[str]  # of the sources and of the targets
    featuriser: EdgeFeaturiser
    ends: np.ndarray  # [2, edges]
    values: np.ndarray  # [edges, any], from the featuriser
    times: np.ndarray | None  # ascending. Without any, the edges were always there, and are shuffled
    keys: np.ndarray  # [2, edges]: node << 32 | edge for each end, sorted

    def __len__(self) -> int:
        return len(self.values)

    def with_edges(self, ends: np.ndarray, values: np.ndarray, times: np.ndarray | None) -> Relation:
        return replace(self, ends=ends, values=values, times=times, keys=sorted_keys(ends))

    def only(self, edges: np.ndarray) -> Relation:
        """With just these edges, which must be in order of time."""
        times = None if self.times is None else self.times[edges]
        return self.with_edges(self.ends[:, edges], self.values[edges], times)

    def including(self, other: Relation) -> Relation:
        """With those of the `other` edges too that it doesn't have yet."""
        is_new = ~is_among(other._fingerprints(), np.sort(self._fingerprints()))
        if not is_new.any():
            return self
        ends, values = np.hstack([self.ends, other.ends[:, is_new]]), np.vstack([self.values, other.values[is_new]])
        if self.times is None or other.times is None:
            return self.with_edges(ends, values, None)
        order = (times := np.append(self.times, other.times[is_new])).argsort(kind="stable")
        return self.with_edges(ends[:, order], values[order], times[order])

    def _fingerprints(self) -> np.ndarray:
        found = np.zeros(len(self), np.uint64)
        for column in (*self.ends, *self.values.view(np.uint16).T, *([] if self.times is None else [self.times])):
            found = _hashed(found ^ (column.view(np.uint64) if column.dtype == float else column.astype(np.uint64)))
        return found


@dataclass(frozen=True, eq=False)
class Lane:
    """A relation as the nodes at one of its ends see it."""

    index: int  # of the relation
    relation: Relation
    side: int

    @property
    def kind(self) -> str:
        return self.relation.kinds[self.side]

    @property
    def far_kind(self) -> str:
        return self.relation.kinds[1 - self.side]

    def span(self, nodes: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where in the keys each node's edges before its stop end, and how many they are."""
        keys, firsts = self.relation.keys[self.side], nodes.astype(np.int64) << 32
        ends = keys.searchsorted(firsts | stops)
        return ends, ends - keys.searchsorted(firsts)

    def latest(self, nodes: np.ndarray, stops: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Up to `most` of each node's last edges before its stop, or all for -1.

        For each of those: the position of its node in `nodes`, the edge, and its far end.
        """
        ends, counts = self.span(nodes, stops)
        counts = counts if most < 0 else np.minimum(counts, most)
        owners = np.arange(len(nodes)).repeat(counts)
        edges = self.relation.keys[self.side][(ends - counts.cumsum())[owners] + np.arange(len(owners))] & LOW_BITS
        return owners, edges, self.relation.ends[1 - self.side][edges].astype(np.int64)


@dataclass(frozen=True, eq=False)
class TypedGraph:
    features: dict[str, np.ndarray]  # [nodes, any] for each kind
    relations: Sequence[Relation]
    period: float = 0.0  # the time that the training edges span; 0 if the times only put the edges in an order

    @cached_property
    def lanes(self) -> list[Lane]:
        return [Lane(index, relation, side) for index, relation in enumerate(self.relations) for side in (0, 1)]

    def lanes_of(self, kind: str) -> Iterator[Lane]:
        return (lane for lane in self.lanes if lane.kind == kind)

    def recency(self, lane: Lane, edges: np.ndarray, rows: Rows, of_rows: np.ndarray) -> np.ndarray:
        """Of edges, as their rows see them: 0 at an age of one period, 1 at a 100th of that, 2 at a 10,000th."""
        if not self.period or rows.times is None or lane.relation.times is None:
            return np.zeros(len(edges), np.float32)
        ages = (rows.times[of_rows] - lane.relation.times[edges]) / self.period
        return np.log10(ages.clip(1e-8, 1)).astype(np.float32) / -2


@dataclass(frozen=True, eq=False)
class Rows:
    """What is to be predicted: nodes, or pairs of them, each at a time of its own."""

    kinds: Sequence[str]  # one, or two
    nodes: np.ndarray  # [rows, kinds]
    times: np.ndarray | None = None
    values: np.ndarray | None = None  # [rows, any]: the features of rows that are edges of the first relation

    def __len__(self) -> int:
        return len(self.nodes)

    def __getitem__(self, rows: np.ndarray | slice) -> Rows:
        times, values = (None if column is None else column[rows] for column in (self.times, self.values))
        return Rows(self.kinds, self.nodes[rows], times, values)

    def stops(self, graph: TypedGraph) -> np.ndarray:
        """[relations, rows]. A node sees the edges up to its time. A pair sees only earlier ones, and so not itself."""
        stops = np.array([len(relation) for relation in graph.relations])[:, None].repeat(len(self), 1)
        for own, relation in zip(stops, graph.relations, strict=True):
            if self.times is not None and relation.times is not None:
                own[:] = relation.times.searchsorted(self.times, "right" if len(self.kinds) == 1 else "left")
        return stops


def sorted_keys(ends: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    keys = np.left_shift(ends, 32, out=out, dtype=np.int64)
    keys |= np.arange(ends.shape[1])
    keys.sort()
    return keys


def is_among(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """`np.isin`, without sorting either again."""
    if not len(ordered):
        return np.zeros(values.shape, bool)
    return ordered.take(ordered.searchsorted(values), mode="clip") == values


def chances(ends: np.ndarray) -> np.ndarray:
    """For pairs [2, any], a number from 0 to below 1 that looks random, and is the same for (u, v) and (v, u)."""
    return (_hashed(pair_keys(ends.T).astype(np.uint64)) >> 11) / 2**53


def turned_by_chance(ends: np.ndarray) -> np.ndarray:
    """Pairs [2, any] in directions that tell nothing, and are the same for (u, v) and (v, u)."""
    ordered = np.sort(ends, 0)
    return np.where(chances(ends) * 2**20 % 1 < 0.5, ordered, ordered[::-1])


def _hashed(words: np.ndarray) -> np.ndarray:
    """With SplitMix64's increment, without which 0 would stay 0."""
    return scrambled(words + np.uint64(0x9E3779B97F4A7C15))
