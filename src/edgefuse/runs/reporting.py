"""What a run's report shows."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from edgefuse.runs import report
from edgefuse.runs.attention import node_weights
from edgefuse.runs.problem import Problem
from edgefuse.runs.trainer import FoldResult


def report_on(problem: Problem, folds: Sequence[FoldResult], result: dict[str, Any]) -> report.Report:
    kind, examples = problem.kind, problem.examples
    tested = np.concatenate([split["test"] for split in problem.splits]).tolist()
    owners = [fold for fold, split in zip(folds, problem.splits, strict=True) for _ in split["test"]]
    explains = all(fold.feed is not None for fold in folds)
    return report.Report(
        title=f"{result['model'].upper()} on {result['data']}",
        facts=_facts(result),
        scores={name: result[name] for name in ("validation", "test") if result[name]},
        baseline=result["baseline"],
        baseline_name=folds[0].baseline_name,
        histories=[history for fold in folds for history in fold.histories],
        outcomes=_by_target(problem, folds, tested, result) if tested else (),
        ids=kind.ids(examples, tested),
        inputs=kind.shown(examples, tested),
        left_out=[(f"{kind.row_name} {row[kind.row_name]}", row["reason"]) for row in result["left_out"]],
        notes=result["notes"] + ["The file left_out.csv has every row that was left out."] * bool(result["left_out"]),
        explain=partial(_explain, problem, owners, tested) if explains and tested else None,
    )


def _facts(result: dict[str, Any]) -> dict[str, object]:
    rows = ", ".join(f"{count:,} {name}" for name, count in result["rows"].items())
    facts = {"Task": result["task"], "Split": result["split"], "Rows": rows, "Folds": len(result.get("folds", "1"))}
    return facts | {name.capitalize(): result[name] for name in ("ensemble", "seed", "device", "seconds")}


def _by_target(
    problem: Problem, folds: Sequence[FoldResult], tested: list[int], result: dict[str, Any]
) -> list[report.Outcome]:
    predicted, found = torch.cat([fold.forecasts["test"].mean for fold in folds]), []
    for (target, part), actual in zip(problem.objective.by_target(predicted), problem.values[tested].T, strict=True):
        most, chosen = (tensor.numpy() for tensor in part.max(1))
        given, confidence = (chosen, most) if target.classes else (most, None)
        scores = result["targets"][target.name]["test"]
        found.append(report.Outcome(target.name, actual.numpy(), given, target.classes, confidence, scores))
    return found


def _explain(
    problem: Problem, owners: list[FoldResult], tested: list[int], positions: list[int]
) -> list[report.Attention]:
    def explain(fold: FoldResult, example: int) -> report.Attention:
        assert fold.feed is not None
        return problem.kind.attention(problem.examples, example, node_weights(fold.fold.models, fold.feed, example))

    return [explain(owners[position], tested[position]) for position in positions]
