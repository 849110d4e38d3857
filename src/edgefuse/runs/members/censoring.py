"""Values such as <5 for models that can only learn exact ones."""

from dataclasses import replace

import numpy as np

from edgefuse.runs.members.description import Description
from edgefuse.runs.members.member import Labels, Member

ROUNDS = 4


def with_bounds_imputed(labels: Labels, member: type[Member], description: Description) -> Labels:
    """`labels` with each bound replaced by the value to expect beyond it, as in a Tobit model.

    That depends on what `member` predicts for the row, which in turn depends on the replaced values.
    """
    if not labels.bounds.any():
        return labels
    from scipy.special import erfcx  # slow to import

    # Starting at the bounds themselves, it would take hundreds of rounds to move far from them.
    has_exact = (~np.isnan(labels.values) & (labels.bounds == 0)).any(0)
    filled = replace(labels, values=np.where((labels.bounds != 0) & has_exact, np.nan, labels.values))
    for _ in range(ROUNDS):
        fitted, held_out = member.fit(description, filled)
        outputs = np.where(np.isnan(held_out), fitted.outputs(description), held_out)
        values = labels.values.copy()
        for index, (_, columns, limits) in enumerate(labels.by_target()):
            side, predicted = labels.bounds[:, index], outputs[:, columns.start]
            errors = (held_out[:, columns.start] - limits)[side == 0]
            deviation = np.sqrt(np.nanmean(errors**2)) + 1e-6 if np.isfinite(errors).any() else 1.0
            # The mean of a normal distribution's tail.
            beyond = deviation * np.sqrt(2 / np.pi) / erfcx(side * (limits - predicted) / deviation / np.sqrt(2))
            values[side != 0, index] = (predicted + side * beyond)[side != 0]
        filled = replace(labels, values=values)
    return filled
