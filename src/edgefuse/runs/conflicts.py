"""Telling the user of copies of one input that disagree about a target."""

from pathlib import Path
from typing import Any

import numpy as np

from edgefuse.formats.files import excerpt
from edgefuse.formats.tables import write_table
from edgefuse.runs.columns import Columns
from edgefuse.runs.notes import log
from edgefuse.runs.problem import Problem
from edgefuse.runs.score_names import BOUND_SIGNS

FILE = "conflicts.csv"
MOST_CHARACTERS = 200  # of an input in result.json


def described_conflicts(problem: Problem) -> list[dict[str, Any]]:
    """For each conflict: its target, its input, and its rows' names and values. A note gives the largest."""
    kind, examples = problem.kind, problem.examples
    names = iter(kind.ids(examples, [example for conflict in problem.conflicts for example in conflict.examples]))
    described: list[dict[str, Any]] = [
        {
            "target": problem.objective.targets[conflict.target].name,
            "input": kind.shown(examples, conflict.examples[:1])[0][:MOST_CHARACTERS],
            "rows": [next(names) for _ in conflict.examples],
            "values": [_spelled(problem, example, conflict.target) for example in conflict.examples],
        }
        for conflict in problem.conflicts
    ]
    if described:
        first = described[0]
        rows = dict(zip(first["values"], first["rows"], strict=True))
        values = ", ".join(f"{excerpt(value)} for {excerpt(row)}" for value, row in list(rows.items())[:3])
        log.warning(
            f"Copies of one input disagree in {len(described):,} case{'s' * (len(described) > 1)}, listed in {FILE}. "
            f"For one, {first['target']!r} is {values}."
        )
    return described


def write_conflicts(folder: Path, problem: Problem) -> None:
    """The rows of each conflict, whole, with its number and its target."""
    cases = [(number, conflict) for number, conflict in enumerate(problem.conflicts, 1) for _ in conflict.examples]
    if cases:
        examples = np.concatenate([conflict.examples for conflict in problem.conflicts])
        rows = problem.examples.table.take(problem.examples.rows[examples])
        columns: Columns = {
            problem.kind.row_name: rows.lines,
            "conflict": np.array([number for number, _ in cases]),
            "conflicting_target": [problem.objective.targets[conflict.target].name for _, conflict in cases],
        }
        with write_table(folder / FILE) as out:
            out.write(columns, beside=rows)


def _spelled(problem: Problem, example: int, index: int) -> str:
    target, value = problem.objective.targets[index], problem.values[example, index]
    if target.classes:
        return target.classes[int(value)]
    return f"{BOUND_SIGNS[int(problem.bounds[example, index])]}{float(target.in_own_units(value)):.6g}"
