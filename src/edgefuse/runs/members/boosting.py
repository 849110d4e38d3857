"""Boosted trees for the rows of one graph, by LightGBM. They grow until the validation rows stop gaining."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch

from edgefuse.runs.members.description import Description, chunks
from edgefuse.runs.members.member import Labels, Member
from edgefuse.runs.members.trees import lightgbm_task
from edgefuse.training import Target

FEWEST_ROUNDS, MOST_ROUNDS, PATIENCE = 30, 600, 40
MOST_WORK = 1e10  # rows × columns × trees, which take about ten seconds. Fewer rounds take larger steps
ROWS_AT_ONCE = 1 << 14  # in predicting, since LightGBM copies them
SETTINGS = {
    "feature_fraction": 0.3,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "lambda_l2": 5.0,
    "max_bin": 127,
    "bin_construct_sample_cnt": 50_000,  # each cell of this sample takes 12 bytes
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}


@dataclass(frozen=True, eq=False)
class Boosting(Member):
    """Unlike `Trees`, it never learns from the validation rows, so a threshold chosen on them still holds."""

    models: list[str]  # for each target, in LightGBM's text format
    priors: list[np.ndarray]  # for each target, the outputs that its trees add to

    most_outputs = 64

    @classmethod
    def fit(cls, description: Description, labels: Labels) -> tuple[Self, np.ndarray]:
        numbers, is_validation, models, priors = description.numbers, labels.fold_of_row == 0, [], []
        rounds = int(np.clip(MOST_WORK / (numbers.size * labels.objective.width), FEWEST_ROUNDS, MOST_ROUNDS))
        for target, _, values in labels.by_target():
            train, validation = (rows & ~np.isnan(values) for rows in (~is_validation, is_validation))
            sets = [_dataset(numbers[rows], values[rows], target) for rows in (train, validation) if rows.any()]
            models.append(_boost(sets, _settings(target, int(train.sum()), rounds, labels.seed), rounds))
            priors.append(_prior(values[validation if validation.any() else train], target))
        member, held_out = cls(models, priors), np.full((len(numbers), labels.objective.width), np.nan)
        held_out[is_validation] = member.outputs(description[np.flatnonzero(is_validation)])
        return member, held_out

    def outputs(self, description: Description) -> np.ndarray:
        numbers, outputs = description.numbers, []
        if not len(numbers):
            return np.empty((0, sum(map(len, self.priors))))
        for booster, prior in zip(self._boosters, self.priors, strict=True):
            predict = partial(booster.predict, raw_score=True, num_threads=torch.get_num_threads())
            scores = np.concatenate([predict(numbers[rows]) for rows in chunks(len(numbers), ROWS_AT_ONCE)])
            outputs.append(prior + scores.reshape(len(numbers), -1) * ([-0.5, 0.5] if len(prior) == 2 else 1))
        return np.hstack(outputs)

    @cached_property
    def _boosters(self) -> list[Any]:
        from lightgbm import Booster  # slow to import

        return [Booster(model_str=model) for model in self.models]


def _prior(values: np.ndarray, target: Target) -> np.ndarray:
    """The logarithms of the classes' shares, or 0 for a standardised number."""
    if not target.classes:
        return np.zeros(1)
    counts = np.bincount(values.astype(np.int64), minlength=target.width) + 1
    return np.log(counts / counts.sum())


def _dataset(numbers: np.ndarray, values: np.ndarray, target: Target) -> Any:
    """Each set starts from its own prior, since the training rows may be a sample that favours a rare class."""
    from lightgbm import Dataset

    prior = _prior(values, target)
    start = np.tile(np.diff(prior) if len(prior) == 2 else prior, (len(values), 1))
    return Dataset(numbers, values, init_score=start if target.width > 2 else start.ravel())


def _settings(target: Target, rows: int, rounds: int, seed: int) -> dict[str, Any]:
    size = {"num_leaves": int(np.clip(np.sqrt(rows) / 4, 4, 63)), "min_data_in_leaf": int(np.clip(rows / 50, 1, 20))}
    pace = {"learning_rate": float(np.clip(20 / rounds, 0.04, 0.3)), "num_threads": torch.get_num_threads()}
    return SETTINGS | lightgbm_task(target, seed) | size | pace | ({"bagging_freq": 0} if rows < 50 else {})


def _boost(sets: list[Any], settings: dict[str, Any], rounds: int) -> str:
    import lightgbm

    train, *validation = sets
    stopping: list[Any] = [lightgbm.early_stopping(PATIENCE, verbose=False)] * len(validation)
    return lightgbm.train(settings, train, rounds, valid_sets=validation, callbacks=stopping).model_to_string()
