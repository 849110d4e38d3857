"""Training a run's models: every fold, and every member of its ensemble."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, islice
from pathlib import Path

import numpy as np
import torch
from torch import nn

from edgefuse.runs.attention import weighing_readouts
from edgefuse.runs.folder import checkpoint_file
from edgefuse.runs.notes import log
from edgefuse.runs.problem import Problem
from edgefuse.runs.progress import progress_bar
from edgefuse.runs.rare_classes import rare_classes
from edgefuse.runs.results import FoldResult
from edgefuse.runs.settings import Settings
from edgefuse.runs.splits import Split
from edgefuse.runs.trained import Fold
from edgefuse.training import History, Recipe, Schedule, Supervised, evaluate, fit, ranks
from edgefuse.training.checkpoints import Checkpoint, State


@dataclass(frozen=True)
class Trainer:
    problem: Problem
    settings: Settings
    recipe: Recipe
    device: torch.device
    folder: Path
    title: str | None  # of the progress bar, if there is one

    def results(self) -> Iterator[FoldResult]:
        numbers = count()
        return (self._train_fold(split, numbers) for split in self.problem.splits)

    def _train_fold(self, split: Split, numbers: Iterator[int]) -> FoldResult:
        problem, kind, recipe = self.problem, self.problem.kind, self.recipe.for_rows(len(split["train"]))
        fitted = kind.fit(problem.examples, split["train"], recipe.model)
        feed = kind.feed(problem.examples, fitted, self.device)
        options = {"batch_size": recipe.batch_size, "device": self.device}
        task = kind.task(feed, problem.objective, problem.values, split, **options)
        schedule = _with_suitable_scores(recipe.schedule, task)
        build = partial(kind.build, recipe.model, fitted, task.objective.width)
        models, histories = [], []
        for number in islice(numbers, self.settings.ensemble):
            self._check_checkpoint(checkpoint_file(self.folder, number), build, task, schedule)
            torch.manual_seed(self.settings.seed + number)
            models.append(build().to(self.device))
            histories.append(self._fit(models[-1], task, replace(recipe, schedule=schedule), number))
        explains = kind.shown(problem.examples, [0]) and weighing_readouts(models[0])
        return FoldResult.of(Fold(task.objective, fitted, models), task, histories, task.feed if explains else None)

    def _fit(self, model: nn.Module, task: Supervised, recipe: Recipe, number: int) -> History:
        schedule, total = recipe.schedule, len(self.problem.splits) * self.settings.ensemble
        title = self.title if total == 1 or self.title is None else f"{self.title}, {number + 1} of {total}"
        with progress_bar(title, schedule.epochs, "epochs") as bar:

            def show(history: History) -> None:
                metric = schedule.watched[-1]
                bar.set_postfix_str(f"validation {metric} {history.validation[-1][metric]:.4g}", refresh=False)
                bar.update(history.epochs - bar.n)

            checkpoint = checkpoint_file(self.folder, number)
            history = fit(model, task, recipe.optimizer(model), schedule, show, checkpoint=checkpoint)
            bar.total = bar.n = history.epochs  # stopping early is finishing
        return history

    def _check_checkpoint(
        self, file: Path, build: Callable[[], nn.Module], task: Supervised, schedule: Schedule
    ) -> None:
        """Notices what a plan can't: that the model's code, pretrained features or the reading of a file changed."""
        if (state := ranks.from_first(Checkpoint(file).read)) is None:
            return
        scores_alike = _gives_its_last_loss(state, build().to(self.device), task)
        if "data" in state["plan"]:
            if not scores_alike:
                cause = "its weights no longer give its validation loss, so the model's code or its inputs have changed"
                raise ValueError(f"can't resume from {file}: {cause}")
            return
        # It is from the first release. To go on with another split would test on rows that it trained on.
        watches_alike = state["plan"]["watched metrics"] == list(schedule.watched)
        if self.problem.has_moved_groups or not (scores_alike and watches_alike):
            log.warning(f"{file.name} is from a release that read, split or scored the data otherwise; it begins anew.")
            ranks.from_first(file.unlink)


def _gives_its_last_loss(state: State, model: nn.Module, task: Supervised) -> bool:
    try:
        model.load_state_dict(state["weights"])
    except RuntimeError:
        return False
    loss, again = (evaluate(model, task, "validation")["loss"] for _ in range(2))
    is_close = partial(np.isclose, loss, rtol=1e-3, atol=1e-5, equal_nan=True)  # another device rounds otherwise
    is_random = not is_close(again)
    return ranks.from_first(lambda: bool(is_random or is_close(state["history"]["validation"][-1]["loss"])))


def _with_suitable_scores(schedule: Schedule, task: Supervised) -> Schedule:
    """The validation scores that choose the epoch must suit the task."""
    objective = task.objective
    if objective.task == "regression" and len(objective.targets) == 1:
        return replace(schedule, watched=("mae",))  # in a squared error, one outlier would pick the epoch
    seen = (task.values[task.rows(part)] for part in ("train", "validation"))
    if objective.task == "classification" and not rare_classes(objective, *seen):
        return schedule
    # Accuracy can't judge numbers, and rewards a model for never predicting a rare class or label.
    return replace(schedule, watched=tuple(name for name in schedule.watched if name != "accuracy") or ("loss",))
