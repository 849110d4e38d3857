"""Training with early stopping, for any model and task."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn

Metrics = dict[str, float]

HIGHER_IS_BETTER = {"accuracy"}


class Task(Protocol):
    """Data, and how a model is scored on it."""

    def losses(self, model: nn.Module) -> Iterator[Tensor]:
        """The loss of each training batch in one epoch."""

    def metrics(self, model: nn.Module, split: str) -> Metrics:
        """The model's scores on "train", "validation" or "test"."""


@dataclass(frozen=True)
class Schedule:
    """When training stops, and which weights it keeps.

    It stops after `epochs`, or after `patience` epochs in a row in which no `watched` validation metric matched its
    best. It keeps the weights of the last epoch in which they all did.
    """

    epochs: int
    patience: int
    watched: tuple[str, ...] = ("loss",)

    def __post_init__(self) -> None:
        if self.epochs < 1 or self.patience < 1:
            raise ValueError(f"epochs and patience must be at least 1, got {self.epochs} and {self.patience}")


def fit(
    model: nn.Module,
    task: Task,
    optimizer: torch.optim.Optimizer,
    schedule: Schedule,
    on_epoch: Callable[[Metrics], object] = lambda validation: None,
) -> int:
    """Train `model`, leave it with its best weights, and return the number of epochs that ran."""
    best = dict.fromkeys(schedule.watched, math.inf)
    best_weights, last_progress = None, 0
    for epoch in range(1, schedule.epochs + 1):
        model.train()
        for loss in task.losses(model):
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

        validation = evaluate(model, task, "validation")
        on_epoch(validation)
        costs = {name: -validation[name] if name in HIGHER_IS_BETTER else validation[name] for name in best}
        matched = {name: cost for name, cost in costs.items() if cost <= best[name]}
        best.update(matched)
        if len(matched) == len(best):
            best_weights = {name: weight.clone() for name, weight in model.state_dict().items()}
        if matched:
            last_progress = epoch
        elif epoch - last_progress >= schedule.patience:
            break
    if best_weights is None:
        raise FloatingPointError(f"training diverged: expected finite validation metrics, got {validation}")
    model.load_state_dict(best_weights)
    return epoch


def evaluate(model: nn.Module, task: Task, split: str) -> Metrics:
    """Score `model` on one split, leaving it in evaluation mode."""
    model.eval()
    with torch.no_grad():
        return task.metrics(model, split)
