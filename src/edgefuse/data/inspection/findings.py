"""What the descriptions of tables and of graphs share."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

Description = dict[str, Any]

MOST_VALUES = 10  # of a column or a field, that are listed


def problem(cause: str, line: int | None = None) -> Description:
    return {"line": None if line is None else int(line), "cause": cause}


def spread(values: np.ndarray) -> Description:
    """Of the values that aren't NaN."""
    if not len(values := values[~np.isnan(values)]):
        return {}
    middle = {"median": float(np.median(values)), "mean": float(np.sum(values.astype(float) / len(values)))}
    return {"min": values.min().item(), **middle, "max": values.max().item()}


def gaps_and_distinct(values: np.ndarray) -> Description:
    gaps = np.isnan(values)
    return {"missing": int(gaps.sum()), "distinct": len(np.unique(values[~gaps]))}


def commonest(counts: Iterable[tuple[str, int]]) -> dict[str, int]:
    return dict(Counter(dict(counts)).most_common(MOST_VALUES))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
