"""What calling a row positive at each of several probabilities would find."""

from dataclasses import dataclass

from edgefuse.runs.report.contents import Outcome

THRESHOLDS = (0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95)


@dataclass(frozen=True)
class Yield:
    threshold: float
    flagged: int  # rows above it
    found: int  # positives among those
    positives: int


def yields(outcome: Outcome) -> list[Yield]:
    """For a target with two classes and known confidences, and otherwise none."""
    if len(outcome.classes) != 2 or outcome.confidence is None:
        return []
    chances, is_positive = outcome.chances[outcome.known], outcome.actual[outcome.known] == outcome.positive
    return [
        Yield(threshold, (chances > threshold).sum(), is_positive[chances > threshold].sum(), is_positive.sum())
        for threshold in THRESHOLDS
    ]
