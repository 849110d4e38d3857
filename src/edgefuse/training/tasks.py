"""What models are trained to do. No training step waits for the device; scoring a split does."""

import copy
import hashlib
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from edgefuse.data import DocumentDataset, LabelledGraph
from edgefuse.dataloading import GraphDataset
from edgefuse.engine.topology import send
from edgefuse.training.feeds import Device, Feed, GraphFeed, NodeFeed, in_batches
from edgefuse.training.objectives import Objective, Target
from edgefuse.training.progress import Metrics
from edgefuse.training.sharing import shared

Splits = Mapping[str, Tensor | np.ndarray]  # the ids or masks of "train", "validation" and "test"
Dataset = GraphDataset | DocumentDataset


@dataclass(eq=False)
class Supervised:
    """A `Task`: predict each row's `values`, [rows, targets] with NaN for a gap, from the inputs in `feed`.

    `splits` has the row numbers or masks of "train", "validation" and "test". The training rows scale the targets
    of the `objective`. A batch has `batch_size` rows, by default all. An epoch has `epoch_batches` of them, or by
    default is one pass over the training rows. All the data moves to `device`, once. `bounds` marks values that are
    only limits; see `Objective.settled`. With `ranks_positives`, the metrics of targets with two classes have "pr_auc".
    """

    feed: Feed
    objective: Objective
    values: Tensor
    splits: Splits
    _: KW_ONLY
    batch_size: int | None = None
    epoch_batches: int | None = None
    device: Device | None = None
    bounds: Tensor | None = None
    ranks_positives: bool = False

    def __post_init__(self) -> None:
        device = self.values.device if self.device is None else self.device
        self.feed, self.values = self.feed.to(device), self.values.cpu().double()
        self._train = self.rows("train")
        self.objective = self.objective.fitted(self.values[self._train])
        self._standardised = self.objective.standardise(self.values).to(device)
        self._bounds = None if self.bounds is None else self.bounds.to(device)
        self._known = (~self.values.isnan()).sum(1)

    def __len__(self) -> int:
        return self.epoch_batches or math.ceil(len(self._train) / (self.batch_size or len(self._train)))

    def losses(self, model: nn.Module) -> Iterator[Tensor]:
        return (self._loss(self._run(model, rows), rows) for rows in self._batches())

    def metrics(self, model: nn.Module, split: str) -> Metrics:
        """The loss and the accuracy, or RMSE and MAE in the targets' units. Each is a mean over the targets.

        Several targets with a number among them also have "error": the loss with absolute errors in place of squares.
        """
        rows = self.rows(split)
        outputs = self._outputs(model, rows)
        loss, predicted = float(self._loss(outputs, rows)), self.objective.predict(outputs)
        metrics = self.objective.scores(predicted, self._settled(predicted, rows), False)
        if len(self.objective.targets) > 1 and "mae" in metrics:
            metrics["error"] = float(self._loss(outputs, rows, replace(self.objective, criterion=torch.abs)))
        if self.ranks_positives:
            metrics["pr_auc"] = self.objective.pr_auc(predicted, self.values[rows])
        return metrics | {"loss": loss}

    def predict(self, model: nn.Module, split: str) -> Tensor:
        """A split's probabilities and numbers, [rows, width] on the CPU. The model is left in evaluation mode."""
        return self.objective.predict(self._outputs(model.eval(), self.rows(split)))

    def scores(self, predicted: Tensor, split: str) -> Metrics:
        """The scores of what `predict` gave, with F1 and AUC, which are too slow for every epoch."""
        return self.objective.scores(predicted, self._settled(predicted, self.rows(split)))

    def with_validation_rows(self) -> Self:
        """A copy that trains on the validation rows too, with the same scaling of the targets."""
        task = copy.copy(self)
        task._train = torch.cat([self._train, self.rows("validation")]).unique()
        return task

    def baseline(self, split: str) -> Tensor:
        """What can be predicted without a model: the training rows' mean, or their share of each class."""
        guesses = []
        for target, column in zip(self.objective.targets, self.values[self._train].T, strict=True):
            known = column[~column.isnan()]
            totals = known.long().bincount(minlength=target.width) if target.classes else known.sum(0, keepdim=True)
            guesses.append(totals.double() / len(known))
        return torch.cat(guesses).expand(len(self.rows(split)), -1)

    @property
    def baseline_name(self) -> str:
        guesses = {"commonest class" if target.classes else "mean" for target in self.objective.targets}
        return f"always the {' or '.join(sorted(guesses))}"

    def rows(self, split: str) -> Tensor:
        """The numbers of the rows in that split."""
        chosen = torch.as_tensor(self.splits.get(split, ())).cpu()
        if not len(chosen) or not len(rows := torch.arange(len(self.values))[chosen]):
            raise ValueError(f"the split {split!r} has no rows")
        return rows

    def checksum(self) -> str:
        """A hash of the training rows and their values, so that no checkpoint resumes on another split."""
        digest = hashlib.sha256(self._train.numpy().tobytes())
        digest.update(self.values[self._train].nan_to_num(math.inf).numpy().tobytes())
        return digest.hexdigest()

    def _batches(self) -> tuple[Tensor, ...]:
        if self.batch_size is None:
            return (self._train,) * len(self)
        count = self.epoch_batches * self.batch_size if self.epoch_batches else len(self._train)
        passes = [torch.randperm(len(self._train)) for _ in range(math.ceil(count / len(self._train)))]
        return self._train[torch.cat(passes)[:count]].split(self.batch_size)

    def _settled(self, predicted: Tensor, rows: Tensor) -> Tensor:
        values = self.values[rows]
        return values if self.bounds is None else self.objective.settled(predicted, values, self.bounds[rows])

    def _outputs(self, model: nn.Module, rows: Tensor) -> Tensor:
        return in_batches(partial(self._run, model), rows, self.batch_size)

    def _run(self, model: nn.Module, rows: Tensor) -> Tensor:
        """Processes share a batch. A pass over a whole graph has no parts, so each makes it."""
        outputs = partial(self.feed.outputs, model)
        return outputs(rows) if self.batch_size is None else shared(outputs, rows)

    def _loss(self, outputs: Tensor, rows: Tensor, objective: Objective | None = None) -> Tensor:
        positions = send(rows, self._standardised.device)
        standardised = self._standardised.index_select(0, positions)
        if self._bounds is not None:
            standardised = self.objective.settled(outputs, standardised, self._bounds.index_select(0, positions))
        return (objective or self.objective).loss(outputs, standardised) / max(int(self._known[rows].sum()), 1)


class NodeClassification(Supervised):
    """A `Task`: predict the class of each node of a `LabelledGraph`, on its own splits and in one batch.

    The model is called as `model(graph, features)`, with exactly one self loop a node, and gives [nodes, classes].
    """

    def __init__(self, data: LabelledGraph, device: Device | None = None) -> None:
        feed = NodeFeed(data.graph.remove_self_loop().add_self_loop(), data.features, torch.arange(len(data.labels)))
        objective = Objective([Target("class", data.classes)])
        super().__init__(feed, objective, data.labels.unsqueeze(1), data.splits, device=device)


class GraphClassification(Supervised):
    """A `Task`: predict each graph's class, which is the data set's last tensor, [graphs].

    The model gives a logit for each class up to the highest. `splits` and `options` are those of `Supervised`, with a
    `batch_size` of 64, and the fields of `GraphFeed`.
    """

    def __init__(self, data: Dataset, splits: Splits, **options: Any) -> None:
        labels = data.tensors[-1]
        objective = Objective([Target("class", [str(label) for label in range(int(labels.max()) + 1)])])
        super().__init__(
            objective=objective, values=labels.unsqueeze(1), splits=splits, **_graph_options(data, **options)
        )


class GraphRegression(Supervised):
    """A `Task`: predict the data set's last tensor, [graphs, targets] with NaN for a gap.

    `criterion` is the cost of a standardised error. The other arguments are as for `GraphClassification`.
    """

    def __init__(
        self, data: Dataset, splits: Splits, criterion: Callable[[Tensor], Tensor] = torch.square, **options: Any
    ) -> None:
        values = data.tensors[-1]
        if values.dim() != 2 or not values.is_floating_point():
            raise ValueError(f"expected float targets [graphs, targets], got {values.dtype} {list(values.shape)}")
        objective = Objective([Target(f"column {column}") for column in range(values.shape[1])], criterion)
        super().__init__(objective=objective, values=values, splits=splits, **_graph_options(data, **options))


def _graph_options(
    data: Dataset, node_field: str = "feat", edge_field: str | None = None, **options: Any
) -> dict[str, Any]:
    """`Supervised`'s options, with a feed of all but the data set's last tensor."""
    graphs = data.graphs if isinstance(data, GraphDataset) else data.sentences
    return {
        "feed": GraphFeed(type(data)(graphs, *data.tensors[:-1]), node_field, edge_field),
        "batch_size": 64,
    } | options
