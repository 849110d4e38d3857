"""Training on the rows of a typed graph, in epochs whose cost doesn't grow with it."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from edgefuse.runs.kinds.typed.trees import TreeFeed
from edgefuse.runs.thinning import sample_by_class
from edgefuse.training import Metrics, Supervised
from edgefuse.training.links import POPULARITY, SHARED_NEIGHBOURS, as_chances, link_scores

MOST_BATCHES = 64  # in an epoch
MOST_WATCHED = 4096  # validation rows that judge an epoch


@dataclass(eq=False)
class RowPrediction(Supervised):
    """If the training rows were sampled by class, `log_rates` has the logarithm of each one's rate, [width].

    They are added to the logits in training alone, so that the model learns the chances among all rows.
    """

    feed: TreeFeed
    log_rates: Tensor | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.epoch_batches = min(math.ceil(len(self._train) / (self.batch_size or len(self._train))), MOST_BATCHES)

    def losses(self, model: nn.Module) -> Iterator[Tensor]:
        for rows in self._batches():
            outputs = self._run(model, rows)
            yield self._loss(outputs if self.log_rates is None else outputs + self.log_rates.to(outputs), rows)

    def metrics(self, model: nn.Module, split: str) -> Metrics:
        rows, watched = self.rows(split).numpy(), copy.copy(self)
        watched.splits = {split: sample_by_class(rows, self.objective, self.values, MOST_WATCHED, seed=0)}
        return Supervised.metrics(watched, model, split)


class PairPrediction(RowPrediction):
    """The rows are links and other pairs."""

    @property
    def baseline_name(self) -> str:
        return SHARED_NEIGHBOURS if len(set(self.feed.rows.kinds)) == 1 else POPULARITY

    def scores(self, predicted: Tensor, split: str) -> Metrics:
        return link_scores(predicted, self.values[self.rows(split), 0] == 1, split)

    def baseline(self, split: str) -> Tensor:
        chosen, graph = self.rows(split).numpy(), self.feed.graph
        if self.baseline_name == POPULARITY:
            rows = self.feed.rows[chosen]
            degrees = [lane.span(rows.nodes[:, lane.side], rows.stops(graph)[0])[1] for lane in graph.lanes[:2]]
            counts = np.prod(degrees, 0, dtype=float)[:, None]
        else:
            counts = np.expm1(self.feed.described[chosen, -1:].astype(float))  # see `paths_between`
        return as_chances(torch.from_numpy(counts))
