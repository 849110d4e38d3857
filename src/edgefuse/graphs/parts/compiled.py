"""Loops over the rows of sorted edges. Importing this imports Numba, so import it where a loop is about to run.

None checks an index.
"""

import numpy as np
from numpy import ndarray

from edgefuse.common.jit import compiled
from edgefuse.common.loop_parts import AHEAD, index, prefetch, random_fraction

AT_ONCE = 16  # ids that are copied whatever a row's length, because the processor can't predict where it ends
SORTED_BY_INSERTION = 32  # up to this many picks from a row


@compiled
def copy_rows(
    begin: int, stop: int, offsets: ndarray, columns: tuple[ndarray, ...], nodes: ndarray, ends: ndarray, found: ndarray
) -> None:
    """For each edge of `nodes[begin:stop]`, up to its `ends`, fill `found` with the node and with its `columns`."""
    own, last = found[0], stop - 1
    for i in range(begin, stop):
        later = offsets[nodes[min(i + AHEAD // 2, last)]]
        prefetch(offsets, nodes[min(i + AHEAD, last)])
        for column in columns:
            prefetch(column, later)
        node, start = nodes[i], offsets[nodes[i]]
        degree = offsets[node + 1] - start
        place = ends[i] - degree
        if ends[i] + AT_ONCE > ends[last]:  # what follows is another thread's, or nobody's
            own[place : ends[i]] = node
            for number, column in enumerate(columns, 1):
                found[number, place : ends[i]] = column[start : start + degree]
            continue
        for first in range(0, max(degree, 1), AT_ONCE):  # sorted edges may be read beyond their end
            read, written = index(start + first), index(place + first)
            for rank in range(AT_ONCE):
                own[written + index(rank)] = node
            for number, column in enumerate(columns, 1):
                for rank in range(AT_ONCE):
                    found[index(number), written + index(rank)] = column[read + index(rank)]


@compiled
def first_in_rows(begin: int, stop: int, rows: tuple[ndarray, ...], pairs: tuple[ndarray, ...], found: ndarray) -> None:
    """Fill `found[begin:stop]` with the first edge of each pair (node, neighbour) among the sorted `rows`, or -1."""
    (offsets, neighbours, edge_ids), (nodes, wanted), last = rows, pairs, stop - 1
    for i in range(begin, stop):
        prefetch(neighbours, offsets[nodes[min(i + AHEAD // 2, last)]]), prefetch(offsets, nodes[min(i + AHEAD, last)])
        start, end = offsets[index(nodes[i])], offsets[index(nodes[i] + 1)]
        position, first, neighbour = end, start, wanted[i]
        while first < end:
            place = AT_ONCE
            for rank in range(AT_ONCE):
                place = min(place, rank + AT_ONCE * (neighbours[index(first + rank)] != neighbour))
            position, first = min(position, first + place if place < AT_ONCE else end), first + AT_ONCE
        found[i] = position if position < end else -1
    for i in range(begin, stop):  # apart, so that no search waits for this read
        found[i] = edge_ids[index(found[i])] if found[i] >= 0 else -1


@compiled
def pick_ranked(
    starts: ndarray, ends: ndarray, ids: ndarray, keys: ndarray, sign: int, offsets: ndarray, positions: ndarray
) -> None:
    """Fill each row of `positions` with those from `starts[row]` to `ends[row]` that come first by `sign` × key.

    The key of a position is that of its id. Ties go by position.
    """
    room = np.empty((ends - starts).max() if len(starts) else 0)
    for row in range(len(starts)):
        own = room[: ends[row] - starts[row]]
        picks = positions[offsets[row] : min(offsets[row + 1], offsets[row] + len(own))]
        for rank in range(len(own)):
            own[rank] = sign * keys[ids[starts[row] + rank]]
        if len(picks) > SORTED_BY_INSERTION:
            picks[:] = np.argsort(own, kind="mergesort")[: len(picks)]
        else:
            for rank in range(len(own)):
                place = min(rank, len(picks))
                while place > 0 and own[rank] < own[picks[place - 1]]:
                    if place < len(picks):
                        picks[place] = picks[place - 1]
                    place -= 1
                if place < len(picks):
                    picks[place] = rank
        for place in range(len(picks)):
            picks[place] += starts[row]


@compiled
def consecutive_edges(sources: ndarray, targets: ndarray, num_nodes: int, backtracking: bool) -> ndarray:
    """[2, pairs]: each edge with every other that starts where it ends; without `backtracking`, none leading back."""
    offsets, by_source = np.zeros(num_nodes + 2, np.int64), np.empty_like(sources)
    for source in sources:
        offsets[source + 2] += 1
    offsets = offsets.cumsum()
    for edge, source in enumerate(sources):
        by_source[offsets[source + 1]] = edge
        offsets[source + 1] += 1
    pairs, count = np.empty((2, (offsets[targets + 1] - offsets[targets]).sum()), sources.dtype), 0
    for first, target in enumerate(targets):
        for second in by_source[offsets[target] : offsets[target + 1]]:
            pairs[0, count], pairs[1, count] = first, second
            count += first != second if backtracking else targets[second] != sources[first]
    return pairs[:, :count]


@compiled
def match_neighbours(
    offsets: ndarray,
    neighbours: ndarray,
    edge_ids: ndarray,
    weights: ndarray,
    order: ndarray,
    key: int,
    clusters: ndarray,
) -> None:
    """Replace each -1 in `clusters` by the lower node of a pair. Without `weights`, `key` seeds random ones."""
    for i in range(len(order)):
        prefetch(neighbours, offsets[order[min(i + AHEAD, len(order) - 1)]])
        node = order[i]
        if clusters[node] >= 0:
            continue
        partner, heaviest = node, -np.inf
        for position in range(offsets[node], offsets[node + 1]):
            other = neighbours[position]
            if other != node and clusters[index(other)] < 0:
                weight = weights[edge_ids[position]] if len(weights) else random_fraction(key, position)
                if weight > heaviest:
                    partner, heaviest = other, weight
        clusters[node] = clusters[partner] = min(node, partner)
