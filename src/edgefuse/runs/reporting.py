"""What a run's report shows."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from edgefuse.runs import report
from edgefuse.runs.occlusion import Explainer
from edgefuse.runs.problem import Problem
from edgefuse.runs.row_names import row_place
from edgefuse.runs.score_names import comparable
from edgefuse.runs.trainer import FoldResult, chosen_classes

MOST_WORK = 8000  # for one report, as `Parts.work` counts it: about ten molecules or twenty sentences


def report_on(
    problem: Problem, folds: Sequence[FoldResult], result: dict[str, Any], device: torch.device
) -> report.Report:
    kind, examples = problem.kind, problem.examples
    tested = np.concatenate([split["test"] for split in problem.splits]).tolist()
    owners = [fold for fold, split in zip(folds, problem.splits, strict=True) for _ in split["test"]]
    inputs, shown = kind.shown(examples, tested), partial(comparable, targets=len(result["targets"]))
    return report.Report(
        title=f"{result['model'].upper()} on {result['data']}",
        facts=_facts(result, len(folds)),
        scores={part: shown(result[part]) for part in ("validation", "test")},
        intervals=result["interval"],
        baseline=result["baseline"],
        baseline_name=folds[0].baseline_name,
        targets=result["targets"],
        members=result["members"],
        tried=result["tried"],
        overview=result["overview"],
        conflicts=result["conflicts"],
        histories=[history for fold in folds for history in fold.histories],
        outcomes=_by_target(problem, folds, tested) if tested else (),
        ids=kind.ids(examples, tested),
        inputs=inputs,
        left_out=[(row_place(row), row["reason"]) for row in result["left_out"]],
        notes=result["notes"] + ["The file left_out.csv has every row that was left out."] * bool(result["left_out"]),
        explain=partial(_explain, problem, owners, tested, device) if inputs else None,
    )


def _facts(result: dict[str, Any], folds: int) -> dict[str, object]:
    rows = ", ".join(f"{count:,} {name}" for name, count in result["rows"].items())
    facts = {"Task": result["task"], "Split": result["split"], "Rows": rows, "Folds": folds}
    return facts | {name.capitalize(): result[name] for name in ("ensemble", "seed", "device", "seconds")}


def _by_target(problem: Problem, folds: Sequence[FoldResult], tested: list[int]) -> list[report.Outcome]:
    predicted, found = torch.cat([fold.forecasts["test"].mean for fold in folds]), []
    classes = chosen_classes(folds, "test")
    for index, (target, part) in enumerate(problem.objective.by_target(predicted)):
        actual = problem.values[tested, index].numpy()
        if target.classes:
            chosen = classes[:, index].numpy()
            confidence = part.numpy()[np.arange(len(chosen)), chosen]
            found.append(report.Outcome(target.name, actual, chosen, target.classes, confidence, target.positive))
        else:
            bounds = problem.bounds[tested, index].numpy()
            found.append(report.Outcome(target.name, actual, part[:, 0].numpy(), bounds=bounds, is_log=target.log))
    return found


def _explain(
    problem: Problem, owners: list[FoldResult], tested: list[int], device: torch.device, wanted: list[tuple[int, str]]
) -> dict[tuple[int, str], report.Shading]:
    """Each test row by the fold that tested it. Those for which there is no time are drawn without shading."""
    shadings, work_left, objective = {}, MOST_WORK, problem.objective
    targets = {target.name: index for index, target in enumerate(objective.targets)}
    for position, name in wanted:
        fold = owners[position].fold
        forecast = partial(fold.forecast, problem.kind, device=device)
        explainer = Explainer(problem.kind, problem.examples, fold.fitted, objective, forecast)
        parts = explainer.parts(tested[position])
        effects = np.zeros(len(parts.names))
        if parts.work <= work_left:
            work_left -= parts.work
            explanation = explainer.explain(tested[position], parts)[targets[name]]
            effects = explanation.effects(explanation.predicted_class)
        shadings[position, name] = parts.shading(effects)
    return shadings
