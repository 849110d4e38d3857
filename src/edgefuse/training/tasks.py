"""What models are trained to do. No training step waits for the device; scoring a split does."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import RandomSampler, Subset

from edgefuse.data import DocumentDataset, LabelledGraph
from edgefuse.dataloading import GraphDataLoader, GraphDataset
from edgefuse.graphs.structure import Graph
from edgefuse.training.progress import Metrics


class NodeClassification:
    """Predict each node's class, in one batch, on the graph with exactly one self loop a node."""

    def __init__(self, data: LabelledGraph, device: torch.device | str | None = None) -> None:
        self.data = data if device is None else data.to(device)
        self.graph = self.data.graph.remove_self_loop().add_self_loop()

    def losses(self, model: nn.Module) -> Iterator[Tensor]:
        yield F.cross_entropy(*self._logits_and_labels(model, "train"))

    def metrics(self, model: nn.Module, split: str) -> Metrics:
        return _class_metrics(*self._logits_and_labels(model, split))

    def _logits_and_labels(self, model: nn.Module, split: str) -> tuple[Tensor, Tensor]:
        nodes = self.data.splits[split]
        return model(self.graph, self.data.features).index_select(0, nodes), self.data.labels[nodes]


@dataclass(eq=False)
class GraphTask(ABC):
    """Predict the last tensor of a data set from its graphs, in shuffled mini-batches.

    The model is called as `model(batch, x, e, *rows of the other tensors)`, without e if `edge_field` is None.
    """

    data: GraphDataset | DocumentDataset
    splits: Mapping[str, Tensor]  # the ids of "train", "validation" and "test"
    _: KW_ONLY
    batch_size: int = 64
    node_field: str = "feat"  # x
    edge_field: str | None = None  # e
    epoch_batches: int | None = None  # by default, an epoch is one pass over the training graphs
    device: torch.device | str | None = None  # the whole data set moves there, once

    def __post_init__(self) -> None:
        if self.device is not None:
            self.data = self.data.to(self.device)
        train = self._subset("train")
        sampler = RandomSampler(train, num_samples=self.epoch_batches and self.epoch_batches * self.batch_size)
        self._loader = GraphDataLoader(train, batch_size=self.batch_size, sampler=sampler)

    def __len__(self) -> int:
        return len(self._loader)

    def losses(self, model: nn.Module) -> Iterator[Tensor]:
        return (self._loss(*self._run(model, *batch)) for batch in self._loader)

    @abstractmethod
    def _loss(self, outputs: Tensor, targets: Tensor) -> Tensor: ...

    def _outputs_and_targets(self, model: nn.Module, split: str) -> tuple[Tensor, Tensor]:
        # Without gradients a larger batch fits. The generator keeps scoring from changing the next shuffle.
        loader = GraphDataLoader(self._subset(split), batch_size=4 * self.batch_size, generator=torch.Generator())
        outputs, targets = zip(*(self._run(model, *batch) for batch in loader), strict=True)
        return torch.cat(outputs), torch.cat(targets)

    def _run(self, model: nn.Module, graphs: Graph, *rows: Tensor) -> tuple[Tensor, Tensor]:
        e = () if self.edge_field is None else (graphs.edata[self.edge_field],)
        return model(graphs, graphs.ndata[self.node_field], *e, *rows[:-1]), rows[-1]

    def _subset(self, split: str) -> Subset[Any]:
        """Copies no features."""
        ids = np.arange(len(self.data))[self.splits[split].tolist() if split in self.splits else []]
        if not len(ids):
            raise ValueError(f"the split {split!r} has no graphs")
        return Subset(self.data, ids.tolist())


class GraphClassification(GraphTask):
    """The last tensor holds each graph's class, and the model gives logits."""

    def metrics(self, model: nn.Module, split: str) -> Metrics:
        return _class_metrics(*self._outputs_and_targets(model, split))

    def _loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(outputs, targets)


@dataclass(eq=False, kw_only=True)
class GraphRegression(GraphTask):
    """The last tensor is [graphs, targets], with NaN for a gap.

    The model learns (targets − `mean`) / `scale`, which are the mean and standard deviation of the training graphs'.
    """

    criterion: Callable[[Tensor], Tensor] = torch.square  # of each standardised error

    def __post_init__(self) -> None:
        targets = self.data.tensors[-1]
        if targets.dim() != 2 or not targets.is_floating_point():
            raise ValueError(f"expected float targets [graphs, targets], got {targets.dtype} {list(targets.shape)}")
        known = targets[self._subset("train").indices].cpu().double()
        mean = known.nanmean(0)
        if columns := (~mean.isfinite()).nonzero().flatten().tolist():
            raise ValueError(f"the targets in columns {columns} are infinite, or missing for every training graph")
        deviation = (known - mean).square().nanmean(0).sqrt()
        scale = deviation.masked_fill(deviation <= 1e-12 * mean.abs(), 1)  # a constant target, but for rounding
        super().__post_init__()
        self.mean, self.scale = mean.to(self.data.tensors[-1]), scale.to(self.data.tensors[-1])

    def metrics(self, model: nn.Module, split: str) -> Metrics:
        """RMSE and MAE are in the targets' units, and averaged over the targets."""
        outputs, targets = self._outputs_and_targets(model, split)
        errors, known = self._errors(outputs, targets) * self.scale, (~targets.isnan()).sum(0)
        return {
            "rmse": float((errors.square().sum(0) / known)[known > 0].sqrt().mean()),
            "mae": float((errors.abs().sum(0) / known)[known > 0].mean()),
            "loss": float(self._loss(outputs, targets)),
        }

    @torch.no_grad()
    def predict(self, model: nn.Module, split: str) -> Tensor:
        """[graphs of the split, targets] in the targets' units, leaving the model in evaluation mode."""
        return self._outputs_and_targets(model.eval(), split)[0] * self.scale + self.mean

    def _loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.criterion(self._errors(outputs, targets)).sum() / (~targets.isnan()).sum().clamp(min=1)

    def _errors(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Standardised, and 0 at a gap."""
        if outputs.shape != targets.shape:
            raise ValueError(
                f"expected the model to give the targets' shape {list(targets.shape)}, got {list(outputs.shape)}"
            )
        return (outputs - (targets - self.mean) / self.scale).masked_fill(targets.isnan(), 0)


def _class_metrics(logits: Tensor, labels: Tensor) -> Metrics:
    correct = int((logits.argmax(1) == labels).sum())
    return {"accuracy": correct / len(labels), "loss": float(F.cross_entropy(logits, labels))}
