"""The links of one graph, from an edge list and perhaps a table of nodes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from edgefuse.formats.edges.lists import EdgeList
from edgefuse.formats.files import PathLike, as_file
from edgefuse.formats.tables import Table, read_table
from edgefuse.models import GAT, GCN, GraphSAGE, LinkPredictor
from edgefuse.runs.kind import Examples, Fitted, Maker, as_list, usable_rows
from edgefuse.runs.kinds.edge_features import Chosen, EdgeFeaturiser
from edgefuse.runs.kinds.edge_file import OnEdges, in_order_of
from edgefuse.runs.kinds.kept_graph import KeptGraph, as_features, kept_features
from edgefuse.runs.kinds.link_heuristics import LinkHeuristics, similar_nodes
from edgefuse.runs.kinds.listed_edges import ListedEdges
from edgefuse.runs.kinds.node_features import rows_by_key
from edgefuse.runs.kinds.node_numbers import NodeNumbers
from edgefuse.runs.kinds.node_table import (
    IdColumn,
    check_known,
    check_overlap,
    check_spelling,
    feature_columns,
    reasons_against_ids,
    reasons_against_pairs,
)
from edgefuse.runs.kinds.overviews import listed_names, spread_of
from edgefuse.runs.kinds.pairs import LINK, Pairs, check_is_classification, pairs_to_train
from edgefuse.runs.kinds.typed.shortlists import LinkSearch
from edgefuse.runs.members.description import Description, Part
from edgefuse.runs.splits import Split
from edgefuse.training import Feed, Objective, Recipe, Schedule
from edgefuse.training.links import KnownLinks, LinkPrediction, PairFeed, pair_keys

if TYPE_CHECKING:
    from scipy.sparse import csr_array

EMBED_FEATS = 64
NO_PAIRS = torch.empty(0, 2, dtype=torch.int64)

_recipe = partial(Recipe, schedule=Schedule(epochs=100, patience=10, watched=("auc",)), learning_rate=0.01)


@dataclass(frozen=True)
class Links(OnEdges[Pairs]):
    """Predict which pairs of nodes are linked, from a file of `edges` and perhaps a table of the `nodes`' features.

    `id` and `features` name columns of that table, and the keywords say how to read the edges, as for `Nodes`. The
    examples are the file's pairs, each once and without direction. If all are links, as many other pairs are drawn.

    The model is one of nodes, made as `model(in_feats, out_feats)`; a `LinkPredictor` is built around it. Only training
    links pass messages, in scoring and predicting too, unless predicting is given other `edges`.

    By default, boosted trees on the paths between a pair and on the edges' features join it. After a split by date, or
    with over two million edges, the run is one of `TypedLinks`.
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
    members = ("boosting",)
    plain_model = "gcn"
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
        if not self.nodes and (self.id or self.features or self.id_of):
            raise ValueError("id, features and id_of describe a table of nodes, and there is none")
        return pairs_to_train(self.read_edges(), split_columns=columns[1:])

    def stream(self, path: PathLike, fitted: Fitted) -> Iterator[Examples[Pairs]]:
        numbers, listing = NodeNumbers(fitted["ids"]), EdgeList(as_file(path), **self.ends_in(path, fitted))
        columns = listing.source, listing.target
        kinds = in_order_of(columns, fitted["kinds"]) if fitted.get("kinds") else (None, None)
        given = self._given_links(numbers, fitted) if self.edges else Pairs(NO_PAIRS)
        for table in listing.tables():
            ids = [numbers.ids_meant(table[column], kind) for column, kind in zip(columns, kinds, strict=True)]
            pairs = np.column_stack([numbers.find(own) for own in ids])
            reasons = reasons_against_pairs(ids, pairs)
            known = np.delete(pairs, list(reasons), 0)
            yield Examples(table, replace(given, ends=torch.from_numpy(known)), reasons)

    def fit(self, examples: Examples[Pairs], train: np.ndarray, model: Maker) -> Fitted:
        pairs = examples.data
        assert pairs.edges is not None
        nodes = read_table(self.nodes, [*as_list(self.id or ()), *as_list(self.features or ())]) if self.nodes else None
        self.check_named_columns(nodes, pairs.edges.columns)
        ids, features, columns, chosen = self._node_features(pairs, nodes)
        links = pairs.ends[train[np.isin(train, pairs.links)]]
        rows = np.flatnonzero(torch.isin(pair_keys(pairs.edges.ends), pair_keys(links)))
        featuriser = self.fit_edge_featuriser(pairs.edges, rows, chosen, taken=examples.table.names)
        listed = ListedEdges(*pairs.edges.links(featuriser), featuriser, has_direction=False, has_repeats=True)
        fitted = KeptGraph(ids, links.T).to_keep(features) | listed.to_keep() | {"training_rows": torch.tensor(train)}
        return fitted | {"node_columns": columns} | self.how_edges_were_read(pairs.kinds)

    def describe(self, examples: Examples[Pairs], fitted: Fitted) -> Description:
        pairs = examples.data
        training = fitted["training_rows"].numpy() if pairs.edges else np.arange(0)
        return Description([Part([], _heuristics(pairs, fitted).describe(pairs.ends.numpy(), training))])

    def overview(self, examples: Examples[Pairs], fitted: Fitted) -> dict[str, str]:
        degrees = np.bincount(fitted["edges"].flatten(), minlength=len(fitted["ids"]))
        return {
            "Nodes": f"{len(degrees):,}",
            "Training links": f"{fitted['edges'].shape[1]:,}",
            "Links of a node": spread_of(degrees),
            "Node features": listed_names(fitted["node_columns"]),
            "Edge features": listed_names(ListedEdges.kept_in(fitted).featuriser.columns),
        }

    def link_search(self, fitted: Fitted, models: Sequence[nn.Module]) -> LinkSearch:
        """A run of the first release knows only its training links."""
        known = self._given_links(NodeNumbers(fitted["ids"]), fitted) if self.edges else _passing(_listed(fitted))
        ids = fitted["ids"]
        kinds = fitted.get("kinds") or (None, None)
        names = [[name.removeprefix(f"{kind} ") for name in ids] if kind else ids for kind in kinds]
        feed = self.feed(Examples(Table(Path(), [], {}), known), fitted, torch.device("cpu"))

        def examples(table: Table, pairs: np.ndarray) -> Examples:
            return Examples(table, replace(known, ends=torch.from_numpy(pairs)))

        similar = similar_nodes(models[0], feed) if models else None
        # Held-out links too tell which side a node is on: its only link may be one of them.
        heuristics = replace(_heuristics(known, fitted), with_sides=_listed(fitted).ends)
        return LinkSearch(heuristics.graph, names, examples, similar)

    def feed(self, examples: Examples[Pairs], fitted: Fitted, device: torch.device) -> PairFeed:
        pairs = examples.data
        links = KnownLinks(
            fitted["edges"].T if pairs.messages is None else pairs.messages, len(fitted["ids"]), pairs.sides
        )
        return PairFeed(links, as_features(kept_features(fitted)), pairs.ends, pairs.num_listed)

    def build(self, model: Maker, fitted: Fitted, out_feats: int) -> nn.Module:
        return LinkPredictor(model(*fitted["widths"], EMBED_FEATS), EMBED_FEATS, out_feats)

    def task(self, feed: Feed, objective: Objective, values: Tensor, split: Split, **options: Any) -> LinkPrediction:
        check_is_classification(objective)
        return LinkPrediction(feed, objective, values, split, **options)

    def ids(self, examples: Examples[Pairs], chosen: Sequence[int]) -> list[str]:
        pairs = examples.data
        return [f"{pairs.ids[u]} – {pairs.ids[v]}" for u, v in pairs.ends[list(chosen)].tolist()]

    def _node_features(self, pairs: Pairs, table: Table | None) -> tuple[list[str], csr_array, list[str], Chosen]:
        """The ids, their features, the columns that gave those, and all that were meant to.

        With any further nodes that the table has. No node is held out, so all its rows set the scale.
        """
        from scipy import sparse  # slow to import

        ids, chosen = list(pairs.ids), []
        if table is not None:
            column = IdColumn.to_train(table, id=self.id, id_of=self.id_of, kinds=pairs.kinds, taken=(), ids=ids)
            features = feature_columns(table, table, self.features, [column.name])
            chosen.append((table, features))
            names = column.ids(table, NodeNumbers(ids))
            rows = usable_rows(len(table), reasons_against_ids(names, table.take, compared=features))
            listed = [names[row] for row in rows]
            check_spelling(self.edges, listed, sorted(set(ids).difference(listed)))
            check_overlap(self.edges, column.name, listed, len(set(listed).intersection(ids)), len(ids))
            ids = list(dict.fromkeys(ids + listed))
            if (featuriser := self.fit_featuriser(table, features, rows)).columns:
                return ids, rows_by_key(featuriser(table)[rows], listed, ids), featuriser.columns, chosen
        return ids, sparse.eye_array(len(ids), dtype=np.float32, format="csr"), [], chosen

    def _given_links(self, numbers: NodeNumbers, fitted: Fitted) -> Pairs:
        edges, kept = self.read_edges(fitted), _listed(fitted)
        nodes = numbers.find(ids := numbers.ids_meant(edges.ids))
        check_known(self.edges, numbers, ids, otherwise="their edges are not used")
        ends, values = edges.links(kept.featuriser)
        is_known = (nodes[ends] >= 0).all(1)
        return _passing(kept.with_edges(nodes[ends[is_known]], values[is_known]))


def _listed(fitted: Fitted) -> ListedEdges:
    if "listed" in fitted:
        return ListedEdges.kept_in(fitted)
    ends = fitted["edges"].T.numpy()
    return ListedEdges(ends, np.empty((len(ends), 0), np.float16), EdgeFeaturiser(), False, False)


def _passing(listed: ListedEdges) -> Pairs:
    """No pairs yet, with all these links to pass messages."""
    ends = torch.from_numpy(listed.ends)
    ends = ends[ends[:, 0] != ends[:, 1]]
    return Pairs(NO_PAIRS, messages=ends[np.unique(pair_keys(ends).numpy(), return_index=True)[1]], listed=listed)


def _heuristics(pairs: Pairs, fitted: Fitted) -> LinkHeuristics:
    trained = fitted["edges"].T.numpy()
    passing = trained if pairs.messages is None else pairs.messages.numpy()
    return LinkHeuristics(pairs.listed or _listed(fitted), passing, kept_features(fitted), trained)
