"""Where a class is rare, a model that never predicts it is accurate. Then other scores lead, and choose the epoch."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from edgefuse.training import Objective, Target

RARITY = 3  # a class is rare if the others have on average this many times its rows


def rare_classes(objective: Objective, *parts: Tensor) -> dict[str, int]:
    """By the target's name, its rarest class if that is rare in any of `parts`, which are values [rows, targets]."""
    return {target.name: index for values in parts for target, index in _rare_classes(objective, values)}


def has_rare_positives(objective: Objective, *parts: Tensor) -> bool:
    """Whether every target has two classes, and the one that is looked for is rare."""
    rare = rare_classes(objective, *parts)
    return all(target.width == 2 and rare.get(target.name) == target.positive for target in objective.targets)


def _rare_classes(objective: Objective, values: Tensor) -> Iterator[tuple[Target, int]]:
    for target, column in zip(objective.targets, values.numpy().T, strict=True):
        if target.classes:
            counts = np.bincount(column[~np.isnan(column)].astype(np.int64), minlength=target.width)
            least, others = counts.min(), (counts.sum() - counts.min()) / (target.width - 1)
            if RARITY * (least + least**0.5 + 1) < others:  # with a margin, as few rows are uneven by chance
                yield target, int(np.where(counts, counts, np.inf).argmin() if target.width > 2 else counts.argmin())


def leading_scores(objective: Objective) -> list[str]:
    """For targets with a rare class. Among many classes, AUC is near 1 even if some are never predicted."""
    return ["f1", "auc"] if any(target.width > 2 for target in objective.targets) else ["auc", "f1"]
