"""The settings with which each model's paper trained it."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from edgefuse.models import GAT, GCN
from edgefuse.training.loop import Schedule


@dataclass(frozen=True)
class Recipe:
    model: Callable[..., nn.Module]  # from the widths of its inputs and its output
    schedule: Schedule
    learning_rate: float
    l2: float = 0.0  # adds l2/2 Σ w² to the loss
    l2_prefix: str = ""  # for the parameters whose names start with this
    batch_size: int = 1  # graphs

    def optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        by_decay = defaultdict(list)  # a step costs time for each group
        for name, parameter in model.named_parameters():
            by_decay[self.l2 if name.startswith(self.l2_prefix) else 0.0].append(parameter)
        groups = [{"params": parameters, "weight_decay": decay} for decay, parameters in by_decay.items()]
        return torch.optim.Adam(groups, lr=self.learning_rate, fused=True)


RECIPES = {
    "gcn": Recipe(GCN, Schedule(epochs=200, patience=10), learning_rate=0.01, l2=5e-4, l2_prefix="hidden."),
    "gat": Recipe(GAT, Schedule(epochs=1000, patience=100, watched=("loss", "accuracy")), learning_rate=0.005, l2=5e-4),
}
