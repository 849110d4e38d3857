"""What a row of the table is made of."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from sklearn.model_selection import StratifiedKFold
from torch import Tensor, nn

from edgefuse.training import Metrics, Recipe, Task, fit

Result = dict[str, Any]  # JSON values: what one cell measured


@dataclass(frozen=True)
class Workspace:
    data: Path | None  # without it, the loaders download what they can
    store: Path  # for finished cells, encoded texts and the peer's environment
    device: str = "cpu"

    def folder(self, name: str) -> Path | None:
        return None if self.data is None else self.data / name

    def file(self, name: str) -> Path:
        """For the files that no loader downloads."""
        if self.data is None:
            raise FileNotFoundError(f"set EDGEFUSE_DATA to a folder that holds {name}")
        return self.data / name


class Experiment(ABC):
    """One model on one data set. Its repr holds all its settings, and tells whether a saved cell still stands."""

    @property
    @abstractmethod
    def protocol(self) -> str:
        """A few words for the table."""

    def prepare(self, workspace: Workspace) -> None:  # noqa: B027
        """Work that the cells share and that isn't timed."""

    @abstractmethod
    def run(self, cell: int, workspace: Workspace) -> Result:
        """Train with one seed, or on one fold."""

    def scores(self, results: list[Result]) -> list[float]:
        """Each cell's figure."""
        return [result["test"] for result in results]


@dataclass(frozen=True)
class Row:
    name: str  # model/data
    experiment: Experiment
    cells: int  # seeds or folds
    published: str = ""
    digits: int = 1  # after the point


def train(
    recipe: Recipe, widths: Iterable[int], task: Task, seed: int, workspace: Workspace
) -> tuple[nn.Module, list[Metrics]]:
    """The trained model, and its validation metrics after each epoch."""
    torch.manual_seed(seed)
    model = recipe.model(*widths).to(workspace.device)
    return model, fit(model, task, recipe.optimizer(model), recipe.schedule).validation


def random_splits(ids: Tensor, seed: int, *held_out: str, size: int | None = None) -> dict[str, Tensor]:
    """`size` of the `ids`, by default a tenth, for each name in `held_out`, and the rest for "train"."""
    shuffled = ids[torch.randperm(len(ids), generator=torch.Generator().manual_seed(seed))]
    size = size or len(ids) // 10
    parts = shuffled.split([size] * len(held_out) + [len(ids) - size * len(held_out)])
    return dict(zip([*held_out, "train"], parts, strict=True))


def stratified_fold(labels: Tensor, fold: int) -> tuple[Tensor, Tensor]:
    """The ids outside and inside one of ten folds."""
    rest, held_out = list(StratifiedKFold(10, shuffle=True, random_state=0).split(labels, labels))[fold]
    return torch.from_numpy(rest), torch.from_numpy(held_out)
