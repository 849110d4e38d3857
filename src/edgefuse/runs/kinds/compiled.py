"""Inner loops. Importing this imports Numba, so import it where a loop is about to run. None checks an index."""

from numpy import ndarray

from edgefuse.common.jit import compiled


@compiled
def add_edges(
    totals: ndarray, nodes: ndarray, terms: ndarray, num_sums: int, *, stops: ndarray, asked: ndarray, answers: ndarray
) -> None:
    """Adds each edge's `terms` to the `totals` of its node: the first `num_sums` as sums, and the others as maxima.

    The first term is 1. Once `stops[i]` edges are in, `answers[i]` gets the totals of `asked[i]`. `stops` ascend.
    """
    question = 0
    for edge in range(len(nodes) + 1):
        while question < len(stops) and stops[question] <= edge:
            for column in range(totals.shape[1]):
                answers[question, column] = totals[asked[question], column]
            question += 1
        if edge == len(nodes):
            return
        row = totals[nodes[edge]]
        for column in range(num_sums, len(row)):
            if row[0] == 0 or terms[edge, column] > row[column]:
                row[column] = terms[edge, column]
        for column in range(num_sums):
            row[column] += terms[edge, column]
