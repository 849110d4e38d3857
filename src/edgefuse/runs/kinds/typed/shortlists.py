"""The pairs that are worth scoring in a search for new links, so that the work grows only with the nodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edgefuse.formats.tables import Table
from edgefuse.runs.kind import Examples
from edgefuse.runs.kinds.typed.paths import starts, step
from edgefuse.runs.kinds.typed.relations import LOW_BITS, TypedGraph, is_among

FEW_TARGETS = 300  # are all scored
WALKS = (32, 16, 8)  # the edges that are followed from a node in each lane, at each step
LEAST_SHORTLIST, SHORTLIST_FACTOR = 40, 4  # from each way of finding candidates, for every link that is wanted
WALKERS_AT_ONCE = 128


@dataclass(frozen=True, eq=False)
class LinkSearch:
    graph: TypedGraph  # whose first relation has every known link
    ids: Sequence[Sequence[str]]  # of the nodes of the sources' kind, and of the targets'
    examples: Callable[[Table, np.ndarray], Examples]  # from pairs [any, 2]
    similar: Callable[[np.ndarray, np.ndarray, int], np.ndarray] | None = None  # for sources, so many of the targets

    @cached_property
    def sides(self) -> list[np.ndarray]:
        """The nodes that get links, and those that they may get. Users and items may be numbered as one kind."""
        links = self.graph.relations[0]
        if links.kinds[0] == links.kinds[1]:
            seen = [np.bincount(nodes, minlength=len(self.ids[0])) > 0 for nodes in links.ends]
            if not (seen[0] & seen[1]).any():
                return list(map(np.flatnonzero, seen))
        return [np.arange(len(ids)) for ids in self.ids]

    def most_candidates(self, top: int) -> int:
        """Of one source."""
        size, targets = _shortlist_size(top), len(self.sides[1])
        return targets if targets <= max(FEW_TARGETS, 3 * size) else 2 * size + top

    def candidates(self, sources: np.ndarray, top: int) -> np.ndarray:
        """[pairs, 2], none of them a link: the ends of many short walks, similar nodes, and the most linked ones."""
        size, targets, rows = _shortlist_size(top), self.sides[1], np.arange(len(sources))[:, None] << 32
        if len(targets) == self.most_candidates(top):
            keys = self._new(sources, (rows | targets).ravel())
        else:
            found = [_first_of_each_row(self._new(sources, (rows | self._popular[: 2 * size]).ravel()), top)]
            for start in range(0, len(sources), WALKERS_AT_ONCE):
                found.append(self._walked(sources[start : start + WALKERS_AT_ONCE], size) + (start << 32))
            if self.similar:
                alike = self._new(sources, (rows | self.similar(sources, targets, 2 * size)).ravel())
                found.append(_first_of_each_row(alike, size))
            keys = np.unique(np.concatenate(found))
        return np.column_stack([sources[keys >> 32], keys & LOW_BITS])

    def _walked(self, sources: np.ndarray, size: int) -> np.ndarray:
        """Where the most walks from each source end. A walk counts a tenth as much for each further step."""
        kinds, reached = self.graph.relations[0].kinds, [np.empty(0, np.int64)]
        stops = np.array([len(each) for each in self.graph.relations])[:, None].repeat(len(sources), 1)
        places, weights = starts(kinds[0], sources), [np.empty(0)]
        for length, most in enumerate(WALKS):
            places = step(self.graph, places, stops, most)
            reached.append(places.get(kinds[1], reached[0]))
            weights.append(np.full(len(reached[-1]), 0.1**length))
        keys, positions = np.unique(np.concatenate(reached), return_inverse=True)
        order = np.lexsort([-np.bincount(positions, np.concatenate(weights), len(keys)), keys >> 32])
        keys = keys[order][is_among(keys[order] & LOW_BITS, self.sides[1])]
        return _first_of_each_row(self._new(sources, keys), size)

    def _new(self, sources: np.ndarray, keys: np.ndarray) -> np.ndarray:
        first, second = sources[keys >> 32], keys & LOW_BITS
        is_known = is_among(first << 32 | second, self._links)
        if len(set(self.graph.relations[0].kinds)) == 1:
            is_known |= (first == second) | is_among(second << 32 | first, self._links)
        return keys[~is_known]

    @cached_property
    def _links(self) -> np.ndarray:
        sources, targets = self.graph.relations[0].ends
        return np.sort(sources.astype(np.int64) << 32 | targets)

    @cached_property
    def _popular(self) -> np.ndarray:
        links, targets = self.graph.relations[0], self.sides[1]
        nodes = links.ends.ravel() if links.kinds[0] == links.kinds[1] else links.ends[1]
        return targets[np.argsort(-np.bincount(nodes, minlength=len(self.ids[1]))[targets], kind="stable")]


def _shortlist_size(top: int) -> int:
    return max(LEAST_SHORTLIST, SHORTLIST_FACTOR * top)


def places_in_rows(rows: np.ndarray) -> np.ndarray:
    """For ascending `rows`, each one's place among its equals, from 0."""
    return np.arange(len(rows)) - rows.searchsorted(rows)


def _first_of_each_row(keys: np.ndarray, count: int) -> np.ndarray:
    return keys[places_in_rows(keys >> 32) < count]
