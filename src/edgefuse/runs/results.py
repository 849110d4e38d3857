"""How a run's models did: the scores, and the rows behind them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edgefuse.formats.files import excerpt
from edgefuse.formats.tables import write_table
from edgefuse.runs.columns import prediction_columns
from edgefuse.runs.notes import log
from edgefuse.runs.problem import Problem
from edgefuse.runs.rare_classes import leading_scores, rare_classes
from edgefuse.runs.storage import TESTED
from edgefuse.runs.trainer import FoldResult
from edgefuse.training import Metrics
from edgefuse.training.objectives import summarise

HELD_OUT = ("validation", "test")


def summary(problem: Problem, results: Sequence[FoldResult]) -> dict[str, Any]:
    """The part of result.json that tells of the rows and scores. Scores are means over the folds."""
    objective, lines = problem.objective, problem.examples.table.lines
    by_target = [
        _scores_by_target(problem, result.forecasts["test"].mean, split["test"])
        for result, split in zip(results, problem.splits, strict=True)
        if "test" in result.forecasts
    ]
    targets: dict[str, dict[str, Any]] = {
        t.name: {"classes": list(t.classes), "test": summarise([scores.get(t.name, {}) for scores in by_target])}
        for t in objective.targets
    }
    rare = _rare_class_counts(problem, results)
    for name, counts in rare.items():
        targets[name]["rare_class"] = counts
    order = leading_scores(objective) if rare else []

    def mean(scores: Sequence[Metrics], statistic: Callable[[list[float]], float] = fmean) -> Metrics:
        means = summarise(scores, statistic)
        return {name: means[name] for name in (*order, *means) if name in means}

    scores = {name: mean([result.scores[name] for result in results]) for name in (*HELD_OUT, "baseline")}
    tests = [mean([result.scores["test"]]) for result in results]
    return {
        "task": objective.task,
        "split": problem.split,
        "rows": {name: len(rows) for name, rows in problem.splits[0].items()},
        "ensemble": len(results[0].histories),
        "epochs": max((history.epochs for result in results for history in result.histories), default=0),
        "headline": next(iter(scores["test"] or scores["validation"])),
        **scores,
        **({"test_std": mean(tests, _deviation), "folds": tests} if len(tests) > 1 else {}),
        "targets": targets,
        "left_out": [{problem.kind.row_name: int(lines[row]), "reason": why} for row, why in problem.left_out.items()],
    }


def write_rows(folder: Path, problem: Problem, results: Sequence[FoldResult]) -> None:
    """The test rows with their predictions, and the rows that were left out with their reasons."""
    table = problem.examples.table
    if "test" in results[0].forecasts:
        with write_table(folder / TESTED) as out:
            for number, (result, split) in enumerate(zip(results, problem.splits, strict=True), 1):
                columns = prediction_columns(result.fold.objective, result.forecasts["test"])
                fold = {"fold": [str(number)] * len(split["test"])} if len(results) > 1 else {}
                out.write(columns | fold, beside=table.take(problem.examples.rows[split["test"]]))
    if problem.left_out:
        rows = table.take(np.array(list(problem.left_out)))
        with write_table(folder / "left_out.csv") as out:
            out.write({problem.kind.row_name: rows.lines, "reason": list(problem.left_out.values())}, beside=rows)


def _rare_class_counts(problem: Problem, results: Sequence[FoldResult]) -> dict[str, dict[str, Any]]:
    """For each target that has a rare class: its name, its rows among those scored, and how many of them were found."""
    part = "test" if "test" in results[0].forecasts else "validation"
    actual = problem.values[np.concatenate([split[part] for split in problem.splits])]
    predicted = torch.cat([result.forecasts[part].mean for result in results])
    rare = rare_classes(problem.objective, problem.values[problem.splits[0]["train"]], actual)
    counts: dict[str, dict[str, Any]] = {}
    for (target, probabilities), truth in zip(problem.objective.by_target(predicted), actual.T, strict=True):
        if (index := rare.get(target.name)) is not None:
            is_found = probabilities[truth == index].argmax(1) == index
            counts[target.name] = {"class": target.classes[index], "rows": len(is_found), "found": int(is_found.sum())}
    if counts:
        name, first = next(iter(counts.items()))
        which = (
            f"The class {excerpt(first['class'])} of {name!r} is" if len(counts) == 1 else f"{len(counts)} classes are"
        )
        found, rows = (sum(count[key] for count in counts.values()) for key in ("found", "rows"))
        outcome = f" The model found {found:,} of {rows:,} such {part} rows." if rows else ""
        log.warning(f"{which} rare, so accuracy says little.{outcome}")
    return counts


def _scores_by_target(problem: Problem, predicted: Tensor, rows: np.ndarray) -> dict[str, Metrics]:
    objective = problem.objective
    return objective.scores_by_target(
        predicted, objective.settled(predicted, problem.values[rows], problem.bounds[rows])
    )


def _deviation(values: list[float]) -> float:
    return stdev(values) if len(values) > 1 else 0.0
