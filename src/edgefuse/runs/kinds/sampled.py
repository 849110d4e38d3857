"""The nodes of a graph that stays on disk, and is trained on by sampling neighbours."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from edgefuse.data import DataError
from edgefuse.dataloading import open_disk_graph
from edgefuse.formats.files import PathLike
from edgefuse.formats.tables import read_table, stream_table
from edgefuse.graphs.structure import Graph
from edgefuse.models import GraphSAGE
from edgefuse.runs.folder import GRAPH, UNFINISHED
from edgefuse.runs.kind import Examples, Fitted, Maker, as_list, fold_key
from edgefuse.runs.kinds.edge_features import check_are_features, listed_columns
from edgefuse.runs.kinds.edge_file import LinkStream, OnEdges
from edgefuse.runs.kinds.leaks import flag_leaks
from edgefuse.runs.kinds.node_features import NodeFeaturiser
from edgefuse.runs.kinds.node_numbers import NodeNumbers
from edgefuse.runs.kinds.node_table import (
    IdColumn,
    check_new_nodes,
    feature_columns,
    given_features,
    names_to_find,
    reasons_against_unknown,
)
from edgefuse.runs.kinds.recipes import check_fanout
from edgefuse.runs.kinds.stored_graph import (
    FEATURES,
    GraphSources,
    StreamedTable,
    kept_numbers,
    scratch_folder,
    with_features,
)
from edgefuse.runs.split_columns import possible_split_columns
from edgefuse.runs.splits import Split
from edgefuse.training import Feed, Objective, Recipe, Schedule, ranks
from edgefuse.training.sampled import SampledFeed, SampledNodePrediction

FITTING_CELLS = 1 << 21  # about as many of the training rows' cells set the features' scale and categories


@dataclass(frozen=True, eq=False)
class StoredRows:
    nodes: np.ndarray  # of the examples
    table: StreamedTable | None = None  # None to predict from ids alone
    links: LinkStream | None = None  # None to predict on the run's graph
    columns: Sequence[str] = ()  # to train: those that may be features
    reading: Fitted = field(default_factory=dict)  # to train: how the files were read
    feeds: dict[str, SampledFeed] = field(default_factory=dict)  # by the graph's file, for all chunks of a table


@dataclass(frozen=True)
class SampledNodes(OnEdges[StoredRows]):
    """As `Nodes`, for a graph that stays on disk: a layer for each number in `fanout` samples that many neighbours.

    A fan-out of -1 takes all. The run keeps the graph in a file, without repeated edges and self loops. If the edges
    have features and no model is named, the run is one of `TypedNodes` instead.

    A model is made as `model(in_feats, out_feats, num_layers=...)` and called as `model(blocks, features)`. To predict,
    each module of its `layers` is called in turn as `layer(block, h)`.
    """

    nodes: PathLike
    label: str | Sequence[str] = "label"
    id: str | None = None
    features: Sequence[str] | None = None
    directed: bool = False
    fanout: Sequence[int] = (10, 10)
    folder: Path = Path()  # the run's

    name = "sampled nodes"
    recipes = {  # noqa: RUF012
        "sage": Recipe(
            GraphSAGE,
            Schedule(epochs=100, patience=10, watched=("loss", "accuracy")),
            learning_rate=3e-3,
            batch_size=1024,
            least_batches=8,
        )
    }
    paths = ("nodes", "edges")
    predict_options = ("id", "edges", *OnEdges.file_options)
    uses_unlabelled = True

    def __post_init__(self) -> None:
        check_fanout(self.fanout)

    def at(self, folder: Path) -> Self:
        return replace(self, folder=folder)

    def options(self) -> dict[str, Any]:
        return {name: value for name, value in super().options().items() if name != "folder"}

    def target_columns(self) -> list[str]:
        return as_list(self.label)

    def read(self, columns: Sequence[str]) -> Examples[StoredRows]:
        top = next(stream_table(self.nodes, [*as_list(self.id or ()), *as_list(self.features or ()), *columns]))
        links = self.stream_links()
        self.check_named_columns(top, links.top)
        if listed_columns(self.edge_features):
            raise ValueError(
                "--edge-features has no effect here: with --fanout, only the default model learns from the edges' "
                "columns, and only from an edge list without --directed"
            )
        column = IdColumn.to_train(top, id=self.id, id_of=self.id_of, kinds=links.kinds, taken=columns, ids=())
        named = list(dict.fromkeys(map(top.name_of, [column.name, *columns, *possible_split_columns(top)])))
        in_memory = read_table(self.nodes, named, only=True)
        features = feature_columns(top, in_memory, self.features, [column.name, *columns])
        check_are_features("--categorical", self.categorical, [(top, features)])
        table = StreamedTable.of(self.nodes, named, column.ids(in_memory, NodeNumbers()), [*features, *named[1:]])
        reading = column.to_keep() | self.how_edges_were_read(links.kinds)
        rows = StoredRows(np.arange(len(table.ids)), table, links, columns=features, reading=reading)
        return Examples(in_memory, rows, table.reasons)

    def stream(self, path: PathLike, fitted: Fitted) -> Iterator[Examples[StoredRows]]:
        links = self.stream_links(fitted) if self.edges else None
        kinds = links.kinds if links else fitted.get("kinds")
        numbers, table = NodeNumbers() if links else kept_numbers(self.folder / GRAPH), None
        top = next(stream_table(path, names_to_find(path, self.id, fitted, numbers)))
        column = IdColumn.to_predict(top, fitted, id=self.id, id_of=self.id_of, kinds=kinds)
        features, featuriser = given_features(top, fitted, column), NodeFeaturiser(**fitted["featuriser"])
        if features and featuriser.categories:
            featuriser.note_unknown(stream_table(path, [column.name]))
        if features or links:
            ids = column.ids(read_table(path, [column.name], only=True), numbers)
            table = StreamedTable.of(path, [column.name], ids, compared=features)
            if not links:
                check_new_nodes(path, numbers, table.ids)
            numbers.add(np.array(table.ids, object))
        rows = StoredRows(np.arange(0), table, links)
        for chunk in stream_table(path, [column.name]):
            nodes = numbers.find(ids := column.ids(chunk, numbers))
            yield Examples(chunk, replace(rows, nodes=nodes[nodes >= 0]), reasons_against_unknown(ids, nodes))

    def fit(self, examples: Examples[StoredRows], train: np.ndarray, model: Maker) -> Fitted:
        rows, table = examples.data, examples.data.table
        assert table and rows.links
        count = min(len(train), max(FITTING_CELLS // max(len(rows.columns), 1), 1000))
        sample = table.take(np.sort(np.random.default_rng(0).choice(train, count, replace=False)))
        featuriser = self.fit_featuriser(sample, rows.columns, np.arange(count))
        if not featuriser.columns:
            raise DataError(sample.file, None, "sampling needs a column of features; without any, leave out the fanout")
        flag_leaks(sample, self.target_columns(), featuriser, featuriser(sample), np.arange(count))
        file = f"{fold_key(train)}.graph"  # each fold has its own scale
        sources = GraphSources(self.edges, rows.links, table, featuriser, directed=self.directed)
        if ranks.shares_folder(self.folder / UNFINISHED):
            graph = sources.kept_at(self.folder / GRAPH / file, self.folder / UNFINISHED / "graph-lock")
        else:
            graph = sources.temporary()
        rows.feeds[file] = self._feed_on(graph, graph.ndata[FEATURES])
        return rows.reading | {
            "featuriser": asdict(featuriser),
            "widths": [graph.ndata[FEATURES].shape[1]],
            "file": file,
        }

    def feed(self, examples: Examples[StoredRows], fitted: Fitted, device: torch.device) -> SampledFeed:
        rows, file = examples.data, fitted["file"]
        if file not in rows.feeds:
            rows.feeds[file] = self._feed_to_predict(rows, fitted)
        return replace(rows.feeds[file], nodes=torch.from_numpy(rows.nodes))

    def build(self, model: Maker, fitted: Fitted, out_feats: int) -> nn.Module:
        return model(*fitted["widths"], out_feats, num_layers=len(self.fanout))

    def task(
        self, feed: Feed, objective: Objective, values: Tensor, split: Split, **options: Any
    ) -> SampledNodePrediction:
        return SampledNodePrediction(feed, objective, values, split, **options)

    def ids(self, examples: Examples[StoredRows], chosen: Sequence[int]) -> list[str]:
        assert examples.data.table is not None
        return [examples.data.table.ids[example] for example in chosen]

    def _feed_to_predict(self, rows: StoredRows, fitted: Fitted) -> SampledFeed:
        table, featuriser = rows.table, NodeFeaturiser(**fitted["featuriser"])
        if table and rows.links:
            graph = GraphSources(self.edges, rows.links, table, featuriser, directed=self.directed).temporary()
            return self._feed_on(graph, graph.ndata[FEATURES])
        graph = open_disk_graph(self.folder / GRAPH / Path(fitted["file"]).name, read_only=True)
        if table is None:
            return self._feed_on(graph, graph.ndata[FEATURES])
        return self._feed_on(*with_features(graph, kept_numbers(self.folder / GRAPH), table, featuriser))

    def _feed_on(self, graph: Graph, features: Tensor) -> SampledFeed:
        return SampledFeed(graph, features, torch.arange(0), self.fanout, scratch_folder())
