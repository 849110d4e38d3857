"""What a group-by would tell of each node's edges: their number, and their columns' means, extremes and sums."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edgefuse.runs.kinds.edge_features import EdgeFeaturiser

EDGES_AT_ONCE = 1 << 17
MOST_DEVIATIONS = 20.0


class EdgeSummaries:
    """Goes through edges in order, and keeps running totals for the node at one end of each.

    `nodes` has that end, and `values` the edges' rows of `featuriser.matrix`. `others` gives a slice of the edges
    `num_others` further numbers, such as the features at their other ends, which get a mean and a maximum.
    """

    def __init__(
        self,
        nodes: np.ndarray,
        num_nodes: int,
        values: np.ndarray,
        featuriser: EdgeFeaturiser,
        *,
        others: Callable[[slice], np.ndarray] | None = None,
    ) -> None:
        self._nodes, self._values, self._featuriser, self._others, self._done = nodes, values, featuriser, others, 0
        self._widths = [block.shape[1] for block in self._terms(slice(0))]
        self._totals = np.zeros((num_nodes, sum(self._widths)))

    def of(self, nodes: np.ndarray, stops: np.ndarray | None = None) -> np.ndarray:
        """[nodes, len(summary_names)], over each one's edges among the first `stops`, by default all.

        The stops must ascend, also from one call to the next.
        """
        from edgefuse.runs.kinds.compiled import add_edges

        stops = np.full(len(nodes), len(self._nodes)) if stops is None else stops
        answers, first, nodes = np.empty((len(nodes), self._totals.shape[1])), 0, nodes.astype(np.int64)
        while first < len(nodes):
            edges = slice(self._done, min(self._done + EDGES_AT_ONCE, int(stops[-1])))
            due = slice(first, int(stops.searchsorted(edges.stop, "right")))
            questions = {
                "stops": stops[due].astype(np.int64) - self._done,
                "asked": nodes[due],
                "answers": answers[due],
            }
            terms, ends = np.hstack(self._terms(edges), dtype=np.float32), self._nodes[edges].astype(np.int64)
            add_edges(self._totals, ends, terms, sum(self._widths[:5]), **questions)
            self._done, first = edges.stop, due.stop
        return self._finished(answers)

    def _terms(self, edges: slice) -> list[np.ndarray]:
        values = self._values[edges].astype(np.float32)
        numbers, sizes = values[:, : len(self._featuriser.numbers)], self._featuriser.sizes(values).clip(-1e30, 1e30)
        others = values[:, :0] if self._others is None else self._others(edges)
        sums = [np.ones((len(values), 1), np.float32), values, others, numbers**2, sizes]
        return [*sums, numbers, -numbers, others]

    def _finished(self, totals: np.ndarray) -> np.ndarray:
        count, values, others, squares, sizes, largest, negated, largest_others = np.split(
            totals, np.cumsum(self._widths[:-1]), axis=1
        )
        share, numbers = 1 / count.clip(1), squares.shape[1]
        spread = np.sqrt((squares * share - (values[:, :numbers] * share) ** 2).clip(0))
        columns = [np.log1p(count), values * share, largest, -negated, spread, np.arcsinh(sizes)]
        counts = np.log1p(values[:, numbers : self._featuriser.width])
        return np.hstack([*columns, counts, others * share, largest_others], dtype=np.float32)


def summary_names(featuriser: EdgeFeaturiser) -> list[str]:
    """What `EdgeSummaries.of` gives, but for the `others`."""
    numbers, categories = featuriser.numbers, featuriser.names[len(featuriser.numbers) : featuriser.width]
    means = [f"{'share with' if name in categories else 'mean'} {name}" for name in featuriser.names]
    more = [f"{what} {name}" for what in ("largest", "least", "spread of") for name in numbers]
    more += [f"total {name}" for name in featuriser.typical]
    return ["number", *means, *more, *(f"number with {name}" for name in categories)]


@dataclass(frozen=True)
class Scaler:
    """Standardises the `columns` of a matrix that vary in training, and drops the others. Runs store these fields."""

    columns: list[int]
    mean: list[float]
    scale: list[float]

    @classmethod
    def fit(cls, rows: np.ndarray) -> Scaler:
        mean, scale = rows.mean(0, np.float64), rows.std(0, np.float64)
        columns = np.flatnonzero(scale > 1e-5)
        return cls(columns.tolist(), mean[columns].tolist(), scale[columns].tolist())

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        scaled = (rows[:, self.columns] - np.array(self.mean, np.float32)) / np.array(self.scale, np.float32)
        return scaled.clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)
