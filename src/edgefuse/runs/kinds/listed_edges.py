"""A graph's edges as its file lists them, with their repeats, direction and columns, and the features they give."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from edgefuse.graphs.building.construction import graph
from edgefuse.graphs.structure import Graph
from edgefuse.runs.kind import Fitted
from edgefuse.runs.kinds.edge_features import EdgeFeaturiser
from edgefuse.runs.kinds.edge_summaries import EdgeSummaries, summary_names


@dataclass(frozen=True, eq=False)
class ListedEdges:
    ends: np.ndarray  # [edges, 2]
    values: np.ndarray  # [edges, any], from the featuriser
    featuriser: EdgeFeaturiser
    has_direction: bool  # so that the edges to a node and those from it are summed up apart
    has_repeats: bool

    @classmethod
    def kept_in(cls, fitted: Fitted) -> ListedEdges:
        ends, how = fitted["listed_ends"].long().numpy(), fitted["listed"]
        if len(ends) and not 0 <= ends.min() <= ends.max() < len(fitted["ids"]):
            raise ValueError("the run is damaged: an edge has no node")
        featuriser = EdgeFeaturiser(**how["featuriser"])
        return cls(ends, fitted["listed_values"].numpy(), featuriser, how["has_direction"], how["has_repeats"])

    def to_keep(self) -> Fitted:
        how = {
            "featuriser": vars(self.featuriser),
            "has_direction": self.has_direction,
            "has_repeats": self.has_repeats,
        }
        ends, values = torch.from_numpy(self.ends).int(), torch.from_numpy(self.values)
        return {"listed": how, "listed_ends": ends, "listed_values": values}

    def with_edges(self, ends: np.ndarray, values: np.ndarray) -> ListedEdges:
        return replace(self, ends=ends, values=values)

    def distinct(self) -> ListedEdges:
        """Without what only says again that two nodes are joined."""
        return self if self.has_direction or self.has_repeats else self._each_pair_once()

    @property
    def summary_names(self) -> list[str]:
        ways = ("edges out", "edges in") if self.has_direction else ("edges",)
        return ["number of neighbours", *(f"{way}: {name}" for way in ways for name in summary_names(self.featuriser))]

    @property
    def message_width(self) -> int:
        """The features of an edge in `graph`. There are none if they would all be equal."""
        counts = 2 if self.has_direction else int(self.has_repeats)
        return counts + self.values.shape[1]

    def summaries(self, num_nodes: int) -> np.ndarray:
        """[nodes, len(summary_names)]"""
        nodes, edges = np.arange(num_nodes), self.distinct()
        if self.has_direction:
            ways = [(ends, edges.values) for ends in edges.ends.T]
        else:
            ways = [(edges.ends.ravel(), edges.values.repeat(2, 0))]
        neighbours = np.bincount(self._each_pair_once().ends.ravel(), minlength=num_nodes)
        found = [EdgeSummaries(ends, num_nodes, values, self.featuriser).of(nodes) for ends, values in ways]
        return np.hstack([np.log1p(neighbours)[:, None], *found], dtype=np.float32)

    def graph(self, num_nodes: int, one_way: bool) -> Graph:
        """With one self loop a node, and one edge for all those that join a pair, also backwards unless `one_way`.

        `edata["feat"]` has their log counts, along and against it, and the means of their values.
        """
        from scipy.sparse import csr_array  # slow to import

        rows = np.flatnonzero(self.ends[:, 0] != self.ends[:, 1])
        ways = [self.ends[rows]] if one_way else [self.ends[rows], self.ends[rows, ::-1]]
        keys = np.concatenate([ends[:, 1] << 32 | ends[:, 0] for ends in ways])
        keys, merged = np.unique(np.append(keys, np.arange(num_nodes) * (1 + (1 << 32))), return_inverse=True)
        found = graph((torch.from_numpy(keys & 0xFFFFFFFF), torch.from_numpy(keys >> 32)), num_nodes=num_nodes)
        if self.message_width:
            along, against = (merged[start : start + len(rows)] for start in (0, len(rows)))
            counts = np.stack(
                [np.bincount(way, minlength=len(keys)) for way in (along, against[:0] if one_way else against)], 1
            )
            members = merged[: len(ways) * len(rows)], np.tile(rows, len(ways))
            sums = csr_array((np.ones(len(members[0]), np.float32), members), (len(keys), len(self.ends)))
            total = counts.sum(1, keepdims=True)
            means = sums @ self.values.astype(np.float32) / total.clip(1)
            kept_counts = counts if self.has_direction else total[:, : int(self.has_repeats)]
            found.edata["feat"] = torch.from_numpy(np.hstack([np.log1p(kept_counts), means], dtype=np.float32))
        return found

    def _each_pair_once(self) -> ListedEdges:
        """Without self loops. A file may list a pair both ways or once, and mean the same."""
        rows = np.unique(pair_keys(self.ends), return_index=True)[1]
        rows = rows[self.ends[rows, 0] != self.ends[rows, 1]]
        return self.with_edges(self.ends[rows], self.values[rows])


def has_repeats(ends: np.ndarray, values: np.ndarray) -> bool:
    """Whether some pair has several edges, other than one each way with the same values."""
    ends, values = ends[is_pair := ends[:, 0] != ends[:, 1]], values[is_pair]
    if len(np.unique(ends[:, 0] << 32 | ends[:, 1])) < len(ends):
        return True
    _, firsts, same = np.unique(pair_keys(ends), return_index=True, return_inverse=True)
    return bool((values != values[firsts[same]]).any())


def has_direction(ends: np.ndarray, values: np.ndarray, ids: Sequence[str], table_order: np.ndarray) -> bool:
    """Not if every edge has its reverse, nor if each pair is merely sorted: by id, or by its nodes' `table_order`.

    Such a direction would tell only a node's place in the table, which in a sorted table gives the label away.
    """

    def fingerprints(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.sort((sources << 32 | targets) ^ of_values)

    of_values = (values.view(np.uint16) * np.random.default_rng(0).integers(1 << 62, size=values.shape[1])).sum(1)
    if np.array_equal(fingerprints(*ends.T), fingerprints(*ends.T[::-1])):
        return False
    return not are_sorted_pairs(ends, ids, table_order)


def are_sorted_pairs(ends: np.ndarray, ids: Sequence[str], table_order: np.ndarray) -> bool:
    """Whether each of [edges, 2] goes the same way: by its nodes' ids, or by their `table_order`."""
    as_text = np.array(ids, object).argsort().argsort()
    as_numbers = np.lexsort([as_text, np.array(list(map(len, ids)))]).argsort()
    steps = (np.diff(order[ends]) for order in (as_text, as_numbers, table_order))
    return any((step >= 0).all() or (step <= 0).all() for step in steps)


def pair_keys(ends: np.ndarray) -> np.ndarray:
    """A number for each of [pairs, 2], the same for (u, v) and (v, u)."""
    return ends.min(1).astype(np.int64) << 32 | ends.max(1)
