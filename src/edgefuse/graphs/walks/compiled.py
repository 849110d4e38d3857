"""One step of many walks. Importing this imports Numba, so import it where a loop is about to run.

All walks take a step before any takes the next, so that their reads from memory overlap. No loop checks an index.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from edgefuse.common.jit import compiled
from edgefuse.common.random_bits import random_bits, random_fraction

ENDED = -1  # the node and the edge of a walk that is over
ATTEMPTS = 16  # at a biased step by rejection, before all its choices are weighed


class Exits(NamedTuple):
    """A relation's edges by source: those of node i stand at the positions `offsets[i]` to `offsets[i + 1]`."""

    offsets: ndarray
    targets: ndarray
    edge_ids: ndarray
    weights: ndarray  # by edge id; empty if all are equal


@compiled
def step(exits: Exits, key: np.uint64, chance_to_stop: float, here: ndarray, there: ndarray, edges: ndarray) -> int:
    """Fill `there` and, unless it is empty, `edges`. Returns -1, or an edge whose weight is negative or not finite."""
    offsets, targets, edge_ids, weights = exits
    for walk in range(len(here)):
        stream, node, position = random_bits(key, walk), here[walk], ENDED
        if node != ENDED and not (chance_to_stop > 0 and random_fraction(stream, 1) < chance_to_stop):
            start, end = offsets[node], offsets[node + 1]
            total = _total_weight(edge_ids, weights, start, end)
            if total < 0:
                return edge_ids[int(-total) - 1]
            position = _drawn(edge_ids, weights, start, end, total, random_fraction(stream, 0))
        there[walk] = position
    for walk in range(len(here)):
        if len(edges):
            edges[walk] = ENDED if there[walk] == ENDED else edge_ids[there[walk]]
        there[walk] = ENDED if there[walk] == ENDED else targets[there[walk]]
    return -1


@compiled
def biased_step(exits: Exits, key: np.uint64, biases: ndarray, walks: ndarray, edges: ndarray) -> int:
    """`step` for node2vec. `walks` holds the nodes before, here and there. Each node's exits are sorted by target.

    `biases` are for going back, for a node with an edge to the one before, and for any other. The largest is 1.
    """
    offsets, targets, edge_ids, weights = exits
    for walk in range(walks.shape[1]):
        stream, before, node, position = random_bits(key, walk), walks[0, walk], walks[1, walk], ENDED
        if node != ENDED:
            start, end = offsets[node], offsets[node + 1]
            total = _total_weight(edge_ids, weights, start, end)
            if total < 0:
                return edge_ids[int(-total) - 1]
            for attempt in range(ATTEMPTS):
                position = _drawn(edge_ids, weights, start, end, total, random_fraction(stream, 2 * attempt))
                bar = random_fraction(stream, 2 * attempt + 1)
                if position == ENDED or _passes(offsets, targets, biases, before, targets[position], bar):
                    break
            else:
                position = _drawn_with_biases(exits, biases, before, node, random_fraction(stream, 2 * ATTEMPTS))
        walks[2, walk] = ENDED if position == ENDED else targets[position]
        if len(edges):
            edges[walk] = ENDED if position == ENDED else edge_ids[position]
    return -1


@compiled
def _total_weight(edge_ids: ndarray, weights: ndarray, start: int, end: int) -> float:
    """Of the edges at those positions; or, if one has a bad weight, minus one minus its position."""
    if not len(weights):
        return end - start
    total = 0.0
    for position in range(start, end):
        if not 0.0 <= weights[edge_ids[position]] < np.inf:
            return -1.0 - position
        total += weights[edge_ids[position]]
    return total


@compiled
def _drawn(edge_ids: ndarray, weights: ndarray, start: int, end: int, total: float, fraction: float) -> int:
    if not len(weights):
        return start + int(fraction * total) if total else ENDED
    rest, chosen = fraction * total, ENDED
    for position in range(start, end):
        if weights[edge_ids[position]] > 0:  # rounding must not lead to a weight of 0
            rest, chosen = rest - weights[edge_ids[position]], position
            if rest < 0:
                break
    return chosen


@compiled
def _passes(offsets: ndarray, targets: ndarray, biases: ndarray, before: int, node: int, bar: float) -> bool:
    """Whether the bias towards `node` is above `bar`. That often doesn't depend on the edge that is slow to find."""
    if node != before and (bar < biases[1]) == (bar < biases[2]):
        return bar < biases[1]
    return bar < _bias(offsets, targets, biases, before, node)


@compiled
def _bias(offsets: ndarray, targets: ndarray, biases: ndarray, before: int, node: int) -> float:
    if node == before:
        return biases[0]
    low, high = offsets[node], offsets[node + 1]
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if targets[middle] <= before else (low, middle)
    return biases[1] if low < high and targets[low] == before else biases[2]


@compiled
def _drawn_with_biases(exits: Exits, biases: ndarray, before: int, node: int, fraction: float) -> int:
    offsets, targets, edge_ids, weights = exits
    start, count = offsets[node], offsets[node + 1] - offsets[node]
    biased = np.empty(count)
    for rank in range(count):
        weight = weights[edge_ids[start + rank]] if len(weights) else 1.0
        biased[rank] = weight * _bias(offsets, targets, biases, before, targets[start + rank])
    rank = _drawn(np.arange(count), biased, 0, count, biased.sum(), fraction)
    return ENDED if rank == ENDED else start + rank
