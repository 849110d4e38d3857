"""When training stops, and how it has gone so far."""

import math
from dataclasses import dataclass, field

from edgefuse.training.rates import Rate

Metrics = dict[str, float]

# Also names that start so, as hits@50.
HIGHER_IS_BETTER = ("accuracy", "f1", "auc", "hits", "r2", "spearman", "pr_auc", "precision", "recall")


@dataclass(frozen=True)
class Schedule:
    """How large the steps are, when training stops, and which weights it keeps.

    It stops after `epochs`, or after `patience` epochs in a row in which no `watched` validation metric matched its
    best. It keeps the weights of the last epoch in which they all did. `rate` maps the share of the run that is done to
    a factor on the learning rates, as `WarmCosine` does, and gradients are clipped to `max_gradient_norm`.
    """

    epochs: int
    patience: int | None = None
    watched: tuple[str, ...] = ("loss",)
    rate: Rate | None = None
    max_gradient_norm: float | None = None
    unjudged: float = 0.0  # the share of the epochs, at the start, whose validation metrics don't count

    def __post_init__(self) -> None:
        if self.epochs < 1 or (self.patience is not None and self.patience < 1):
            raise ValueError(f"epochs and patience must be at least 1, got {self.epochs} and {self.patience}")


@dataclass
class History:
    """What `fit` returns: each epoch's mean training loss in `losses`, and its metrics in `validation`.

    `kept` is the epoch whose weights the model has, counted from 1. The other fields serve early stopping.
    """

    losses: list[float] = field(default_factory=list)
    validation: list[Metrics] = field(default_factory=list)
    kept: int = 0
    last_progress: int = 0  # the last epoch in which a watched metric matched its best
    least_costs: Metrics = field(default_factory=dict)

    @property
    def epochs(self) -> int:
        """How many have run."""
        return len(self.losses)

    def record(self, loss: float, validation: Metrics, watched: tuple[str, ...]) -> None:
        self.losses.append(loss)
        self.validation.append(validation)
        costs = {name: -validation[name] if name.startswith(HIGHER_IS_BETTER) else validation[name] for name in watched}
        matched = {name: cost for name, cost in costs.items() if cost <= self.least_costs.get(name, math.inf)}
        self.least_costs.update(matched)
        if matched:
            self.last_progress = self.epochs
        if len(matched) == len(costs):
            self.kept = self.epochs

    def finishes(self, schedule: Schedule) -> bool:
        return self.epochs >= schedule.epochs or self.epochs - self.last_progress >= (schedule.patience or math.inf)
