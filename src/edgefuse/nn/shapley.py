"""Sharing out a prediction among parts that may be thousands, with a few hundred evaluations.

A part's Shapley value is the mean change that it makes when the parts are added in a random order. Taking one part
away at a time wouldn't do: of three large payments, any two may be enough. Along each order, the stretch with the
largest change is halved again and again, so a part that matters is found in a few steps. A stretch that is left shares
its change equally. The values add up to the difference between all parts and none.
"""

import heapq
from collections.abc import Callable

import numpy as np

MOST_ORDERS, STEPS_AN_ORDER = 16, 24
NEGLIGIBLE = 0.01  # of the largest change so far
FEWEST_EVALUATIONS, MOST_EVALUATIONS, EDGES_EVALUATED = 48, 384, 20_000_000  # for the edges; half for the features


def edge_and_feature_effects(
    value: Callable[[np.ndarray, np.ndarray], float], edge_groups: np.ndarray, num_features: int
) -> tuple[np.ndarray, np.ndarray]:
    """The Shapley values of the edges, with all features, and of the features, with all edges.

    `value` takes masks of the edges and of the features that stay. `edge_groups` is as for `shapley_values`.
    """
    edges, features = np.ones(edge_groups.shape[1], bool), np.ones(num_features, bool)
    count = int(np.clip(EDGES_EVALUATED / (len(edges) + 1), FEWEST_EVALUATIONS, MOST_EVALUATIONS))
    of_edges = shapley_values(lambda kept: value(kept, features), edge_groups, count)
    return of_edges, shapley_values(lambda kept: value(edges, kept), np.empty((0, num_features), int), count // 2)


def shapley_values(value: Callable[[np.ndarray], float], groups: np.ndarray, evaluations: int) -> np.ndarray:
    """`value` takes a mask of the parts. `groups` [levels, parts] numbers ever finer groups, which stay together.

    Each order is followed by its reverse, so of any two parts, each comes first as often as the other.
    """
    count, random = groups.shape[1], np.random.default_rng(0)
    if not count:
        return np.zeros(0)
    pairs = int(np.clip(evaluations // (2 * STEPS_AN_ORDER), 1, MOST_ORDERS // 2))
    ends, values = (value(np.zeros(count, bool)), value(np.ones(count, bool))), np.zeros(count)
    for _ in range(pairs):
        keys = [random.permutation(level.max() + 1)[level] for level in groups]
        order = np.lexsort([random.permutation(count), *keys[::-1]])
        for way in (order, order[::-1]):
            values[way] += _changes_along(way, groups[:, way], value, ends, evaluations // (2 * pairs))
    return values / (2 * pairs)


def _changes_along(
    order: np.ndarray, groups: np.ndarray, value: Callable[[np.ndarray], float], ends: tuple[float, float], steps: int
) -> np.ndarray:
    known, stretches = {0: ends[0], len(order): ends[1]}, [(0.0, 0, len(order))] * (len(order) > 1)
    while stretches and len(known) - 2 < steps:
        change, start, stop = heapq.heappop(stretches)
        if len(known) > 2 and -change <= NEGLIGIBLE * np.ptp(list(known.values())):
            break
        middle, mask = start + _cut(groups[:, start:stop]), np.zeros(len(order), bool)
        mask[order[:middle]] = True
        known[middle] = value(mask)
        for first, last in ((start, middle), (middle, stop)):
            if last - first > 1:
                heapq.heappush(stretches, (-abs(known[last] - known[first]), first, last))
    places = np.array(sorted(known))
    return (np.diff([known[place] for place in places]) / np.diff(places)).repeat(np.diff(places))


def _cut(groups: np.ndarray) -> int:
    """Between the coarsest groups that a stretch has, with as many on either side."""
    for level in groups:
        if len(bounds := np.flatnonzero(np.diff(level))):
            return int(bounds[len(bounds) // 2]) + 1
    return groups.shape[1] // 2
