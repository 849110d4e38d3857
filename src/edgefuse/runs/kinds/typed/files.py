"""The options that say how to read a typed graph, and reading it to train."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, asdict, dataclass, replace
from itertools import compress
from typing import ClassVar

import numpy as np
import pyarrow as pa
import torch

from edgefuse.formats.files import DataError, PathLike, excerpt
from edgefuse.formats.tables import Table, read_table
from edgefuse.formats.tables.contents import Contents, contents_of
from edgefuse.runs.kind import Data, Fitted, Kind, as_list, as_paths, usable_rows
from edgefuse.runs.kinds.edge_features import (
    NO_COLUMNS,
    check_are_features,
    check_columns_exist,
    edge_columns,
    listed_columns,
    without_labels,
)
from edgefuse.runs.kinds.link_marks import EVERY_ROW, LinkMarks
from edgefuse.runs.kinds.listed_edges import are_sorted_pairs
from edgefuse.runs.kinds.node_features import NodeFeaturiser
from edgefuse.runs.kinds.node_numbers import NodeNumbers
from edgefuse.runs.kinds.node_table import check_overlap, check_spelling, feature_columns, reasons_against_ids
from edgefuse.runs.kinds.typed.edge_tables import (
    EdgeTable,
    TimeColumn,
    are_other_calendars,
    open_edge_tables,
    open_like,
    time_column,
)
from edgefuse.runs.kinds.typed.keeping import Changes, to_keep
from edgefuse.runs.kinds.typed.reading import NodeTable, NumberedEdges, feature_rows, on_disk
from edgefuse.runs.kinds.typed.relations import TypedGraph
from edgefuse.runs.kinds.typed.schema import kind_described, kinds_at_ends, node_id_column
from edgefuse.runs.notes import log

NO_DATE = "--edge-time says which edges a row may see after a --split-date, and there is none"
MOST_CATEGORIES = 100  # of a column of nodes, whose features are dense here

Names = str | Sequence[str] | None


@dataclass(frozen=True, eq=False)
class GraphFiles:
    numbers: dict[str, NodeNumbers]  # by kind. The nodes of its table come first
    tables: dict[str, NodeTable]
    edges: list[NumberedEdges]


@dataclass(frozen=True)
class InFiles(Kind[Data]):
    """An option that names columns serves every file, and each takes those that it has."""

    edges: PathLike | Sequence[PathLike]
    nodes: PathLike | Sequence[PathLike] | None = None
    _: KW_ONLY
    id: Names = None
    features: Names = None
    edge_features: Names = None
    categorical: Names = None
    edge_time: Names = None
    kinds: Names = None
    source: Names = None
    target: Names = None
    bipartite: bool | None = None
    link_column: str | None = None
    id_of: str | None = None
    date: str | None = None  # the column of the rows' times, from `Settings.split_date`

    paths = ("edges", "nodes")
    is_one_graph = True
    rows_are_edges: ClassVar[bool]  # of the first file, and not nodes
    predicts_links: ClassVar[bool] = False

    def usual_split_date(self) -> str | None:
        """The column of dates to split by, unless the user asks for another split."""
        return None

    def open_edges(self) -> list[EdgeTable]:
        return open_edge_tables(as_paths(self.edges), as_list(self.source or ()), as_list(self.target or ()))

    def read_files(self, taken: Sequence[str], date: str | None) -> GraphFiles:
        """`taken` are the columns of the targets and the split. With a `date`, the edges get their times."""
        if not date and listed_columns(self.edge_time):
            raise ValueError(NO_DATE)
        edge_tables = self.open_edges()
        numbers, tables = self._node_tables(edge_tables, () if self.rows_are_edges else taken)
        self._check_columns([table.top for table in edge_tables], [table.table for table in tables.values()])
        described = {kind: set(own.ids()) for kind, own in numbers.items()}
        kinds = kinds_at_ends(edge_tables, described, as_list(self.kinds or ()), self.bipartite)
        numbers |= {kind: NodeNumbers() for pair in kinds for kind in pair if kind not in numbers}
        edges = []
        for index, (table, pair) in enumerate(zip(edge_tables, kinds, strict=True)):
            own = list(map(table.top.name_of, taken)) if self.rows_are_edges and index == 0 else []
            time = self._time_of(table, date) if date else None
            marks = self._link_marks(table, index, own)
            read = NumberedEdges.read(table, pair, numbers, time=time, marks=marks, missing=self.missing)
            others = [*(name for name in own if not time or name != time.name), read.link_column]
            labels = () if self.predicts_links else self.target_columns()
            chosen = None if self.edge_features is None else as_list(self.edge_features)
            read = replace(read, columns=edge_columns(table.top.select(table.further), chosen, others, labels))
            edges.append(read.without_direction() if _is_merely_sorted(read, numbers[pair[0]]) else read)
        files = GraphFiles(numbers, tables, edges)
        self._check_features(files)
        _check_overlaps(files)
        if self.rows_are_edges and (first := edges[0]).time and first.times is not None:
            check_same_clock(first.time, first.times, edges[1:])
        return files

    def fit_graph(self, files: GraphFiles, until: float, rows: dict[str, np.ndarray]) -> tuple[TypedGraph, Fitted]:
        """Edges up to the time `until` set their features' scales. So do a kind's `rows`, or else all of them."""
        pa.default_memory_pool().release_unused()  # Arrow holds on to what reading took
        categorical, features, featurisers = as_list(self.categorical or ()), {}, {}
        for kind, numbers in files.numbers.items():
            own, featuriser = files.tables.get(kind), NodeFeaturiser()
            if own:
                named, train = [name for name in categorical if name in own.table], rows.get(kind, own.rows)
                featuriser = NodeFeaturiser.fit(own.table, own.columns, train, self.missing, named, MOST_CATEGORIES)
            features[kind], featurisers[kind] = on_disk((len(numbers), featuriser.width), torch.float32), featuriser
            for nodes, block in feature_rows(featuriser, own.table.take(own.rows)) if own else ():
                features[kind][nodes] = block
        relations = [edges.relation(edges.fit_featuriser(until, self.missing, categorical)) for edges in files.edges]
        firsts = [each.times[0] for each in relations if each.times is not None and len(each)]
        is_dated = firsts and np.isfinite(until) and any(edges.time for edges in files.edges)
        graph = TypedGraph(features, relations, max(float(until - min(firsts)), 0) if is_dated else 0.0)
        fitted: Fitted = {"ids": {kind: numbers.ids() for kind, numbers in files.numbers.items()}}
        fitted["featurisers"] = {kind: asdict(featuriser) for kind, featuriser in featurisers.items()}
        return graph, fitted | to_keep(graph, files.edges)

    def given_edges(self, fitted: Fitted) -> Changes:
        """To predict: the files of `edges`, which take the places of the run's in turn."""
        changes, paths = Changes.none(fitted), as_paths(self.edges)
        if len(paths) > len(fitted["relations"]):
            raise ValueError(f"the run has {len(fitted['relations'])} files of edges, and {len(paths)} are given")
        for index, path in enumerate(paths):
            table = open_like(path, (how := fitted["relations"][index])["ends"], how["kinds"])
            trained = how["link_column"] if how["link_column"] and how["link_column"] in table.top else EVERY_ROW
            marks = LinkMarks(table.top, self.link_column or trained, self.predicts_links, self.missing)
            changes.replaced.append(self.read_like(table, fitted, index, changes, marks))
        return changes

    def open_rows(self, path: PathLike, how: Fitted) -> EdgeTable:
        """A file of edges or pairs to predict."""
        if self.source or self.target:
            return open_edge_tables([path], as_list(self.source or ()), as_list(self.target or ()))[0]
        return open_like(path, how["ends"], how["kinds"])

    def read_like(
        self, table: EdgeTable, fitted: Fitted, index: int, changes: Changes, marks: LinkMarks | None
    ) -> NumberedEdges:
        """A file to predict with, read as the run's file `index` was."""
        how = fitted["relations"][index]
        time, known = how["time"] and TimeColumn(**how["time"]), {x: len(changes.numbers[x]) for x in how["kinds"]}
        edges = NumberedEdges.read(table, how["kinds"], changes.numbers, time=time, marks=marks, missing=self.missing)
        if time and edges.times is not None:
            time.check_as_trained(table.top, edges.times, fitted[f"times_{index}"].numpy())
        for kind, count in known.items():
            if new := changes.numbers[kind].ids()[count:]:
                check_spelling(str(table.top.file), fitted["ids"][kind], new)
                log.warning(
                    f"Nodes of the kind {kind!r} that are new to the run, such as {excerpt(new[0])}: {len(new):,}."
                )
        return edges if how["has_direction"] else edges.without_direction()

    def _node_tables(
        self, edges: Sequence[EdgeTable], taken: Sequence[str]
    ) -> tuple[dict[str, NodeNumbers], dict[str, NodeTable]]:
        """The table that has the `taken` columns comes first."""
        paths, numbers, tables = as_paths(self.nodes), dict[str, NodeNumbers](), dict[str, NodeTable]()
        if self.id_of and len(paths) != 1:
            raise ValueError("id_of is for one table of nodes; with several, use --kinds")
        found = [read_table(path, taken if len(paths) == 1 else ()) for path in paths]
        for table in sorted(found, key=lambda table: bool(taken) and taken[0] not in table):
            own = [table.name_of(name) for name in taken] if not tables else []
            column = node_id_column(table, as_list(self.id or ()), edges, own)
            if (kind := self.id_of or kind_described(table, column)) in tables:
                cause = (
                    f"it describes the kind {kind!r}, as {tables[kind].table.file} does; join them, or rename its ids"
                )
                raise DataError(table.file, None, cause)
            if self.features is None:
                columns = feature_columns(table, table, None, [column, *own])
                columns = without_labels(columns, taken[:1], "--features") if tables else columns
            else:
                chosen = [name for name in as_list(self.features) if name in table]
                columns = feature_columns(table, table, chosen, [column, *own]) if chosen else []
            names = NodeNumbers().ids_meant(table[column])
            reasons = reasons_against_ids(names, table.take, compared=[*columns, *own])
            rows = usable_rows(len(table), reasons)
            numbers[kind] = NodeNumbers(names[row] for row in rows.tolist())
            tables[kind] = NodeTable(kind, table, column, rows, reasons, columns)
        return numbers, tables

    def _check_columns(self, edges: Sequence[Table], nodes: Sequence[Table]) -> None:
        if not nodes and (self.id or self.features):
            raise ValueError("id and features describe a table of nodes, and there is none")
        check_columns_exist([*as_list(self.id or ()), *as_list(self.features or ())], nodes)
        check_columns_exist([*as_list(self.edge_features or ()), *as_list(self.edge_time or ())], edges)
        check_columns_exist(as_list(self.categorical or ()), [*edges, *nodes])

    def _check_features(self, files: GraphFiles) -> None:
        of_edges = [(edges.table.top, edges.columns) for edges in files.edges]
        of_nodes = [(nodes.table, nodes.columns) for nodes in files.tables.values()]
        check_are_features("--edge-features", self.edge_features, of_edges)
        check_are_features("--categorical", self.categorical, [*of_nodes, *of_edges])

    def _time_of(self, table: EdgeTable, date: str) -> TimeColumn | None:
        """To take dated edges for undated ones would be a leak, so a file with other numbers must say which it has."""
        named, top = as_list(self.edge_time or ()), table.top.take(slice(1000))
        has_rows = self.rows_are_edges and table.top.file == as_paths(self.edges)[0]
        if name := time_column(table, [date, *named] if has_rows else [*named, date], self.missing):
            return TimeColumn.of(name, table.chunks(), self.missing)
        numbers = [name for name in table.further if contents_of(top, name, self.missing) is Contents.NUMBERS]
        if numbers and NO_COLUMNS not in named:
            choices = f"add --edge-time COLUMN if one of {', '.join(map(repr, numbers[:10]))} does"
            cause = f"no column seems to say when an edge came about; {choices}, or else --edge-time {NO_COLUMNS}"
            raise DataError(top.file, None, cause)
        effect = "every row sees them" if self.rows_are_edges else "each counts from the date of its later node"
        log.warning(f"The edges of {table.name} have no times, so {effect}.")
        return None

    def _link_marks(self, table: EdgeTable, index: int, taken: Sequence[str]) -> LinkMarks | None:
        """`link_column` is the first file's. Rows that have labels are all edges, unless it says otherwise."""
        chosen = self.link_column if index == 0 or self.link_column == EVERY_ROW else None
        has_rows = self.rows_are_edges and index == 0
        if has_rows and not self.predicts_links and chosen is None:
            return None
        top = table.top.select([name for name in table.further if self.predicts_links or name not in taken])
        return LinkMarks(top, chosen, self.predicts_links and has_rows, self.missing)


def check_same_clock(rows: TimeColumn, row_times: np.ndarray, edges: Sequence[NumberedEdges]) -> None:
    """Years beside dates, or beside seconds, would hide every edge or none."""
    for each in edges:
        if each.time and each.times is not None and not np.isnan(each.times).all():
            sizes = sorted(float(np.nanmax(np.abs(times))) for times in (row_times, each.times))
            count_otherwise = not rows.has_dates and are_other_calendars(row_times, each.times)
            if each.time.has_dates != rows.has_dates or 0 < 1000 * sizes[0] < sizes[1] or count_otherwise:
                cause = f"the times in column {each.time.name!r} and the rows' in {rows.name!r} have different units"
                raise DataError(each.table.top.file, None, f"{cause}; write both as dates, or as the same numbers")


def _is_merely_sorted(edges: NumberedEdges, numbers: NodeNumbers) -> bool:
    """Then an edge's direction tells only its nodes' places in their table, which may be sorted by the label."""
    if edges.kinds[0] != edges.kinds[1] or not np.isin(*edges.ends, kind="table").any():
        return False
    return are_sorted_pairs(edges.ends.T, numbers.ids(), np.arange(len(numbers)))


def _check_overlaps(files: GraphFiles) -> None:
    for kind, own in files.tables.items():
        every, listed = files.numbers[kind].ids(), len(own.rows)
        ids, has_edge = every[:listed], np.zeros(len(every), bool)
        for edges in files.edges:
            in_file = np.zeros(len(every), bool)
            for side in np.flatnonzero(np.array(edges.kinds) == kind):
                in_file[edges.ends[side]] = True
            check_spelling(str(edges.table.top.file), ids, list(compress(every[listed:], in_file[listed:])))
            has_edge |= in_file
        joined = int(has_edge[:listed].sum())
        check_overlap(str(own.table.file), own.id, ids, joined, int(has_edge.sum()), table=own.table.file.name)
