"""Training a run's models: in every fold, its networks and its cheap members."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from edgefuse.runs.earlier import Earlier, record_of_learning, target_currencies
from edgefuse.runs.folder import checkpoint_file
from edgefuse.runs.forecasts import Forecast
from edgefuse.runs.held_out import fit_committee
from edgefuse.runs.kind import Fitted
from edgefuse.runs.notes import log
from edgefuse.runs.positives import with_best_thresholds
from edgefuse.runs.problem import Problem
from edgefuse.runs.progress import progress_bar
from edgefuse.runs.rare_classes import rare_classes
from edgefuse.runs.search import SECONDS, Search, Watcher
from edgefuse.runs.settings import Settings
from edgefuse.runs.splits import Split
from edgefuse.runs.trained import Fold, model_fields, stacked
from edgefuse.training import History, Metrics, Recipe, Schedule, Supervised, WarmCosine, evaluate, fit, ranks
from edgefuse.training.checkpoints import Checkpoint, State

# Once the validation rows have chosen the weights, a network trains on them too: for this share of the epochs that it
# kept, and at this share of its learning rates.
LAST_EPOCHS, LAST_RATE = 0.15, 0.3


@dataclass(frozen=True, eq=False)
class FoldResult:
    """The predictions and scores of one fold's models. Without test rows, "test" and "baseline" are empty."""

    fold: Fold
    histories: list[History]  # of its networks
    forecasts: dict[str, Forecast]  # for "validation", from before any model learned those rows, and for "test"
    baseline: Tensor | None  # its predictions of the test rows
    scores: dict[str, Metrics]  # on each of those parts, and of the "baseline"
    baseline_name: str
    tried: list[dict[str, Any]]  # the networks among which it chose, with their validation scores


def chosen_classes(results: Sequence[FoldResult], part: str) -> Tensor:
    """[rows of each fold in turn, targets], each by its fold's own thresholds."""
    by_fold = (result.fold.objective.by_target(result.forecasts[part].mean) for result in results)
    return torch.cat([torch.stack([target.choose(columns) for target, columns in fold], 1) for fold in by_fold])


@dataclass(frozen=True)
class Trainer:
    problem: Problem
    settings: Settings
    recipe: Recipe
    earlier: Earlier | None
    device: torch.device
    folder: Path
    title: str | None  # of the progress bar, if there is one

    def results(self) -> Iterator[FoldResult]:
        numbers, size = count(), self.settings.networks(self.problem.kind)
        return (self._train_fold(fold, list(islice(numbers, size))) for fold in range(len(self.problem.splits)))

    def _train_fold(self, index: int, numbers: list[int]) -> FoldResult:
        split = self.problem.splits[index]
        problem, kind, recipe = self.problem, self.problem.kind, self.recipe.for_rows(len(split["train"]))
        fitted, members = self._fit_inputs(split), self.settings.members(kind)
        feed = kind.feed(problem.examples, fitted, self.device)
        options: dict[str, Any] = {"batch_size": recipe.batch_size, "device": self.device}
        bounds = problem.bounds if problem.bounds.any() else None
        options["ranks_positives"] = problem.ranks_positives
        options |= {"log_rates": problem.log_rates[index]} if problem.log_rates else {}
        task = kind.task(feed, problem.objective, problem.values, split, bounds=bounds, **options)
        recipe, trained, tried = _with_suitable_scores(recipe, task), [], list[dict[str, Any]]()
        if numbers and (candidates := self.settings.candidates(kind, fitted)):
            suited = (_with_suitable_scores(each.for_rows(len(split["train"])), task) for each in candidates.values())
            best, tried = self._search(task, fitted, numbers[0]).best_of(dict(zip(candidates, suited, strict=True)))
            recipe, trained = best.recipe, [(best.model, best.history)]
            fitted = fitted | {"network": model_fields(recipe.model)}
        for number in numbers[len(trained) :]:
            trained.append(self._train_network(task, recipe, fitted, number, checkpoint_file(self.folder, number)))
        models, histories = [model for model, _ in trained], [history for _, history in trained]

        def networks_on(part: str) -> Tensor:
            return stacked([task.predict(model, part) for model in models], len(split[part]), task.objective)

        committee, validation, description = fit_committee(
            problem,
            split,
            fitted,
            task.objective,
            networks_on("validation"),
            members=members,
            earlier=self.earlier,
            seed=self.settings.seed,
            shows_progress=self.title is not None,
        )
        if members and not kind.is_one_graph:  # a graph's published scores, and its threshold, need those rows unseen
            for number, (model, history) in zip(numbers, trained, strict=True):
                self._learn_validation_rows(model, task, recipe, history, number)

        forecasts, baseline, scores = {"validation": validation}, None, dict[str, Metrics](test={}, baseline={})
        if len(split["test"]):
            tested = None if description is None else description[split["test"]]
            forecasts["test"] = committee.forecast(task.objective, networks_on("test"), tested)
            baseline = task.baseline("test")
            scores["baseline"] = task.scores(baseline, "test")
        scores |= {part: task.scores(forecast.mean, part) for part, forecast in forecasts.items()}
        objective = task.objective
        if problem.ranks_positives and self.settings.threshold is None:
            objective = with_best_thresholds(objective, validation.mean, problem.values[split["validation"]])
        fold = Fold(objective, fitted, models, self.recipe.batch_size, committee)
        return FoldResult(fold, histories, forecasts, baseline, scores, task.baseline_name, tried)

    def _fit_inputs(self, split: Split) -> Fitted:
        kind, examples = self.problem.kind, self.problem.examples
        if self.earlier:
            fitted = kind.fit_like(examples, split["train"], self.earlier.fold.fitted)
        else:
            fitted = kind.fit(examples, split["train"], self.recipe.model)
        if not kind.members or kind.is_one_graph:
            return fitted
        keys, rows = kind.groups(examples, "random"), np.concatenate([split["train"], split["validation"]])
        learned = record_of_learning((keys[row] for row in rows), self.problem.objective, self.earlier)
        currencies = target_currencies(examples.table, self.problem.objective, self.earlier)
        return fitted | learned | {"target_currencies": currencies}

    def _search(self, task: Supervised, fitted: Fitted, number: int) -> Search:
        def train(name: str, recipe: Recipe, checkpoint: Path, watcher: Watcher | None) -> tuple[nn.Module, History]:
            return self._train_network(task, recipe, fitted, number, checkpoint, name=name, watcher=watcher)

        seconds = (self.settings.time_budget or SECONDS) / (len(self.problem.splits) * self.settings.ensemble)
        return Search(train, partial(checkpoint_file, self.folder, number), seconds, bool(self.settings.epochs))

    def _train_network(
        self, task: Supervised, recipe: Recipe, fitted: Fitted, number: int, checkpoint: Path, **options: Any
    ) -> tuple[nn.Module, History]:
        build, width = partial(self.problem.kind.build, recipe.model, fitted), task.objective.width
        self._check_checkpoint(checkpoint, partial(build, width), task, recipe.schedule)
        torch.manual_seed(self.settings.seed + number)
        model = build(width)
        if self.earlier:
            self.earlier.start(model, build(width + 1), task.objective, number)
        return model, self._fit(model.to(self.device), task, recipe, number, checkpoint, **options)

    def _learn_validation_rows(
        self, model: nn.Module, task: Supervised, recipe: Recipe, history: History, number: int
    ) -> None:
        """No row is left to choose an epoch by, so the rate falls to zero and the last is kept."""
        epochs = max(round(LAST_EPOCHS * history.kept), 1)
        schedule = replace(recipe.schedule, epochs=epochs, patience=None, watched=(), rate=WarmCosine())
        torch.manual_seed(self.settings.seed + number)
        optimizer, checkpoint = recipe.slowed(LAST_RATE).optimizer(model), checkpoint_file(self.folder, number, "-last")
        fit(model, task.with_validation_rows(), optimizer, schedule, checkpoint=checkpoint)

    def _fit(
        self,
        model: nn.Module,
        task: Supervised,
        recipe: Recipe,
        number: int,
        checkpoint: Path,
        *,
        name: str = "",
        watcher: Watcher | None = None,
    ) -> History:
        schedule, total = recipe.schedule, len(self.problem.splits) * self.settings.ensemble
        title = self.title if total == 1 or self.title is None else f"{self.title}, {number + 1} of {total}"
        with progress_bar(title and f"{title}: {name}" if name else title, schedule.epochs, "epochs") as bar:

            def show(history: History) -> None:
                metric = schedule.watched[-1]
                bar.set_postfix_str(f"validation {metric} {history.validation[-1][metric]:.4g}", refresh=False)
                bar.update(history.epochs - bar.n)
                if watcher:
                    watcher(history)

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


def _with_suitable_scores(recipe: Recipe, task: Supervised) -> Recipe:
    """The validation scores that choose the epoch must suit the task."""
    return replace(recipe, schedule=_suitable_schedule(recipe.schedule, task))


def _suitable_schedule(schedule: Schedule, task: Supervised) -> Schedule:
    objective = task.objective
    if task.ranks_positives:
        return replace(schedule, watched=("pr_auc",))
    if not all(target.classes for target in objective.targets):
        # In a squared error, one outlier would pick the epoch. And until a falling rate has come down, the errors swing
        # so that an early epoch may win by luck, to do worse than the last on other rows.
        watched = "mae" if len(objective.targets) == 1 else "error"
        return replace(schedule, watched=(watched,), unjudged=0.5 if schedule.rate else 0)
    seen = (task.values[task.rows(part)] for part in ("train", "validation"))
    if objective.task == "classification" and not rare_classes(objective, *seen):
        return schedule
    # Accuracy rewards a model for never predicting a rare class or label.
    return replace(schedule, watched=tuple(name for name in schedule.watched if name != "accuracy") or ("loss",))
