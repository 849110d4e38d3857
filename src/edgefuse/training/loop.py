"""Training with early stopping, for any model and task."""

import math
from collections.abc import Callable, Iterator, Sized
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn

from edgefuse.training.rates import Rate

Metrics = dict[str, float]

HIGHER_IS_BETTER = {"accuracy"}


class Task(Protocol):
    """Data, and how a model is scored on it. A task with a length has that many batches in an epoch."""

    def losses(self, model: nn.Module) -> Iterator[Tensor]:
        """The loss of each training batch in one epoch."""

    def metrics(self, model: nn.Module, split: str) -> Metrics:
        """The model's scores on "train", "validation" or "test"."""


@dataclass(frozen=True)
class Schedule:
    """How large the steps are, when training stops, and which weights it keeps.

    It stops after `epochs`, or after `patience` epochs in a row in which no `watched` validation metric matched its
    best. It keeps the weights of the last epoch in which they all did.
    """

    epochs: int
    patience: int | None = None
    watched: tuple[str, ...] = ("loss",)
    rate: Rate | None = None  # scales the optimizer's learning rates
    max_gradient_norm: float | None = None

    def __post_init__(self) -> None:
        if self.epochs < 1 or (self.patience is not None and self.patience < 1):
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
        _train_epoch(model, task, optimizer, schedule, epoch)
        validation = evaluate(model, task, "validation")
        on_epoch(validation)
        costs = {name: -validation[name] if name in HIGHER_IS_BETTER else validation[name] for name in best}
        matched = {name: cost for name, cost in costs.items() if cost <= best[name]}
        best.update(matched)
        if len(matched) == len(best):
            best_weights = {name: weight.clone() for name, weight in model.state_dict().items()}
        if matched:
            last_progress = epoch
        elif schedule.patience and epoch - last_progress >= schedule.patience:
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


def _train_epoch(
    model: nn.Module, task: Task, optimizer: torch.optim.Optimizer, schedule: Schedule, epoch: int
) -> None:
    model.train()
    batches = len(task) if isinstance(task, Sized) else math.inf
    for batch, loss in enumerate(task.losses(model)):
        optimizer.zero_grad()
        loss.backward()
        if schedule.max_gradient_norm is not None:
            nn.utils.clip_grad_norm_(model.parameters(), schedule.max_gradient_norm, foreach=True)
        if schedule.rate is None:
            optimizer.step()
        else:
            _scaled_step(optimizer, schedule.rate((epoch - 1 + batch / batches) / schedule.epochs))


def _scaled_step(optimizer: torch.optim.Optimizer, factor: float) -> None:
    """Scales the learning rates for this step alone, so that the optimizer can serve another run."""
    rates = [group["lr"] for group in optimizer.param_groups]
    for group, rate in zip(optimizer.param_groups, rates, strict=True):
        group["lr"] = rate * factor
    optimizer.step()
    for group, rate in zip(optimizer.param_groups, rates, strict=True):
        group["lr"] = rate
