"""What a report is made from. Every string is shown as text."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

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
    positive: int = 1  # of two classes, the one that is looked for
    bounds: np.ndarray | None = None  # -1 where the true number is below `actual`, and 1 where it is above
    is_log: bool = False  # whether the numbers are the log10 of the user's

    @property
    def known(self) -> np.ndarray:
        return np.flatnonzero(~np.isnan(self.actual))

    @property
    def chances(self) -> np.ndarray:
        """Of two classes with a `confidence`, the probability of the positive one."""
        assert self.confidence is not None
        return np.where(self.predicted == self.positive, self.confidence, 1 - self.confidence)

    @property
    def errors(self) -> np.ndarray:
        """Of numbers. A prediction on the right side of a bound has none."""
        errors = self.predicted - self.actual
        return errors if self.bounds is None else np.where(errors * self.bounds > 0, 0, errors)


@dataclass(frozen=True, eq=False)
class Shading:
    """An effect for each word in reading order or, with `smiles`, for each atom in the order that it is written."""

    words: Sequence[str]
    effects: Sequence[float] | np.ndarray
    smiles: str | None = None


@dataclass(frozen=True, eq=False)
class Report:
    title: str
    facts: Mapping[str, object] = field(default_factory=dict)  # the model, the files, the split...
    scores: Mapping[str, Metrics] = field(default_factory=dict)  # of "test", and of any other split
    intervals: Mapping[str, Sequence[float]] = field(default_factory=dict)  # of the test scores
    baseline: Metrics = field(default_factory=dict)  # on the test rows
    baseline_name: str = ""
    targets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # these three are as in result.json
    members: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    conflicts: Sequence[Mapping[str, Any]] = ()
    tried: Sequence[Mapping[str, Any]] = ()  # the networks among which the first fold chose
    overview: Mapping[str, str] = field(default_factory=dict)  # of the graph and its features
    histories: Sequence[History] = ()  # of each fold or member of an ensemble
    outcomes: Sequence[Outcome] = ()
    ids: Sequence[object] | np.ndarray = ()  # of the test rows
    inputs: Sequence[str] | np.ndarray = ()  # their SMILES or texts, if any
    left_out: Sequence[tuple[object, str]] = ()  # where, and why
    notes: Sequence[str] = ()
    # For pairs of a test row's position and a target's name. It may leave the later ones out, or unshaded.
    explain: Callable[[list[tuple[int, str]]], Mapping[tuple[int, str], Shading]] | None = None


@dataclass(frozen=True, eq=False)
class ExplainedRow:
    """Why one `target` is `predicted` as it is for the row with this `name`, as `explain` returns it.

    `effects` has a number for each word, or for each atom, named as "Cl7" by its place in `shading.smiles`. `measure`
    says in words what they change.
    """

    name: str
    target: str
    predicted: str
    measure: str
    effects: Mapping[str, float]  # NaN where the row is unusable without that part
    shading: Shading

    def strongest(self, count: int) -> list[tuple[str, float]]:
        """The atoms or words with the largest effects, up or down."""
        known = [(part, effect) for part, effect in self.effects.items() if not np.isnan(effect)]
        return sorted(known, key=lambda item: -abs(item[1]))[:count]


@dataclass(frozen=True)
class DrawnNode:
    name: str
    hops: int  # from the row's own nodes


@dataclass(frozen=True)
class DrawnEdge:
    source: int  # positions among the drawn nodes
    target: int
    effect: float | None  # None if it is drawn only to lead to another


@dataclass(frozen=True, eq=False)
class ExplainedNode:
    """As `ExplainedRow`, for a node or an edge of a graph.

    `effects` has "features", "neighbours" and "edges": for each, names with their effects, the strongest first.
    """

    name: str
    target: str
    predicted: str
    measure: str
    effects: Mapping[str, Sequence[tuple[str, float]]]
    nodes: Sequence[DrawnNode]
    edges: Sequence[DrawnEdge]  # those with an effect come first, as in `effects`
