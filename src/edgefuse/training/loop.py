"""Training with early stopping and checkpoints, for any model and task, in one process or several."""

import math
import os
from collections.abc import Callable, Iterator, Sized
from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor, nn

from edgefuse.training import ranks
from edgefuse.training.adam import Adam
from edgefuse.training.checkpoints import Checkpoint, State
from edgefuse.training.progress import History, Metrics, Schedule
from edgefuse.training.sharing import average_gradients, joint_batch_norms
from edgefuse.training.tasks import Supervised

Optimizer = torch.optim.Optimizer | Adam


class Task(Protocol):
    """What `fit` trains on: any object with these two methods. Its `len`, if any, is the batches in an epoch."""

    def losses(self, model: nn.Module) -> Iterator[Tensor]:
        """The loss of each training batch in one epoch. Whatever is random comes from PyTorch's default generator."""

    def metrics(self, model: nn.Module, split: str) -> Metrics:
        """The model's scores on "train", "validation" or "test"."""


def fit(
    model: nn.Module,
    task: Task,
    optimizer: Optimizer,
    schedule: Schedule,
    on_epoch: Callable[[History], object] = lambda history: None,
    *,
    checkpoint: str | os.PathLike[str] | None = None,
) -> History:
    """Trains `model` on `task` for as long as `schedule` says, and leaves it with its best weights.

    `optimizer` is ours or any of PyTorch's. `on_epoch` gets the `History` after each epoch, which is also the result.
    Training goes on from the file `checkpoint` if that exists, and ends as if it had never been broken off. Of several
    processes, the first alone reads and writes it, and the others start from the first one's state.

    >>> cora = ef.data.load_cora()
    >>> task, model = ef.training.NodeClassification(cora), ef.models.GCN(1433, 7)
    >>> optimizer = ef.training.RECIPES["gcn"].optimizer(model)
    >>> ef.training.fit(model, task, optimizer, ef.training.Schedule(epochs=3)).epochs
    3
    >>> list(ef.training.evaluate(model, task, "test"))
    ['accuracy', 'loss']
    """
    training = _Training(model, optimizer, schedule, task.checksum() if isinstance(task, Supervised) else None)
    file = Checkpoint(checkpoint) if checkpoint is not None and ranks.is_first() else None
    if file and (state := file.read()):
        training.restore(state)
    if ranks.count() > 1:
        training.restore(ranks.from_first(training.state))
    with joint_batch_norms(model):
        while not training.history.finishes(schedule):
            training.run_epoch(task)
            on_epoch(training.history)
            if file:
                file.write_if_due(training.state)
    history = training.history
    if not history.kept or any(math.isnan(history.validation[history.kept - 1][name]) for name in schedule.watched):
        last = history.validation[-1]
        raise FloatingPointError(f"training diverged: expected finite validation metrics, got {last}")
    if file:
        file.write(training.state())
    model.load_state_dict(training.best_weights)
    return training.history


def evaluate(model: nn.Module, task: Task, split: str) -> Metrics:
    """The task's metrics, by name, on "train", "validation" or "test". `model` is left in evaluation mode."""
    model.eval()
    with torch.no_grad():
        return task.metrics(model, split)


@dataclass
class _Training:
    """All that one epoch leaves to the next."""

    model: nn.Module
    optimizer: Optimizer
    schedule: Schedule
    data_checksum: str | None
    history: History = field(default_factory=History)
    best_weights: State = field(default_factory=dict)

    def run_epoch(self, task: Task) -> None:
        losses = self._take_steps(task)
        validation = {name: float(score) for name, score in evaluate(self.model, task, "validation").items()}
        validation = ranks.from_first(lambda: validation)  # so that all stop together, however their machines round
        is_judged = self.history.epochs >= int(self.schedule.unjudged * self.schedule.epochs)
        self.history.record(float(torch.stack(losses).mean()), validation, self.schedule.watched if is_judged else ())
        if not is_judged:
            self.history.last_progress = self.history.epochs
        if self.history.kept == self.history.epochs:
            self.best_weights = {name: weight.clone() for name, weight in self.model.state_dict().items()}

    def _take_steps(self, task: Task) -> list[Tensor]:
        self.model.train()
        schedule, losses = self.schedule, []
        parameters = [p for group in self.optimizer.param_groups for p in group["params"] if p.requires_grad]
        batches = len(task) if isinstance(task, Sized) else math.inf
        for batch, loss in enumerate(task.losses(self.model)):
            self.optimizer.zero_grad()
            loss.backward()
            losses.append(loss.detach())
            if ranks.count() > 1:
                average_gradients(parameters)
            if schedule.max_gradient_norm is not None:
                nn.utils.clip_grad_norm_(parameters, schedule.max_gradient_norm, foreach=True)
            if schedule.rate is None:
                self.optimizer.step()
            else:
                _scaled_step(self.optimizer, schedule.rate((self.history.epochs + batch / batches) / schedule.epochs))
        if not losses:
            raise ValueError("the task gave no training batch")
        return losses

    def state(self) -> State:
        random = {"host": torch.get_rng_state()}
        if (device := self._device()).type != "cpu":
            random[device.type] = torch.get_device_module(device).get_rng_state(device)
        return {
            "plan": self._plan(),
            "weights": self.model.state_dict(),
            "best_weights": self.best_weights,
            "optimizer": self.optimizer.state_dict(),
            "history": vars(self.history),
            "random": random,
        }

    def restore(self, state: State) -> None:
        if changed := [name for name, value in self._plan().items() if state["plan"].get(name, value) != value]:
            raise ValueError(f"can't resume a training that differs in its {' and '.join(changed)}")
        self.model.load_state_dict(state["weights"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.history, self.best_weights = History(**state["history"]), state["best_weights"]
        torch.set_rng_state(state["random"]["host"])
        if (device := self._device()).type in state["random"]:
            torch.get_device_module(device).set_rng_state(state["random"][device.type], device)

    def _plan(self) -> State:
        return {
            "epochs": self.schedule.epochs,
            "watched metrics": list(self.schedule.watched),
            "model": {name: list(weight.shape) for name, weight in self.model.state_dict().items()},
            "optimizer": list(self.optimizer.state_dict()),
            "data": self.data_checksum,
        }

    def _device(self) -> torch.device:
        return next(self.model.parameters()).device


def _scaled_step(optimizer: Optimizer, factor: float) -> None:
    """Scales the learning rates for this step alone, so that the optimizer can serve another run."""
    rates = [group["lr"] for group in optimizer.param_groups]
    for group, rate in zip(optimizer.param_groups, rates, strict=True):
        group["lr"] = rate * factor
    try:
        optimizer.step()
    finally:  # also on Ctrl-C
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate
