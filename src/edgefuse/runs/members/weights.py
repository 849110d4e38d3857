"""Each member's weight in a target's prediction, from held-out outputs.

The members join one at a time, and each takes a share from those before it. The share is not the one that scores best,
which on fifty rows is mostly luck. It is the mean of all shares, weighted by how likely each makes those rows.
So it stays near a usual share until the rows tell otherwise, and each member is judged on all the rows that it has.
"""

import numpy as np

SHARES = np.linspace(0, 1, 41)
EVIDENCE = 0.75  # what a row counts for: errors have heavier tails than the likelihood assumes


def member_weights(held_out: list[np.ndarray], values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """`held_out` has each member's calibrated outputs for one target, [rows, its width], and NaN where it has none."""
    weights, combined = np.ones(1), held_out[0]
    for count, outputs in enumerate(held_out[1:], 2):
        rows = ~np.isnan(values) & np.isfinite(combined + outputs).all(1)
        before, own = combined[rows], outputs[rows]
        logs = [_log_likelihood(before + share * (own - before), values[rows], bounds[rows]) for share in SHARES]
        chances = np.exp(EVIDENCE * (np.array(logs) - max(logs))) * _prior(count)
        share = chances @ SHARES / chances.sum()
        weights, combined = np.append(weights * (1 - share), share), combined + share * (outputs - combined)
    return weights


def _prior(members: int) -> np.ndarray:
    """Of the last one's share. Its mean is a little under an even one, as the earlier are judged on more rows."""
    return (1 - SHARES) ** (members - 1) + 1e-9


def _log_likelihood(outputs: np.ndarray, values: np.ndarray, bounds: np.ndarray) -> float:
    from scipy.special import log_softmax  # slow to import

    if outputs.shape[1] > 1:
        return float(log_softmax(outputs, axis=1)[np.arange(len(values)), values.astype(np.int64)].sum())
    errors = outputs[:, 0] - values
    return float(-len(values) / 2 * np.log(np.square(errors[errors * bounds <= 0]).sum() + 1e-12))
