"""Whole graphs, from a TU folder or zip archive, or from GIN's text format."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edgefuse.data import DataError, LabelledGraphs, OneHotFeaturiser
from edgefuse.data.graph_sets import labelled_graphs
from edgefuse.dataloading import GraphDataset, PackedGraphs
from edgefuse.formats.files import PathLike, as_file
from edgefuse.formats.graph_sets.gin import parse_gin
from edgefuse.formats.graph_sets.tu import count_targets, is_tu, parse_tu
from edgefuse.formats.tables import Table, category_column
from edgefuse.graphs.frames import Frame
from edgefuse.runs.kind import Examples, Fitted, Kind, Maker, takes_edge_features
from edgefuse.runs.notes import log
from edgefuse.training import GRAPH_RECIPES, GraphFeed


@dataclass(frozen=True)
class Graphs(Kind[PackedGraphs]):
    """Whole graphs to train on, from the TU folder or zip archive, or the file in GIN's format, at `path`.

    The graphs' labels are predicted or, in a TU set without any, their attributes. Features are the one-hot labels, or
    else degrees, beside any attributes, standardised. A model of your own is made as `model(in_feats, out_feats)` and
    called as `model(batch, x)`; with edge features, `model(in_feats, edge_feats, out_feats)` and `model(batch, x, e)`.
    """

    path: PathLike

    name = "graphs"
    recipes = {name: GRAPH_RECIPES[name] for name in ("gin", "dmpnn")}  # noqa: RUF012
    row_name = "graph"

    def target_columns(self) -> list[str]:
        labels, attributes = count_targets(self.path) if is_tu(self.path) else (1, 0)
        if not labels and not attributes:
            cause = "there is nothing to predict: the set has no NAME_graph_labels.txt or NAME_graph_attributes.txt"
            raise DataError(str(self.path), None, cause)
        return _names("label", labels) or _names("attribute", attributes)

    def read(self, columns: Sequence[str]) -> Examples[PackedGraphs]:
        examples = examples_of(data := _read(self.path), self.path)
        if absent := [name for name in columns if name not in examples.table]:
            raise DataError(str(self.path), None, f"a set of graphs has no column {absent[0]!r}; a split is drawn")
        if data.classes and data.attributes is not None:
            log.warning("The graphs' labels are predicted. To predict their attributes, remove NAME_graph_labels.txt.")
        return examples

    def stream(self, path: PathLike, fitted: Fitted) -> Iterator[Examples[PackedGraphs]]:
        yield examples_of(_read(path), path)  # a TU set's edges may come in any order, so it is read whole

    def fit(self, examples: Examples[PackedGraphs], train: np.ndarray, model: Maker) -> Fitted:
        graphs = examples.data[train]
        fitted: Fitted = {"one_hot": asdict(OneHotFeaturiser.fit(graphs))}
        for side, frame in (("node", graphs.ndata), ("edge", graphs.edata)):
            if "attr" in frame:
                deviation, mean = torch.std_mean(frame["attr"], 0, correction=0)
                fitted[f"{side}_attributes"] = {
                    "mean": mean.tolist(),
                    "scale": deviation.where(deviation > 0, 1).tolist(),
                }
        _write_features(graphs, fitted)
        widths = [frame["feat"].shape[1] for frame in (graphs.ndata, graphs.edata)]
        return fitted | {"widths": widths if takes_edge_features(model) else widths[:1]}

    def feed(self, examples: Examples[PackedGraphs], fitted: Fitted, device: torch.device) -> GraphFeed:
        try:
            _write_features(examples.data, fitted)
        except ValueError as error:
            raise DataError(examples.table.file, None, str(error)) from None
        return GraphFeed(GraphDataset(examples.data), edge_field="feat" if fitted["widths"][1:] else None)


def examples_of(data: LabelledGraphs, path: PathLike) -> Examples[PackedGraphs]:
    """With the graphs' labels to predict or, if they have none, their attributes."""
    numbers = np.arange(len(data.graphs)) + 1
    cells: dict[str, Any] = {"graph": numbers}
    if data.classes:
        labels = data.labels.view(len(numbers), -1).numpy().T
        cells |= zip(_names("label", len(labels)), (category_column(x, data.classes) for x in labels), strict=True)
    elif data.attributes is not None:
        cells |= zip(_names("attribute", data.attributes.shape[1]), data.attributes.numpy().T, strict=True)
    return Examples(Table(as_file(path), numbers, cells), data.graphs)


def _names(stem: str, count: int) -> list[str]:
    return [stem] if count == 1 else [f"{stem}_{number + 1}" for number in range(count)]


def _read(path: PathLike) -> LabelledGraphs:
    """Without features as yet. Attributes stay float64 until they are centred."""
    return labelled_graphs(parse_tu(path) if is_tu(path) else parse_gin(as_file(path)), OneHotFeaturiser(), np.float64)


def _write_features(graphs: PackedGraphs, fitted: Fitted) -> None:
    graphs.edata["feat"] = torch.ones(graphs.edata.num_rows, 1)  # unless they have labels
    OneHotFeaturiser(**fitted["one_hot"]).write(graphs)
    for side, frame in (("node", graphs.ndata), ("edge", graphs.edata)):
        if scaling := fitted.get(f"{side}_attributes"):
            frame["feat"] = torch.cat([frame["feat"], _standardised(frame, side, **scaling)], 1)


def _standardised(frame: Frame, side: str, mean: list[float], scale: list[float]) -> Tensor:
    if (width := frame["attr"].shape[1] if "attr" in frame else 0) != len(mean):
        raise ValueError(f"the run was trained on {len(mean)} attributes a {side}, and these graphs have {width}")
    attributes = frame["attr"]
    return ((attributes - attributes.new_tensor(mean)) / attributes.new_tensor(scale)).float()
