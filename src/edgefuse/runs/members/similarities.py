"""How alike new rows are to a fixed set of rows. Calling one of these gives [new rows, fixed rows]."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from edgefuse.data.packing import ranges, starts
from edgefuse.runs.members.description import select_columns

if TYPE_CHECKING:
    from scipy.sparse import csr_array

COMMON_SHARE = 1 / 16  # an item in more of the rows than this is faster as a bit than in a list
MOST_DEVIATIONS = 5  # so that one odd number can't decide a similarity


class Sets(NamedTuple):
    """A set of items for each row. Common items are bits, and rare ones are listed as in a sparse matrix."""

    bits: np.ndarray  # uint64. By row it is [rows, words], and by item [words, rows]
    rare: np.ndarray  # by row, each row's items; by item, each item's rows
    offsets: np.ndarray  # where each of those lists starts
    sizes: np.ndarray  # [rows], with the items that no fixed row has


class Tanimoto:
    """Σ min(a, b) / Σ max(a, b) over the counts a and b of two rows.

    A count of three becomes three items: a first, a second and a third occurrence. Then Σ min(a, b) is the size of an
    intersection, which is counted 64 items at a time.
    """

    def __init__(self, fixed: csr_array) -> None:
        self._columns, positions = np.unique(fixed.indices, return_inverse=True)
        self._most = np.zeros(len(self._columns), np.int64)
        np.maximum.at(self._most, positions, fixed.data.astype(np.int64))
        self._first_items = starts(self._most)
        items = self._items(fixed)
        is_common = np.bincount(items.indices) > COMMON_SHARE * fixed.shape[0]
        self._common, self._rare = np.flatnonzero(is_common), np.flatnonzero(~is_common)
        rare = items[:, self._rare].tocsc()
        self._fixed = Sets(self._bits(items).T.copy(), rare.indices, rare.indptr, _totals(fixed))

    def __call__(self, new: csr_array) -> Tensor:
        from edgefuse.runs.members.compiled import fill_tanimoto

        items, out = self._items(new), np.empty((new.shape[0], len(self._fixed.sizes)), np.float32)
        rare = items[:, self._rare]
        fill_tanimoto(out, Sets(self._bits(items), rare.indices, rare.indptr, _totals(new)), self._fixed)
        return torch.from_numpy(out)

    def _items(self, counts: csr_array) -> csr_array:
        """[rows, the items of all fixed rows], of booleans."""
        from scipy.sparse import csr_array  # slow to import

        known = select_columns(counts, self._columns)
        times = np.minimum(known.data.astype(np.int64), self._most[known.indices])
        items, offsets = ranges(self._first_items[known.indices], times), np.append(0, times.cumsum())[known.indptr]
        return csr_array((np.ones(len(items), bool), items, offsets), (known.shape[0], self._most.sum()))

    def _bits(self, items: csr_array) -> np.ndarray:
        packed = np.packbits(items[:, self._common].toarray(), axis=1)
        return np.hstack([packed, np.zeros((len(packed), -packed.shape[1] % 8), np.uint8)]).view(np.uint64)


class Additive:
    """Σ a·b over the counts' total variance: a linear model, for what adds up over a molecule, as its logP does."""

    def __init__(self, fixed: csr_array) -> None:
        self._columns = np.unique(fixed.indices)
        counts = select_columns(fixed, self._columns).astype(np.float64)  # products of counts may be large
        variance = counts.power(2).mean(0).sum() - np.square(counts.mean(0)).sum()
        self._fixed = counts.T.tocsr() / max(variance, 1)

    def __call__(self, new: csr_array) -> Tensor:
        return torch.from_numpy((select_columns(new, self._columns) @ self._fixed).toarray())

    def times(self, new: csr_array, coefficients: np.ndarray) -> np.ndarray:
        """`self(new) @ coefficients`, without comparing any two rows."""
        return select_columns(new, self._columns) @ (self._fixed @ coefficients)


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


def _totals(counts: csr_array) -> np.ndarray:
    return np.diff(np.append(0, counts.data.cumsum(dtype=np.float64))[counts.indptr]).astype(np.float32)
