"""The nodes of one kind in a typed graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
import torch

from edgefuse.formats.files import PathLike
from edgefuse.formats.tables import Table, read_table
from edgefuse.runs.kind import Examples, Fitted, Maker, as_list, usable_rows
from edgefuse.runs.kinds.node_features import NodeFeaturiser
from edgefuse.runs.kinds.node_table import (
    IdColumn,
    check_new_nodes,
    given_features,
    names_to_find,
    reasons_against_ids,
    reasons_against_unknown,
)
from edgefuse.runs.kinds.typed.base import ROWS_AT_ONCE, OnTypedGraph, TypedRows, namer
from edgefuse.runs.kinds.typed.edge_tables import TimeColumn
from edgefuse.runs.kinds.typed.files import check_same_clock
from edgefuse.runs.kinds.typed.keeping import Changes
from edgefuse.runs.kinds.typed.relations import Rows, TypedGraph
from edgefuse.runs.notes import log


@dataclass(frozen=True)
class TypedNodes(OnTypedGraph):
    """Predict the `label` columns of one of the tables of `nodes`, from one or more files of `edges`.

    Each table describes a kind of node, such as users or merchants. The names or ids of an edge list's ends tell their
    kinds, or else `kinds` does, as in "sender=user". After a split by date, a node sees only the edges up to its own
    date, by their column `edge_time`. `fanout` has, for each layer, how many of a node's latest edges pass messages.
    The other keywords are those of `Nodes`, and may list a column for each file.
    """

    label: str | Sequence[str] = "label"

    name = "typed nodes"
    paths = ("nodes", "edges")
    predict_options = ("id", "edges", "link_column")
    file_options = ("id", "link_column")
    uses_unlabelled = True
    rows_are_edges = False

    def target_columns(self) -> list[str]:
        return as_list(self.label)

    def read(self, columns: Sequence[str]) -> Examples[TypedRows]:
        if not self.nodes:
            raise ValueError("to predict nodes, give a table of them with their labels")
        files, times = self.read_files(columns, self.date), None
        own = next(iter(files.tables.values()))
        if self.date:
            time = TimeColumn.of(self.date, [own.table], self.missing)
            times = time.read(own.table, self.missing)[own.rows]
            check_same_clock(time, times, files.edges)
            files = replace(files, edges=[edges.at_times_of(own.kind, times) for edges in files.edges])
        rows = Rows([own.kind], np.arange(len(own.rows))[:, None], times)
        return Examples(own.table, TypedRows(rows, namer(files.numbers, rows.kinds), files), own.reasons)

    def fit(self, examples: Examples[TypedRows], train: np.ndarray, model: Maker) -> Fitted:
        files, rows = examples.data.files, examples.data.rows
        assert files is not None
        own, until = files.tables[rows.kinds[0]], np.inf if rows.times is None else rows.times[train].max()
        graph, fitted = self.fit_graph(files, until, {own.kind: own.rows[rows.nodes[train, 0]]})
        featuriser = NodeFeaturiser(**fitted["featurisers"][own.kind])
        self.flag_leaks(examples, train, featuriser, "--features")
        if self.date:
            _note_unseen_edges(graph, rows[train], self.date)
            time = TimeColumn.of(self.date, [own.table], self.missing)
            fitted |= {
                "date": asdict(time),
                "node_times": torch.from_numpy(time.read(own.table, self.missing)[own.rows]),
            }
        return fitted | {"id": own.id, "featuriser": asdict(featuriser)} | self.fit_rows(examples, train, graph, rows)

    def stream(self, path: PathLike, fitted: Fitted) -> Iterator[Examples[TypedRows]]:
        changes, (kind,) = self.given_edges(fitted), fitted["row_kinds"]
        numbers, named = changes.numbers[kind], next(iter(as_list(self.id or ())), None)
        table = read_table(path, names_to_find(path, named, fitted, numbers))  # whole: any row may be a neighbour
        column = IdColumn.to_predict(table, fitted, id=named, id_of=None, kinds=None)
        names = column.ids(table, numbers)
        if features := given_features(table, fitted, column):
            NodeFeaturiser(**fitted["featuriser"]).note_unknown([table])
            rows = usable_rows(len(table), reasons_against_ids(names, table.take, compared=features))
            ids = np.array(names, object)[rows]
            check_new_nodes(path, numbers, ids.tolist())
            changes.described = kind, numbers.add(ids), table.take(rows)
        nodes = numbers.find(names)
        times, name_of = self._times_to_predict(table, nodes, fitted, changes), namer(changes.numbers, [kind])
        for start in range(0, len(table), ROWS_AT_ONCE):
            part = slice(start, start + ROWS_AT_ONCE)
            asked = Rows([kind], nodes[:, None], times)[part][nodes[part] >= 0]
            reasons = reasons_against_unknown(names[part], nodes[part])
            yield Examples(table.take(part), TypedRows(asked, name_of, graph=changes), reasons)

    def _times_to_predict(self, table: Table, nodes: np.ndarray, fitted: Fitted, changes: Changes) -> np.ndarray | None:
        """NaN for a row without a date. Given edges that have no times get those of their nodes."""
        if "date" not in fitted:
            return None
        time, (kind,), kept = TimeColumn(**fitted["date"]), fitted["row_kinds"], fitted["node_times"].numpy()
        times = time.read(table, self.missing) if time.name in table else np.full(len(table), np.nan)
        time.check_as_trained(table, times, kept)
        of_nodes = np.pad(kept, (0, len(changes.numbers[kind]) - len(kept)), constant_values=np.nan)
        is_dated = (nodes >= 0) & ~np.isnan(times)
        of_nodes[nodes[is_dated]] = times[is_dated]
        changes.replaced = [edges.at_times_of(kind, of_nodes) for edges in changes.replaced]
        return times


def _note_unseen_edges(graph: TypedGraph, rows: Rows, date: str) -> None:
    """As when the dates are those of signing up, which come before all that a user did."""
    stops, lanes = rows.stops(graph), list(graph.lanes_of(rows.kinds[0]))
    seen = sum(lane.span(rows.nodes[:, 0], stops[lane.index])[1].sum() for lane in lanes)
    if 10 * seen < sum(lane.span(rows.nodes[:, 0], np.array(len(lane.relation)))[1].sum() for lane in lanes):
        cause = f"Most edges of the training rows are later than their {date!r}, and so are hidden from them."
        log.warning(f"{cause} The date should be that at which a node is to be judged.")
