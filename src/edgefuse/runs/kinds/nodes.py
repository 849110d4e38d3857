"""The nodes of one graph, from an edge list and a table."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from inspect import signature
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from edgefuse.formats.files import PathLike
from edgefuse.formats.tables import Table, read_table
from edgefuse.graphs.structure import Graph
from edgefuse.nn.sparse import Features
from edgefuse.runs.kind import Examples, Fitted, Maker, as_list
from edgefuse.runs.kinds.edge_file import EdgeRows, OnEdges
from edgefuse.runs.kinds.edge_summaries import Scaler
from edgefuse.runs.kinds.kept_graph import KeptGraph, are_sparse, as_features, kept_features
from edgefuse.runs.kinds.leaks import flag_leaks
from edgefuse.runs.kinds.listed_edges import ListedEdges, has_direction, has_repeats
from edgefuse.runs.kinds.neighbourhoods import columns_to_describe, describe_nodes
from edgefuse.runs.kinds.node_features import NodeFeaturiser, rows_by_key
from edgefuse.runs.kinds.node_numbers import NodeNumbers
from edgefuse.runs.kinds.node_surroundings import node_surroundings
from edgefuse.runs.kinds.node_table import (
    IdColumn,
    check_known,
    check_new_nodes,
    check_overlap,
    check_spelling,
    feature_columns,
    given_features,
    names_to_find,
    reasons_against_ids,
    reasons_against_unknown,
)
from edgefuse.runs.kinds.overviews import listed_names, spread_of
from edgefuse.runs.kinds.recipes import NODE_RECIPES, TABLE_NETWORKS, WORD_NETWORKS
from edgefuse.runs.members.description import Description, Part
from edgefuse.runs.notes import log
from edgefuse.runs.surroundings import Surroundings
from edgefuse.training import NodeFeed, Recipe
from edgefuse.training.feeds import method_of

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class NodeRows:
    ids: list[str]  # of the examples
    graph: KeptGraph
    columns: Sequence[str] = ()  # to train: those that may be features
    reading: Fitted = field(default_factory=dict)  # to train: how the files were read
    edges: EdgeRows | None = None  # to train
    described: bool = False  # to predict: whether the table has the features, or the run's own are meant


@dataclass(frozen=True)
class Nodes(OnEdges[NodeRows]):
    """Predict the `label` columns of a table of `nodes`, with the help of the `edges` between them.

    `id` names the table's column of ids, and `features` those to learn from; by default, all others. Those in
    `categorical` hold names, even if they look like numbers or dates. Messages go both ways unless `directed`.
    `edge_features` are the edges' columns to learn from: by default all, or "none". After a split by date, or with
    over two million edges, the run is one of `TypedNodes`, which `edge_time` is for.

    Where the edges' file has several readings, keywords choose. `source` and `target` name the columns of its ends,
    and `link_column` the one that has 0 for a pair without a link, or is "none". `bipartite` says whether the ends are
    two kinds of node, and `id_of` which of those the table describes.

    A model is made as `model(in_feats, out_feats)`, and called as `model(graph, features)` on a graph with one self
    loop a node. The features end with summaries of each node's edges. If the model takes the keyword `edge_feats`,
    that is the width of `graph.edata["feat"]`.

    The run keeps that graph, with the nodes' ids and features, so that ids alone are enough to predict.
    """

    nodes: PathLike
    label: str | Sequence[str] = "label"
    id: str | None = None
    features: Sequence[str] | None = None
    directed: bool = False

    name = "nodes"
    recipes = NODE_RECIPES
    plain_model: ClassVar[str | None] = "sage"
    members: ClassVar[tuple[str, ...]] = ("boosting",)
    paths = ("nodes", "edges")
    predict_options = ("id", "edges", *OnEdges.file_options)
    uses_unlabelled = True

    def target_columns(self) -> list[str]:
        return as_list(self.label)

    def read(self, columns: Sequence[str]) -> Examples[NodeRows]:
        table = read_table(self.nodes, [*as_list(self.id or ()), *as_list(self.features or ()), *columns])
        edges = self.read_edges()
        column = IdColumn.to_train(table, id=self.id, id_of=self.id_of, kinds=edges.kinds, taken=columns, ids=edges.ids)
        features = feature_columns(table, table, self.features, [column.name, *columns])
        names = column.ids(table, NodeNumbers(edges.ids))
        reasons = reasons_against_ids(names, table.take, compared=[*features, *columns])
        ids = [name for row, name in enumerate(names) if row not in reasons]
        graph = KeptGraph.of(edges, self.directed)
        self._check_overlap(graph, column, ids)
        reading = column.to_keep() | self.how_edges_were_read(edges.kinds)
        self.check_named_columns(table, edges.columns)
        return Examples(table, NodeRows(ids, graph.including(ids), features, reading, edges), reasons)

    def stream(self, path: PathLike, fitted: Fitted) -> Iterator[Examples[NodeRows]]:
        graph, kinds, kept = KeptGraph.kept_in(fitted), fitted.get("kinds"), NodeNumbers(fitted["ids"])
        if self.edges:
            edges = self.read_edges(fitted)
            listed = graph.listed and graph.listed.with_edges(*edges.links(graph.listed.featuriser))
            graph = replace(KeptGraph.of(replace(edges, ids=kept.ids_meant(edges.ids)), self.directed), listed=listed)
            kinds = edges.kinds
        numbers = NodeNumbers(graph.ids) if self.edges else kept
        table = read_table(path, names_to_find(path, self.id, fitted, numbers))  # whole: any row may be a neighbour
        column = IdColumn.to_predict(table, fitted, id=self.id, id_of=self.id_of, kinds=kinds)
        names = column.ids(table, numbers)
        if features := given_features(table, fitted, column):
            NodeFeaturiser(**fitted["featuriser"]).note_unknown([table])
            reasons_against_ids(names, table.take, compared=features)  # for its check: each repeat gets a prediction
            named = list(dict.fromkeys(filter(None, names)))
            if self.edges:
                self._check_overlap(graph, column, named)
            else:
                check_new_nodes(path, numbers, named)
            graph = graph.including(named)
        elif self.edges:
            check_known(self.edges, kept, graph.ids, otherwise="they have no features")
        reasons = reasons_against_unknown(names, NodeNumbers(graph.ids).find(names))
        ids = [name for row, name in enumerate(names) if row not in reasons]
        yield Examples(table, NodeRows(ids, graph, described=bool(features)), reasons)

    def fit(self, examples: Examples[NodeRows], train: np.ndarray, model: Maker) -> Fitted:
        from scipy import sparse  # slow to import

        table, rows = examples.table, examples.data
        featuriser = self.fit_featuriser(table, rows.columns, examples.rows[train])
        if featuriser.columns:
            features = featuriser(table)
            flag_leaks(table, self.target_columns(), featuriser, features, examples.rows[train])
            features = rows_by_key(features[examples.rows], rows.ids, rows.graph.ids)
        else:
            log.warning("The nodes have no features, so the model learns a vector for each.")
            features = sparse.eye_array(len(rows.graph.ids), dtype=np.float32, format="csr")
        listed = self._listed_edges(table, rows)
        if not (listed.values.shape[1] or _has_edge_feats_keyword(model)):
            return {**rows.reading, "featuriser": asdict(featuriser), **rows.graph.to_keep(features)}
        fitted = {
            **rows.reading,
            "featuriser": asdict(featuriser),
            **replace(rows.graph, listed=listed).to_keep(features),
        }
        scaler = Scaler.fit(summaries := listed.summaries(len(rows.graph.ids)))
        described = columns_to_describe(_beside(features, scaler(summaries)), len(scaler.columns))
        return fitted | {"summaries": asdict(scaler), "described": described}

    def candidates(self, fitted: Fitted) -> Mapping[str, Recipe]:
        if _has_no_features(fitted):
            return {name: WORD_NETWORKS[name] for name in ("GCN", "GraphSAGE")} | TABLE_NETWORKS
        return WORD_NETWORKS if are_sparse(kept_features(fitted)) else TABLE_NETWORKS

    def build(self, model: Maker, fitted: Fitted, out_feats: int) -> nn.Module:
        if "listed" not in fitted:
            return super().build(model, fitted, out_feats)
        summaries = len(fitted["summaries"]["columns"])
        if not _has_edge_feats_keyword(model):
            return model(fitted["widths"][0] + summaries, out_feats)
        make = partial(model, edge_feats=ListedEdges.kept_in(fitted).message_width)
        if _has_no_features(fitted):
            return _OnSummaries(make(1 + summaries, out_feats))
        return make(fitted["widths"][0] + summaries, out_feats)

    def feed(self, examples: Examples[NodeRows], fitted: Fitted, device: torch.device) -> NodeFeed:
        graph, features, nodes = self._inputs(examples, fitted)
        if "listed" in fitted and _has_no_features(fitted):
            summaries = torch.from_numpy(features[:, fitted["widths"][0] :].toarray())
            graph.ndata["summaries"] = torch.cat([torch.ones(len(summaries), 1), summaries], 1)
        return NodeFeed(graph, as_features(features), torch.from_numpy(nodes))

    def describe(self, examples: Examples[NodeRows], fitted: Fitted) -> Description:
        graph, features, nodes = self._inputs(examples, fitted)
        return Description([Part([], describe_nodes(graph, features, fitted["described"], nodes))])

    def surroundings(self, examples: Examples[NodeRows], example: int, fitted: Fitted, layers: int) -> Surroundings:
        rows, table = examples.data, examples.table.take(examples.rows[example : example + 1])

        def as_examples(part: KeptGraph, features: csr_array) -> tuple[Examples, Fitted]:
            return Examples(table, NodeRows([rows.ids[example]], part)), fitted | part.to_keep(features)

        features, featuriser = self._own_features(examples, fitted), NodeFeaturiser(**fitted["featuriser"])
        node = rows.graph.ids.index(rows.ids[example])
        return node_surroundings(
            rows.graph, features, featuriser, node, hops=layers, directed=self.directed, as_examples=as_examples
        )

    def overview(self, examples: Examples[NodeRows], fitted: Fitted) -> dict[str, str]:
        graph, columns = KeptGraph.kept_in(fitted), NodeFeaturiser(**fitted["featuriser"]).columns
        degrees = graph.looped(self.directed).in_degrees().numpy() - 1
        found = {"Nodes": f"{len(graph.ids):,}", "Neighbours of a node": spread_of(degrees)}
        if columns:
            found["Node features"] = listed_names(columns)
        if listed := graph.listed:
            found["Edges"] = f"{len(listed.ends):,}, {'with' if listed.has_direction else 'without'} a direction"
            found["Edges"] += "; some join the same pair" * listed.has_repeats
            found["Edge features"] = listed_names(listed.featuriser.columns)
            found["Summaries of a node's edges"] = listed_names(
                [listed.summary_names[i] for i in fitted["summaries"]["columns"]]
            )
        return found

    def _listed_edges(self, table: Table, rows: NodeRows) -> ListedEdges:
        assert rows.edges is not None
        featuriser = self.fit_edge_featuriser(
            rows.edges, np.flatnonzero(rows.edges.marks == 1), [(table, rows.columns)], labels=self.target_columns()
        )
        (ends, values), places = rows.edges.links(featuriser), NodeNumbers(rows.ids).find(rows.graph.ids)
        is_directed = self.directed or has_direction(ends, values, rows.graph.ids, places)
        return ListedEdges(ends, values, featuriser, is_directed, has_repeats(ends, values))

    def _inputs(self, examples: Examples[NodeRows], fitted: Fitted) -> tuple[Graph, csr_array, np.ndarray]:
        """The graph, all its nodes' features, and the examples' nodes."""
        rows = examples.data
        graph = (
            replace(rows.graph, listed=ListedEdges.kept_in(fitted)) if rows.edges and "listed" in fitted else rows.graph
        )
        features = self._own_features(examples, fitted)
        if graph.listed:
            features = _beside(features, Scaler(**fitted["summaries"])(graph.listed.summaries(len(graph.ids))))
        return graph.looped(self.directed), features, graph.nodes(rows.ids)

    def _own_features(self, examples: Examples[NodeRows], fitted: Fitted) -> csr_array:
        from scipy import sparse

        rows, ids, features = examples.data, fitted["ids"], kept_features(fitted)
        if rows.described:
            given = NodeFeaturiser(**fitted["featuriser"])(examples.table)[examples.rows]
            # In another graph, the same id may be another node.
            ids, features = (rows.ids, given) if self.edges else (ids + rows.ids, sparse.vstack([features, given]))
        return rows_by_key(features, ids, rows.graph.ids)

    def ids(self, examples: Examples[NodeRows], chosen: Sequence[int]) -> list[str]:
        return [examples.data.ids[example] for example in chosen]

    def _check_overlap(self, graph: KeptGraph, column: IdColumn, ids: list[str]) -> None:
        listed = set(ids)
        unlisted = [name for name in graph.ids if name not in listed]
        check_spelling(self.edges, listed, unlisted)
        check_overlap(self.edges, column.name, ids, len(graph.ids) - len(unlisted), len(graph.ids))


class _OnSummaries(nn.Module):
    """A deep `network` that gets no vector for each node, with which it would learn the training labels by heart."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, graph: Graph, features: Features) -> Tensor:
        return self.network(graph, graph.ndata["summaries"])

    def embed(self, graph: Graph, features: Features) -> Tensor:
        return method_of(self.network, "embed")(graph, graph.ndata["summaries"])


def _has_no_features(fitted: Fitted) -> bool:
    return not NodeFeaturiser(**fitted["featuriser"]).columns


def _has_edge_feats_keyword(model: Maker) -> bool:
    return "edge_feats" in signature(model).parameters


def _beside(features: csr_array, summaries: np.ndarray) -> csr_array:
    from scipy import sparse

    return sparse.hstack([features, sparse.csr_array(summaries)], "csr", np.float32)
