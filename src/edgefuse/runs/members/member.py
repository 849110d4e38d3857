"""What a cheap model is given to learn from, and what it must offer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self, TypeVar

import numpy as np
import torch

from edgefuse.runs.members.description import Description
from edgefuse.training import Objective, Target

Job = TypeVar("Job")
Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Labels:
    """What is known of the training rows, and the order in which they are held out."""

    objective: Objective
    values: np.ndarray  # [rows, targets]: a class's index or a standardised number, and NaN for a gap
    bounds: np.ndarray  # [rows, targets]: -1 where the truth is below the value, 1 where it is above, and else 0
    fold_of_row: np.ndarray  # [rows]: from 0, the validation rows, or -1 for a row that is never held out
    seed: int
    is_by_date: bool = False  # then the validation rows are later than the others, and so harder than their folds

    @property
    def folds(self) -> range:
        return range(self.fold_of_row.max() + 1)

    def by_target(self) -> Iterator[tuple[Target, slice, np.ndarray]]:
        """Each target, its columns among a model's outputs, and its values."""
        return zip(self.objective.targets, output_columns(self.objective), self.values.T, strict=True)


class Model(ABC):
    """A fitted cheap model. It is a dataclass of arrays, sparse matrices and JSON's values, which is how it is stored.

    Its outputs are laid out as a network's are, [rows, width]: a standardised number, or a score for each class that is
    higher for a likelier one. They need not be calibrated.
    """

    @abstractmethod
    def outputs(self, description: Description) -> np.ndarray:
        """The outputs for new rows."""


class Member(Model):
    """A cheap model that a run can fit."""

    most_outputs: ClassVar[int]  # for more classes or targets it would no longer be cheap

    @classmethod
    @abstractmethod
    def fit(cls, description: Description, labels: Labels) -> tuple[Self, np.ndarray]:
        """The model of all rows, and each fold's outputs from a model of the other rows; NaN outside the folds."""


class Candidate(NamedTuple):
    """A cheap model that is to be weighed."""

    name: str
    model: Model
    held_out: np.ndarray  # [rows, width]: its outputs for rows that it didn't learn from, and NaN for the others


def output_columns(objective: Objective) -> list[slice]:
    ends = np.cumsum([target.width for target in objective.targets]).tolist()
    return [slice(end - target.width, end) for target, end in zip(objective.targets, ends, strict=True)]


def matching_targets(earlier: Objective, new: Objective) -> list[tuple[Target, slice, Target, slice]]:
    """For each `new` target that means what an `earlier` one does: that one, and itself, each with its columns."""

    def by_meaning(objective: Objective) -> dict[Hashable, tuple[Target, slice]]:
        pairs = zip(objective.targets, output_columns(objective), strict=True)
        return {(target.name.casefold(), tuple(target.classes), target.log): (target, own) for target, own in pairs}

    before = by_meaning(earlier)
    return [(*before[meaning], *own) for meaning, own in by_meaning(new).items() if meaning in before]


def in_threads(function: Callable[[Job], Result], jobs: Iterable[Job]) -> list[Result]:
    """Small fits gain more from a thread each than from sharing threads, and so give the same on any machine."""
    pool = ThreadPoolExecutor(torch.get_num_threads())
    try:
        return list(pool.map(function, jobs))
    finally:
        pool.shutdown(cancel_futures=True)  # so that Ctrl-C doesn't wait for them all
