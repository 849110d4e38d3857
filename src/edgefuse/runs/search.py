"""Trying a few networks on the validation rows, within a time budget."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from torch import nn

from edgefuse.runs.notes import log
from edgefuse.training import History, Recipe, ranks
from edgefuse.training.checkpoints import Checkpoint
from edgefuse.training.progress import HIGHER_IS_BETTER

SECONDS = 180.0  # the default budget
SHARE_OF_ONE = 0.6  # of the time that is left, if other networks are yet to be tried
TIMED_EPOCHS = 3  # after the first, which compiles. The quickest of them counts
LEAST_SHARE_OF_EPOCHS = 0.2  # with time for fewer, a network isn't worth trying

Watcher = Callable[[History], None]  # is called after each epoch
Train = Callable[[str, Recipe, Path, Watcher | None], tuple[nn.Module, History]]  # from a name, with a checkpoint


@dataclass(frozen=True, eq=False)
class Trial:
    name: str
    recipe: Recipe
    model: nn.Module
    history: History

    @property
    def metric(self) -> str:
        return self.recipe.schedule.watched[-1]

    @property
    def scores(self) -> dict[str, float]:
        return self.history.validation[self.history.kept - 1]

    @property
    def cost(self) -> tuple[float, float]:
        """Lower for a better network, by its metric and then by the loss."""
        cost = self.scores[self.metric] * (-1 if self.metric.startswith(HIGHER_IS_BETTER) else 1)
        return math.inf if math.isnan(cost) else cost, self.scores["loss"]


class _TooSlow(Exception):
    """There is time for only so many `epochs`. It is better to begin again with those, so that the rate can fall."""

    def __init__(self, epochs: int) -> None:
        self.epochs = epochs


@dataclass
class Search:
    """The first candidate is always trained. Unless `keeps_epochs`, each gets only the epochs that fit."""

    train: Train
    checkpoint: Callable[[str], Path]  # from a stage's name
    seconds: float
    keeps_epochs: bool
    start: float = field(default_factory=time.perf_counter)
    trials: list[Trial] = field(default_factory=list)

    def best_of(self, candidates: Mapping[str, Recipe]) -> tuple[Trial, list[dict[str, Any]]]:
        """The one that does best on the validation rows, and an account of all that were tried."""
        for position, (name, recipe) in enumerate(candidates.items(), 1):
            self._try(name, recipe, self.checkpoint(f"-try-{position}"), is_last=position == len(candidates))
        if skipped := [name for name in candidates if name not in [trial.name for trial in self.trials]]:
            log.warning(f"The --time-budget left no time to try: {'; '.join(skipped)}.")
        best = min(self.trials, key=lambda trial: trial.cost)
        return best, [
            {"name": trial.name, "chosen": trial is best, "metric": best.metric, "score": trial.scores[best.metric]}
            for trial in self.trials
        ]

    def _try(self, name: str, recipe: Recipe, checkpoint: Path, is_last: bool) -> None:
        epochs, resumed = recipe.schedule.epochs, ranks.from_first(partial(_planned_epochs, checkpoint))
        if self.trials and not resumed and self._seconds_left() <= 0:
            return
        pacer = None if resumed or self.keeps_epochs else self._pacer(epochs, 1 if is_last else SHARE_OF_ONE)
        try:
            recipe = recipe.lasting(resumed or epochs)
            self.trials.append(Trial(name, recipe, *self.train(name, recipe, checkpoint, pacer)))
        except _TooSlow as slow:
            ranks.from_first(partial(checkpoint.unlink, missing_ok=True))
            if not self.trials or slow.epochs >= LEAST_SHARE_OF_EPOCHS * epochs:
                log.warning(f"To keep to --time-budget, {name!r} trains for {slow.epochs} of {epochs} epochs.")
                recipe = recipe.lasting(slow.epochs)
                self.trials.append(Trial(name, recipe, *self.train(name, recipe, checkpoint, None)))

    def _seconds_left(self) -> float:
        """The same in every process."""
        return ranks.from_first(lambda: self.seconds - (time.perf_counter() - self.start))

    def _pacer(self, epochs: int, share: float) -> Watcher:
        """It raises `_TooSlow` early on if `epochs` wouldn't fit in that `share` of the time that is left."""
        ends: list[float] = []

        def check(history: History) -> None:
            ends.append(time.perf_counter())
            if history.epochs == 1 + TIMED_EPOCHS:
                pace = ranks.from_first(lambda: min(end - start for start, end in pairwise(ends)))
                if (possible := self._seconds_left() * share / pace) < epochs - history.epochs:
                    raise _TooSlow(max(int(possible), history.epochs))

        return check


def _planned_epochs(checkpoint: Path) -> int | None:
    return state["plan"]["epochs"] if (state := Checkpoint(checkpoint).read()) else None
