"""What a kind on one graph offers for explaining a row: the edges and features around it, and the row without some."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Surroundings:
    """Its nodes and edges are numbered from 0."""

    roots: Sequence[int]  # the row's own node, or its two
    ends: np.ndarray  # [edges, 2]
    node_name: Callable[[int], str]
    edge_cells: Callable[[int], str]  # such as "amount 250, type = refund"
    features: Sequence[str]
    # From masks of the edges and of the features that stay: one example, and the `Fitted` to predict it with.
    variant: Callable[[np.ndarray, np.ndarray], tuple[Any, dict[str, Any]]]


@dataclass(frozen=True, eq=False)
class Cells:
    """One column of a user's table, for some nodes or edges, as a block of one of several matrices."""

    name: str
    matrix: int
    rows: np.ndarray
    columns: Sequence[int]


def cells_by_column(
    suffix: str, positions: Mapping[str, Sequence[int]], matrices: Sequence[Any], matrix: int, rows: np.ndarray
) -> list[Cells]:
    """For each column that isn't all zeros in these `rows`. `positions` has its columns in the matrix."""
    is_used = np.asarray((matrices[matrix][rows] != 0).sum(0)).ravel() > 0
    return [Cells(name + suffix, matrix, rows, own) for name, own in positions.items() if is_used[list(own)].any()]


def without_cells(matrices: Sequence[Any], dropped: Iterable[Cells]) -> list[Any]:
    """With zeros there, which stand for a number's mean and for no category. A matrix may be sparse."""
    blocks: dict[tuple[int, int], tuple[np.ndarray, list[int]]] = {}
    for cells in dropped:  # those of one call of `cells_by_column` go at once
        blocks.setdefault((cells.matrix, id(cells.rows)), (cells.rows, []))[1].extend(cells.columns)
    changed = list(matrices)
    for (index, _), (rows, columns) in blocks.items():
        changed[index] = matrix = changed[index].copy()
        if isinstance(matrix, np.ndarray):
            matrix[rows[:, None], columns] = 0
        else:
            in_rows = np.isin(np.arange(matrix.shape[0]), rows).repeat(np.diff(matrix.indptr))
            matrix.data[in_rows & np.isin(matrix.indices, columns)] = 0
    return changed


def hops_from(roots: Sequence[int], ends: np.ndarray, num_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each node's distance from the nearest root, either way along the edges, and the node before it on that path."""
    from scipy.sparse import csgraph, csr_array  # slow to import

    links = csr_array((np.ones(len(ends)), ends.T.astype(np.int32)), (num_nodes, num_nodes))
    options = {"directed": False, "unweighted": True, "min_only": True, "return_predecessors": True}
    return csgraph.dijkstra(links, indices=roots, **options)[:2]
