"""The training row that a new row is most like, and whether it is like any."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING

import numpy as np
import torch

from edgefuse.runs.forecasts import Nearest
from edgefuse.runs.members.description import Description, chunks
from edgefuse.runs.members.similarities import Tanimoto

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# A row is unfamiliar below the similarity that only this share of held-out rows falls under, kept within the limits.
RAREST_SHARE, LIMITS = 0.01, (0.2, 0.4)
MARGIN = 0.25  # a feature is unfamiliar this far outside its range in training, as a share of that range
PAIRS_AT_ONCE = 1 << 22


@dataclass(frozen=True, eq=False)
class Neighbours:
    """The similarity of two rows is Tanimoto's of their first counts; with several molecules, the product of those."""

    smiles: list[str]
    ids: list[str]
    counts: list[csr_array]
    ranges: np.ndarray  # [2, features]: the least and the greatest of each feature column
    least_familiar: float = LIMITS[0]

    @classmethod
    def fit(
        cls,
        description: Description,
        smiles: list[str],
        ids: list[str],
        fold_of_row: np.ndarray,
        earlier: Neighbours | None = None,
    ) -> tuple[Neighbours, Nearest]:
        """With each held-out row's nearest outside its fold. The other rows' similarity is NaN."""
        neighbours = cls(smiles, ids, description.first_counts, _ranges(_features(description)))
        if earlier:
            neighbours = neighbours._followed_by(earlier)
        nearest, similarity = np.zeros(len(smiles), np.int64), np.full(len(smiles), np.nan)
        for fold in range(fold_of_row.max() + 1):
            rows = np.flatnonzero(fold_of_row == fold)
            nearest[rows], similarity[rows] = neighbours._search(description[rows], without=rows)
        neighbours = replace(neighbours, least_familiar=float(np.nanquantile(similarity, RAREST_SHARE).clip(*LIMITS)))
        return neighbours, neighbours._found(description, nearest, similarity)

    def nearest(self, description: Description) -> Nearest:
        return self._found(description, *self._search(description, without=np.empty(0, np.int64)))

    def _followed_by(self, earlier: Neighbours) -> Neighbours:
        """With those compounds of an earlier run that these lack."""
        from scipy.sparse import vstack  # slow to import

        known = set(self.smiles)
        rows = np.flatnonzero([smiles not in known for smiles in earlier.smiles])
        return Neighbours(
            self.smiles + [earlier.smiles[row] for row in rows],
            self.ids + [re.sub(r"^line \d+$", r"\g<0> of an earlier file", earlier.ids[row]) for row in rows],
            [vstack([own, other[rows]], "csr") for own, other in zip(self.counts, earlier.counts, strict=True)],
            _ranges(np.vstack([self.ranges, earlier.ranges])),
        )

    def _found(self, description: Description, nearest: np.ndarray, similarity: np.ndarray) -> Nearest:
        (least, most), features = self.ranges, _features(description)
        margin = MARGIN * (most - least)
        is_outside = ((features < least - margin) | (features > most + margin)).any(1)
        smiles, ids = ([names[row] for row in nearest] for names in (self.smiles, self.ids))
        return Nearest(smiles, ids, similarity, is_outside | (similarity < self.least_familiar))

    def _search(self, description: Description, without: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nearest, similarity = np.empty(len(description), np.int64), np.empty(len(description))
        for rows in chunks(len(description), PAIRS_AT_ONCE // len(self.smiles) + 1):
            pairs = zip(self._tanimotos, description.first_counts, strict=True)
            similarities = reduce(torch.mul, (tanimoto(counts[rows]) for tanimoto, counts in pairs)).numpy()
            similarities[:, without] = -1
            nearest[rows], similarity[rows] = similarities.argmax(1), similarities.max(1)
        return nearest, similarity

    @cached_property
    def _tanimotos(self) -> list[Tanimoto]:
        return list(map(Tanimoto, self.counts))


def _ranges(features: np.ndarray) -> np.ndarray:
    return np.stack([features.min(0), features.max(0)])


def _features(description: Description) -> np.ndarray:
    """The table's feature columns, which are the parts without counts."""
    numbers = [part.numbers for part in description.parts if not part.counts]
    return np.hstack([np.empty((len(description), 0)), *numbers])
