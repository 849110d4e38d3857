"""Training a run's models: every fold, and every member of its ensemble."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import torch
from torch import nn
from tqdm import tqdm

from edgefuse.runs.attention import weighing_readouts
from edgefuse.runs.folder import checkpoint_file
from edgefuse.runs.outcomes import Outcome
from edgefuse.runs.problem import Problem
from edgefuse.runs.settings import Settings, schedule_for
from edgefuse.runs.splits import Split
from edgefuse.runs.trained import Fold
from edgefuse.training import History, Recipe, Supervised, fit


@dataclass(frozen=True)
class Trainer:
    problem: Problem
    settings: Settings
    recipe: Recipe
    device: torch.device
    folder: Path
    title: str | None  # of the progress bar, if there is one

    def outcomes(self) -> Iterator[Outcome]:
        numbers = count()
        return (self._train_fold(split, numbers) for split in self.problem.splits)

    def _train_fold(self, split: Split, numbers: Iterator[int]) -> Outcome:
        problem, kind, recipe = self.problem, self.problem.kind, self.recipe.for_rows(len(split["train"]))
        fitted = kind.fit(problem.examples, split["train"], recipe.model)
        feed = kind.feed(problem.examples, fitted, self.device)
        options = {"batch_size": recipe.batch_size, "device": self.device}
        task = kind.task(feed, problem.objective, problem.values, split, **options)
        models, histories = [], []
        for _ in range(self.settings.ensemble):
            number = next(numbers)
            torch.manual_seed(self.settings.seed + number)
            models.append(kind.build(recipe.model, fitted, task.objective.width).to(self.device))
            histories.append(self._fit(models[-1], task, recipe, number))
        explains = kind.shown(problem.examples, [0]) and weighing_readouts(models[0])
        return Outcome.of(Fold(task.objective, fitted, models), task, histories, task.feed if explains else None)

    def _fit(self, model: nn.Module, task: Supervised, recipe: Recipe, number: int) -> History:
        schedule = schedule_for(task.objective, recipe.schedule)
        total = len(self.problem.splits) * self.settings.ensemble
        title = self.title if total == 1 else f"{self.title}, {number + 1} of {total}"
        with tqdm(desc=title, total=schedule.epochs, unit="epoch", disable=self.title is None) as bar:

            def show(history: History) -> None:
                metric, score = next(iter(history.validation[-1].items()))
                bar.set_postfix_str(f"validation {metric} {score:.4g}", refresh=False)
                bar.update(history.epochs - bar.n)

            checkpoint = checkpoint_file(self.folder, number)
            history = fit(model, task, recipe.optimizer(model), schedule, show, checkpoint=checkpoint)
            bar.total = bar.n = history.epochs  # stopping early is finishing
        return history
