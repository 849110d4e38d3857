"""A typed graph as a run keeps it, and as predicting changes it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

import numpy as np
import torch

from edgefuse.formats.tables import Table
from edgefuse.runs.kind import Fitted
from edgefuse.runs.kinds.edge_features import EdgeFeaturiser
from edgefuse.runs.kinds.node_features import NodeFeaturiser
from edgefuse.runs.kinds.node_numbers import NodeNumbers
from edgefuse.runs.kinds.typed.reading import NumberedEdges, feature_rows, on_disk
from edgefuse.runs.kinds.typed.relations import Relation, TypedGraph

_ARRAYS = ("ends", "values", "times", "keys")


def to_keep(graph: TypedGraph, edges: Sequence[NumberedEdges]) -> Fitted:
    """The graph, and how its files of `edges` were read."""
    arrays = {f"features_{index}": features for index, features in enumerate(graph.features.values())}
    relations = []
    for index, (relation, read) in enumerate(zip(graph.relations, edges, strict=True)):
        arrays |= {f"{name}_{index}": getattr(relation, name) for name in _ARRAYS}
        how: Fitted = {"name": relation.name, "kinds": list(relation.kinds), "featuriser": asdict(relation.featuriser)}
        how |= {"ends": list(read.table.ends), "time": read.time and asdict(read.time)}
        relations.append(how | {"has_direction": read.has_direction, "link_column": read.link_column})
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items() if array is not None}
    return {"relations": relations, "period": graph.period, **tensors}


def kept_graph(fitted: Fitted) -> TypedGraph:
    """It shares the tensors' memory, which for a loaded run is its file."""
    features = {kind: fitted[f"features_{index}"].numpy() for index, kind in enumerate(fitted["ids"])}
    relations = []
    for index, how in enumerate(fitted["relations"]):
        arrays = {name: None if (x := fitted.get(f"{name}_{index}")) is None else x.numpy() for name in _ARRAYS}
        relation = Relation(how["name"], how["kinds"], EdgeFeaturiser(**how["featuriser"]), **arrays)  # type: ignore[arg-type]
        for kind, nodes in zip(relation.kinds, relation.ends, strict=True):
            if len(nodes) != len(relation) or (
                len(nodes) and not 0 <= nodes.min() <= nodes.max() < len(features[kind])
            ):
                raise ValueError("the run is damaged: an edge has no node")
        relations.append(relation)
    return TypedGraph(features, relations, fitted["period"])


@dataclass(eq=False)
class Changes:
    """What the files to predict with add to a run's graph. Called with a fold's `Fitted`, it gives the graph."""

    numbers: dict[str, NodeNumbers]  # the run's, and then any new nodes
    replaced: list[NumberedEdges] = field(default_factory=list)  # in place of the first relations
    added: NumberedEdges | None = None  # to the first
    described: tuple[str, np.ndarray, Table] | None = None  # a kind, some of its nodes, and their features' rows
    graphs: dict[str, TypedGraph] = field(default_factory=dict)  # by fold

    @classmethod
    def none(cls, fitted: Fitted) -> Changes:
        return cls({kind: NodeNumbers(ids) for kind, ids in fitted["ids"].items()})

    def __call__(self, fitted: Fitted) -> TypedGraph:
        if fitted["fold"] not in self.graphs:
            graph = kept_graph(fitted)
            relations = list(graph.relations)
            for index, edges in enumerate(self.replaced):
                relations[index] = edges.relation(relations[index].featuriser)
            if self.added:
                relations[0] = relations[0].including(self.added.relation(relations[0].featuriser))
            features = {kind: self._features(kind, kept, fitted) for kind, kept in graph.features.items()}
            self.graphs[fitted["fold"]] = replace(graph, features=features, relations=relations)
        return self.graphs[fitted["fold"]]

    def _features(self, kind: str, kept: np.ndarray, fitted: Fitted) -> np.ndarray:
        is_described = self.described is not None and self.described[0] == kind
        if len(self.numbers[kind]) == len(kept) and not is_described:
            return kept
        features = on_disk((len(self.numbers[kind]), kept.shape[1]), torch.float32)
        features[: len(kept)] = kept
        if self.described and is_described:
            _, nodes, table = self.described
            for rows, block in feature_rows(NodeFeaturiser(**fitted["featurisers"][kind]), table):
                features[nodes[rows]] = block
        return features
