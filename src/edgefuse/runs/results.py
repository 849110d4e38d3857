"""How a run's models did: the scores, and the rows behind them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgefuse.formats.files import excerpt
from edgefuse.formats.tables import write_table
from edgefuse.runs.columns import prediction_columns
from edgefuse.runs.conflicts import described_conflicts, write_conflicts
from edgefuse.runs.notes import log
from edgefuse.runs.problem import Problem
from edgefuse.runs.rare_classes import leading_scores, rare_classes
from edgefuse.runs.score_names import comparable
from edgefuse.runs.scorecard import Scorecard
from edgefuse.runs.settings import Settings
from edgefuse.runs.storage import TESTED
from edgefuse.runs.trainer import FoldResult, chosen_classes


def summary(problem: Problem, results: Sequence[FoldResult], settings: Settings) -> dict[str, Any]:
    """The part of result.json that tells of the rows and scores."""
    objective, rare = problem.objective, _rare_class_counts(problem, results)
    scorecard = Scorecard(problem, results, settings)
    targets = {target.name: scorecard.of_target(index) for index, target in enumerate(objective.targets)}
    for name, counts in rare.items():
        targets[name]["rare_class"] = counts
    first = ["r2", "spearman"] * (len(targets) > 1) + ["pr_auc"] * problem.ranks_positives
    first += leading_scores(objective) if rare_classes(objective, *problem.seen_values) else []
    overall = scorecard.overall(first=first)
    return {
        "task": objective.task,
        "split": problem.split,
        "rows": {name: len(rows) for name, rows in problem.splits[0].items()},
        "ensemble": len(results[0].histories),
        "epochs": max((history.epochs for result in results for history in result.histories), default=0),
        "headline": next(iter(comparable(overall["test"] or overall["validation"], len(targets))), None),
        **overall,
        "targets": targets,
        "tried": results[0].tried,
        "overview": problem.kind.overview(problem.examples, results[0].fold.fitted),
        "left_out": _left_out(problem),
        "conflicts": described_conflicts(problem),
    }


def write_rows(folder: Path, problem: Problem, results: Sequence[FoldResult]) -> None:
    """The test rows with their predictions, the rows that were left out with their reasons, and conflicting copies."""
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
    write_conflicts(folder, problem)


def _left_out(problem: Problem) -> list[dict[str, Any]]:
    rows = problem.examples.table.take(np.array(list(problem.left_out), np.int64))
    column = problem.kind.id_column(problem.examples.table)
    ids = rows[column] if column else [""] * len(rows)
    return [
        {problem.kind.row_name: line, "reason": reason} | ({"id": name} if name else {})
        for line, reason, name in zip(rows.lines.tolist(), problem.left_out.values(), ids, strict=True)
    ]


def _rare_class_counts(problem: Problem, results: Sequence[FoldResult]) -> dict[str, dict[str, Any]]:
    """For each target that has a rare class: its name, its rows among those scored, and how many of them were found."""
    part = "test" if "test" in results[0].forecasts else "validation"
    actual = problem.values[np.concatenate([split[part] for split in problem.splits])]
    chosen = chosen_classes(results, part)
    rare = rare_classes(problem.objective, *problem.seen_values, actual)
    counts: dict[str, dict[str, Any]] = {}
    for target, guesses, truth in zip(problem.objective.targets, chosen.T, actual.T, strict=True):
        if (index := rare.get(target.name)) is not None:
            is_found = guesses[truth == index] == index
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
