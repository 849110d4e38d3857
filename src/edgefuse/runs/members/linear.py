"""A linear model on TF-IDF and numbers: a support vector machine for each class, and ridge regression for the rest."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from edgefuse.runs.members.description import Description, commonest_columns, select_columns
from edgefuse.runs.members.member import Labels, Member

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_COEFFICIENTS = 1 << 23  # for each kind of counts, over all classes
LATER_COUNTS = 0.5  # the weight of pairs, stems and negated words, beside the words' 1
NAIVE_BAYES = 2.0  # its share of a word's coefficient, in units of the SVM's mean one. It helps only with two classes
NUMBERS = 0.5  # the usual length of a part's centred numbers, beside the TF-IDF's 1


@dataclass(frozen=True, eq=False)
class Linear(Member):
    columns: list[np.ndarray]  # of each kind of counts
    rarities: np.ndarray  # the inverse document frequency of all those
    mean: np.ndarray  # of each number
    scale: np.ndarray
    coefficients: np.ndarray  # [the counts' columns and the numbers, width]
    intercepts: np.ndarray

    most_outputs = 256

    @classmethod
    def fit(cls, description: Description, labels: Labels) -> tuple[Self, np.ndarray]:
        width, columns, rarities = labels.objective.width, [], []
        for position, counts in enumerate(description.counts):
            columns.append(commonest_columns(counts, MOST_COEFFICIENTS // width, 2 if position else 1))
            rows = np.bincount(select_columns(counts, columns[-1]).indices)
            rarities.append((1 + np.log((1 + len(description)) / (1 + rows))) * (LATER_COUNTS if position else 1))
        lengths = [np.sqrt(part.numbers.var(0, dtype=np.float64).sum()) or 1 for part in description.parts]
        scale = NUMBERS / np.repeat(lengths, [part.numbers.shape[1] for part in description.parts])
        mean = description.numbers.mean(0, dtype=np.float64)
        unfitted = cls(columns, np.concatenate(rarities), mean, scale, np.empty(0), np.empty(0))
        matrix, held_out = unfitted._matrix(description), np.full((len(description), width), np.nan)
        for fold in labels.folds:
            is_held_out = labels.fold_of_row == fold
            coefficients, intercepts = _fit_targets(matrix, labels, ~is_held_out, len(unfitted.rarities))
            held_out[is_held_out] = matrix[is_held_out] @ coefficients + intercepts
        coefficients, intercepts = _fit_targets(matrix, labels, np.ones(len(description), bool), len(unfitted.rarities))
        return replace(unfitted, coefficients=coefficients, intercepts=intercepts), held_out

    def outputs(self, description: Description) -> np.ndarray:
        return self._matrix(description) @ self.coefficients + self.intercepts

    def _matrix(self, description: Description) -> csr_array:
        from scipy import sparse  # slow to import

        matrix = sparse.hstack(list(map(select_columns, description.counts, self.columns)), "csr", np.float64)
        matrix.data = (1 + np.log(matrix.data)) * self.rarities[matrix.indices]
        matrix.data /= np.sqrt(matrix.power(2).sum(1)).repeat(np.diff(matrix.indptr))
        return sparse.hstack([matrix, sparse.csr_array((description.numbers - self.mean) * self.scale)], "csr")


def _fit_targets(matrix: csr_array, labels: Labels, rows: np.ndarray, num_counts: int) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.linear_model import Ridge  # slow to import

    width = labels.objective.width
    coefficients, intercepts = np.zeros((matrix.shape[1], width), np.float32), np.zeros(width)
    for target, columns, values in labels.by_target():
        is_used, first = rows & ~np.isnan(values), columns.start
        known, values = matrix[is_used], values[is_used]
        if not target.classes and len(values):
            ridge = Ridge(alpha=1).fit(known, values)
            coefficients[:, first], intercepts[first] = ridge.coef_, ridge.intercept_
        for label in [1] if target.width == 2 else range(len(target.classes)):
            coefficients[:, first + label], intercepts[first + label] = _support_vector_machine(
                known, values == label, num_counts, NAIVE_BAYES if target.width == 2 else 0
            )
        if target.width == 2:
            coefficients[:, first], intercepts[first] = -coefficients[:, first + 1], -intercepts[first + 1]
    return coefficients, intercepts


def _support_vector_machine(
    matrix: csr_array, is_in_class: np.ndarray, num_counts: int, naive_bayes: float
) -> tuple[np.ndarray, float]:
    """Each word is first scaled by how much commoner it is on one side, after Wang and Manning (2012).

    As they do, it then leans on naive Bayes, which also learns from the words of rows that the margin passes over.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import LinearSVC

    if is_in_class.all() or not is_in_class.any():
        return np.zeros(matrix.shape[1]), 1 if is_in_class.any() else -1
    inside, outside = (
        1 + np.bincount(matrix[s].indices, minlength=matrix.shape[1]) for s in (is_in_class, ~is_in_class)
    )
    ratios = np.log(inside / inside.sum() * outside.sum() / outside)
    scales = np.sqrt(np.abs(ratios))
    scales[num_counts:], ratios[num_counts:] = 1, 0
    scaled = matrix.copy()
    scaled.data *= scales[scaled.indices]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # held-out rows judge the result
        machine = LinearSVC(dual=True, tol=1e-2, random_state=0).fit(scaled, is_in_class)
    leaning = naive_bayes * np.abs(machine.coef_[0, :num_counts]).mean() * ratios
    return machine.coef_[0] * scales + leaning, machine.intercept_[0]
