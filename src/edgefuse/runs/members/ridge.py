"""The linear algebra of kernel ridge regression, which is a Gaussian process's mean."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from edgefuse.runs.members.description import chunks

USUAL_NOISE = 0.1  # as a share of a target's variance
PRIOR_ROWS = 1.5  # how firmly the weights are held to equal ones, and the noise to the usual
STEPS = 8


@dataclass(frozen=True, eq=False)
class Ridge:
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
            # No other row would hold back the coefficient of a held-out landmark, whose own output it sways most.
            kept = np.flatnonzero(~np.isin(landmarks, self.rows[fold]))
            factor, solution = torch.linalg.cholesky((left - own_left)[kept][:, kept]), torch.zeros_like(right)
            solution[kept] = torch.cholesky_solve((right - own_right)[kept], factor)
            outputs[fold] = torch.cat([self.kernel(self.rows[fold[some]]) @ solution for some in chunks(len(fold))])
        return torch.cholesky_solve(right, torch.linalg.cholesky(left)), outputs

    def _matrix(self, rows: np.ndarray) -> Tensor:
        return torch.cat([self.kernel(rows[some]) for some in chunks(len(rows))])

    def _sums(self, positions: np.ndarray) -> tuple[Tensor, Tensor]:
        """KᵀK and Kᵀy of these rows."""
        left = right = torch.zeros((), dtype=torch.float64)
        for some in chunks(len(positions)):
            block = self.kernel(self.rows[positions[some]])
            left, right = torch.addmm(left, block.T, block), right + block.T @ self.wanted[positions[some]]
        return left, right


def likeliest_weights(similarities: Tensor, wanted: Tensor) -> tuple[list[float], float]:
    """The weights of `similarities`, [count, rows, rows], and the noise, under which `wanted` is likeliest.

    Each step is MacKay's: it scales a weight by the ratio of the variation that it explains to what it should explain.
    """
    count, rows = similarities.shape[:2]
    wanted = wanted / wanted.square().mean().sqrt().clamp(min=1e-12)
    matrices = torch.cat([similarities, torch.eye(rows).unsqueeze(0)]).flatten(1)
    weights = usual = matrices.new_tensor([1 / count] * count + [USUAL_NOISE])
    for _ in range(STEPS):
        inverse = torch.cholesky_inverse(torch.linalg.cholesky((weights @ matrices).view(rows, rows)))
        solution = inverse @ wanted
        explained = weights * (matrices @ (solution @ solution.T).flatten()) / wanted.shape[1]
        expected = weights * (matrices @ inverse.flatten())
        weights = (weights * explained + PRIOR_ROWS * usual) / (expected + PRIOR_ROWS)
    return weights[:-1].tolist(), max(float(weights[-1]), 1e-3 * float(weights.sum()))
