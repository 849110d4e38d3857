"""Boosted trees, by LightGBM, on the commonest counts and all the numbers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch

from edgefuse.runs.members.description import Description, commonest_columns, select_columns
from edgefuse.runs.members.member import Labels, Member, in_threads
from edgefuse.training import Target

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

MOST_COLUMNS = 1024  # of each part's first counts
ROUNDS = 120
COLUMN_SHARE, LEAST_COLUMNS = 0.15, 16  # that one tree may use
SETTINGS = {
    "learning_rate": 0.04,
    "min_data_in_leaf": 3,
    "extra_trees": True,
    "lambda_l2": 1.0,
    "max_bin": 63,
    "feature_pre_filter": False,
    "force_col_wise": True,
    "num_threads": 1,
    "verbose": -1,
}


@dataclass(frozen=True, eq=False)
class Trees(Member):
    columns: list[np.ndarray]  # for each part that has counts
    models: list[str]  # for each target, in LightGBM's text format
    widths: list[int]  # of the targets

    most_outputs = 64

    @classmethod
    def fit(cls, description: Description, labels: Labels) -> tuple[Self, np.ndarray]:
        columns = [commonest_columns(counts, MOST_COLUMNS, least_rows=3) for counts in description.first_counts]
        matrix, models = _matrix(description, columns), []
        held_out = np.full((len(description), labels.objective.width), np.nan)
        for target, outputs, values in labels.by_target():
            is_known = ~np.isnan(values)
            folds = [rows for fold in labels.folds if (rows := is_known & (labels.fold_of_row == fold)).any()]
            folds = [rows for rows in folds if (is_known & ~rows).any()]
            boost = partial(_boost, matrix, values, target, labels.seed)
            whole, *others = in_threads(boost, [is_known, *(is_known & ~rows for rows in folds)])
            for rows, booster in zip(folds, others, strict=True):
                held_out[rows, outputs] = _outputs(booster, matrix[rows], target.width)
            models.append(whole.model_to_string())
        return cls(columns, models, [target.width for target in labels.objective.targets]), held_out

    def outputs(self, description: Description) -> np.ndarray:
        matrix = _matrix(description, self.columns)
        return np.hstack([_outputs(b, matrix, width) for b, width in zip(self._boosters, self.widths, strict=True)])

    @cached_property
    def _boosters(self) -> list[Any]:
        from lightgbm import Booster  # slow to import

        return [Booster(model_str=model) for model in self.models]


def lightgbm_task(target: Target, seed: int) -> dict[str, Any]:
    """LightGBM's settings for the loss that suits `target`, and for a seed in its range."""
    loss = "multiclass" if target.width > 2 else "binary" if target.classes else "l2"
    return {"objective": loss, "seed": seed % 2**31} | ({"num_class": target.width} if target.width > 2 else {})


def _boost(matrix: csr_matrix, values: np.ndarray, target: Target, seed: int, rows: np.ndarray) -> Any:
    import lightgbm

    size = {"num_leaves": int(np.clip(1.6 * np.sqrt(rows.sum()), 4, 127))}
    share = {"feature_fraction": float(np.clip(LEAST_COLUMNS / matrix.shape[1], COLUMN_SHARE, 1))}
    settings = SETTINGS | lightgbm_task(target, seed) | size | share
    return lightgbm.train(settings, lightgbm.Dataset(matrix[rows], values[rows]), ROUNDS)


def _outputs(booster: Any, matrix: csr_matrix, width: int) -> np.ndarray:
    if not matrix.shape[0]:
        return np.empty((0, width))
    scores = booster.predict(matrix, raw_score=True, num_threads=torch.get_num_threads()).reshape(matrix.shape[0], -1)
    return np.hstack([-scores, scores]) / 2 if width == 2 else scores


def _matrix(description: Description, columns: list[np.ndarray]) -> csr_matrix:
    from scipy import sparse

    blocks = [*map(select_columns, description.first_counts, columns), sparse.csr_array(description.numbers)]
    return sparse.csr_matrix(sparse.hstack(blocks, "csr", np.float32))
