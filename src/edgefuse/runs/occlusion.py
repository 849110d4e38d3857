"""What each atom or word does to a prediction: how the prediction changes when that part alone is taken away.

This needs only the run's predictions, so it explains the combination of its models, whatever they are.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby, islice

import numpy as np
import torch
from torch import Tensor

from edgefuse.runs.forecasts import Forecast
from edgefuse.runs.kind import Examples, Fitted, Kind
from edgefuse.runs.parts import Parts, parts_of
from edgefuse.training import Objective, Target
from edgefuse.training.scores import log_odds

VARIANTS_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class Explanation:
    """Of one target, for one row."""

    target: Target
    predicted: np.ndarray  # [width], for the row as it is
    variants: np.ndarray  # [variants, width]; NaN for one that couldn't be predicted
    part_of_variant: np.ndarray
    num_parts: int

    @property
    def likeliest(self) -> int | None:
        """The predicted class; None for a number."""
        return int(self.predicted.argmax()) if self.target.classes else None

    def effects(self, label: int | None) -> np.ndarray:
        """For each part: how much higher the number, or the log odds of the class `label`, is with it than without."""
        rows = np.vstack([self.predicted, self.variants])
        values = rows[:, 0] if label is None else log_odds(rows, label)
        known = np.isfinite(drops := values[0] - values[1:])
        parts = self.part_of_variant[known]
        counts = np.bincount(parts, minlength=self.num_parts)
        return np.bincount(parts, drops[known], self.num_parts) / np.where(counts, counts, np.nan)


@dataclass(frozen=True)
class Explainer:
    """Explains what `forecast` predicts for the `examples` of a `kind` that has atoms or words."""

    kind: Kind
    examples: Examples
    fitted: Fitted
    objective: Objective
    forecast: Callable[[Examples], Forecast]

    def parts(self, example: int) -> Parts:
        return parts_of(self.kind.inputs(self.examples, example))

    def explain(self, example: int, parts: Parts) -> list[Explanation]:
        """One for each target."""
        owners, predicted, count = [], [self._predicted(example, parts.whole[:1], 0)], len(parts.names)
        for position, own in groupby(range(count), parts.position):
            variants = ((part, variant) for part in own for variant in parts.without(part))
            while batch := list(islice(variants, VARIANTS_AT_ONCE)):
                owners += [part for part, _ in batch]
                predicted.append(self._predicted(example, [variant for _, variant in batch], position))
        return [
            Explanation(target, rows[0].numpy(), rows[1:].numpy(), np.array(owners, np.int64), count)
            for target, rows in self.objective.by_target(torch.cat(predicted))
        ]

    def _predicted(self, example: int, inputs: Sequence[object], position: int) -> Tensor:
        varied = self.kind.variants(self.examples, example, inputs, self.fitted, position)
        rows = torch.full((len(inputs), self.objective.width), torch.nan, dtype=torch.float64)
        return rows.index_copy_(0, torch.from_numpy(varied.rows), self.forecast(varied).mean)
