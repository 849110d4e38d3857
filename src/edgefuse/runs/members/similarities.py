"""How alike new rows are to a fixed set of rows. Calling one of these gives [new rows, fixed rows]."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from edgefuse.data.packing import ranges
from edgefuse.runs.members.description import select_columns

if TYPE_CHECKING:
    from scipy.sparse import csr_array

ROWS_AT_ONCE = 64  # so that their counts of the common columns stay in the cache
MOST_COUNT = 1 << 24
MOST_DEVIATIONS = 5  # so that one odd number can't decide a distance


class Products:
    """Σ a·b over the counts a and b of two rows."""

    def __init__(self, fixed: csr_array) -> None:
        self._columns, positions = np.unique(fixed.indices, return_inverse=True)
        self._positions, self._offsets = torch.from_numpy(positions).int(), torch.from_numpy(fixed.indptr[:-1]).int()
        self._counts = torch.from_numpy(fixed.data).float()

    def __call__(self, new: csr_array) -> Tensor:
        """Sparse products would be dense in the end, and take ten times as long as summing rows of a dense table."""
        known, products = select_columns(new, self._columns), torch.empty(new.shape[0], len(self._offsets))
        table = np.zeros((len(self._columns) + 1, ROWS_AT_ONCE), np.float32)
        for start in range(0, len(products), ROWS_AT_ONCE):
            some = known[start : start + ROWS_AT_ONCE].tocoo()
            table[some.col, some.row] = some.data
            sums = F.embedding_bag(
                self._positions, torch.from_numpy(table), self._offsets, mode="sum", per_sample_weights=self._counts
            )
            products[start : start + ROWS_AT_ONCE] = sums.T[: some.shape[0]]
            table[some.col, some.row] = 0
        return products


class Tanimoto:
    """Σ min(a, b) / Σ max(a, b) over the counts a and b of two rows."""

    def __init__(self, fixed: csr_array) -> None:
        self._shared, self._totals = Products(_one_by_one(fixed)), _totals(fixed)

    def __call__(self, new: csr_array) -> Tensor:
        shared = self._shared(_one_by_one(new))
        return shared.div_((self._totals - shared).add_(_totals(new).unsqueeze(1)).clamp_(min=1))


class Matern:
    """(1 + d) exp(−d), where d is the root mean square of the standardised numbers' differences."""

    def __init__(self, fixed: np.ndarray) -> None:
        deviations = fixed.std(0, dtype=np.float64)
        self._mean, self._scale = fixed.mean(0, dtype=np.float64), np.where(deviations > 1e-6, deviations, np.inf)
        self._fixed = self._scaled(fixed)

    def __call__(self, new: np.ndarray) -> Tensor:
        distances = torch.cdist(self._scaled(new), self._fixed).float()
        return distances.neg().exp_().mul_(distances.add_(1))

    def _scaled(self, numbers: np.ndarray) -> Tensor:
        standardised = ((numbers - self._mean) / self._scale).clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)
        return torch.from_numpy(standardised / np.sqrt(max(np.isfinite(self._scale).sum(), 1)))


def _one_by_one(counts: csr_array) -> csr_array:
    """A column for the first occurrence of each thing, one for the second, and so on. Then min(a, b) is a product."""
    from scipy.sparse import csr_array  # slow to import

    times = counts.data.astype(np.int64)
    columns = ranges(counts.indices.astype(np.int64) * MOST_COUNT, times)
    offsets, shape = np.append(0, times.cumsum())[counts.indptr], (counts.shape[0], counts.shape[1] * MOST_COUNT)
    return csr_array((np.ones(len(columns), np.float32), columns, offsets), shape)


def _totals(counts: csr_array) -> Tensor:
    return torch.from_numpy(np.diff(np.append(0, counts.data.cumsum(dtype=np.float64))[counts.indptr])).float()
