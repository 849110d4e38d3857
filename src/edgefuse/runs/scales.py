"""Numbers that span decades, such as potencies in nM, are learned as their logarithms."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgefuse.runs.notes import log
from edgefuse.training import Objective, Target

SCALES = ("log", "linear")
SPAN = 100  # from the 5th to the 95th percentile
LEAST_ROWS = 10
MOST_ZEROS = 0.1  # as a share. More than that are a value of their own, and not what an assay couldn't see


def on_their_scales(
    objective: Objective,
    values: np.ndarray,
    bounds: np.ndarray,
    train: np.ndarray,
    scale: str | None,
    earlier: Sequence[Target] = (),
) -> tuple[Objective, np.ndarray, np.ndarray]:
    """The same, with log10 for each number that calls for it, as an `earlier` run or else the rows `train` decide.

    Zero has no logarithm, so it becomes a bound: less than the least positive value in training. So does a negative
    value in a held-out row, which may not change what is learned.
    """
    targets, values, bounds = list(objective.targets), values.copy(), bounds.copy()
    was_log = {target.name.casefold(): target.log for target in earlier}
    for index, (target, column, sides) in enumerate(zip(objective.targets, values.T, bounds.T, strict=True)):
        known = column[train][~np.isnan(column[train])]
        is_log = scale == "log" if scale else was_log.get(target.name.casefold(), _spans_decades(known))
        if target.classes or not is_log:
            continue
        if ((column if scale else known) < 0).any() or not known.any():
            raise ValueError(f"{target.name!r} has no logarithm, since it is negative in some rows or positive in none")
        column[(column <= 0) & (sides > 0)] = np.nan  # >0 holds for any logarithm
        least, is_too_low = known[known > 0].min(), column <= 0
        sides[is_too_low], column[is_too_low] = -1, least
        np.log10(column, out=column)
        targets[index] = replace(target, log=True)
        if not scale:
            advice = "To learn it as it is, add --scale linear."
            log.warning(f"{target.name!r} spans decades, so it is learned and scored as its log10. {advice}")
        if is_too_low.any():
            log.warning(f"Zero or less has no logarithm, so in {target.name!r} it counts as <{least:g}.")
    return replace(objective, targets=targets), values, bounds


def _spans_decades(values: np.ndarray) -> bool:
    """Wide, and lopsided as only the logarithm would even out."""
    positive = values[values > 0]
    if (values < 0).any() or len(positive) < max(LEAST_ROWS, (1 - MOST_ZEROS) * len(values)):
        return False
    low, middle, high = np.quantile(positive, [0.05, 0.5, 0.95])
    return bool(high >= SPAN * low and high - middle > 3 * (middle - low))
