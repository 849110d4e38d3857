"""Kernel ridge regression on a weighted sum of similarities. Classes are learned as columns of 0 and 1."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor

from edgefuse.runs.members.description import Description, chunks, select_columns
from edgefuse.runs.members.member import Labels, Member
from edgefuse.runs.members.similarities import Matern, Products, Tanimoto

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_LANDMARKS = 4096  # up to this many rows the fit is exact, and beyond them its cost is linear
ROWS_TO_WEIGH = 1000  # that choose the similarities' weights
USUAL_NOISE = 0.1  # as a share of a target's variance
PRIOR_ROWS = 4  # how firmly the weights are held to equal ones, and the noise to the usual


@dataclass(frozen=True, eq=False)
class Kernel(Member):
    """output(x) = mean + Σ_s Σ_j similarity_s(x, landmark j) · coefficients[s, j]"""

    landmarks: Description  # the training rows, or a sample of them
    coefficients: np.ndarray  # [similarities, landmarks, width]
    mean: np.ndarray  # [width]

    most_outputs = 256

    @classmethod
    def fit(cls, description: Description, labels: Labels) -> tuple[Self, np.ndarray]:
        wanted = _as_numbers(labels)
        mean, is_known = np.nanmean(wanted, 0), ~np.isnan(wanted)
        shuffled = np.random.default_rng(labels.seed).permutation(len(description))
        # Rows with a rare target come first, or it might have no landmark.
        by_rarity = shuffled[np.argsort(-(is_known / is_known.sum(0)).max(1)[shuffled], kind="stable")]
        landmarks = np.sort(by_rarity[:MOST_LANDMARKS])
        similarities = _Similarities(description[landmarks])
        coefficients = np.zeros((len(similarities), len(landmarks), len(mean)))
        held_out = np.full(wanted.shape, np.nan)
        for columns in _columns_with_the_same_gaps(is_known):
            rows = np.flatnonzero(is_known[:, columns[0]])
            centred = torch.from_numpy(wanted[:, columns] - mean[columns])
            sample = shuffled[is_known[shuffled, columns[0]]][:ROWS_TO_WEIGH]
            weights, noise = _likeliest_weights(similarities.among(description[sample]), centred[sample])
            used = np.flatnonzero(np.isin(landmarks, rows))

            def kernel(some: np.ndarray, weights: list[float] = weights, used: np.ndarray = used) -> Tensor:
                return similarities.weighted(description[some], weights)[:, used].double()

            folds = [np.flatnonzero(labels.fold_of_row[rows] == fold) for fold in labels.folds]
            problem = _Ridge(kernel, rows, centred[rows], noise, [fold for fold in folds if len(fold)])
            solution, outputs = problem.exactly() if len(used) == len(rows) else problem.on_landmarks(landmarks[used])
            coefficients[:, used[:, None], columns] = np.multiply.outer(weights, solution.numpy())
            held_out[rows[:, None], columns] = outputs.numpy() + mean[columns]
        return cls(similarities.fixed, coefficients, mean), held_out

    def outputs(self, description: Description) -> np.ndarray:
        outputs, coefficients = np.tile(self.mean, (len(description), 1)), torch.from_numpy(self.coefficients)
        for rows in chunks(len(description)):
            for similarity, own in zip(self._similarities(description[rows]), coefficients, strict=True):
                outputs[rows] += (similarity.double() @ own).numpy()
        return outputs

    @cached_property
    def _similarities(self) -> _Similarities:
        return _Similarities(self.landmarks)


class _Similarities:
    """Each way to compare rows with the `fixed` ones.

    A part has Tanimoto's for each of its counts, and Matérn's for its numbers. The product of its first counts serves
    what adds up over a molecule. With several parts, the product of their means lets one change the effect of another.
    """

    def __init__(self, fixed: Description, like: _Similarities | None = None) -> None:
        self.fixed = fixed
        self._of_counts = [[Tanimoto(counts) for counts in part.counts] for part in fixed.parts]
        self._of_numbers = [Matern(part.numbers) for part in fixed.parts]
        self._products = [Products(part.counts[0]) for part in fixed.parts if part.counts]
        variances = (_total_variance(part.counts[0]) for part in fixed.parts if part.counts)
        self._variances: list[float] = like._variances if like else list(variances)

    def __len__(self) -> int:
        return len(self.fixed.counts) + len(self._of_numbers) + len(self._products) + (len(self.fixed.parts) > 1)

    def __call__(self, new: Description) -> Iterator[Tensor]:
        means = []
        for part, of_counts, of_numbers in zip(new.parts, self._of_counts, self._of_numbers, strict=True):
            own = [tanimoto(counts) for tanimoto, counts in zip(of_counts, part.counts, strict=True)]
            own.append(of_numbers(part.numbers))
            if len(new.parts) > 1:
                means.append(torch.stack(own).mean(0))
            yield from own
        first_counts = (part.counts[0] for part in new.parts if part.counts)
        for counts, products, variance in zip(first_counts, self._products, self._variances, strict=True):
            yield products(counts).double().div_(variance)  # may be large, and so needs the digits
        if means:
            yield torch.stack(means).prod(0)

    def among(self, rows: Description) -> Tensor:
        """[similarities, rows, rows]"""
        return torch.stack([similarity.double() for similarity in _Similarities(rows, like=self)(rows)])

    def weighted(self, new: Description, weights: list[float]) -> Tensor:
        total = torch.zeros(len(new), len(self.fixed), dtype=torch.float64)
        for similarity, weight in zip(self(new), weights, strict=True):
            total.add_(similarity, alpha=weight)
        return total


@dataclass(frozen=True, eq=False)
class _Ridge:
    """Both methods give the landmarks' coefficients, and each fold's outputs from a fit to the other rows."""

    kernel: Callable[[np.ndarray], Tensor]  # from rows to [rows, landmarks]
    rows: np.ndarray
    wanted: Tensor  # [rows, columns]
    noise: float
    folds: list[np.ndarray]  # positions in `rows`

    def exactly(self) -> tuple[Tensor, Tensor]:
        """With A = (K + noise·I)⁻¹, a fold F's held-out errors are (A_FF)⁻¹ (A y)_F, so nothing is fitted twice."""
        matrix = self._matrix(self.rows)
        matrix.diagonal().add_(self.noise)
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(matrix))
        solution, outputs = inverse @ self.wanted, torch.full_like(self.wanted, math.nan)
        for fold in self.folds:
            outputs[fold] = self.wanted[fold] - torch.linalg.solve(inverse[fold][:, fold], solution[fold])
        return solution, outputs

    def on_landmarks(self, landmarks: np.ndarray) -> tuple[Tensor, Tensor]:
        """Nyström's method: (KᵀK + noise·K_landmarks) c = Kᵀy, summed over the rows a chunk at a time."""
        left, right = self._sums(np.arange(len(self.rows)))
        left.add_(self._matrix(landmarks), alpha=self.noise)
        left.diagonal().add_(1e-6 + 1e-10 * left.diagonal().max())  # two landmarks may be copies
        outputs = torch.full_like(self.wanted, math.nan)
        for fold in self.folds:
            own_left, own_right = self._sums(fold)
            solution = torch.cholesky_solve(right - own_right, torch.linalg.cholesky(left - own_left))
            outputs[fold] = torch.cat([self.kernel(self.rows[fold[some]]) @ solution for some in chunks(len(fold))])
        return torch.cholesky_solve(right, torch.linalg.cholesky(left)), outputs

    def _matrix(self, rows: np.ndarray) -> Tensor:
        return torch.cat([self.kernel(rows[some]) for some in chunks(len(rows))])

    def _sums(self, positions: np.ndarray) -> tuple[Tensor, Tensor]:
        left = right = torch.zeros((), dtype=torch.float64)
        for some in chunks(len(positions)):
            block = self.kernel(self.rows[positions[some]])
            left, right = torch.addmm(left, block.T, block), right + block.T @ self.wanted[positions[some]]
        return left, right


def _likeliest_weights(similarities: Tensor, wanted: Tensor) -> tuple[list[float], float]:
    """The similarities' weights, and the noise, under which a Gaussian process finds `wanted` likeliest.

    Each step is MacKay's: it scales a weight by the ratio of the variation that it explains to what it should explain.
    """
    count, rows = similarities.shape[:2]
    wanted = wanted / wanted.square().mean().sqrt().clamp(min=1e-12)
    matrices = torch.cat([similarities, torch.eye(rows).unsqueeze(0)]).flatten(1)
    weights = usual = matrices.new_tensor([1 / count] * count + [USUAL_NOISE])
    for _ in range(6):
        inverse = torch.cholesky_inverse(torch.linalg.cholesky((weights @ matrices).view(rows, rows)))
        solution = inverse @ wanted
        explained = weights * (matrices @ (solution @ solution.T).flatten()) / wanted.shape[1]
        expected = weights * (matrices @ inverse.flatten())
        weights = (weights * explained + PRIOR_ROWS * usual) / (expected + PRIOR_ROWS)
    return weights[:-1].tolist(), max(float(weights[-1]), 1e-3 * float(weights.sum()))


def _as_numbers(labels: Labels) -> np.ndarray:
    """[rows, width], with a column of 0 and 1 for each class."""
    return np.hstack(
        [
            np.where(np.isnan(values), np.nan, values == np.arange(target.width)[:, None]).T
            if target.classes
            else values[:, None]
            for target, _, values in labels.by_target()
        ]
    )


def _columns_with_the_same_gaps(is_known: np.ndarray) -> list[list[int]]:
    """Such columns share one matrix, and so cost little more than one."""
    alike = defaultdict(list)
    for column, known in enumerate(is_known.T):
        alike[known.tobytes()].append(column)
    return list(alike.values())


def _total_variance(counts: csr_array) -> float:
    means = select_columns(counts, np.unique(counts.indices)).astype(np.float64).mean(0)
    return max(float(np.square(counts.data, dtype=np.float64).sum() / counts.shape[0] - means @ means), 1.0)
