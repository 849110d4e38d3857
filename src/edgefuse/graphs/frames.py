"""The features of one type of node or edge."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, MutableMapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edgefuse.graphs.partition import Partition
from edgefuse.passing.fields import Fields, LazyFields, check_rows, lookup


class Frame(MutableMapping[str, Tensor]):
    """A dict of tensors that all have `num_rows` rows and lie on `device`.

    `kind` says in errors what a row stands for. In a batch, a partition says which rows each graph owns.
    """

    _partition: Partition | None = None  # that of a lone graph is made on demand

    def __init__(self, kind: str, num_rows: int, device: torch.device, partition: Partition | None = None) -> None:
        self.kind = kind
        self.num_rows = num_rows
        self.device = device
        self._partition = partition
        self._fields: dict[str, Tensor] = {}

    @classmethod
    def of(cls, kind: str, partition: Partition, fields: dict[str, Tensor]) -> Frame:
        """A frame that takes over `fields`, which the library made to fit. They are not checked."""
        frame = cls(kind, partition.num_rows, partition.device, partition)
        frame._fields = fields
        return frame

    def __getitem__(self, name: str) -> Tensor:
        return lookup(self._fields, name, self.kind)

    def __setitem__(self, name: str, value: Tensor) -> None:
        self._check(name, value, self.num_rows)
        self._fields[name] = value

    def __delitem__(self, name: str) -> None:
        lookup(self._fields, name, self.kind)
        del self._fields[name]

    def __contains__(self, name: object) -> bool:
        return name in self._fields

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return repr(self._fields)

    @property
    def partition(self) -> Partition:
        if self._partition is None:
            self._partition = Partition(np.array([self.num_rows], np.int64), self.device)
        return self._partition

    @partition.setter
    def partition(self, partition: Partition) -> None:
        if partition.num_rows != self.num_rows:
            raise ValueError(f"the {self.kind} counts add up to {partition.num_rows}, but expected {self.num_rows}")
        self._partition = partition

    @property
    def num_graphs(self) -> int:
        return 1 if self._partition is None else len(self._partition)

    @staticmethod
    def are_single(frames: Iterable[Frame]) -> bool:
        """Whether each has the rows of one graph."""
        return {1}.issuperset([len(frame._partition.counts) for frame in frames if frame._partition is not None])

    def __reduce__(self) -> tuple[Any, ...]:
        # The device goes as a tensor, so that `torch.load` maps it along with the features.
        return _load, (self.kind, self.partition.counts.tolist(), torch.empty(0, device=self.device), self._fields)

    def rows_per_graph(self) -> Tensor:
        if self.num_graphs == 1:  # to a trace, `num_rows` may be a symbol
            return torch.full((1,), self.num_rows, device=self.device)
        return self.partition.device_counts().clone()

    def feature_shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: tuple(value.shape[1:]) for name, value in self._fields.items()}

    def read(self, ids: Tensor) -> Fields:
        """The rows `ids` of every field."""
        return LazyFields(self.kind, self._fields, lambda rows: rows[ids])

    def write(self, fields: Fields, ids: Tensor | None = None) -> None:
        """Replace whole fields, or only their rows `ids`; the other rows of a new field are zeros."""
        for name, value in fields.items():
            self[name] = value if ids is None else self._with_rows(name, value, ids)

    def to(self, device: torch.device, **options: Any) -> Frame:
        """A new frame of the same tensors, moved if they lie elsewhere."""
        frame = Frame(self.kind, self.num_rows, device, None if self._partition is None else self._partition.to(device))
        frame.write(self if device == self.device else {name: x.to(device, **options) for name, x in self.items()})
        return frame

    def copy(self) -> Frame:
        return self.to(self.device)

    def pin_memory(self) -> Frame:
        return Frame.of(self.kind, self.partition, {name: x.pin_memory() for name, x in self._fields.items()})

    def take(self, ids: Tensor, partition: Partition) -> Frame:
        """A new frame of the rows `ids`, which `partition` shares out."""
        return Frame.of(self.kind, partition, {name: x.index_select(0, ids) for name, x in self._fields.items()})

    def extended(self, count: int, fields: Fields) -> Frame:
        """A new frame with `count` more rows, which hold `fields`. Where rows lack a field, they get zeros."""
        frame = Frame(self.kind, self.num_rows + count, self.device)
        frame.write({name: torch.cat([x, x.new_zeros(count, *x.shape[1:])]) for name, x in self.items()})
        frame.write(fields, torch.arange(self.num_rows, frame.num_rows, device=self.device))
        return frame

    def snapshot(self) -> dict[str, Tensor]:
        return self._fields.copy()

    def restore(self, snapshot: dict[str, Tensor]) -> None:
        self._fields = snapshot

    def _with_rows(self, name: str, rows: Tensor, ids: Tensor) -> Tensor:
        self._check(name, rows, len(ids))
        whole = self[name] if name in self else rows.new_zeros(self.num_rows, *rows.shape[1:])
        if (whole.shape[1:], whole.dtype) != (rows.shape[1:], rows.dtype):
            raise ValueError(
                f"cannot replace some rows of {self.kind} field {name!r} by {rows.dtype} {tuple(rows.shape[1:])}; "
                f"expected {whole.dtype} {tuple(whole.shape[1:])} like the others"
            )
        return whole.index_copy(0, ids, rows)

    def _check(self, name: str, value: Tensor, count: int) -> None:
        check_rows(name, value, count, self.kind)
        if value.device != self.device:
            raise ValueError(f"{self.kind} field {name!r} is on {value.device}; expected the graph's, {self.device}")


def _load(kind: str, counts: list[int], on_device: Tensor, fields: Fields) -> Frame:
    frame = Frame.of(kind, Partition.of(counts, kind, on_device.device), {})
    frame.write(fields)
    return frame
