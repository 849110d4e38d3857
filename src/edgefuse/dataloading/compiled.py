"""The sampler's inner loops. Importing this imports Numba, so import it where a loop is about to run.

The loops are serial and release the GIL: workers are threads, each with a batch of its own. None checks an index.
"""

import numpy as np
from numpy import ndarray

from edgefuse.common.jit import compiled
from edgefuse.common.loop_parts import AHEAD, STEP, index, prefetch, random_bits, random_fraction


@compiled
def pick_uniformly(
    starts: ndarray,
    degrees: ndarray,
    names: ndarray,
    key: np.uint64,
    replace: bool,
    is_taken: ndarray,
    offsets: ndarray,
    positions: ndarray,
) -> None:
    """Fill each row of `positions` from `degrees[row]` positions after `starts[row]`. `is_taken` is all False."""
    for row in range(len(starts)):
        start, degree, picks = starts[row], degrees[row], positions[offsets[row] : offsets[row + 1]]
        stream = random_bits(key, names[row])
        if replace:
            for draw in range(len(picks)):
                picks[draw] = start + int(random_fraction(stream, draw) * degree)
        elif len(picks) == degree:
            for draw in range(len(picks)):
                picks[draw] = start + draw
        else:  # Floyd's algorithm, whose cost doesn't depend on the degree
            for draw in range(len(picks)):
                last = degree - len(picks) + draw
                pick = int(random_fraction(stream, draw) * (last + 1))
                was_taken = is_taken[index(pick)]
                is_taken[index(pick)] = True
                is_taken[index(last)] |= was_taken
                picks[draw] = start + (last if was_taken else pick)
            for position in picks:
                is_taken[index(position - start)] = False


@compiled
def pick_by_weight(
    starts: ndarray,
    ends: ndarray,
    names: ndarray,
    key: np.uint64,
    replace: bool,
    fanout: int,
    edge_ids: ndarray,
    weights: ndarray,
    excluded: ndarray,
    first_excluded: ndarray,
    tree: ndarray,
    offsets: ndarray,
    positions: ndarray,
) -> int:
    """Fill `offsets` and `positions`. Returns -1, or an edge whose weight is negative or not finite.

    A row's weights are the leaves of a tree of sums, so a draw takes one descent.
    """
    count = 0
    for row in range(len(starts)):
        start, degree, candidates = starts[row], ends[row] - starts[row], 0
        for rank in range(degree):
            tree[degree + rank] = weights[edge_ids[start + rank]]
        for skipped in range(first_excluded[row], len(excluded)):
            if excluded[skipped] >= ends[row]:
                break
            tree[degree + excluded[skipped] - start] = 0.0
        for rank in range(degree):
            if not 0.0 <= tree[degree + rank] < np.inf:
                return edge_ids[start + rank]
            candidates += tree[degree + rank] > 0.0
        if candidates == 0 or (candidates <= fanout and not replace):
            for rank in range(degree):
                if tree[degree + rank] > 0.0:
                    positions[count] = start + rank
                    count += 1
        else:
            for node in range(degree - 1, 0, -1):
                tree[node] = tree[2 * node] + tree[2 * node + 1]
            stream = random_bits(key, names[row])
            for draw in range(fanout):
                positions[count] = start + _draw_leaf(tree, degree, random_fraction(stream, draw), replace)
                count += 1
        offsets[row + 1] = count
    return -1


@compiled
def _draw_leaf(tree: ndarray, leaves: int, fraction: float, replace: bool) -> int:
    node, rest = 1, fraction * tree[1]
    while node < leaves:
        node *= 2
        if not rest < tree[node] and tree[node + 1] > 0.0:  # rounding must not lead to a weight of 0
            rest -= tree[node]
            node += 1
    leaf = node - leaves
    if not replace:
        tree[node] = 0.0
        while node > 1:
            node //= 2
            tree[node] = tree[2 * node] + tree[2 * node + 1]
    return leaf


@compiled
def number_nodes(ids: ndarray, keep_repeats: bool, hashed: bool, table: ndarray, nodes: ndarray, count: int) -> int:
    """Replace each id by its position in `nodes[:count]`, to which new ones are added. Returns the new count.

    `table` has a position plus one for each node: at its id or, if `hashed`, at or after a hash of it.
    """
    for i in range(len(ids)):
        prefetch(table, _slot(ids[min(i + AHEAD, len(ids) - 1)], hashed, len(table)))
        node = ids[i]
        slot = _slot(node, hashed, len(table))
        if hashed:
            while table[slot] != 0 and nodes[table[slot] - 1] != node:
                slot = (slot + 1) & (len(table) - 1)
        # Whether a node is new can't be predicted, so this doesn't branch on it.
        known = table[index(slot)]
        nodes[index(count)] = node
        count += (known == 0) | keep_repeats
        known += count * (known == 0)
        table[index(slot)] = known
        ids[i] = known - 1
    return count


@compiled
def _slot(node: int, hashed: bool, size: int) -> np.int64:
    return np.int64((np.uint64(node) * STEP) >> np.uint64(24)) & (size - 1) if hashed else np.int64(node)


@compiled
def take(values: ndarray, positions: ndarray, taken: ndarray) -> None:
    """`values[positions]`, for positions all over a large array."""
    for i in range(len(positions)):
        prefetch(values, positions[min(i + 2 * AHEAD, len(positions) - 1)])
        taken[i] = values[index(positions[i])]


@compiled
def fill_owners(offsets: ndarray, owners: ndarray) -> None:
    """The row of each position."""
    for row in range(len(offsets) - 1):
        for position in range(offsets[row], offsets[row + 1]):
            owners[index(position)] = row


@compiled
def find_in_rows(
    offsets: ndarray, values: ndarray, is_sorted: bool, rows: ndarray, wanted: ndarray, positions: ndarray
) -> None:
    """Where each of `rows` holds the value that is wanted of it, or -1."""
    for i in range(len(rows)):
        low, high = offsets[rows[i]], offsets[rows[i] + 1]
        while is_sorted and high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if values[middle] <= wanted[i] else (low, middle)
        while low < high and values[low] != wanted[i]:
            low += 1
        positions[i] = low if low < high else -1


@compiled
def pick_farthest(clouds: ndarray, picks: ndarray) -> None:
    """Fill each row of `picks` after its first point. `clouds` is [clouds, d, points]."""
    squares, nearest = np.empty(clouds.shape[2], clouds.dtype), np.empty(clouds.shape[2], clouds.dtype)
    for cloud in range(len(clouds)):
        nearest[:] = np.inf
        for pick in range(1, picks.shape[1]):
            squares[:] = 0
            for axis in range(clouds.shape[1]):
                along, last = clouds[cloud, axis], clouds[cloud, axis, picks[cloud, pick - 1]]
                for point in range(len(along)):
                    squares[point] += (along[point] - last) * (along[point] - last)
            for point in range(len(squares)):
                nearest[point] = min(nearest[point], squares[point])
            picks[cloud, pick] = nearest.argmax()
