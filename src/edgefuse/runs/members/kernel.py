"""Kernel ridge regression on a weighted sum of similarities. Classes are learned as columns of 0 and 1."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from edgefuse.runs.members.description import Description, chunks
from edgefuse.runs.members.member import Labels, Member
from edgefuse.runs.members.ridge import Ridge, likeliest_weights
from edgefuse.runs.members.similarities import Additive, Matern, Tanimoto

MOST_LANDMARKS = 4096  # up to this many rows the fit is exact, and beyond them its cost is linear
PAIRS_AT_ONCE = 1 << 20  # in predicting, so that their similarities stay in the cache
ROWS_TO_WEIGH = 1000  # that choose the similarities' weights


@dataclass(frozen=True, eq=False)
class Kernel(Member):
    """output(x) = mean + Σ_s Σ_j similarity_s(x, landmark j) · coefficients[s, j]"""

    landmarks: Description  # the training rows, or a sample of them
    coefficients: np.ndarray  # [similarities, landmarks, width]
    mean: np.ndarray  # [width]

    most_outputs = 256

    @classmethod
    def fit(cls, description: Description, labels: Labels) -> tuple[Self, np.ndarray]:
        wanted, random = _as_numbers(labels), np.random.default_rng(labels.seed)
        mean, is_known = np.nanmean(wanted, 0), ~np.isnan(wanted)
        landmarks = _landmarks(is_known, random)
        similarities = _Similarities(description[landmarks])
        coefficients = np.zeros((similarities.count, len(landmarks), len(mean)))
        held_out = np.full(wanted.shape, np.nan)
        for columns in _columns_with_the_same_gaps(is_known):
            centred, has_values = torch.from_numpy(wanted[:, columns] - mean[columns]), is_known[:, columns[0]]
            rows, used = np.flatnonzero(has_values), np.flatnonzero(has_values[landmarks])
            sample = random.permutation(used)[:ROWS_TO_WEIGH]
            weights, noise = likeliest_weights(similarities.among(sample), centred[landmarks[sample]])

            folds = [found for fold in labels.folds if len(found := np.flatnonzero(labels.fold_of_row[rows] == fold))]
            kernel = partial(similarities.weighted, weights, used, description)
            ridge = Ridge(kernel, rows, centred[rows], noise, folds)
            solution, outputs = ridge.exactly() if len(used) == len(rows) else ridge.on_landmarks(landmarks[used])
            coefficients[:, used[:, None], columns] = np.multiply.outer(weights, solution.numpy())
            held_out[rows[:, None], columns] = outputs.numpy() + mean[columns]
        return cls(similarities.landmarks, coefficients, mean), held_out

    def outputs(self, description: Description) -> np.ndarray:
        return self.mean + self._similarities.times(description, self.coefficients)

    @cached_property
    def _similarities(self) -> _Similarities:
        return _Similarities(self.landmarks)


class _Similarities:
    """Each way to compare rows with the `landmarks`.

    Each part has Tanimoto's for each of its counts, and Matérn's for its numbers. With several parts, the product of
    their means lets a solvent or a pH change a substructure's effect. Last comes an additive one for each molecule.
    """

    def __init__(self, landmarks: Description) -> None:
        self.landmarks = landmarks
        self._tanimotos = [list(map(Tanimoto, part.counts)) for part in landmarks.parts]
        self._materns = [Matern(part.numbers) for part in landmarks.parts]
        self._additives = list(map(Additive, landmarks.first_counts))
        self.count = len(landmarks.counts) + len(self._materns) + (len(landmarks.parts) > 1) + len(self._additives)

    def __call__(self, new: Description) -> Iterator[Tensor]:
        """Each is [new rows, landmarks]."""
        yield from self._likenesses(new)
        yield from (additive(counts) for additive, counts in zip(self._additives, new.first_counts, strict=True))

    def times(self, new: Description, coefficients: np.ndarray) -> np.ndarray:
        """Σ_s similarity_s(new) @ coefficients[s]"""
        of_likenesses, of_additives = np.split(coefficients, [self.count - len(self._additives)])
        total = np.zeros((len(new), coefficients.shape[2]))
        for rows in chunks(len(new), PAIRS_AT_ONCE // len(self.landmarks)):
            for likeness, own in zip(self._likenesses(new[rows]), torch.from_numpy(of_likenesses), strict=True):
                total[rows] += (likeness.double() @ own).numpy()
        for additive, counts, own in zip(self._additives, new.first_counts, of_additives, strict=True):
            total += additive.times(counts, own)
        return total

    def among(self, chosen: np.ndarray) -> Tensor:
        """[similarities, chosen landmarks, chosen landmarks]"""
        return torch.stack([similarity[:, chosen].double() for similarity in self(self.landmarks[chosen])])

    def weighted(self, weights: list[float], chosen: np.ndarray, new: Description, rows: np.ndarray) -> Tensor:
        """Their weighted sum, [rows, chosen landmarks]."""
        total = torch.zeros(len(rows), len(self.landmarks), dtype=torch.float64)
        for similarity, weight in zip(self(new[rows]), weights, strict=True):
            total.add_(similarity, alpha=weight)
        return total[:, chosen]

    def _likenesses(self, new: Description) -> Iterator[Tensor]:
        """The similarities that lie between 0 and 1, which are all but the additive ones."""
        by_part = []
        for part, tanimotos, matern in zip(new.parts, self._tanimotos, self._materns, strict=True):
            of_counts = (tanimoto(counts) for tanimoto, counts in zip(tanimotos, part.counts, strict=True))
            by_part.append([*of_counts, matern(part.numbers)])
            yield from by_part[-1]
        if len(by_part) > 1:
            yield torch.stack([torch.stack(own).mean(0) for own in by_part]).prod(0)


def _landmarks(is_known: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A sample of the rows. Those with a rare target come first, or it might have none."""
    shuffled, rarity = random.permutation(len(is_known)), (is_known / is_known.sum(0)).max(1)
    return np.sort(shuffled[np.argsort(-rarity[shuffled], kind="stable")][:MOST_LANDMARKS])


def _as_numbers(labels: Labels) -> np.ndarray:
    """[rows, width], with a column of 0 and 1 for each class."""
    columns = []
    for target, _, values in labels.by_target():
        own = [values == label for label in range(target.width)] if target.classes else [values]
        columns += [np.where(np.isnan(values), np.nan, column) for column in own]
    return np.column_stack(columns)


def _columns_with_the_same_gaps(is_known: np.ndarray) -> list[list[int]]:
    """Such columns share one matrix, and so cost little more than one."""
    alike = defaultdict(list)
    for column, known in enumerate(is_known.T):
        alike[known.tobytes()].append(column)
    return list(alike.values())
