"""What the kinds on a typed graph share: their models, and how rows become those models' inputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from edgefuse.formats.tables import Table
from edgefuse.runs.kind import Examples, Fitted, Maker, fold_key
from edgefuse.runs.kinds.edge_summaries import Scaler
from edgefuse.runs.kinds.leaks import flag_leaks
from edgefuse.runs.kinds.node_features import NodeFeaturiser
from edgefuse.runs.kinds.node_numbers import NodeNumbers
from edgefuse.runs.kinds.overviews import listed_names, spread_of
from edgefuse.runs.kinds.recipes import TYPED_NETWORKS, TYPED_RECIPES, check_fanout
from edgefuse.runs.kinds.typed.files import GraphFiles, InFiles
from edgefuse.runs.kinds.typed.keeping import Changes, kept_graph
from edgefuse.runs.kinds.typed.profiles import describe_rows
from edgefuse.runs.kinds.typed.relations import Rows, TypedGraph
from edgefuse.runs.kinds.typed.surroundings import typed_surroundings
from edgefuse.runs.kinds.typed.tasks import RowPrediction
from edgefuse.runs.kinds.typed.trees import EMBED_FEATS, RowPredictor, TreeFeed, edge_offsets, node_offsets
from edgefuse.runs.members.description import Description, Part
from edgefuse.runs.splits import Split
from edgefuse.runs.surroundings import Surroundings
from edgefuse.training import Feed, Objective, Recipe, Supervised

ROWS_AT_ONCE = 1 << 18  # in predicting. Each such chunk takes a pass over the edges
SAMPLED_ROWS = 20_000  # of the training rows, to set scales and to look for leaks

Inputs = tuple[TypedGraph, Rows, np.ndarray]  # with the rows' descriptions


@dataclass(frozen=True, eq=False)
class TypedRows:
    rows: Rows
    names: Callable[[int, int], str]  # of a node, from its place in the row and its number
    files: GraphFiles | None = None  # to train
    graph: Callable[[Fitted], TypedGraph] = kept_graph
    inputs: dict[str, Inputs] = field(default_factory=dict)  # of the last fold that asked


@dataclass(frozen=True)
class OnTypedGraph(InFiles[TypedRows]):
    fanout: Sequence[int] | None = field(default=None, kw_only=True)

    recipes = TYPED_RECIPES
    members = ("boosting",)
    most_rows = {"train": 200_000, "validation": 100_000, "test": 200_000}  # noqa: RUF012

    def __post_init__(self) -> None:
        if self.fanout is not None:
            check_fanout(self.fanout)

    def candidates(self, fitted: Fitted) -> Mapping[str, Recipe]:
        return TYPED_NETWORKS

    def only(self, examples: Examples[TypedRows], chosen: np.ndarray, rows: np.ndarray) -> tuple[Table, TypedRows]:
        return examples.table.take(rows), replace(examples.data, rows=examples.data.rows[chosen], inputs={})

    def with_values(self, examples: Examples[TypedRows], graph: TypedGraph) -> Rows:
        """The examples, each with a time if the graph has times, and with any features of its own."""
        rows = examples.data.rows
        return rows if rows.times is None else replace(rows, times=np.nan_to_num(rows.times, nan=latest_time(graph)))

    def fit_rows(self, examples: Examples[TypedRows], train: np.ndarray, graph: TypedGraph, rows: Rows) -> Fitted:
        """The rest of `fit`, once the graph is built."""
        fold, described = fold_key(train), describe_rows(graph, rows)
        examples.data.inputs.clear()
        examples.data.inputs[fold] = graph, rows, described
        scaler = Scaler.fit(described[_sample_of(train)].astype(np.float32))
        widths = [node_offsets(graph)[-1], edge_offsets(graph)[-1]]
        return {"fold": fold, "row_kinds": list(rows.kinds), "widths": widths, "scaler": asdict(scaler)}

    def flag_leaks(
        self, examples: Examples[TypedRows], train: np.ndarray, featuriser: NodeFeaturiser, option: str
    ) -> None:
        """Among the rows' own columns, which the user chooses with `option`."""
        if featuriser.width:
            sample = examples.table.take(examples.rows[_sample_of(train)])
            flag_leaks(sample, self.target_columns(), featuriser, featuriser(sample), np.arange(len(sample)), option)

    def build(self, model: Maker, fitted: Fitted, out_feats: int) -> nn.Module:
        layers = {"num_layers": len(self.fanout)} if self.fanout else {}
        encoder = model(fitted["widths"][0], EMBED_FEATS, edge_feats=fitted["widths"][1], **layers)
        return RowPredictor(encoder, len(fitted["row_kinds"]), len(fitted["scaler"]["columns"]), out_feats)

    def feed(self, examples: Examples[TypedRows], fitted: Fitted, device: torch.device) -> TreeFeed:
        return TreeFeed(*self._inputs(examples, fitted), Scaler(**fitted["scaler"]), self.fanout)

    def describe(self, examples: Examples[TypedRows], fitted: Fitted) -> Description:
        return Description([Part([], self._inputs(examples, fitted)[2])])

    def task(self, feed: Feed, objective: Objective, values: Tensor, split: Split, **options: Any) -> Supervised:
        assert isinstance(feed, TreeFeed)
        return RowPrediction(feed, objective, values, split, **options)

    def ids(self, examples: Examples[TypedRows], chosen: Sequence[int]) -> list[str]:
        nodes = examples.data.rows.nodes[list(chosen)].tolist()
        return [" – ".join(examples.data.names(*each) for each in enumerate(row)) for row in nodes]

    def surroundings(self, examples: Examples[TypedRows], example: int, fitted: Fitted, layers: int) -> Surroundings:
        graph = examples.data.graph(fitted)
        row = self.with_values(examples, graph)[example : example + 1]
        table = examples.table.take(examples.rows[example : example + 1])

        def variant(part: TypedGraph, own: Rows) -> tuple[Examples, Fitted]:
            return Examples(table, TypedRows(own, examples.data.names, graph=lambda _: part)), fitted

        changes = examples.data.graph
        assert isinstance(changes, Changes)
        ids = {kind: numbers.ids() for kind, numbers in changes.numbers.items()}
        return typed_surroundings(graph, row, ids, fitted, layers, variant)

    def overview(self, examples: Examples[TypedRows], fitted: Fitted) -> dict[str, str]:
        graph, found = kept_graph(fitted), {}
        for kind, features in graph.features.items():
            ends = (lane.relation.ends[lane.side] for lane in graph.lanes_of(kind))
            degrees = np.sum([np.bincount(nodes, minlength=len(features)) for nodes in ends], 0)
            columns = listed_names(NodeFeaturiser(**fitted["featurisers"][kind]).columns)
            found[f"Nodes: {kind}"] = f"{len(features):,}. Edges of a node: {spread_of(degrees)}. Features: {columns}"
        for number, (relation, how) in enumerate(zip(graph.relations, fitted["relations"], strict=True), 1):
            when = f", in order of {how['time']['name']!r}" if how["time"] else ""
            ends_text = f"{len(relation):,} from {relation.kinds[0]} to {relation.kinds[1]}{when}"
            found[f"Edges {number}: {relation.name}"] = (
                f"{ends_text}. Features: {listed_names(relation.featuriser.columns)}"
            )
        return found

    def _inputs(self, examples: Examples[TypedRows], fitted: Fitted) -> Inputs:
        data = examples.data
        if fitted["fold"] not in data.inputs:
            data.inputs.clear()
            rows = self.with_values(examples, graph := data.graph(fitted))
            data.inputs[fitted["fold"]] = graph, rows, describe_rows(graph, rows)
        return data.inputs[fitted["fold"]]


def namer(numbers: Mapping[str, NodeNumbers], kinds: Sequence[str]) -> Callable[[int, int], str]:
    """For `TypedRows.names`."""
    ids = [numbers[kind].ids() for kind in kinds]
    return lambda place, node: ids[place][node]


def _sample_of(train: np.ndarray) -> np.ndarray:
    return train[:: len(train) // SAMPLED_ROWS + 1]


def latest_time(graph: TypedGraph) -> float:
    """Just after every edge: the time of a row to predict that has none."""
    lasts = [each.times[-1] for each in graph.relations if each.times is not None and len(each)]
    return float(np.nextafter(max(lasts, default=0.0), np.inf))
