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
from edgefuse.runs.score_names import score_text
from edgefuse.training import Objective, Target
from edgefuse.training.scores import log_odds

VARIANTS_AT_ONCE = 64


@dataclass(frozen=True, eq=False)
class Explanation:
    """Of one target, for one row."""

    target: Target
    predicted: np.ndarray  # [width], for the row as it is
    without: np.ndarray  # [parts, width], for the row without each part; NaN if nothing usable is left

    @property
    def predicted_class(self) -> int | None:
        """None for a number."""
        return int(self.target.choose(torch.from_numpy(self.predicted)[None])) if self.target.classes else None

    def in_words(self) -> tuple[int | None, str, str]:
        """The class whose log odds the effects are on, or None for a number; the prediction; and what they are on."""
        target = self.target
        if (label := self.predicted_class) is None:
            number = float(target.in_own_units(torch.tensor(self.predicted[0])))
            return None, score_text(number), f"log10 of {target.name}" if target.log else target.name
        predicted = f"{target.classes[label]!r}, with probability {self.predicted[label]:.0%}"
        label = target.positive if target.width == 2 else label
        return label, predicted, f"the log odds of {target.classes[label]!r}"

    def effects(self, label: int | None) -> np.ndarray:
        """For each part: how much higher the number, or the log odds of the class `label`, is with it than without."""
        rows = np.vstack([self.predicted, self.without])
        values = rows[:, 0] if label is None else log_odds(rows, label)
        return values[0] - values[1:]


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
        predicted = [self._predicted(example, parts.whole[:1], 0)]
        for position, own in groupby(range(len(parts.names)), parts.position):
            variants = map(parts.without, own)
            while batch := list(islice(variants, VARIANTS_AT_ONCE)):
                predicted.append(self._predicted(example, batch, position))
        by_target = self.objective.by_target(torch.cat(predicted))
        return [Explanation(target, rows[0].numpy(), rows[1:].numpy()) for target, rows in by_target]

    def _predicted(self, example: int, inputs: Sequence[object], position: int) -> Tensor:
        varied = self.kind.variants(self.examples, example, inputs, self.fitted, position)
        rows = torch.full((len(inputs), self.objective.width), torch.nan, dtype=torch.float64)
        return rows.index_copy_(0, torch.from_numpy(varied.rows), self.forecast(varied).mean)
