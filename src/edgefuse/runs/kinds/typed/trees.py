"""The network's view of a row: for each of its nodes, a tree of the latest edges before the row's time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from edgefuse.engine.topology import Topology
from edgefuse.models.residual import Hop
from edgefuse.nn.dense import Dropout, Linear
from edgefuse.runs.kinds.edge_summaries import Scaler
from edgefuse.runs.kinds.typed.relations import Lane, Rows, TypedGraph
from edgefuse.training.feeds import Device

EMBED_FEATS, HEAD_FEATS = 32, 64
FIRST_FANOUT, LATER_FANOUT = 10, 5  # by default: at a row's own nodes, and further out


class RowPredictor(nn.Module):
    """output = MLP(the `encoder`'s embedding of each of the row's nodes ‖ the row's description)."""

    def __init__(self, encoder: nn.Module, num_nodes: int, described_feats: int, out_feats: int) -> None:
        super().__init__()
        self.encoder, self.dropout = encoder, Dropout(0.2)
        self.hidden = Linear(num_nodes * EMBED_FEATS + described_feats, HEAD_FEATS)
        self.output = Linear(HEAD_FEATS, out_feats)

    @property
    def num_layers(self) -> int:
        return len(list(self.encoder.get_submodule("layers").children()))

    def embed(self, hops: Sequence[Hop], features: Tensor, described: Tensor) -> Tensor:
        roots = self.encoder(hops, features).split(len(described))
        return self.hidden(torch.cat([*roots, described], 1)).relu()

    def forward(self, hops: Sequence[Hop], features: Tensor, described: Tensor) -> Tensor:
        return self.output(self.dropout(self.embed(hops, features, described)))


class _Nodes(NamedTuple):
    """Some nodes of one kind in the rows' trees."""

    kind: str
    nodes: np.ndarray
    rows: np.ndarray


class _Edges(NamedTuple):
    """The edges that lead from some `_Nodes` to their parents."""

    lane: Lane
    edges: np.ndarray
    rows: np.ndarray
    parents: np.ndarray


@dataclass(frozen=True, eq=False)
class TreeFeed:
    """A `Feed` for a `RowPredictor`. No two rows share a node of their trees, as each has a time of its own."""

    graph: TypedGraph
    rows: Rows
    described: np.ndarray
    scaler: Scaler  # for that
    fanout: Sequence[int] | None  # for each layer, in each lane; the last is at the row's own nodes
    device: Device = "cpu"

    def __len__(self) -> int:
        return len(self.rows)

    def to(self, device: Device) -> TreeFeed:
        return replace(self, device=device)

    def outputs(self, model: nn.Module, rows: Tensor) -> Tensor:
        assert isinstance(model, RowPredictor)
        if not len(rows):
            return torch.empty(0, model.output.out_features)
        return model(*self._inputs(rows.numpy(), model.num_layers))

    def embeddings(self, model: nn.Module, rows: Tensor) -> Tensor:
        assert isinstance(model, RowPredictor)
        return model.embed(*self._inputs(rows.numpy(), model.num_layers)) if len(rows) else torch.empty(0, HEAD_FEATS)

    def _inputs(self, chosen: np.ndarray, num_layers: int) -> tuple[list[Hop], Tensor, Tensor]:
        rows = self.rows[chosen]
        nodes, edges, sizes = self._grown(rows, self.fanout or [LATER_FANOUT] * (num_layers - 1) + [FIRST_FANOUT])
        parents = torch.from_numpy(np.concatenate([group.parents for group in edges]))
        values, hops = self._on_device(self._edge_features(edges, rows)), list[Hop]()
        for num_sources, num_targets in zip(sizes[:0:-1], sizes[-2::-1], strict=True):
            count = num_sources - sizes[0]
            topology = Topology.trusted(torch.arange(sizes[0], num_sources), parents[:count], num_sources, num_targets)
            hops.append((topology.to(self.device), values[:count]))
        return hops, self._on_device(self._node_features(nodes)), self._on_device(self.scaler(self.described[chosen]))

    def _grown(self, rows: Rows, fanout: Sequence[int]) -> tuple[list[_Nodes], list[_Edges], list[int]]:
        """With the number of nodes down to each level. They are numbered level by level, so targets come first."""
        stops = rows.stops(self.graph)
        level = [_Nodes(kind, own, np.arange(len(rows))) for kind, own in zip(rows.kinds, rows.nodes.T, strict=True)]
        nodes, edges, sizes, start = list(level), [], [rows.nodes.size], 0
        for most in reversed(fanout):
            below = []
            for group in level:
                for lane in self.graph.lanes_of(group.kind):
                    owners, found, far = lane.latest(group.nodes, stops[lane.index, group.rows], most)
                    below.append(_Nodes(lane.far_kind, far, group.rows[owners]))
                    edges.append(_Edges(lane, found, group.rows[owners], start + owners))
                start += len(group.nodes)
            nodes, level = nodes + below, below
            sizes.append(sizes[-1] + sum(len(group.nodes) for group in below))
        return nodes, edges, sizes

    def _node_features(self, groups: Sequence[_Nodes]) -> np.ndarray:
        starts = node_offsets(self.graph)
        matrix, blocks = _zeros([len(group.nodes) for group in groups], starts[-1])
        for block, group in zip(blocks, groups, strict=True):
            start, features = starts[list(self.graph.features).index(group.kind)], self.graph.features[group.kind]
            block[:, start], block[:, start + 1 : start + 1 + features.shape[1]] = 1, features[group.nodes]
        return matrix

    def _edge_features(self, groups: Sequence[_Edges], rows: Rows) -> np.ndarray:
        starts = edge_offsets(self.graph)
        matrix, blocks = _zeros([len(group.edges) for group in groups], starts[-1])
        for block, (lane, edges, of_rows, _) in zip(blocks, groups, strict=True):
            start, stop = starts[lane.index : lane.index + 2]
            block[:, 0], block[:, start + lane.side] = self.graph.recency(lane, edges, rows, of_rows), 1
            block[:, start + 2 : stop] = lane.relation.values[edges]
        return matrix

    def _on_device(self, matrix: np.ndarray) -> Tensor:
        return torch.from_numpy(matrix).to(self.device)


def node_offsets(graph: TypedGraph) -> list[int]:
    """Where each kind's columns start, and the width. A kind has a mark and its features."""
    return list(accumulate((1 + features.shape[1] for features in graph.features.values()), initial=0))


def edge_offsets(graph: TypedGraph) -> list[int]:
    """Likewise for the relations, after the edge's recency. Each has a mark for either direction."""
    return list(accumulate((2 + relation.values.shape[1] for relation in graph.relations), initial=1))


def _zeros(heights: Sequence[int], width: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """A matrix, and views of its blocks of rows."""
    matrix = np.zeros((sum(heights), width), np.float32)
    return matrix, np.split(matrix, np.cumsum(heights)[:-1])
