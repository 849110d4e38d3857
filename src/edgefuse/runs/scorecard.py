"""All the scores of a run, as result.json has them: for each target and over them all, for the run and its members."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edgefuse.runs.positives import from_likeliest_down
from edgefuse.runs.problem import Problem
from edgefuse.runs.score_names import comparable
from edgefuse.runs.scoring import Scored, Scorer
from edgefuse.runs.settings import Settings
from edgefuse.runs.trainer import FoldResult
from edgefuse.training import Metrics
from edgefuse.training.objectives import summarise
from edgefuse.training.scores import log_odds

LIST_LENGTHS = (10, 100, 1000)  # for precision at k
HELD_OUT = ("validation", "test")
FEWEST_ROWS = 10  # for an interval: fewer tell too little of how rows vary


class Scorecard:
    """Its tables are keyed by a target's name, or by None for the mean over the targets, as `Scorer` gives them."""

    def __init__(self, problem: Problem, results: Sequence[FoldResult], settings: Settings) -> None:
        self.problem, self.results = problem, results
        self.scorer = scorer = Scorer(problem, only_ranks=problem.kind.draws_negatives)
        parts = [part for part in HELD_OUT if part in results[0].forecasts]
        scored = {part: self._scored(part, [result.forecasts[part].mean for result in results]) for part in parts}
        if "test" in parts:
            scored["baseline"] = self._scored("test", [result.baseline for result in results])
        self.scores = {part: scorer.scores(folds) for part, folds in scored.items()}
        tested = np.unique(np.concatenate([split["test"] for split in problem.splits]))
        self.test_rows = (~problem.values[tested].isnan()).sum(0).tolist()  # with a value, for each target
        self.intervals = scorer.intervals(scored["test"], settings.seed) if max(self.test_rows) >= FEWEST_ROWS else {}
        self.folds = [scorer.scores([fold])[None] for fold in scored.get("test", ())] if len(results) > 1 else []
        names = list(results[0].forecasts["validation"].members)
        self.members = {name: {part: self._of_member(name, part) for part in parts} for name in names}

    def overall(self, first: Sequence[str]) -> dict[str, Any]:
        """The means over the targets, with the scores named `first` leading."""

        def ordered(scores: Metrics) -> Metrics:
            return {name: scores[name] for name in (*first, *scores) if name in scores}

        found: dict[str, Any] = {
            part: ordered(self._with_hits(self.scores.get(part, {}).get(None, {}), part, self.results))
            for part in (*HELD_OUT, "baseline")
        }
        found["interval"] = comparable(self.intervals.get(None, {}), len(self.problem.objective.targets))
        if self.folds:
            pairs = zip(self.folds, self.results, strict=True)
            tests = [ordered(self._with_hits(scores, "test", [result])) for scores, result in pairs]
            found |= {"test_std": ordered(summarise(tests, _deviation)), "folds": tests}
        return found | {"members": self._members(None, slice(None))}

    def of_target(self, index: int) -> dict[str, Any]:
        target = self.problem.objective.targets[index]
        found: dict[str, Any] = {
            "classes": list(target.classes),
            "rows": self.test_rows[index],
            **{part: self.scores.get(part, {}).get(target.name, {}) for part in (*HELD_OUT, "baseline")},
            "interval": self.intervals.get(target.name, {}) if self.test_rows[index] >= FEWEST_ROWS else {},
            "members": self._members(target.name, slice(index, index + 1)),
        }
        if target.width == 2 and not self.scorer.only_ranks:
            threshold = self.results[0].fold.objective.targets[index].threshold
            found |= {"positive": target.classes[target.positive], "threshold": threshold}
            if self.problem.ranks_positives:
                found |= {
                    "threshold_was_chosen": threshold != target.threshold,
                    "precision_at": self._precision_at(index),
                }
        if not target.classes:
            found |= {"log": target.log} | self._coverage(index)
        return found

    def _scored(self, part: str, predicted: Sequence[Tensor | None]) -> list[Scored]:
        folds = zip(self.problem.splits, predicted, self.results, strict=True)
        return [Scored(split[part], rows, result.fold.objective) for split, rows, result in folds if rows is not None]

    def _of_member(self, name: str, part: str) -> dict[str | None, Metrics]:
        return self.scorer.scores(self._scored(part, [fold.forecasts[part].members[name] for fold in self.results]))

    def _members(self, target: str | None, positions: slice) -> dict[str, dict[str, Any]]:
        return {
            name: {
                "weight": fmean(weight for result in self.results for weight in result.fold.weights[name][positions]),
                **{part: scores.get(part, {}).get(target, {}) for part in HELD_OUT},
            }
            for name, scores in self.members.items()
        }

    def _with_hits(self, scores: Metrics, part: str, results: Sequence[FoldResult]) -> Metrics:
        """With any scores that only the task knows, such as Hits@k for links."""
        of_task = summarise([result.scores[part] for result in results])
        return scores | {name: value for name, value in of_task.items() if name.startswith("hits")}

    def _precision_at(self, index: int) -> dict[str, float]:
        """The share of positives among the k likeliest test rows, over the folds. A tie counts by its share."""
        target, folds = self.problem.objective.targets[index], []
        for result, split in zip(self.results, self.problem.splits, strict=True):
            if forecast := result.forecasts.get("test"):
                actual = self.problem.values[split["test"], index].numpy()
                probabilities = list(self.problem.objective.by_target(forecast.mean))[index][1].numpy()
                odds, actual = log_odds(probabilities, target.positive)[~np.isnan(actual)], actual[~np.isnan(actual)]
                _, listed, positives = from_likeliest_down(odds, actual == target.positive)
                found = np.interp(LIST_LENGTHS, np.append(0, listed), np.append(0, positives))
                folds.append(
                    {str(k): float(hits / k) for k, hits in zip(LIST_LENGTHS, found, strict=True) if k <= len(odds)}
                )
        return summarise(folds)

    def _coverage(self, index: int) -> dict[str, float]:
        """The share of the test values, bounds aside, that lie in their prediction intervals."""
        is_inside = []
        for result, split in zip(self.results, self.problem.splits, strict=True):
            forecast, rows = result.forecasts.get("test"), split["test"]
            if forecast is not None and forecast.lower is not None and forecast.upper is not None:
                actual = self.problem.values[rows, index]
                is_exact = ~actual.isnan() & (self.problem.bounds[rows, index] == 0)
                is_inside.append(
                    ((forecast.lower[:, index] <= actual) & (actual <= forecast.upper[:, index]))[is_exact]
                )
        return {"coverage": float(torch.cat(is_inside).double().mean())} if sum(map(len, is_inside)) else {}


def _deviation(values: list[float]) -> float:
    return stdev(values) if len(values) > 1 else 0.0
