"""The settings with which each model is trained."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from torch import nn

from edgefuse.models import DMPNN, GAT, GCN, GIN, MPAD, GilmerMPNN, TextING
from edgefuse.training.adam import Adam
from edgefuse.training.muon import Muon
from edgefuse.training.progress import Schedule
from edgefuse.training.rates import Halving, WarmCosine

SMALLEST_BATCH = 8


@dataclass(frozen=True)
class Recipe:
    """A model and the settings to train it with, as in `RECIPES` and `GRAPH_RECIPES`.

    `model` makes the module from its widths, and `schedule` is for `fit`. The optimizer is Adam at `learning_rate`,
    or for the weight matrices Muon at the rate `muon`, if that is given. The loss gains `l2` / 2 Σ w² over the
    parameters whose names start with `l2_prefix`. A batch has `batch_size` rows, by default all; see `for_rows`.

    >>> recipe = ef.training.RECIPES["gcn"]
    >>> optimizer = recipe.optimizer(recipe.model(1433, 7))
    """

    model: Callable[..., nn.Module]
    schedule: Schedule
    learning_rate: float
    l2: float = 0.0
    l2_prefix: str = ""
    batch_size: int | None = None
    least_batches: int = 1  # in an epoch: few rows make smaller batches, so as to take enough steps
    muon: float | None = None

    def for_rows(self, rows: int) -> Self:
        """A copy whose batches cut `rows` into `least_batches`. With Muon the rates shrink too, by up to half."""
        size = max(SMALLEST_BATCH, rows // self.least_batches)
        if self.batch_size is None or self.least_batches == 1 or size >= self.batch_size:
            return self
        return replace(self.slowed(max(0.5, size / self.batch_size) if self.muon else 1), batch_size=size)

    def lasting(self, epochs: int) -> Self:
        """A copy that trains for at most so many `epochs`."""
        return replace(self, schedule=replace(self.schedule, epochs=epochs))

    def slowed(self, factor: float) -> Self:
        """A copy with its learning rates multiplied by `factor`."""
        return replace(self, learning_rate=self.learning_rate * factor, muon=self.muon and self.muon * factor)

    def optimizer(self, model: nn.Module) -> Adam:
        """`Adam` or `Muon` for the parameters of `model`."""
        by_decay = defaultdict(list)  # a step costs time for each group
        for name, parameter in model.named_parameters():
            by_decay[self.l2 if name.startswith(self.l2_prefix) else 0.0].append(parameter)
        groups = [{"params": parameters, "weight_decay": decay} for decay, parameters in by_decay.items()]
        return Adam(groups, self.learning_rate) if self.muon is None else Muon(groups, self.learning_rate, self.muon)


# For nodes, as in the papers.
RECIPES = {
    "gcn": Recipe(GCN, Schedule(epochs=200, patience=10), learning_rate=0.01, l2=5e-4, l2_prefix="hidden."),
    "gat": Recipe(GAT, Schedule(epochs=1000, patience=100, watched=("loss", "accuracy")), learning_rate=0.005, l2=5e-4),
}

# The papers train for hours. These settings take minutes on one core.
_BY_ACCURACY = partial(Schedule, watched=("accuracy",))
_SMALL_GILMER = partial(
    GilmerMPNN, hidden_feats=64, rounds=3, readout="gated", edge_hidden_feats=16, edge_layers=2, output_hidden_feats=128
)

GRAPH_RECIPES = {
    "gin": Recipe(GIN, _BY_ACCURACY(epochs=50, rate=Halving(5)), learning_rate=0.01, batch_size=32),
    "dmpnn": Recipe(
        partial(DMPNN, hidden_feats=128, readout="sum"),
        Schedule(epochs=80, rate=WarmCosine()),
        learning_rate=3e-3,
        batch_size=32,
    ),
    "gilmer": Recipe(
        _SMALL_GILMER, Schedule(epochs=30, rate=WarmCosine(), max_gradient_norm=4), learning_rate=2e-3, batch_size=32
    ),
    "texting": Recipe(TextING, _BY_ACCURACY(epochs=8, rate=WarmCosine()), learning_rate=3e-3, batch_size=64),
    "mpad": Recipe(MPAD, _BY_ACCURACY(epochs=8, rate=WarmCosine()), learning_rate=1e-3, batch_size=64),
}
