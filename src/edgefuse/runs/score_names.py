"""How the terminal and the report name and write scores, and which of them they show."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

Value = TypeVar("Value")

IN_TARGETS_UNITS = ("rmse", "mae", "loss")
BOUND_SIGNS = {-1: "<", 0: "", 1: ">"}
_SHARES = ("accuracy", "precision", "recall", "hits", "coverage", "weight")
_TITLES = {"r2": "R²", "pr_auc": "PR-AUC", "auc": "AUC", "f1": "F1", "rmse": "RMSE", "mae": "MAE"}


def comparable(scores: Mapping[str, Value], targets: int) -> dict[str, Value]:
    """Of means over this many targets, those that don't add up errors in different units."""
    return {name: value for name, value in scores.items() if targets == 1 or name not in IN_TARGETS_UNITS}


def leading(result: Mapping[str, Any]) -> list[str]:
    """The run's headline and, if it mixes numbers and classes, the first score of the other sort."""
    names = list(comparable(result["test"] or result["validation"], len(result["targets"])))
    of_numbers = [name for name in names if name in (*IN_TARGETS_UNITS, "r2", "spearman")]
    return of_numbers[:1] + [name for name in names if name not in of_numbers][:1]


def score_title(name: str) -> str:
    return _TITLES.get(name, name.capitalize())


def score_text(value: float | None, name: str = "loss") -> str:
    """A share as a percentage, another score without units to three decimals, and anything else to four digits."""
    if value is None or math.isnan(value):
        return "–"
    if name.startswith(_SHARES):
        return f"{value:.1%}"
    if 999.5 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:#.4g}" if name in IN_TARGETS_UNITS else f"{round(value, 3) + 0.0:.3f}"


def interval_text(ends: Sequence[float] | None, name: str) -> str:
    return " to ".join(score_text(end, name) for end in ends or ())


def target_title(name: str, target: Mapping[str, Any]) -> str:
    """From its entry in a result. It says so if the scores are those of logarithms."""
    return f"log10 of {name}" if target.get("log") else name


def remarks(target: Mapping[str, Any]) -> list[str]:
    """What else there is to know about a target's scores, from its entry in a result."""
    found = []
    if target.get("log"):
        found.append("Scored as log10, where an error of 0.3 is a factor of 2")
    if "threshold" in target:
        found.append(f"The positive class is {target['positive']!r}, at a probability above {target['threshold']}")
        found[-1] += ", which gave the best F1 on the validation rows" * target.get("threshold_was_chosen", False)
    if shares := [f"{share:.0%} of the top {int(k):,}" for k, share in target.get("precision_at", {}).items()]:
        found.append(f"Precision at k: of the test rows, {', '.join(shares)} are positive")
    if "coverage" in target:
        found.append(f"The 90% prediction intervals hold {target['coverage']:.0%} of the test values")
    return found
