"""What models are trained to do."""

from collections.abc import Iterator

import torch.nn.functional as F
from torch import Tensor, nn

from edgefuse.data import LabelledGraph
from edgefuse.training.loop import Metrics


class NodeClassification:
    """Predict each node's class, in one batch, on the graph with exactly one self loop a node."""

    def __init__(self, data: LabelledGraph) -> None:
        self.data = data
        self.graph = data.graph.remove_self_loop().add_self_loop()

    def losses(self, model: nn.Module) -> Iterator[Tensor]:
        yield F.cross_entropy(*self._logits_and_labels(model, "train"))

    def metrics(self, model: nn.Module, split: str) -> Metrics:
        logits, labels = self._logits_and_labels(model, split)
        correct = int((logits.argmax(1) == labels).sum())
        return {"accuracy": correct / len(labels), "loss": float(F.cross_entropy(logits, labels))}

    def _logits_and_labels(self, model: nn.Module, split: str) -> tuple[Tensor, Tensor]:
        nodes = self.data.splits[split]
        return model(self.graph, self.data.features).index_select(0, nodes), self.data.labels[nodes]
