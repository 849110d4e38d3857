"""From a model's scores for classes to logits whose probabilities come true as often as they say."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edgefuse.runs.members.member import Labels

# Standard deviations of the priors, which decide while the held-out rows are few.
LOG_SLOPE_OF_LOGITS, LOG_SLOPE_OF_SCORES, OFFSET = 0.5, 1.5, 1.0


@dataclass(frozen=True, eq=False)
class Calibration:
    """logits = slopes · outputs + offsets. A target's classes share a slope, and a number is left as it is."""

    slopes: np.ndarray  # [width]
    offsets: np.ndarray

    @classmethod
    def none(cls, width: int) -> Calibration:
        return cls(np.ones(width), np.zeros(width))

    @classmethod
    def fit(cls, held_out: np.ndarray, labels: Labels, *, are_logits: bool) -> Calibration:
        """Logits get only a slope, a temperature, which changes no row's class."""
        slopes, offsets = np.ones(held_out.shape[1]), np.zeros(held_out.shape[1])
        for target, columns, values in labels.by_target():
            rows = ~np.isnan(values) & np.isfinite(held_out[:, columns]).all(1)
            if target.classes and rows.any():
                slopes[columns], offsets[columns] = _likeliest(held_out[rows, columns], values[rows], are_logits)
        return cls(slopes, offsets)

    def __call__(self, outputs: np.ndarray) -> np.ndarray:
        return outputs * self.slopes + self.offsets


def _likeliest(scores: np.ndarray, classes: np.ndarray, are_logits: bool) -> tuple[float, np.ndarray]:
    from scipy.optimize import minimize  # slow to import
    from scipy.special import log_softmax

    right, width = (np.arange(len(classes)), classes.astype(np.int64)), scores.shape[1]
    deviations = np.array([LOG_SLOPE_OF_LOGITS if are_logits else LOG_SLOPE_OF_SCORES] + [OFFSET] * width)

    def cost_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = np.exp(parameters[0]) * scores
        logs = log_softmax(scaled + parameters[1:], axis=1)
        errors = np.exp(logs)
        errors[right] -= 1
        cost = np.square(parameters / deviations).sum() / 2 - logs[right].sum()
        return cost, np.append((errors * scaled).sum(), errors.sum(0)) + parameters / deviations**2

    limits = [(-5, 5), *[(0, 0) if are_logits else (None, None)] * width]
    best = minimize(cost_and_gradient, np.zeros(1 + width), jac=True, method="L-BFGS-B", bounds=limits).x
    return float(np.exp(best[0])), best[1:]
