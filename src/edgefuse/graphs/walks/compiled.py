"""The steps of many walks. Importing this imports Numba, so import it where a loop is about to run.

Each loop takes the walks `first` to `last` through the rows of `walks` [steps + 1, walks] and, unless it is empty,
`edges` [steps, walks]. All take a step before any takes the next, so that their reads from memory overlap. A loop
returns -1, or an edge whose weight is negative or not finite. None checks an index.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from edgefuse.common.jit import compiled
from edgefuse.common.loop_parts import AHEAD, index, inlined, prefetch, random_bits, random_fraction

ENDED = -1  # the node and the edge of a walk that is over
ATTEMPTS = 16  # at a biased step by rejection, before all its choices are weighed


class Exits(NamedTuple):
    """A relation's edges by source: those of node i stand at the positions `offsets[i]` to `offsets[i + 1]`."""

    offsets: ndarray
    targets: ndarray
    edge_ids: ndarray
    weights: ndarray  # by edge id; empty if all are equal


@compiled
def take_steps(
    first: int, last: int, exits: Exits, keys: ndarray, stops: ndarray, walks: ndarray, edges: ndarray
) -> int:
    """`keys` seed the steps, and `stops` has the chance to stop before each."""
    offsets, targets, edge_ids, weights = exits
    for step in range(len(keys)):
        here, there, key, stop = walks[step], walks[step + 1], keys[step], stops[step]
        for walk in range(first, last):
            node, position = here[index(walk)], ENDED
            if node != ENDED and not (stop > 0 and random_fraction(key, 2 * walk + 1) < stop):
                start, end, fraction = offsets[index(node)], offsets[index(node + 1)], random_fraction(key, 2 * walk)
                if len(weights):
                    position = _drawn(edge_ids, weights, start, end, fraction)
                    if position < ENDED:
                        return _bad_edge(position)
                elif start < end:
                    position = start + int(fraction * (end - start))
            there[index(walk)] = position
        for walk in range(first, last):
            position = there[index(walk)]
            if edges.size:
                edges[step, walk] = ENDED if position == ENDED else edge_ids[index(position)]
            there[index(walk)] = ENDED if position == ENDED else targets[index(position)]
    return -1


@compiled
def take_biased_steps(
    first: int, last: int, exits: Exits, keys: ndarray, biases: ndarray, walks: ndarray, edges: ndarray
) -> int:
    """The steps of node2vec. Each node's exits are sorted by target.

    `biases` are for going back, for a node with an edge to the one before, and for any other. The largest is 1.
    """
    offsets, targets, edge_ids, weights = exits
    back, near, far = biases[0], biases[1], biases[2]
    for step in range(len(keys)):
        for walk in range(first, last):
            prefetch(targets, offsets[max(walks[step, min(walk + AHEAD // 4, last - 1)], 0)])
            stream, node, before = random_bits(keys[step], walk), walks[step, walk], walks[max(step - 1, 0), walk]
            start, end, position = offsets[max(node, 0)], offsets[node + 1], ENDED
            for attempt in range(ATTEMPTS if start < end else 0):
                fraction, bar = random_fraction(stream, 2 * attempt), random_fraction(stream, 2 * attempt + 1)
                position = start + int(fraction * (end - start))
                if len(weights):
                    position = _drawn(edge_ids, weights, start, end, fraction)
                if position <= ENDED or step == 0 or bar < (back if targets[position] == before else min(near, far)):
                    break
                # The edge to the node before is slow to find, so it is looked for only if it decides.
                if bar < max(near, far) and bar < _bias(offsets, targets, biases, before, targets[position]):
                    break
                if attempt == ATTEMPTS - 1:
                    position = _drawn_with_biases(exits, biases, before, node, random_fraction(stream, 2 * ATTEMPTS))
            if position < ENDED:
                return _bad_edge(position)
            walks[step + 1, walk] = ENDED if position == ENDED else targets[position]
            if edges.size:
                edges[step, walk] = ENDED if position == ENDED else edge_ids[position]
    return -1


@compiled
def pack(walks: ndarray, types: ndarray, nodes: ndarray, node_types: ndarray, lengths: ndarray, starts: ndarray) -> int:
    """Fill the last four from `walks` [walks, steps], each up to its end. Returns the number of nodes."""
    count = 0
    for walk in range(len(walks)):
        length = 0
        while length < len(types) and walks[walk, length] != ENDED:
            nodes[index(count + length)], node_types[index(count + length)] = walks[walk, length], types[length]
            length += 1
        lengths[walk], starts[walk], count = length, count, count + length
    return count


@compiled
def _bad_edge(code: int) -> int:
    """A draw reports an edge with a bad weight as a number below `ENDED`. This turns each into the other."""
    return ENDED - 1 - code


@inlined
def _drawn(edge_ids: ndarray, weights: ndarray, start: int, end: int, fraction: float) -> int:
    """One of those positions in proportion to its weight, `ENDED` if none has any, or the code of a `_bad_edge`."""
    total, chosen = 0.0, ENDED
    for position in range(start, end):
        total += weights[edge_ids[position]]
        if not 0.0 <= weights[edge_ids[position]] < np.inf:
            chosen = _bad_edge(edge_ids[position])
    rest = fraction * total
    for position in range(start, end if chosen == ENDED else start):
        if weights[edge_ids[position]] > 0:  # rounding must not lead to a weight of 0
            rest, chosen = rest - weights[edge_ids[position]], position
            if rest < 0:
                break
    return chosen


@inlined
def _bias(offsets: ndarray, targets: ndarray, biases: ndarray, before: int, node: int) -> float:
    low, count = offsets[node], offsets[node + 1] - offsets[node]
    while count > 1:
        low, count = low + count // 2 * (targets[index(low + count // 2)] <= before), count - count // 2
    is_near = (count > 0) & (targets[low] == before)  # sorted edges may be read beyond their end
    return biases[(node != before) * (2 - is_near)]


@compiled
def _drawn_with_biases(exits: Exits, biases: ndarray, before: int, node: int, fraction: float) -> int:
    offsets, targets, edge_ids, weights = exits
    start, count = offsets[node], offsets[node + 1] - offsets[node]
    biased = np.empty(count)
    for rank in range(count):
        weight = weights[edge_ids[start + rank]] if len(weights) else 1.0
        biased[rank] = weight * _bias(offsets, targets, biases, before, targets[start + rank])
    rank = _drawn(np.arange(count), biased, 0, count, fraction)
    return ENDED if rank == ENDED else start + rank
