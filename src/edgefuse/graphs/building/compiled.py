"""Searching a k-d tree. Importing this imports Numba, so import it where a loop is about to run.

The points come in the tree's order. Cell 1 holds them all, and cells 2c and 2c + 1 are the halves of cell c.
"""

import numpy as np
from numpy import ndarray

from edgefuse.common.jit import compiled
from edgefuse.common.loop_parts import index

FAR = 1e308  # for a square that overflows, which must still beat an empty place
_ONE = index(1)


@compiled
def bound_cells(points: ndarray, starts: ndarray, boxes: ndarray) -> None:
    """Fill `boxes` [cells, 2, d] with each cell's corners. `points` is [d, n], and `starts` bounds the last cells."""
    leaves = len(starts) - 1
    for cell in range(2 * leaves - 1, 0, -1):
        for axis in range(len(points)):
            if cell >= leaves:
                own = points[axis, starts[cell - leaves] : starts[cell - leaves + 1]]
                boxes[cell, 0, axis], boxes[cell, 1, axis] = own.min(), own.max()
            else:
                boxes[cell, 0, axis] = min(boxes[2 * cell, 0, axis], boxes[2 * cell + 1, 0, axis])
                boxes[cell, 1, axis] = max(boxes[2 * cell, 1, axis], boxes[2 * cell + 1, 1, axis])


@compiled
def find_nearest(first: int, last: int, points: ndarray, starts: ndarray, boxes: ndarray, nearest: ndarray) -> None:
    """Fill the rows `first` to `last` of `nearest` [n, k] with each point's nearest, in order and itself first."""
    leaves, k = len(starts) - 1, nearest.shape[1]
    best, squares, waiting = np.empty(k), np.empty(np.diff(starts).max()), np.empty(128, np.int64)
    for point in range(first, last):
        # Its own leaf is searched first, and then the other half of each cell on the way up.
        best[:], cell, count = np.inf, leaves + np.searchsorted(starts, point, "right") - 1, 0
        while cell >> count > 1:
            count += 1
        for level in range(count):
            waiting[count - 1 - level] = (cell >> level) ^ 1
        waiting[count], count = cell, count + 1
        while count:
            cell, count, gap = waiting[count - 1], count - 1, 0.0
            for axis in range(len(points)):
                along = points[axis, point]
                gap += max(boxes[cell, 0, axis] - along, along - boxes[cell, 1, axis], 0.0) ** 2
            if min(gap, FAR) >= best[k - 1]:
                continue
            if cell < leaves:
                waiting[count], waiting[count + 1], count = 2 * cell, 2 * cell + 1, count + 2
                continue
            start, size = starts[cell - leaves], starts[cell - leaves + 1] - starts[cell - leaves]
            squares[:] = 0
            for axis in range(len(points)):
                along = points[axis, point]
                for rank in range(size):
                    squares[rank] += (points[axis, index(start + rank)] - along) ** 2
            for rank in range(size):
                square = -1.0 if start + rank == point else min(squares[rank], FAR)
                if square < best[k - 1]:
                    place = index(k - 1)
                    while place > 0 and square < best[place - _ONE]:
                        best[place], nearest[point, place] = best[place - _ONE], nearest[point, place - _ONE]
                        place -= _ONE
                    best[place], nearest[point, place] = square, start + rank
