"""Further columns beside a row's molecule or text, such as a pH, and how the network and the other members get them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from edgefuse.formats.files import DataError
from edgefuse.formats.tables import Table
from edgefuse.formats.tables.contents import Contents, contents_of, read_quantities
from edgefuse.formats.tables.labels import label_key
from edgefuse.graphs.readouts import broadcast_nodes
from edgefuse.graphs.structure import Graph
from edgefuse.runs.kind import Data, Examples, Fitted, Kind, Maker, as_list
from edgefuse.runs.kinds.node_features import NodeFeaturiser
from edgefuse.runs.members.description import Part
from edgefuse.training.feeds import method_of


@dataclass(frozen=True)
class WithFeatureColumns(Kind[Data]):
    """A kind whose rows are graphs, with the columns `features` beside them. In `categorical` ones, 7 is a name."""

    features: str | Sequence[str] | None = field(default=None, kw_only=True)
    categorical: str | Sequence[str] | None = field(default=None, kw_only=True)

    def feature_columns(self) -> list[str]:
        return list(dict.fromkeys([*as_list(self.features or ()), *as_list(self.categorical or ())]))

    def build(self, model: Maker, fitted: Fitted, out_feats: int) -> nn.Module:
        if "features" not in fitted:
            return super().build(model, fitted, out_feats)
        in_feats, *others = fitted["widths"]
        return FeaturesOnNodes(model(in_feats + NodeFeaturiser(**fitted["features"]).width, *others, out_feats))

    def fit_features(self, examples: Examples[Data], train: np.ndarray, earlier: Fitted | None = None) -> Fitted:
        """What `Fitted` needs for these columns, if there are any. An `earlier` run's network needs its own scaling."""
        table = examples.table
        names = list(dict.fromkeys(map(table.name_of, self.feature_columns())))
        if leaked := [name for name in map(table.name_of, self.target_columns()) if name in names]:
            raise DataError(table.file, None, f"column {leaked[0]!r} is to be predicted, so it can't be a feature")
        if earlier is not None:
            needed = columns_needed(earlier)
            if not all(name in table for name in needed) or set(map(table.name_of, needed)) != set(names):
                raise ValueError(f"the earlier run has the features {needed}, and this one {names}; they must agree")
            return {"features": earlier["features"]} if needed else {}
        categorical = as_list(self.categorical or ())
        featuriser = NodeFeaturiser.fit(table, names, examples.rows[train], self.missing, categorical)
        return {"features": asdict(featuriser)} if featuriser.columns else {}

    def with_feature_cells(self, examples: Examples[Data], keys: Sequence[str]) -> Sequence[Any]:
        """Each example's key with its features, since one molecule at two temperatures is no copy. 7.40 is 7.4."""
        table, categorical = examples.table, set(map(examples.table.name_of, as_list(self.categorical or ())))
        columns = []
        for name in map(table.name_of, self.feature_columns()):
            if name not in categorical and contents_of(table, name, self.missing) is Contents.NUMBERS:
                cells = list(map(repr, read_quantities(table, name, self.missing).tolist()))
            else:
                cells = list(map(label_key, table[name]))
            columns.append([cells[row] for row in examples.rows])
        return list(zip(keys, *columns, strict=True)) if columns else keys


class FeaturesOnNodes(nn.Module):
    """A `network` whose every node also gets its graph's features, which are the last argument."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, graph: Graph, x: Tensor, *others: Tensor) -> Tensor:
        return self.network(graph, *self._inputs(graph, x, *others))

    def embed_graphs(self, graph: Graph, x: Tensor, *others: Tensor) -> Tensor:
        return method_of(self.network, "embed_graphs")(graph, *self._inputs(graph, x, *others))

    def _inputs(self, graph: Graph, x: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
        return torch.cat([x, broadcast_nodes(graph, others[-1])], 1), *others[:-1]


def columns_needed(fitted: Fitted) -> list[str]:
    return NodeFeaturiser(**fitted.get("features", {})).columns


def feature_tensors(examples: Examples, fitted: Fitted) -> list[Tensor]:
    """[examples, width] for a data set of graphs, or nothing if the run has no features."""
    return [torch.from_numpy(part.numbers) for part in feature_parts(examples, fitted)]


def feature_parts(examples: Examples, fitted: Fitted) -> list[Part]:
    if "features" not in fitted:
        return []
    return [Part([], NodeFeaturiser(**fitted["features"])(examples.table)[examples.rows].toarray())]


def note_unknown_features(table: Table, fitted: Fitted) -> None:
    NodeFeaturiser(**fitted.get("features", {})).note_unknown([table])
