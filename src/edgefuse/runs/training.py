"""Training a run: every fold, and every member of its ensemble."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, fields
from itertools import count
from pathlib import Path
from typing import Any

import torch
from torch import nn
from tqdm import tqdm

from edgefuse.data.files import PathLike
from edgefuse.runs.attention import weighing_readouts
from edgefuse.runs.folder import Plan, checkpoint_file, claimed, default_folder, is_finished
from edgefuse.runs.kind import Kind
from edgefuse.runs.notes import collected_notes
from edgefuse.runs.outcomes import Outcome, summary, write_rows
from edgefuse.runs.problem import Problem, pose
from edgefuse.runs.report import write_report
from edgefuse.runs.reporting import report_on
from edgefuse.runs.settings import Settings, schedule_for, usable_device
from edgefuse.runs.splits import Split
from edgefuse.runs.trained import Fold, Run, load, save
from edgefuse.training import History, Recipe, Supervised, fit, ranks


def train(
    kind: Kind,
    *,
    out: PathLike | None = None,
    resume: bool = False,
    device: torch.device | str | None = None,
    progress: bool = False,
    **options: Any,
) -> Run | None:
    """Trains on `kind` with these `Settings`, scores the result, and stores it in the folder `out`.

    With `resume`, a run that broke off goes on, a finished one is returned, and a missing one begins. Of the processes
    that `torchrun` starts, the first writes the run and returns it, and the others return None.
    """
    settings, start = Settings(**options), time.perf_counter()
    name, recipe = settings.recipe(kind)
    with ExitStack() as stack:
        device = stack.enter_context(ranks.joined(usable_device(device)))
        notes, plan = stack.enter_context(collected_notes()), _plan(kind, settings, name, recipe)
        ranks.check_same(plan)
        stem = f"{kind.title().partition('.')[0]}-{name}"
        folder = Path(ranks.from_first(lambda: str(out or default_folder(stem, plan, resume)))).expanduser()
        if ranks.is_first():
            stack.enter_context(claimed(folder, plan, resume))
        if ranks.from_first(lambda: is_finished(folder)):
            return load(folder, recipe) if ranks.is_first() else None

        kind = kind.at(folder)
        problem = pose(kind, settings)
        title = f"{name.upper()} on {kind.title()}"
        trainer = _Trainer(problem, settings, recipe, device, folder, title if progress and ranks.is_first() else None)
        stack.enter_context(torch.random.fork_rng([]))
        outcomes = list(trainer.outcomes())
        if not ranks.is_first():
            return None

        facts = {"run": str(folder), "kind": kind.name, "data": kind.title(), "model": name, "seed": settings.seed}
        facts |= {"device": str(device), "seconds": round(time.perf_counter() - start, 2), "notes": notes}
        run = Run(folder, facts | summary(problem, outcomes), kind, [o.fold for o in outcomes], recipe.batch_size)
        write_rows(folder, problem, outcomes)
        write_report(report_on(problem, outcomes, run.result), folder / "report.html")
        save(run, plan, recipe)
        return run


def _plan(kind: Kind, settings: Settings, name: str, recipe: Recipe) -> Plan:
    chosen = {field.name: getattr(settings, field.name) for field in fields(settings)}
    data = {"kind": kind.name, "options": kind.options(), "data": kind.checksum()}
    return data | chosen | {"model": name, "epochs": recipe.schedule.epochs}


@dataclass(frozen=True)
class _Trainer:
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
        problem, kind, recipe = self.problem, self.problem.kind, self.recipe
        fitted = kind.fit(problem.examples, split["train"], recipe.model)
        feed = kind.feed(problem.examples, fitted, self.device)
        batch_size = recipe.batch_size_for(len(split["train"]))
        task = kind.task(feed, problem.objective, problem.values, split, batch_size=batch_size, device=self.device)
        models, histories = [], []
        for _ in range(self.settings.ensemble):
            number = next(numbers)
            torch.manual_seed(self.settings.seed + number)
            models.append(kind.build(recipe.model, fitted, task.objective.width).to(self.device))
            histories.append(self._fit(models[-1], task, number))
        explains = kind.shown(problem.examples, [0]) and weighing_readouts(models[0])
        return Outcome.of(Fold(task.objective, fitted, models), task, histories, task.feed if explains else None)

    def _fit(self, model: nn.Module, task: Supervised, number: int) -> History:
        schedule = schedule_for(task.objective, self.recipe.schedule)
        total = len(self.problem.splits) * self.settings.ensemble
        title = self.title if total == 1 else f"{self.title}, {number + 1} of {total}"
        with tqdm(desc=title, total=schedule.epochs, unit="epoch", disable=self.title is None) as bar:

            def show(history: History) -> None:
                metric, score = next(iter(history.validation[-1].items()))
                bar.set_postfix_str(f"validation {metric} {score:.4g}", refresh=False)
                bar.update(history.epochs - bar.n)

            checkpoint = checkpoint_file(self.folder, number)
            history = fit(model, task, self.recipe.optimizer(model), schedule, show, checkpoint=checkpoint)
            bar.total = bar.n = history.epochs  # stopping early is finishing
        return history
