"""Numbering the nodes of a sample from 0, in the order in which they are met."""

import numpy as np
from numpy import ndarray

DIRECT_RATIO = 16  # with this many nodes per id or fewer, clearing a slot for every node costs less than hashing


class Numbering:
    """Takes up to `capacity` ids among `num_nodes` nodes, in time and memory that follow the capacity."""

    def __init__(self, num_nodes: int, capacity: int, dtype: type[np.integer]) -> None:
        self._hashed = num_nodes > DIRECT_RATIO * capacity
        self._table = np.zeros(2 << capacity.bit_length() if self._hashed else num_nodes, dtype)
        self._nodes = np.empty(capacity + 1, dtype)
        self._count, self.dtype = 0, np.dtype(dtype)

    @property
    def nodes(self) -> ndarray:
        """The id that each number stands for."""
        return self._nodes[: self._count]

    def start_with(self, ids: ndarray) -> None:
        """Give each of these a number of its own, even if it is repeated."""
        self._number(ids.astype(self.dtype), True)

    def renumber(self, ids: ndarray) -> ndarray:
        """Each id's number. It is written over `ids` if they are of `dtype`."""
        return self._number(ids.astype(self.dtype, copy=False), False)

    def _number(self, ids: ndarray, keep_repeats: bool) -> ndarray:
        from edgefuse.dataloading import compiled

        self._count = compiled.number_nodes(ids, keep_repeats, self._hashed, self._table, self._nodes, self._count)
        return ids
