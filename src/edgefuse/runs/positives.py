"""Which of two classes is the one that is looked for, and so the one whose precision and recall are given."""

import re
from dataclasses import replace

import numpy as np
from torch import Tensor

from edgefuse.formats.tables.numbers import is_number
from edgefuse.training import Objective, Target


def with_positives(objective: Objective, values: np.ndarray, named: str | None, threshold: float | None) -> Objective:
    """With the `positive` and `threshold` of each target of two classes. `values` are [training rows, targets].

    The class that the user `named`, and their `threshold`, must suit some target.
    """
    binary = [target for target in objective.targets if target.width == 2]
    if threshold is not None and not binary:
        raise ValueError("--threshold is for a target with two classes, and there is none")
    if named is not None and all(_position(target, named) is None for target in binary):
        known = ", ".join(dict.fromkeys(repr(name) for target in binary[:5] for name in target.classes))
        raise ValueError(f"no target with two classes has the class {named!r}" + (known and f"; there are {known}"))

    def decided(target: Target, column: np.ndarray) -> Target:
        if target.width != 2:
            return target
        positive = _usual_positive(target, column) if (found := _position(target, named)) is None else found
        return replace(target, positive=positive, threshold=threshold or target.threshold)

    return replace(objective, targets=list(map(decided, objective.targets, values.T)))


def with_best_thresholds(objective: Objective, predicted: Tensor, values: Tensor) -> Objective:
    """With the threshold that gives each target's positives the best F1 on these held-out rows."""

    def best(target: Target, probabilities: np.ndarray, actual: np.ndarray) -> Target:
        chances, actual = probabilities[~np.isnan(actual), target.positive], actual[~np.isnan(actual)]
        levels, flagged, found = from_likeliest_down(chances, actual == target.positive)
        if len(levels) < 2 or not found[-1]:
            return target
        last = (found / (flagged + found[-1]))[:-1].argmax()
        return replace(target, threshold=_shortest_between(levels[last + 1], levels[last]))

    columns = zip(objective.by_target(predicted), values.numpy().T, strict=True)
    return replace(objective, targets=[best(target, part.numpy(), actual) for (target, part), actual in columns])


def from_likeliest_down(scores: np.ndarray, is_positive: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct scores in descending order, the rows that reach each, and the positives among those."""
    levels, level_of_row, rows = np.unique(-scores, return_inverse=True, return_counts=True)
    return -levels, rows.cumsum(), np.bincount(level_of_row, is_positive).cumsum()


def _shortest_between(low: float, high: float) -> float:
    """Their middle, in as few digits as keep it near there."""
    middle = float(low + high) / 2
    rounded = (float(f"{middle:.{digits}g}") for digits in range(2, 17))
    return next((number for number in rounded if abs(number - middle) < (high - low) / 4), middle)


def _position(target: Target, named: str | None) -> int | None:
    if named is None:
        return None
    folded = [name.casefold() for name in target.classes]
    if named in target.classes:
        return list(target.classes).index(named)
    return folded.index(named.casefold()) if named.casefold() in folded else None


def _usual_positive(target: Target, column: np.ndarray) -> int:
    """The greater number; or "active" beside "inactive", and "yes" beside "no"; or else the rarer class."""
    first, second = target.classes
    if (is_number(first) and is_number(second)) or _denies(first, second):
        return 1
    return 0 if _denies(second, first) or (column == 0).sum() < (column == 1).sum() else 1


def _denies(name: str, other: str) -> bool:
    denial = rf"0|-|n|no|f|false|neg|negative|none|(non|not|no|in|un)[-_ ]?{re.escape(other)}"
    return re.fullmatch(denial, name, re.IGNORECASE) is not None
