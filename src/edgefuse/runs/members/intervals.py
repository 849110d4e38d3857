"""How wide a number's interval must be: conformal prediction, on errors that are scaled by how unsure a row is."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

COVERAGE = 0.9
NORMAL_QUANTILE = 1.645  # for that coverage
LEAST_ROWS = 9  # fewer errors have no such quantile
MOST_DEVIATIONS = 4
USUAL_SLOPE, SLOPE_DEVIATION = 0.1, 0.15  # the prior, for one standard deviation of a doubt


@dataclass(frozen=True, eq=False)
class Interval:
    """half the width = size · exp(slopes · standardised cues)

    The cues of a row are its prediction, which may go with larger or smaller errors, and then its doubts, such as how
    far the members disagree. A doubt can only widen the interval.
    """

    size: float
    slopes: np.ndarray
    mean: np.ndarray  # of each cue
    scale: np.ndarray

    @classmethod
    def fit(cls, cues: np.ndarray, errors: np.ndarray) -> Interval:
        """From the cues, [rows, cues], and the standardised errors of held-out rows."""
        errors, none = np.abs(errors), np.zeros(cues.shape[1])
        if len(errors) < LEAST_ROWS:  # so assume errors as large as the largest, or as the target's own deviation
            return cls(NORMAL_QUANTILE * float(errors.max(initial=1)), none, none, none + 1)
        mean, scale = cues.mean(0), np.maximum(cues.std(0), 1e-6)
        slopes = _likeliest_slopes(_standardised(cues, mean, scale), errors / (errors.mean() + 1e-12))
        return cls(0, slopes, mean, scale).widened_for(cues, errors)

    def widened_for(self, cues: np.ndarray, errors: np.ndarray) -> Interval:
        """No narrower than it is, nor than these held-out rows call for."""
        if not len(errors):
            return self
        scaled = np.sort(errors / replace(self, size=1).half_widths(cues))
        rank = min(math.ceil(COVERAGE * (len(scaled) + 1)), len(scaled))
        return replace(self, size=max(self.size, float(scaled[rank - 1])))

    def half_widths(self, cues: np.ndarray) -> np.ndarray:
        return self.size * np.exp(_standardised(cues, self.mean, self.scale) @ self.slopes)


def _standardised(cues: np.ndarray, mean: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return ((cues - mean) / scale).clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)


def _likeliest_slopes(cues: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """For errors with Laplace's distribution, which one outlier sways less than the normal."""
    from scipy.optimize import minimize  # slow to import

    design, doubts = np.column_stack([np.ones(len(cues)), cues]), cues.shape[1] - 1
    usual = np.array([0, 0] + [USUAL_SLOPE] * doubts)
    precision = np.array([1] + [SLOPE_DEVIATION**-2] * (1 + doubts))

    def cost_and_gradient(slopes: np.ndarray) -> tuple[float, np.ndarray]:
        logs = design @ slopes
        scaled = errors * np.exp(-logs)
        cost = (logs + scaled).sum() + precision @ (slopes - usual) ** 2 / 2
        return cost, design.T @ (1 - scaled) + precision * (slopes - usual)

    limits = [(-5, 5), (-1, 1), *[(0, 1)] * doubts]
    return minimize(cost_and_gradient, usual, jac=True, method="L-BFGS-B", bounds=limits).x[1:]
