"""Dividing rows into training, validation and test."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edgefuse.runs.class_coverage import spread_classes

Split = dict[str, np.ndarray]  # the rows of "train", "validation" and "test"

PARTS = ("train", "validation", "test")
HELD_OUT = 0.1  # the share of validation, and of test
MANY_ROWS = 10_000
NEED = (4, 1, 2)  # of each part for a class: one that is too rare for all three goes to training, and then to the test


@dataclass
class Splitter:
    """Rows of one group stay together, each stratum is spread evenly, and each part gets every class if it can.

    scikit-learn keeps groups and strata only for folds, and only for one target.
    """

    keys: Callable[[], Iterable[Hashable]]  # of each row's group; they are made only if a split is drawn
    strata: Callable[[np.ndarray], np.ndarray]  # a number for each of the rows to divide, from their labels alone
    seed: int
    classes: np.ndarray | None = None  # [rows, targets]: the index of each row's class, or -1 for a gap
    has_moved_groups: bool = False  # for the sake of a class

    @cached_property
    def groups(self) -> np.ndarray:
        keys, numbers = self.keys(), dict[Hashable, int]()
        if isinstance(keys, range):
            return np.arange(len(keys))
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)

    def draw(self, rows: np.ndarray, folds: int | None) -> list[Split]:
        """One split of `rows` or, with `folds`, as many, which between them test each row once."""
        if folds is None:
            return [_split(*self._hold_out(rows, 2))]
        return self.cross_validate(rows, self._folds(rows, folds))

    def cross_validate(self, rows: np.ndarray, tests: Iterable[np.ndarray]) -> list[Split]:
        """A split for each of `tests`, whose validation rows are drawn from the other `rows`."""
        return [_split(*self._hold_out(np.setdiff1d(rows, test), 1), test) for test in tests]

    def follow(self, rows: np.ndarray, parts: np.ndarray, folds: int | None) -> list[Split]:
        """The split that `parts` gives. With `folds`, its test rows stay, and the others take turns to validate."""
        train, validation, test = (rows[parts[rows] == name] for name in PARTS)
        if not len(train):
            raise ValueError("no usable row is marked train; to draw a new split from all rows, add --split random")
        if folds is not None:
            others = np.union1d(train, validation)
            return [_split(np.setdiff1d(others, fold), fold, test) for fold in self._folds(others, folds)]
        return [_split(train, validation, test) if len(validation) else _split(*self._hold_out(train, 1), test)]

    def _hold_out(self, rows: np.ndarray, parts: int) -> list[np.ndarray]:
        share = max(HELD_OUT, 1 / max(len(rows), parts + 1))
        return self._divide(rows, [1 - parts * share, *[share] * parts], NEED[: parts + 1])

    def _folds(self, rows: np.ndarray, folds: int) -> list[np.ndarray]:
        self._check_enough(rows, folds)
        return self._divide(rows, [1 / folds] * folds, [1] * folds)

    def _divide(self, rows: np.ndarray, shares: Sequence[float], need: Sequence[int]) -> list[np.ndarray]:
        """Each group in turn goes to the part that is furthest behind its share."""
        self._check_enough(rows, len(shares))
        _, first, group_of_row, sizes = np.unique(
            self.groups[rows], return_index=True, return_inverse=True, return_counts=True
        )
        chance = np.random.default_rng(self.seed).random(len(sizes))
        is_large = sizes > min(shares) * len(rows) / 2  # placed late, it would swamp a small part
        order = np.lexsort([chance, self.strata(rows)[first], -sizes * is_large])

        part_of_group = np.empty(len(sizes), np.int64)
        part_of_group[order] = _dealt(sizes[order], shares)
        if self.classes is not None:
            self.has_moved_groups |= spread_classes(
                part_of_group, group_of_row, self.classes[rows], shares=shares, need=need, chance=chance
            )
        return [rows[part_of_group[group_of_row] == part] for part in range(len(shares))]

    def _check_enough(self, rows: np.ndarray, parts: int) -> None:
        if (count := np.count_nonzero(np.bincount(self.groups[rows]))) < parts:
            together = "" if count == len(rows) else f", in {count} groups that must stay together"
            raise ValueError(f"too few rows to divide into {parts} parts: there are {len(rows)}{together}")


def _dealt(sizes: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """The part of each group in turn."""
    if len(sizes) > MANY_ROWS and sizes.max() == 1:  # then each part's turns are known beforehand
        turns = [(np.arange(int(share * len(sizes)) + len(shares)) + 0.5) / share for share in shares]
        part_of_turn = np.arange(len(shares)).repeat([*map(len, turns)])
        return part_of_turn[np.concatenate(turns).argsort(kind="stable")[: len(sizes)]]
    parts, filled = [], [0] * len(shares)
    for left, size in zip(range(len(sizes), 0, -1), sizes.tolist(), strict=True):
        fullness = [(count + size / 2) / share for count, share in zip(filled, shares, strict=True)]
        parts.append(filled.index(0) if left == filled.count(0) else fullness.index(min(fullness)))
        filled[parts[-1]] += size
    return np.array(parts)


def _split(*parts: np.ndarray) -> Split:
    return dict(zip(PARTS, parts, strict=True))
