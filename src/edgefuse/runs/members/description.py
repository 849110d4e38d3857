"""Rows as the cheap models see them: counts of things, and numbers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class Part:
    """One input of each row, such as a molecule, a text, or the table's feature columns.

    A column of `counts` is the hash of what it counts, such as a substructure or a word, so no vocabulary is shared.
    """

    counts: list[csr_array]  # each [rows, hashes]. The first tells best how alike two rows are
    numbers: np.ndarray  # [rows, any], float32


@dataclass(frozen=True, eq=False)
class Description:
    parts: list[Part]

    def __len__(self) -> int:
        return len(self.parts[0].numbers)

    def __getitem__(self, rows: np.ndarray | slice) -> Description:
        return Description([Part([counts[rows] for counts in part.counts], part.numbers[rows]) for part in self.parts])

    @property
    def counts(self) -> list[csr_array]:
        return [counts for part in self.parts for counts in part.counts]

    @property
    def first_counts(self) -> list[csr_array]:
        return [part.counts[0] for part in self.parts if part.counts]

    @property
    def numbers(self) -> np.ndarray:
        return np.hstack([part.numbers for part in self.parts])


def chunks(count: int, size: int = 1024) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, count, size))


def commonest_columns(counts: csr_array, most: int, least_rows: int = 1) -> np.ndarray:
    """In ascending order, up to `most` of the columns that occur in at least `least_rows` rows."""
    columns, rows = np.unique(counts.indices, return_counts=True)
    order = np.argsort(-rows, kind="stable")[:most]
    return np.sort(columns[order[rows[order] >= least_rows]])


def select_columns(counts: csr_array, columns: np.ndarray) -> csr_array:
    """`counts[:, columns]` for ascending `columns`. SciPy's would take memory for every possible hash."""
    from scipy.sparse import csr_array  # slow to import

    positions = np.searchsorted(columns, counts.indices)
    is_kept = np.append(columns, -1)[positions] == counts.indices
    offsets = np.append(0, is_kept.cumsum())[counts.indptr]
    indices = positions[is_kept].astype(np.int32), offsets.astype(np.int32)
    return csr_array((counts.data[is_kept], *indices), (counts.shape[0], len(columns)))
