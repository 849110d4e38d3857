"""The scores of one target's predictions. Rows have weights, so that one pass scores many resamples of them.

Each score is an array with a value for each column of the weights. One that the rows leave undefined is left out.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

Scores = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Weights:
    """The weight of each row in each resample, [rows, resamples].

    `prior` [2, resamples] is the weight of an imagined hit and miss, so that even a share of 0 or 1 is uncertain.
    """

    rows: np.ndarray
    prior: np.ndarray

    @classmethod
    def equal(cls, rows: int) -> Self:
        """Those that give the plain scores."""
        return cls(np.ones((rows, 1)), np.zeros((2, 1)))

    def of(self, rows: np.ndarray) -> Self:
        """Those of the rows with these positions, or of this mask."""
        return type(self)(self.rows[rows], self.prior)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """From `values` [rows] or [rows, resamples]."""
        return (self.rows * values.reshape(len(values), -1)).sum(0) / self.rows.sum(0)

    def share(self, is_hit: np.ndarray) -> np.ndarray:
        return (is_hit @ self.rows + self.prior[0]) / (self.rows.sum(0) + self.prior.sum(0))

    def totals(self, bins: np.ndarray, count: int) -> np.ndarray:
        """The weight in each of `count` bins, given each row's bin."""
        from scipy.sparse import csc_array  # slow to import

        return csc_array((np.ones(len(bins)), bins, np.arange(len(bins) + 1)), shape=(count, len(bins))) @ self.rows


def error_scores(actual: np.ndarray, predicted: np.ndarray, weights: Weights) -> Scores:
    """RMSE and MAE, in the target's units."""
    errors = predicted - actual
    return {"rmse": np.sqrt(weights.mean(errors**2)), "mae": weights.mean(np.abs(errors))}


def agreement_scores(actual: np.ndarray, predicted: np.ndarray, weights: Weights) -> Scores:
    """R², the share of the variance that is explained, and Spearman's rank correlation, which is 0 for a constant."""
    if not len(actual) or not np.ptp(actual):
        return {}
    variance = weights.mean((actual[:, None] - weights.mean(actual)) ** 2)
    r2 = 1 - weights.mean((predicted - actual) ** 2) / variance
    if not np.ptp(predicted):
        return {"r2": r2, "spearman": np.zeros_like(r2)}
    x, y = _centred_ranks(actual, weights), _centred_ranks(predicted, weights)
    return {"r2": r2, "spearman": weights.mean(x * y) / np.sqrt(weights.mean(x * x) * weights.mean(y * y))}


def class_scores(actual: np.ndarray, probabilities: np.ndarray, weights: Weights) -> Scores:
    """Accuracy, and then F1, AUC, PR-AUC, precision and recall as means over the classes, each against the rest."""
    chosen, present = probabilities.argmax(1), np.unique(actual)
    f1, precision, recall = _by_class(actual, chosen, probabilities.shape[1], weights)
    seen = np.union1d(present, chosen)
    areas = [ranking_scores(actual == label, probabilities[:, label], weights) for label in present]
    return {
        "accuracy": weights.share(chosen == actual),
        "f1": f1[seen].mean(0),
        **{name: np.mean([own[name] for own in areas], 0) for name in areas[0]},
        "precision": precision[seen].mean(0),
        "recall": recall[present].mean(0),
    }


def binary_scores(
    actual: np.ndarray,
    probabilities: np.ndarray,
    weights: Weights,
    *,
    positive: int = 1,
    threshold: float = 0.5,
    is_label: bool = False,
) -> Scores:
    """As `class_scores`, where the `positive` class is predicted above the probability `threshold`.

    PR-AUC, precision and recall are that class's, and so is F1 if the target `is_label`: one of several, on or off.
    """
    is_positive, is_flagged = actual == positive, probabilities[:, positive] > threshold
    chosen = np.where(is_flagged, positive, 1 - positive)
    f1 = _by_class(actual, chosen, 2, weights)[0]
    scores = {"accuracy": weights.share(chosen == actual)}
    if not is_label or is_positive.any():
        scores["f1"] = f1[positive] if is_label else f1[np.union1d(actual, chosen)].mean(0)
    scores |= ranking_scores(is_positive, log_odds(probabilities, positive), weights)
    if is_flagged.any():
        scores["precision"] = weights.of(is_flagged).share(is_positive[is_flagged])
    if is_positive.any():
        scores["recall"] = weights.of(is_positive).share(is_flagged[is_positive])
    return scores


def log_odds(probabilities: np.ndarray, label: int) -> np.ndarray:
    """Of one class against the others. They tell apart probabilities that round to 1."""
    own, others = probabilities[:, label], np.delete(probabilities, label, 1).sum(1)
    tiny = np.finfo(probabilities.dtype).tiny
    return np.log(own.clip(tiny)) - np.log(others.clip(tiny))


def ranking_scores(is_positive: np.ndarray, scores: np.ndarray, weights: Weights) -> Scores:
    """The areas under the ROC curve and, as average precision, under the curve of precision against recall."""
    if is_positive.all() or not is_positive.any():
        return {}
    # From the highest score down, the odd bins are the positives' distinct scores, and the even ones lie between.
    ranks = np.unique(-scores, return_inverse=True)[1]
    has_positive = np.bincount(ranks, is_positive) > 0
    bins, count = (2 * has_positive.cumsum() - has_positive)[ranks], 2 * int(has_positive.sum()) + 1
    negatives, positives = np.split(weights.totals(bins + count * is_positive, 2 * count), 2)
    false, true = negatives.cumsum(0), positives.cumsum(0)
    outscored = false[-1] - false + negatives / 2  # a tie counts half
    precision = true[1:] / (true + false)[1:]  # the first bin may be empty
    return {
        "auc": (positives * outscored).sum(0) / (true[-1] * false[-1]),
        "pr_auc": (positives[1:] * precision).sum(0) / true[-1],
    }


def _by_class(actual: np.ndarray, chosen: np.ndarray, count: int, weights: Weights) -> list[np.ndarray]:
    """Each class's F1, precision and recall, [classes, resamples]; 0 where there is nothing to count."""
    hits = weights.of(chosen == actual).totals(actual[chosen == actual], count)
    rows, guesses = weights.totals(actual, count), weights.totals(chosen, count)
    return [hits / np.where(whole > 0, whole, 1) for whole in ((rows + guesses) / 2, guesses, rows)]


def _centred_ranks(values: np.ndarray, weights: Weights) -> np.ndarray:
    """[rows, resamples]. Equal values share the middle of their ranks."""
    distinct, bins = np.unique(values, return_inverse=True)
    totals = weights.totals(bins, len(distinct))
    return (totals.cumsum(0) - (totals + totals.sum(0)) / 2)[bins]
