"""Noticing a feature that alone gives the label away, as a copy of it or something computed from it does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from edgefuse.formats.files import DataError
from edgefuse.formats.tables import Table
from edgefuse.formats.tables.numbers import is_gap
from edgefuse.runs.kinds.node_features import NodeFeaturiser
from edgefuse.runs.notes import log

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_CELLS, FEWEST_ROWS = 1 << 20, 500  # that are looked at
MOST_CLASSES = 20  # more distinct numbers are compared by rank
LEAST_EVIDENCE = 10  # changes of label that chance would give; with fewer, a feature may be lucky
MOST_UNEXPLAINED = 0.1  # of those. For two even classes, a copy with up to 2.5% errors stays below it


def flag_leaks(
    table: Table,
    labels: Sequence[str],
    featuriser: NodeFeaturiser,
    features: csr_array,
    train: np.ndarray,
    option: str = "--features",
) -> None:
    """Give a note for each such column. `features` is `featuriser(table)`, and `train` the rows to judge by."""
    random = np.random.default_rng(0)
    width = len(featuriser.columns) + sum(len(featuriser.categories[name]) for name in featuriser.lists)
    rows = random.permutation(train)[: max(MOST_CELLS // width, FEWEST_ROWS)]
    sample = table.select([*labels, *featuriser.categories]).take(rows)
    start, features = len(featuriser.numbers), features[rows]
    columns = list(zip(featuriser.numbers, features[:, :start].T.toarray(), strict=True))
    for name, categories in featuriser.categories.items():
        cells, positions = sample.distinct(name)
        columns.append((name, random.permutation(len(cells))[positions]))  # in an order that says nothing
        if name in featuriser.lists:  # one of its labels may be enough
            columns += [(name, column) for column in features[:, start : start + len(categories)].T.toarray()]
        start += len(categories)
    for label in labels:
        values, are_classes = _label_values(sample, label, featuriser.missing)
        known = ~np.isnan(values)
        ranks = np.unique(values[known], return_inverse=True)[1]
        for name, column in columns:
            if _determines(column[known], ranks, are_classes):
                log.warning(
                    f"Column {name!r} alone gives {table.name_of(label)!r} away. If it won't be known when you "
                    f"predict, the scores are too good: leave it out of {option}."
                )


def _label_values(table: Table, label: str, missing: Sequence[str]) -> tuple[np.ndarray, bool]:
    """With NaN for a gap, and whether they stand for classes."""
    try:
        values = table.numbers(label, missing)
    except DataError:
        cells, positions = table.distinct(label)
        return np.array([np.nan if is_gap(x) or x in missing else i for i, x in enumerate(cells)])[positions], True
    return values, len(np.unique(values)) <= MOST_CLASSES


def _determines(feature: np.ndarray, labels: np.ndarray, are_classes: bool) -> bool:
    """Whether the labels hardly change from row to row once the rows are sorted by the feature.

    That is the idea of Chatterjee's correlation (arXiv 1909.10140). The rows come shuffled, and labels count from 0.
    """
    if not (largest := labels.max(initial=0)):
        return False

    def changes(labels: np.ndarray) -> np.ndarray:
        return np.diff(labels) != 0 if are_classes else np.abs(np.diff(labels)) / largest

    order = feature.argsort(kind="stable")
    is_tie = np.diff(feature[order]) == 0
    recurs = np.append(is_tie, False) | np.append(False, is_tie)
    counted = is_tie | ~(recurs[1:] & recurs[:-1])  # from one category to the next, the label is free to change
    unavoidable = largest if are_classes else 1
    by_chance = changes(labels).sum() * counted.mean() - unavoidable
    unexplained = changes(labels[order])[counted].sum() - unavoidable
    return by_chance >= LEAST_EVIDENCE and unexplained <= MOST_UNEXPLAINED * by_chance
