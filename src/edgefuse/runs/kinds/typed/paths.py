"""Short paths from rows' nodes, along the latest edges before each row's time: the common-neighbour heuristics."""

import numpy as np

from edgefuse.runs.kinds.typed.relations import LOW_BITS, Rows, TypedGraph, is_among

MOST_COMPARED, MOST_FOLLOWED = 64, 12  # of a node's edges in each lane
PATH_FEATURES = 6

Places = dict[str, np.ndarray]  # by kind of node, `row << 32 | node` for the end of each path


def starts(kind: str, nodes: np.ndarray) -> Places:
    return {kind: np.arange(len(nodes)) << 32 | nodes}


def step(graph: TypedGraph, places: Places, stops: np.ndarray, most: int) -> Places:
    """Where one more edge leads."""
    found: dict[str, list[np.ndarray]] = {}
    for kind, keys in places.items():
        for lane in graph.lanes_of(kind):
            owners, _, far = lane.latest(keys & LOW_BITS, stops[lane.index, keys >> 32], most)
            found.setdefault(lane.far_kind, []).append(keys[owners] & ~LOW_BITS | far)
    return {kind: np.concatenate(parts) for kind, parts in found.items()}


def paths_between(graph: TypedGraph, pairs: Rows, stops: np.ndarray) -> np.ndarray:
    """[pairs, PATH_FEATURES]: the paths of one and of three edges, Jaccard's index, and the common neighbours.

    Those are counted by 1 / log(degree), as Adamic and Adar do, by 1 / degree, and last of all plainly.
    """

    def by_pair(keys: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(keys >> 32, weights, len(pairs))

    first, second = (starts(kind, nodes) for kind, nodes in zip(pairs.kinds, pairs.nodes.T, strict=True))
    near_first, near_second = (step(graph, places, stops, MOST_COMPARED) for places in (first, second))
    further = step(graph, step(graph, first, stops, MOST_FOLLOWED), stops, MOST_FOLLOWED)
    direct, of_three, either, by_log, by_degree, common = found = np.zeros((PATH_FEATURES, len(pairs)))
    for kind in graph.features:
        ones, others, far, end = (x.get(kind, stops[0, :0]) for x in (near_first, near_second, further, second))
        direct += by_pair(ones[is_among(ones, end)])
        ones, others = _distinct(ones), _distinct(others)
        shared = ones[is_among(ones, others)]
        spans = (lane.span(shared & LOW_BITS, stops[lane.index, shared >> 32]) for lane in graph.lanes_of(kind))
        degrees = np.maximum(sum((counts for _, counts in spans), np.zeros(len(shared))), 2)
        of_three += by_pair(far[is_among(far, others)])
        either += by_pair(ones) + by_pair(others) - by_pair(shared)
        by_log += by_pair(shared, 1 / np.log(degrees))
        by_degree += by_pair(shared, 1 / degrees)
        common += by_pair(shared)
    either[:] = common / either.clip(1)
    return found.T


def _distinct(keys: np.ndarray) -> np.ndarray:
    """As `np.unique`, whose hash table is slower than sorting."""
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=-1) > 0]
