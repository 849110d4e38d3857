"""The features of one type of node or edge."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import Any

import torch
from torch import Tensor

from edgefuse.passing.fields import Fields, LazyFields, check_rows, lookup


class Frame(MutableMapping[str, Tensor]):
    """A dict of tensors that all have `num_rows` rows and lie on `device`.

    `kind` says in errors what a row stands for. In a batch, `rows_per_graph` says how many rows each graph owns.
    """

    def __init__(self, kind: str, num_rows: int, device: torch.device, rows_per_graph: Tensor | None = None) -> None:
        self.kind = kind
        self.num_rows = num_rows
        self.device = device
        self._rows_per_graph = rows_per_graph
        self._fields: dict[str, Tensor] = {}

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

    def rows_per_graph(self) -> Tensor:
        if self._rows_per_graph is None:
            return torch.full((1,), self.num_rows, device=self.device)
        return self._rows_per_graph.clone()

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
        counts = None if self._rows_per_graph is None else self._rows_per_graph.to(device)
        frame = Frame(self.kind, self.num_rows, device, counts)
        frame.write(self if device == self.device else {name: x.to(device, **options) for name, x in self.items()})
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
