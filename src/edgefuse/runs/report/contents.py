"""What a report is made from. Every string is shown as text."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from edgefuse.training.progress import History, Metrics


@dataclass(frozen=True, eq=False)
class Outcome:
    """One target on the test rows. Its values are numbers, or positions in `classes`."""

    name: str
    actual: np.ndarray  # NaN for a gap
    predicted: np.ndarray
    classes: Sequence[str] = ()
    confidence: np.ndarray | None = None  # the probability of the predicted class
    scores: Metrics = field(default_factory=dict)

    @property
    def known(self) -> np.ndarray:
        return np.flatnonzero(~np.isnan(self.actual))


@dataclass(frozen=True, eq=False)
class Attention:
    """A weight for each word in reading order or, with `smiles`, for each atom in RDKit's order."""

    tokens: Sequence[str]
    weights: Sequence[float] | np.ndarray
    smiles: str | None = None


@dataclass(frozen=True, eq=False)
class Report:
    title: str
    facts: Mapping[str, object] = field(default_factory=dict)  # the model, the files, the split...
    scores: Mapping[str, Metrics] = field(default_factory=dict)  # of "test", and of any other split
    baseline: Metrics = field(default_factory=dict)  # on the test rows
    baseline_name: str = ""
    histories: Sequence[History] = ()  # of each fold or member of an ensemble
    outcomes: Sequence[Outcome] = ()
    ids: Sequence[object] | np.ndarray = ()  # of the test rows
    inputs: Sequence[str] | np.ndarray = ()  # their SMILES or texts, if any
    left_out: Sequence[tuple[object, str]] = ()  # where, and why
    notes: Sequence[str] = ()
    explain: Callable[[list[int]], Sequence[Attention]] | None = None  # for a few test rows, by position
