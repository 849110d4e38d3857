"""Which classes are taken for which, in space that doesn't grow with the square of their number."""

from dataclasses import dataclass

import numpy as np

from edgefuse.runs.report.contents import Outcome

MOST_CLASSES = 16  # in a matrix


@dataclass(frozen=True)
class ClassScore:
    name: str
    rows: int
    predicted: int
    right: int
    taken_for: str | None  # most often


@dataclass(frozen=True)
class Confusion:
    """`counts[actual][predicted]` for the classes in `names`. If some are `hidden`, a last row and column sum those."""

    names: list[str]
    counts: list[list[int]]
    hidden: int
    classes: list[ClassScore]  # the most mistaken first

    @classmethod
    def of(cls, outcome: Outcome) -> "Confusion":
        names, size, known = outcome.classes, len(outcome.classes), outcome.known
        actual, predicted = outcome.actual[known].astype(int), outcome.predicted[known].astype(int)
        wrong = actual != predicted
        rows, guesses, missed = (np.bincount(ids, minlength=size) for ids in (actual, predicted, actual[wrong]))
        order = np.lexsort((-guesses, -rows, -missed))
        shown = np.sort(order[:MOST_CLASSES])
        place = np.full(size, len(shown))
        place[shown] = range(len(shown))
        width = place.max() + 1
        counts = np.bincount(place[actual] * width + place[predicted], minlength=width**2).reshape(width, width)
        pairs, times = np.unique(actual[wrong] * size + predicted[wrong], return_counts=True)
        taken_for = {pair // size: names[pair % size] for pair in pairs[np.argsort(times, kind="stable")].tolist()}
        scores = [ClassScore(names[i], rows[i], guesses[i], rows[i] - missed[i], taken_for.get(i)) for i in order]
        return cls([names[i] for i in shown], counts.tolist(), size - len(shown), scores)
