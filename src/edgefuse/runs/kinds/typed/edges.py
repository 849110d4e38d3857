"""Edges that have labels, such as transactions, in a typed graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgefuse.formats.files import PathLike
from edgefuse.formats.tables import Table
from edgefuse.formats.tables.reading import joined
from edgefuse.runs.kind import Examples, Fitted, Maker, as_list, usable_rows
from edgefuse.runs.kinds.edge_features import numbers_the_rows
from edgefuse.runs.kinds.typed.base import ROWS_AT_ONCE, OnTypedGraph, TypedRows, namer
from edgefuse.runs.kinds.typed.edge_tables import EdgeTable, TimeColumn, time_column
from edgefuse.runs.kinds.typed.reading import NumberedEdges
from edgefuse.runs.kinds.typed.relations import Rows, TypedGraph
from edgefuse.runs.row_names import row_names
from edgefuse.runs.split_columns import marked_splits, possible_split_columns


@dataclass(frozen=True)
class Edges(OnTypedGraph):
    """Predict the `label` columns of the first file of `edges`, such as whether each transaction is a fraud.

    A row is judged by its own columns, by its two nodes, and by their edges and neighbours. If the edges have times, it
    sees only earlier ones, and the latest rows are the test. No label is ever an input. The other arguments are those
    of `TypedNodes`.
    """

    label: str | Sequence[str] = "label"

    name = "edges"
    predict_options = ("edges", "source", "target")
    file_options = ("source", "target", "link_column")
    uses_unlabelled = True
    rows_are_edges = True

    def target_columns(self) -> list[str]:
        return as_list(self.label)

    def usual_split_date(self) -> str | None:
        table = self.open_edges()[0]
        return None if marked_splits(table.top, self.target_columns(), self.missing) else self._time_column(table)

    def read(self, columns: Sequence[str]) -> Examples[TypedRows]:
        files = self.read_files(columns, self.date or self._time_column(self.open_edges()[0]))
        edges, top = files.edges[0], files.edges[0].table.top
        named = [*columns, *possible_split_columns(top)]  # the other columns are fetched for the rows that are used
        table = joined(chunk.select(named) for chunk in edges.table.chunks())
        reasons = _reasons(edges)
        rows = _as_rows(edges)[usable_rows(len(table), reasons)] if reasons else _as_rows(edges)
        return Examples(table, TypedRows(rows, namer(files.numbers, edges.kinds), files), reasons)

    def only(self, examples: Examples[TypedRows], chosen: np.ndarray, rows: np.ndarray) -> tuple[Table, TypedRows]:
        assert examples.data.files is not None
        data = replace(examples.data, rows=examples.data.rows[chosen], inputs={})
        return examples.data.files.edges[0].table.take(rows), data

    def fit(self, examples: Examples[TypedRows], train: np.ndarray, model: Maker) -> Fitted:
        files, times = examples.data.files, examples.data.rows.times
        assert files is not None
        graph, fitted = self.fit_graph(files, np.inf if times is None else times[train].max(), {})
        self.flag_leaks(examples, train, graph.relations[0].featuriser, "--edge-features")
        return fitted | self.fit_rows(examples, train, graph, self.with_values(examples, graph))

    def with_values(self, examples: Examples[TypedRows], graph: TypedGraph) -> Rows:
        rows = super().with_values(examples, graph)
        if rows.values is not None:
            return rows
        return replace(rows, values=graph.relations[0].featuriser.matrix(examples.table)[examples.rows])

    def stream(self, path: PathLike, fitted: Fitted) -> Iterator[Examples[TypedRows]]:
        """The rows that the run doesn't know join its graph, so that each sees those before it."""
        changes, how = self.given_edges(fitted), fitted["relations"][0]
        table = self.open_rows(path, how)
        table.top.select([*how["featuriser"]["numbers"], *how["featuriser"]["categories"]])  # for its check
        changes.added = self.read_like(table, fitted, 0, changes, marks=None)
        rows, names, start = _as_rows(changes.added), namer(changes.numbers, how["kinds"]), 0
        for chunk in table.large_chunks(ROWS_AT_ONCE):
            yield Examples(chunk, TypedRows(rows[start : start + len(chunk)], names, graph=changes))
            start += len(chunk)

    def id_column(self, table: Table) -> str | None:
        """The first, if it names the rows."""
        return table.names[0] if numbers_the_rows(table.take(slice(10_000)), table.names[0]) else None

    def ids(self, examples: Examples[TypedRows], chosen: Sequence[int]) -> list[str]:
        return row_names(examples.table, self.id_column(examples.table), examples.rows[list(chosen)])

    def _time_column(self, table: EdgeTable) -> str | None:
        name = time_column(table, as_list(self.edge_time or ()), self.missing)
        return name and TimeColumn.of(name, table.chunks(), self.missing).name


def _as_rows(edges: NumberedEdges) -> Rows:
    return Rows(edges.kinds, edges.ends.T, edges.times)


def _reasons(edges: NumberedEdges) -> dict[int, str]:
    reasons = dict.fromkeys(np.flatnonzero(edges.marks != 1).tolist(), "it is marked as no link")
    if edges.times is not None:
        reasons |= dict.fromkeys(np.flatnonzero(np.isnan(edges.times)).tolist(), "it has no time")
    return reasons
