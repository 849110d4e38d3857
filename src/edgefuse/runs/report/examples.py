"""Test rows worth looking at."""

from dataclasses import dataclass
from itertools import chain, zip_longest

import numpy as np

from edgefuse.runs.report.contents import Outcome, Report
from edgefuse.runs.report.shading import Highlight, highlight
from edgefuse.runs.score_names import BOUND_SIGNS, score_text

WORST, BEST = 15, 4


@dataclass(frozen=True)
class Example:
    row: int
    outcome: Outcome
    badness: float

    @property
    def key(self) -> tuple[int, str]:
        return self.row, self.outcome.name

    @property
    def numbers(self) -> list[str]:
        """The actual and the predicted number in the user's units, and the error, which for logarithms is a factor."""
        outcome, row = self.outcome, self.row
        values = np.array([outcome.actual[row], outcome.predicted[row], outcome.errors[row]], float)
        actual, predicted, error = map(score_text, (10**values if outcome.is_log else values).tolist())
        bound = "" if outcome.bounds is None else BOUND_SIGNS[outcome.bounds[row]]
        return [bound + actual, predicted, "×" * outcome.is_log + error]


def worst(report: Report) -> list[Example]:
    """The surest wrong classes and the largest errors. Targets take turns."""
    ranked = [_ranked(outcome, outcome.known, WORST, worst=True) for outcome in report.outcomes]
    return [example for example in _in_turns(ranked) if example.badness > 0][:WORST]


def best(report: Report) -> list[Example]:
    """The surest right classes and the smallest errors, of the first target. Classes take turns."""
    outcome = report.outcomes[0]
    if not outcome.classes:
        exact = outcome.known if outcome.bounds is None else outcome.known[outcome.bounds[outcome.known] == 0]
        return _ranked(outcome, exact, BEST, worst=False)
    right = np.flatnonzero(outcome.actual == outcome.predicted)
    by_class = [right[outcome.actual[right] == label] for label in np.unique(outcome.actual[right])[:BEST]]
    return _in_turns([_ranked(outcome, rows, BEST, worst=False) for rows in by_class])[:BEST]


def highlights(report: Report, *lists: list[Example]) -> dict[tuple[int, str], Highlight]:
    """The lists take turns, so that the first rows of each are explained."""
    keys = [example.key for example in chain(*zip_longest(*lists)) if example]
    shadings = report.explain(keys) if report.explain and keys else {}
    return {key: highlight(shading) for key, shading in shadings.items()}


def _ranked(outcome: Outcome, rows: np.ndarray, count: int, worst: bool) -> list[Example]:
    actual, predicted = outcome.actual[rows], outcome.predicted[rows]
    if outcome.classes:
        badness = np.where(actual == predicted, -1, 1) * (1 if outcome.confidence is None else outcome.confidence[rows])
    else:
        badness = np.nan_to_num(abs(outcome.errors[rows]), nan=np.inf) / ((len(rows) and actual.std()) or 1)
    order = np.argsort(-badness if worst else badness, kind="stable")[:count]
    return [Example(int(rows[i]), outcome, float(badness[i])) for i in order]


def _in_turns(lists: list[list[Example]]) -> list[Example]:
    turns = (sorted(filter(None, turn), key=lambda example: -example.badness) for turn in zip_longest(*lists))
    return [example for turn in turns for example in turn]
