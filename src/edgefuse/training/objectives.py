"""What a model's outputs mean: the loss that trains them, the predictions they stand for, and their scores."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from statistics import fmean

import torch
import torch.nn.functional as F
from torch import Tensor

from edgefuse.training.progress import Metrics
from edgefuse.training.scores import Weights, binary_scores, class_scores, log_odds, ranking_scores


@dataclass(frozen=True)
class Target:
    """One thing to predict: one of the names in `classes` or, without any, a number.

    A number is learned as (value − mean) / scale. `Supervised` sets those two from the training rows. With `log`, the
    values, predictions and scores are those of the number's log10.
    """

    name: str
    classes: Sequence[str] = ()
    mean: float = 0.0
    scale: float = 1.0
    log: bool = False
    positive: int = 1  # of two classes, the one that is looked for
    threshold: float = 0.5  # it is predicted above this probability

    @property
    def width(self) -> int:
        return len(self.classes) or 1

    def choose(self, probabilities: Tensor) -> Tensor:
        """Each row's predicted class, from [rows, classes]."""
        if len(self.classes) != 2:
            return probabilities.argmax(1)
        return torch.where(probabilities[:, self.positive] > self.threshold, self.positive, 1 - self.positive)

    def in_own_units(self, predicted: Tensor) -> Tensor:
        """A predicted number as the user's table would give it."""
        return 10**predicted if self.log else predicted

    def fitted(self, values: Tensor) -> Target:
        """A copy with the mean and standard deviation of `values`, [training rows]."""
        known = values[~values.isnan()].double()
        if not len(known) or not known.square().sum().isfinite():
            raise ValueError(f"the target {self.name!r} is infinite, or missing in every training row")
        if self.classes:
            return self
        mean, deviation = float(known.mean()), float(known.std(correction=0))
        is_constant = deviation <= 1e-12 * abs(mean)  # but for rounding
        return replace(self, mean=mean, scale=1.0 if is_constant else deviation)


@dataclass(frozen=True)
class Objective:
    """The loss, predictions and scores for a list of `Target`s, which may mix classes and numbers.

    A model gives [rows, width]: target after target, a logit for each class or one number. The true `values` are floats
    [rows, targets]: a class's index or the number, and NaN for a gap. `criterion` is the cost of a standardised error.

    >>> from edgefuse.training import Objective, Target
    >>> objective = Objective([Target("logS"), Target("toxic", ["no", "yes"])])
    >>> objective.predict(torch.zeros(1, objective.width)).tolist()
    [[0.0, 0.5, 0.5]]
    """

    targets: Sequence[Target]
    criterion: Callable[[Tensor], Tensor] = torch.square

    @property
    def width(self) -> int:
        """The number of outputs that a model must give for each row."""
        return sum(target.width for target in self.targets)

    @property
    def task(self) -> str:
        counts = {len(target.classes) for target in self.targets}
        if 0 in counts:
            return "regression" if len(counts) == 1 else "classification and regression"
        return "multi-label" if counts == {2} and len(self.targets) > 1 else "classification"

    def fitted(self, values: Tensor) -> Objective:
        """A copy with each number's mean and scale taken from `values`, [training rows, targets]."""
        columns = zip(self.targets, values.cpu().unbind(1), strict=True)
        return replace(self, targets=[target.fitted(column) for target, column in columns])

    def standardise(self, values: Tensor) -> Tensor:
        """`values` as `loss` takes them: float32, with each number as (value − mean) / scale."""
        mean, scale = values.new_tensor([(target.mean, target.scale) for target in self.targets]).T
        return ((values - mean) / scale).float()

    def loss(self, outputs: Tensor, standardised: Tensor) -> Tensor:
        """The cross-entropy or the criterion, summed over the values that are known."""
        if outputs.shape != (len(standardised), self.width):
            expected = [len(standardised), self.width]
            raise ValueError(f"expected the model to give the shape {expected}, got {list(outputs.shape)}")
        first, *others = (self._block_loss(*block) for block in self._blocks(outputs, standardised))
        return sum(others, first)

    def predict(self, outputs: Tensor) -> Tensor:
        """[rows, width] on the host, in float64: the classes' probabilities, and the numbers in their own units."""
        parts = self.by_target(outputs.cpu().double())
        return torch.cat([p.softmax(1) if t.classes else p * t.scale + t.mean for t, p in parts], 1)

    def settled(self, predicted: Tensor, values: Tensor, bounds: Tensor) -> Tensor:
        """The values to judge `predicted` by. `bounds` is -1 where the truth is below its value, 1 above, and else 0.

        A prediction that is beyond its bound may be right, so it takes the bound's place.
        """
        numbers = torch.stack([part[:, 0] for _, part in self.by_target(predicted.detach())], 1).to(values.dtype)
        return torch.where((numbers - values) * bounds > 0, numbers, values)

    def by_target(self, columns: Tensor) -> Iterator[tuple[Target, Tensor]]:
        """Pairs of a target and its columns, cut from outputs or predictions [..., width]."""
        return zip(self.targets, columns.split([target.width for target in self.targets], -1), strict=True)

    def scores_by_target(self, predicted: Tensor, values: Tensor, thorough: bool = True) -> dict[str, Metrics]:
        """The scores of each target that has a known value. Unless `thorough`, F1 and AUC are left out."""
        scores = {}
        for (target, part), truth in zip(self.by_target(predicted), values.cpu().unbind(1), strict=True):
            known = ~truth.isnan()
            if known.any():
                scores[target.name] = self._scores(target, part[known], truth[known], thorough)
        return scores

    def scores(self, predicted: Tensor, values: Tensor, thorough: bool = True) -> Metrics:
        """Accuracy, F1 and AUC, or RMSE and MAE, of what `predict` gave: each a mean over the targets.

        They judge the likeliest class, so that a target's `threshold` has no say in which epoch is kept.
        """
        return summarise(list(self.scores_by_target(predicted, values, thorough).values()))

    def pr_auc(self, predicted: Tensor, values: Tensor) -> float:
        """The mean average precision of targets that all have two classes. One without both counts as 0."""
        areas = []
        for (target, part), truth in zip(self.by_target(predicted), values.cpu().unbind(1), strict=True):
            odds, actual = log_odds(part[~truth.isnan()].numpy(), target.positive), truth[~truth.isnan()].numpy()
            found = ranking_scores(actual == target.positive, odds, Weights.equal(len(actual)))
            areas.append(found["pr_auc"].item() if found else 0.0)
        return fmean(areas)

    def _scores(self, target: Target, predicted: Tensor, truth: Tensor, thorough: bool) -> Metrics:
        if not target.classes:
            errors = predicted[:, 0] - truth
            return {"rmse": float(errors.square().mean().sqrt()), "mae": float(errors.abs().mean())}
        scores = {"accuracy": float((predicted.argmax(1) == truth).double().mean())}
        return scores | _f1_and_auc(predicted, truth.long(), self.task == "multi-label") if thorough else scores

    def _blocks(self, outputs: Tensor, values: Tensor) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Runs of targets with the same number of classes, each of which takes one call however long it is."""
        runs = [(count, len(list(run))) for count, run in groupby(len(target.classes) for target in self.targets)]
        if len(runs) == 1:
            return iter([(runs[0][0], outputs, values)])
        counts, lengths = zip(*runs, strict=True)
        widths = [max(count, 1) * length for count, length in runs]
        return zip(counts, outputs.split(widths, 1), values.split(lengths, 1), strict=True)

    def _block_loss(self, classes: int, outputs: Tensor, values: Tensor) -> Tensor:
        if not classes:
            return self.criterion((outputs - values).masked_fill(values.isnan(), 0)).sum()
        labels = values.nan_to_num(-1).long().flatten()
        return F.cross_entropy(outputs.reshape(-1, classes), labels, ignore_index=-1, reduction="sum")


def summarise(scores: Sequence[Metrics], statistic: Callable[[list[float]], float] = fmean) -> Metrics:
    """Each metric's mean, or another statistic, over those of `scores` that have it."""
    by_name = defaultdict(list)
    for metrics in scores:
        for name, value in metrics.items():
            by_name[name].append(value)
    return {name: statistic(values) for name, values in by_name.items()}


def _f1_and_auc(probabilities: Tensor, truth: Tensor, is_label: bool) -> Metrics:
    """Means over the classes, each against the rest. A label that is on or off has only the F1 of being on."""
    given, classes, weights = probabilities.numpy(), truth.numpy(), Weights.equal(len(truth))
    if given.shape[1] == 2:
        scores = binary_scores(classes, given, weights, is_label=is_label)
    else:
        scores = class_scores(classes, given, weights)
    return {name: scores[name].item() for name in ("f1", "auc") if name in scores}
