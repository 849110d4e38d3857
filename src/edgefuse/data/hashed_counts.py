"""Counts of things that are known only by their hashes, such as substructures or pairs of words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array

BITS = 31  # of a column's number


def scrambled(numbers: np.ndarray) -> np.ndarray:
    """A hash of each uint64, by SplitMix64's last step. Stored runs depend on it, so it must never change."""
    numbers = (numbers ^ (numbers >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    numbers = (numbers ^ (numbers >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return numbers ^ (numbers >> np.uint64(31))


def count_hashes(rows: Sequence[np.ndarray], hashes: Sequence[np.ndarray], num_rows: int) -> csr_array:
    """[num_rows, 2³¹ − 1]: how often each of the uint64 `hashes` occurs in each row. Both come in matching pieces."""
    from scipy.sparse import csr_array  # slow to import

    width = 2**BITS - 1
    columns = (np.concatenate(hashes) % np.uint64(width)).astype(np.int64)
    keys, counts = np.unique(np.concatenate(rows).astype(np.int64) << BITS | columns, return_counts=True)
    offsets = np.searchsorted(keys, np.arange(num_rows + 1) << BITS).astype(np.int32)
    return csr_array((counts.astype(np.float32), (keys & width).astype(np.int32), offsets), (num_rows, width))
