"""The interface of a kind of data, such as molecules or nodes: how to read it and pass it through a model."""

from __future__ import annotations

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from inspect import Parameter, signature
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from edgefuse.formats.files import PathLike
from edgefuse.formats.tables import Table
from edgefuse.runs.members.description import Description
from edgefuse.runs.row_names import row_names
from edgefuse.runs.splits import Split
from edgefuse.runs.surroundings import Surroundings
from edgefuse.training import Feed, Objective, Recipe, Supervised

Data = TypeVar("Data")
Maker = Callable[..., nn.Module]  # makes a model from the widths of its inputs and its output
Fitted = dict[str, Any]  # JSON's values and tensors. "widths" lists those of the model's inputs


@dataclass(frozen=True, eq=False)
class Examples(Generic[Data]):
    """Rows of a file. Those without a reason against them are the examples, numbered from 0 in the file's order."""

    table: Table
    data: Data  # the examples, in the form that their kind works with
    reasons: dict[int, str] = field(default_factory=dict)  # by row of the table

    @cached_property
    def rows(self) -> np.ndarray:
        """Each example's row in the table."""
        return usable_rows(len(self.table), self.reasons)


@dataclass(frozen=True)
class Kind(ABC, Generic[Data]):
    """The base class of data to train on, such as `Molecules`. Its fields are the user's options.

    A run calls `read`, splits the examples, and for each fold calls `fit` and `feed`. Predicting calls `stream` and
    `feed`. All fields but those that name files are stored with the run.
    """

    name: ClassVar[str]
    recipes: ClassVar[Mapping[str, Recipe]]  # by the model's name. The first is the default
    small_recipes: ClassVar[Mapping[str, Recipe]] = {}  # those that take their place if the training rows are few
    members: ClassVar[tuple[str, ...]] = ()  # the cheap models that by default join the first; they need `describe`
    paths: ClassVar[tuple[str, ...]] = ("path",)  # the fields that name files
    predict_options: ClassVar[tuple[str, ...]] = ()  # the fields that may differ in predicting
    file_options: ClassVar[tuple[str, ...]] = ()  # those that describe the training files, and so not later ones
    most_numbered_classes: ClassVar[int] = 100  # more distinct whole numbers than this are a quantity
    uses_unlabelled: ClassVar[bool] = False  # so that rows without a target don't count as left out
    is_one_graph: ClassVar[bool] = False  # whether the rows are its nodes, edges or pairs
    plain_model: ClassVar[str | None] = None  # the first release's default, if another. Users' models train as it does
    most_rows: ClassVar[Mapping[str, int]] = {}  # of each part of a split, if a sample of a larger one is used
    has_scaffolds: ClassVar[bool] = False
    row_name: ClassVar[str] = "line"  # what a table's `lines` count

    missing: tuple[str, ...] = field(default=(), kw_only=True)  # from `Settings`, in training and in predicting

    @abstractmethod
    def target_columns(self) -> Sequence[str]:
        """The names of the columns to predict."""

    @abstractmethod
    def read(self, columns: Sequence[str]) -> Examples[Data]:
        """All the rows to train on. Their table must have `columns`, and should keep any that may mark a split."""

    @abstractmethod
    def stream(self, path: PathLike, fitted: Fitted) -> Iterator[Examples[Data]]:
        """The rows of `path` to predict, a bounded number at a time. Their table is copied to the output."""

    @abstractmethod
    def fit(self, examples: Examples[Data], train: np.ndarray, model: Maker) -> Fitted:
        """Learns what `feed` needs, such as scalers and a vocabulary, from the examples numbered `train` alone."""

    @abstractmethod
    def feed(self, examples: Examples[Data], fitted: Fitted, device: torch.device) -> Feed:
        """The examples as a model's inputs, one row each. Work may run on `device`; the caller moves them there."""

    @property
    def draws_negatives(self) -> bool:
        """Whether the share of positives is arbitrary, as among links and drawn pairs, so only ranks are scored."""
        return False

    def only(self, examples: Examples[Data], chosen: np.ndarray, rows: np.ndarray) -> tuple[Table, Data]:
        """For a kind with `most_rows`: these `rows` of the table, and the data of the `chosen` examples among them."""
        raise NotImplementedError

    def surroundings(self, examples: Examples[Data], example: int, fitted: Fitted, layers: int) -> Surroundings:
        """In one graph: all that an example's prediction depends on, if its networks have so many `layers`."""
        raise ValueError(f"a run on {self.name} can't be explained")

    def candidates(self, fitted: Fitted) -> Mapping[str, Recipe]:
        """The networks among which the default is chosen, by a name for each, with the likeliest first."""
        return {}

    def overview(self, examples: Examples[Data], fitted: Fitted) -> dict[str, str]:
        """Facts about the data and the features that were used, for the report."""
        return {}

    def fit_like(self, examples: Examples[Data], train: np.ndarray, earlier: Fitted) -> Fitted:
        """In place of `fit`, what an `earlier` run's network needs to go on training on these examples."""
        raise NotImplementedError

    def describe(self, examples: Examples[Data], fitted: Fitted) -> Description:
        """The examples as the cheap `members` take them."""
        raise NotImplementedError

    def compounds(self, examples: Examples[Data]) -> list[str] | None:
        """Each example's SMILES, if predictions should name the nearest training row."""
        return None

    def inputs(self, examples: Examples[Data], example: int) -> list[Any]:
        """An example's RDKit molecules as the models see them, or its text. A kind that is `shown` has them."""
        raise NotImplementedError

    def variants(
        self, examples: Examples[Data], example: int, inputs: Sequence[Any], fitted: Fitted, position: int = 0
    ) -> Examples[Data]:
        """A copy of an example for each of `inputs`, which takes the place of its text or its molecule `position`."""
        raise NotImplementedError

    def at(self, folder: Path) -> Self:
        """This kind, told the run's `folder`, in which it may keep files of its own."""
        return self

    def rows_to_repeat(self, tested: Path, fitted: Fitted) -> tuple[str, Examples[Data]] | None:
        """A file that the run needs and has no checksum of, with rows of `tested` whose predictions depend on it."""
        return None

    def published_split(self) -> str | None:
        """The split column to follow unless the user asks for a split. By default, one is looked for."""
        return None

    def build(self, model: Maker, fitted: Fitted, out_feats: int) -> nn.Module:
        return model(*fitted["widths"], out_feats)

    def task(self, feed: Feed, objective: Objective, values: Tensor, split: Split, **options: Any) -> Supervised:
        return Supervised(feed, objective, values, split, **options)

    def groups(self, examples: Examples[Data], split: str) -> Sequence[Hashable]:
        """A key for each example. A drawn split keeps equal ones together, so that no duplicate flatters the score."""
        return range(len(examples.rows))

    def input_keys(self, examples: Examples[Data]) -> Sequence[Hashable] | None:
        """A key for each example, equal for those that no model can tell apart. None if there can't be such copies."""
        return None

    def id_column(self, table: Table) -> str | None:
        """The column whose cells are shown in place of the rows' lines."""
        return None

    def ids(self, examples: Examples[Data], chosen: Sequence[int]) -> list[str]:
        """The names of the `chosen` examples in the report."""
        return row_names(examples.table, self.id_column(examples.table), examples.rows[list(chosen)], self.row_name)

    def shown(self, examples: Examples[Data], chosen: Sequence[int]) -> list[str]:
        """The `chosen` examples as the report shows them, such as SMILES; none if they have no such form."""
        return []

    def files(self) -> list[Path]:
        return [path for name in self.paths for path in as_paths(getattr(self, name))]

    def checksum(self) -> str:
        """A hash of the files' contents, so that a run resumes only on the same data."""
        digest = hashlib.sha256()
        for path in self.files():
            for file in sorted(filter(Path.is_file, path.rglob("*.txt"))) if path.is_dir() else [path]:
                with file.open("rb") as stream:
                    digest.update(hashlib.file_digest(stream, "sha256").digest())
        return digest.hexdigest()

    def title(self) -> str:
        return self.files()[0].absolute().name

    def options(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name not in (*self.paths, "missing")}


def usable_rows(count: int, reasons: Mapping[int, str]) -> np.ndarray:
    """Of `count` rows, those that have no reason against them."""
    return np.delete(np.arange(count), list(reasons))


def fold_key(train: np.ndarray) -> str:
    """A name for the fold with these training rows, the same in every process."""
    return hashlib.sha256(train.tobytes()).hexdigest()[:12]


def as_list(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def as_paths(paths: PathLike | Sequence[PathLike] | None) -> list[Path]:
    several = [paths] if isinstance(paths, str | os.PathLike) else paths or ()
    return [Path(path).expanduser() for path in several if path]


def takes_edge_features(model: Maker) -> bool:
    """Whether a model is made from (in_feats, edge_feats, out_feats), and not (in_feats, out_feats)."""
    parameters = signature(model).parameters.values()
    return sum(p.default is p.empty and p.kind <= Parameter.POSITIONAL_OR_KEYWORD for p in parameters) != 2
