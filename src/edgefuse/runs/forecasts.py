"""What a run predicts for some rows, and how far to trust it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

NETWORK = "network"  # its name among the members


@dataclass(frozen=True, eq=False)
class Nearest:
    """For each row: the most similar training compound, that similarity from 0 to 1, and if it is unlike them all."""

    smiles: list[str]
    ids: list[str]  # of that compound, or its line
    similarity: np.ndarray
    is_unfamiliar: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> Nearest:
        smiles, ids = ([names[row] for row in rows] for names in (self.smiles, self.ids))
        return Nearest(smiles, ids, self.similarity[rows], self.is_unfamiliar[rows])


@dataclass(frozen=True, eq=False)
class Forecast:
    """Predictions in float64 on the CPU, laid out as `Objective.predict` gives them: probabilities, and numbers.

    A number that is learned as its logarithm is a logarithm here too; see `Target.in_own_units`.
    """

    mean: Tensor  # [rows, width]: the prediction
    members: dict[str, Tensor]  # each one's own
    networks: Tensor  # [models, rows, width], before calibration
    lower: Tensor | None = None  # [rows, targets]: the ends of the 90% interval, and NaN for classes
    upper: Tensor | None = None  # a run of version 0.1.0 has none
    nearest: Nearest | None = None

    @classmethod
    def mean_of(cls, folds: Sequence[Forecast]) -> Forecast:
        """Of several folds' forecasts for the same rows."""
        first = folds[0]
        if len(folds) == 1:
            return first

        def mean(parts: list[Tensor | None]) -> Tensor:
            return torch.stack([part for part in parts if part is not None]).mean(0)

        members = {name: mean([fold.members[name] for fold in folds]) for name in first.members}
        lower = None if first.lower is None else mean([fold.lower for fold in folds])
        upper = None if first.upper is None else mean([fold.upper for fold in folds])
        nearest = first.nearest and _nearest_of([fold.nearest for fold in folds if fold.nearest])
        networks = torch.cat([fold.networks for fold in folds])
        return cls(mean([fold.mean for fold in folds]), members, networks, lower, upper, nearest)

    def __getitem__(self, rows: np.ndarray) -> Forecast:
        """The rows with these numbers."""
        lower, upper = (None if ends is None else ends[rows] for ends in (self.lower, self.upper))
        members = {name: predicted[rows] for name, predicted in self.members.items()}
        nearest = self.nearest and self.nearest[rows]
        return Forecast(self.mean[rows], members, self.networks[:, rows], lower, upper, nearest)


def _nearest_of(folds: list[Nearest]) -> Nearest:
    similarities = np.stack([fold.similarity for fold in folds])
    best = [folds[fold] for fold in similarities.argmax(0)]
    smiles, ids = [fold.smiles[row] for row, fold in enumerate(best)], [fold.ids[row] for row, fold in enumerate(best)]
    return Nearest(smiles, ids, similarities.max(0), np.all([fold.is_unfamiliar for fold in folds], 0))
