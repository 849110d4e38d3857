"""Rows with the same input. They may disagree about a target, and one that is trained on flatters another's test."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from edgefuse.runs.splits import Split
from edgefuse.training import Target

TOLERANCE = 0.25  # of a number's standard deviation: measurements that are closer agree


@dataclass(frozen=True)
class Conflict:
    """The `examples` have the same input, and disagree about the target with this position."""

    target: int
    examples: list[int]
    size: float  # in standard deviations for a number, and 1 for classes


def conflicts_among(
    inputs: Sequence[Hashable], targets: Sequence[Target], values: np.ndarray, bounds: np.ndarray
) -> list[Conflict]:
    """The largest first. `values` and `bounds` are [examples, targets]; 3 agrees with <5."""
    copies = defaultdict(list)
    for example, key in enumerate(inputs):
        copies[key].append(example)
    is_class = np.array([bool(target.classes) for target in targets])
    deviations = np.ma.masked_invalid(values).std(0).filled(0)
    units = np.where(is_class | (deviations == 0), 1, deviations)
    at_least, at_most = np.where(bounds < 0, np.nan, values), np.where(bounds > 0, np.nan, values)
    found = []
    for same in (np.array(same) for same in copies.values() if len(same) > 1):
        gaps = (np.fmax.reduce(at_least[same]) - np.fmin.reduce(at_most[same])) / units
        for target in np.flatnonzero(gaps > TOLERANCE).tolist():
            measured = same[~np.isnan(values[same, target])]
            found.append(Conflict(target, measured.tolist(), 1.0 if is_class[target] else float(gaps[target])))
    return sorted(found, key=lambda conflict: -conflict.size)


def copies_of(rows: np.ndarray, among: np.ndarray, inputs: Sequence[Hashable]) -> np.ndarray:
    """Those of the examples `among` that have the input of one of `rows`."""
    known = {inputs[row] for row in rows.tolist()}
    return among[np.array([inputs[row] in known for row in among.tolist()], bool)]


def seen_test_rows(splits: Sequence[Split], inputs: Sequence[Hashable]) -> np.ndarray:
    """The test rows whose input their own fold's models may have learned from."""
    by_fold = [copies_of(np.append(split["train"], split["validation"]), split["test"], inputs) for split in splits]
    return np.unique(np.concatenate(by_fold))


def without_copies(split: Split, inputs: Sequence[Hashable]) -> Split:
    """Test rows that repeat an input are dropped. Validation rows that do are trained on, unless none would be left."""
    test = np.setdiff1d(split["test"], seen_test_rows([split], inputs))
    if not len(test):
        raise ValueError("every test row would repeat the input of a training row, so nothing new could be tested")
    moved = copies_of(split["train"], split["validation"], inputs)
    if len(moved) == len(split["validation"]):
        return split | {"test": test}
    train, validation = np.union1d(split["train"], moved), np.setdiff1d(split["validation"], moved)
    return {"train": train, "validation": validation, "test": test}
