"""Sampling the rows of a graph that has more than its models need. Its other rows still pass messages."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from edgefuse.runs.notes import log
from edgefuse.runs.splits import Split
from edgefuse.training import Objective


def thinned(
    split: Split, most: Mapping[str, int], objective: Objective, values: Tensor, seed: int
) -> tuple[Split, Tensor | None]:
    """The split, and if training favours the rare classes, the logarithm of the share that it keeps of each.

    The validation and test rows are drawn with equal chance, so their scores stand for all.
    """
    kept = {part: _sample(rows, most[part], np.random.default_rng(seed)) for part, rows in split.items()}
    kept["train"] = sample_by_class(split["train"], objective, values, most["train"], seed)
    if sizes := [f"{len(kept[x]):,} of {len(rows):,} {x} rows" for x, rows in split.items() if len(rows) > most[x]]:
        log.warning(f"The run uses {', '.join(sizes)}. Every edge passes messages.")
    if len(kept["train"]) == len(split["train"]) or not _has_one_class_a_row(objective):
        return kept, None
    counts = (
        values[rows["train"], 0].long().bincount(minlength=objective.width).clamp(min=1) for rows in (kept, split)
    )
    return kept, torch.div(*counts).log()


def sample_by_class(rows: np.ndarray, objective: Objective, values: Tensor, most: int, seed: int) -> np.ndarray:
    """Up to `most` of `rows`. No class loses a row while a larger one has more."""
    random = np.random.default_rng(seed)
    if len(rows) <= most or not _has_one_class_a_row(objective):
        return _sample(rows, most, random)
    classes, kept = values.numpy()[rows, 0].astype(np.int64), []
    order = np.argsort(np.bincount(classes), kind="stable")
    for position, label in enumerate(order):
        kept.append(_sample(rows[classes == label], most // (len(order) - position), random))
        most -= len(kept[-1])
    return np.sort(np.concatenate(kept))


def _has_one_class_a_row(objective: Objective) -> bool:
    return len(objective.targets) == 1 and bool(objective.targets[0].classes)


def _sample(rows: np.ndarray, most: int, random: np.random.Generator) -> np.ndarray:
    return rows if len(rows) <= most else np.sort(random.choice(rows, most, replace=False))
