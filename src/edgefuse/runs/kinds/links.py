"""The links of one graph, from an edge list and perhaps a table of nodes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from edgefuse.formats.edges.lists import EdgeList
from edgefuse.formats.files import PathLike, as_file
from edgefuse.formats.tables import read_table
from edgefuse.models import GAT, GCN, GraphSAGE, LinkPredictor
from edgefuse.runs.kind import Examples, Fitted, Maker, as_list
from edgefuse.runs.kinds.edge_file import OnEdges, in_order_of
from edgefuse.runs.kinds.kept_graph import KeptGraph, as_features, kept_features
from edgefuse.runs.kinds.node_features import rows_by_key
from edgefuse.runs.kinds.node_numbers import NodeNumbers
from edgefuse.runs.kinds.node_table import (
    IdColumn,
    check_known,
    check_overlap,
    feature_columns,
    reasons_against_ids,
    reasons_against_unknown,
)
from edgefuse.runs.kinds.pairs import LINK, Pairs, pairs_to_train
from edgefuse.runs.splits import Split
from edgefuse.training import Feed, Objective, Recipe, Schedule
from edgefuse.training.links import KnownLinks, LinkPrediction, PairFeed, pair_keys

if TYPE_CHECKING:
    from scipy.sparse import csr_array

EMBED_FEATS = 64

_recipe = partial(Recipe, schedule=Schedule(epochs=100, patience=10, watched=("auc",)), learning_rate=0.01)


@dataclass(frozen=True)
class Links(OnEdges[Pairs]):
    """Predict which pairs of nodes are linked, from a file of `edges` and perhaps a table of the `nodes`' features.

    `id` and `features` name columns of that table, and the keywords say how to read the edges, as for `Nodes`. The
    examples are the file's pairs, each once and without direction. If all are links, as many other pairs are drawn.

    The model is one of nodes, made as `model(in_feats, out_feats)`; a `LinkPredictor` is built around it. Only training
    links pass messages, in scoring and predicting too, unless predicting is given other `edges`.
    """

    nodes: PathLike | None = None
    id: str | None = None
    features: Sequence[str] | None = None

    name = "links"
    recipes = {  # noqa: RUF012
        "gcn": _recipe(partial(GCN, hidden_feats=64)),
        "sage": _recipe(partial(GraphSAGE, hidden_feats=64)),
        "gat": _recipe(GAT),
    }
    paths = ("edges", "nodes")
    predict_options = ("edges", "source", "target", "link_column")
    row_name = "edge"
    predicts_links = True

    @property
    def draws_negatives(self) -> bool:
        return True

    def target_columns(self) -> list[str]:
        return [LINK]

    def read(self, columns: Sequence[str]) -> Examples[Pairs]:
        if not self.nodes and (self.id or self.features or self.categorical or self.id_of):
            raise ValueError("id, features, categorical and id_of describe a table of nodes, and there is none")
        return pairs_to_train(self.read_edges(used=columns[1:]), split_columns=columns[1:])

    def stream(self, path: PathLike, fitted: Fitted) -> Iterator[Examples[Pairs]]:
        numbers, listing = NodeNumbers(fitted["ids"]), EdgeList(as_file(path), **self.ends_in(path, fitted))
        columns = listing.source, listing.target
        kinds = in_order_of(columns, fitted["kinds"]) if fitted.get("kinds") else (None, None)
        messages = self._given_links(numbers, fitted) if self.edges else None
        for table in listing.tables():
            ids = [numbers.ids_meant(table[column], kind) for column, kind in zip(columns, kinds, strict=True)]
            first, second = map(numbers.find, ids)
            reasons = dict.fromkeys(np.flatnonzero(first == second).tolist(), "it pairs a node with itself")
            reasons |= reasons_against_unknown(ids[1], second) | reasons_against_unknown(ids[0], first)
            known = np.delete(np.column_stack([first, second]), list(reasons), 0)
            yield Examples(table, Pairs(torch.from_numpy(known), messages=messages), reasons)

    def fit(self, examples: Examples[Pairs], train: np.ndarray, model: Maker) -> Fitted:
        pairs = examples.data
        ids, features = self._node_features(pairs)
        links = pairs.ends[train[np.isin(train, pairs.links)]]
        return KeptGraph(ids, links.T).to_keep(features) | self.how_edges_were_read(pairs.kinds)

    def feed(self, examples: Examples[Pairs], fitted: Fitted, device: torch.device) -> PairFeed:
        pairs = examples.data
        links = KnownLinks(
            fitted["edges"].T if pairs.messages is None else pairs.messages, len(fitted["ids"]), pairs.sides
        )
        return PairFeed(links, as_features(kept_features(fitted)), pairs.ends, pairs.num_listed)

    def build(self, model: Maker, fitted: Fitted, out_feats: int) -> nn.Module:
        return LinkPredictor(model(*fitted["widths"], EMBED_FEATS), EMBED_FEATS, out_feats)

    def task(self, feed: Feed, objective: Objective, values: Tensor, split: Split, **options: Any) -> LinkPrediction:
        if objective.task != "classification":
            raise ValueError(f"links are there or not, so the task can't be {objective.task}")
        return LinkPrediction(feed, objective, values, split, **options)

    def ids(self, examples: Examples[Pairs], chosen: Sequence[int]) -> list[str]:
        pairs = examples.data
        return [f"{pairs.ids[u]} – {pairs.ids[v]}" for u, v in pairs.ends[list(chosen)].tolist()]

    def _node_features(self, pairs: Pairs) -> tuple[list[str], csr_array]:
        """With any further nodes that the table has. No node is held out, so all its rows set the scale."""
        from scipy import sparse  # slow to import

        ids = list(pairs.ids)
        if self.nodes:
            table = read_table(self.nodes, [*as_list(self.id or ()), *as_list(self.features or ())])
            column = IdColumn.to_train(table, id=self.id, id_of=self.id_of, kinds=pairs.kinds, taken=(), ids=ids)
            features = feature_columns(table, table, self.features, [column.name])
            names = column.ids(table, NodeNumbers(ids))
            rows = np.delete(np.arange(len(table)), list(reasons_against_ids(names, table.take, compared=features)))
            listed = [names[row] for row in rows]
            check_overlap(self.edges, column.name, listed, len(set(listed).intersection(ids)), len(ids))
            ids = list(dict.fromkeys(ids + listed))
            if (featuriser := self.fit_featuriser(table, features, rows)).columns:
                return ids, rows_by_key(featuriser(table)[rows], listed, ids)
        return ids, sparse.eye_array(len(ids), dtype=np.float32, format="csr")

    def _given_links(self, numbers: NodeNumbers, fitted: Fitted) -> Tensor:
        edges = self.read_edges(fitted)
        nodes = numbers.find(numbers.ids_meant(edges.ids))
        check_known(self.edges, edges.ids, nodes, otherwise="their edges are not used")
        ends = torch.from_numpy(nodes)[edges.ends[edges.marks == 1]]
        ends = ends[(ends >= 0).all(1) & (ends[:, 0] != ends[:, 1])]
        return ends[np.unique(pair_keys(ends).numpy(), return_index=True)[1]]
