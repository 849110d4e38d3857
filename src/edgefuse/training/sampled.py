"""Predicting the nodes of a graph that is too large for one pass. It may be on disk."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from torch import Tensor, nn

from edgefuse.dataloading import NeighborSampler, infer_by_layer
from edgefuse.graphs.parts.host import draw_key
from edgefuse.graphs.structure import Graph
from edgefuse.training.feeds import Device, in_batches
from edgefuse.training.sharing import shared
from edgefuse.training.tasks import Supervised


@dataclass(frozen=True, eq=False)
class SampledFeed:
    """A row is a node. The graph and its features stay where they are, and only batches move to the device.

    The model is called as `model(blocks, features)`, and has its steps in `layers`, as GraphSAGE does. `outputs` and
    `embeddings` are exact. They are computed for all nodes at once and remembered, so they are for trained models.
    """

    graph: Graph
    features: Tensor
    nodes: Tensor  # the node of each row
    fanout: Sequence[int]
    scratch: str | os.PathLike[str] | None = None  # a folder for each layer's results; by default they are in memory
    device: Device = "cpu"
    remembered: dict[tuple[nn.Module, int | None], Tensor] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.nodes)

    def to(self, device: Device) -> SampledFeed:
        return replace(self, device=device)

    def sampled(self, model: nn.Module, key: int, rows: Tensor) -> Tensor:
        """The outputs on a sample of neighbours. A node's sample depends on `key`, and not on the other rows."""
        sources, _, blocks = NeighborSampler(list(self.fanout)).plan(self.graph, key, self.nodes[rows])()
        features = self.features.index_select(0, sources.to(self.features.device))
        return model([block.to(self.device) for block in blocks], features.to(self.device))

    def outputs(self, model: nn.Module, rows: Tensor) -> Tensor:
        return self._exact(model, None, rows)

    def embeddings(self, model: nn.Module, rows: Tensor) -> Tensor:
        return self._exact(model, -1, rows)

    def _exact(self, model: nn.Module, depth: int | None, rows: Tensor) -> Tensor:
        if (model, depth) not in self.remembered:
            layers = list(model.get_submodule("layers").children())[:depth]
            infer = partial(infer_by_layer, self.graph, device=self.device, folder=self.scratch)
            self.remembered[model, depth] = infer(layers, self.features) if layers else self.features
        return self.remembered[model, depth][self.nodes[rows]].to(self.device)


class SampledNodePrediction(Supervised):
    """Trains on sampled neighbours, and validates on one fixed sample. `predict` uses every neighbour."""

    feed: SampledFeed

    def losses(self, model: nn.Module) -> Iterator[Tensor]:
        self.feed.remembered.clear()
        for rows in self._batches():
            yield self._loss(shared(partial(self.feed.sampled, model, draw_key()), rows), rows)

    def _outputs(self, model: nn.Module, rows: Tensor) -> Tensor:
        return in_batches(partial(shared, partial(self.feed.sampled, model, 0)), rows, self.batch_size)

    def predict(self, model: nn.Module, split: str) -> Tensor:
        return self.objective.predict(self.feed.outputs(model.eval(), self.rows(split)))
