"""Scoring predictions target by target, with intervals that say how much of a score is the luck of the test rows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from edgefuse.runs.problem import Problem
from edgefuse.training import Metrics, Objective, Target, scores
from edgefuse.training.scores import Scores, Weights

ORDER = ("rmse", "mae", "r2", "spearman", "accuracy", "f1", "auc", "pr_auc", "precision", "recall")
CONFIDENCE = 0.95
MOST_RESAMPLED_ROWS = 10_000  # of more, a sample is resampled, and its intervals are narrowed to suit them all
FEWEST_RESAMPLES, MOST_RESAMPLES = 79, 999
RESAMPLED_CELLS = 2_000_000  # rows × outputs × resamples, which take about a tenth of a second

Intervals = dict[str, list[float]]  # the lower and upper end, by score


@dataclass(frozen=True, eq=False)
class Scored:
    """What one fold predicts, [rows, width], for the examples `rows`."""

    rows: np.ndarray
    predicted: Tensor
    objective: Objective | None = None  # with the fold's own thresholds

    def among(self, examples: np.ndarray) -> Scored:
        kept = np.flatnonzero(np.isin(self.rows, examples))
        return Scored(self.rows[kept], self.predicted[kept], self.objective)


@dataclass(frozen=True)
class Scorer:
    """Every score is a mean over the folds. The key None stands for the mean over the targets that have the score."""

    problem: Problem
    only_ranks: bool = False  # where the classes' shares are arbitrary, as among links and drawn pairs

    def scores(self, folds: Sequence[Scored]) -> dict[str | None, Metrics]:
        found = self._weighted(folds, (Weights.equal(len(fold.rows)) for fold in folds))
        return {name: {score: float(values[0]) for score, values in own.items()} for name, own in found.items()}

    def intervals(self, folds: Sequence[Scored], seed: int) -> dict[str | None, Intervals]:
        """By the Bayesian bootstrap: rows get random weights, so no resample lacks a rare class.

        A score that no resample changes, such as a perfect AUC, gets no interval.
        """
        random, tested = np.random.default_rng(seed), np.unique(np.concatenate([fold.rows for fold in folds]))
        sample = np.sort(random.permutation(tested)[:MOST_RESAMPLED_ROWS])
        sampled = [fold.among(sample) for fold in folds]
        cells = sum(fold.predicted.numel() for fold in sampled)
        count = int(np.clip(RESAMPLED_CELLS // cells, FEWEST_RESAMPLES, MOST_RESAMPLES))
        jeffreys_prior = random.gamma(0.5 * len(folds[0].rows) / len(tested), size=(2, count))  # the folds share it
        weights = Weights(random.exponential(size=(len(sample), count)), jeffreys_prior)
        resampled = self._weighted(sampled, (weights.of(np.searchsorted(sample, fold.rows)) for fold in sampled))
        of_sample = self.scores(sampled)
        of_all = of_sample if len(sample) == len(tested) else self.scores(folds)
        narrowing, tail = (len(sample) / len(tested)) ** 0.5, (1 - CONFIDENCE) / 2
        found: dict[str | None, Intervals] = defaultdict(dict)
        for name, own in resampled.items():
            for score, values in own.items():
                deviations = np.quantile(values - of_sample[name][score], [tail, 1 - tail], method="weibull")
                if np.ptp(deviations) > 1e-9 * abs(of_sample[name][score]):
                    ends = of_all[name][score] + narrowing * deviations.clip([-np.inf, 0], [0, np.inf])
                    found[name][score] = ends.tolist()
        return found

    def _weighted(self, folds: Sequence[Scored], weights: Iterable[Weights]) -> dict[str | None, Scores]:
        by_target: dict[str | None, list[Scores]] = {target.name: [] for target in self.problem.objective.targets}
        by_target[None] = []
        for fold, fold_weights in zip(folds, weights, strict=True):
            own = self._of_fold(fold, fold_weights)
            for name, found in (*own.items(), (None, _mean(own.values()))):
                by_target[name].append(found)
        return {name: _mean(found) for name, found in by_target.items()}

    def _of_fold(self, fold: Scored, weights: Weights) -> dict[str, Scores]:
        objective, values, bounds = (
            fold.objective or self.problem.objective,
            self.problem.values[fold.rows],
            self.problem.bounds[fold.rows],
        )
        settled, found = objective.settled(fold.predicted, values, bounds).numpy(), {}
        for index, (target, part) in enumerate(objective.by_target(fold.predicted)):
            if not (known := ~np.isnan(settled[:, index])).any():
                continue
            actual, predicted, own = settled[known, index], part.numpy()[known], weights.of(known)
            if target.classes:
                found[target.name] = self._of_classes(target, actual.astype(np.int64), predicted, own)
            else:
                exact = bounds.numpy()[known, index] == 0
                found[target.name] = scores.error_scores(actual, predicted[:, 0], own)
                found[target.name] |= scores.agreement_scores(actual[exact], predicted[exact, 0], own.of(exact))
        return found

    def _of_classes(self, target: Target, actual: np.ndarray, probabilities: np.ndarray, weights: Weights) -> Scores:
        if target.width > 2:
            return scores.class_scores(actual, probabilities, weights)
        positive, threshold = target.positive, target.threshold
        if self.only_ranks:
            return scores.ranking_scores(actual == positive, scores.log_odds(probabilities, positive), weights)
        is_label = self.problem.objective.task == "multi-label"
        return scores.binary_scores(
            actual, probabilities, weights, positive=positive, threshold=threshold, is_label=is_label
        )


def _mean(found: Iterable[Scores]) -> Scores:
    """Each score's mean over those that have it."""
    by_name = defaultdict(list)
    for own in found:
        for name, values in own.items():
            by_name[name].append(values)
    return {name: np.mean(by_name[name], 0) for name in ORDER if name in by_name}
