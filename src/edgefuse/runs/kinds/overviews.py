"""Wording for the report's account of a graph."""

from collections.abc import Sequence

import numpy as np

MOST_NAMES = 30


def spread_of(counts: np.ndarray) -> str:
    return f"median {np.median(counts):,.0f}, at most {counts.max():,}; {(counts == 0).sum():,} have none"


def listed_names(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMES:,} more" * (len(names) > MOST_NAMES)
    return "; ".join(names[:MOST_NAMES]) + more or "none"
