"""The options that say how to read a file of edges, for the kinds that train on one graph."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from edgefuse.data import DataError, NamedGraph, read_graph
from edgefuse.data.edges.named import named_graph
from edgefuse.formats.edges.detection import graph_format
from edgefuse.formats.edges.lists import EdgeList
from edgefuse.formats.edges.names import kind_named
from edgefuse.formats.files import File, PathLike, as_file
from edgefuse.formats.tables import Table, category_column
from edgefuse.runs.kind import Data, Fitted, Kind, as_list
from edgefuse.runs.kinds.edge_features import (
    Chosen,
    EdgeFeaturiser,
    check_are_features,
    check_columns_exist,
    edge_columns,
)
from edgefuse.runs.kinds.link_marks import EVERY_ROW, LinkMarks, column_named
from edgefuse.runs.kinds.node_features import NodeFeaturiser

Kinds = Sequence[str] | None  # of the sources and of the targets, such as user and movie, if they are numbered apart


@dataclass(frozen=True, eq=False)
class EdgeRows:
    ids: list[str]  # of the nodes. With `kinds`, each begins with its own: "user 3"
    kinds: Kinds
    ends: Tensor  # [rows, 2]
    marks: np.ndarray  # as `LinkMarks.read` gives them
    columns: Table  # the further ones; its lines count the rows
    link_column: str | None = None

    def links(self, featuriser: EdgeFeaturiser) -> tuple[np.ndarray, np.ndarray]:
        """The ends and the features of the rows that are links."""
        is_link = self.marks == 1
        return self.ends.numpy()[is_link], featuriser.matrix(self.columns)[is_link]


@dataclass(frozen=True)
class LinkStream:
    kinds: Kinds
    top: Table  # the further columns of the first rows
    chunks: Callable[[], Iterable[np.ndarray]]  # of the ids at the links' ends, [links, 2]


@dataclass(frozen=True)
class OnEdges(Kind[Data]):
    """In predicting, the methods take what the run has `fitted`, and read a file as training did where they can."""

    edges: PathLike
    _: KW_ONLY
    source: str | None = None
    target: str | None = None
    bipartite: bool | None = None
    link_column: str | None = None
    id_of: str | None = None
    categorical: Sequence[str] | None = None
    edge_features: Sequence[str] | None = None
    edge_time: str | Sequence[str] | None = None

    file_options = ("source", "target", "link_column", "id_of")
    is_one_graph = True
    predicts_links: ClassVar[bool] = False

    def read_edges(self, fitted: Fitted | None = None) -> EdgeRows:
        """For links, the file's rows; for nodes, also the reverses that it declares."""
        graph, columns = graph_and_columns(self.edges, as_listed=self.predicts_links, **self._reading(fitted))
        marks = self._link_marks(columns, fitted)
        rows = marks.read(columns)
        marks.finish()
        edges = EdgeRows(
            graph.ids.tolist(), graph.kinds, torch.stack([*graph.edges()], 1).long(), rows, columns, marks.column
        )
        return _with_kinds(edges, fitted["kinds"]) if fitted and fitted.get("kinds") else edges

    def stream_links(self, fitted: Fitted | None = None) -> LinkStream:
        """An edge list is read in bounded memory, and any other format whole."""
        if graph_format(as_file(self.edges)):
            whole = self.read_edges(fitted)
            ids, links = np.array(whole.ids, object), whole.ends.numpy()[whole.marks == 1]
            return LinkStream(whole.kinds, whole.columns, lambda: [ids[links]])
        open_list = partial(EdgeList, as_file(self.edges), **self._reading(fitted))
        listing = open_list()
        first = next(rest := iter(listing))
        begun = [chain([first], rest)]  # to go on with, since a pipe can't be opened again

        def chunks() -> Iterator[np.ndarray]:
            marks = self._link_marks(first.data, fitted)
            for chunk in begun.pop() if begun else open_list():
                yield (ends := chunk.ends[marks.read(chunk.data) == 1])
                if listing.is_undirected:
                    yield ends[:, ::-1]
            marks.finish()

        return LinkStream(first.kinds, first.data, chunks)

    def ends_in(self, path: PathLike, fitted: Fitted, may_lack_given: bool = False) -> dict[str, Any]:
        """The `source` and `target` of a file to predict: as given or else, if it has them, the training file's."""
        given = {"source": self.source, "target": self.target}
        if any(given.values()) and not may_lack_given:
            return given
        file = as_file(path)
        if file.is_file() and not graph_format(file):  # a pipe can be read only once
            for ends in (given, fitted.get("ends", {})):
                with suppress(DataError):
                    if any(ends.values()) and _has_columns(EdgeList(file, **ends), ends):
                        return ends
        return {}

    def how_edges_were_read(self, kinds: Kinds) -> Fitted:
        fitted: Fitted = {"kinds": kinds and list(kinds), "link_column": self.link_column}
        if self.source or self.target:
            listing = EdgeList(as_file(self.edges), source=self.source, target=self.target)
            fitted["ends"] = {"source": listing.source, "target": listing.target}
        return fitted

    def check_named_columns(self, nodes: Table | None, edges: Table) -> None:
        """Each file takes those of an option's columns that it has, so a mistyped one would go unnoticed."""
        check_columns_exist(as_list(self.categorical or ()), [edges] if nodes is None else [nodes, edges])
        check_columns_exist(as_list(self.edge_features or ()), [edges])

    def fit_featuriser(self, table: Table, columns: Sequence[str], rows: np.ndarray) -> NodeFeaturiser:
        categorical = [name for name in as_list(self.categorical or ()) if name in table]  # or else the edges have it
        return NodeFeaturiser.fit(table, columns, rows, self.missing, categorical)

    def fit_edge_featuriser(
        self, edges: EdgeRows, rows: np.ndarray, of_nodes: Chosen, taken: Sequence[str] = (), labels: Sequence[str] = ()
    ) -> EdgeFeaturiser:
        """On these `rows`, for the columns that aren't `taken` for the split. `of_nodes` are the nodes' features."""
        chosen = None if self.edge_features is None else as_list(self.edge_features)
        names = edge_columns(edges.columns, chosen, [edges.link_column, *taken], labels)
        check_are_features("--edge-features", chosen, [(edges.columns, names)])
        check_are_features("--categorical", self.categorical, [*of_nodes, (edges.columns, names)])
        return EdgeFeaturiser.of(edges.columns.take(rows), names, self.missing, as_list(self.categorical or ()))

    def _reading(self, fitted: Fitted | None) -> dict[str, Any]:
        if fitted is None:
            return {"source": self.source, "target": self.target, "bipartite": self.bipartite}
        if "kinds" in fitted:
            bipartite = bool(fitted["kinds"]) or self.bipartite
        else:  # the first release kept the two ends' ids apart only in KONECT's files, as rows and columns
            bipartite = None if any(name.startswith("column ") for name in fitted.get("ids", ())) else False
        return self.ends_in(self.edges, fitted, may_lack_given=self.predicts_links) | {"bipartite": bipartite}

    def _link_marks(self, top: Table, fitted: Fitted | None) -> LinkMarks:
        chosen, trained = self.link_column, fitted and fitted.get("link_column")
        if chosen is None and trained:
            with suppress(DataError):  # this file may lack that column
                chosen = trained if trained == EVERY_ROW else column_named(top, trained)
        return LinkMarks(top, chosen, self.predicts_links, self.missing)


def in_order_of(names: Sequence[str], kinds: Sequence[str]) -> Sequence[str]:
    """The run's two `kinds` for two columns: by the columns' `names` or, if those don't tell, as in training."""
    first, second = (kind_named(name) or name for name in names)
    return kinds[::-1] if first == kinds[1] or second == kinds[0] else kinds


def _with_kinds(edges: EdgeRows, kinds: Sequence[str]) -> EdgeRows:
    """With the run's words for the two kinds of node in place of the file's."""
    assert edges.kinds
    kinds, ids = in_order_of(edges.kinds, kinds), list(edges.ids)
    for own, kind, nodes in zip(edges.kinds, kinds, edges.ends.T, strict=True):
        for node in nodes.unique().tolist():
            ids[node] = kind + edges.ids[node].removeprefix(own)
    return replace(edges, ids=ids, kinds=kinds)


def _has_columns(listing: EdgeList, ends: dict[str, Any]) -> bool:
    """By name: a position among other columns may mean anything."""
    return not (listing.sheet.style.has_header and any(str(name).lstrip("-").isdigit() for name in ends.values()))


def graph_and_columns(path: PathLike, as_listed: bool, **reading: Any) -> tuple[NamedGraph, Table]:
    """As `read_graph`, with the edges' further columns as a table that still knows their currencies.

    Unless `as_listed`, the edges include the reverses that the file declares.
    """
    file = as_file(path)
    if graph_format(file):
        graph = read_graph(file, directed=as_listed or None, **reading)
        return graph, _further_columns(file, graph)
    edges = EdgeList(file, **reading)
    graph = named_graph(edges.read().directed(as_listed or None))
    columns = _further_columns(file, graph)
    for name, currency in edges.top.style.currencies.items():
        columns.style.currencies[column_named(columns, name)] = currency
    return graph, columns


def _further_columns(file: File, graph: NamedGraph) -> Table:
    text = graph.edge_categories
    columns = {name: values.numpy() for name, values in graph.edata.items() if values.ndim == 1}
    cells = {name: category_column(values, text[name]) if name in text else values for name, values in columns.items()}
    return Table(file, np.arange(graph.num_edges()) + 1, cells)
